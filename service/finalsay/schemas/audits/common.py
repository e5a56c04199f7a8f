"""The parameters and the envelope that all audits share."""

from datetime import datetime
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)

from finalsay.schemas.audits.groups import GroupName
from finalsay.schemas.audits.trends import MainFigure, Trend
from finalsay.schemas.fields import LocalTime, Time, require_valid_time_range

Name = Annotated[str, StringConstraints(min_length=1, max_length=200)]
Names = Annotated[str, StringConstraints(min_length=1, max_length=10_000)]
"""Names joined by commas."""
Status = Literal["attention", "sound", "unknown", "not_applicable"]
Count = int | None
"""Null in a suppressed group."""


class Filters(BaseModel):
    """Every parameter is a scalar, so that it is at once a query parameter and an option."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    since: LocalTime | None = Field(
        None, description="Decisions from this date or time on, in the program's time zone."
    )
    until: LocalTime | None = Field(
        None, description="Decisions before this date or time, in the program's time zone."
    )
    office: Name | None = Field(None, description="Only this office.")
    counselor: Name | None = Field(None, description="Only this counselor.")
    arm: Name | None = Field(None, description="Only this arm.")
    model: Name | None = Field(None, description="Only this model version.")
    min_seconds: float | None = Field(None, ge=0, description="Leave out faster decisions.")
    as_of: int | None = Field(
        None, ge=0, lt=2**63, description="A ledger position, which gives an earlier answer again."
    )
    due_by: Time | None = Field(
        None, description="When outcomes are due by: by default now, or the time of the position."
    )

    @model_validator(mode="after")
    def _validate_time_range(self) -> Self:
        require_valid_time_range(self.since, self.until)
        return self


class _SplitParameter(BaseModel):
    by: Name | None = Field(
        None,
        description="Split by arm, office, counselor, model, week, month, quarter, advice, "
        "experience or one of the program's groups; or by two of them, as in sex,age_band.",
    )


class AuditQuery(Filters, _SplitParameter):
    """The filters, with `by` before them. Each audit adds its own parameters."""


class ReportPart(BaseModel):
    """Base class for any part of a report. No field may hold NaN."""

    model_config = ConfigDict(allow_inf_nan=False)


class AuditFigures(ReportPart):
    """An audit's figures for all rows, or for one group. Subclasses add the fields."""

    n: int = Field(title="Decisions")
    suppressed: bool = Field(
        False,
        title="Withheld",
        description="The figures are withheld: this demographic group or counselor has under ten "
        "rows, or is the next smallest to one that has.",
        exclude_if=lambda suppressed: not suppressed,
    )


class OutcomeCounts(ReportPart):
    """What is known of the rows' outcomes. The first five add up to the rows."""

    known: Count = Field(title="Known")
    hidden: Count = Field(
        title="Never seen", description="The decision itself keeps the outcome from being seen."
    )
    not_due: Count = Field(title="Not due yet")
    missing: Count = Field(title="Not on record", description="Due and observable, but absent.")
    incomplete: Count = Field(
        title="In incomplete periods", description="Due, but their period's are still arriving."
    )
    lottery_labels: Count = Field(
        title="Revealed by the lottery", description="Known because the lottery granted a denial."
    )


class Report[F: AuditFigures](ReportPart):
    main_figures: ClassVar[tuple[MainFigure, ...]] = ()
    """The figures that trends and comparisons describe. By default, the first estimates."""
    compares_groups: ClassVar[bool] = False
    """Whether a split adds a sentence that compares the groups' main figure."""
    about_latest_period: ClassVar[bool] = False
    """Whether the summary of a split by time is about its last period, not the whole time."""

    audit: str
    as_of: int
    due_by: datetime | None = Field(
        None,
        description="Where outcomes fell due after that entry: send it too, to have this again.",
        exclude_if=lambda due_by: due_by is None,
    )
    n: int
    excluded: dict[str, int] = Field(
        description="Rows left out, by first cause. With n, they add up to the rows filtered for."
    )
    summary: str
    status: Status = Field(
        "unknown",
        description="Whether the answer needs attention, was checked and looks sound, cannot be "
        "known yet, or does not apply to this program.",
    )
    importance: float = Field(
        0, ge=0, le=1, description="Orders the answers that need attention, highest first."
    )
    next_step: str | None = Field(
        None, description="What a manager should do about an answer that needs attention."
    )
    remedy: str | None = Field(None, description="What would make known what cannot be known yet.")
    notes: list[str] = Field([], description="What else to know before quoting the figures.")
    by: str | None = None
    trend: dict[str, Trend] | None = Field(
        None,
        description="Where `by` is week, month or quarter: how each main figure moved.",
        exclude_if=lambda trend: trend is None,
    )
    overall: F
    groups: dict[GroupName, F] = {}
