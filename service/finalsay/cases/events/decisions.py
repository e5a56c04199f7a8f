"""The events of deciding: a decision, or a dissent if the policy refuses the level."""

from typing import NotRequired

from finalsay.cases.events.definition import EventDefinition
from finalsay.cases.state import AssessmentState, CaseState, DecisionState
from finalsay.ledger.entry import Entry
from finalsay.schemas.assessments import Basis
from finalsay.schemas.entry_kinds import ActorBody, EntryKind
from finalsay.schemas.fields import normalize_name


class JudgementBody(ActorBody):
    """The level that someone chose. This is the whole body of a dissent."""

    level: str
    probability: float | None
    confidence: int | None
    """Null only in a decision that no counselor judged."""


def _apply_dissent(case: CaseState, entry: Entry) -> None:
    if assessment := case.get_parent_assessment(entry):
        assessment.dissents.append(entry)
        case.pending_dissents.append(entry)


DISSENT = EventDefinition(
    kind=EntryKind.DISSENT,
    body_type=JudgementBody,
    apply=_apply_dissent,
    analytics_columns=("level", "probability", "confidence"),
    feed_type="dissent",
    history_level_key="level",
)


class DecisionBody(JudgementBody):
    """An accepted decision, which becomes the decision in force."""

    decided_by: str | None
    """The counselor, or the supervisor who decided instead. Null if no person decided."""
    seconds: float | None
    advised: bool
    """False if the arm hides the model, or the model was suspended."""
    exception: bool
    lottery_rate: float
    granted_by: str | None
    version: NotRequired[int]
    """The program version that it was judged under. The default is its assessment's."""
    basis: NotRequired[Basis]
    """Releases before 0.3.0 did not store it."""
    supervised: NotRequired[bool]
    """True if only a supervisor could make it: an exception, the confirmed denial of a protected
    case, or the replacement of such a decision or of a ruling. A rule's denial also has it.
    Old exceptions lack the key."""
    replaces: NotRequired[int]
    """For a correction, the position of the decision, ruling or imported row that it replaces."""
    approved_by: NotRequired[str]
    """The supervisor who approved the counselor's override."""


def _infer_basis(case: CaseState, assessment: AssessmentState, body: DecisionBody) -> Basis:
    """Return the basis of a decision that was stored without one, given the state before it."""
    if body["exception"]:
        return "exception"
    if not body.get("supervised"):
        return "counselor" if body["decided_by"] == assessment.entry.counselor else "supervisor"
    was_protected = assessment.program.policy.overrides != "any" and (
        case.latest_grant or case.latest_shown_grant
    )
    return "confirmation" if was_protected and body["granted_by"] is None else "supervisor"


def _is_supervised(body: DecisionBody) -> bool:
    """Return whether only a supervisor could make the decision."""
    return body["exception"] or body.get("supervised", False)


def _apply_decision(case: CaseState, entry: Entry) -> None:
    body: DecisionBody = entry.read_body()
    assessment = case.assessments[entry.parent or 0]
    assessment.decision, assessment.advised = entry, body["advised"]
    case.decided_assessment = assessment
    decision = DecisionState(
        entry=entry,
        level=body["level"],
        grant=body["granted_by"] is not None,
        decided_at=entry.at,
        decided_by=body["decided_by"],
        basis=body.get("basis") or _infer_basis(case, assessment, body),
        supervised=_is_supervised(body),
        source=assessment.entry,
    )
    if body["granted_by"] in (None, "lottery") and decision.basis != "rule":
        if body["decided_by"]:
            case.deniers |= {normalize_name(body["by"]), normalize_name(body["decided_by"])}
        if case.lottery_rate is None:
            case.lottery_rate = body["lottery_rate"]
    if decision.basis == "automatic":
        # The decision discloses the advice, so no first view remains to be recorded.
        assessment.shown_at = entry.at
        case.update_latest_shown(assessment)
    counselor = assessment.entry.counselor
    case.put_in_force(decision, under_policy=assessment.arm.advice or counselor is None)
    # Every other counselor loses the case, as after a handover.
    case.holders = {normalize_name(counselor) if counselor else None: assessment}
    case.reassigned = True


DECISION = EventDefinition(
    kind=EntryKind.DECISION,
    body_type=DecisionBody,
    apply=_apply_decision,
    analytics_columns=(
        "level",
        "probability",
        "confidence",
        "decided_by",
        "seconds",
        "advised",
        "exception",
        "lottery_rate",
        "granted_by",
        "supervised",
        "replaces",
        "version",
        "basis",
    ),
    feed_type="decision",
    history_level_key="level",
    extends_retention=True,
    changes_revision=True,
    once_per_assessment=True,
)
