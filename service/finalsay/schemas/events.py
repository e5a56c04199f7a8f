"""Schemas for the event feed. A webhook request body is one `FeedEvent`."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from finalsay.schemas.fields import MAX_PAGE_SIZE, Request

EventType = Literal[
    "decision",
    "dissent",
    "approval_request",
    "escalation",
    "appeal",
    "ruling",
    "erasure",
    "program_changed",
    "model_added",
    "model_promoted",
    "model_shadowed",
    "model_suspended",
    "model_resumed",
    "alert_opened",
    "alert_acknowledged",
    "alert_closed",
]


class EventQuery(Request):
    after: str | None = Field(
        None,
        max_length=100,
        description="`next` of the page before, an event's `id`, or `now` to skip the past.",
    )
    limit: int = Field(100, ge=1, le=MAX_PAGE_SIZE)


class FeedEvent(BaseModel):
    """That something happened, and to what. The ids that do not apply are null."""

    id: str = Field(description="The same each time that this event is given, and no other's.")
    type: EventType
    timestamp: datetime
    program: str
    case_id: str | None = Field(None, description="Null once the case is erased.")
    case_ref: str | None = Field(None, description="Stands for the case, even after erasure.")
    assessment_id: str | None = None
    erased_assessment_ids: list[str] | None = None
    program_version: int | None = None
    model: str | None = None
    alert_id: str | None = None


class EventPage(BaseModel):
    items: list[FeedEvent]
    next: str = Field(description="Send it as `after`, now or in the next poll.")
    has_more: bool
