"""The lists of open, unassigned and decided cases, dissents and appeals."""

import asyncio
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

from finalsay.auth.roles import Action
from finalsay.cases import appeals, assessment_reads, assignments, worklists
from finalsay.console import forms
from finalsay.console.context import PROGRAM_PATH, PageContext, build_route, redirect_to
from finalsay.errors import CaseTaken, Conflict, Forbidden, InvalidInput
from finalsay.i18n import gettext as _
from finalsay.schemas.assessments import Assessment, AssessmentPage, AssessmentQuery
from finalsay.schemas.cases import AppealQuery, AssignmentRequest

PAGE_SIZE = 50
MAX_DISSENT_COUNT = 200


async def show_open_cases(context: PageContext) -> Response:
    unassigned = await fetch_assessment_page(context, status="unassigned")
    return await _show_list(context, "open", unassigned=unassigned)


async def show_unassigned_cases(context: PageContext) -> Response:
    return await _show_list(context, "unassigned")


async def show_decided_cases(context: PageContext) -> Response:
    return await _show_list(context, "decided")


async def redirect_to_next_case(context: PageContext) -> Response:
    """Redirect to the oldest open case that needs no supervisor, or else to the open cases."""
    open_page = await fetch_assessment_page(
        context, status="open", counselor=context.query.get("counselor")
    )
    decidable = [
        item
        for item in open_page.items
        if not (item.pending_dissents or item.pending_approval or item.escalated)
    ]
    return redirect_to(
        context.build_program_url(f"/assessments/{decidable[0].id}" if decidable else "/open")
    )


async def claim_case(context: PageContext) -> Response:
    """Assign an unassigned case to the signed-in counselor, and redirect to it."""
    request = AssignmentRequest()
    try:
        case_id = forms.parse_case_id(context.form) or ""
        idempotency_key = context.build_idempotency_key(request, case_id)
        assessment = await context.commit(
            Action.ASSIGN, assignments.assign_case, case_id, request, idempotency_key
        )
    except (InvalidInput, Conflict, Forbidden) as error:
        field_errors = forms.build_field_errors(error, context.form)
        if isinstance(error, CaseTaken):
            field_errors = {"": _("Someone else has taken that case. Choose another.")}
        return await context.reject_form(
            show_unassigned_cases,
            context.build_program_url("/unassigned"),
            field_errors,
            error.status,
        )
    return redirect_to(context.build_program_url(f"/assessments/{assessment.id}"))


async def show_dissents(context: PageContext) -> Response:
    """Render the open cases whose dissents have waited longest."""
    assessments = await context.run_query(
        Action.REVIEW_DISSENTS, assessment_reads.list_open_dissents, MAX_DISSENT_COUNT + 1
    )
    state = await asyncio.to_thread(context.decisions.registry.load_state, context.program_name)
    has_more = len(assessments) > MAX_DISSENT_COUNT
    return context.render_page(
        "dissents",
        assessments=assessments[:MAX_DISSENT_COUNT],
        has_more=has_more,
        versions=state.versions,
    )


async def show_open_appeals(context: PageContext) -> Response:
    query = forms.validate_form(AppealQuery, {**context.query, "limit": PAGE_SIZE})
    return context.render_page(
        "appeals",
        page=await context.run_query(Action.READ_APPEALS, appeals.list_open_appeals, query),
    )


async def fetch_assessment_page(context: PageContext, /, **filters: Any) -> AssessmentPage:
    """Return one page of assessments without advice, so that no advice is recorded as shown."""
    return await context.run_query(
        Action.READ_ASSESSMENTS, assessment_reads.list_assessments, _parse_list_query(filters)
    )


async def search_cases(context: PageContext, /, **filters: Any) -> AssessmentPage:
    """Return one page of the cases whose id contains the `case_id` filter."""
    return await context.run_query(
        Action.DECIDE, worklists.search_cases, _parse_list_query(filters)
    )


def _parse_list_query(filters: Mapping[str, Any]) -> AssessmentQuery:
    return forms.validate_form(AssessmentQuery, {**filters, "advice": False, "limit": PAGE_SIZE})


async def fetch_latest_assessment(context: PageContext, case_id: str) -> Assessment | None:
    """Return the case's newest visible assessment, preferring open to decided to withdrawn."""
    for status in ("open", "unassigned", "decided", "withdrawn"):
        page = await fetch_assessment_page(context, case_id=case_id, status=status, order="newest")
        if page.items:
            return page.items[0]
    return None


async def _show_list(context: PageContext, status: str, **values: Any) -> Response:
    """Render one page of the assessments with `status`, or the results of a search."""
    if case_id := forms.parse_case_id(context.query):
        page = await search_cases(context, **{**context.query, "case_id": case_id})
    elif status == "decided":
        query = _parse_list_query(context.query)
        page = await context.run_query(Action.DECIDE, worklists.list_decided_cases, query)
    else:
        filters = {**context.query, "status": status, "case_id": None}
        page = await fetch_assessment_page(context, **filters)
    return context.render_page(
        "cases", list_status=status, page=page, searched_case_id=case_id, **values
    )


ROUTES = [
    build_route("GET", f"{PROGRAM_PATH}/open", show_open_cases, Action.DECIDE),
    build_route("GET", f"{PROGRAM_PATH}/unassigned", show_unassigned_cases, Action.ASSIGN),
    build_route("POST", f"{PROGRAM_PATH}/unassigned", claim_case, Action.ASSIGN),
    build_route("GET", f"{PROGRAM_PATH}/decided", show_decided_cases, Action.DECIDE),
    build_route("GET", f"{PROGRAM_PATH}/next", redirect_to_next_case, Action.DECIDE),
    build_route("GET", f"{PROGRAM_PATH}/dissents", show_dissents, Action.REVIEW_DISSENTS),
    build_route("GET", f"{PROGRAM_PATH}/appeals", show_open_appeals, Action.READ_APPEALS),
]
