"""The list of case events, and the fold that derives a case's state from them."""

from collections.abc import Sequence
from typing import Any

from finalsay.cases.events import (
    appeals,
    assessments,
    bookkeeping,
    decisions,
    escalations,
    imports,
    outcomes,
)
from finalsay.cases.events.definition import EventDefinition
from finalsay.cases.import_status import InactiveImports, select_active_entries
from finalsay.cases.state import LATEST_POSITION, CaseState
from finalsay.ledger.entry import Entry
from finalsay.registry.state import ProgramState

CASE_EVENTS: tuple[EventDefinition[Any], ...] = (
    assessments.ASSESSMENT,
    assessments.SHOWN,
    assessments.PROTECTION,
    assessments.INITIAL,
    assessments.WITHDRAWAL,
    decisions.DISSENT,
    decisions.DECISION,
    escalations.APPROVAL_REQUEST,
    escalations.ESCALATION,
    appeals.APPEAL,
    appeals.RULING,
    outcomes.OUTCOME,
    imports.IMPORTED,
    imports.IMPORT,
    imports.IMPORT_CLOSED,
    imports.RETRACTION,
    bookkeeping.READ,
    bookkeeping.ERASURE,
    bookkeeping.RECEIPT,
)
EVENTS_BY_KIND: dict[str, EventDefinition[Any]] = {event.kind: event for event in CASE_EVENTS}


def apply_entry(case: CaseState, entry: Entry) -> None:
    """Update `case` with its next entry. An entry of an unknown kind is ignored."""
    case.case_id = case.case_id or entry.case_id
    if (event := EVENTS_BY_KIND.get(entry.kind)) and event.apply:
        event.apply(case, entry)
        if event.changes_revision:
            case.revision_position = entry.position


def fold_case(
    program_state: ProgramState,
    history: Sequence[Entry],
    inactive_imports: InactiveImports = (),
    until: int = LATEST_POSITION,
) -> CaseState:
    """Return the case's state at position `until`, given its entries in ledger order."""
    case = CaseState(program_state, until, case_id=history[0].case_id if history else None)
    for entry in select_active_entries(history, inactive_imports):
        if entry.position > until:
            break
        apply_entry(case, entry)
    return case
