"""The query and report of the `performance` audit."""

from typing import Literal

from pydantic import Field

from finalsay.schemas.audits.common import (
    AuditFigures,
    AuditQuery,
    Count,
    OutcomeCounts,
    Report,
    ReportPart,
)
from finalsay.schemas.audits.trends import MainFigure
from finalsay.schemas.estimates import Estimate


class PerformanceQuery(AuditQuery):
    """The shared filters and split, with no further parameters."""


class CalibrationPoint(ReportPart):
    """The mean probability and the observed adverse rate in one probability bin."""

    bin: str = Field(title="Stated risk", description="A tenth of the probability scale.")
    probability: float = Field(title="Average stated risk")
    observed: Estimate = Field(title="Share that ended badly")


class JudgeFigures(ReportPart):
    """How one judge's calls did. Positive is the high-risk side."""

    n: Count = Field(title="Decisions")
    positive_rate: Estimate = Field(title="Called high risk")
    accuracy: Estimate = Field(title="Calls that were right")
    false_positive_rate: Estimate = Field(title="Called high risk, of those who did well")
    false_negative_rate: Estimate = Field(title="Called low risk, of those who ended badly")
    precision: Estimate = Field(title="Ended badly, of those called high risk")
    loss: Estimate = Field(
        title="Cost of mistakes", description="(1 - t) x false negatives + t x false positives."
    )
    auc: Estimate = Field(title="How well the risks rank people", description="0.5 is chance.")
    brier: Estimate = Field(title="Error of the stated risks", description="Lower is better.")
    calibration: list[CalibrationPoint] = Field(title="Stated risk against what happened")


class ConfidencePoint(ReportPart):
    """The accuracy of final decisions at one confidence rating."""

    confidence: int = Field(title="Confidence")
    accuracy: Estimate = Field(title="Calls that were right")


class PerformanceFigures(AuditFigures):
    """The outcomes of overrides, and each judge's error rates."""

    extra_grants: Count = Field(
        title="Extra grants", description="Model denials that were granted."
    )
    extra_grants_known: Count = Field(title="Extra grants with a known outcome")
    extra_grants_adverse: Count = Field(title="Extra grants that ended badly")
    break_even: Estimate = Field(
        title="Share of extra grants that ended badly",
        description="They broke even if a grant and a denial cost the same at this risk.",
    )
    extra_denials: Count = Field(
        title="Extra denials", description="Model grants that were denied."
    )
    extra_denials_known: Count = Field(title="Extra denials with a known outcome")
    extra_denials_adverse: Count = Field(title="Extra denials that ended badly")
    denial_break_even: Estimate = Field(title="Share of extra denials that ended badly")
    loss_difference: Estimate = Field(
        title="Change in the cost of mistakes",
        description="Final less model. Below 0, overrides helped.",
    )
    overrides_helped: bool | None = Field(
        title="Overrides helped",
        description="Null unless costs are known, the decision cannot have changed the outcomes, "
        "and the interval leaves out 0.",
    )
    calibration_slope: Estimate = Field(
        title="How much of the predicted differences in risk came true",
        description="The slope of the outcome on the model's probability, on the side of its "
        "advice where outcomes are seen. It is 1 if the risks are right, and 0 if they are noise.",
    )
    initial: JudgeFigures = Field(title="Counselors before the advice")
    final: JudgeFigures = Field(title="Final decisions")
    model: JudgeFigures = Field(title="The model alone")
    model_equalized: JudgeFigures = Field(title="The model, calling as many high risk")
    equalized_threshold: float | None = Field(title="Threshold that calls as many high risk")
    accuracy_by_confidence: list[ConfidencePoint] = Field(title="Right calls by confidence")
    outcomes: OutcomeCounts = Field(title="Outcomes")


class PerformanceReport(Report[PerformanceFigures]):
    """How counselors, the model and the two together did against outcomes."""

    main_figures = (
        MainFigure("final.accuracy", "the share of final decisions that matched the outcome"),
        MainFigure("model.accuracy", "the share of the model's calls that matched the outcome"),
    )
    compares_groups = True

    cost_source: Literal["cost_ratio", "threshold"] | None = Field(
        title="Where the costs come from",
        description="With neither, loss counts both mistakes alike and gives no verdict.",
    )
