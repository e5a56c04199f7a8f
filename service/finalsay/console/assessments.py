"""The assessment page and its forms: initial judgement, decision, assignment and withdrawal."""

import asyncio

from starlette.responses import Response

from finalsay.auth.roles import Action, Role
from finalsay.cases import (
    approvals,
    assessment_reads,
    assignments,
    decisions,
    initial_judgements,
    worklists,
)
from finalsay.cases.programs import list_known_names
from finalsay.console import forms, questionnaire
from finalsay.console.context import PROGRAM_PATH, PageContext, build_route, redirect_to
from finalsay.console.model_guide import fetch_similar_cases
from finalsay.console.model_inputs import build_input_notes
from finalsay.errors import (
    ApprovalRequired,
    Conflict,
    FinalsayError,
    Forbidden,
    InvalidInput,
    NotFound,
    OverrideNotAllowed,
)
from finalsay.i18n import gettext as _
from finalsay.program import Program
from finalsay.schemas.assessments import ApprovalRequest, Assessment, WithdrawalRequest
from finalsay.schemas.cases import AssignmentRequest, Facts
from finalsay.schemas.fields import is_same_name

OPEN_STATUSES = ("unassigned", "awaiting_initial", "awaiting_decision")


async def fetch_requested_assessment(context: PageContext) -> Assessment:
    """Return the assessment whose id is in the URL. Its advice is recorded as shown."""
    return await context.run_query(
        Action.READ_ASSESSMENTS, assessment_reads.read_assessment, context.request.path_params["id"]
    )


async def fetch_current_assessment(context: PageContext, assessment_id: str) -> Assessment | None:
    """Return the assessment on which work on the case of `assessment_id` continues."""
    return await context.run_query(Action.DECIDE, worklists.find_current_assessment, assessment_id)


async def fetch_facts(context: PageContext, assessment_id: str) -> Facts:
    """Return the features and groups recorded for `assessment_id`."""
    return await context.run_query(
        Action.READ_ASSESSMENTS, assessment_reads.read_assessment_facts, assessment_id
    )


async def show_assessment(context: PageContext) -> Response:
    """Render the assessment with its advice, its status and the forms available to the caller."""
    assert context.state
    try:
        assessment = await fetch_requested_assessment(context)
    except NotFound:
        # A counselor who took a case can no longer read its unassigned assessment.
        requested_id = context.request.path_params["id"]
        if current := await fetch_current_assessment(context, requested_id):
            return _redirect_to_assessment(context, current.id)
        raise
    caller = context.authorize(Action.DECIDE)
    program = await _fetch_program_version(context, assessment)
    is_open = assessment.status in OPEN_STATUSES
    latest = None if is_open else await fetch_current_assessment(context, assessment.id)
    names = None
    if "assign" in assessment.actions and caller.role != Role.COUNSELOR:
        names = {
            unit: await asyncio.to_thread(list_known_names, context.decisions, program.name, unit)
            for unit in ("counselor", "office")
        }
    model = assessment.advice.model if assessment.advice else None
    return context.render_page(
        "assessment",
        assessment=assessment,
        is_open=is_open,
        is_own=is_same_name(assessment.counselor, caller.name),
        newer_assessment=latest if latest and latest.id != assessment.id else None,
        facts=await fetch_facts(context, assessment.id),
        notes=build_input_notes(context.state, program, model, assessment.warning_details),
        program=program,
        governing_program=_get_governing_program(context, assessment, program),
        is_supervisor="supervise" in assessment.actions,
        known_names=names,
        similar_cases=await fetch_similar_cases(context, assessment),
        offer_survey=bool(assessment.decision) and await questionnaire.is_survey_due(context),
    )


async def submit_initial_judgement(context: PageContext) -> Response:
    """Record the initial judgement, which reveals the advice."""
    assessment_id = context.request.path_params["id"]
    try:
        request = forms.parse_initial_judgement(context.form)
        await context.commit(
            Action.ASSESS,
            initial_judgements.record_initial_judgement,
            assessment_id,
            request,
            context.build_idempotency_key(request),
        )
    except (InvalidInput, Conflict) as error:
        return await _reject_form(context, error)
    return _redirect_to_assessment(context, assessment_id)


async def submit_decision(context: PageContext) -> Response:
    """Record the decision, or the dissent if the policy refuses the override."""
    assessment = await fetch_requested_assessment(context)
    program = await _fetch_program_version(context, assessment)
    try:
        request = forms.parse_decision(
            context.form, assessment, _get_governing_program(context, assessment, program)
        )
        idempotency_key = context.build_idempotency_key(request)
        decided = await context.commit(
            Action.DECIDE, decisions.decide_case, assessment.id, request, idempotency_key
        )
    except OverrideNotAllowed, ApprovalRequired:
        # The attempt is recorded. If the case was already decided, it is on a new assessment.
        latest = (
            await fetch_current_assessment(context, assessment.id) if assessment.decision else None
        )
        return _redirect_to_assessment(context, (latest or assessment).id)
    except (InvalidInput, Conflict, Forbidden) as error:
        return await _reject_form(context, error)
    return _redirect_to_assessment(context, decided.id)


async def submit_approval(context: PageContext) -> Response:
    """Approve or refuse the override that waits for a supervisor."""
    assessment_id = context.request.path_params["id"]
    values = forms.read_texts(context.form, "note", "public_reason", "if_revision")
    approved = {"true": True, "false": False}.get(context.form.get("approved", ""))
    try:
        request = forms.validate_form(ApprovalRequest, {**values, "approved": approved})
        await context.commit(
            Action.REVIEW_DISSENTS,
            approvals.resolve_approval,
            assessment_id,
            request,
            context.build_idempotency_key(request),
        )
    except (InvalidInput, Conflict, Forbidden) as error:
        return await _reject_form(context, error)
    return _redirect_to_assessment(context, assessment_id)


async def submit_assignment(context: PageContext) -> Response:
    """Assign the case to another counselor, unless it has changed since the page was rendered."""
    assessment = await fetch_requested_assessment(context)
    try:
        request = forms.parse_text_form(AssignmentRequest, context.form, "counselor", "office")
        await _require_known_counselor(context, str(request.counselor))
        idempotency_key = context.build_idempotency_key(request)
        await context.commit(
            Action.ASSIGN, assignments.assign_case, assessment.case_id, request, idempotency_key
        )
    except (InvalidInput, Conflict, Forbidden) as error:
        return await _reject_form(context, error)
    # Redirecting to the new assessment would record its advice as shown.
    return _redirect_to_assessment(context, assessment.id)


async def submit_withdrawal(context: PageContext) -> Response:
    """Close the assessment without a decision."""
    assessment_id = context.request.path_params["id"]
    try:
        request = forms.parse_text_form(WithdrawalRequest, context.form, "note")
        await context.commit(
            Action.WITHDRAW,
            assignments.withdraw_assessment,
            assessment_id,
            request,
            context.build_idempotency_key(request),
        )
    except (InvalidInput, Conflict, Forbidden) as error:
        return await _reject_form(context, error)
    return _redirect_to_assessment(context, assessment_id)


async def _require_known_counselor(context: PageContext, name: str) -> None:
    """Raise FormErrors for a name that is not on record, unless the form confirms that name."""
    if context.form.get("confirmed_counselor") == name:
        return
    known_names = await asyncio.to_thread(
        list_known_names, context.decisions, context.program_name, "counselor"
    )
    if not any(is_same_name(name, known_name) for known_name in known_names):
        context.form["unknown_counselor"] = name
        message = _("No counselor with this name has had a case. Check the name, or confirm it.")
        raise forms.FormErrors({"counselor": message})


def _get_governing_program(
    context: PageContext, assessment: Assessment, scored_under: Program
) -> Program:
    """Return the version that a new decision is judged under: for a correction, the current one."""
    assert context.state
    return context.state.program if assessment.in_force else scored_under


async def _fetch_program_version(context: PageContext, assessment: Assessment) -> Program:
    """Return the program version under which the assessment was made."""
    load_version = context.decisions.registry.get_program_version
    return await asyncio.to_thread(load_version, context.program_name, assessment.program_version)


def _redirect_to_assessment(context: PageContext, assessment_id: str) -> Response:
    return redirect_to(context.build_program_url(f"/assessments/{assessment_id}"))


async def _reject_form(context: PageContext, error: FinalsayError) -> Response:
    """Show the assessment page again with `error` on the submitted form."""
    assessment = await fetch_requested_assessment(context)
    page_url = context.build_program_url(f"/assessments/{assessment.id}")
    field_errors = forms.build_field_errors(error, context.form)
    return await context.reject_form(show_assessment, page_url, field_errors, error.status)


_ASSESSMENT_PATH = f"{PROGRAM_PATH}/assessments/{{id}}"
ROUTES = [
    build_route("GET", _ASSESSMENT_PATH, show_assessment, Action.DECIDE),
    build_route("POST", f"{_ASSESSMENT_PATH}/initial", submit_initial_judgement, Action.ASSESS),
    build_route("POST", f"{_ASSESSMENT_PATH}/decision", submit_decision, Action.DECIDE),
    build_route("POST", f"{_ASSESSMENT_PATH}/approval", submit_approval, Action.REVIEW_DISSENTS),
    build_route("POST", f"{_ASSESSMENT_PATH}/assignment", submit_assignment, Action.ASSIGN),
    build_route("POST", f"{_ASSESSMENT_PATH}/withdrawal", submit_withdrawal, Action.WITHDRAW),
]
