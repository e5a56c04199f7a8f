"""Query and report models of the `drivers` audit."""

from pydantic import Field

from finalsay.schemas.audits.common import AuditFigures, AuditQuery, Names, Report, ReportPart
from finalsay.schemas.estimates import Estimate


class DriversQuery(AuditQuery):
    features: Names | None = Field(
        None,
        description="Features or groups, joined by commas. By default eight: those that counselors "
        "weigh beyond the advice, then those that go most with either side or with overrides.",
    )


class Driver(ReportPart):
    """One step in one feature, with the other terms held equal."""

    feature: str = Field(title="Feature")
    term: str = Field(title="Step", description="The step that the figures are for.")
    extra_high_risk: Estimate = Field(
        title="Extra high-risk calls, from the same counselor given the same advice",
        description="A difference in shares, among decisions that the policy left free.",
    )
    model: Estimate = Field(
        title="Weight in the model's advice", description="Log-odds of its high-risk side."
    )
    final: Estimate = Field(
        title="Weight in final decisions", description="Log-odds of their high-risk side."
    )
    beyond_model: Estimate = Field(
        title="Weight in final decisions, given the same advice",
        description="Log-odds, among decisions that the policy left free.",
    )
    label: str = Field(title="Name", description="The feature, as readers know it.")
    step: str = Field(title="Compared", description="The term, in plain words.")


class NumericDriver(Driver):
    """A driver whose step is one standard deviation. It is serialized as a plain `Driver`."""


class DriversFigures(AuditFigures):
    drivers: list[Driver] = Field(title="What is weighed")


class DriversReport(Report[DriversFigures]):
    """What decisions weigh that the model's predictions do not."""

    features: list[str] = Field(title="Features looked at")
