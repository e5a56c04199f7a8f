"""The query and report of the `timing` audit."""

from pydantic import Field

from finalsay.schemas.audits.common import AuditFigures, AuditQuery, Count, Report, ReportPart
from finalsay.schemas.audits.trends import MainFigure
from finalsay.schemas.estimates import Estimate


class TimingQuery(AuditQuery):
    """The shared filters and split, with no further parameters."""


class SpeedBand(ReportPart):
    """The accuracy of final decisions in one range of decision times."""

    seconds: str = Field(title="Seconds")
    accuracy: Estimate = Field(title="Decisions that matched the outcome")


class RushingCounselor(ReportPart):
    """A counselor who decides very quickly and almost never departs from the advice."""

    counselor: str = Field(title="Counselor")
    decisions: int = Field(title="Decisions looked at")
    under_5_seconds: int = Field(title="Made in under 5 seconds")
    all_under_5_seconds: int = Field(
        0,
        title="All their decisions in under 5 seconds",
        description="This includes earlier decisions, and those that the policy fixed.",
    )


class TimingFigures(AuditFigures):
    """The distribution of decision times, and accuracy by time taken."""

    timed: Count = Field(title="Decisions with a recorded time")
    median_seconds: Estimate = Field(title="Typical time, in seconds")
    quantiles: dict[str, Estimate] = Field(
        title="Spread of times, in seconds", description="Seconds at p10, p25, p75 and p90."
    )
    under_5_seconds: Estimate = Field(title="Decisions made in under 5 seconds")
    accuracy_by_speed: list[SpeedBand] = Field(title="Accuracy by time taken")
    rushing_counselors: list[RushingCounselor] = Field(
        title="Counselors who may take the advice unread",
        description="Where they had a choice, over all such decisions or their latest 50: ten or "
        "more timed, most under 5 seconds, and at most one override or dissent in 50.",
    )


class TimingReport(Report[TimingFigures]):
    """How long counselors take from advice to decision."""

    main_figures = (
        MainFigure("median_seconds", "the typical time to decide", "{:,.0f} seconds", True, True),
        MainFigure("under_5_seconds", "the share of decisions made in under 5 seconds"),
    )
