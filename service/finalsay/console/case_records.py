"""The case history page, with the notice of decision and the appeal forms."""

import asyncio
from collections.abc import Callable
from functools import partial

from pydantic import BaseModel
from starlette.responses import Response

from finalsay.auth.roles import Action
from finalsay.cases import appeals
from finalsay.console import forms
from finalsay.console.case_lists import search_cases
from finalsay.console.context import PROGRAM_PATH, PageContext, build_route, redirect_to
from finalsay.errors import Conflict, Forbidden, InvalidInput, NotFound
from finalsay.i18n import gettext as _
from finalsay.i18n.translation import Translator
from finalsay.ledger.store import Write
from finalsay.notices.reading import load_notice_translator, read_case_with_notice, read_notice
from finalsay.schemas.cases import Appeal, AppealRequest


async def show_case(context: PageContext) -> Response:
    """Render a case's history and notice, or the search form. The read is logged."""
    case_id = forms.parse_case_id(context.query)
    if case_id is None:
        return context.render_page("find_case", matches=[])
    try:
        case_record, notice = await context.commit(
            Action.READ_CASE, read_case_with_notice, case_id, _load_notice_translator(context)
        )
    except NotFound as error:
        field_errors = {"case_id": _("No case has this reference. It may be mistyped, or erased.")}
        matches = []
        if context.can_perform(Action.DECIDE):
            matches = (await search_cases(context, case_id=case_id)).items
        return context.render_page(
            "find_case", error.status, field_errors=field_errors, matches=matches
        )
    state = await asyncio.to_thread(context.decisions.registry.load_state, context.program_name)
    return context.render_page("case", case=case_record, versions=state.versions, notice=notice)


async def show_notice(context: PageContext) -> Response:
    """Render a case's notice alone, which the case's counselor may also read."""
    case_id = forms.parse_case_id(context.query) or ""
    notice = await context.commit(
        Action.READ_NOTICE, read_notice, case_id, _load_notice_translator(context)
    )
    return context.render_page("notice", notice=notice)


async def submit_appeal(context: PageContext) -> Response:
    parse_request = partial(forms.parse_text_form, AppealRequest, context.form, "grounds")
    return await _submit_case_form(context, Action.APPEAL, appeals.open_appeal, parse_request)


async def submit_ruling(context: PageContext) -> Response:
    assert context.state
    parse_request = partial(forms.parse_ruling, context.form, context.state.program)
    return await _submit_case_form(context, Action.RULE, appeals.rule_on_appeal, parse_request)


def _load_notice_translator(context: PageContext) -> Translator:
    """Return the translator of the `language` parameter, whatever the screen's language is."""
    assert context.state
    directory = context.server.service.settings.catalog_directory
    return load_notice_translator(context.state.program, context.query.get("language"), directory)


async def _submit_case_form(
    context: PageContext,
    action: Action,
    use_case: Callable[..., Write[Appeal]],
    parse_request: Callable[[], BaseModel],
) -> Response:
    """Commit `use_case` with the parsed request, and redirect to the case."""
    case_id = forms.parse_case_id(context.query) or ""
    case_url = context.build_program_url("/case", case_id=case_id)
    try:
        request = parse_request()
        idempotency_key = context.build_idempotency_key(request, case_id)
        await context.commit(action, use_case, case_id, request, idempotency_key)
    except (InvalidInput, Conflict, Forbidden) as error:
        field_errors = forms.build_field_errors(error, context.form)
        return await context.reject_form(show_case, case_url, field_errors, error.status)
    return redirect_to(case_url)


ROUTES = [
    build_route("GET", f"{PROGRAM_PATH}/case", show_case, Action.READ_CASE),
    build_route("GET", f"{PROGRAM_PATH}/notice", show_notice, Action.READ_NOTICE),
    build_route("POST", f"{PROGRAM_PATH}/case/appeal", submit_appeal, Action.APPEAL),
    build_route("POST", f"{PROGRAM_PATH}/case/ruling", submit_ruling, Action.RULE),
]
