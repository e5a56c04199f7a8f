"""The query and reply of the training feed."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from finalsay.schemas.assessments import Basis, Direction, GrantedBy, Value
from finalsay.schemas.fields import Request

MAX_TRAINING_PAGE_SIZE = 100_000

FeedFormat = Literal["json", "csv", "parquet"]


class TrainingQuery(Request):
    """The cursor, page size and filters of a feed request."""

    after: str | None = Field(None, description="The last page's `next`.")
    limit: int = Field(
        10_000, ge=1, le=MAX_TRAINING_PAGE_SIZE, description="Pages of wide rows may hold fewer."
    )
    overrides_only: bool = Field(False, description="Only decisions that depart from advice.")
    labelled: bool = Field(True, description="False adds decisions with no usable outcome yet.")


class TrainingRow(BaseModel):
    """A case's decision in force. A deleted row has nothing but its `row_id`."""

    row_id: str
    case_id: str | None
    decided_at: datetime | None
    features: dict[str, Value] | None
    outcome: bool | None
    model_probability: float | None
    model_level: str | None
    final_level: str | None
    direction: Direction | None
    confidence: int | None
    granted_by: GrantedBy | None
    basis: Basis | None
    label_probability: float | None
    deleted: bool


class TrainingPage(BaseModel):
    """One page of changes to the training data."""

    items: list[TrainingRow]
    next: str = Field(description="Never null: send it as `after` to poll for changes.")
    has_more: bool
