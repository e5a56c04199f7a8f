"""The notice of decision, for the person whom a case concerns."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from finalsay.schemas.assessments import Basis

NoticeStatus = Literal["decided", "pending", "withdrawn"]


class NoticeItem(BaseModel):
    """A label and its value, both formatted for print."""

    label: str
    value: str | None = Field(None, description="Null if only the label is printed.")


class NoticeSection(BaseModel):
    """One part of the printed notice. Its `items` follow its `paragraphs`."""

    name: Literal["summary", "decision", "reason", "factors", "model", "appeal", "details"]
    heading: str | None = None
    paragraphs: list[str] = []
    items: list[NoticeItem] = []


class Notice(BaseModel):
    case_id: str
    status: NoticeStatus = Field(description="Unless it is `decided`, `grant` is null.")
    grant: bool | None
    basis: Basis | None
    level: str | None
    decided_at: datetime | None
    reasons: list[NoticeItem] = Field(
        description="For a denial that the model advised: up to four factors that counted against "
        "the person, strongest first."
    )
    public_reason: str | None = Field(description="The decider's own reason for a denial.")
    threshold: float | None = Field(description="The risk that separated grants from denials.")
    language: str
    title: str
    issuer: str = Field(description="The program's title.")
    sections: list[NoticeSection] = Field(description="The wording, for a layout of your own.")
    text: str = Field(description="The whole notice as plain text.")
