"""Parse a scorecard's bin labels, and assign every value of a feature to one bin."""

import math
import re
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import pairwise

import numpy as np
import polars as pl

from finalsay.errors import InvalidModel, format_suggestion
from finalsay.program import Feature
from finalsay.scoring.families.trees.artifact import MAX_THRESHOLD
from finalsay.tabular.categories import BOOLEAN_TOKENS

_SEPARATOR = re.compile(r"\||%,%")
_BLANK_LABELS = ("", "missing", "blank")
_FALLBACK_LABELS = ("other", "else")
_NUMBER = r"[-+]?(?:inf|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
_LOW, _HIGH = f"(?P<low>{_NUMBER})", f"(?P<high>{_NUMBER})"
_INTERVAL_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        rf"(?:\[|(?P<open_low>\()){_LOW},{_HIGH}(?:\]|(?P<open_high>\)))",
        rf"(?:<=|≤|(?P<open_high><)){_HIGH}",
        rf"(?:>=|≥|(?P<open_low>>)){_LOW}",
        rf"{_LOW}\+",
        rf"{_LOW}(?:-|–|to){_HIGH}",
        rf"(?P<low>(?P<high>{_NUMBER}))",
    )
]


@dataclass(frozen=True, order=True)
class _Interval:
    """The floats from `low` to `high`, both included."""

    low: float
    high: float
    bin_index: int

    def contains(self, value: float) -> bool:
        return self.low <= value <= self.high


@dataclass
class Binning:
    """The assignment of one feature's values to its bins, which are indexed in table order.

    The model's column holds a number as it is, and a category as the index of its bin.
    """

    segments: list[tuple[float, int]] = field(default_factory=list)
    """Each run of column values as (lowest value, bin index), in ascending order."""
    categories: dict[str, int] = field(default_factory=dict)
    blank_bin: int | None = None
    fallback_bin: int | None = None
    """The bin of any category that `categories` does not list."""

    def count_rows(self, values: pl.Series, bin_count: int) -> list[int]:
        """Return how many of `values` fall in each bin."""
        known_values = values.drop_nulls()
        if self.categories:
            names = known_values.cast(pl.String)
            bin_indices = [self.categories.get(name, self.fallback_bin) for name in names]
        else:
            edges, segment_bins = zip(*self.segments, strict=True)
            positions = np.searchsorted(edges[1:], known_values.to_numpy(), "right")
            bin_indices = [segment_bins[position] for position in positions]
        bin_indices += [self.blank_bin] * values.null_count()
        binned = np.array([index for index in bin_indices if index is not None], np.int64)
        return np.bincount(binned, minlength=bin_count).tolist()


def build_binning(name: str, feature: Feature, labels: list[str]) -> Binning:
    """Parse the bin `labels` of the feature `name`.

    Raises:
        InvalidModel: If a label is invalid, bins overlap, or a valid number has no bin.
    """
    binning, parts = Binning(), []
    declared_values = feature.values or {}
    for bin_index, label in enumerate(labels):
        for part in [label] if label in declared_values else _SEPARATOR.split(label):
            part = part.strip()
            keyword = None if part in declared_values else part.lower()
            if keyword in _BLANK_LABELS:
                _require_unassigned(name, "a blank", binning.blank_bin)
                binning.blank_bin = bin_index
            elif keyword in _FALLBACK_LABELS and feature.type == "category":
                _require_unassigned(name, "other categories", binning.fallback_bin)
                binning.fallback_bin = bin_index
            else:
                parts.append((part, bin_index))
    if not parts:
        raise InvalidModel(f"The scorecard has no bin for any value of '{name}'.")
    if feature.type == "number":
        intervals = [_parse_interval(name, *part) for part in parts]
        binning.segments = _build_segments(name, feature, intervals, labels)
    else:
        binning.categories = _assign_categories(name, feature, parts, binning.fallback_bin)
        binning.segments = [(float(index), index) for index in range(len(labels))]
    if binning.blank_bin is not None:
        # A missing value goes right at every split, so it reaches the last segment.
        binning.segments.append((MAX_THRESHOLD, binning.blank_bin))
    return binning


def _require_unassigned(name: str, description: str, bin_index: int | None) -> None:
    if bin_index is not None:
        raise InvalidModel(f"The scorecard has two bins of '{name}' for {description}.")


def _assign_categories(
    name: str, feature: Feature, parts: list[tuple[str, int]], fallback_bin: int | None
) -> dict[str, int]:
    """Map each listed or declared category to its bin index."""
    is_boolean = feature.type == "boolean"
    declared_values = ["false", "true"] if is_boolean else list(feature.values or {})
    categories: dict[str, int] = {}
    for text, bin_index in parts:
        category = str(BOOLEAN_TOKENS.get(text.lower(), text)).lower() if is_boolean else text
        if len(category) > 200 or (declared_values and category not in declared_values):
            raise InvalidModel(
                f"The scorecard's bin '{text[:200]}' is not a value of '{name}'."
                f"{format_suggestion(category, declared_values)} Separate a bin's categories "
                "with |."
            )
        _require_unassigned(name, f"'{category}'", categories.get(category))
        categories[category] = bin_index
    if fallback_bin is None:
        return categories
    return dict.fromkeys(declared_values, fallback_bin) | categories


def _parse_interval(name: str, text: str, bin_index: int) -> _Interval:
    compact_text = re.sub(r"\s*([^\w\s.]|to)\s*", r"\1", text[:200].lower().replace("−", "-"))
    for pattern in _INTERVAL_PATTERNS:
        if match := pattern.fullmatch(compact_text):
            groups = match.groupdict()
            low, high = float(groups.get("low", "-inf")), float(groups.get("high", "inf"))
            if groups.get("open_low") and math.isfinite(low):
                low = math.nextafter(low, math.inf)
            if groups.get("open_high") and math.isfinite(high):
                high = math.nextafter(high, -math.inf)
            if low <= high:
                return _Interval(low, high, bin_index)
    raise InvalidModel(
        f"The scorecard's bin '{text[:200]}' of '{name}' is not a range of numbers. Write it like "
        "[18, 25), 18-24, < 18, >= 65, 0 or missing."
    )


def _build_segments(
    name: str, feature: Feature, intervals: list[_Interval], labels: list[str]
) -> list[tuple[float, int]]:
    """Partition the number line. A single number's bin takes precedence over a range around it."""
    ranges = [interval for interval in intervals if interval.low < interval.high]
    exceptions: dict[float, int] = {}
    regular = list(ranges)
    for interval in intervals:
        if (value := interval.low) != interval.high:
            continue
        if value in feature.special or any(other.contains(value) for other in ranges):
            _require_unassigned(name, f"{value:g}", exceptions.get(value))
            exceptions[value] = interval.bin_index
        else:
            regular.append(interval)
    regular.sort()
    _require_full_coverage(name, feature, regular, labels)
    for code in feature.special:
        if code not in exceptions and not any(interval.contains(code) for interval in regular):
            raise InvalidModel(f"The scorecard has no bin of '{name}' for the code {code:g}.")

    lows = [-math.inf, *(interval.low for interval in regular[1:])]
    edges = sorted({*lows, *exceptions, *(math.nextafter(value, math.inf) for value in exceptions)})
    positions = np.searchsorted(lows, edges, "right") - 1
    return [
        (edge, exceptions.get(edge, regular[position].bin_index))
        for edge, position in zip(edges, positions, strict=True)
    ]


def _require_full_coverage(
    name: str, feature: Feature, intervals: list[_Interval], labels: list[str]
) -> None:
    """Raise `InvalidModel` unless the sorted `intervals` cover the feature's range exactly once."""
    for lower, upper in pairwise(intervals):
        pair = f"'{labels[lower.bin_index]}' and '{labels[upper.bin_index]}' of '{name}'"
        if upper.low <= lower.high:
            raise InvalidModel(f"The scorecard's bins {pair} overlap.")
        if not _are_adjacent(lower.high, upper.low):
            raise InvalidModel(f"The scorecard has no bin between {pair}.")
    if not intervals or intervals[0].low > feature.lower_bound:
        raise InvalidModel(
            f"The scorecard has no bin for the lowest values of '{name}'. Start its first bin at "
            "-inf, or set the feature's `min` in the program file."
        )
    if intervals[-1].high < feature.upper_bound:
        raise InvalidModel(
            f"The scorecard has no bin for the highest values of '{name}'. End its last bin at "
            "inf, or set the feature's `max` in the program file."
        )


def _are_adjacent(high: float, next_low: float) -> bool:
    """Return whether two bounds are consecutive floats, or consecutive in their last decimal."""
    if math.nextafter(high, math.inf) == next_low:
        return True
    lower, upper = Decimal(repr(high)).normalize(), Decimal(repr(next_low)).normalize()
    exponent = min(0, *(int(bound.as_tuple().exponent) for bound in (lower, upper)))
    return upper - lower == Decimal(10) ** exponent
