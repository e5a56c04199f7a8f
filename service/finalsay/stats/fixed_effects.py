"""Estimate a difference between two groups of rows within the levels of other variables."""

from collections.abc import Sequence

import numpy as np

from finalsay.stats.arrays import BoolArray, Column, Floats
from finalsay.stats.clusters import ClusterDimension, Clusters
from finalsay.stats.intervals import Statistic, add_variance, build_statistic

MIN_INFORMATION = 2.0
"""The least residual sum of squares of the group indicator: that of four matched pairs."""
_MAX_SWEEP_COUNT = 200
_TOLERANCE = 1e-6


def remove_fixed_effects(values: Column, dimensions: Sequence[ClusterDimension]) -> Floats:
    """Return the residuals of `values` on all `dimensions`, by alternating projections."""
    residuals = values.astype(np.float64)
    for _ in range(_MAX_SWEEP_COUNT):
        largest_step = 0.0
        for dimension in dimensions:
            means = dimension.sum_by_cluster(residuals) / dimension.sizes
            residuals -= means[dimension.codes]
            largest_step = max(largest_step, float(np.abs(means).max()))
        if largest_step < _TOLERANCE:
            break
    return residuals


def compute_within_difference(
    indicator: BoolArray, in_group: BoolArray, labels: Sequence[Column], clusters: Clusters
) -> Statistic | None:
    """Return the rate of `indicator` in the group less that in the other rows, within `labels`.

    This is the group's coefficient in a linear probability model with a fixed effect for each
    value of each of `labels` (Frisch-Waugh-Lovell). Its cluster variance is floored at the
    homoskedastic one, which a small group without any event would otherwise undercut.

    Returns None if the two groups share too few values of `labels` to be compared.
    """
    if in_group.all() or not in_group.any():
        return None
    dimensions = [ClusterDimension.from_labels(values) for values in labels]
    contrast = remove_fixed_effects(in_group, dimensions)
    information = float(contrast @ contrast)
    residual_df = len(indicator) - 2 - sum(len(dimension.ids) - 1 for dimension in dimensions)
    if information < MIN_INFORMATION or residual_df < 1:
        return None
    response = remove_fixed_effects(indicator, dimensions)
    difference = float(contrast @ response) / information
    errors = response - difference * contrast
    statistic = build_statistic(
        min(max(difference, -1), 1), contrast * errors / information, clusters, contrast**2
    )
    min_variance = (float(errors @ errors) + 1) / residual_df / information
    return add_variance(statistic, max(min_variance - statistic.variance, 0))
