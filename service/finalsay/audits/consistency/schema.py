"""The query and report of the `consistency` audit."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, model_validator

from finalsay.schemas.audits.common import AuditFigures, AuditQuery, Count, Report, ReportPart
from finalsay.schemas.audits.trends import MainFigure
from finalsay.schemas.estimates import Estimate
from finalsay.schemas.parameters import InvalidParameter, Parameter


class ConsistencyQuery(AuditQuery):
    """The shared filters and split, with no further parameters."""

    @model_validator(mode="before")
    @classmethod
    def _reject_forced(cls, parameters: Any) -> Any:
        """Give the upgrade step for the `forced` parameter of release 0.2.0."""
        if isinstance(parameters, Mapping) and "forced" in parameters:
            raise InvalidParameter(
                t"{Parameter('forced')} was removed in 0.3.0. Omit it. To study the decisions that "
                t"the policy fixed, export the rows and filter on their forced column"
            )
        return parameters


class CurvePoint(ReportPart):
    """The share of high-risk decisions in one bin of stated probability."""

    bin: str = Field(title="Stated risk")
    probability: float = Field(title="Average stated risk")
    positive_rate: Estimate = Field(title="Placed on the high-risk side")


class ConsistencyFigures(AuditFigures):
    """How often final decisions contradict the counselor's stated probability."""

    against_own_threshold: Estimate = Field(
        title="Decisions at odds with the counselor's own line",
        description="The share on the wrong side of the cut that best fits that counselor.",
    )
    against_threshold: Estimate = Field(
        title="Decisions at odds with the program's line",
        description="The share on the other side of t than the counselor's stated probability.",
    )
    positive_below_half: Estimate = Field(title="Called high risk, of those put below 50%")
    negative_above_half: Estimate = Field(title="Called low risk, of those put above 50%")
    positive_below_threshold: Estimate = Field(
        title="Called high risk, of those put below the program's line"
    )
    negative_above_threshold: Estimate = Field(
        title="Called low risk, of those put above the program's line"
    )
    counselors: Count = Field(title="Counselors")
    counselors_always_at_half: Count = Field(title="Counselors who always draw the line at 50%")
    counselors_with_one_threshold: Count = Field(
        title="Counselors who keep to one line", description="Some cut fits all their decisions."
    )
    agreement_initial: Estimate = Field(
        title="Agreement between counselors before the advice",
        description="As agreement_final, for the levels given before any advice was seen.",
    )
    agreement_final: Estimate = Field(
        title="Agreement between counselors",
        description="Krippendorff's ordinal alpha of the final levels, on cases that several "
        "counselors judged. It is 1 if they always agree, and 0 if they agree only by chance.",
    )
    curve: list[CurvePoint] = Field(title="High-risk calls by stated risk")


class ConsistencyReport(Report[ConsistencyFigures]):
    """Whether counselors' levels follow from their own stated probabilities."""

    main_figures = (
        MainFigure("against_threshold", "the share of levels that went against the stated risk"),
    )

    threshold: float = Field(
        title="The program's line", description="The present threshold between the sides, t."
    )
