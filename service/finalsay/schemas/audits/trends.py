"""The trend of a figure over the periods of a report that is split by time."""

from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from finalsay.schemas.estimates import Estimate


class MainFigure(NamedTuple):
    """A figure of an audit that trends and group comparisons describe."""

    path: str
    """Its dotted path in the audit's figures."""
    phrase: str | None = None
    """Its name as the subject of a sentence."""
    template: str | None = None
    """A `str.format` template for its value. Without one, the value is formatted as a share."""
    fall_suggests_overreliance: bool = False
    """Whether a steep fall suggests that counselors accept the advice without reading it."""
    logarithmic: bool = False
    covers_both_directions: bool = False
    """Whether groups are compared on it first where the policy allows any override."""


class Trend(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    direction: Literal["rising", "falling", "unclear"] = Field(title="Direction")
    earlier: float | None = Field(None, title="In the earlier periods")
    later: float | None = Field(None, title="In the later periods")
    change: Estimate = Field(
        title="Later less earlier", description="Its p-value allows for all that was tried."
    )
    earlier_until: str | None = Field(None, title="Last of the earlier periods")
    later_from: str | None = Field(None, title="First of the later periods")
