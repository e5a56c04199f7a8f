"""The query and report of the `counselors` audit."""

from typing import Literal

from pydantic import Field

from finalsay.schemas.audits.common import AuditFigures, AuditQuery, Count, Report, ReportPart
from finalsay.schemas.estimates import Estimate


class CounselorsQuery(AuditQuery):
    """The shared filters. The split is always by counselor."""


class CounselorFigures(AuditFigures):
    """Among the decisions that were free to go either way. Totals leave out withheld figures."""

    observed: Count = Field(None, title="Overrides")
    expected: float | None = Field(
        None, title="Overrides expected", description="What colleagues would do with these cases."
    )
    ratio: Estimate = Field(title="Times the expected number")
    flag: Literal["high", "low"] | None = Field(
        None, title="Stands out", description="A reason to ask, not a finding about a person."
    )
    p_value: float | None = Field(
        None,
        title="Chance that anyone ordinary would stand out so far",
        description="Two-sided, and adjusted for the number of counselors compared.",
    )


class FunnelLimit(ReportPart):
    """The ratios between which nobody with a typical caseload is flagged. Null is no limit."""

    expected: float = Field(title="Overrides expected")
    low: float | None = Field(title="Lowest ordinary ratio")
    high: float | None = Field(title="Highest ordinary ratio")


class CounselorsReport(Report[CounselorFigures]):
    """`groups` holds the counselors, whatever `by` is."""

    compared: int = Field(0, title="Counselors compared")
    flagged: int = Field(0, title="Counselors who stand out")
    features: list[str] = Field([], title="Details of the cases that were allowed for")
    funnel: list[FunnelLimit] = Field([], title="Limits of the ordinary")
