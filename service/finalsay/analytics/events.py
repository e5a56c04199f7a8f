"""Case events as one Polars frame, with the columns that their definitions declare."""

from collections.abc import Iterator
from typing import Any, get_args, get_type_hints

import polars as pl

from finalsay.cases.events.catalog import CASE_EVENTS
from finalsay.cases.import_status import IMPORT_LIFECYCLE_KINDS, find_inactive_imports
from finalsay.ledger.bulk_reads import read_case_entries, read_position_range
from finalsay.ledger.repository import EntryRepository, require_known_format
from finalsay.ledger.store import Ledger
from finalsay.registry.state import ProgramState
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.tabular.timestamps import TIMESTAMP_DTYPE

_DTYPE_BY_PYTHON_TYPE = {str: pl.String, bool: pl.Boolean, float: pl.Float64, int: pl.Int64}
_COMPACT_DTYPES: dict[str, Any] = {
    "version": pl.Int32,
    "confidence": pl.Int8,
    "decided_at": TIMESTAMP_DTYPE,
}
_ENTRY_COLUMNS = ("position", "kind", "format", "case_ref", "parent", "counselor", "body")


def _collect_body_dtypes() -> dict[str, Any]:
    """Return the dtype of every declared column, from the annotation of its body key."""
    dtypes = {}
    for event in CASE_EVENTS:
        annotations = get_type_hints(event.body_type)
        for key in event.analytics_columns or ():
            python_type, *_ = get_args(annotations[key]) or [annotations[key]]
            is_literal = isinstance(python_type, str)
            dtypes[key] = _DTYPE_BY_PYTHON_TYPE[str if is_literal else python_type]
    return dtypes


PROJECTED_KINDS = tuple(event.kind for event in CASE_EVENTS if event.analytics_columns is not None)
_BODY_DTYPES = _collect_body_dtypes()


def is_of_kind(*kinds: EntryKind) -> pl.Expr:
    """Return a filter that selects the events of `kinds`."""
    return pl.col("kind").is_in([str(kind) for kind in kinds])


def format_group_column(name: str) -> str:
    """Return the name of the String column that holds the program's group `name`."""
    return f"group:{name}"


GROUP_COLUMNS = pl.selectors.starts_with(format_group_column(""))
PERSONAL_DATA_COLUMNS = GROUP_COLUMNS | pl.selectors.by_name("factors", "reason")


def read_events(
    ledger: Ledger, state: ProgramState, after: int, until: int
) -> Iterator[pl.DataFrame]:
    """Yield the events with positions in (`after`, `until`], in batches and in compact form.

    Levels become indices into the program's levels, and `case` is a hash of the case reference.
    """
    columns = (*_ENTRY_COLUMNS, "at", "office", "details")
    batches = read_position_range(ledger, state.program.name, after, until, *columns)
    return (_compact_events(_decode_bodies(batch), state) for batch in batches)


def read_case_events(repository: EntryRepository, refs: pl.Series, *keys: str) -> pl.DataFrame:
    """Return the effective events of the cases `refs`, with the body `keys` in stored form."""
    inactive_imports = find_inactive_imports(repository.list_by_kinds(IMPORT_LIFECYCLE_KINDS))
    batches = read_case_entries(repository, refs, *_ENTRY_COLUMNS)
    events = pl.concat(_decode_bodies(batch, *keys, "against") for batch in batches)
    is_effective = _is_effective(events, pl.Series(list(inactive_imports), dtype=pl.Int64))
    return events.filter(is_effective).drop("against")


def select_effective_events(events: pl.DataFrame, imports: pl.DataFrame) -> pl.LazyFrame:
    """Drop the events of unfinished and retracted imports, except rows that were appealed.

    Imported rows gain their import's `version`, `overrides` and `truncated`.

    Args:
        imports: The lifecycle events of the program's imports, with a `truncated` column.
    """
    truncated = imports.filter("truncated")["position"]
    opened, parent = imports.filter(is_of_kind(EntryKind.IMPORT)), pl.col("parent")
    closed = imports.filter(is_of_kind(EntryKind.IMPORT_CLOSED))["parent"]
    unfinished = opened.filter("needs_closing", ~pl.col("position").is_in(closed.implode()))
    retracted = imports.filter(is_of_kind(EntryKind.RETRACTION))
    return (
        events.lazy()
        .filter(_is_effective(events, pl.concat([unfinished["position"], retracted["parent"]])))
        .with_columns(
            pl.coalesce(name, parent.replace_strict(opened["position"], opened[name], default=None))
            for name in ("version", "overrides")
        )
        .with_columns(truncated=parent.is_in(truncated.implode()).fill_null(False))
    )


def select_latest_outcomes(events: pl.LazyFrame, case_column: str = "case") -> pl.LazyFrame:
    """Return each case's `outcome`, null if withdrawn, and its entry's position as `recorded`."""
    return (
        events.filter(has_outcome())
        .group_by(case_column)
        .agg(pl.col("outcome").last(), recorded=pl.col("position").last())
    )


def add_hindsight(decisions: pl.LazyFrame, events: pl.LazyFrame, entry: str) -> pl.LazyFrame:
    """Add `hindsight`: whether the position in column `entry` follows the case's outcome.

    The outcome is known from its first recording, unless that was withdrawn as a mistake.
    """
    position, is_withdrawal = pl.col("position"), pl.col("outcome").is_null()
    last_withdrawal = pl.when(is_withdrawal).then(position).max().over("case").fill_null(0)
    known_from = (
        events.filter(has_outcome())
        .filter(position > last_withdrawal)
        .group_by("case")
        .agg(known_from=position.min())
    )
    return (
        decisions.join(known_from, "case", "left", maintain_order="left")
        .with_columns(hindsight=(pl.col(entry) > pl.col("known_from")).fill_null(False))
        .drop("known_from")
    )


def has_outcome() -> pl.Expr:
    """Return a filter that selects the events that record or withdraw an outcome."""
    return pl.col("outcome").is_not_null() | is_of_kind(EntryKind.OUTCOME)


def _is_effective(events: pl.DataFrame, inactive_imports: pl.Series) -> pl.Expr:
    """Return a filter that drops what `inactive_imports` wrote, except rows that were appealed."""
    is_inactive = pl.col("parent").is_in(inactive_imports.implode()).fill_null(False)
    if inactive_imports.is_empty():
        return ~is_inactive
    return ~is_inactive | pl.col("position").is_in(events["against"].drop_nulls().implode())


def _decode_bodies(entries: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Keep the projected kinds, and expand their JSON bodies into `keys`, or into all columns."""
    require_known_format(entries.select(pl.col("format").max()).item() or 0)
    body_dtype = pl.Struct({key: _BODY_DTYPES[key] for key in keys or _BODY_DTYPES})
    return (
        entries.filter(is_of_kind(*PROJECTED_KINDS))
        .sort("position")
        .with_columns(pl.col("body").str.json_decode(body_dtype))
        .unnest("body")
    )


def _compact_events(events: pl.DataFrame, state: ProgramState) -> pl.DataFrame:
    """Cast decoded events to their smallest dtypes, and expand the `details` column."""
    groups = list(
        dict.fromkeys(name for program in state.versions.values() for name in program.groups)
    )
    details_dtypes: dict[str, Any] = {"factors": pl.List(pl.String), "reason": pl.String}
    if groups:
        details_dtypes["groups"] = pl.Struct(dict.fromkeys(groups, pl.String))
    details = pl.col("details").struct
    # Rename first, because Polars would treat a group named `*` or `^a$` as a pattern.
    group_columns = [format_group_column(name) for name in groups]
    group_values = details.field("groups").struct.rename_fields(group_columns).struct

    def compact_column(key: str) -> pl.Expr:
        if key.endswith("level"):
            return pl.col(key).cast(pl.Enum(state.program.levels)).to_physical().cast(pl.Int8)
        default_dtype = pl.Categorical if _BODY_DTYPES[key] == pl.String else _BODY_DTYPES[key]
        return pl.col(key).cast(_COMPACT_DTYPES.get(key, default_dtype))

    return events.with_columns(pl.col("details").str.json_decode(pl.Struct(details_dtypes))).select(
        "position",
        pl.col("kind").cast(pl.Enum([str(kind) for kind in PROJECTED_KINDS])),
        pl.col("at").cast(TIMESTAMP_DTYPE),
        pl.col("case_ref").hash().alias("case"),
        "parent",
        pl.col("counselor", "office").cast(pl.Categorical),
        *map(compact_column, _BODY_DTYPES),
        details.field("factors").cast(pl.List(pl.Categorical)),
        details.field("reason"),
        *map(group_values.field, group_columns),
    )
