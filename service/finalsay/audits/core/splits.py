"""Split rows into the groups that the `by` parameter names."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import polars as pl

from finalsay.analytics.events import format_group_column
from finalsay.audits.core.categories import map_codes_to_groups
from finalsay.audits.core.labels import parse_split_attributes
from finalsay.audits.core.rows import Rows
from finalsay.auth.staff_privacy import build_privacy_error
from finalsay.errors import format_suggestion
from finalsay.program import Program
from finalsay.program.spec import AUDIT_SPLITS
from finalsay.schemas.audits.groups import GroupKey, get_group_values
from finalsay.schemas.estimates import MIN_GROUP_SIZE, MISSING
from finalsay.schemas.parameters import InvalidParameter, Parameter
from finalsay.stats.arrays import Codes, Column
from finalsay.stats.clusters import ClusterDimension
from finalsay.stats.columns import argsort_codes, count_edges_below

MAX_GROUP_COUNT = 5_000
EXPERIENCE_BANDS = {"0-9": 0, "10-49": 10, "50-199": 50, "200-999": 200, "1000+": 1000}

PERIODS = {"week": "1w", "month": "1mo", "quarter": "1q"}


def list_splits(program: Program) -> list[str]:
    """Return the valid values of `by`. A program's group shadows a built-in split of its name."""
    month_index = AUDIT_SPLITS.index("month")
    built_in = [*AUDIT_SPLITS[:month_index], *PERIODS, *AUDIT_SPLITS[month_index + 1 :]]
    if program.automation or program.rules:
        built_in.append("basis")
    if hides_counselors(program):
        built_in.remove("counselor")
    return [name for name in built_in if name not in program.groups] + program.groups


def hides_counselors(program: Program) -> bool:
    """Return whether reports must omit individual counselors, even under pseudonyms."""
    return program.privacy.counselors == "hidden"


def validate_split(program: Program, by: str | None) -> None:
    """Check that `by` names one or two distinct splits that the program allows."""
    names, valid_names = parse_split_attributes(program, by) if by else [], list_splits(program)
    for name in names:
        if name == "counselor" and hides_counselors(program):
            raise build_privacy_error("hidden", "by")
        if name not in valid_names and name != "basis":
            hint = format_suggestion(name, valid_names)
            if name in program.features:
                hint = f" To split by the feature '{name}', add it to the program's groups."
            raise InvalidParameter(
                t"{Parameter('by')} must be one of: {', '.join(valid_names)}.{hint}", "by"
            )
    if len(names) > 2 or len(set(names)) < len(names):
        raise InvalidParameter(
            t"{Parameter('by')} takes one name, or two different names with a comma between.", "by"
        )


def is_demographic_split(program: Program, by: str | None) -> bool:
    """Return whether `by` includes one of the program's demographic groups."""
    return by is not None and any(
        name in program.groups for name in parse_split_attributes(program, by)
    )


def split_rows(rows: Rows, by: str | None) -> dict[str, Rows]:
    """Return the non-empty groups under `by`, in display order, with missing values last.

    Raises:
        InvalidInput: If there are more than `MAX_GROUP_COUNT` groups.
    """
    if by is None:
        return {}
    codes, names = encode_groups(rows, by)
    sizes = np.bincount(codes)
    present = np.flatnonzero(sizes)
    if (group_count := len(present)) > MAX_GROUP_COUNT:
        raise InvalidParameter(
            t"{Parameter('by')}={by} makes {group_count:,} groups, and the limit is "
            t"{MAX_GROUP_COUNT:,}. Narrow the rows with a filter, or split by something coarser.",
            "by",
        )
    subsets = (
        [rows]
        if group_count == 1
        else rows.partition(argsort_codes(codes), sizes[present].tolist())
    )
    groups: dict[str, Rows] = {}
    for code, subset in zip(present, subsets, strict=True):
        key = names[code]
        # Two groups can have one name, if a value equals `MISSING` or contains the separator.
        while key in groups:
            key = GroupKey(get_group_values(key), name=f"{key}*")
        groups[key] = subset
    return groups


def count_groups(rows: Rows, by: str | None) -> int:
    """Return the number of non-empty groups under `by`, or 0 if `by` is None."""
    return int(np.count_nonzero(np.bincount(encode_groups(rows, by)[0]))) if by else 0


def group_indices_by_code(codes: Column) -> dict[int, Codes]:
    """Return the indices at which each distinct code occurs."""
    sizes = np.bincount(codes)
    present = np.flatnonzero(sizes)
    index_arrays = np.split(argsort_codes(codes), np.cumsum(sizes[present]))
    return dict(zip(present.tolist(), index_arrays, strict=False))


def is_too_small(program: Program, by: str | None, size: int) -> bool:
    """Return whether a group of `size` rows could identify the people in it."""
    by_counselor = by is not None and "counselor" in parse_split_attributes(program, by)
    return (by_counselor or is_demographic_split(program, by)) and size < MIN_GROUP_SIZE


def find_suppressed_groups(program: Program, by: str | None, sizes: Mapping[str, int]) -> set[str]:
    """Return the groups to suppress: those that are too small, plus a complementary group.

    The next smallest group is added if the small groups' figures would otherwise follow from the
    total by subtraction.
    """
    suppressed = {name for name, size in sizes.items() if is_too_small(program, by, size)}
    others = [name for name in sizes if name not in suppressed]
    if others and 0 < sum(sizes[name] for name in suppressed) < MIN_GROUP_SIZE:
        suppressed.add(min(others, key=sizes.__getitem__))
    return suppressed


def encode_groups(rows: Rows, by: str) -> tuple[Column, list[str]]:
    """Return each row's group code, and the groups' names by code.

    If `by` names two attributes, each name is a `GroupKey`.
    """
    first_attribute, *other_attributes = parse_split_attributes(rows.program, by)
    outer_codes, outer_names = _encode_attribute(rows, first_attribute)
    if not other_attributes:
        return outer_codes, outer_names
    inner_codes, inner_names = _encode_attribute(rows, other_attributes[0])
    inner_count = len(inner_names)
    pairs = ClusterDimension.from_labels(outer_codes.astype(np.intp) * inner_count + inner_codes)
    return pairs.codes, [
        GroupKey((outer_names[pair // inner_count], inner_names[pair % inner_count]))
        for pair in pairs.ids
    ]


def _encode_attribute(rows: Rows, by: str) -> tuple[Column, list[str]]:
    """Return each row's group code and the group names, for a single attribute."""
    is_group = by in rows.program.groups
    if by in PERIODS and not is_group:
        return _encode_periods(rows, by)
    if by == "experience":
        return _encode_experience(rows)
    if by == "advice":
        sides = np.where(rows["model_level"] < 0, 2, rows["model_grant"])
        return sides, ["denial", "grant", MISSING]
    group_codes, names = rows.dataset.memoize(
        ("arranged", by), partial(map_codes_to_groups, rows, by)
    )
    return group_codes[rows[format_group_column(by) if is_group else by]], names


def _encode_periods(rows: Rows, period: str) -> tuple[Column, list[str]]:
    """Return each row's period code and the period names. A week is named by its Monday."""
    codes, names = rows.dataset.memoize(
        ("periods", period), partial(_encode_dataset_periods, rows, period)
    )
    return codes[rows.index].astype(np.intp), names


def _encode_dataset_periods(rows: Rows, period: str) -> tuple[Column, list[str]]:
    """Encode the periods of the whole dataset, truncating only the distinct dates for speed."""
    days = rows.dataset.rows["decided_at"].dt.convert_time_zone(rows.program.timezone).dt.date()
    distinct_days = days.drop_nulls().unique().sort()
    starts = distinct_days.dt.truncate(PERIODS[period])
    present = starts.unique(maintain_order=True)
    period_codes = present.search_sorted(starts)
    codes = days.replace_strict(
        distinct_days, period_codes, default=len(present), return_dtype=pl.UInt32
    )
    date_format = {"week": "%Y-%m-%d", "month": "%Y-%m", "quarter": "%Y-Q%q"}[period]
    return codes.to_numpy(), [*present.dt.strftime(date_format), MISSING]


def _encode_experience(rows: Rows) -> tuple[Column, list[str]]:
    """Encode the number of the counselor's earlier decisions as a band, ignoring all filters."""
    decided = pl.col("final_level").is_not_null().cast(pl.Int32)
    earlier = (decided.cum_sum() - decided).over("counselor", order_by=["decided_at", "position"])
    counts = rows.dataset.rows.select(earlier).to_series().to_numpy()[rows.index]
    bands = count_edges_below(counts, np.array(list(EXPERIENCE_BANDS.values())), inclusive=True) - 1
    codes = np.where(rows.is_missing("counselor"), len(EXPERIENCE_BANDS), bands)
    return codes, [*EXPERIENCE_BANDS, MISSING]
