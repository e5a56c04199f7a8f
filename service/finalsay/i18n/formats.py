"""Format and parse numbers and dates in the active language, with Babel's CLDR data."""

import re
from datetime import date
from functools import cache
from typing import Literal

lazy from babel import Locale, dates, numbers

from finalsay.i18n.translation import SOURCE_LANGUAGE, get_language

_ENGLISH_DATE_PATTERNS = {"medium": "d MMM y", "long": "d MMMM y"}
_NUMBER_PATTERN = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_GROUPED_PATTERN = re.compile(r"[+-]?[1-9][0-9]{0,2}([. \xa0\u202f])[0-9]{3}(\1[0-9]{3})*")


@cache
def load_locale(language: str) -> Locale:
    return Locale.parse(language, sep="-")


def get_language_name(language: str) -> str:
    """Return the name of `language` in that language."""
    name = load_locale(language).display_name or language
    return name[:1].upper() + name[1:]


def _get_decimal_symbol() -> str:
    return numbers.get_decimal_symbol(load_locale(get_language()))


def localize_decimal(text: str) -> str:
    """Replace the decimal point of the formatted number `text` with the language's symbol."""
    return text.replace(".", _get_decimal_symbol())


def format_number(value: float) -> str:
    """Format `value` as a user would type it, without thousands separators."""
    return localize_decimal(f"{value:.15g}")


def format_integer(count: int) -> str:
    return numbers.format_decimal(count, locale=load_locale(get_language()))


def format_percent(fraction: float, digits: int | None = None) -> str:
    """Format `fraction` as a percentage with `digits` decimals, or with as many as it needs."""
    number = f"{fraction * 100:g}" if digits is None else f"{fraction * 100:.{digits}f}"
    pattern = load_locale(get_language()).percent_formats[None]
    return f"{pattern.prefix[0]}{localize_decimal(number)}{pattern.suffix[0]}"


def format_date(day: date, width: Literal["medium", "long"] = "medium") -> str:
    """Format `day`. In English the day precedes the month, unlike in CLDR's "en"."""
    language = get_language()
    pattern = _ENGLISH_DATE_PATTERNS[width] if language == SOURCE_LANGUAGE else width
    return dates.format_date(day, pattern, load_locale(language))


def parse_number(text: str) -> float | None:
    """Return the number in `text`, or None if it is invalid or ambiguous.

    With a decimal comma, points or spaces may separate thousands. "1.200" is ambiguous there,
    because people also type decimal points. With a decimal point, no separator is accepted.
    """
    if _get_decimal_symbol() == ",":
        integer, comma, fraction = text.partition(",")
        if grouped := _GROUPED_PATTERN.fullmatch(integer):
            if not comma and integer.count(".") == 1:
                return None
            integer = integer.replace(grouped[1], "")
        if "." in integer + fraction:
            return None
        text = f"{integer}.{fraction}" if comma else integer
    return float(text) if _NUMBER_PATTERN.fullmatch(text) else None
