"""The query and report of the `drift` audit."""

from typing import NamedTuple, Self

from pydantic import Field, PrivateAttr

from finalsay.schemas.audits.common import AuditFigures, AuditQuery, Count, Name, Report, ReportPart
from finalsay.schemas.audits.trends import MainFigure
from finalsay.schemas.estimates import Estimate


class DriftQuery(AuditQuery):
    """The shared filters, with a split that defaults to `month`."""

    by: Name | None = Field("month", description=AuditQuery.model_fields["by"].description)


class ValueSet(NamedTuple):
    """A set of a feature's values that a report can name, such as "blank" or "40 or more"."""

    label: str
    is_missing: bool = False


class MainChange(ReportPart):
    """The plainest way in which the cases differ from the baseline."""

    what: str = Field(title="Value", description='Such as "blank" or "40 or more".')
    before: float = Field(title="Share in the model's data")
    now: float = Field(title="Share of these cases")
    _is_missing: bool = PrivateAttr(False)

    @classmethod
    def from_value_set(cls, values: ValueSet, before: float, now: float) -> Self:
        """Return the change in the share of `values` from `before` to `now`."""
        change = cls(what=values.label, before=before, now=now)
        change._is_missing = values.is_missing
        return change

    @property
    def value_set(self) -> ValueSet:
        """The values whose share changed. Only their label is serialized."""
        return ValueSet(self.what, self._is_missing)


class Shift(ReportPart):
    """How far a distribution is from that of the model's baseline."""

    n: Count = Field(None, title="Cases compared")
    psi: float | None = Field(
        title="Size of the shift", description="The population stability index; 0 is no change."
    )
    p_value: float | None = Field(description="Holm-adjusted over all features and groups at once.")
    drifted: bool | None = Field(
        title="Drifted", description="An index of 0.1 or more that is beyond chance."
    )
    change: MainChange | None = Field(
        None, title="Main change", description="Given where it drifted."
    )
    largest_possible: float | None = Field(
        None,
        title="Largest change possible",
        description="The upper 95% limit of the change in the share of any one value or range.",
    )


class ShadowFigures(ReportPart):
    """Both models on the same cases, scored from their logged features."""

    same_level: Estimate = Field(title="Same level from both models")
    grant_rate: Estimate = Field(title="Granted by the shadow model")
    active_grant_rate: Estimate = Field(title="Granted by the active model")
    would_deny: Estimate = Field(
        title="Would lose a grant", description="Of all cases: granted by the active model alone."
    )
    would_grant: Estimate = Field(
        title="Would gain a grant", description="Of all cases: granted by the shadow alone."
    )
    mean_difference: Estimate = Field(
        title="Change in predicted risk", description="The shadow's probability less the active's."
    )
    auc: Estimate = Field(
        title="How well the shadow model ranks",
        description="On cases that came after both models were registered.",
    )
    active_auc: Estimate = Field(title="How well the active model ranks")


class DriftFigures(AuditFigures):
    """The advice on record, and the shifts of features and scores from the baseline."""

    mean_probability: Estimate = Field(
        title="Average predicted risk", description="Of the advice on record."
    )
    levels: dict[str, Estimate] = Field(
        title="Advised levels", description="The share advised at each level."
    )
    override_rate: Estimate = Field(title="Overrides")
    compared: Count = Field(
        title="Cases compared",
        description="Cases behind scores, features and shadow; maybe a sample.",
    )
    scores: Shift | None = Field(
        title="Predicted risk", description="The reference model's scores of these cases."
    )
    features: dict[str, Shift] = Field(description="The largest shift comes first.")
    drifted: list[str] = Field(
        title="Features that drifted", description="The features that have drifted."
    )
    shadow: ShadowFigures | None


class Expected(ReportPart):
    """The reference model on its baseline, at today's thresholds."""

    rows: int
    mean_probability: float
    levels: dict[str, float]


class DriftReport(Report[DriftFigures]):
    """Cases and advice against the training data, and a shadow model against the active one."""

    main_figures = (
        MainFigure("mean_probability", "the average risk that the model gave"),
        MainFigure("override_rate", "the share of decisions that changed the model's level"),
    )
    about_latest_period = True

    model: str | None = Field(description="The reference: the active model, or the one asked for.")
    shadow_model: str | None
    baseline: Expected | None
