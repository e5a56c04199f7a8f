"""Reduce the variance of trees on a small table, by fitting them to a logistic regression."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

from finalsay.scoring.encoding import Matrix
from finalsay.scoring.families.xgboost.learner import XGBoostLearner
from finalsay.scoring.layout import Layout
from finalsay.scoring.training.targets import Targets
from finalsay.stats.arrays import BoolArray, Floats

_LINEAR_SHARE = 0.8
"""The regression's share of a smoothed label. The rest lets trees learn what it cannot."""
_RIDGE_PENALTY = 10.0
_CLIPPING_QUANTILES = (0.005, 0.995)
_FOLD_COUNT = 4


@dataclass(frozen=True)
class SmoothedLearner:
    """The `ArtifactLearner` that fits `trees` to labels blended with a logistic regression's."""

    trees: XGBoostLearner

    def fit_artifact(self, rows: Matrix, targets: Targets) -> bytes:
        """Fit a model and return its artifact."""
        design = _build_design_matrix(self.trees.layout, rows)
        fitted = expit(design @ _fit_coefficients(design, targets) + targets.offsets)
        labels = _LINEAR_SHARE * fitted + (1 - _LINEAR_SHARE) * targets.labels
        return self.trees.fit_artifact(rows, replace(targets, labels=labels))


def is_regression_better(
    trees: XGBoostLearner, rows: Matrix, targets: Targets, *, min_gain: float, seed: int
) -> bool:
    """Return whether logistic regression removes the share `min_gain` of the trees' reducible loss.

    The estimator is k-fold cross-validated log loss, with each person's rows in one fold.
    """
    design = _build_design_matrix(trees.layout, rows)
    person_folds = np.random.default_rng(seed).permutation(targets.persons.max() + 1) % _FOLD_COUNT
    linear_margins, tree_margins = np.empty((2, len(rows)))
    for fold in range(_FOLD_COUNT):
        is_test: BoolArray = person_folds[targets.persons] == fold
        training = targets.filter_rows(~is_test)
        linear_margins[is_test] = design[is_test] @ _fit_coefficients(design[~is_test], training)
        tree_margins[is_test] = trees.fit_and_predict_stages(
            rows[~is_test], training, rows[is_test], [trees.tree_count]
        )[0]
    tree_loss = _sum_log_loss(tree_margins, targets)
    reducible_loss = tree_loss - targets.compute_entropy() * float(targets.weights.sum())
    return tree_loss - _sum_log_loss(linear_margins, targets) > min_gain * reducible_loss


def _sum_log_loss(margins: Floats, targets: Targets) -> float:
    margins = margins + targets.offsets
    return float(targets.weights @ (np.logaddexp(0, margins) - targets.labels * margins))


def _fit_coefficients(design: sparse.csr_array, targets: Targets) -> Floats:
    """Fit ridge logistic regression to soft labels with offsets. Column 0 is not penalized."""
    penalties = np.r_[0, np.full(design.shape[1] - 1, _RIDGE_PENALTY)]
    transposed = design.T

    def compute_objective(coefficients: Floats) -> tuple[float, Floats]:
        margins = design @ coefficients
        residuals = targets.weights * (expit(margins + targets.offsets) - targets.labels)
        loss = _sum_log_loss(margins, targets) + penalties @ coefficients**2 / 2
        return loss, transposed @ residuals + penalties * coefficients

    start = np.zeros(len(penalties))
    result = minimize(compute_objective, start, jac=True, method="L-BFGS-B", tol=1e-6)
    return np.asarray(result.x)


def _build_design_matrix(layout: Layout, rows: Matrix) -> sparse.csr_array:
    """Return an intercept, clipped and standardized numbers, and category and blank indicators."""
    category_counts = {item.feature: len(item.categories) for item in layout.inputs}
    blocks = [np.ones((len(rows), 1))]
    for column, values in zip(layout.columns, rows.T.astype(np.float64), strict=True):
        is_known = np.isfinite(values)
        if not is_known.any():
            continue
        known = values[is_known]
        if category_count := category_counts[column.feature]:
            indices = (np.flatnonzero(is_known), known.astype(np.int64))
            shape = (len(rows), category_count)
            blocks.append(sparse.coo_array((np.ones(len(known)), indices), shape=shape))
        else:
            known = np.clip(known, *np.quantile(known, _CLIPPING_QUANTILES))
            standardized = np.zeros((len(rows), 1))
            standardized[is_known, 0] = (known - known.mean()) / (known.std() or 1)
            blocks.append(standardized)
        if not is_known.all():
            blocks.append(~is_known[:, None])
    return sparse.hstack([sparse.coo_array(block) for block in blocks], "csr", np.float64)
