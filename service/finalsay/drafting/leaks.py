"""Detect target leakage: single columns that predict the outcome almost perfectly."""

import numpy as np
import numpy.typing as npt
import polars as pl

from finalsay.drafting.profiling import MAX_LISTED_VALUES, MIN_ROWS_FOR_INFERENCE, ColumnProfile
from finalsay.stats.ranking import compute_auc

MIN_LEAK_AUC = 0.95


class LeakDetector:
    """Tests columns against one outcome. It uses NumPy, whose call overhead is below Polars'."""

    def __init__(self, outcome: pl.Series) -> None:
        self._has_outcome = outcome.is_not_null()
        self._adverse = outcome.drop_nulls().to_numpy()
        shuffled = pl.int_range(len(self._adverse), eager=True).to_frame()
        shuffled = shuffled.sample(fraction=1, shuffle=True, seed=0)
        self._fold_ids = np.argsort(shuffled.to_series().to_numpy()) % 2

    def __call__(self, column: ColumnProfile) -> bool:
        """Return whether the values or the missingness of `column` leak the outcome."""
        if len(self._adverse) < MIN_ROWS_FOR_INFERENCE:
            return False
        values = column.values.filter(self._has_outcome)
        if column.kind in ("number", "boolean") and self._leaks_by_magnitude(
            values.cast(pl.Float64).to_numpy()
        ):
            return True
        if column.distinct_count <= MAX_LISTED_VALUES:
            return self._leaks_by_category(_encode_values(values))
        return values.has_nulls() and self._leaks_by_category(
            values.is_null().to_numpy().astype(np.intp)
        )

    def _leaks_by_magnitude(self, values: npt.NDArray[np.float64]) -> bool:
        """Return whether `values` rank the outcome, or are nonzero only on adverse rows."""
        is_null = np.isnan(values)
        auc = compute_auc(np.where(is_null, -np.inf, values), self._adverse)
        # Detect a fee or a count that only an adverse outcome can cause.
        nonzero_outcomes = self._adverse[~is_null & (values != 0)]
        has_enough_rows = len(nonzero_outcomes) >= max(
            MIN_ROWS_FOR_INFERENCE, self._adverse.sum() / 4
        )
        return bool(
            max(auc, 1 - auc) >= MIN_LEAK_AUC or (has_enough_rows and nonzero_outcomes.all())
        )

    def _leaks_by_category(self, value_ids: npt.NDArray[np.intp]) -> bool:
        """Return whether two-fold target encoding of `value_ids` reaches `MIN_LEAK_AUC`.

        Each fold is scored with the other fold's adverse rates, so that rare values do not overfit.
        """
        bin_ids, bin_count = 2 * value_ids + self._fold_ids, 2 * value_ids.max() + 2
        row_counts = np.bincount(bin_ids, minlength=bin_count)
        rates = np.bincount(bin_ids, self._adverse, bin_count) / row_counts.clip(1)
        score, has_score = rates[bin_ids ^ 1], row_counts[bin_ids ^ 1] > 0
        score[~has_score] = score[has_score].mean() if has_score.any() else 0
        return compute_auc(score, self._adverse) >= MIN_LEAK_AUC


def _encode_values(values: pl.Series) -> npt.NDArray[np.intp]:
    """Return a dense integer id for each value. Nulls share one id."""
    if values.dtype == pl.String:
        values = values.cast(pl.Enum(values.drop_nulls().unique())).to_physical()
    numbers = values.cast(pl.Float64).to_numpy()
    return np.unique(numbers).searchsorted(numbers)
