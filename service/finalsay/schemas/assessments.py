"""Request and response schemas for assessments and decisions."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, WithJsonSchema, model_validator

from finalsay.errors import InvalidInput
from finalsay.schemas.cards import ContributionUnit
from finalsay.schemas.fields import (
    MAX_BATCH_SIZE,
    MAX_PAGE_SIZE,
    Confidence,
    Explanation,
    Flag,
    Id,
    LocalTime,
    Name,
    Note,
    Probability,
    Request,
    Text,
    require_valid_time_range,
)
from finalsay.schemas.input_warnings import InputWarning

NEW_CASE_REVISION = "new"
MAX_FACTOR_COUNT = 2000
MAX_PUBLIC_REASON_LENGTH = 500

Status = Literal[
    "unassigned", "awaiting_initial", "awaiting_decision", "decided", "superseded", "withdrawn"
]
Move = Literal["decision", "confirmation", "exception"]
Basis = Literal[
    "counselor",
    "confirmation",
    "exception",
    "supervisor",
    "ruling",
    "imported",
    "automatic",
    "rule",
]
SUPERVISOR_BASES: tuple[Basis, ...] = ("confirmation", "exception", "supervisor", "ruling")
CaseAction = Literal[
    "initial",
    "decide",
    "correct",
    "dissent",
    "withdraw",
    "assign",
    "appeal",
    "rule",
    "supervise",
    "approve",
]
SYSTEM_BASES: tuple[Basis, ...] = ("automatic", "rule")
Referral = Literal[
    "deny_rule",
    "rule",
    "blank",
    "decided",
    "protected",
    "suspended",
    "arm",
    "level",
    "warning",
    "sample",
]
DeciderRole = Literal["counselor", "supervisor", "system"]
Effect = Literal["raises", "lowers"]
Direction = Literal["up", "down", "none"]
GrantedBy = Literal["model", "override", "counselor", "lottery", "appeal"]
Value = bool | int | float | str | None

# `Program` validates these values, so that an error can name the feature and its constraint.
Values = Annotated[
    dict[str, Any],
    WithJsonSchema(
        {
            "type": "object",
            "additionalProperties": {"type": ["number", "boolean", "string", "null"]},
        }
    ),
]
PublicReason = Annotated[
    Annotated[Explanation, Field(max_length=MAX_PUBLIC_REASON_LENGTH)] | None,
    Field(description="The reason for a denial, which the notice gives to the person."),
]


class ConditionalRequest(Request):
    if_revision: Text | None = Field(
        None,
        description="Refuses the request unless this is still the case's `revision`. "
        f"`{NEW_CASE_REVISION}` requires that the case does not exist.",
    )


class InitialRequest(ConditionalRequest):
    level: Name
    probability: Probability | None = None
    confidence: Confidence | None = None


class SuppliedFactor(Request):
    feature: Name
    contribution: Annotated[float, Field(strict=True)] | None = Field(
        None, description="Positive raises the risk."
    )
    effect: Effect | None = Field(
        None, description="In place of `contribution`, for reason codes. Send the strongest first."
    )


class SuppliedAdvice(Request):
    """Advice from the caller's own model. It needs a probability, a level, or both."""

    model: Id = Field(description="The model's name and version, which audits split by.")
    probability: Probability | None = Field(None, description="Of the adverse outcome.")
    level: Name | None = None
    factors: list[SuppliedFactor] | None = Field(None, max_length=MAX_FACTOR_COUNT)


class AssessmentRequest(ConditionalRequest):
    case_id: Id
    counselor: Id | None = Field(
        None, description="Without it the case is unassigned, unless the key is a counselor's."
    )
    office: Id | None = None
    features: Values
    groups: Values | None = None
    explain: Flag | None = Field(None, description="False leaves the factors out of the advice.")
    initial: InitialRequest | None = None
    advice: SuppliedAdvice | None = Field(None, description='Where `model_source` is "caller".')


class BatchRequest(Request):
    items: list[AssessmentRequest] = Field(min_length=1, max_length=MAX_BATCH_SIZE)


class DecisionRequest(ConditionalRequest):
    level: Name
    confidence: Confidence
    direction: Direction | None = None
    probability: Probability | None = None
    reason: Name | None = None
    note: Note | None = None
    seconds: Annotated[float, Field(ge=0, le=1e9, strict=True)] | None = None
    dissent_only: Flag | None = Field(
        None, description="True records disagreement, and never decides the case."
    )
    correction: Note | None = Field(
        None, description="Why the decision in force is replaced. Required if there is one."
    )
    public_reason: PublicReason = None


class ApprovalRequest(ConditionalRequest):
    approved: Flag = Field(description="False decides the case at the advised level.")
    note: Explanation
    public_reason: PublicReason = None


class WithdrawalRequest(ConditionalRequest):
    note: Explanation


class AssessmentQuery(Request):
    case_id: Text | None = None
    counselor: Text | None = None
    office: Text | None = None
    status: Status | Literal["open"] | None = Field(
        None, description="`open` is `awaiting_initial` or `awaiting_decision`."
    )
    since: LocalTime | None = Field(
        None, description="Made from this date or time on, in the program's time zone."
    )
    until: LocalTime | None = Field(
        None, description="Made before this date or time, in the program's time zone."
    )
    dissent: bool | None = Field(None, description="Only those with, or without, a dissent.")
    order: Literal["oldest", "newest"] = "oldest"
    after: int = Field(0, ge=0, le=2**62, description="`next` of the page before.")
    limit: int = Field(100, ge=1, le=MAX_PAGE_SIZE)
    advice: bool = Field(True, description="False lists without advice, so none counts as shown.")

    @model_validator(mode="before")
    @classmethod
    def _reject_removed_cursor(cls, parameters: Any) -> Any:
        if isinstance(parameters, dict) and "cursor" in parameters:
            raise InvalidInput("cursor was removed in 0.3.0. Send its value as `after`.", "cursor")
        return parameters

    @model_validator(mode="after")
    def _validate_time_range(self) -> Self:
        require_valid_time_range(self.since, self.until)
        return self


class Factor(BaseModel):
    """What moved the model's score, in `contribution_unit`. It describes the model, not a cause."""

    feature: str
    label: str
    value: Value
    contribution: float | None = Field(description="Null for a caller's reason code.")
    effect: Effect


class Advice(BaseModel):
    model: str
    probability: float | None = Field(description="Null if the caller sent only a level.")
    level: str
    grant: bool
    factors: list[Factor] | None
    contribution_unit: ContributionUnit | None = Field(
        None, description="The unit of a hosted model's contributions. Null for a caller's own."
    )
    shows_outcome_rate: bool = Field(
        False, description="Whether to fetch the assessment's outcome-rate and show it too."
    )


class Initial(BaseModel):
    level: str
    probability: float | None
    confidence: int | None
    blind: bool
    logged_at: datetime


class Dissent(BaseModel):
    level: str
    probability: float | None
    confidence: int
    reason: str | None
    note: str | None
    correction: str | None = Field(None, description="Why the decision in force should change.")
    counselor: str | None = Field(description="The counselor of the assessment that it is on.")
    by: str
    logged_at: datetime


class Decision(BaseModel):
    level: str
    confidence: int | None
    direction: Direction | None
    override: bool | None
    grant: bool
    granted_by: GrantedBy | None
    basis: Basis = Field(description="How the decision came about.")
    public_reason: str | None = Field(None, description="The reason that the notice gives.")
    decided_at: datetime | None
    probability: float | None
    reason: str | None
    note: str | None
    seconds: float | None
    exception: bool = Field(description="A supervisor made a move that the policy refuses.")
    decided_by: str | None = Field(description="The counselor, or the supervisor who decided.")
    role: DeciderRole = "counselor"
    supervised: bool = Field(False, description="Only a supervisor could make it.")
    correction: str | None = Field(None, description="Why it replaced an earlier decision.")
    rule: str | None = Field(None, description="The name of the rule that denied the case.")
    approved_by: str | None = Field(None, description="The supervisor who approved the override.")
    approval_note: str | None = None
    replaced: bool = Field(False, description="True once it is no longer in force.")


class InForce(BaseModel):
    """The case's decision in force, in brief."""

    kind: Literal["decision", "ruling", "imported"]
    assessment: str | None = Field(description="Null for a ruling or an imported row.")
    level: str
    grant: bool
    basis: Basis
    decided_at: datetime | None
    decided_by: str | None
    role: DeciderRole
    supervised: bool = Field(description="Only a supervisor can replace it.")


class Withdrawal(BaseModel):
    note: str
    by: str
    logged_at: datetime


class Change(BaseModel):
    feature: str
    label: str
    before: Value
    after: Value


class Assessment(BaseModel):
    id: str
    case_id: str
    counselor: str | None
    office: str | None
    arm: str | None = Field(description="Null until the experiment's unit is known.")
    status: Status
    created_at: datetime
    program_version: int
    advice: Advice | None
    allowed_levels: list[str] | None
    supervisor_levels: dict[str, Move] | None = Field(
        description="What a supervisor can decide. A confirmation or an exception needs a note."
    )
    protected: bool | None = Field(description="Whether a denial needs a supervisor.")
    warnings: list[str]
    warning_details: list[InputWarning] = Field(
        description="The code and parameters of each of `warnings`, in the same order.",
        default_factory=list,
    )
    changes: list[Change] | None = Field(
        description="The features that differ from the assessment that protects the case, or else "
        "from the one that was decided, or else from the one before."
    )
    initial: Initial | None
    dissents: list[Dissent]
    pending_dissents: list[Dissent] = Field(
        description="For an open assessment, the case's dissents that wait for a supervisor, "
        "including those from before a rescoring or a handover."
    )
    referral: Referral | Literal["review"] | None = Field(
        None,
        description="Why a person decides it, under automation or a rule. `review` stands for a "
        "reason that would reveal hidden advice or the review sample.",
    )
    rules: list[str] = Field([], description="The rules that match, or that a blank leaves open.")
    escalated: bool = Field(False, description="A deny rule has sent the case to a supervisor.")
    pending_approval: Dissent | None = Field(
        None, description="The override that waits for a supervisor's approval."
    )
    withdrawal: Withdrawal | None
    decision: Decision | None
    in_force: InForce | None
    under_appeal: bool
    revision: str | None = Field(description="The case's state, to send as `if_revision`.")
    actions: list[CaseAction] = Field(
        description="What the caller may do now. With `supervise`, they choose from "
        "`supervisor_levels` instead of `allowed_levels`."
    )


class Batch(BaseModel):
    items: list[Assessment]


class AssessmentPage(BaseModel):
    items: list[Assessment]
    next: str | None
    has_more: bool
