"""Parse submitted forms into request models, collecting the errors by field name."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from finalsay import errors
from finalsay.console.error_messages import TranslatedError, describe_error
from finalsay.errors import FinalsayError, InvalidInput
from finalsay.i18n import N_, ngettext
from finalsay.i18n import gettext as _
from finalsay.i18n.formats import parse_number
from finalsay.i18n.translation import is_english
from finalsay.program import Program
from finalsay.schemas.assessments import (
    Assessment,
    DecisionRequest,
    InitialRequest,
)
from finalsay.schemas.cases import RulingRequest
from finalsay.schemas.fields import Text
from finalsay.scoring.input_checks import TooManyBlankInputs
from finalsay.text import get_validation_message, humanize_code

_REQUIRED_MESSAGES = {
    "case_id": N_("Enter the case reference."),
    "counselor": N_("Choose the counselor."),
    "office": N_("Choose the office."),
    "level": N_("Choose a level."),
    "confidence": N_("Choose how sure you are."),
    "reason": N_("Choose a reason, since your level differs from the model's."),
    "note": N_("Write a note that says why."),
    "correction": N_("Say why you replace the decision."),
    "public_reason": N_("Give the reason for the denial, which the person will read."),
    "grounds": N_("Enter the grounds of the appeal."),
}
_FIELD_LABELS = {
    "case_id": N_("Case reference"),
    "counselor": N_("Counselor"),
    "office": N_("Office"),
    "level": N_("Level"),
    "confidence": N_("Confidence"),
    "reason": N_("Reason"),
    "note": N_("Note"),
    "correction": N_("Correction"),
    "public_reason": N_("Reason for the notice"),
    "grounds": N_("Grounds"),
}
_ALREADY_DECIDED_MESSAGE = N_(
    "This case was decided since you opened the page. Your form was not recorded."
)
_CHANGED_MESSAGE = N_(
    "This case has changed since you opened the page. Your form was not recorded."
)
# Caseworker wording for errors whose own messages are written for API clients.
_MESSAGES_BY_ERROR_TYPE: dict[type[FinalsayError], str] = {
    errors.IdempotencyKeyReused: N_(
        "This form was sent before, with other answers. Check it, and send it again."
    ),
    errors.AlreadyDecided: _ALREADY_DECIDED_MESSAGE,
    errors.CaseAlreadyDecided: _ALREADY_DECIDED_MESSAGE,
    errors.Superseded: _CHANGED_MESSAGE,
    errors.CaseChanged: _CHANGED_MESSAGE,
    errors.Withdrawn: N_("This case was withdrawn. Your form was not recorded."),
    errors.InitialRequired: N_("A first judgement must come before the decision."),
    errors.InitialAlreadyLogged: N_(
        "A first judgement is already on record. It cannot be changed."
    ),
    errors.JustChanged: N_("The program has just changed. Send the form again."),
}


class FormErrors(TranslatedError):
    """Every validation error of a form, by field name."""

    def __init__(self, by_field: dict[str, str]) -> None:
        super().__init__(" ".join(by_field.values()), next(iter(by_field)))
        self.by_field = by_field


class _CaseReference(BaseModel):
    case_id: Text


def describe_missing_field(name: str) -> str:
    return _(_REQUIRED_MESSAGES[name])


def build_field_errors(error: FinalsayError, form: Mapping[str, str]) -> dict[str, str]:
    """Return a use case's `error` as messages by form field name."""
    if isinstance(error, FormErrors):
        return error.by_field
    if message := _MESSAGES_BY_ERROR_TYPE.get(type(error)):
        return {"": _(message)}
    name = error.field or ""
    if isinstance(error, TooManyBlankInputs):
        message = _("Too many details are blank for a score. Fill in at least {count} more.")
        return {name: message.format(count=error.shortfall)}
    if isinstance(error, InvalidInput) and name in _REQUIRED_MESSAGES and not read_text(form, name):
        return {name: describe_missing_field(name)}
    return {name: describe_error(error)}


def parse_case_id(form: Mapping[str, str]) -> str | None:
    """Return the form's `case_id`, or None if it is blank.

    The use cases trim spaces. Pasted tabs and line breaks are trimmed here.
    """
    case_id = form.get("case_id", "")
    if not case_id.strip():
        return None
    return validate_form(
        _CaseReference, {"case_id": case_id if case_id.isprintable() else case_id.strip()}
    ).case_id


def parse_initial_judgement(form: Mapping[str, str]) -> InitialRequest:
    return validate_form(InitialRequest, *_parse_judgement_fields(form))


def parse_decision(
    form: Mapping[str, str], assessment: Assessment, program: Program
) -> DecisionRequest:
    """Parse a decision, reporting at once every missing field that the use case requires."""
    values, field_errors = _parse_judgement_fields(form)
    values |= read_texts(form, "reason", "note", "correction", "public_reason")
    values["dissent_only"] = dissent_only = "dissent_only" in form
    level = values.get("level")
    is_override = assessment.advice is not None and level not in (None, assessment.advice.level)
    is_denial = level in program.levels and not program.is_grant(str(level))
    is_advised_denial = assessment.advice is not None and not assessment.advice.grant
    # A stale form is refused for being stale, not for lacking a field that it never had.
    is_current = values.get("if_revision") == assessment.revision
    replaces_decision = is_current and assessment.in_force is not None
    required = {
        "public_reason": is_denial and not is_advised_denial and not dissent_only,
        "reason": bool(program.reasons) and is_override and not dissent_only,
        "note": form.get("form") == "dissent" and not dissent_only,
        "correction": replaces_decision and (assessment.decision is not None or not dissent_only),
    }
    field_errors |= {
        name: describe_missing_field(name)
        for name in required
        if required[name] and name not in values
    }
    return validate_form(DecisionRequest, values, field_errors)


def parse_ruling(form: Mapping[str, str], program: Program) -> RulingRequest:
    """Parse a ruling. One that denies requires a `public_reason`."""
    values, field_errors = read_texts(form, "level", "note", "public_reason", "if_revision"), {}
    is_denial = values.get("level") in program.levels and not program.is_grant(values["level"])
    if is_denial and "public_reason" not in values:
        field_errors["public_reason"] = describe_missing_field("public_reason")
    return validate_form(RulingRequest, values, field_errors)


def parse_text_form[M: BaseModel](model_type: type[M], form: Mapping[str, str], *names: str) -> M:
    """Parse the text fields `names`. The first is required even if `model_type` has a default."""
    values = read_texts(form, *names, "if_revision")
    return validate_form(
        model_type,
        values,
        {} if names[0] in values else {names[0]: describe_missing_field(names[0])},
    )


def validate_form[M: BaseModel](
    model_type: type[M], values: Mapping[str, Any], field_errors: dict[str, str] | None = None
) -> M:
    """Validate `values` as `model_type`, or raise FormErrors that includes `field_errors`."""
    validation_errors = {}
    try:
        request = model_type.model_validate(values)
    except ValidationError as error:
        for detail in error.errors():
            name = str(detail["loc"][0])[:200]
            validation_errors[name] = _describe_validation_error(name, detail)
    if validation_errors or field_errors:
        raise FormErrors(validation_errors | (field_errors or {}))
    return request


def _describe_validation_error(name: str, detail: ErrorDetails) -> str:
    """Return the caseworker's message for a Pydantic error on the field `name`."""
    label = _(_FIELD_LABELS[name]) if name in _FIELD_LABELS else humanize_code(name)
    match detail["type"]:
        case "missing":
            return describe_missing_field(name)
        case "string_pattern_mismatch":
            return _("{label} cannot hold control characters.").format(label=label)
        case "string_too_long":
            count = detail["ctx"]["max_length"]
            return ngettext(
                "{label}: it should have at most {count} character.",
                "{label}: it should have at most {count} characters.",
                count,
            ).format(label=label, count=count)
        case "string_too_short":
            count = detail["ctx"]["min_length"]
            return ngettext(
                "{label}: it should have at least {count} character.",
                "{label}: it should have at least {count} characters.",
                count,
            ).format(label=label, count=count)
    if is_english():
        return f"{label}: {get_validation_message(detail)}."
    return _("{label}: this value is not accepted.").format(label=label)


def read_text(form: Mapping[str, str], name: str) -> str:
    """Return the trimmed field `name`. A select's free-text field `other.NAME` takes precedence."""
    text = form.get(f"other.{name}", "").strip() or form.get(name, "")
    return text.replace("\r\n", "\n").strip()


def read_texts(form: Mapping[str, str], *names: str) -> dict[str, Any]:
    """Return the trimmed fields `names`, without those that are blank."""
    return {name: text for name in names if (text := read_text(form, name))}


def _parse_judgement_fields(form: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the level, confidence and probability in `form`, and their errors."""
    values: dict[str, Any] = {"level": form["level"]} if form.get("level") else {}
    values |= read_texts(form, "if_revision")
    field_errors = {}
    if confidence := form.get("confidence"):
        values["confidence"] = int(confidence) if re.fullmatch("[0-9]", confidence) else confidence
    if percent := form.get("probability", "").strip().removesuffix("%").strip():
        number = parse_number(percent)
        if number is not None and 0 <= number <= 100:
            values["probability"] = round(number / 100, 10)
        else:
            field_errors["probability"] = _("Your estimate must be a number from 0 to 100.")
    return values, field_errors
