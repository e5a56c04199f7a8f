"""The query and report of the `impact` audit."""

from datetime import date

from pydantic import Field

from finalsay.schemas.audits.common import (
    AuditFigures,
    AuditQuery,
    Count,
    Name,
    Names,
    Report,
    ReportPart,
)
from finalsay.schemas.estimates import Estimate


class ImpactQuery(AuditQuery):
    intervention: Name | None = Field(
        None, description="The name of an intervention; by default, the latest to have started."
    )
    causes: Names | None = Field(
        None, description="For overlap_effect: features joined by commas, instead of a fit."
    )


class Effect(Estimate):
    """The change in the treated units minus the change in the others."""

    before: float | None = Field(None, description="The treated units' figure in the baseline.")
    treated_change: float | None = None
    others_change: float | None = None
    stated: bool = Field(
        False, description="Whether the summary attributes it to the intervention."
    )
    parallel: bool | None = Field(
        None, description="False if the groups were already moving apart. Null if not tested."
    )


class Effects(ReportPart):
    override_rate: Effect = Field(title="Effect on overrides")
    median_seconds: Effect = Field(title="Effect on the typical time, in seconds")
    confidence: Effect = Field(title="Effect on confidence, of 5")
    grant_rate: Effect = Field(title="Effect on grants")
    loss: Effect = Field(title="Effect on the cost of mistakes")
    overlap_effect: Effect = Field(title="Effect on extra confidence from matching factors")


class SeriesPoint(ReportPart):
    """One figure over four weeks."""

    figure: str = Field(title="Figure")
    start: date = Field(title="Four weeks from")
    treated: Estimate = Field(title="With the intervention")
    others: Estimate = Field(title="The others")


class ImpactFigures(AuditFigures):
    effects: Effects = Field(title="Effects")
    treated_units: Count = Field(title="Offices or counselors with the intervention")
    other_units: Count = Field(title="Offices or counselors compared with them")
    series: list[SeriesPoint] = Field(title="Both groups over time")


class ImpactReport(Report[ImpactFigures]):
    """What an intervention changed."""

    intervention: str | None = Field(title="Intervention")
    started: date | None = Field(title="First day")
