"""The training feed: pages of changes that, applied in order, reproduce the full export."""

from collections.abc import Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import polars as pl

from finalsay.analytics.projection import LedgerProjection
from finalsay.ledger.bulk_reads import read_at_positions
from finalsay.ledger.entry import to_micros
from finalsay.ledger.store import Ledger
from finalsay.retraining.feed_cursor import (
    FeedCursor,
    Snapshot,
    decode_feed_cursor,
    encode_feed_cursor,
)
from finalsay.retraining.feed_diff import diff_exports
from finalsay.schemas.training import TrainingQuery, TrainingRow

_VALUES_PER_PAGE = 5_000_000

# The diff of the latest multi-page poll, cached so that each page does not recompute it.
_diff_cache: WeakKeyDictionary[LedgerProjection, tuple[object, pl.DataFrame]] = WeakKeyDictionary()


@dataclass(frozen=True)
class FeedPage:
    """One page of changes, and the cursor for the next request."""

    rows: pl.DataFrame
    """The fields of TrainingRow, with `features` as JSON text."""
    next: str
    has_more: bool


def read_page(ledger: Ledger, projection: LedgerProjection, query: TrainingQuery) -> FeedPage:
    """Return the changes after `query.after`, up to the page size."""
    program_name = projection.state.program.name
    cursor = decode_feed_cursor(ledger, program_name, query)
    now = _get_current_snapshot(ledger, projection)
    target = cursor.target if cursor.last_position else now
    pending = _get_cached_diff(projection, query, cursor.base, target).filter(
        pl.col("position") > cursor.last_position
    )
    rows = pending.head(_compute_page_size(projection, query))
    has_more = rows.height < pending.height
    if has_more:
        cursor = FeedCursor(cursor.base, target, rows.item(-1, "position"))
    elif rows.height or cursor.last_position or not query.after:
        cursor = FeedCursor(target, target)
        has_more = target != now and not _get_cached_diff(projection, query, target, now).is_empty()
    return FeedPage(
        _build_training_rows(ledger, projection, rows),
        encode_feed_cursor(ledger, program_name, query, cursor),
        has_more,
    )


@dataclass(frozen=True)
class FeedExport:
    """All pages of one poll, at one snapshot."""

    row_count: int
    batches: Iterator[pl.DataFrame]
    """Frames like `FeedPage.rows`, read lazily. There is always at least one."""
    next: str


def read_full_export(
    ledger: Ledger, projection: LedgerProjection, query: TrainingQuery
) -> FeedExport:
    """Return every change after `query.after`, as batches that are read on demand."""
    program_name = projection.state.program.name
    cursor = decode_feed_cursor(ledger, program_name, query)
    now = _get_current_snapshot(ledger, projection)
    rows = diff_exports(projection, query, cursor.target, now)
    if cursor.last_position:
        remaining = diff_exports(projection, query, cursor.base, cursor.target)
        remaining = remaining.filter(pl.col("position") > cursor.last_position).join(
            rows, "case", "anti"
        )
        rows = pl.concat([remaining, rows])
    batch_size = _compute_page_size(projection, query)
    batches = (
        _build_training_rows(ledger, projection, rows.slice(start, batch_size))
        for start in range(0, rows.height or 1, batch_size)
    )
    if not query.after:
        # A case can be erased while the file is written.
        batches = (batch.filter(~pl.col("deleted")) for batch in batches)
    return FeedExport(
        rows.height, batches, encode_feed_cursor(ledger, program_name, query, FeedCursor(now, now))
    )


def _get_current_snapshot(ledger: Ledger, projection: LedgerProjection) -> Snapshot:
    """Return the current snapshot.

    It advances only when a row can have changed, so a repeated request returns the same cursor.
    """
    events = projection.events
    if events.is_empty():
        return Snapshot(1, 0)
    has_horizon = any(
        program.outcome.horizon_days for program in projection.state.versions.values()
    )
    time = ledger.clock() if has_horizon else events.item(-1, "at")
    return Snapshot(events.item(-1, "position"), to_micros(time))


def _compute_page_size(projection: LedgerProjection, query: TrainingQuery) -> int:
    """Return `query.limit`, reduced if wide rows would exceed `_VALUES_PER_PAGE`."""
    column_count = len(TrainingRow.model_fields) + len(projection.state.program.features)
    return min(query.limit, _VALUES_PER_PAGE // column_count)


def _get_cached_diff(
    projection: LedgerProjection, query: TrainingQuery, base: Snapshot, target: Snapshot
) -> pl.DataFrame:
    """Return the diff from `base` to `target`, caching it if it spans several pages."""
    key = (base, target, query.overrides_only, query.labelled)
    cached_key, rows = _diff_cache.get(projection, (None, pl.DataFrame()))
    if cached_key != key:
        rows = diff_exports(projection, query, base, target)
        if rows.height > _compute_page_size(projection, query):
            _diff_cache[projection] = (key, rows)
    return rows


def _build_training_rows(
    ledger: Ledger, projection: LedgerProjection, rows: pl.DataFrame
) -> pl.DataFrame:
    """Add case ids and features to `rows`, giving the columns of `TrainingRow`.

    Personal data is read last, so a case erased since the poll began is returned as deleted.
    """
    program = projection.state.program
    personal_data = read_at_positions(
        ledger, program.name, rows["position"], "case_ref", "case_id", "features"
    )
    projection.require_same_epoch()
    # An appeal ruling is not a response to advice, so it has no direction.
    level_change_sign = (
        pl.when(~pl.col("ruled")).then(pl.col("final_level") - pl.col("model_level")).sign()
    )
    directions = {-1: "down", 0: "none", 1: "up"}
    levels = dict(enumerate(program.levels))
    return (
        rows.hstack(personal_data.drop("position"))
        .with_columns(
            pl.col("model_level", "final_level").replace_strict(levels, return_dtype=pl.String),
            direction=level_change_sign.replace_strict(directions, return_dtype=pl.String),
            row_id="case_ref",
            deleted=pl.col("deleted") | pl.col("case_id").is_null(),
        )
        .select(
            name if name in ("row_id", "deleted") else pl.when(~pl.col("deleted")).then(name)
            for name in TrainingRow.model_fields
        )
    )
