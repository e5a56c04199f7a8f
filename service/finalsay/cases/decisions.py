"""Decide or correct a case. A level that the policy refuses is recorded as a dissent."""

from datetime import datetime
from functools import partial
from typing import NamedTuple

from finalsay.auth.roles import Caller, Role
from finalsay.cases import independence, policy
from finalsay.cases.actions import may_decide_unassigned
from finalsay.cases.automation import draw_lottery
from finalsay.cases.context import DecisionContext
from finalsay.cases.events.assessments import SHOWN, AssessmentBody
from finalsay.cases.events.decisions import DECISION, DISSENT, DecisionBody, JudgementBody
from finalsay.cases.events.definition import CaseDetails, NewEvent
from finalsay.cases.events.escalations import APPROVAL_REQUEST, ApprovalRequestBody
from finalsay.cases.idempotency import NO_KEY, IdempotencyKey
from finalsay.cases.new_assessments import copy_assessment, create_assessment_event
from finalsay.cases.ownership import may_see_case_state
from finalsay.cases.repository import (
    append_events,
    create_receipt,
    get_assessment,
    load_assessment_at_entry,
    load_case,
    parse_assessment_id,
)
from finalsay.cases.state import AssessmentState, CaseState
from finalsay.cases.views import build_assessment_view
from finalsay.errors import (
    ApprovalRequired,
    CaseAlreadyDecided,
    Conflict,
    FinalsayError,
    Forbidden,
    InitialRequired,
    InvalidInput,
    OverrideNotAllowed,
    Superseded,
    SupervisorRequired,
    format_suggestion,
)
from finalsay.ledger.entry import Entry, to_micros
from finalsay.ledger.store import Refusal, Write
from finalsay.ledger.transaction import Transaction
from finalsay.program import Program
from finalsay.registry.registry import Registry
from finalsay.schemas.assessments import Assessment, Basis, DecisionRequest, Move
from finalsay.schemas.entry_kinds import ActorBody
from finalsay.schemas.fields import is_same_name


class DecisionPlan(NamedTuple):
    """The result of applying the policy to a request."""

    event: NewEvent
    refusal: OverrideNotAllowed | ApprovalRequired | None = None
    """Set if `event` records a dissent or an approval request instead of a decision."""


def decide_case(
    context: DecisionContext,
    caller: Caller,
    program_name: str,
    assessment_id: str,
    request: DecisionRequest,
    idempotency: IdempotencyKey = NO_KEY,
) -> Write[Assessment]:
    """Return the write that decides an assessment.

    An assessment has at most one decision. A correction that is sent to the decided assessment is
    therefore recorded on a copy, and the reply describes the copy.
    """
    ref, _ = parse_assessment_id(assessment_id)

    def execute(transaction: Transaction) -> Assessment | Refusal:
        case = load_case(context.registry, transaction, ref)
        assessment = get_assessment(case, assessment_id, caller)
        policy.require_level(assessment.program, request.level, "level")

        if _repeats_decision(case, assessment, request):
            _validate_against_advice(assessment.program, assessment, request)
            append_events(transaction, case, [create_receipt(assessment, caller)], idempotency)
            return build_assessment_view(case, assessment, caller)

        if may_see_case_state(caller, case):
            policy.require_revision(case, request.if_revision)
        if independence.is_recused(caller, case, assessment):
            raise Forbidden(
                "You have held or been overruled on this case, so another supervisor must decide."
            )
        shown_at = assessment.shown_at
        if _corrects_decided_assessment(case, assessment, caller, request):
            append_events(transaction, case, plan_correction_copy(case, assessment, caller))
            assessment, shown_at = case.open_assessments[0], None
            if assessment.status == "awaiting_initial":
                # The original was decided during a suspension, so it has no initial judgement.
                return Refusal(_build_initial_required_error(assessment))

        _require_decidable(case, assessment, caller, request)
        reveals_advice = assessment.has_unshown_advice
        if reveals_advice:
            shown_event = SHOWN.create_for(assessment, ActorBody(by=caller.name))
            append_events(transaction, case, [shown_event])
        try:
            plan = plan_decision(
                case,
                assessment,
                caller,
                request,
                lottery_draw=draw_lottery(context, case),
                elapsed_seconds=_compute_elapsed_seconds(shown_at, transaction.now),
            )
        except FinalsayError as error:
            if reveals_advice:
                # The error discloses part of the advice, so the SHOWN entry must be committed.
                return Refusal(error)
            raise
        append_events(transaction, case, [plan.event], idempotency)
        if plan.refusal:
            return Refusal(plan.refusal)
        return build_assessment_view(case, assessment, caller)

    replay = partial(_replay_decision, context.registry, caller, request.level)
    return idempotency.build_write(program_name, execute, replay, case_refs=[ref])


def plan_decision(
    case: CaseState,
    assessment: AssessmentState,
    caller: Caller,
    request: DecisionRequest,
    *,
    lottery_draw: float,
    elapsed_seconds: float | None,
    approval_note: str | None = None,
) -> DecisionPlan:
    """Apply the policy to `request`, and return a decision, or else a refusal with its event.

    Args:
        lottery_draw: The case's draw from [0, 1]. A denial is granted if it is below the rate.
        elapsed_seconds: The time since the advice was shown, used if the request has no `seconds`.
        approval_note: Set if `request` is the counselor's, and the caller approves it.

    Raises:
        InvalidInput: If `direction`, `reason` or `note` is wrong or missing for this move.
        SupervisorRequired: If only a supervisor can replace the decision in force.
        Conflict: If the request is `dissent_only` but the policy allows its level.
    """
    program = case.get_governing_program(assessment)
    _validate_against_advice(program, assessment, request)
    move = policy.classify_move(case, assessment, request.level)
    needs_supervisor = move != "decision" or policy.is_reserved_for_supervisor(case, assessment)
    is_authorized = not needs_supervisor or (
        independence.may_supervise(caller, case)
        and policy.is_permitted_for_supervisor(program, move)
    )
    if move != "decision" and (request.dissent_only or not is_authorized):
        refusal = policy.build_override_error(case, assessment, request.level)
        return DecisionPlan(_create_dissent_event(case, assessment, caller, request), refusal)
    if request.dissent_only:
        # A suspension or a new program version may have allowed it after the form was rendered.
        raise Conflict("The policy does not refuse that level now. Nothing was recorded.", "level")
    if not is_authorized:
        raise SupervisorRequired(
            "A deny rule applies to this case, so only an independent supervisor can decide it."
            if policy.is_escalated(case, assessment)
            else "Only an independent supervisor can replace the decision in force."
        )
    _require_justification(program, assessment, request, move)

    seconds = elapsed_seconds if request.seconds is None else request.seconds
    needs_approval = policy.needs_approval(case, assessment, request.level)
    if needs_approval and not independence.may_supervise(caller, case):
        event = _create_approval_request(case, assessment, caller, request, seconds)
        return DecisionPlan(event, _build_approval_required_error())

    counselor = assessment.entry.counselor
    granted_by = policy.determine_grant_source(program, assessment.advised_level, request.level)
    lottery_rate = 0.0 if granted_by or needs_supervisor else policy.get_lottery_rate(case)
    acts_as_supervisor = (
        needs_approval
        or counselor is None
        or request.confidence is None
        or (caller.role == Role.SUPERVISOR and not is_same_name(caller.name, counselor))
    )
    decides_in_own_name = needs_supervisor or (acts_as_supervisor and approval_note is None)
    decider: Basis = "supervisor" if decides_in_own_name else "counselor"
    body = DecisionBody(
        by=caller.name,
        version=case.get_governing_version(assessment),
        basis=decider if move == "decision" else move,
        level=request.level,
        probability=request.probability,
        confidence=request.confidence,
        decided_by=caller.name if decides_in_own_name else counselor,
        seconds=seconds,
        advised=assessment.advised,
        exception=move == "exception",
        lottery_rate=lottery_rate,
        granted_by="lottery" if lottery_draw < lottery_rate else granted_by,
    )
    if needs_supervisor:
        body["supervised"] = True
    if case.decision:
        body["replaces"] = case.decision.entry.position
    details = _collect_free_text(case, request)
    if approval_note is not None:
        body["approved_by"] = caller.name
        details = (details or CaseDetails()) | CaseDetails(approval_note=approval_note)
    return DecisionPlan(DECISION.create_for(assessment, body, details))


def plan_correction_copy(
    case: CaseState, decided: AssessmentState, caller: Caller
) -> list[NewEvent]:
    """Return the event that copies `decided` for a correction, or none if a copy is already open.

    Raises:
        Superseded: If the case has any other open assessment.
        SupervisorRequired: If a rule made the decision in force, and `caller` cannot replace it.
    """
    if not policy.is_correctable(case, decided):
        raise Superseded("The case has been scored again. Correct it in the open assessment.")
    if case.open_assessments:
        return []
    is_rule_denial = case.decision is not None and case.decision.basis == "rule"
    if is_rule_denial and not independence.may_supervise(caller, case):
        # Refuse before copying, because a copy would show the advice and reopen the case.
        raise SupervisorRequired("Only an independent supervisor can replace a rule's denial.")
    body = AssessmentBody(
        by=caller.name,
        version=decided.version,
        arm=decided.arm_name,
        randomised=decided.randomised,
        model=decided.model,
        probability=decided.probability,
        level=decided.level,
        shown=decided.shown_at is not None,
        explain=decided.explain,
        copy_of=decided.entry.position,
    )
    if is_rule_denial:
        body["referral"] = "deny_rule"
    if display := decided.entry.read_body().get("display"):
        body["display"], body["display_changed"] = display, True
    return [create_assessment_event(copy_assessment(decided), body, decided.entry.case_ref)]


def _replay_decision(
    registry: Registry, caller: Caller, level: str, transaction: Transaction, entry: Entry
) -> Assessment:
    """Return the assessment for a retried request, or raise the original refusal again."""
    case, assessment = load_assessment_at_entry(registry, transaction, entry)
    if assessment.decision is None:
        pending = assessment.approval_request
        if pending and pending.read_body()["level"] == level and entry.kind != DISSENT.kind:
            raise _build_approval_required_error()
        # The original request was a dissent, or a repeat of one.
        raise policy.build_override_error(case, assessment, level)
    return build_assessment_view(case, assessment, caller)


def _create_dissent_event(
    case: CaseState, assessment: AssessmentState, caller: Caller, request: DecisionRequest
) -> NewEvent:
    """Return a dissent, or a receipt if a form has resubmitted the caller's last dissent."""
    if request.dissent_only and assessment.dissents:
        last_dissent = assessment.dissents[-1]
        if last_dissent.read_body()["by"] == caller.name and _matches_request(
            last_dissent, request
        ):
            return create_receipt(assessment, caller)
    body = JudgementBody(
        by=caller.name,
        level=request.level,
        probability=request.probability,
        confidence=request.confidence,
    )
    return DISSENT.create_for(assessment, body, _collect_free_text(case, request))


def _create_approval_request(
    case: CaseState,
    assessment: AssessmentState,
    caller: Caller,
    request: DecisionRequest,
    seconds: float | None,
) -> NewEvent:
    """Return an approval request, or a receipt if the same one is already pending."""
    if assessment.pending_approval and _matches_request(assessment.pending_approval, request):
        return create_receipt(assessment, caller)
    body = ApprovalRequestBody(
        by=caller.name,
        level=request.level,
        probability=request.probability,
        confidence=request.confidence,
        seconds=seconds,
    )
    return APPROVAL_REQUEST.create_for(assessment, body, _collect_free_text(case, request))


def _build_approval_required_error() -> ApprovalRequired:
    return ApprovalRequired(
        "A rule requires a supervisor's approval of this level. Your request is on record, and the "
        "assessment stays open until a supervisor approves or refuses it.",
        "level",
    )


def _collect_free_text(case: CaseState, request: DecisionRequest) -> CaseDetails | None:
    """Return the request's erasable text fields, or None if they are all empty."""
    details = CaseDetails(reason=request.reason, note=request.note)
    if request.public_reason:
        details["public_reason"] = request.public_reason
    if case.decision and _has_correction(request):
        details["correction"] = request.correction
    return details if any(details.values()) else None


def _compute_elapsed_seconds(start_micros: int | None, now: datetime) -> float | None:
    return None if start_micros is None else max(to_micros(now) - start_micros, 0) / 1e6


def _has_correction(request: DecisionRequest) -> bool:
    return bool(request.correction and request.correction.strip())


def _corrects_decided_assessment(
    case: CaseState, assessment: AssessmentState, caller: Caller, request: DecisionRequest
) -> bool:
    return (
        assessment is case.decided_assessment
        and _has_correction(request)
        and may_see_case_state(caller, case)
    )


def _repeats_decision(
    case: CaseState, assessment: AssessmentState, request: DecisionRequest
) -> bool:
    """Return whether `request` only repeats the assessment's stored decision.

    A new correction that would restore a replaced decision is not a repeat.
    """
    decision = assessment.decision
    if decision is None or not _matches_request(decision, request):
        return False
    if decision is case.entry_in_force:
        return True
    return request.correction in (None, decision.read_details().get("correction"))


def _matches_request(judgement: Entry, request: DecisionRequest) -> bool:
    """Return whether a stored decision or dissent has the same content as `request`."""
    stored_fields = judgement.read_body() | judgement.read_details()
    return stored_fields["probability"] == request.probability and all(
        (stored_fields.get(key) or None) == (getattr(request, key) or None)
        for key in ("level", "confidence", "reason", "note", "public_reason")
    )


def _require_decidable(
    case: CaseState, assessment: AssessmentState, caller: Caller, request: DecisionRequest
) -> None:
    """Raise a `Conflict` unless the assessment can take a decision or a dissent now."""
    lacks_correction = case.decision and not (_has_correction(request) or request.dissent_only)
    is_closed = assessment.decision or assessment.withdrawal
    if lacks_correction and not is_closed and may_see_case_state(caller, case):
        rescore_hint = "" if assessment.is_open else "assess the case again and "
        raise CaseAlreadyDecided(
            f"This case already has a decision in force. To replace it, {rescore_hint}send "
            "`correction`, a text that says why.",
            "correction",
        )
    policy.require_open(assessment)
    if not may_decide_unassigned(case, assessment, caller):
        policy.require_assigned(assessment)
    if assessment.advised and assessment.is_advice_withheld:
        raise InitialRequired("Log an initial judgement first; the advice comes with its reply.")


def _validate_against_advice(
    program: Program, assessment: AssessmentState, request: DecisionRequest
) -> None:
    """Validate `direction` and `reason`, which apply only if the counselor has advice."""
    advised_level = assessment.advised_level
    if advised_level is None:
        return
    direction = policy.compute_direction(program, advised_level, request.level)
    if request.direction not in (None, direction):
        raise InvalidInput(
            f"direction is '{request.direction}', but from {advised_level} to {request.level} "
            f"is '{direction}'.",
            "direction",
        )
    if program.reasons and request.reason and request.reason not in program.reasons:
        reasons, hint = (
            ", ".join(program.reasons),
            format_suggestion(request.reason, program.reasons),
        )
        raise InvalidInput(f"reason must be one of: {reasons}.{hint}", "reason")


def _require_justification(
    program: Program, assessment: AssessmentState, request: DecisionRequest, move: Move
) -> None:
    """Require a note for a supervisor's move, and a reason for an override if any are declared."""
    if move != "decision" and not (request.note or "").strip():
        subject = "an exception" if move == "exception" else "the denial of a protected case"
        raise InvalidInput(f"note is required: {subject} must say why.", "note")
    reasons = program.reasons
    is_override = assessment.advised_level not in (None, request.level)
    if reasons and is_override and request.reason is None:
        message = f"reason is required for an override. One of: {', '.join(reasons)}."
        raise InvalidInput(message, "reason")


def _build_initial_required_error(copy: AssessmentState) -> InitialRequired:
    return InitialRequired(
        "The model's advice is back. Log an initial judgement on the case's new "
        f"assessment, {copy.id}, and make the correction there."
    )
