"""Fit XGBoost models to encoded rows."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost
from scipy.special import logit

from finalsay.scoring.encoding import Matrix
from finalsay.scoring.families.xgboost.artifact import build_artifact
from finalsay.scoring.layout import Layout
from finalsay.scoring.training.targets import Targets
from finalsay.stats.arrays import BoolArray, Floats


@dataclass(frozen=True)
class XGBoostLearner:
    """The `Learner` for rows that are encoded under `layout`."""

    layout: Layout
    parameters: dict[str, Any]
    """XGBoost's training parameters."""
    tree_count: int

    def fit_artifact(self, rows: Matrix, targets: Targets) -> bytes:
        """Fit a model and return its artifact."""
        document = json.loads(self._fit(rows, targets).save_raw("json"))
        document["learner"]["feature_names"] = [column.name for column in self.layout.columns]
        return build_artifact(document)

    def fit_and_predict(self, rows: Matrix, outcome: BoolArray, test_rows: Matrix) -> Floats:
        """Fit a model and return its probabilities for `test_rows`."""
        booster = self._fit(rows, Targets.from_labels(outcome))
        return np.asarray(booster.inplace_predict(test_rows), dtype=np.float64)

    def fit_and_predict_stages(
        self, rows: Matrix, targets: Targets, test_rows: Matrix, tree_counts: Sequence[int]
    ) -> Floats:
        """Fit a model, and return its margins for `test_rows` after each of `tree_counts`."""
        booster = self._fit(rows, targets)
        stages = [
            booster.inplace_predict(
                test_rows, iteration_range=(0, tree_count), predict_type="margin"
            )
            for tree_count in tree_counts
        ]
        return np.asarray(stages, dtype=np.float64)

    def find_best_tree_count(
        self, rows: Matrix, targets: Targets, is_validation: BoolArray, stopping_rounds: int
    ) -> tuple[int, float]:
        """Return the tree count, up to `tree_count`, that minimizes validation loss, and the loss.

        Training stops after `stopping_rounds` rounds without improvement on the validation rows.
        """
        parameters = self._add_base_score(targets)
        training, validation = (
            self._build_matrix(rows[mask], targets.filter_rows(mask), parameters["base_score"])
            for mask in (~is_validation, is_validation)
        )
        booster = xgboost.train(
            parameters,
            training,
            self.tree_count,
            evals=[(validation, "validation")],
            early_stopping_rounds=stopping_rounds,
            verbose_eval=False,
        )
        return booster.best_iteration + 1, booster.best_score

    def _fit(self, rows: Matrix, targets: Targets) -> xgboost.Booster:
        parameters = self._add_base_score(targets)
        matrix = self._build_matrix(rows, targets, parameters["base_score"])
        return xgboost.train(parameters, matrix, self.tree_count)

    def _add_base_score(self, targets: Targets) -> dict[str, Any]:
        """Return `parameters`, with the mean label as `base_score` unless they have one."""
        mean_label = np.average(targets.labels, weights=targets.weights)
        return {"base_score": float(np.clip(mean_label, 1e-6, 1 - 1e-6))} | self.parameters

    def _build_matrix(self, rows: Matrix, targets: Targets, base_score: float) -> xgboost.DMatrix:
        inputs, columns = self.layout.inputs, self.layout.columns
        categorical = {model_input.feature for model_input in inputs if model_input.categories}
        return xgboost.DMatrix(
            rows,
            label=targets.labels,
            weight=targets.weights if np.ptp(targets.weights) else None,
            # XGBoost uses `base_margin` instead of `base_score`, and not in addition to it.
            base_margin=logit(base_score) + targets.offsets if targets.offsets.any() else None,
            feature_types=["c" if column.feature in categorical else "q" for column in columns],
            enable_categorical=True,
            nthread=self.parameters["nthread"],
        )
