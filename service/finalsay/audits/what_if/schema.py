"""The query and report of the `what-if` audit."""

from contextlib import suppress
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from finalsay.schemas.audits.common import AuditFigures, AuditQuery, Report, ReportPart
from finalsay.schemas.audits.groups import GroupName
from finalsay.schemas.estimates import Estimate
from finalsay.schemas.parameters import InvalidParameter, Parameter


class WhatIfQuery(AuditQuery):
    """The shared parameters, and an optional capacity as a share or as a monthly count."""

    places: float | None = Field(
        None,
        title="Places, as a share of cases",
        description="Find the line at which this share of cases is granted, such as 0.3 or 30%.",
        json_schema_extra={"x-prominent": True},
    )
    places_per_month: float | None = Field(
        None,
        gt=0,
        le=1e9,
        title="Places a month",
        description="Find the line for this many grants a month, such as 300.",
        json_schema_extra={"x-prominent": True},
    )

    @field_validator("places", mode="before")
    @classmethod
    def _parse_percentage(cls, places: Any) -> Any:
        """Convert text such as "25%" to a share. Other values are validated as numbers."""
        if isinstance(places, str) and (text := places.strip()).endswith("%"):
            with suppress(ValueError):
                return float(text[:-1]) / 100
        return places

    @field_validator("places")
    @classmethod
    def _validate_places(cls, places: float | None) -> float | None:
        if places is not None and not 0 < places < 1:
            raise ValueError(
                "must be a share between 0 and 1, such as 0.3 or 30%. "
                "Give a number of people as places per month"
            )
        return places

    @model_validator(mode="after")
    def _validate_exclusive_capacity(self) -> Self:
        if self.places and self.places_per_month:
            raise InvalidParameter(
                t"give {Parameter('places')} or {Parameter('places_per_month')}, and not both"
            )
        return self


class Gap(ReportPart):
    """The group that the model would grant most often, less the one that it would grant least."""

    highest: GroupName = Field(title="Granted most")
    lowest: GroupName = Field(title="Granted least")
    grant_rate: Estimate = Field(title="Gap in grants")
    false_negative_rate: Estimate = Field(title="Gap in adverse cases missed")
    false_positive_rate: Estimate = Field(title="Gap in needless high-risk calls")


class CandidateLine(ReportPart):
    """The model alone at one line. A score at or above the line is on the high-risk side."""

    threshold: float = Field(title="Line")
    grant_rate: Estimate = Field(title="Granted")
    adverse_caught: Estimate = Field(
        title="Adverse and caught", description="On the high-risk side, as a share of all cases."
    )
    adverse_missed: Estimate = Field(
        title="Adverse and missed", description="On the low-risk side, as a share of all cases."
    )
    gaps: dict[str, Gap] = Field({}, title="Widest gap", description="For each group attribute.")


class ModelAlone(ReportPart):
    """The model alone less an arm's decisions. Above zero, the model alone does worse."""

    n: int = Field(title="Decisions")
    false_negative_share: Estimate = Field(title="Change in missed adverse cases")
    false_positive_share: Estimate = Field(title="Change in needless high-risk calls")
    loss: Estimate = Field(title="Change in mistakes, weighted by their cost")


class Workload(ReportPart):
    """The cases that would need a person, among those that no rule denies."""

    referred_share: float = Field(title="Need a person")
    referred_per_month: float | None = Field(title="Cases a month for people")
    in_force: bool = Field(title="Today's choice")


class ReviewSample(ReportPart):
    """The cases at an automatic level that were drawn for a counselor."""

    n: int | None = Field(title="Cases reviewed")
    disagreement_rate: Estimate = Field(title="Reviewer chose another level")
    changed_rate: Estimate = Field(title="Result changed")


class WhatIfFigures(AuditFigures):
    """Every group is measured at the same lines, which come from all the rows."""

    threshold: float | None = Field(None, title="Today's line")
    final_grant_rate: Estimate = Field(
        title="Get the benefit today",
        description="Of recent cases, after overrides, the lottery and appeals.",
    )
    places: float | None = Field(None, title="Places, as a share of cases")
    cases_per_month: float | None = Field(None, title="Cases a month")
    threshold_for_places: float | None = Field(None, title="Line that fills the places")
    threshold_with_overrides: float | None = Field(
        None,
        title="Line that leaves room for overrides",
        description="Final grants fill the places, if overrides go on at today's rates.",
    )
    model_alone: dict[str, ModelAlone] = Field({}, title="Model alone, against the arm")
    thresholds: list[CandidateLine] = Field([], title="At the line")
    workload: dict[str, Workload] = Field({}, title="With these levels automatic")
    review_sample: ReviewSample | None = Field(None, title="Review sample")


class WhatIfReport(Report[WhatIfFigures]):
    """The model at other thresholds, and the model without the counselors."""
