"""The shape of every rate, mean, difference and coefficient."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

MIN_GROUP_SIZE = 10
"""Figures on fewer people than this could identify them, and are suppressed."""
SMALL_GROUPS = "(small groups)"
MISSING = "(missing)"
"""The group of rows that have no value."""


def declare_optional_field(description: str) -> Any:
    """Return a Pydantic field that is omitted from the JSON when it is None."""
    return Field(None, description=description, exclude_if=lambda value: value is None)


class Estimate(BaseModel):
    """A figure with its 95% interval; or null with a reason, and bounds if outcomes are hidden."""

    model_config = ConfigDict(allow_inf_nan=False)

    value: float | None = None
    low: float | None = Field(None, description="With bounds, this and high are outer limits.")
    high: float | None = None
    n: int = Field(description="The rows behind the figure.")
    se: float | None = declare_optional_field("The clustered standard error.")
    p_value: float | None = declare_optional_field(
        "Two-sided, against zero; Holm-adjusted over groups."
    )
    bounds: tuple[float, float] | None = declare_optional_field(
        "The range that hidden outcomes leave open."
    )
    reason: str | None = declare_optional_field("Why the value or its interval is null.")
    note: str | None = declare_optional_field("What to keep in mind when reading this figure.")

    @classmethod
    def unknown(cls, reason: str, n: int = 0) -> Self:
        """Return an estimate that has no value, for the given `reason`."""
        return cls(n=n, reason=reason)

    @property
    def significant(self) -> bool:
        return self.p_value is not None and self.p_value < 0.05

    def is_above(self, threshold: float) -> bool:
        """Return whether the whole interval is above `threshold`."""
        return self.low is not None and self.low > threshold

    def is_below(self, threshold: float) -> bool:
        """Return whether the whole interval is below `threshold`."""
        return self.high is not None and self.high < threshold
