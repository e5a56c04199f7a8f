"""Errors that name request parameters, so that each interface can use its own names for them."""

from collections.abc import Mapping
from dataclasses import dataclass
from string.templatelib import Template

from finalsay.errors import InvalidInput


@dataclass(frozen=True)
class Parameter:
    """A reference to a request parameter in an error message, by its name in the API."""

    name: str

    def __str__(self) -> str:
        return self.name


class InvalidParameter(InvalidInput, ValueError):
    """Invalid input whose message refers to parameters.

    The message is a template string such as `t"{Parameter('l')} must be below {Parameter('k')}"`.
    The class is also a `ValueError`, so that a Pydantic validator can raise it.
    """

    def __init__(self, message: Template | str, field: str | None = None) -> None:
        self.template = Template(message) if isinstance(message, str) else message
        super().__init__(self.format_message({}), field)

    def format_message(self, labels: Mapping[str, str]) -> str:
        """Return the message, with each parameter named by its entry in `labels` if it has one."""
        parts = []
        for part in self.template:
            if isinstance(part, str):
                parts.append(part)
            elif isinstance(part.value, Parameter):
                parts.append(labels.get(part.value.name, part.value.name))
            else:
                parts.append(format(part.value, part.format_spec))
        return "".join(parts)


def format_error(error: InvalidInput, labels: Mapping[str, str]) -> str:
    """Return the error's message, using `labels` such as form labels or options for parameters."""
    return error.format_message(labels) if isinstance(error, InvalidParameter) else error.message
