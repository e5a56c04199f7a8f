"""Sample quantiles with cluster-robust intervals."""

from collections.abc import Sequence
from math import sqrt

import numpy as np

from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import Floats
from finalsay.stats.clusters import Clusters
from finalsay.stats.intervals import compute_mean


def estimate_quantiles(
    values: Floats,
    clusters: Clusters,
    probabilities: Sequence[float],
    empty_reason: str = "no rows",
) -> list[Estimate]:
    """Estimate the quantiles at `probabilities`, with Woodruff's 95% intervals.

    The jackknife is inconsistent for quantiles, so this inverts the interval of the share of values
    at or below each quantile.
    """
    row_count = len(values)
    if not row_count:
        return [Estimate.unknown(empty_reason) for _ in probabilities]
    ordered = np.sort(values)
    estimates = []
    for probability in probabilities:
        rank = probability * (row_count - 1)
        value = float(np.interp(rank % 1, [0, 1], ordered[[int(rank), int(np.ceil(rank))]]))
        share_below = compute_mean(values <= value, clusters)
        assert share_below
        margin = share_below.t_critical * max(
            share_below.se, sqrt(probability * (1 - probability) / row_count)
        )
        low_rank, high_rank = (
            int(np.floor((probability - margin) * row_count - 0.5)),
            int(np.ceil((probability + margin) * row_count - 0.5)),
        )
        if low_rank < 0 or high_rank >= row_count:
            reason = "no interval: too few rows or counselors"
            estimates.append(Estimate(value=value, n=row_count, reason=reason))
        else:
            low, high = min(ordered[low_rank], value), max(ordered[high_rank], value)
            estimates.append(
                Estimate(value=value, low=low, high=high, n=row_count, note=share_below.note)
            )
    return estimates
