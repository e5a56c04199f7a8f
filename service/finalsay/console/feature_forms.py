"""Convert between the case form's fields and a case's features and groups."""

from collections.abc import Mapping
from typing import Any

from finalsay.console.error_messages import TranslatedError, describe_error
from finalsay.console.formatting import (
    describe_valid_numbers,
    format_group_label,
)
from finalsay.console.forms import FormErrors, read_text, read_texts, validate_form
from finalsay.errors import InvalidInput
from finalsay.i18n import gettext as _
from finalsay.i18n.formats import format_number, localize_decimal, parse_number
from finalsay.program import FeatureValue, Program
from finalsay.program.features import Feature, FeatureValidator, parse_category_code
from finalsay.program.formatting import format_feature_label
from finalsay.schemas.assessments import (
    AssessmentRequest,
)
from finalsay.schemas.cases import Facts

_BOOLEANS = {"yes": True, "no": False}


def parse_new_case(
    form: Mapping[str, str], program: Program
) -> tuple[AssessmentRequest, dict[str, str]]:
    """Return the assessment request and its errors by field name.

    An invalid value is replaced by a placeholder, so that the rest can still be validated.
    """
    values: dict[str, Any] = read_texts(form, "case_id", "counselor", "office", "if_revision")
    field_errors: dict[str, str] = {}
    try:
        validate_form(AssessmentRequest, values | {"features": {}})
    except FormErrors as error:
        field_errors = error.by_field
        values = {"case_id": "-"} | {
            name: values[name] for name in values if name not in field_errors
        }
    features, groups = {}, {}
    for name, feature in program.features.items():
        try:
            features[name] = _parse_feature(form.get(f"features.{name}", ""), name, program)
        except InvalidInput as error:
            field_errors[f"features.{name}"] = describe_error(error)
            features[name] = _choose_placeholder(feature)
    for name in program.groups:
        if name not in program.features:
            text = read_text(form, f"groups.{name}")
            try:
                groups[name] = (
                    parse_category_code(format_group_label(name, program), text) if text else None
                )
            except InvalidInput as error:
                field_errors[f"groups.{name}"] = describe_error(error)
    return AssessmentRequest(**values, features=features, groups=groups), field_errors


def serialize_facts(facts: Facts) -> dict[str, str]:
    """Return the recorded features and groups as the form values that `parse_new_case` reads."""
    form = {f"groups.{name}": value for name, value in facts.groups.items() if value}
    for name, value in facts.features.items():
        if isinstance(value, bool):
            form[f"features.{name}"] = "yes" if value else "no"
        elif isinstance(value, float):
            is_exact = parse_number(text := format_number(value)) == value
            form[f"features.{name}"] = text if is_exact else localize_decimal(str(value))
        elif value is not None:
            form[f"features.{name}"] = str(value)
    return form


def _parse_feature(text: str, name: str, program: Program) -> FeatureValue:
    """Parse and validate the value of feature `name`. Blank `text` is a missing value."""
    feature, label = program.features[name], format_feature_label(name, program)
    if not feature.values:
        text = text.strip()
    if not text:
        return None
    if feature.type == "number":
        return _parse_number(text, feature, label)
    if feature.type == "boolean":
        if text not in _BOOLEANS:
            raise TranslatedError(_("{label} must be true or false.").format(label=label))
        return _BOOLEANS[text]
    return parse_category_code(label, text, feature.values)


def _parse_number(text: str, feature: Feature, label: str) -> FeatureValue:
    """Parse `text` as a value of the numeric `feature`. Errors refer to it by `label`."""
    number = parse_number(text)
    if number is None:
        if format_number(0.5) == "0.5":
            message = _("{label} must be a number, such as 1500 or 2.5, with no commas.")
        else:
            message = _(
                "{label} must be a number, such as 1200 or 1200,50. Use a comma for decimals."
            )
        raise TranslatedError(message.format(label=label))
    value = int(number) if number.is_integer() else number
    try:
        return FeatureValidator({label: feature})({label: value})[label]
    except InvalidInput:
        valid_range = describe_valid_numbers(feature) or _(
            "a finite number from {minimum} to {maximum}"
        ).format(
            minimum=format_number(feature.lower_bound), maximum=format_number(feature.upper_bound)
        )
        message = _("{label} must be {range}.").format(label=label, range=valid_range)
        raise TranslatedError(message) from None


def _choose_placeholder(feature: Feature) -> FeatureValue:
    """Return a valid value for `feature`, to substitute for an invalid one."""
    if feature.type == "number":
        return min(max(0, feature.lower_bound), feature.upper_bound)
    return feature.type == "boolean" or next(iter(feature.values or "-"))
