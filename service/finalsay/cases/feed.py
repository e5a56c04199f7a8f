"""The event feed: what happened in a program, as ids only, read directly from its chain."""

import re
from collections.abc import Sequence
from typing import Any

from finalsay.auth.roles import Caller, Role
from finalsay.cases.events.catalog import CASE_EVENTS, apply_entry
from finalsay.cases.import_status import (
    IMPORT_LIFECYCLE_KINDS,
    find_inactive_imports,
    select_active_entries,
)
from finalsay.cases.state import CaseState, format_assessment_id
from finalsay.errors import InvalidInput
from finalsay.ledger.entry import Entry
from finalsay.ledger.kind_queries import list_first_of_kinds
from finalsay.ledger.repository import EntryRepository
from finalsay.ledger.store import Ledger
from finalsay.registry.registry import Registry
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.schemas.events import EventPage, EventQuery, EventType, FeedEvent
from finalsay.schemas.fields import MAX_PAGE_SIZE, is_same_name

_MODEL_EVENT_TYPES: dict[str, EventType] = {
    EntryKind.MODEL: "model_added",
    EntryKind.PROMOTION: "model_promoted",
    EntryKind.SHADOW: "model_shadowed",
}
_ALERT_EVENT_TYPES: dict[str, EventType] = {
    EntryKind.ALERT_OPENED: "alert_opened",
    EntryKind.ALERT_ACKNOWLEDGED: "alert_acknowledged",
    EntryKind.ALERT_CLOSED: "alert_closed",
}
FEED_EVENT_TYPES: dict[str, EventType] = {
    **{event.kind: event.feed_type for event in CASE_EVENTS if event.feed_type},
    EntryKind.VERSION: "program_changed",
    **_MODEL_EVENT_TYPES,
    EntryKind.SUSPENSION: "model_suspended",
    **_ALERT_EVENT_TYPES,
}
"""The feed's type for each kind of entry that appears in it."""
START_CURSOR = "0"
NOW_CURSOR = "now"

_CURSOR_PATTERN = re.compile(r"([1-9][0-9]{0,17})-[0-9a-f]+")
_MIN_SCAN_BATCH_SIZE = 250
_MAX_SCANNED_EVENT_COUNT = 5 * MAX_PAGE_SIZE
"""Bounds the work of one request that skips other offices' events."""


def read_event_page(
    ledger: Ledger, registry: Registry, caller: Caller, program: str, query: EventQuery
) -> EventPage:
    """Return the next page of events. An office-scoped supervisor gets only that office's cases.

    Such a page can be empty while `has_more` is true, because each request scans a bounded range.
    """
    office = caller.office if caller.role == Role.SUPERVISOR else None
    batch_size = max(query.limit, _MIN_SCAN_BATCH_SIZE) if office else query.limit
    head, _ = ledger.read_head(program)
    items: list[FeedEvent] = []
    with ledger.open_repository(program) as repository:
        position = resolve_cursor(repository, query.after, head)
        office_filter = _OfficeFilter(office, repository, registry, head) if office else None
        for _ in range(_MAX_SCANNED_EVENT_COUNT // batch_size):
            entries = list_first_of_kinds(
                repository, FEED_EVENT_TYPES, position, head, batch_size + 1
            )
            for entry, history in _attach_histories(repository, entries[:batch_size]):
                position = entry.position
                if office_filter is None or office_filter.is_visible(entry, history):
                    items.append(_build_feed_event(entry, history))
                    if len(items) == query.limit:
                        break
            has_more = bool(entries) and position < entries[-1].position
            if len(items) == query.limit or not has_more:
                break
        return EventPage(items=items, next=get_cursor_at(repository, position), has_more=has_more)


def list_events_after(
    ledger: Ledger, program: str, position: int, limit: int
) -> list[tuple[Entry, FeedEvent]]:
    """Return up to `limit` events of all offices after `position`, each with its entry."""
    head, _ = ledger.read_head(program)
    with ledger.open_repository(program) as repository:
        entries = list_first_of_kinds(repository, FEED_EVENT_TYPES, position, head, limit)
        histories = _attach_histories(repository, entries)
    return [(entry, _build_feed_event(entry, history)) for entry, history in histories]


def get_cursor_at(repository: EntryRepository, position: int) -> str:
    """Return the cursor that resumes the feed after `position`."""
    entries = repository.list_by_positions([position])
    return _format_event_id(entries[0]) if entries else START_CURSOR


def resolve_cursor(repository: EntryRepository, cursor: str | None, head: int) -> int:
    """Return the ledger position that `cursor` refers to.

    Raises:
        InvalidInput: If the cursor is malformed, or its entry is not in this program's chain.
    """
    if not cursor or cursor == START_CURSOR:
        return 0
    if cursor == NOW_CURSOR:
        return head
    match = _CURSOR_PATTERN.fullmatch(cursor)
    if match and get_cursor_at(repository, int(match[1])) == cursor:
        return int(match[1])
    raise InvalidInput(
        f"after={cursor[:100]!r} is not a cursor of {repository.program}'s ledger; a backup may "
        "have been restored. Start again from an earlier event's id, or without it.",
        "after",
    )


def _format_event_id(entry: Entry) -> str:
    """Return an id that differs between programs, and between a chain and its restored fork."""
    return f"{entry.position}-{entry.hash[:16]}"


def _attach_histories(
    repository: EntryRepository, entries: Sequence[Entry]
) -> list[tuple[Entry, list[Entry]]]:
    """Pair each entry with its case's history, which is empty if it belongs to no case."""
    histories = repository.get_histories({entry.case_ref for entry in entries if entry.case_ref})
    return [(entry, histories.get(entry.case_ref or "", [])) for entry in entries]


class _OfficeFilter:
    """Selects the events of one office, folding each case at most once."""

    def __init__(
        self, office: str, repository: EntryRepository, registry: Registry, head: int
    ) -> None:
        self._office, self._head = office, head
        self._program_state = registry.load_exact_state(repository)
        lifecycles = repository.list_by_kinds(IMPORT_LIFECYCLE_KINDS)
        self._inactive_imports = find_inactive_imports(lifecycles)
        self._visible_positions: dict[str, set[int]] = {}

    def is_visible(self, entry: Entry, history: Sequence[Entry]) -> bool:
        """Return whether the entry is program-wide, or its case was in the office at the time."""
        if entry.case_ref is None:
            return True
        if entry.case_ref not in self._visible_positions:
            self._visible_positions[entry.case_ref] = self._find_visible_positions(history)
        return entry.position in self._visible_positions[entry.case_ref]

    def _find_visible_positions(self, history: Sequence[Entry]) -> set[int]:
        if not any(is_same_name(entry.office, self._office) for entry in history):
            return set()
        case, positions = CaseState(self._program_state), set()
        for entry in select_active_entries(history, self._inactive_imports):
            if entry.position > self._head:
                break
            apply_entry(case, entry)
            # An office that handed the case over may still hold copies, so it gets the erasure.
            if entry.kind == EntryKind.ERASURE or (
                entry.kind in FEED_EVENT_TYPES and case.is_in_office(self._office)
            ):
                positions.add(entry.position)
        return positions


def _build_feed_event(entry: Entry, history: Sequence[Entry]) -> FeedEvent:
    event_type = FEED_EVENT_TYPES[entry.kind]
    if entry.kind == EntryKind.SUSPENSION and not entry.read_body()["suspended"]:
        event_type = "model_resumed"
    return FeedEvent(
        id=_format_event_id(entry),
        type=event_type,
        timestamp=entry.time,
        program=entry.program,
        case_ref=entry.case_ref,
        **_collect_subject_ids(entry, history),
    )


def _collect_subject_ids(entry: Entry, history: Sequence[Entry]) -> dict[str, Any]:
    """Return the `FeedEvent` fields that identify the entry's case, version, model or alert."""
    ref = entry.case_ref
    if entry.kind == EntryKind.ERASURE:
        assessment_ids = [
            format_assessment_id(ref, case_entry.position)
            for case_entry in history
            if case_entry.kind == EntryKind.ASSESSMENT
        ]
        return {"erased_assessment_ids": assessment_ids}
    if ref:
        return {
            "case_id": history[0].case_id,
            "assessment_id": format_assessment_id(ref, entry.parent) if entry.parent else None,
        }
    if entry.kind == EntryKind.VERSION:
        return {"program_version": entry.read_body()["version"]}
    if entry.kind in _MODEL_EVENT_TYPES:
        return {"model": entry.read_body()["model"]}
    if entry.kind in _ALERT_EVENT_TYPES:
        return {"alert_id": str(entry.parent or entry.position)}
    return {}
