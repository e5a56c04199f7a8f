"""The query and reply of the work queue."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from finalsay.schemas.assessments import Status
from finalsay.schemas.fields import MAX_PAGE_SIZE, Request, Text

QueueRole = Literal["counselor", "supervisor"]


class QueueQuery(Request):
    waits_for: QueueRole | None = None
    office: Text | None = None
    after: int = Field(0, ge=0, le=2**62, description="`next` of the page before.")
    limit: int = Field(100, ge=1, le=MAX_PAGE_SIZE)


class QueueItem(BaseModel):
    """An open assessment. Nothing in it depends on the advice."""

    id: str
    case_id: str
    counselor: str | None
    office: str | None
    status: Status
    waits_for: QueueRole = Field(
        description="A supervisor after a dissent or an approval request, or if no one else may."
    )
    waiting_since: datetime = Field(description="Rescoring and handovers do not reset it.")
    age_seconds: float


class QueuePage(BaseModel):
    items: list[QueueItem]
    next: str | None
    has_more: bool
