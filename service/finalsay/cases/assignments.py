"""Assign an open case to a counselor, or withdraw an assessment without a decision."""

from functools import partial

from finalsay.auth.roles import Caller, Role
from finalsay.cases import policy
from finalsay.cases.advice import add_advice
from finalsay.cases.assessment_reads import replay_assessment
from finalsay.cases.context import DecisionContext
from finalsay.cases.events.assessments import WITHDRAWAL
from finalsay.cases.events.definition import CaseDetails, NewEvent
from finalsay.cases.idempotency import NO_KEY, IdempotencyKey
from finalsay.cases.independence import may_reassign
from finalsay.cases.new_assessments import (
    NewAssessment,
    append_assessment,
    assign_assessment_arm,
    copy_assessment,
    resolve_name_spellings,
)
from finalsay.cases.ownership import (
    may_see_case_state,
    require_available,
    require_office_for_arm,
    resolve_counselor_and_office,
)
from finalsay.cases.repository import (
    append_events,
    create_receipt,
    get_assessment,
    list_id_spellings,
    load_case,
    load_case_by_id,
    parse_assessment_id,
)
from finalsay.cases.state import AssessmentState, CaseState
from finalsay.cases.views import build_assessment_view, plan_first_view
from finalsay.errors import CaseAlreadyDecided, Forbidden, InvalidInput, Withdrawn
from finalsay.ledger.store import Write
from finalsay.ledger.transaction import Transaction
from finalsay.program import Program
from finalsay.registry.registry import Registry
from finalsay.registry.state import ProgramState
from finalsay.schemas.assessments import Assessment, WithdrawalRequest
from finalsay.schemas.cases import AssignmentRequest
from finalsay.schemas.entry_kinds import ActorBody
from finalsay.schemas.fields import is_same_name


def assign_case(
    context: DecisionContext,
    caller: Caller,
    program_name: str,
    case_id: str,
    request: AssignmentRequest,
    idempotency: IdempotencyKey = NO_KEY,
) -> Write[Assessment]:
    """Return the write that gives the counselor a copy of the open assessment, in their own arm."""
    registry = context.registry
    # A supervisor hands the case over, and does not view the advice on the counselor's behalf.
    include_advice = caller.role != Role.SUPERVISOR

    def execute(transaction: Transaction) -> Assessment:
        state = registry.load_exact_state(transaction)
        program = state.program
        requested_office = request.office
        if request.counselor and not requested_office and caller.role != Role.COUNSELOR:
            requested_office = _find_office(context, transaction, program, request.counselor)
        counselor, office = resolve_counselor_and_office(
            caller, program, request.counselor, requested_office
        )
        if counselor is None:
            raise InvalidInput("counselor is required.", "counselor")

        _, case = load_case_by_id(registry, transaction, case_id, caller)
        require_available(caller, case, office)
        source = _select_source(case, caller)
        counselor, office = resolve_name_spellings(context, transaction, program, counselor, office)
        office = office or source.entry.office
        require_office_for_arm(program, office)

        if _is_already_assigned(case, source, caller, counselor, office):
            assessment = source
            events = plan_first_view(case, source, caller) if include_advice else []
            append_events(transaction, case, [*events, create_receipt(source, caller)], idempotency)
        else:
            policy.require_revision(case, request.if_revision)
            new = _copy_for_assignment(registry, state, source, counselor, office)
            arm = assign_assessment_arm(context, transaction, case, new)
            assessment = append_assessment(
                transaction, caller, case, new, arm, idempotency, include_advice=include_advice
            )
        return build_assessment_view(case, assessment, caller, include_advice=include_advice)

    replay = partial(replay_assessment, registry, caller, include_advice=include_advice)
    return idempotency.build_write(
        program_name, execute, replay, case_ids=list_id_spellings(case_id)
    )


def _find_office(
    context: DecisionContext, transaction: Transaction, program: Program, counselor: str
) -> str | None:
    """Return the office of the counselor's key, or else of their latest case, if it is valid."""
    office = context.keys.find_counselor_office(counselor, program.name)
    if office is None:
        names = context.registry.get_name_directory(program.name)
        names.refresh(transaction.repository)
        office = names.get_latest_office(counselor)
    is_declared = any(is_same_name(office, declared) for declared in program.offices)
    return office if is_declared or not program.offices else None


def _select_source(case: CaseState, caller: Caller) -> AssessmentState:
    """Return the assessment to copy: the newest open one, or else the decided one.

    A counselor cannot take a case from a colleague.
    """
    assessments = case.open_assessments
    if not assessments and case.decided_assessment and may_reassign(caller, case):
        return case.decided_assessment
    if not assessments and case.decision:
        raise CaseAlreadyDecided(
            "This case is decided. Only an independent supervisor can reassign it, and only if it "
            "has an assessment.",
            "case_id",
        )
    if not assessments:
        raise Withdrawn("This case has no open assessment. Assess it again first.", "case_id")
    if caller.role == Role.COUNSELOR and not all(
        is_same_name(assessment.entry.counselor or caller.name, caller.name)
        for assessment in assessments
    ):
        raise Forbidden("Another counselor has this case open too. Ask a supervisor.", "case_id")
    return assessments[-1]


def _is_already_assigned(
    case: CaseState,
    source: AssessmentState,
    caller: Caller,
    counselor: str | None,
    office: str | None,
) -> bool:
    """Return whether the assignment would change nothing."""
    is_holder = is_same_name(counselor, source.entry.counselor) and office == source.entry.office
    is_holder = is_holder and case.belongs_to(str(counselor))
    return is_holder and (len(case.holders) == 1 or caller.role == Role.COUNSELOR)


def _copy_for_assignment(
    registry: Registry,
    state: ProgramState,
    source: AssessmentState,
    counselor: str | None,
    office: str | None,
) -> NewAssessment:
    """Copy `source` for its new counselor, and score it if it was created during a suspension."""
    program, new = state.program, copy_assessment(source)
    new.counselor, new.office, new.assigned_from = counselor, office, source.entry.position
    if source.level is None and program.model.source == "hosted":
        new.scored.features = dict.fromkeys(program.features) | new.scored.features
        add_advice(registry, state, new.scored, None)
        new.version = state.version
    elif source.program.experiment != program.experiment:
        new.version = state.version
    return new


def withdraw_assessment(
    context: DecisionContext,
    caller: Caller,
    program_name: str,
    assessment_id: str,
    request: WithdrawalRequest,
    idempotency: IdempotencyKey = NO_KEY,
) -> Write[Assessment]:
    """Return the write that closes an assessment, without showing advice or lifting protection."""
    ref, _ = parse_assessment_id(assessment_id)

    def execute(transaction: Transaction) -> Assessment:
        case = load_case(context.registry, transaction, ref)
        assessment = get_assessment(case, assessment_id, caller)
        event = plan_withdrawal(case, assessment, caller, request)
        append_events(transaction, case, [event], idempotency)
        return build_assessment_view(case, assessment, caller)

    replay = partial(replay_assessment, context.registry, caller)
    return idempotency.build_write(program_name, execute, replay, case_refs=[ref])


def plan_withdrawal(
    case: CaseState, assessment: AssessmentState, caller: Caller, request: WithdrawalRequest
) -> NewEvent:
    """Return the withdrawal event, or a receipt if the same withdrawal is already stored."""
    if caller.role == Role.COUNSELOR and assessment.entry.counselor is None:
        raise Forbidden("A counselor's key withdraws only their own assessments.", "id")
    details = CaseDetails(note=request.note)
    if assessment.withdrawal and assessment.withdrawal.read_details() == details:
        return create_receipt(assessment, caller)
    if may_see_case_state(caller, case):
        policy.require_revision(case, request.if_revision)
    policy.require_open(assessment)
    return WITHDRAWAL.create_for(assessment, ActorBody(by=caller.name), details)
