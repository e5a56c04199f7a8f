"""Format counts, lists and validation errors for English messages."""

from collections.abc import Iterable, Mapping
from typing import Any


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun` with a regular plural, such as "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(names: Iterable[object], max_count: int = 5) -> str:
    """Join `names` as "a, b and c", or as "a, b and 7 more" beyond `max_count`."""
    items = [str(name) for name in names]
    if len(items) > max_count:
        items[max_count:] = [f"{len(items) - max_count:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def get_validation_message(error_details: Mapping[str, Any]) -> str:
    """Return a Pydantic error's message without its "Value error" prefix."""
    return str(error_details["msg"]).removeprefix("Value error, ")


def capitalize_first(text: str) -> str:
    """Uppercase the first character and, unlike `str.capitalize`, leave the rest unchanged."""
    return text[:1].upper() + text[1:]


def humanize_code(code: str) -> str:
    """Return a code as a label, such as "New information" for "new_information"."""
    return capitalize_first(code).replace("_", " ")
