"""The outcome event, and the rule for which entry holds a case's current outcome."""

from collections.abc import Sequence
from functools import reduce

from finalsay.cases.events.definition import EventDefinition
from finalsay.cases.import_status import InactiveImports, select_active_entries
from finalsay.cases.state import CaseState
from finalsay.ledger.entry import Entry
from finalsay.schemas.entry_kinds import ActorBody, EntryKind


class OutcomeBody(ActorBody):
    """An observed outcome. Its parent is the import that supplied it, if any."""

    outcome: bool | None
    """Null withdraws the case's outcome."""
    observed_at: int | None


def apply_outcome(case: CaseState, entry: Entry) -> None:
    """Update the case's outcome from an OUTCOME or IMPORTED entry."""
    case.outcome = pick_outcome_entry(case.outcome, entry)


OUTCOME = EventDefinition(
    kind=EntryKind.OUTCOME,
    body_type=OutcomeBody,
    apply=apply_outcome,
    analytics_columns=("outcome",),
)


def find_latest_outcome(
    history: Sequence[Entry], inactive_imports: InactiveImports
) -> Entry | None:
    """Return the entry that holds the case's outcome, without folding the rest of its state."""
    return reduce(pick_outcome_entry, select_active_entries(history, inactive_imports), None)


def has_ever_had_outcome(history: Sequence[Entry], inactive_imports: InactiveImports) -> bool:
    """Return whether the case has an outcome, or had one that was withdrawn."""
    return any(
        entry.kind == EntryKind.OUTCOME or pick_outcome_entry(None, entry)
        for entry in select_active_entries(history, inactive_imports)
    )


def pick_outcome_entry(current: Entry | None, entry: Entry) -> Entry | None:
    """Return the entry that holds the case's outcome after `entry`, given the `current` one.

    An outcome entry with a null value withdraws the outcome.
    """
    if entry.kind not in (EntryKind.OUTCOME, EntryKind.IMPORTED):
        return current
    if entry.read_body().get("outcome") is not None:
        return entry
    return None if entry.kind == EntryKind.OUTCOME else current
