"""Record the judgement that a counselor makes before seeing the advice."""

from functools import partial

from finalsay.auth.roles import Caller
from finalsay.cases import policy
from finalsay.cases.assessment_reads import replay_assessment
from finalsay.cases.context import DecisionContext
from finalsay.cases.events.assessments import INITIAL, InitialBody
from finalsay.cases.events.definition import NewEvent
from finalsay.cases.idempotency import NO_KEY, IdempotencyKey
from finalsay.cases.ownership import may_see_case_state
from finalsay.cases.repository import (
    append_events,
    create_receipt,
    get_assessment,
    load_case,
    parse_assessment_id,
)
from finalsay.cases.state import AssessmentState, CaseState
from finalsay.cases.views import build_assessment_view, plan_first_view
from finalsay.errors import InitialAlreadyLogged
from finalsay.ledger.store import Write
from finalsay.ledger.transaction import Transaction
from finalsay.schemas.assessments import Assessment, InitialRequest
from finalsay.schemas.fields import normalize_name


def record_initial_judgement(
    context: DecisionContext,
    caller: Caller,
    program_name: str,
    assessment_id: str,
    request: InitialRequest,
    idempotency: IdempotencyKey = NO_KEY,
) -> Write[Assessment]:
    """Return the write that records an initial judgement. Its reply includes the advice."""
    ref, _ = parse_assessment_id(assessment_id)

    def execute(transaction: Transaction) -> Assessment:
        case = load_case(context.registry, transaction, ref)
        assessment = get_assessment(case, assessment_id, caller)
        events = plan_initial_judgement(case, assessment, caller, request)
        append_events(transaction, case, events, idempotency)
        return build_assessment_view(case, assessment, caller)

    replay = partial(replay_assessment, context.registry, caller)
    return idempotency.build_write(program_name, execute, replay, case_refs=[ref])


def plan_initial_judgement(
    case: CaseState, assessment: AssessmentState, caller: Caller, request: InitialRequest
) -> list[NewEvent]:
    """Return the events for an initial judgement. Repeating the stored one changes nothing."""
    policy.require_level(assessment.program, request.level, "level")
    if assessment.initial is None:
        if may_see_case_state(caller, case):
            policy.require_revision(case, request.if_revision)
        policy.require_open(assessment)
        policy.require_assigned(assessment)
        is_revealed = policy.is_advice_inferable(case)
        return [
            create_initial_event(
                case, assessment, caller, request, include_advice=True, is_revealed=is_revealed
            )
        ]
    if (
        request.model_dump(exclude={"if_revision"}).items()
        <= assessment.initial.read_body().items()
    ):
        return [*plan_first_view(case, assessment, caller), create_receipt(assessment, caller)]
    raise InitialAlreadyLogged(f"Assessment {assessment.id} already has another initial judgement.")


def create_initial_event(
    case: CaseState,
    assessment: AssessmentState,
    caller: Caller,
    request: InitialRequest,
    *,
    include_advice: bool,
    is_revealed: bool,
) -> NewEvent:
    """Return the judgement's event.

    Args:
        include_advice: Whether the reply carries the advice.
        is_revealed: Whether the case's routing had indicated the advice before the judgement.
    """
    has_seen_advice = normalize_name(str(assessment.entry.counselor)) in case.advised_counselors
    body = InitialBody(
        by=caller.name,
        level=request.level,
        probability=request.probability,
        confidence=request.confidence,
        blind=not (is_revealed or has_seen_advice),
        shown=include_advice and assessment.advised,
    )
    return INITIAL.create_for(assessment, body)
