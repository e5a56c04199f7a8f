"""Detect special codes, such as -7 or 999, in numeric columns."""

import re

import polars as pl

from finalsay.drafting.profiling import ColumnProfile

_SENTINEL_PATTERN = re.compile(r"-?9+[5-9]")
_MAX_CODE_COUNT = 4
_MIN_OCCURRENCES = 3
_MIN_RELATIVE_DISTANCE = 0.1
"""A code's minimum distance from the other values, as a share of their range."""


def find_special_codes(column: ColumnProfile) -> list[int]:
    """Return the repeated integers that are probably codes, in ascending order.

    These are outliers such as 99 or -9998, and a few negative values in a mostly positive column.
    """
    if column.kind != "number":
        return []
    value = pl.col("value")
    counts = column.values.drop_nulls().rename("value").value_counts().sort("value")
    repeated = counts.filter(pl.col("count") >= _MIN_OCCURRENCES, value == value.round())
    extremes = {
        int(number)
        for number in (*repeated["value"][:_MAX_CODE_COUNT], *repeated["value"][-_MAX_CODE_COUNT:])
    }
    sentinels = [number for number in extremes if _SENTINEL_PATTERN.fullmatch(str(number))]
    other_values = counts.filter(~value.is_in(list(map(float, sentinels))))["value"]
    if len(other_values) < 2:
        return []
    margin = _MIN_RELATIVE_DISTANCE * (other_values[-1] - other_values[0])
    codes = {
        number
        for number in sentinels
        if not other_values[0] - margin <= number <= other_values[-1] + margin
    }
    negatives = other_values.filter(other_values < 0)
    # Exclude symmetric scales, such as -2 to 2.
    if len(negatives) <= min(_MAX_CODE_COUNT, (len(other_values) - len(negatives) - 1) / 2):
        codes |= {number for number in extremes if number < 0}
    return sorted(codes)
