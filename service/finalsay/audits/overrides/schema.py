"""The query and report of the `overrides` audit."""

from pydantic import Field

from finalsay.schemas.audits.common import AuditFigures, AuditQuery, Count, Report, ReportPart
from finalsay.schemas.audits.trends import MainFigure
from finalsay.schemas.estimates import Estimate


class OverridesQuery(AuditQuery):
    """The shared filters and split, with no further parameters."""


class TellingFeature(ReportPart):
    """A feature that predicts which of the model's denials are overridden."""

    feature: str = Field(title="Feature")
    pattern: str = Field(title="Pattern", description="Which denials are overridden more often.")
    auc: Estimate = Field(title="How well it tells", description="The AUC of this feature alone.")
    words: str = Field(title="In words")


class Transition(ReportPart):
    """The number of decisions with one pair of model level and final level."""

    model_level: str = Field(title="Model's level")
    final_level: str = Field(title="Final level")
    count: int = Field(title="Decisions")


class CounselorSpread(ReportPart):
    """How counselors' override rates differ, beyond chance, on cases they were free to decide."""

    counselors: Count = Field(title="Counselors compared")
    low: float | None = Field(None, title="One in ten overrides less than")
    high: float | None = Field(None, title="One in ten overrides more than")
    p_value: float | None = Field(None, title="Chance of such differences if all were alike")


class OverridesFigures(AuditFigures):
    """Override rates, and counts of dissents, corrections and appeals."""

    override_rate: Estimate = Field(
        title="Decisions that changed the model's level",
        description="The final level is not the model's.",
    )
    free_override_rate: Estimate = Field(
        title="Overrides, of the decisions that counselors were free to change"
    )
    up: Estimate = Field(title="Moved to a higher risk level")
    down: Estimate = Field(title="Moved to a lower risk level")
    denial_override_rate: Estimate = Field(title="Model's denials that became grants")
    grant_override_rate: Estimate = Field(title="Model's grants that became denials")
    dissent_rate: Estimate = Field(title="Cases with an override that the policy refused")
    label_coverage: Estimate = Field(
        title="Outcomes known", description="Due decisions that have a usable outcome."
    )
    denial_label_coverage: Estimate = Field(title="Outcomes known among the model's denials")
    confidence: Estimate = Field(title="Average confidence, from 1 to 5")
    override_auc: Estimate = Field(
        title="How predictable overrides are",
        description="The AUC with which features tell overridden denials; 0.5 is chance.",
    )
    counselor_spread: CounselorSpread = Field(title="Differences between counselors")
    dissents: Count = Field(title="Overrides that the policy refused")
    exceptions: Count = Field(title="Supervisors' exceptions")
    corrections: Count = Field(title="Decisions that corrected an earlier one")
    appeals: Count = Field(title="Denials that were appealed")
    rulings: Count = Field(title="Appeals with a ruling")
    reversals: Count = Field(title="Denials reversed on appeal")
    reversal_rate: Estimate = Field(title="Rulings that reversed the denial")
    rescored_grants: Count = Field(title="Grants scored again into a denial")
    rescored_denials: Count = Field(title="Denials scored again into a grant")
    lottery_grants: Count = Field(title="Grants by lottery")
    reasons: dict[str, int] = Field(title="Overrides by the reason given")
    override_features: list[TellingFeature] = Field(title="Whose denials are overridden")
    transitions: list[Transition] = Field(title="From the model's level to the final one")


class OverridesReport(Report[OverridesFigures]):
    """How often counselors depart from the model, which way, and for whom."""

    main_figures = (
        MainFigure(
            "denial_override_rate",
            "the share of the model's denials that counselors overrode",
            fall_suggests_overreliance=True,
        ),
        MainFigure(
            "override_rate",
            "the share of decisions that changed the model's level",
            covers_both_directions=True,
        ),
        MainFigure("dissent_rate", "the share of cases with an override that the policy refused"),
    )
    compares_groups = True
