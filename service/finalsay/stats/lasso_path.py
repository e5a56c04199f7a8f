"""Feature selection along the lasso's regularization path, from the largest penalty down."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from finalsay.stats.arrays import Floats
from finalsay.stats.lasso import LassoFit, LassoProblem, solve_lasso

FOLD_COUNT = 10

_PATH_LENGTH = 100
_ABSOLUTE_TOLERANCE = 2e-6
# The tolerance along a cross-validated path, as a share of the penalty.
_RELATIVE_TOLERANCE = 5e-3
# Stop after this many consecutive penalties without a lower deviance.
_EARLY_STOPPING_STEPS = 6
_MAX_BISECTIONS = 10
_NEGLIGIBLE_PENALTY = 1e-4


@dataclass(frozen=True)
class FeatureSelection:
    """A fit and the features that it selects."""

    fit: LassoFit
    entry_penalties: dict[str, float]
    """The penalty at which each selected feature entered, in path order."""


def build_penalty_grid(problem: LassoProblem) -> Floats:
    """Return glmnet's default penalty grid, or an empty one if no column has a gradient."""
    _, gradient, _ = problem.evaluate(np.zeros(problem.shape))
    max_penalty = problem.compute_column_norms(gradient)[0].max(initial=0)
    if max_penalty < 10 * _ABSOLUTE_TOLERANCE:
        return np.empty(0)
    min_ratio = 1e-4 if problem.row_count >= problem.column_count else 1e-2
    return np.geomspace(max_penalty, max_penalty * min_ratio, _PATH_LENGTH)


def iter_path_fits(
    problem: LassoProblem, grid: Floats, relative_tolerance: float = 0
) -> Iterator[LassoFit]:
    """Yield the fit at each penalty, warm-started by extrapolating the previous two."""
    second_last = last = np.zeros(problem.shape)
    for penalty in grid:
        start = np.where(last == 0, 0, 2 * last - second_last)
        fit = solve_lasso(
            problem, float(penalty), start, max(_ABSOLUTE_TOLERANCE, relative_tolerance * penalty)
        )
        second_last, last = last, fit.coefficients
        yield fit


def select_at_penalty(
    problem: LassoProblem, features: Sequence[str], penalty: float
) -> FeatureSelection:
    """Select every feature that is active at `penalty`. `features` names each column's feature."""
    grid = build_penalty_grid(problem)
    selection = _build_empty_selection(problem, penalty)
    for fit in iter_path_fits(problem, grid[grid > penalty], _RELATIVE_TOLERANCE):
        selection = _update_selection(problem, features, fit, selection)
    fit = solve_lasso(problem, penalty, selection.fit.coefficients, _ABSOLUTE_TOLERANCE)
    return _update_selection(problem, features, fit, selection)


def select_all_features(problem: LassoProblem, features: Sequence[str]) -> FeatureSelection:
    """Fit with a negligible penalty, for features that the caller has already selected."""
    fit = solve_lasso(
        problem, _NEGLIGIBLE_PENALTY, np.zeros(problem.shape), _NEGLIGIBLE_PENALTY / 2
    )
    return _update_selection(problem, features, fit, _build_empty_selection(problem, 0))


def select_first_features(
    problem: LassoProblem, features: Sequence[str], feature_count: int
) -> FeatureSelection:
    """Select the first `feature_count` features to enter the path, or all that ever enter."""
    feature_count = min(feature_count, len(set(features)))
    previous = selection = _build_empty_selection(problem, 0)
    for fit in iter_path_fits(problem, build_penalty_grid(problem)):
        previous, selection = selection, _update_selection(problem, features, fit, selection)
        if len(selection.entry_penalties) >= feature_count:
            break
    # Several features can enter between two grid points, so bisect the penalty.
    for _ in range(_MAX_BISECTIONS):
        if len(selection.entry_penalties) <= feature_count or not previous.fit.penalty:
            break
        midpoint_penalty = (previous.fit.penalty * selection.fit.penalty) ** 0.5
        fit = solve_lasso(
            problem, midpoint_penalty, selection.fit.coefficients, _ABSOLUTE_TOLERANCE
        )
        midpoint_selection = _update_selection(problem, features, fit, previous)
        previous, selection = (
            (midpoint_selection, selection)
            if len(midpoint_selection.entry_penalties) < feature_count
            else (previous, midpoint_selection)
        )
    return FeatureSelection(
        selection.fit, dict(list(selection.entry_penalties.items())[:feature_count])
    )


def minimize_cv_deviance(problem: LassoProblem) -> LassoFit:
    """Return the fit with the lowest cross-validated deviance. `problem` must have folds."""
    grid = build_penalty_grid(problem)
    fits = iter_path_fits(problem, grid if len(grid) else np.ones(1), _RELATIVE_TOLERANCE)
    best, steps_since_best = next(fits), 0
    for fit in fits:
        best, steps_since_best = (
            (fit, 0) if fit.deviance < best.deviance else (best, steps_since_best + 1)
        )
        if steps_since_best == _EARLY_STOPPING_STEPS:
            break
    return solve_lasso(
        problem,
        best.penalty,
        best.coefficients,
        max(_ABSOLUTE_TOLERANCE, best.penalty * _RELATIVE_TOLERANCE / 10),
    )


def compute_noise_penalty(problem: LassoProblem) -> float:
    """Return the penalty above which any pure-noise column enters in about 5% of fits at most.

    This is a Bonferroni-corrected chi-squared bound on the norm of the null gradient.
    """
    weighted = problem.class_shares * problem.stratum_shares
    class_covariance = np.diag(weighted.sum(axis=1)) - weighted @ problem.class_shares.T
    variances = np.linalg.eigvalsh(class_covariance)
    df = max(int((variances > 1e-12).sum()), 1)
    quantile = chdtri(df, 0.05 / max(problem.column_count, 1))
    return float(np.sqrt(max(variances[-1], 0) * quantile / problem.row_count))


def _build_empty_selection(problem: LassoProblem, penalty: float) -> FeatureSelection:
    return FeatureSelection(LassoFit(penalty, np.zeros(problem.shape), 0, converged=True), {})


def _update_selection(
    problem: LassoProblem, features: Sequence[str], fit: LassoFit, previous: FeatureSelection
) -> FeatureSelection:
    """Return the features active in `fit`, keeping the entry penalties of those in `previous`."""
    active_columns = problem.list_active_columns(fit.coefficients)
    active = dict.fromkeys((features[column] for column in active_columns), fit.penalty)
    retained = {
        name: penalty for name, penalty in previous.entry_penalties.items() if name in active
    }
    return FeatureSelection(
        fit, retained | {name: active[name] for name in active if name not in retained}
    )
