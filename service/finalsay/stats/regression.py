"""Linear and logistic regression with cluster-robust standard errors."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from finalsay.stats.arrays import BoolArray, Column, Floats
from finalsay.stats.clusters import ClusterDimension, Clusters
from finalsay.stats.columns import argsort_codes, count_true
from finalsay.stats.intervals import Statistic, build_statistic

# Up to this many units, the jackknife leaves out each in turn. Above it, leverage approximates
# that.
MAX_EXACT_JACKKNIFE_UNITS = 50
MAX_NEWTON_ITERATIONS = 25


@dataclass(frozen=True)
class RegressionFit:
    """The coefficients of a regression."""

    coefficients: list[Statistic]
    """One for each column of the design matrix, with cluster-robust variance."""
    independent_se: list[float]
    """The classical standard errors, which assume independent rows."""


def fit_linear(design: Floats, target: Column, clusters: Clusters) -> RegressionFit | None:
    """Fit ordinary least squares, or return None if the coefficients are not identified.

    `design` is rows × columns and must include any intercept.
    """
    row_count, column_count = design.shape
    information = design.T @ design
    if row_count <= column_count or not _is_invertible(information):
        return None
    slopes: Column = np.linalg.solve(information, design.T @ target)
    residual = target - design @ slopes
    residual_variance = float(residual @ residual) / (row_count - column_count)
    return _build_fit(
        design, slopes, residual, np.ones(row_count), information, clusters, residual_variance
    )


def fit_logistic(
    design: Floats, target: BoolArray, clusters: Clusters, weights: Floats | None = None
) -> RegressionFit | None:
    """Fit a logistic regression by Newton's method.

    Returns None if the columns are collinear or separate the classes.
    """
    slopes = np.zeros(design.shape[1])
    for _ in range(MAX_NEWTON_ITERATIONS):
        residual, curvature = compute_newton_terms(design @ slopes, target, weights)
        information = (design.T * curvature) @ design
        if not _is_invertible(information):
            return None
        step = np.linalg.solve(information, design.T @ residual)
        slopes += step
        if (np.abs(step) < 1e-5 * (1 + np.abs(slopes))).all():
            return _build_fit(design, slopes, residual, curvature, information, clusters, 1.0)
    return None


def compute_newton_terms(
    log_odds: Floats, outcome: BoolArray, weights: Floats | None
) -> tuple[Floats, Floats]:
    """Return each row's weighted residual and curvature for a Newton step.

    Overwrites `log_odds`.
    """
    probability = expit(log_odds, out=log_odds)
    curvature = 1 - probability
    curvature *= probability
    residual = np.subtract(outcome, probability, out=probability)
    if weights is not None:
        residual *= weights
        curvature *= weights
    return residual, curvature


def fit_identifiable_logistic(
    columns: Floats, target: BoolArray, clusters: Clusters
) -> list[Statistic | str]:
    """Fit a logistic regression with an intercept, dropping columns that are not identified.

    A binary column that perfectly predicts the target for one of its values has no finite
    coefficient, so it is dropped along with those rows. Collinear columns are dropped too.

    Returns:
        For each column, its coefficient or the reason that it has none.
    """
    reasons: dict[int, str] = {}
    keep = np.ones(len(target), dtype=bool)
    equals_one = columns.T == 1
    binary = (equals_one | (columns.T == 0)).all(axis=1)
    indicators = {
        column_index: equals_one[column_index] for column_index in np.flatnonzero(binary).tolist()
    }
    while separation := _find_separating_column(indicators, target, keep):
        column_index, separated_rows = separation
        reasons[column_index], keep = (
            "it alone settles the side of its rows",
            keep & ~separated_rows,
        )
        del indicators[column_index]
    row_indices = np.flatnonzero(keep)
    design = np.vstack([np.ones(len(row_indices)), columns.T.take(row_indices, axis=1)])
    # Sweep each used column out of the Gram matrix. A collinear column's diagonal becomes zero.
    gram = design @ design.T
    squared_norms, used = gram.diagonal().copy(), []
    for column_index in range(len(gram)):
        if (
            column_index - 1 not in reasons
            and gram[column_index, column_index] > 1e-8 * squared_norms[column_index]
        ):
            used.append(column_index)
            gram -= gram[column_index, :, None] * (
                gram[column_index] / gram[column_index, column_index]
            )
        else:
            reasons.setdefault(column_index - 1, "it is constant here, or repeats other terms")
    fit = fit_logistic(design[used].T, target[row_indices], clusters.take(row_indices))
    fitted = dict(zip(used, fit.coefficients, strict=True)) if fit else {}
    return [
        fitted.get(column_index + 1)
        or reasons.get(column_index, "no fit: these terms together settle the side")
        for column_index in range(columns.shape[1])
    ]


def _find_separating_column(
    indicators: dict[int, BoolArray], target: BoolArray, keep: BoolArray
) -> tuple[int, BoolArray] | None:
    """Return a binary column, and its rows, on which the target is constant, or None."""
    kept_count = count_true(keep)
    for column_index, indicator in indicators.items():
        for rows in (keep & indicator, keep & ~indicator):
            size = count_true(rows)
            if 0 < size < kept_count and count_true(rows & target) in (0, size):
                return column_index, rows
    return None


def _is_invertible(information: Floats) -> bool:
    """Return whether the smallest eigenvalue exceeds 1e-10 after scaling to a unit diagonal."""
    squared_norms = information.diagonal()
    if not (squared_norms > 0).all():
        return False
    try:
        np.linalg.cholesky(information - np.diag(1e-10 * squared_norms))
    except np.linalg.LinAlgError:
        return False
    return True


def _build_fit(
    design: Floats,
    slopes: Floats,
    residual: Floats,
    curvature: Floats,
    information: Floats,
    clusters: Clusters,
    dispersion: float,
) -> RegressionFit:
    """Attach cluster-robust and classical standard errors to fitted `slopes`."""
    inverse = np.linalg.inv(information)
    coefficients = []
    for slope, inverse_row in zip(slopes, inverse, strict=True):
        projection = design @ inverse_row
        influence = projection * residual
        projection *= projection
        projection *= curvature
        coefficients.append(build_statistic(slope, influence, clusters, row_weights=projection))
    if clusters.unit and 1 < len(clusters.unit.ids) <= MAX_EXACT_JACKKNIFE_UNITS:
        deltas = _compute_jackknife_deltas(design, residual, curvature, information, clusters.unit)
        coefficients = [
            _apply_jackknife_deltas(*pair) for pair in zip(coefficients, deltas.T, strict=True)
        ]
    return RegressionFit(coefficients, np.sqrt(dispersion * np.diag(inverse)).tolist())


def _compute_jackknife_deltas(
    design: Floats, residual: Floats, curvature: Floats, information: Floats, unit: ClusterDimension
) -> Floats:
    """Return the change in the coefficients without each unit, by one Newton step."""
    order = argsort_codes(unit.codes)
    norms = np.sqrt(np.diag(information))
    # Design matrices are column-major, and gathering in that layout is several times faster.
    columns, deltas = np.ascontiguousarray(design.T), []
    for indices in np.split(order, np.cumsum(unit.sizes)[:-1]):
        block = columns.take(indices, axis=1)
        remaining_information = (information - (block * curvature[indices]) @ block.T) / np.outer(
            norms, norms
        )
        score = block @ residual[indices] / norms
        deltas.append(
            np.linalg.pinv(remaining_information, rcond=1e-10, hermitian=True) @ score / norms
        )
    return np.array(deltas)


def _apply_jackknife_deltas(coefficient: Statistic, deltas: Floats) -> Statistic:
    """Replace the coefficient's approximate unit variance with the leave-one-out variance."""
    unit, case = coefficient.cluster_influences
    if unit is None:
        return coefficient
    deviations = deltas * np.sqrt(1 - 1 / unit.cluster_count)
    unit = replace(unit, deviations=deviations, variance=float(deviations @ deviations))
    return replace(coefficient, unit_variance=unit.variance, cluster_influences=(unit, case))
