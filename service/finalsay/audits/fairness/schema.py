"""The query and report of the `fairness` audit."""

from typing import Literal

from pydantic import Field

from finalsay.schemas.audits.common import (
    AuditFigures,
    AuditQuery,
    Count,
    Name,
    OutcomeCounts,
    Report,
    ReportPart,
)
from finalsay.schemas.audits.groups import GroupName
from finalsay.schemas.audits.trends import MainFigure
from finalsay.schemas.estimates import Estimate, declare_optional_field

Scale = Literal["logit", "probability"]


class FairnessQuery(AuditQuery):
    """The shared parameters, of which `by` is required, and the choice of comparison."""

    reference: Name | None = Field(
        None, description="The group that gaps are measured from. By default the largest."
    )
    scale: Scale = Field(
        "logit",
        description="Fit on the logit of the probability and band by quantiles, or on the "
        "probability itself with bands of equal width, as the paper does.",
    )


class BinnedTest(ReportPart):
    """Whether outcome rates differ from the reference group's within bands of probability."""

    statistic: float | None = Field(None, title="Chi-squared")
    df: Count = Field(None, title="Bands compared")
    p_value: float | None = Field(None, title="Chance of such a difference if there were none")
    reason: str | None = declare_optional_field("Why there is no test.")


class JudgeGaps(ReportPart):
    """A gap is this group less the reference group, and a ratio is this group over it."""

    grant_rate: Estimate = Field(title="Granted")
    grant_rate_gap: Estimate = Field(title="Granted: gap")
    grant_rate_ratio: Estimate = Field(title="Granted: ratio")
    accuracy: Estimate = Field(title="Calls that were right")
    accuracy_gap: Estimate = Field(title="Calls that were right: gap")
    accuracy_ratio: Estimate = Field(title="Calls that were right: ratio")
    false_positive_rate: Estimate = Field(title="Called high risk, of those who did well")
    false_positive_rate_gap: Estimate = Field(title="Called high risk, of those who did well: gap")
    false_positive_rate_ratio: Estimate = Field(
        title="Called high risk, of those who did well: ratio"
    )
    false_negative_rate: Estimate = Field(title="Called low risk, of those who ended badly")
    false_negative_rate_gap: Estimate = Field(
        title="Called low risk, of those who ended badly: gap"
    )
    false_negative_rate_ratio: Estimate = Field(
        title="Called low risk, of those who ended badly: ratio"
    )
    precision: Estimate = Field(title="Ended badly, of those called high risk")
    precision_gap: Estimate = Field(title="Ended badly, of those called high risk: gap")
    precision_ratio: Estimate = Field(title="Ended badly, of those called high risk: ratio")
    intercept_bias: Estimate = Field(
        title="Real risk at the same stated risk",
        description="In log-odds. Below 0, this group's risk is overstated.",
    )
    slope_bias: Estimate = Field(title="How closely outcomes follow the stated risk: gap")
    chi_squared: BinnedTest = Field(title="Outcomes differ at the same stated risk")


class FairnessFigures(AuditFigures):
    """One group's rates, and its gaps from the reference group."""

    model: JudgeGaps = Field(title="The model alone")
    final: JudgeGaps = Field(title="Final decisions")
    benefit_rate: Estimate = Field(
        title="Got the benefit", description="Final grants, lottery grants and upheld appeals."
    )
    appeal_grant_rate: Estimate = Field(title="Got it on appeal")
    treatment_gap: Estimate = Field(
        title="Model's denials that became grants, like for like: gap",
        description="Within counselor, score band and period.",
    )
    refusal_gap: Estimate = Field(title="Model's grants that became denials, like for like: gap")
    same_score_gap: Estimate = Field(
        title="Model's denials that became grants, at the same score: gap",
        description="It includes differences between offices, counselors and periods.",
    )
    up_gap: Estimate = Field(title="Moved to a higher level, at the same score: gap")
    down_gap: Estimate = Field(title="Moved to a lower level, at the same score: gap")
    influence_gap: Estimate = Field(title="Moved towards the model, at the same score: gap")
    outcomes: OutcomeCounts = Field(title="Outcomes")


class LargestGap(ReportPart):
    """The largest clear gap in final decisions between any two groups whose figures are shown."""

    figure: str = Field(title="Figure")
    higher: GroupName = Field(title="Higher group")
    lower: GroupName = Field(title="Lower group")
    gap: Estimate = Field(title="Gap", description="Its p-value allows for all that was compared.")
    ratio: Estimate = Field(title="Ratio", description="The lower group's rate over the higher's.")


class FairnessReport(Report[FairnessFigures]):
    """Gaps between groups, for the model and for final decisions."""

    main_figures = (
        MainFigure("final.grant_rate", "the share of people granted"),
        MainFigure("model.grant_rate", "the share of people whom the model would grant"),
    )

    reference: GroupName | None = Field(title="Reference group")
    largest_gap: LargestGap | None = Field(title="Largest clear gap")
