"""Detection of a linear trend or a single step in a metric over periods."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from finalsay.stats.arrays import Floats

_MIN_RESIDUAL_DF = 8
_MAX_EFFECTIVE_STEP_TESTS = 12
"""Tests of adjacent steps are highly correlated, so the Bonferroni factor is capped here."""


class TrendFit(NamedTuple):
    """The metric's mean over periods up to `earlier_until`, and from `later_from` on."""

    earlier: float
    later: float
    earlier_until: int
    later_from: int
    margin: float
    """Half the width of the change's 95% interval."""
    p_value: float


def fit_trend(
    values: Floats,
    sizes: Floats,
    standard_errors: Floats,
    overall_standard_error: float,
    turnover: float,
) -> TrendFit:
    """Fit a line and each single step by weighted least squares, and return the most significant.

    The noise is estimated from the residuals between periods. Staff turnover shifts a metric
    persistently, which residuals do not show, so `turnover` times the overall variance is added.

    Args:
        values: The metric in each period.
        sizes: The row count of each period.
        standard_errors: The standard error in each period.
        overall_standard_error: The standard error over all periods.
        turnover: The share of the overall variance that is due to staff changes.
    """
    period_count, weights = len(values), sizes / sizes.sum()
    period_indices = np.arange(period_count)
    # The first shape is a straight line, and the others are a step after each period.
    shapes = np.vstack(
        [period_indices / (period_count - 1), period_indices >= period_indices[1:, None]]
    )
    shapes = shapes - (shapes @ weights)[:, None]
    shape_variances = shapes**2 @ weights
    slopes = shapes @ (weights * values) / shape_variances
    residuals = values - weights @ values - slopes[:, None] * shapes
    residual_df = period_count - 2
    row_variance = residuals**2 @ sizes / max(residual_df, 1)
    dfs = np.full(period_count, float(residual_df))
    turnover_variance = turnover * overall_standard_error**2
    if residual_df < _MIN_RESIDUAL_DF:
        # With few periods, also use their standard errors, less the part due to counselors common
        # to all periods.
        period_variances = np.maximum(
            (standard_errors**2 - overall_standard_error**2) * period_count / (period_count - 1),
            standard_errors**2 / 4,
        )
        reported_variance = float(np.average(period_variances * sizes, weights=weights))
        dfs = np.where(row_variance > reported_variance, residual_df + 4.0, 12.0)
        row_variance = np.maximum(row_variance, reported_variance)
    slope_errors = np.sqrt(row_variance / sizes.sum() / shape_variances + turnover_variance).clip(
        min=1e-12
    )
    bonferroni_factors = np.where(
        period_indices == 0, 2, 2 * min(period_count - 1, _MAX_EFFECTIVE_STEP_TESTS)
    )
    p_values = (bonferroni_factors * 2 * stdtr(dfs, -np.abs(slopes) / slope_errors)).clip(max=1)
    # A step at the first or last period cannot be distinguished from an outlier.
    if period_count > 4:
        p_values[[1, -1]] = 1
    best = int(p_values.argmin())
    earlier_stop = later_start = best
    if best == 0:
        # Report a line by its first and last sixth of the rows, since the end periods may be small.
        first, last = np.searchsorted(weights.cumsum(), [1 / 6, 5 / 6]).tolist()
        earlier_stop = min(first + 1, period_count - 1)
        later_start = max(last, earlier_stop)
    earlier, later = (
        float(np.average(values[periods], weights=sizes[periods]))
        for periods in (slice(earlier_stop), slice(later_start, None))
    )
    inverse_size_sum = 1 / sizes[:earlier_stop].sum() + 1 / sizes[later_start:].sum()
    margin = stdtrit(dfs[best], 0.975) * np.sqrt(
        row_variance[best] * inverse_size_sum + turnover_variance
    )
    return TrendFit(
        earlier, later, earlier_stop - 1, later_start, float(margin), float(p_values[best])
    )
