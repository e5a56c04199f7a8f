"""Sort a column's categories in natural order, and cut numeric groups into bands."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from finalsay.analytics.events import format_group_column
from finalsay.audits.core.rows import Rows
from finalsay.schemas.estimates import MISSING
from finalsay.stats.arrays import Codes, Floats

BAND_COUNT = 5
MAX_UNBANDED_VALUES = 10
MAX_UNBANDED_UNTYPED_VALUES = 20
"""Higher, because a group that is not a feature has no type and a few numbers may be codes."""

_NUMBER = re.compile(r"((?:^-)?\d+(?:\.\d+)?)")
_OPEN_END = re.compile(
    r"^(?:(?P<below><=?|≤|under|below|less than|up to)|>=?|≥|over|above|(?:more|greater) than)"
    r"\s*(?=\d)"
)


def map_codes_to_groups(rows: Rows, by: str) -> tuple[Codes, list[str]]:
    """Return the group code for each of the column's category codes, and the ordered group names.

    The last group is `MISSING`.
    """
    program = rows.program
    is_group = by in program.groups
    values = rows.get_categories(format_group_column(by) if is_group else by)[:-1]
    if is_group and (numbers := _parse_bandable_numbers(rows, by, values)) is not None:
        group_codes, names = _compute_quantile_bands(rows, by, numbers)
    else:
        feature = program.features.get(by) if is_group else None
        declared_values = {"arm": list(program.arms), "office": program.offices}
        names = sort_categories(
            values, list(feature.values or ()) if feature else declared_values.get(by, [])
        )
        code_by_name = {name: code for code, name in enumerate(names)}
        group_codes = np.array([code_by_name[value] for value in values], dtype=np.intp)
    return np.append(group_codes, len(names)), [*names, MISSING]


def sort_categories(names: Sequence[str], declared: Sequence[str] = ()) -> list[str]:
    """Sort `names`: those in `declared` first and in that order, then the rest in natural order.

    Natural order gives "under 9", "9-17", "18-64", "over 64".
    """
    rank_by_name = {name: rank for rank, name in enumerate(declared)}
    return sorted(
        names,
        key=lambda name: (rank_by_name.get(name, len(rank_by_name)), _build_natural_sort_key(name)),
    )


def _build_natural_sort_key(name: str) -> list[tuple[str, float]]:
    """Return a key that compares embedded numbers by value, with "under 9" just before "9"."""
    text = name.casefold().replace("_", " ")
    offset = 0.0
    if match := _OPEN_END.match(text):
        text, offset = text[match.end() :], -1e-6 if match["below"] else 1e-6
    tokens = _NUMBER.split(text)
    numbers = [float(token) + offset for token in tokens[1::2]]
    return list(zip(tokens[::2], [*numbers, -np.inf], strict=True))


def _parse_bandable_numbers(rows: Rows, by: str, values: list[str]) -> Floats | None:
    """Return `values` as numbers if the group `by` should be cut into bands, else None."""
    feature = rows.program.features.get(by)
    max_unbanded = MAX_UNBANDED_VALUES if feature else MAX_UNBANDED_UNTYPED_VALUES
    if len(values) <= max_unbanded or (feature and feature.type != "number"):
        return None
    text = pl.Series(values)
    numbers = text.cast(pl.Float64, strict=False).to_numpy()
    are_codes = text.str.contains(r"^0\d").any()
    return numbers if np.isfinite(numbers).all() and not are_codes else None


def _compute_quantile_bands(rows: Rows, by: str, numbers: Floats) -> tuple[Codes, list[str]]:
    """Return the quintile code of each of `numbers`, and the bands' names.

    The quintiles are those of the whole dataset, so that no filter changes a band.
    """
    sizes = np.bincount(Rows(rows.dataset)[format_group_column(by)], minlength=len(numbers) + 1)[
        :-1
    ]
    order = np.argsort(numbers)
    cumulative_share = np.cumsum(sizes[order]) / sizes.sum()
    starts = np.searchsorted(cumulative_share, np.arange(1, BAND_COUNT) / BAND_COUNT - 1e-9) + 1
    edges = np.unique(numbers[order][starts.clip(max=len(numbers) - 1)])
    all_integers = bool((numbers % 1 == 0).all())
    if not all_integers:
        digits = 2 - int(np.floor(np.log10(np.ptp(edges) or np.ptp(numbers) or 1)))
        edges = np.unique(edges.round(digits))

    def format_band(start: float, end: float) -> str:
        if all_integers and end - start == 1:
            return f"{start:.15g}"
        return f"{start:.15g} to " + (f"{end - 1:.15g}" if all_integers else f"under {end:.15g}")

    middle = [format_band(*pair) for pair in pairwise(edges)]
    names = [f"under {edges[0]:.15g}", *middle, f"{edges[-1]:.15g} and over"]
    return np.searchsorted(edges, numbers, side="right"), names
