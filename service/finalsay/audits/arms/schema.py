"""Query and report models of the `arms` audit."""

from pydantic import Field

from finalsay.schemas.audits.common import AuditFigures, AuditQuery, Count, Name, Report, ReportPart
from finalsay.schemas.audits.groups import GroupName
from finalsay.schemas.estimates import Estimate


class ArmsQuery(AuditQuery):
    baseline: Name | None = Field(
        None, description="The arm that others are compared with. By default the program's first."
    )


class Balance(ReportPart):
    covariate: str = Field(title="Trait of the cases")
    difference: Estimate = Field(title="Difference, in standard deviations")
    label: str = Field(title="Name")


class CounselorBalance(ReportPart):
    trait: str = Field(title="Trait of the counselors")
    category: str | None = Field(title="Value", description="Null for a number.")
    label: str = Field(title="Name")
    by_arm: dict[str, float | None] = Field(
        title="Average", description="The mean, or the share with that value, in both arms."
    )
    difference: Estimate = Field(title="Difference, in standard deviations")
    p_value: float | None = Field(
        title="Chance of such a difference by lot",
        description="A two-sided rank test of this row alone.",
    )
    adjusted_p_value: float | None = Field(
        None, title="The same, allowing for all the traits", description="By Holm's method."
    )


class Contrast(AuditFigures):
    """An arm less the baseline arm, over the time in which both ran."""

    units: Count = Field(title="Offices, counselors or cases assigned")
    grant_rate: Estimate = Field(title="Change in grants")
    agreement_final: Estimate = Field(title="Change in agreement with the model")
    deviation_final: Estimate = Field(title="Change in distance from the model's probability")
    override_rate: Estimate = Field(title="Change in overrides")
    confidence: Estimate = Field(title="Change in confidence, of 5")
    adverse_rate: Estimate = Field(title="Change in adverse outcomes")
    accuracy: Estimate = Field(title="Change in decisions that matched the outcome")
    rair: Estimate = Field(title="Change in taking correct advice")
    rsr: Estimate = Field(title="Change in resisting wrong advice")
    false_negative_share: Estimate = Field(title="Change in missed adverse cases")
    false_positive_share: Estimate = Field(title="Change in needless high-risk calls")
    loss: Estimate = Field(title="Change in mistakes, weighted by their cost")


class ArmFigures(Contrast):
    balance: list[Balance] = Field([], title="Traits of the cases that differ most")
    counselor_balance: list[CounselorBalance] = Field([], title="Traits of the counselors")
    within: dict[GroupName, Contrast] = Field(
        {}, title="Within each group", description="The contrast in each group of `by`."
    )


class ArmsReport(Report[ArmFigures]):
    """Each arm against the baseline. Under `overall`, all the other arms together against it."""

    baseline: str | None = Field(title="Arm that the others are compared with")
    unit: str = Field(title="What was assigned to arms", description="Intervals cluster by it.")
    randomised: bool = Field(title="The service drew every arm by lot")
