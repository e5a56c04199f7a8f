"""Approve or refuse an override that a rule sent to a supervisor."""

from functools import partial
from typing import Any

from finalsay.auth.roles import Caller
from finalsay.cases import policy
from finalsay.cases.assessment_reads import replay_assessment
from finalsay.cases.automation import draw_lottery
from finalsay.cases.context import DecisionContext
from finalsay.cases.decisions import plan_decision
from finalsay.cases.events.definition import NewEvent
from finalsay.cases.idempotency import NO_KEY, IdempotencyKey
from finalsay.cases.independence import may_supervise
from finalsay.cases.repository import append_events, get_assessment, load_case, parse_assessment_id
from finalsay.cases.state import AssessmentState, CaseState
from finalsay.cases.views import build_assessment_view
from finalsay.errors import Conflict, Forbidden, NoApprovalRequest
from finalsay.ledger.store import Write
from finalsay.ledger.transaction import Transaction
from finalsay.schemas.assessments import ApprovalRequest, Assessment, DecisionRequest

_REQUESTED_FIELDS = (
    "level",
    "confidence",
    "probability",
    "seconds",
    "reason",
    "note",
    "public_reason",
    "correction",
)


def resolve_approval(
    context: DecisionContext,
    caller: Caller,
    program_name: str,
    assessment_id: str,
    request: ApprovalRequest,
    idempotency: IdempotencyKey = NO_KEY,
) -> Write[Assessment]:
    """Return the write that decides the assessment by approving or refusing its override."""
    ref, _ = parse_assessment_id(assessment_id)

    def execute(transaction: Transaction) -> Assessment:
        case = load_case(context.registry, transaction, ref)
        assessment = get_assessment(case, assessment_id, caller)
        event = plan_approval(case, assessment, caller, request, draw_lottery(context, case))
        append_events(transaction, case, [event], idempotency)
        return build_assessment_view(case, assessment, caller)

    replay = partial(replay_assessment, context.registry, caller)
    return idempotency.build_write(program_name, execute, replay, case_refs=[ref])


def plan_approval(
    case: CaseState,
    assessment: AssessmentState,
    caller: Caller,
    request: ApprovalRequest,
    lottery_draw: float,
) -> NewEvent:
    """Return the counselor's decision if it is approved, and otherwise the supervisor's.

    A refusal decides at the advised level, or at the nearest denial if there is no advice.
    """
    policy.require_revision(case, request.if_revision)
    if (pending := assessment.pending_approval) is None:
        raise NoApprovalRequest(f"Assessment {assessment.id} has no override to approve.")
    if not may_supervise(caller, case):
        raise Forbidden(
            "You have held or been overruled on this case, so another supervisor must decide."
        )
    requested: dict[str, Any] = pending.read_body() | pending.read_details()
    fields: dict[str, Any]
    if request.approved:
        fields = {key: requested.get(key) for key in _REQUESTED_FIELDS}
    else:
        level = assessment.advised_level or case.get_governing_program(assessment).nearest_denial
        fields = {
            "level": level,
            "confidence": None,
            "note": request.note,
            "correction": request.note,
        }
    fields["public_reason"] = request.public_reason or fields.get("public_reason")
    # The fields were validated when they were sent, and a refusal has no confidence.
    decision_request = DecisionRequest.model_construct(None, **fields)
    plan = plan_decision(
        case,
        assessment,
        caller,
        decision_request,
        lottery_draw=lottery_draw,
        elapsed_seconds=None,
        approval_note=request.note if request.approved else None,
    )
    if plan.refusal:
        raise Conflict(
            f"The policy does not allow the level {decision_request.level} on this case. Decide it "
            "at one of `supervisor_levels`."
        )
    return plan.event
