"""The events that send a case to a supervisor because of a rule."""

from finalsay.cases.events.decisions import JudgementBody
from finalsay.cases.events.definition import EventDefinition
from finalsay.cases.state import CaseState
from finalsay.ledger.entry import Entry
from finalsay.schemas.entry_kinds import ActorBody, EntryKind


class ApprovalRequestBody(JudgementBody):
    """A counselor's override, which waits for a supervisor while its assessment is open."""

    seconds: float | None


def _apply_approval_request(case: CaseState, entry: Entry) -> None:
    if assessment := case.get_parent_assessment(entry):
        assessment.approval_request = entry


APPROVAL_REQUEST = EventDefinition(
    kind=EntryKind.APPROVAL_REQUEST,
    body_type=ApprovalRequestBody,
    apply=_apply_approval_request,
    feed_type="approval_request",
    history_level_key="level",
    changes_revision=True,
)


def _apply_escalation(case: CaseState, entry: Entry) -> None:
    case.escalation = case.escalation or entry


ESCALATION = EventDefinition(
    kind=EntryKind.ESCALATION, body_type=ActorBody, apply=_apply_escalation, feed_type="escalation"
)
"""A deny rule matched a protected or decided case, so the next decision is a supervisor's."""
