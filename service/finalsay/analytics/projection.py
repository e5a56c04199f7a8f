"""A columnar copy of one program's ledger, which is extended incrementally."""

import threading
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Any

import polars as pl

from finalsay.analytics.cache import FrameCache
from finalsay.analytics.cached_frame import CachedFrame
from finalsay.analytics.decisions import derive_cases
from finalsay.analytics.events import (
    PERSONAL_DATA_COLUMNS,
    is_of_kind,
    read_events,
    select_effective_events,
)
from finalsay.analytics.features import FeatureCache, collect_feature_dtypes
from finalsay.analytics.row_updates import (
    concat_by_position,
    iter_partition_filters,
    replace_stale_rows,
    update_outcomes,
)
from finalsay.analytics.rows import derive_rows
from finalsay.analytics.truncation import find_truncated_imports
from finalsay.cases.import_status import IMPORT_LIFECYCLE_KINDS
from finalsay.ledger.store import Ledger
from finalsay.registry.state import ProgramState
from finalsay.schemas.entry_kinds import EntryKind

_MAX_SNAPSHOT_COUNT = 2
_MAX_INCREMENTAL_CASE_COUNT = 200_000


type Memo = dict[Any, Any]
"""Results that audits have computed from some rows. It is discarded when those rows change."""


class LedgerProjection:
    """One program's events up to `position`, and the rows and features derived from them.

    The personal columns of erased cases are null.
    """

    def __init__(self, ledger: Ledger, state: ProgramState, cache: FrameCache) -> None:
        self.events = pl.DataFrame()
        self.position = 0
        self._ledger = ledger
        self._events = CachedFrame("events", PERSONAL_DATA_COLUMNS)
        self._rows = CachedFrame("rows", PERSONAL_DATA_COLUMNS)
        self._features = FeatureCache(ledger, state.program.name, collect_feature_dtypes(state))
        self._truncation_cache: tuple[tuple[int, int] | None, list[int]] = None, []
        self._memo: Memo = {}
        self._snapshots: dict[int, tuple[pl.DataFrame, Memo]] = {}
        self._lock = threading.Lock()
        self.advance_to_head(state, cache)

    @property
    def erased_cases(self) -> pl.Series:
        """The hashes of the erased cases."""
        return _select_erased_cases(self.events)

    def advance_to_head(self, state: ProgramState, cache: FrameCache) -> None:
        """Extend the events to `cache.head`, and drop the data of newly erased cases."""
        self.state = state
        events = self._events.advance_to_head(
            cache, partial(self._extend_events, cache.head.position), self._clear_event_caches
        )
        newly_erased = _select_erased_cases(_slice_after(events, self.position))
        # Evict the erased features before the new key is visible, or they could be saved under it.
        with self._lock:
            if len(newly_erased):
                is_erased = events["case"].is_in(newly_erased.implode())
                self._features.evict_positions(events["position"].filter(is_erased))
                self._snapshots.clear()
            self.events, self.position, self._cache = events, cache.head.position, cache
        if len(newly_erased) and self._rows.frame is not None:
            self._get_latest_rows()

    def get_events_until(self, as_of: int) -> pl.DataFrame:
        """Return the events up to and including position `as_of`."""
        return _slice_until(self.events, as_of)

    def get_imports(self, as_of: int) -> pl.DataFrame:
        """Return the import lifecycle events up to `as_of`, with a `truncated` column."""
        events = self.get_events_until(as_of)
        imports = events.filter(is_of_kind(*IMPORT_LIFECYCLE_KINDS)).with_columns(truncated=False)
        if imports.is_empty():
            return imports
        is_imported = is_of_kind(EntryKind.IMPORTED)
        # `as_of` may lie within an import, so the imported row count is part of the key.
        key = (imports.height, events.select(is_imported.sum()).item())
        cached_key, truncated_ids = self._truncation_cache
        if key != cached_key:
            imported_rows = select_effective_events(events, imports).filter(is_imported)
            truncated_ids = find_truncated_imports(imported_rows, self.state)
            self._truncation_cache = key, truncated_ids
        return imports.with_columns(truncated=pl.col("position").is_in(truncated_ids))

    def get_rows(self, as_of: int) -> tuple[pl.DataFrame, Memo]:
        """Return the audit rows at position `as_of`, and the memo that belongs to them."""
        is_latest = self.events.is_empty() or as_of >= self.events.item(-1, "position")
        return self._get_latest_rows() if is_latest else self._get_snapshot_rows(as_of)

    def iter_row_partitions(self, as_of: int) -> Iterator[pl.DataFrame]:
        """Derive the audit rows at `as_of` from the events, one partition of cases at a time."""
        events = self.get_events_until(as_of)
        imports = self.get_imports(as_of)
        erased_cases = self.erased_cases
        for is_in_partition in iter_partition_filters(events.height):
            yield derive_rows(events.filter(is_in_partition), imports, erased_cases, self.state)

    def derive_cases(
        self, as_of: int, now: datetime, case_hashes: pl.Series | None = None
    ) -> pl.LazyFrame:
        """Return the decisions in force at position `as_of`, for `case_hashes` or for all cases.

        `now` determines which outcomes are due.
        """
        events = self.get_events_until(as_of)
        if case_hashes is not None:
            events = events.filter(pl.col("case").is_in(case_hashes.implode()))
        return derive_cases(events, self.get_imports(as_of), self.state, now)

    def load_features(self, positions: pl.Series, names: Sequence[str]) -> pl.DataFrame:
        """Return the features `names` of the entries at `positions`, in the same order."""
        with self._lock:
            features = self._features.gather_features(self._cache, positions, names)
        self.require_same_epoch()
        return features

    def require_same_epoch(self) -> None:
        """Raise StoreUnavailable if the database has rolled back since the projection was built.

        Call it after every read by position, because a rollback reuses positions for other cases.
        """
        self._ledger.read_head(self.state.program.name)
        self._ledger.rollback_detector.require_epoch(self.state.epoch)

    def _clear_event_caches(self) -> None:
        self._snapshots = {}
        self._truncation_cache = None, []

    def _clear_memo(self) -> None:
        self._memo = {}

    def _extend_events(
        self, head_position: int, events: pl.DataFrame | None, position: int
    ) -> pl.DataFrame:
        """Return the events at `head_position`, given the `events` at `position`."""
        if events is not None and position >= head_position:
            return events if position == head_position else _slice_until(events, head_position)
        new_events = concat_by_position(
            read_events(self._ledger, self.state, position, head_position)
        )
        self.require_same_epoch()
        if events is None:
            return new_events
        events = self._events.concat_rows(new_events)
        if len(erased_cases := _select_erased_cases(new_events)):
            # Gather copies the values. A list that is only set to null keeps its items in memory,
            # and they would be saved.
            is_erased = pl.col("case").is_in(erased_cases.implode())
            kept_indices = pl.when(~is_erased).then(pl.int_range(pl.len()))
            events = events.with_columns(events.select(PERSONAL_DATA_COLUMNS.gather(kept_indices)))
        return events

    def _get_latest_rows(self) -> tuple[pl.DataFrame, Memo]:
        rows = self._rows.advance_to_head(self._cache, self._extend_rows, self._clear_memo)
        return rows, self._memo

    def _extend_rows(self, rows: pl.DataFrame | None, position: int) -> pl.DataFrame:
        """Return the latest rows, given the `rows` at `position`.

        Only the cases that later events affect are derived again, unless there are too many.
        """
        if rows is None or position > self.position:
            return self._rebuild_rows()
        new_events = _slice_after(self.events, position)
        if new_events.is_empty():
            return rows
        previously_truncated = self.get_imports(position).filter("truncated")["position"]
        imports = self.get_imports(self.position)
        effective_events = (
            select_effective_events(new_events, imports)
            .select("position", "kind", "case", "outcome")
            .collect()
        )
        affected_cases = self._find_affected_cases(new_events, effective_events)
        has_same_truncation = imports.filter("truncated")["position"].equals(previously_truncated)
        if len(affected_cases) > _MAX_INCREMENTAL_CASE_COUNT or not has_same_truncation:
            return self._rebuild_rows()
        rows = update_outcomes(rows, effective_events.filter(is_of_kind(EntryKind.OUTCOME)))
        case_hashes = affected_cases.unique().implode()
        case_events = self.events.filter(pl.col("case").is_in(case_hashes))
        fresh_rows = derive_rows(case_events, imports, self.erased_cases, self.state)
        is_stale = rows["case_hash"].is_in(case_hashes)
        if fresh_rows.height or is_stale.any():
            self._clear_memo()
        return replace_stale_rows(rows, is_stale, fresh_rows)

    def _find_affected_cases(
        self, new_events: pl.DataFrame, effective_events: pl.DataFrame
    ) -> pl.Series:
        """Return the hashes, with repeats, of the cases whose rows must be derived again."""
        # `update_outcomes` applies recorded outcomes. A withdrawal (a null `outcome`) also resets
        # `hindsight`, which can change the decision that a row holds.
        is_recording = is_of_kind(EntryKind.OUTCOME) & pl.col("outcome").is_not_null()
        cases = effective_events.filter(~is_recording)["case"]
        # Closing or retracting an import affects cases that have no new event of their own.
        is_status_change = is_of_kind(EntryKind.IMPORT_CLOSED, EntryKind.RETRACTION)
        import_ids = new_events.filter(is_status_change)["parent"]
        if import_ids.is_empty():
            return cases
        is_in_import = self.events["parent"].is_in(import_ids.implode())
        return pl.concat([cases, self.events["case"].filter(is_in_import)])

    def _rebuild_rows(self) -> pl.DataFrame:
        self._clear_memo()
        return self._derive_all_rows(self.position)

    def _get_snapshot_rows(self, as_of: int) -> tuple[pl.DataFrame, Memo]:
        """Return the rows at an earlier position, from a small first-in, first-out cache."""
        if as_of not in self._snapshots:
            if len(self._snapshots) >= _MAX_SNAPSHOT_COUNT:
                del self._snapshots[next(iter(self._snapshots))]
            self._snapshots[as_of] = self._derive_all_rows(as_of), {}
        return self._snapshots[as_of]

    def _derive_all_rows(self, as_of: int) -> pl.DataFrame:
        return concat_by_position(self.iter_row_partitions(as_of))


def _select_erased_cases(events: pl.DataFrame) -> pl.Series:
    return events.filter(is_of_kind(EntryKind.ERASURE))["case"]


def _slice_until(events: pl.DataFrame, position: int) -> pl.DataFrame:
    return events.head(events["position"].search_sorted(position, "right"))


def _slice_after(events: pl.DataFrame, position: int) -> pl.DataFrame:
    return events.slice(_slice_until(events, position).height)
