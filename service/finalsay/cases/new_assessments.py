"""Create assessment events, for the use cases that score, assign and correct a case."""

from dataclasses import dataclass
from datetime import datetime

from finalsay.auth.roles import Caller
from finalsay.cases.advice import ScoredCase
from finalsay.cases.arms import ArmAssignment, assign_arm
from finalsay.cases.context import DecisionContext
from finalsay.cases.display import find_display_changes, select_displayed_factors
from finalsay.cases.events.assessments import ASSESSMENT, AssessmentBody
from finalsay.cases.events.definition import NewEvent
from finalsay.cases.idempotency import IdempotencyKey
from finalsay.cases.repository import append_events
from finalsay.cases.state import AssessmentState, CaseState
from finalsay.ledger.entry import generate_case_refs, to_json
from finalsay.ledger.transaction import Transaction
from finalsay.program import Program
from finalsay.schemas.assessments import InitialRequest, Referral


@dataclass(slots=True, kw_only=True)
class NewAssessment:
    """A validated and scored assessment that has no arm and no position yet."""

    case_id: str
    counselor: str | None
    office: str | None
    version: int
    scored: ScoredCase
    explain: bool
    """False if the caller asked for advice without factors."""
    initial: InitialRequest | None = None
    """An initial judgement that was sent with it."""
    skips_initial: bool = False
    """True if a blind-first arm shows the advice without an initial judgement."""
    assigned_from: int | None = None
    """For an assignment, the position of the assessment that it copies."""
    rescored: bool = False
    """True if a later item of the same batch supersedes it."""
    referral: Referral | None = None


def copy_assessment(source: AssessmentState) -> NewAssessment:
    """Return a new assessment with the features, advice and counselor of `source`."""
    entry = source.entry
    scored = ScoredCase(
        entry.read_features(), entry.read_details(), source.model, source.probability, source.level
    )
    arm = source.arm if entry.counselor else source.program.arms.get(source.arm_name or "")
    arm_hid_factors = arm is not None and not arm.explains
    return NewAssessment(
        case_id=str(entry.case_id),
        counselor=entry.counselor,
        office=entry.office,
        version=source.version,
        scored=scored,
        explain=source.explain or arm_hid_factors,
        referral=source.referral,
    )


def resolve_name_spellings(
    context: DecisionContext,
    transaction: Transaction,
    program: Program,
    counselor: str | None,
    office: str | None,
) -> tuple[str | None, str | None]:
    """Return the spellings of `counselor` and `office` that the program already uses."""
    names, repository = context.registry.get_name_directory(program.name), transaction.repository
    return (
        counselor and names.resolve_spelling(repository, program, "counselor", counselor),
        office and names.resolve_spelling(repository, program, "office", office),
    )


def assign_assessment_arm(
    context: DecisionContext, transaction: Transaction, case: CaseState, new: NewAssessment
) -> ArmAssignment:
    """Return the arm of `new`, drawing one if its experiment unit has none yet."""
    members = {"case": new.case_id, "counselor": new.counselor, "office": new.office}
    return assign_arm(context, transaction, case.program_state.versions[new.version], case, members)


def append_assessment(
    transaction: Transaction,
    caller: Caller,
    case: CaseState,
    new: NewAssessment,
    arm: ArmAssignment,
    idempotency: IdempotencyKey,
    *,
    include_advice: bool,
) -> AssessmentState:
    """Append `new` to `case` in `arm`, and return its state.

    `include_advice` is whether the reply carries the advice if the arm allows that.
    """
    program = case.program_state.versions[new.version]
    include_advice = include_advice and not case.program_state.suspended
    body = _build_assessment_body(program, caller, new, arm, include_advice, transaction.now)
    event = create_assessment_event(new, body, transaction.get_case_ref(new.case_id))
    append_events(transaction, case, [event], idempotency)
    return case.assessments[transaction.head[0]]


def create_assessment_event(
    new: NewAssessment, body: AssessmentBody, case_ref: str | None
) -> NewEvent:
    """Return the assessment's event. It opens a new case if `case_ref` is None."""
    return ASSESSMENT.create(
        body,
        new.scored.details,
        case_ref=case_ref or generate_case_refs(1)[0],
        opens_case=case_ref is None,
        case_id=new.case_id,
        counselor=new.counselor,
        office=new.office,
        features=to_json(new.scored.features),
    )


def _build_assessment_body(
    program: Program,
    caller: Caller,
    new: NewAssessment,
    assignment: ArmAssignment,
    include_advice: bool,
    time: datetime,
) -> AssessmentBody:
    """Return the body, and set the factors of `new` to those that its display settings select."""
    scored = new.scored
    arm = program.arms[assignment.name] if assignment.name else None
    display = {}
    if arm and new.counselor and program.interventions:
        display = find_display_changes(program, arm, new.counselor, new.office, time)
        arm = arm.model_copy(update=display)
    select_displayed_factors(scored.details, arm if new.counselor else None)
    arm_shows_advice = arm is not None and arm.advice and (new.skips_initial or not arm.blind_first)
    has_advice = bool(new.counselor) and scored.level is not None
    body = AssessmentBody(
        by=caller.name,
        version=new.version,
        arm=assignment.name,
        randomised=assignment.randomised,
        model=scored.model,
        probability=scored.probability,
        level=scored.level,
        shown=include_advice and has_advice and arm_shows_advice,
        explain=new.explain and (arm is None or arm.explains),
    )
    if display:
        body["display"], body["display_changed"] = display, True
    if new.assigned_from is not None:
        body["copy_of"], body["assigned"] = new.assigned_from, True
    if new.referral:
        body["referral"] = new.referral
    if new.rescored:
        body["rescored"] = True
    return body
