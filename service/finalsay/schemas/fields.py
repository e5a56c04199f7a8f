"""Field types and size limits that request schemas share."""

from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
)

from finalsay.schemas.parameters import InvalidParameter, Parameter

MAX_NAME_LENGTH = 200
MAX_NOTE_LENGTH = 10_000
MAX_BATCH_SIZE = 1000
MAX_PAGE_SIZE = 1000


def _coerce_int_to_str(value: Any) -> Any:
    """Convert an integer to a string, so that callers can send numeric ids."""
    return str(value) if type(value) is int and abs(value) < 10**30 else value


def _parse_iso_datetime(value: Any) -> datetime:
    """Parse an ISO 8601 date or time.

    Pydantic's own parser would read 2026 or 20260301 as a Unix timestamp.
    """
    try:
        return value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
    except ValueError:
        example = "2026-03-01, or 2026-03-01T14:30:00Z"
        raise ValueError(f"must be a date that exists, written like {example}") from None


def _convert_to_utc(timestamp: datetime) -> datetime:
    """Convert `timestamp` to UTC. A naive value is assumed to be in UTC."""
    if not 1 < timestamp.year < 9999:
        raise ValueError("must have a year from 2 to 9998")
    return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def _convert_aware_to_utc(timestamp: datetime) -> datetime:
    """Convert `timestamp` to UTC if it has an offset. A naive value stays naive."""
    return _convert_to_utc(timestamp).replace(tzinfo=timestamp.tzinfo and UTC)


def _require_not_blank(text: str) -> str:
    if text.isspace() or not text:
        raise ValueError("must not be blank")
    return text


def require_valid_time_range(since: datetime | None, until: datetime | None) -> None:
    """Raise `ValueError` if both bounds are set and `since` is not before `until`.

    A naive bound cannot be compared with an aware one, so such a pair is accepted.
    """
    if since and until and since.tzinfo == until.tzinfo and since >= until:
        raise InvalidParameter(t"{Parameter('since')} must be before {Parameter('until')}")


def normalize_name(name: str) -> str:
    """Return the comparison key of an office or counselor name: trimmed and case-folded."""
    return name.strip().casefold()


def is_same_name(first: str | None, second: str | None) -> bool:
    """Return whether two names are equal, ignoring case and surrounding whitespace."""
    return first == second or bool(
        first and second and normalize_name(first) == normalize_name(second)
    )


Text = Annotated[
    str, StringConstraints(min_length=1, max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00-\x1f\x7f]*$")
]
Name = Annotated[Text, BeforeValidator(_coerce_int_to_str)]
Note = Annotated[str, StringConstraints(max_length=MAX_NOTE_LENGTH, pattern=r"^[^\x00]*$")]
Id = Annotated[Name, AfterValidator(_require_not_blank)]
"""Not trimmed, so that an id that was stored with surrounding whitespace can still be queried."""
Explanation = Annotated[Note, AfterValidator(_require_not_blank)]
Probability = Annotated[float, Field(ge=0, le=1, strict=True)]
Confidence = Annotated[int, Field(ge=1, le=5, strict=True)]
Flag = Annotated[bool, Field(strict=True)]
AwareTime = Annotated[
    AwareDatetime, BeforeValidator(_parse_iso_datetime), AfterValidator(_convert_to_utc)
]
Time = Annotated[datetime, BeforeValidator(_parse_iso_datetime), AfterValidator(_convert_to_utc)]
"""A value without an offset is interpreted as UTC."""
LocalTime = Annotated[
    datetime, BeforeValidator(_parse_iso_datetime), AfterValidator(_convert_aware_to_utc)
]
"""A value without an offset stays naive, until `Program.convert_to_utc` resolves it."""


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
