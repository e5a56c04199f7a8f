"""Requests and replies of the model routes."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from finalsay.schemas.cards import Card
from finalsay.schemas.comparison import Comparison
from finalsay.schemas.fields import Flag, Name, Note, Request


class ModelInfo(BaseModel):
    """A registered model, its status and its card."""

    version: str
    status: Literal["active", "shadow", "retired", "candidate"]
    added_at: datetime
    added_by: str
    grant_rate: float | None = Field(description="On its own data, at today's thresholds.")
    objections: list[str] = Field(
        [], description="Why the guard would refuse a candidate, going by its card."
    )
    forced_because: str | None = Field(None, description="The reason given with `force`.")
    card: Card


class ModelList(BaseModel):
    items: list[ModelInfo]


class PromotionRequest(Request):
    version: Name
    force: Flag = Field(False, description="Pass over the guard. It needs `reason`.")
    reason: Note | None = Field(None, description="Why it is forced. This goes on the record.")


class Promotion(BaseModel):
    """The result of making a model active."""

    active: str
    forced: bool
    objections: list[str] = Field([], description="What was passed over by force.")
    grant_rate_before: float | None
    grant_rate_after: float | None
    comparison: Comparison | None = Field(description="What the guard went by. Null in a rollback.")


class ShadowRequest(Request):
    version: Name | None = Field(description="Null leaves no shadow model.")
