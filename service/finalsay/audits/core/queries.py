"""Parse the parameters of an audit, as typed in a form or on the command line."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from finalsay.errors import InvalidInput, format_suggestion
from finalsay.schemas.audits.common import Filters
from finalsay.schemas.parameters import InvalidParameter, Parameter

_REQUIREMENTS = {
    "bool_parsing": "must be true or false",
    "finite_number": "must be a finite number",
    "float_parsing": "must be a valid number",
    "greater_than": "must be greater than {gt}",
    "greater_than_equal": "must be greater than or equal to {ge}",
    "int_from_float": "must be a valid integer",
    "int_parsing": "must be a valid integer",
    "less_than": "must be less than {lt}",
    "less_than_equal": "must be less than or equal to {le}",
    "literal_error": "must be {expected}",
    "string_too_long": "must have at most {max_length:,} characters",
    "string_too_short": "must not be empty",
    "value_error": "{error}",
}
"""What follows a parameter's name in an error message, by Pydantic error type."""


def parse_query[Query: Filters](
    query_type: type[Query], parameters: Mapping[str, Any], subject: str = "this page"
) -> Query:
    """Validate `parameters`, ignoring those whose value is None.

    Args:
        subject: What takes the parameters, for the message about an unknown one.

    Raises:
        InvalidInput: For the first invalid parameter or combination of parameters.
    """
    provided = {name: value for name, value in parameters.items() if value is not None}
    try:
        return query_type.model_validate(provided)
    except ValidationError as error:
        raise _convert_error(error.errors()[0], query_type, subject) from None


def parse_name_list(text: str, valid_names: Collection[str]) -> list[str]:
    """Split a comma-separated list whose names may themselves contain commas.

    At each position the longest of `valid_names` is taken. Text that matches none is returned
    up to the next comma, for the caller to reject.
    """
    tokens, names = text.split(","), []
    max_token_count = 1 + max((name.count(",") for name in valid_names), default=0)
    start = 0
    while start < len(tokens):
        for end in range(min(start + max_token_count, len(tokens)), start, -1):
            if (name := ",".join(tokens[start:end]).strip()) in valid_names:
                break
        names.append(name)
        start = end
    return names


def _convert_error(details: ErrorDetails, query_type: type[Filters], subject: str) -> InvalidInput:
    """Convert one Pydantic error to an error that refers to its parameters."""
    context = details.get("ctx", {})
    if not details["loc"]:
        cause = context.get("error")
        template = cause.template if isinstance(cause, InvalidParameter) else t"{cause}"
        return InvalidParameter(template + t".")
    name = str(details["loc"][0])[:200]
    if details["type"] == "extra_forbidden":
        valid_names = [field.alias or key for key, field in query_type.model_fields.items()]
        hint = format_suggestion(name, valid_names)
        return InvalidParameter(t"{Parameter(name)}: {subject} has no such parameter.{hint}", name)
    if requirement := _REQUIREMENTS.get(details["type"]):
        limits = {key: _simplify_number(value) for key, value in context.items()}
        return InvalidParameter(t"{Parameter(name)} {requirement.format_map(limits)}.", name)
    return InvalidParameter(t"{Parameter(name)}: {details['msg']}.", name)


def _simplify_number(value: object) -> object:
    """Return a whole float as an int, so that a limit is shown as 0 and not as 0.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
