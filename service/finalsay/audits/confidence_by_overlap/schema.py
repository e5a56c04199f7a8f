"""Query and report models of the `confidence-by-overlap` audit."""

from typing import Literal, Self

from pydantic import Field, model_validator

from finalsay.audits.strong_causes.schema import LassoQuery, PooledFit, Target
from finalsay.schemas.audits.common import AuditFigures, Name, Names, Report, ReportPart
from finalsay.schemas.estimates import Estimate, declare_optional_field
from finalsay.schemas.parameters import InvalidParameter, Parameter

MAX_OVERLAP = 6
Direction = Literal["up", "down"]
Verdict = Literal["overlap_matters", "reversed", "inconclusive"]


class OverlapQuery(LassoQuery):
    target: Target | None = Field(
        None,
        description="The judgements to fit the causes on. By default initial where most rows have "
        "a blind one, else adjustment. The paper fits final.",
    )
    causes: Names | None = Field(None, description="Features joined by commas, instead of a fit.")
    direction: Direction | None = Field(
        None, description="Only adjustments up, or down, with that direction's causes."
    )
    k: int | None = Field(None, ge=1, le=MAX_OVERLAP, description="High overlap is at least this.")
    l: int | None = Field(None, ge=0, lt=MAX_OVERLAP, description="Low overlap is at most this.")  # noqa: E741
    treated: Name | None = Field(None, description="An arm; by default, all that explain.")
    control: Name | None = Field(
        None, description="An arm; by default, all that advise without explaining."
    )

    @model_validator(mode="after")
    def _validate_parameter_combination(self) -> Self:
        if self.k is not None and self.l is not None and self.l >= self.k:
            raise InvalidParameter(t"{Parameter('l')} must be below {Parameter('k')}")
        if self.treated is not None and self.treated == self.control:
            raise InvalidParameter(
                t"{Parameter('treated')} and {Parameter('control')} must be different arms"
            )
        if self.causes is not None and self.penalty is not None:
            raise InvalidParameter(
                t"{Parameter('lambda')} chooses the causes, so give either it or "
                t"{Parameter('causes')}"
            )
        if self.direction and self.target not in (None, "adjustment"):
            raise InvalidParameter(
                t"{Parameter('direction')} applies to adjustments, so "
                t"{Parameter('target')} must be adjustment"
            )
        return self


class OverlapCell(ReportPart):
    arm: str = Field(title="Arm")
    overlap: int = Field(title="Factors that match")
    n: int = Field(title="Decisions")
    confidence: Estimate = Field(title="Average confidence, of 5")


class RowLevel(ReportPart):
    """The paper's test, which shuffles rows. It alarms too often when offices differ."""

    p_value: float = Field(title="Chance of so large an effect")
    q95: float = Field(title="Effect that 1 shuffle in 20 exceeds")
    q99: float = Field(title="Effect that 1 shuffle in 100 exceeds")


class OverlapCoefficient(Estimate):
    independent_se: float | None = Field(None, description="As if rows were independent.")


class OverlapRegression(ReportPart):
    intercept: OverlapCoefficient = Field(title="Confidence without factors, at low overlap")
    treatment: OverlapCoefficient = Field(title="Change from showing the factors")
    overlap: OverlapCoefficient = Field(title="Change with overlap, when no factors are shown")
    interaction: OverlapCoefficient = Field(title="Further change with overlap, when they are")


class OverlapFigures(AuditFigures):
    verdict: Verdict | None = Field(
        "inconclusive",
        title="Verdict",
        description="From adjusted_effect and p_value. Null only in a suppressed group.",
    )
    adjusted_effect: Estimate = Field(
        title="Extra confidence when the factors match, in points",
        description="The effect among cases with the same model version and band of score. Its "
        "p_value is the one-sided one of this answer.",
    )
    decision_effect: Estimate = Field(
        title="Extra following of the advice when the factors match",
        description="The contrast of adjusted_effect, with following the advice as the outcome.",
    )
    effect_at_high: Estimate = Field(
        title="Change in confidence from factors that match",
        description="Explained less control, at high overlap.",
    )
    effect_at_low: Estimate = Field(
        title="Change in confidence from factors that do not match",
        description="Explained less control, at low overlap.",
    )
    effect: Estimate = Field(
        title="Extra confidence, without comparing like with like",
        description="The paper's figure: effect_at_high less effect_at_low.",
    )
    p_value: float | None = Field(
        None,
        title="Chance of so large an effect if there were none",
        description="Of adjusted_effect. One-sided, permuting whole units; Holm-adjusted over "
        "groups.",
    )
    p_below: float | None = Field(
        None,
        title="Chance of so low an effect if there were none",
        description="The other tail of the same test, not adjusted over groups.",
    )
    unadjusted_p_value: float | None = Field(
        None,
        title="The same chance, without comparing like with like",
        description="The same test of effect, not adjusted over groups.",
    )
    smallest_p: float | None = Field(None, title="Smallest chance that the test could give")
    exact: bool | None = Field(None, title="Every way of dealing the arms was tried")
    units: int | None = Field(None, title="Offices, counselors or cases compared")
    crowded_rating: int | None = Field(
        None,
        title="End of the scale at which ratings crowd",
        description="1 or 5, if a quarter of an arm's ratings are there.",
    )
    reason: str | None = declare_optional_field("Why p_value is null.")
    causes: list[str] = Field(title="Strong causes, pooled over counselors")
    fit: PooledFit | None = Field(
        None, title="How well the pooled causes fit", description="Null for given causes."
    )
    k: int | None = Field(None, title="Fewest matching factors at high overlap")
    l: int | None = Field(None, title="Most matching factors at low overlap")  # noqa: E741
    table: list[OverlapCell] = Field(title="Confidence by arm and overlap")
    row_level: RowLevel | None = Field(None, title="Test that shuffles single decisions")
    regression: OverlapRegression | None = Field(None, title="Fit with overlap as high or low")
    continuous: OverlapRegression | None = Field(None, title="Fit with overlap as a count")


class OverlapReport(Report[OverlapFigures]):
    target: Target | None = Field(
        title="Judgements that the causes come from", description="Null if nothing was fitted."
    )
    direction: Direction | None = Field(title="Direction of adjustment")
    unit: str = Field(title="What was assigned to arms", description="Office, counselor or case.")
    treated: list[str] = Field(title="Arms that see the factors")
    control: list[str] = Field(title="Arms that do not")
