"""Translate API parameter names to command-line option names."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from finalsay.errors import InvalidInput
lazy from finalsay.schemas.parameters import format_error


@contextmanager
def name_options_in_errors(parameters: Iterable[str]) -> Iterator[None]:
    """Re-raise `InvalidInput` with `parameters` named as command-line options."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(
            format_error(error, {name: to_option_name(name) for name in parameters})
        ) from None


def to_option_name(name: str) -> str:
    return f"--{name.replace('_', '-')}"
