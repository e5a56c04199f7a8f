"""Compatibility with the baselines of release 0.1.0, which have no common values or tails."""

import numpy as np

from finalsay.schemas.cards import Baseline, FeatureBaseline
from finalsay.scoring.baseline import MIN_COMMON_VALUE_SHARE
from finalsay.stats.arrays import Floats

_BIN_COUNT = 10
_MODE_SAMPLE_SIZE = 100


def is_coarse_baseline(baseline: Baseline) -> bool:
    """Return whether any numeric feature of `baseline` is in the 0.1.0 format."""
    return any(feature.shares and feature.common is None for feature in baseline.features.values())


def infer_common_values(
    baseline: FeatureBaseline, baseline_row_count: int, values: Floats
) -> list[tuple[float, float]]:
    """Infer the common values of a 0.1.0 baseline, each with a lower bound on its share.

    Those baselines have deciles as edges, so a bin that spans a later decile consists mostly of its
    lowest value. The first bin's lowest value is not stored, so the mode of the earliest cases is
    used instead.
    """
    counts = np.rint(np.array(baseline.shares) * baseline_row_count).astype(int)
    total, ends = counts.sum(), counts.cumsum()
    bin_count = max(min(_BIN_COUNT, total // _BIN_COUNT), 1)
    deciles = np.arange(1, bin_count) * (total - 1) // bin_count
    earliest_values = values[values < min(baseline.edges, default=np.inf)][:_MODE_SAMPLE_SIZE]
    distinct_values, value_counts = np.unique(earliest_values, return_counts=True)
    lowest_values = [
        distinct_values[value_counts.argmax()] if len(distinct_values) else None,
        *baseline.edges,
    ]
    common_values = []
    for value, start, end in zip(lowest_values, ends - counts, ends, strict=True):
        min_share = (deciles[deciles < end].max(initial=0) - start) / baseline_row_count
        if value is not None and min_share >= MIN_COMMON_VALUE_SHARE:
            common_values.append((float(value), float(min_share)))
    return common_values
