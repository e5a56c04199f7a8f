"""Bin probabilities into the ten equal-width bins that calibration curves use."""

from collections.abc import Iterator

import numpy as np

from finalsay.audits.core.splits import group_indices_by_code
from finalsay.stats.arrays import Codes, Floats
from finalsay.stats.calibration import BIN_COUNT, assign_probability_bins
from finalsay.stats.columns import count_true


def iter_probability_bins(probabilities: Floats) -> Iterator[tuple[str, float, Codes]]:
    """Yield the name, mean probability and row indices of each non-empty bin. NaN is skipped."""
    is_missing = np.isnan(probabilities)
    present_indices = np.flatnonzero(~is_missing) if count_true(is_missing) else None
    present = probabilities if present_indices is None else probabilities[present_indices]
    codes = assign_probability_bins(present)
    sums = np.bincount(codes, present)
    for bin_index, indices in group_indices_by_code(codes).items():
        name = f"{bin_index / BIN_COUNT:.1f}-{(bin_index + 1) / BIN_COUNT:.1f}"
        yield (
            name,
            float(sums[bin_index] / len(indices)),
            indices if present_indices is None else present_indices[indices],
        )
