"""Validate the names of time zones."""

from functools import cache
from typing import Annotated
from zoneinfo import available_timezones

from pydantic import AfterValidator

from finalsay.errors import format_suggestion


@cache
def _list_timezones() -> set[str]:
    # "localtime" differs between servers, and Polars knows neither of these names.
    return available_timezones() - {"localtime", "Factory"}


def validate_timezone(name: str) -> str:
    """Return `name`, raising `ValueError` unless it is an IANA time zone."""
    if name != "UTC" and name not in _list_timezones():
        hint = format_suggestion(name, _list_timezones()) or " Give one such as Europe/Vienna."
        raise ValueError(f"'{name[:60]}' is not a time zone.{hint}")
    return name


TimezoneName = Annotated[str, AfterValidator(validate_timezone)]
