"""The optional counselor questionnaire, on its own page so that it never delays a decision."""

from typing import Any

from starlette.responses import Response

from finalsay.auth.roles import Action, Role
from finalsay.console import forms
from finalsay.console.context import PROGRAM_PATH, PageContext, build_route, redirect_to
from finalsay.errors import Conflict, Forbidden, InvalidInput
from finalsay.i18n import N_
from finalsay.i18n import gettext as _
from finalsay.schemas.surveys import SurveyAnswer, SurveyStatus
from finalsay.staff.survey import get_survey_status, record_answer

_CHOICES: dict[str, dict[str, Any]] = {
    "trust": {"yes": True, "no": False},
    "confidence": {str(rating): rating for rating in range(1, 6)},
}


async def is_survey_due(context: PageContext) -> bool:
    """Return whether to offer the questionnaire to the signed-in user."""
    assert context.state
    return bool(
        context.state.program.survey
        and _is_counselor(context)
        and (await _fetch_survey_status(context)).due
    )


async def show_questionnaire(context: PageContext) -> Response:
    status = await _fetch_survey_status(context)
    return context.render_page(
        "questionnaire", survey=status, is_submitted=context.query.get("sent")
    )


async def submit_answer(context: PageContext) -> Response:
    """Record the submitted answers, or an empty answer if the counselor skipped them."""
    caller = context.authorize(Action.ANSWER_SURVEY)
    _require_counselor(context)
    try:
        survey_answer = SurveyAnswer() if "skip" in context.form else _parse_answer(context.form)
        write = await context.run_query(
            Action.ANSWER_SURVEY,
            record_answer,
            caller.name,
            survey_answer,
            context.build_idempotency_key(survey_answer),
        )
        await context.server.commits.write(write)
    except (InvalidInput, Conflict) as error:
        field_errors = forms.build_field_errors(error, context.form)
        return await context.reject_form(
            show_questionnaire, context.build_program_url("/survey"), field_errors, error.status
        )
    return redirect_to(
        context.build_program_url("/survey", sent="yes")
        if survey_answer.model_fields_set
        else context.build_program_url("/open")
    )


def _is_counselor(context: PageContext) -> bool:
    return context.identity is not None and Role.COUNSELOR in context.identity.roles


def _require_counselor(context: PageContext) -> None:
    if not _is_counselor(context):
        raise Forbidden(N_("These questions are for counselors, who each answer for themselves."))


async def _fetch_survey_status(context: PageContext) -> SurveyStatus:
    _require_counselor(context)
    caller = context.authorize(Action.ANSWER_SURVEY)
    return await context.run_query(Action.ANSWER_SURVEY, get_survey_status, caller.name)


def _parse_answer(form: dict[str, str]) -> SurveyAnswer:
    """Parse the questionnaire form, converting percentages to fractions."""
    values: dict[str, Any] = {}
    field_errors = {}
    for name in ("own_accuracy", "changed"):
        if text := form.get(name, "").strip().removesuffix("%").strip():
            # Integers only, since 0.8 could mean either 80% or 0.8%.
            if text.isascii() and text.isdigit() and len(text) <= 3 and int(text) <= 100:
                values[name] = int(text) / 100
            else:
                field_errors[name] = _("Enter a whole number from 0 to 100, or leave it empty.")
    if field_errors:
        raise forms.FormErrors(field_errors)
    values |= {
        name: choices[form[name]] for name, choices in _CHOICES.items() if form.get(name) in choices
    }
    return SurveyAnswer(**values)


ROUTES = [
    build_route("GET", f"{PROGRAM_PATH}/survey", show_questionnaire, Action.ANSWER_SURVEY),
    build_route("POST", f"{PROGRAM_PATH}/survey", submit_answer, Action.ANSWER_SURVEY),
]
