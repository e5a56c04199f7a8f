"""Options that resolve ambiguities in a table file."""

from dataclasses import dataclass, replace
from typing import Literal

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy", "ymd"]
QuoteStyle = Literal["doubled", "backslash", "none"]


@dataclass(frozen=True)
class ReadOptions:
    """Parsing options. None means auto-detect, and fail if the file is ambiguous."""

    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    timezone: str | None = None
    """The IANA time zone of timestamps without a UTC offset. None means `program_timezone`."""
    sheet: str | None = None
    encoding: str | None = None
    quotes: QuoteStyle = "doubled"
    """How a CSV file escapes a quotation mark inside a quoted cell."""
    program_timezone: str = "UTC"
    """The IANA time zone of dates without a time of day."""

    def with_program_timezone(self, timezone: str) -> ReadOptions:
        return replace(self, program_timezone=timezone)


DEFAULT_READ_OPTIONS = ReadOptions()
