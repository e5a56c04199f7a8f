"""The types with which a case event is declared and created."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

from finalsay.cases.state import AssessmentState, CaseState
from finalsay.ledger.entry import Entry, to_json
from finalsay.schemas.cards import ContributionUnit
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.schemas.events import EventType


class CaseDetails(TypedDict, total=False):
    """The erasable `details` column of a case's entries."""

    groups: dict[str, str | None]
    factors: list[str]
    contributions: list[float]
    contribution_unit: ContributionUnit
    """Stored only if a hosted model's unit is not log-odds."""
    effects: list[str]
    """Replaces `contributions` for a caller's reason codes. Each is "raises" or "lowers"."""
    factor_sets: dict[str, Any]
    """If the program has a balanced display: the three keys above, "by_level" and "balanced"."""
    warning_details: list[dict[str, Any]]
    """The fields of each `InputWarning`."""
    warnings: list[str]
    """Input warnings as sentences, which only releases before 0.3.0 stored."""
    reason: str | None
    note: str | None
    correction: str | None
    public_reason: str | None
    rule: str
    approval_note: str
    grounds: str


class NewEvent(NamedTuple):
    """An event that has been planned but not appended."""

    kind: EntryKind
    body: Mapping[str, Any]
    columns: dict[str, Any]
    """The entry's other columns, as keyword arguments of `Draft`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class EventDefinition[Body: Mapping[str, Any]]:
    """What one kind of entry stores, and what it means to each of its readers."""

    kind: EntryKind
    body_type: type[Body]
    apply: Callable[[CaseState, Entry], None] | None = None
    """Updates the case's state. None if the event does not affect it."""
    analytics_columns: tuple[str, ...] | None = None
    """The body keys that become columns of the columnar projection. None omits the event.

    Each column costs memory for every entry of every kind, so list only the keys that are read.
    """
    feed_type: EventType | None = None
    """Its type in the event feed and in webhooks. None omits the event."""
    history_level_key: str | None = None
    """The body key with a person's level, which the case history shows. Never the model's level."""
    extends_retention: bool = False
    """Whether the event restarts the case's `retention_days`."""
    changes_revision: bool = False
    """Whether the event invalidates the forms and `if_revision` values that precede it."""
    once_per_assessment: bool = False
    """Whether the database enforces at most one such event for each assessment."""

    def create(self, body: Body, details: CaseDetails | None = None, **columns: Any) -> NewEvent:
        """Return a new event of this kind. `columns` are keyword arguments of `Draft`."""
        if details is not None:
            columns["details"] = to_json(details)
        return NewEvent(self.kind, body, columns)

    def create_for(
        self, assessment: AssessmentState, body: Body, details: CaseDetails | None = None
    ) -> NewEvent:
        """Return a new event of this kind whose parent is `assessment`."""
        parent = assessment.entry
        slot = f"{self.kind}/{parent.position}" if self.once_per_assessment else None
        return self.create(
            body, details, case_ref=parent.case_ref, parent=parent.position, slot=slot
        )
