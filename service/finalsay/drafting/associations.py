"""Measures of association between the columns of a table."""

import numpy as np
import polars as pl

from finalsay.drafting.profiling import ColumnProfile

_SAMPLE_ROW_COUNT = 2_000
_MIN_EXPLAINED_VARIANCE = 0.25
"""The minimum share of a probability's variance that its level must explain."""


def compute_agreement(left: ColumnProfile, right: ColumnProfile) -> float:
    """Return the share of rows with equal codes, ignoring case and nulls."""
    is_equal = left.codes.str.to_lowercase() == right.codes.str.to_lowercase()
    return int(is_equal.sum()) / max(1, is_equal.count())


def match_probabilities(
    levels: list[ColumnProfile], probabilities: list[ColumnProfile]
) -> dict[str, ColumnProfile]:
    """Return the probability column that each level column best explains, by level column name.

    The measure is the correlation ratio (eta squared) on a systematic sample of rows. A level
    column below `_MIN_EXPLAINED_VARIANCE` is omitted.
    """
    if not probabilities:
        return {}
    step = len(probabilities[0].values) // _SAMPLE_ROW_COUNT + 1
    cells = np.column_stack([column.values.gather_every(step) for column in probabilities])
    moments = np.hstack([~np.isnan(cells), np.nan_to_num(cells), np.nan_to_num(cells) ** 2])
    matches = {}
    for level in levels:
        ranks = level.values.gather_every(step).rank("dense").fill_null(0).to_numpy()
        membership = np.arange(1, level.distinct_count + 1)[:, None] == ranks
        counts, sums, squares = np.hsplit(membership @ moments, 3)
        mean_correction = sums.sum(axis=0) ** 2 / counts.sum(axis=0).clip(1)
        between_squares = (sums**2 / counts.clip(1)).sum(axis=0) - mean_correction
        explained = between_squares / (squares.sum(axis=0) - mean_correction).clip(1e-6)
        # Discount each probability column by its share of null rows.
        explained *= counts.sum(axis=0) / max(membership.sum(), 1)
        if explained.max() >= _MIN_EXPLAINED_VARIANCE:
            matches[level.name] = probabilities[explained.argmax()]
    return matches


def is_thresholded_from(level: ColumnProfile, probability: ColumnProfile) -> bool:
    """Return whether the probability ranges of the levels do not overlap."""
    rows = pl.DataFrame({"level": level.values, "p": probability.values}).drop_nulls()
    ranges = rows.group_by("level").agg(low=pl.min("p"), high=pl.max("p")).sort("low", "high")
    return bool((ranges["high"] <= ranges["low"].shift(-1)).all())


def determines_missingness(label: ColumnProfile, other: ColumnProfile) -> bool:
    """Return whether `other` has nulls, and `label` determines on which rows."""
    pairs = pl.DataFrame({"label": label.values, "is_null": other.values.is_null()}).unique()
    return other.values.has_nulls() and pairs["label"].is_unique().all()
