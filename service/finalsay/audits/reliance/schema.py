"""The query and report of the `reliance` audit."""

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

Quadrant = Literal[
    "appropriate", "indiscriminate", "over_reliance", "under_reliance", "both", "inconclusive"
]


class RelianceQuery(AuditQuery):
    """The shared filters and split, with no further parameters."""


class DissentFigures(ReportPart):
    """The model's grants that the policy protected, with and without a dissent."""

    n: Count = Field(title="Protected grants")
    dissents: Count = Field(title="Protected grants with a dissent")
    known: Count = Field(title="Of those, with a known outcome")
    adverse: Count = Field(title="Of those, ended badly")
    with_dissent: Estimate = Field(title="Ended badly, with a dissent")
    without_dissent: Estimate = Field(title="Ended badly, without a dissent")
    difference: Estimate = Field(title="With a dissent less without")
    loss_difference: Estimate = Field(
        title="Cost of the protection for each dissent",
        description="The loss of granting less that of denying. Below 0, the protection saved.",
    )
    protection_helped: bool | None = Field(
        title="The protection helped", description="Null on the same terms as overrides_helped."
    )


class RelianceFigures(AuditFigures):
    """How counselors' judgements moved after they saw the advice."""

    switch: Estimate = Field(
        title="Moved to the model after disagreeing",
        description="Initial disagreements that ended on the model's side.",
    )
    rair: Estimate = Field(
        title="Took correct advice",
        description="Initial wrong and model right: the share that ends right.",
    )
    rsr: Estimate = Field(
        title="Resisted wrong advice",
        description="Initial right and model wrong: the share that ends right.",
    )
    discernment: Estimate = Field(
        title="Told correct advice from wrong",
        description="RAIR + RSR - 1 within each direction of advice, averaged. 0 is no better "
        "than chance.",
    )
    quadrant: Quadrant | None = Field(
        title="Kind of reliance", description="Null when RAIR or RSR has no rows."
    )
    loss_from_following: Estimate = Field(
        title="Cost of moving to the model",
        description="For each initial disagreement, the final loss less that of the counselor's "
        "first view. Above 0, relying less would have been better.",
    )
    loss_from_resisting: Estimate = Field(
        title="Cost of keeping their own view",
        description="For each initial disagreement, the final loss less the model's. Above 0, "
        "relying more would have been better.",
    )
    agreement_initial: Estimate = Field(title="Agreed with the model at first")
    agreement_final: Estimate = Field(title="Agreed with the model in the end")
    revision: Estimate = Field(
        title="Changed their mind", description="The final side is not the initial one."
    )
    influence: Estimate = Field(
        title="How far they moved towards the model",
        description="The share of the gap in probability that was closed.",
    )
    deviation_initial: Estimate = Field(title="Distance from the model's probability at first")
    deviation_final: Estimate = Field(title="Distance from the model's probability in the end")
    dissent: DissentFigures = Field(title="Dissent against protected grants")
    outcomes: OutcomeCounts = Field(title="Outcomes")


class RelianceReport(Report[RelianceFigures]):
    """Whether counselors take correct advice and resist wrong advice."""

    main_figures = (
        MainFigure(
            "switch", "the share of disagreements in which counselors switched to the model"
        ),
        MainFigure("rair", "the share of correct advice that counselors took when they disagreed"),
        MainFigure("rsr", "the share of wrong advice that counselors resisted"),
        MainFigure("agreement_final", "the share of decisions that agreed with the model"),
    )
    compares_groups = True

    scope: Literal["all", "model_denials"]
