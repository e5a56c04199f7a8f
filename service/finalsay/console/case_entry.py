"""The forms that create a case and correct the features of an existing case."""

import asyncio
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

from finalsay.auth.roles import Action, Role
from finalsay.cases import assessments
from finalsay.cases.groups import list_known_group_values
from finalsay.cases.programs import list_known_names
from finalsay.console import feature_forms, forms
from finalsay.console.assessments import (
    OPEN_STATUSES,
    fetch_current_assessment,
    fetch_facts,
    fetch_requested_assessment,
)
from finalsay.console.case_lists import fetch_latest_assessment
from finalsay.console.context import PROGRAM_PATH, PageContext, build_route, redirect_to
from finalsay.errors import CaseChanged, Conflict, Forbidden, InvalidInput
from finalsay.i18n import N_
from finalsay.i18n import gettext as _
from finalsay.schemas.assessments import Assessment, AssessmentRequest

_DUPLICATE_CASE_MESSAGE = N_(
    "A case with this reference is already on record. Check the reference."
)
# Added to a rejected form, so that it reaches the next request in the draft cookie.
_DUPLICATE_FLAG = "is_duplicate"


async def show_new_case_form(context: PageContext) -> Response:
    """Render the new case form, linking to the existing case after a duplicate `case_id`."""
    existing = None
    if _DUPLICATE_FLAG in context.form:
        existing = await fetch_latest_assessment(context, context.form["case_id"].strip())
    confirmation = _build_confirmation(existing) if existing else None
    return await _show_form(
        context, context.form, existing=existing, confirmation=confirmation, is_correction=False
    )


async def submit_new_case(context: PageContext) -> Response:
    """Assess the submitted case. An existing `case_id` requires the `same_case` confirmation."""
    context.form.pop(_DUPLICATE_FLAG, None)
    try:
        request, field_errors = await _parse_case_form(context, context.form)
        existing = (
            None
            if "case_id" in field_errors
            else await fetch_latest_assessment(context, request.case_id)
        )
        if existing:
            context.form[_DUPLICATE_FLAG] = "yes"
            request = request.model_copy(update={"if_revision": existing.revision})
        if existing and context.form.get("same_case") != _build_confirmation(existing):
            if not field_errors and await _is_resubmission(context, request, existing):
                return redirect_to(context.build_program_url(f"/assessments/{existing.id}"))
            field_errors = {"case_id": _(_DUPLICATE_CASE_MESSAGE)} | field_errors
        return await _submit_assessment(
            context, request, field_errors, is_correction=bool(existing)
        )
    except (InvalidInput, Conflict, Forbidden) as error:
        field_errors = forms.build_field_errors(error, context.form)
        return await context.reject_form(
            show_new_case_form, context.build_program_url("/new"), field_errors, error.status
        )


async def show_correction_form(context: PageContext) -> Response:
    """Render the case form, prefilled with the case's current features and groups."""
    existing = await fetch_requested_assessment(context)
    if existing.status not in OPEN_STATUSES:
        # Going back after a correction requests the replaced assessment's form.
        existing = await fetch_current_assessment(context, existing.id) or existing
    recorded_values = feature_forms.serialize_facts(await fetch_facts(context, existing.id))
    return await _show_form(
        context, context.form or recorded_values, existing=existing, is_correction=True
    )


async def submit_correction(context: PageContext) -> Response:
    """Assess the case again. Its decision stays in force until a new one is recorded."""
    existing = await fetch_requested_assessment(context)
    ownership = {"counselor": existing.counselor or "", "office": existing.office or ""}
    if context.authorize(Action.ASSESS).office:
        del ownership["office"]
    try:
        request, field_errors = await _parse_case_form(
            context, {**context.form, **ownership, "case_id": existing.case_id}
        )
        # Parsing trims `case_id`, but a stored id may have surrounding spaces.
        return await _submit_assessment(
            context,
            request.model_copy(update={"case_id": existing.case_id}),
            field_errors,
            is_correction=True,
        )
    except (InvalidInput, Conflict, Forbidden) as error:
        field_errors = forms.build_field_errors(error, context.form)
        if isinstance(error, CaseChanged):
            # Sending the stale details again would undo the change.
            context.form = {}
        form_url = context.request.scope["path"]
        return await context.reject_form(show_correction_form, form_url, field_errors, error.status)


async def _parse_case_form(
    context: PageContext, form: Mapping[str, str]
) -> tuple[AssessmentRequest, dict[str, str]]:
    """Return the assessment request in `form`, and every validation error by field name."""
    assert context.state
    program, caller = context.state.program, context.authorize(Action.ASSESS)
    await context.server.ensure_program_loaded(context.program_name)
    request, field_errors = feature_forms.parse_new_case(form, program)
    needs_office = request.counselor and program.assigns_arms_by_office and not caller.office
    if needs_office and request.office is None:
        field_errors = {"office": forms.describe_missing_field("office")} | field_errors
        request = request.model_copy(update={"counselor": None})
    if field_errors:
        # Building the write commits nothing, and finds the errors that depend on the model.
        try:
            assessments.assess_case(context.decisions, caller, context.program_name, request)
        except InvalidInput as error:
            field_errors = forms.build_field_errors(error, form) | field_errors
    return request, field_errors


async def _submit_assessment(
    context: PageContext,
    request: AssessmentRequest,
    field_errors: dict[str, str],
    *,
    is_correction: bool,
) -> Response:
    """Commit the assessment and redirect to it, or raise FormErrors if there are `field_errors`."""
    if field_errors:
        raise forms.FormErrors(field_errors)
    created = await context.commit(
        Action.ASSESS,
        assessments.assess_case,
        request,
        context.build_idempotency_key(request),
        is_correction=is_correction,
    )
    return redirect_to(context.build_program_url(f"/assessments/{created.id}"))


def _build_confirmation(existing: Assessment) -> str:
    """Return the value of `same_case` that confirms this case, in the state that was shown."""
    return f"{existing.id}/{existing.revision}"


async def _is_resubmission(
    context: PageContext, request: AssessmentRequest, existing: Assessment
) -> bool:
    """Return whether `request` only repeats `existing`, as when a form is sent twice."""
    if existing.withdrawal:
        return False
    facts = await fetch_facts(context, existing.id)
    groups = (request.groups or {}).items()
    return request.features == facts.features and groups <= facts.groups.items()


async def _show_form(context: PageContext, form: Mapping[str, str], **values: Any) -> Response:
    """Render the case form with `form` as its values, and the known offices, names and groups."""
    assert context.state
    caller = context.authorize(Action.ASSESS)
    is_counselor = caller.role == Role.COUNSELOR
    decisions, program = context.decisions, context.program_name
    counselors = []
    if not is_counselor:
        counselors = await asyncio.to_thread(list_known_names, decisions, program, "counselor")
    return context.render_page(
        "new",
        form_values=form,
        is_counselor=is_counselor,
        office=caller.office,
        needs_office=context.state.program.assigns_arms_by_office,
        offices=await asyncio.to_thread(list_known_names, decisions, program, "office"),
        counselors=counselors,
        groups=await asyncio.to_thread(list_known_group_values, decisions, program),
        **values,
    )


ROUTES = [
    build_route("GET", f"{PROGRAM_PATH}/new", show_new_case_form, Action.ASSESS),
    build_route("POST", f"{PROGRAM_PATH}/new", submit_new_case, Action.ASSESS),
    build_route(
        "GET", f"{PROGRAM_PATH}/assessments/{{id}}/correct", show_correction_form, Action.ASSESS
    ),
    build_route(
        "POST", f"{PROGRAM_PATH}/assessments/{{id}}/correct", submit_correction, Action.ASSESS
    ),
]
