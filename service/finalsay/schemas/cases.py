"""Request and response schemas for cases, appeals, outcomes and counselor feedback."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from finalsay.schemas.assessments import (
    Assessment,
    CaseAction,
    ConditionalRequest,
    Decision,
    InForce,
    PublicReason,
    Value,
)
from finalsay.schemas.fields import MAX_PAGE_SIZE, AwareTime, Explanation, Flag, Id, Name, Request

MAX_OUTCOME_BATCH_SIZE = 10_000

AppealStatus = Literal["open", "granted", "denied", "lapsed"]


def _coerce_digit_to_bool(value: Any) -> Any:
    return bool(value) if type(value) is int and value in (0, 1) else value


class OutcomeItem(Request):
    case_id: Id
    outcome: Annotated[Flag, BeforeValidator(_coerce_digit_to_bool)] | None = Field(
        description="True is adverse. Null withdraws a mistaken outcome."
    )
    observed_at: AwareTime | None = None


class OutcomesRequest(Request):
    items: list[OutcomeItem] = Field(min_length=1, max_length=MAX_OUTCOME_BATCH_SIZE)


class OutcomesRecorded(BaseModel):
    recorded: int = Field(description="Cases that had no outcome yet.")
    corrected: int = Field(description="Outcomes that were changed or withdrawn.")
    unchanged: int


class Outcome(BaseModel):
    outcome: bool
    observed_at: datetime | None
    recorded_at: datetime


class Facts(BaseModel):
    features: dict[str, Value]
    groups: dict[str, str | None]


class CaseAssessment(Assessment, Facts):
    advice_shown: bool
    factors_shown: bool


class ImportedJudgement(Facts):
    """A row of another system's log."""

    import_id: int
    retracted: bool
    counselor: str | None
    office: str | None
    arm: str | None
    model_level: str | None
    model_probability: float | None
    factors: list[str] | None
    initial_level: str | None
    initial_probability: float | None
    decision: Decision


class AssignmentRequest(ConditionalRequest):
    counselor: Id | None = Field(None, description="A counselor's own key may leave it out.")
    office: Id | None = Field(
        None, description="By default, the counselor's office if it is known, or else the case's."
    )


class AppealRequest(ConditionalRequest):
    grounds: Explanation


class RulingRequest(ConditionalRequest):
    level: Name
    note: Explanation
    public_reason: PublicReason = None


class AppealQuery(Request):
    after: int = Field(0, ge=0, le=2**62, description="`next` of the page before.")
    limit: int = Field(100, ge=1, le=MAX_PAGE_SIZE)


class Appeal(BaseModel):
    case_id: str
    counselor: str | None
    office: str | None
    status: AppealStatus = Field(description="It lapses if a correction grants the case first.")
    grounds: str
    opened_by: str
    opened_at: datetime
    against: InForce
    decision: Decision | None = Field(description="The ruling.")
    revision: str = Field(description="The case's state, to send as `if_revision`.")
    actions: list[CaseAction] = Field(description="What the caller may do with the case now.")


class AppealPage(BaseModel):
    items: list[Appeal]
    next: str | None
    has_more: bool


class Event(BaseModel):
    position: int
    kind: str
    at: datetime
    by: str | None
    assessment: str | None
    counselor: str | None
    level: str | None = Field(description="The person's level, never the model's.")
    outcome: bool | None


class Case(BaseModel):
    case_id: str
    decision: Decision | None = Field(description="The decision in force.")
    decided_in: str | None = Field(
        description="The assessment that was decided last; null if none was."
    )
    outcome: Outcome | None
    assessments: list[CaseAssessment]
    imported: list[ImportedJudgement]
    appeals: list[Appeal]
    history: list[Event]
    revision: str = Field(description="The case's state, to send as `if_revision`.")
    actions: list[CaseAction] = Field(description="What the caller may do with the case now.")


class Erasure(BaseModel):
    erased: int
    old_pages_cleared: bool = Field(
        description="Whether the database's files are free of the data. On SQLite it is false if "
        "a long reader or a full disk kept the log from being emptied; `finalsay purge` then "
        "finishes it. On PostgreSQL it is always false."
    )


class CaseErasure(Erasure):
    access_log_mentions: int = Field(
        0,
        description="How many access log entries from release 0.2.0 still hold the case's id. "
        "They are in the hash chain, so they cannot be erased. Every output masks the id.",
    )


class FeedbackQuery(Request):
    after: int | None = Field(None, ge=0, le=2**62, description="`next` of the page before.")
    limit: int = Field(100, ge=1, le=MAX_PAGE_SIZE)


class FeedbackItem(BaseModel):
    """The counselor's last decision on one case, with the advice that it was made on."""

    case_id: str | None
    assessment: str | None = Field(description="Its id. Null for an imported or erased case.")
    decided_at: datetime | None
    initial_level: str | None
    model_level: str | None
    model_grant: bool | None
    final_level: str
    grant: bool = Field(description="Whether `final_level` is a grant.")
    override: bool
    by_supervisor: bool = Field(description="A supervisor decided in the counselor's place.")
    changed_by: Literal["appeal", "supervisor", "colleague", "lottery"] | None = Field(
        description="What took the place of this decision, if anything did."
    )
    confidence: int | None
    outcome: bool | None = Field(
        description="Null until it is due, where it cannot be seen, and once the case is another's."
    )
    counselor_right: bool | None
    model_right: bool | None


class Feedback(BaseModel):
    counselor: str
    summary: str
    decisions: int
    overrides: int
    outcomes: int
    counselor_right: int
    compared: int = Field(description="Outcomes of cases where the model advised.")
    model_right: int
    items: list[FeedbackItem] = Field(description="Newest first.")
    next: str | None
    has_more: bool
