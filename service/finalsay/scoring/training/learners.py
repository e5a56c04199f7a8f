"""Choose the learning algorithm and hyperparameters for the models that finalsay trains."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

from finalsay.program import Program
from finalsay.scoring.encoding import Matrix
from finalsay.scoring.families.xgboost.learner import XGBoostLearner
from finalsay.scoring.layout import Layout
from finalsay.scoring.training.linear_smoothing import SmoothedLearner, is_regression_better
from finalsay.scoring.training.preparation import MAX_CATEGORY_COUNT
from finalsay.scoring.training.targets import Targets
from finalsay.stats.arrays import BoolArray, Floats

CANDIDATE_DEPTHS = (1, 2, 4, 6)
_MAX_TREE_COUNT = 1000
_EARLY_STOPPING_ROUNDS = 25
_LEARNING_RATE = 0.06
_STUMP_LEARNING_RATE = 0.15
_MAX_ONE_HOT_CATEGORY_COUNT = 16
"""With more categories than this, a split may send any subset of them one way."""
_MIN_RELATIVE_GAIN = 0.002
"""The relative log-loss reduction that justifies deeper, slower and less interpretable trees."""
_MIN_GAIN_IN_ROWS = 3
"""The reduction must also equal this many validation rows' loss, which guards small tables."""
_MIN_MULTITHREADED_ROW_COUNT = 50_000
"""On smaller tables, synchronizing threads costs more than it saves."""
_SOFT_LABEL_PARAMETERS = {"subsample": 0.5, "colsample_bynode": 0.3, "max_bin": 64}
"""Soft labels need many trees, which these settings keep from fitting the observed rows' noise."""
_SOFT_LABEL_LEARNING_RATE_FACTOR = 1.5
_MAX_SMOOTHED_ROW_COUNT = 7500
"""Smoothing reduces the trees' variance, which matters less as the table grows."""
_SMOOTHED_PARAMETERS = {"max_depth": 1, "learning_rate": 0.25, "colsample_bynode": 0.3}
_SMOOTHED_TREE_COUNT = 300
_MONOTONE_SIGNS = {"up": 1, "down": -1, None: 0}
_FIXED_TREE_COUNT = 120


class ArtifactLearner(Protocol):
    """A learning algorithm with its hyperparameters, whose models can be stored."""

    def fit_artifact(self, rows: Matrix, targets: Targets) -> bytes:
        """Fit a model to encoded `rows` and return its artifact."""


class Learner(Protocol):
    """A learning algorithm with its hyperparameters, for simulations. It can be pickled."""

    def fit_and_predict(self, rows: Matrix, outcome: BoolArray, test_rows: Matrix) -> Floats:
        """Fit a model to encoded `rows` and return its probabilities for `test_rows`."""


def tune_learner(
    program: Program,
    layout: Layout,
    rows: Matrix,
    targets: Targets,
    *,
    is_validation: BoolArray,
    seed: int,
    on_step: Callable[[int], None],
) -> ArtifactLearner:
    """Choose the tree depth and count by early stopping on the rows that `is_validation` selects.

    If logistic regression predicts better than those trees, return a `SmoothedLearner` instead.
    `on_step` is called with the number of `CANDIDATE_DEPTHS` tried so far.
    """
    parameters: dict[str, Any] = {
        "objective": "binary:logistic",
        "eval_metric": "logloss",
        "max_cat_to_onehot": _MAX_ONE_HOT_CATEGORY_COUNT + 1,
        "subsample": 0.8,
        "colsample_bynode": 0.8,
        "min_child_weight": min(5, len(rows) / 500),
        "reg_lambda": 5,
        "seed": seed,
        "nthread": 1 if len(rows) < _MIN_MULTITHREADED_ROW_COUNT else None,
        **_build_monotone_constraints(program, layout),
    }
    has_soft_labels = targets.compute_entropy() > 0
    if has_soft_labels:
        parameters |= _SOFT_LABEL_PARAMETERS
    min_gain = max(_MIN_RELATIVE_GAIN, _MIN_GAIN_IN_ROWS / is_validation.sum())
    # No model can remove the entropy of soft labels, which would hide the gain of deeper trees.
    entropy = targets.filter_rows(is_validation).compute_entropy()
    best_loss, best_learner = math.inf, None
    for step, depth in enumerate(CANDIDATE_DEPTHS, start=1):
        learning_rate = _STUMP_LEARNING_RATE if depth == 1 else _LEARNING_RATE
        learning_rate *= _SOFT_LABEL_LEARNING_RATE_FACTOR if has_soft_labels else 1
        depth_parameters = parameters | {"max_depth": depth, "learning_rate": learning_rate}
        learner = XGBoostLearner(layout, depth_parameters, _MAX_TREE_COUNT)
        tree_count, loss = learner.find_best_tree_count(
            rows, targets, is_validation, _EARLY_STOPPING_ROUNDS
        )
        on_step(step)
        if best_learner and loss - entropy > (best_loss - entropy) * (1 - min_gain):
            break
        best_loss, best_learner = loss, replace(learner, tree_count=tree_count)
    assert best_learner
    if len(rows) <= _MAX_SMOOTHED_ROW_COUNT and is_regression_better(
        best_learner, rows, targets, min_gain=_MIN_RELATIVE_GAIN, seed=seed
    ):
        return SmoothedLearner(
            XGBoostLearner(layout, parameters | _SMOOTHED_PARAMETERS, _SMOOTHED_TREE_COUNT)
        )
    return best_learner


def create_correction_learner(layout: Layout, tree_count: int) -> XGBoostLearner:
    """Return a learner of stumps that start from zero, so its margins add to the offsets."""
    parameters = {
        "objective": "binary:logistic",
        "base_score": 0.5,
        "max_depth": 1,
        "learning_rate": 0.2,
        "reg_lambda": 20,
        "max_bin": 32,
        "max_cat_to_onehot": MAX_CATEGORY_COUNT + 1,
        "nthread": 1,
    }
    return XGBoostLearner(layout, parameters, tree_count)


def create_fixed_learner(layout: Layout) -> Learner:
    """Return an untuned, single-threaded learner, whose models differ only by training rows."""
    parameters = {
        "objective": "binary:logistic",
        "max_depth": 3,
        "learning_rate": 0.05,
        # Split one category from the rest: partitioning into sets overfits a few thousand rows.
        "max_cat_to_onehot": MAX_CATEGORY_COUNT + 1,
        "nthread": 1,
    }
    return XGBoostLearner(layout, parameters, _FIXED_TREE_COUNT)


def _build_monotone_constraints(program: Program, layout: Layout) -> dict[str, str]:
    """Return the parameter for monotone features. A special code's column is unconstrained."""
    directions = (
        program.features[column.feature].monotone if column.special is None else None
        for column in layout.columns
    )
    signs = [_MONOTONE_SIGNS[direction] for direction in directions]
    return {"monotone_constraints": f"({','.join(map(str, signs))})"} if any(signs) else {}
