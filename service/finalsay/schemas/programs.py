"""A program's description, from which a frontend builds its form."""

from typing import Literal

from pydantic import BaseModel, Field

from finalsay.schemas.fields import Flag, Note, Request


class FeatureInfo(BaseModel):
    type: Literal["number", "boolean", "category"]
    label: str
    required: bool
    min: float | None
    max: float | None
    special: list[float] = Field([], description="Codes that a number takes beside its range.")
    values: dict[str, str] | None = Field(description="Code to label.")
    reason: str | None = Field(None, description="The label that a notice lists the factor under.")
    disclose: bool = Field(True, description="Whether a notice may print the value.")


class PolicyInfo(BaseModel):
    overrides: Literal["denials_only", "any", "none"]
    supervisor_exceptions: bool
    exploration_rate: float


class WordingInfo(BaseModel):
    risk: str
    benefit: str
    appeal: str | None


class OutcomeInfo(BaseModel):
    observed: Literal["granted", "denied", "always"]
    horizon_days: int


class AutomationInfo(BaseModel):
    levels: list[str]
    review_rate: float


class RuleInfo(BaseModel):
    name: str
    action: Literal["deny", "refer", "require_approval"]
    reason: str | None


class ProgramInfo(BaseModel):
    name: str
    title: str | None
    description: str | None
    language: str
    languages: list[str] = Field(description="The other languages that a notice can be in.")
    version: int
    levels: list[str]
    thresholds: list[float]
    grants: list[str]
    groups: list[str]
    reasons: list[str]
    offices: list[str] = Field(description="Empty if any office is accepted.")
    wording: WordingInfo
    policy: PolicyInfo
    automation: AutomationInfo | None = None
    rules: list[RuleInfo] = []
    outcome: OutcomeInfo
    features: dict[str, FeatureInfo]
    office_required: bool
    model: str | None
    model_source: Literal["hosted", "caller"]
    suspended: bool


class ProgramList(BaseModel):
    items: list[ProgramInfo]


class SuspensionRequest(Request):
    suspended: Flag
    reason: Note | None = None
