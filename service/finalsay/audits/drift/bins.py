"""Assign feature values and scores to the bins of a model's baseline."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from finalsay.audits.core.formatting import format_share
from finalsay.audits.core.labels import format_value_label
from finalsay.audits.drift.release_0_1 import infer_common_values
from finalsay.audits.drift.schema import ValueSet
from finalsay.program import Program
from finalsay.schemas.cards import FeatureBaseline
from finalsay.schemas.estimates import MIN_GROUP_SIZE
from finalsay.scoring.baseline import MAX_BASELINE_CATEGORY_COUNT
from finalsay.stats.arrays import BoolArray, Codes, Floats

_MISSING_VALUES = ValueSet("blank", is_missing=True)
_SCORE_BIN_COUNT = 10
_MIN_OTHER_ROW_COUNT = 30


@dataclass(frozen=True)
class DriftBins:
    """One feature's, or the score's, bin assignments and baseline distribution."""

    codes: Codes
    """Each case's bin index."""
    baseline_shares: Floats
    """The baseline's share in each bin."""
    bins_by_value_set: dict[ValueSet, list[int]]
    """The bins that make up each set of values that a report can name."""
    ambiguous_pairs: list[tuple[int, int]] = field(default_factory=list)
    """Each common value's bin, with the bin whose baseline share may also belong to it."""


def bin_categories(
    program: Program, values: pl.Series, baseline: FeatureBaseline, baseline_row_count: int
) -> DriftBins:
    """Bin a category or boolean: one bin per baseline category, then "other", then missing."""
    kept_shares = baseline.categories
    if baseline.other * baseline_row_count >= _MIN_OTHER_ROW_COUNT:
        # Pool the categories near the baseline's cutoff. Selection inflated their shares, so they
        # would appear to decline.
        cutoff_count = (
            min(kept_shares.values()) * baseline_row_count
            if len(kept_shares) >= MAX_BASELINE_CATEGORY_COUNT
            else MIN_GROUP_SIZE
        )
        kept_shares = {
            name: category_share
            for name, category_share in kept_shares.items()
            if category_share * baseline_row_count >= cutoff_count + 6 * cutoff_count**0.5
        }
    other_share = baseline.other + sum(
        category_share
        for name, category_share in baseline.categories.items()
        if name not in kept_shares
    )
    bin_indices = {name: index for index, name in enumerate(kept_shares)}
    other_index, text = len(bin_indices), values.cast(pl.String).alias("value")
    codes = text.replace_strict(bin_indices, default=other_index, return_dtype=pl.Int64).to_numpy()
    bins_by_value_set = {
        ValueSet(f"“{format_value_label(program, values.name, category)}”"): [index]
        for category, index in bin_indices.items()
    }
    return DriftBins(
        np.where(text.is_null().to_numpy(), other_index + 1, codes),
        np.array([*kept_shares.values(), other_share, baseline.missing]),
        {
            _MISSING_VALUES: [other_index + 1],
            ValueSet("a new or rare value"): [other_index],
            **bins_by_value_set,
        },
    )


def bin_numbers(
    program: Program, column: pl.Series, baseline: FeatureBaseline, baseline_row_count: int
) -> DriftBins:
    """Bin a number at the baseline's edges, with separate bins for common values and both tails."""
    values, edges = column.to_numpy(), np.array(baseline.edges)
    special_codes = program.features[column.name].special if column.name in program.features else []
    codes, shares = edges.searchsorted(values, "right"), list(baseline.shares)
    bin_starts = [-np.inf, *baseline.edges]
    bins_by_value_set, ambiguous_pairs = {}, []

    def split_off_bin(
        label: str, mask: BoolArray, share: float, value: float, start: float
    ) -> None:
        """Move the cases in `mask`, and `share`, from the bin that holds `value` to a new bin.

        The new bin belongs to each range "x or more" whose x is at most `start`.
        """
        source_bin, new_bin = int(edges.searchsorted(value, "right")), len(shares)
        codes[mask] = new_bin
        bins_by_value_set[ValueSet(label)] = [new_bin]
        if baseline.common is None:
            ambiguous_pairs.append((new_bin, source_bin))
        shares[source_bin] = max(shares[source_bin] - share, 0)
        shares.append(share)
        bin_starts.append(start)

    if tails := baseline.tails:
        high, low = _format_number(tails.high), _format_number(tails.low)
        split_off_bin(f"above {high}", values > tails.high, tails.above, np.inf, np.inf)
        split_off_bin(f"below {low}", values < tails.low, tails.below, -np.inf, -np.inf)

    common_values = baseline.common
    if common_values is None:
        common_values = infer_common_values(baseline, baseline_row_count, values)
    for value, share in common_values:
        number = _format_number(value)
        if value in special_codes:
            split_off_bin(f"the code {number}", values == value, share, value, -np.inf)
        else:
            split_off_bin(f"exactly {number}", values == value, share, value, value)

    for edge in baseline.edges:
        bins = np.flatnonzero(np.array(bin_starts) >= edge).tolist()
        bins_by_value_set[ValueSet(f"{_format_number(edge)} or more")] = bins

    missing_bin = len(shares)
    codes[np.isnan(values)] = missing_bin
    return DriftBins(
        codes,
        np.array([*shares, baseline.missing]),
        {_MISSING_VALUES: [missing_bin], **bins_by_value_set},
        ambiguous_pairs,
    )


def bin_scores(scores: Floats, quantiles: Floats) -> DriftBins:
    """Bin `scores` at the deciles of the baseline's score `quantiles`."""
    deciles = np.arange(1, _SCORE_BIN_COUNT) / _SCORE_BIN_COUNT
    edges = np.unique(np.quantile(quantiles, deciles, method="lower"))
    counts = np.bincount(edges.searchsorted(quantiles), minlength=len(edges) + 1)
    bins_by_value_set = {
        ValueSet(f"over {format_share(edge)}"): list(range(index + 1, len(counts)))
        for index, edge in enumerate(edges)
    }
    # Round as the baseline's quantiles are, so that a tied score falls in the same bin in both.
    return DriftBins(
        edges.searchsorted(scores.round(6)), counts / len(quantiles), bins_by_value_set
    )


def _format_number(value: float) -> str:
    """Format `value` with four significant digits, or as an integer from 1,000."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
