"""Measure distribution shifts from a model's baseline with the PSI and a G-test."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtrc, gammaln, xlogy

from finalsay.audits.drift.bins import DriftBins
from finalsay.audits.drift.schema import MainChange, Shift, ValueSet
from finalsay.stats.arrays import BoolArray, Codes, Floats

MIN_CASE_COUNT = 30
NOTABLE_PSI = 0.1
_Z_95 = 1.96


def _tabulate_mean_deviances() -> tuple[Floats, Floats]:
    """Return a grid of Poisson means, and a bin's expected G-statistic contribution at each."""
    means, counts = np.geomspace(1e-6, 100, 200), np.arange(200)[:, None]
    probabilities = np.exp(xlogy(counts, means) - means - gammaln(counts + 1))
    return means, 2 * (probabilities * xlogy(counts, counts / means)).sum(axis=0)


_EXPECTED_COUNTS, _MEAN_DEVIANCES = _tabulate_mean_deviances()


class BinnedCases:
    """The binned cases of several columns, concatenated so that all are measured at once."""

    def __init__(
        self, columns: Sequence[DriftBins], is_recorded: BoolArray, baseline_row_count: int
    ) -> None:
        """Concatenate `columns`. `is_recorded` masks the values, with shape (cases, columns)."""
        self._columns, self._baseline_row_count = columns, baseline_row_count
        self._bin_counts = np.array([len(column.baseline_shares) for column in columns])
        self._bin_offsets = np.cumsum(self._bin_counts) - self._bin_counts
        self._baseline_counts = (
            np.concatenate([column.baseline_shares for column in columns]) * baseline_row_count
        )
        codes = np.column_stack([column.codes for column in columns]) + self._bin_offsets
        self._codes = np.where(is_recorded, codes, len(self._baseline_counts))
        value_set_bins = [
            start + np.array(bins, dtype=int)
            for column, start in zip(columns, self._bin_offsets, strict=True)
            for bins in column.bins_by_value_set.values()
        ]
        members = np.concatenate(value_set_bins)
        ends = np.cumsum([0, *map(len, value_set_bins)])
        shape = (len(value_set_bins), len(self._baseline_counts))
        self._value_set_matrix = csr_array((np.ones(len(members)), members, ends), shape)
        self._value_set_offsets = np.cumsum(
            [0, *(len(column.bins_by_value_set) for column in columns[:-1])]
        )
        pairs = [
            np.add(pair, start)
            for column, start in zip(columns, self._bin_offsets, strict=True)
            for pair in column.ambiguous_pairs
        ]
        self._ambiguous_pairs = np.array(pairs, dtype=int).reshape(-1, 2).T

    def compute_shifts(self, case_indices: Codes) -> list[Shift | None]:
        """Return each column's shift over the cases at `case_indices`, with unadjusted p-values.

        A column with fewer than `MIN_CASE_COUNT` recorded values gets None.
        """
        # The extra, last bin holds the values that were not recorded.
        bin_count = len(self._baseline_counts)
        counts = np.bincount(self._codes[case_indices].ravel(), minlength=bin_count + 1)[:-1]
        case_counts = self._sum_by_column(counts)
        totals = np.repeat(case_counts, self._bin_counts).clip(1)
        baseline_counts = self._resolve_baseline_counts(counts)

        pooled_shares = (baseline_counts + counts) / (self._baseline_row_count + totals)
        psi = self._compute_psi(baseline_counts, counts, totals, pooled_shares)
        p_values = self._run_g_test(baseline_counts, counts, totals, pooled_shares)

        baseline_shares = self._sum_by_value_set(baseline_counts / self._baseline_row_count)
        current_shares = self._sum_by_value_set(counts / totals)
        change_limits = self._compute_change_limits(baseline_shares, current_shares, case_counts)
        # Cohen's h: on the arcsine scale, a change near 0 counts for more than one near 0.5.
        contrast = np.arcsin(np.sqrt(current_shares)) - np.arcsin(np.sqrt(baseline_shares))
        contrast = np.abs(contrast).round(6)

        shifts: list[Shift | None] = [None] * len(self._columns)
        for index in np.flatnonzero(case_counts >= MIN_CASE_COUNT).tolist():
            change = None
            if psi[index] >= NOTABLE_PSI:
                change = self._find_main_change(index, baseline_shares, current_shares, contrast)
            shifts[index] = Shift(
                n=int(case_counts[index]),
                psi=psi[index],
                p_value=p_values[index],
                drifted=False,
                change=change,
                largest_possible=min(change_limits[index], 1),
            )
        return shifts

    def count_matches(self, case_indices: Codes, column_index: int, values: ValueSet) -> int:
        """Count the cases at `case_indices` whose value in the column is one of `values`."""
        local_bins = self._columns[column_index].bins_by_value_set[values]
        bins = self._bin_offsets[column_index] + np.array(local_bins)
        return int(np.isin(self._codes[case_indices, column_index], bins).sum())

    def _compute_psi(
        self, baseline_counts: Floats, counts: Codes, totals: Codes, pooled_shares: Floats
    ) -> Floats:
        """Return each column's population stability index. The arguments have one entry per bin."""
        # Add one pseudo-case, split by the pooled shares, so that an empty bin has a finite term.
        baseline_shares = (baseline_counts + pooled_shares) / (self._baseline_row_count + 1)
        shares = (counts + pooled_shares) / (totals + 1)
        ratio = np.divide(
            shares, baseline_shares, where=pooled_shares > 0, out=np.ones(len(shares))
        )
        return self._sum_by_column((shares - baseline_shares) * np.log(ratio))

    def _run_g_test(
        self, baseline_counts: Floats, counts: Codes, totals: Codes, pooled_shares: Floats
    ) -> Floats:
        """Return each column's p-value in the likelihood-ratio test of homogeneity.

        Unlike Pearson's test, it is not triggered by a single case in a rare bin.
        """
        baseline_total = self._baseline_row_count
        separate_fit = xlogy(baseline_counts, baseline_counts / baseline_total)
        separate_fit += xlogy(counts, counts / totals)
        pooled_fit = xlogy(baseline_counts + counts, pooled_shares)
        statistics = self._sum_by_column(2 * (separate_fit - pooled_fit)).clip(0)
        # A sparse bin contributes its expected deviance, instead of one degree of freedom.
        expected_counts = pooled_shares * np.minimum(totals, baseline_total)
        deviances = np.interp(expected_counts, _EXPECTED_COUNTS, _MEAN_DEVIANCES, right=1)
        p_values: Floats = chdtrc((self._sum_by_column(deviances) - 1).clip(1), statistics)
        return p_values

    def _compute_change_limits(
        self, baseline_shares: Floats, current_shares: Floats, case_counts: Codes
    ) -> Floats:
        """Return each column's largest 95% limit on the change in the share of a value set."""
        set_counts = np.diff(self._value_set_offsets, append=len(baseline_shares))
        totals = np.repeat(case_counts, set_counts).clip(1)
        variance = _compute_share_variance(baseline_shares, self._baseline_row_count)
        variance += _compute_share_variance(current_shares, totals)
        limits = np.abs(current_shares - baseline_shares) + _Z_95 * np.sqrt(variance)
        return np.maximum.reduceat(limits, self._value_set_offsets)

    def _sum_by_value_set(self, bin_shares: Floats) -> Floats:
        """Sum `bin_shares` over the bins of each value set."""
        shares: Floats = self._value_set_matrix @ bin_shares
        return shares.clip(0, 1)

    def _sum_by_column(self, values: np.ndarray) -> np.ndarray:
        """Sum per-bin `values` within each column."""
        return np.add.reduceat(values, self._bin_offsets)

    def _resolve_baseline_counts(self, counts: Codes) -> Floats:
        """Return the baseline counts, with each ambiguous pair split to best match `counts`."""
        value_bins, source_bins = self._ambiguous_pairs
        baseline_counts = self._baseline_counts.copy()
        pair_totals = self._baseline_counts[value_bins] + self._baseline_counts[source_bins]
        baseline_counts[value_bins] = np.maximum(
            pair_totals * counts[value_bins] / (counts[value_bins] + counts[source_bins]).clip(1),
            baseline_counts[value_bins],
        )
        baseline_counts[source_bins] = (pair_totals - baseline_counts[value_bins]).clip(0)
        return baseline_counts

    def _find_main_change(
        self, column_index: int, baseline_shares: Floats, current_shares: Floats, contrast: Floats
    ) -> MainChange:
        """Return the change in the column's value set that has the largest `contrast`."""
        value_sets = list(self._columns[column_index].bins_by_value_set)
        start = self._value_set_offsets[column_index]
        index = start + int(np.argmax(contrast[start : start + len(value_sets)]))
        return MainChange.from_value_set(
            value_sets[index - start], baseline_shares[index], current_shares[index]
        )


def _compute_share_variance(shares: Floats, case_counts: Codes | int) -> Floats:
    """Return the Agresti-Caffo variance of `shares`, which is positive at 0 and at 1."""
    adjusted_shares = (shares * case_counts + 1) / (case_counts + 2)
    return adjusted_shares * (1 - adjusted_shares) / (case_counts + 2)
