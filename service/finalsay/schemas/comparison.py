"""The comparison of a candidate model with the active model on the same cases."""

from typing import Literal

from pydantic import BaseModel, Field, computed_field

from finalsay.schemas.estimates import Estimate

Basis = Literal["all_outcomes", "lottery", "overrides", "own_rows", "none"]

MAX_GRANT_RATE_SHIFT = 0.1
MIN_RELEVANT_AUC_DIFFERENCE = 0.01


class Standing(BaseModel):
    """One model's metrics on the cases of a comparison."""

    auc: Estimate
    brier: Estimate
    calibration_error: Estimate | None = Field(
        None, description="The mean gap between predicted and observed rates, in five bands."
    )
    grant_rate: float


class GrantRates(BaseModel):
    """Both models on the same cases, with or without outcomes."""

    cases: int
    candidate: float
    active: float

    @property
    def exceeds_max_shift(self) -> bool:
        return round(abs(self.candidate - self.active), 9) > MAX_GRANT_RATE_SHIFT


class GroupComparison(BaseModel):
    """Both models' grant rates and AUCs within one group."""

    grant_rates: GrantRates
    candidate_auc: float | None = Field(None, description="It takes ten cases of each outcome.")
    active_auc: float | None = None


class SwapSet(BaseModel):
    """The cases that the candidate moves across the line in one direction."""

    cases: int
    labelled: int = Field(description="Those with a known outcome, who need not be typical.")
    adverse: int | None = Field(description="Of `labelled`. Null if those are fewer than ten.")
    groups: dict[str, dict[str, int]] = Field(
        description="Cases by attribute, then value. Values with under ten cases are not named."
    )


class Comparison(BaseModel):
    """A candidate's accuracy and grant rates relative to the active model's."""

    against: str | None = Field(description="The model that was active.")
    as_of: int
    learned_from_ledger: bool = Field(
        True, description="The candidate may have, so it needs an unbiased comparison."
    )
    basis: Basis = Field(description="Where the outcomes come from that rank the two models.")
    summary: str
    cases: int = 0
    labelled: int = 0
    labelled_denials: int = Field(
        0, description='Labels that the model alone would have hidden; grants under "denied".'
    )
    candidate: Standing | None = None
    active: Standing | None = None
    difference: Estimate | None = Field(None, description="The candidate's AUC less the active's.")
    calibration_difference: Estimate | None = Field(
        None, description="The candidate's calibration error less the active's."
    )
    line: float | None = Field(None, description="The threshold behind the grant rates.")
    grant_rates: GrantRates | None = None
    groups: dict[str, dict[str, GroupComparison]] = Field(
        {}, description="By attribute, then value. Values with under ten cases are not named."
    )
    newly_granted: SwapSet | None = Field(None, description="Among the cases of `grant_rates`.")
    newly_denied: SwapSet | None = None
    outcomes_needed: int | None = Field(
        None, description="About how many more would decide the ranking: the lottery's, if hidden."
    )
    override_auc: Estimate | None = Field(
        None, description="Where the basis is overrides: how well features predict them."
    )
    misleading_pooled_auc: float | None = Field(
        None, description="Only on cards from before 0.3.0. Do not go by it."
    )
    notes: list[str] = []

    @property
    def ranks_worse(self) -> bool:
        return self.difference is not None and (self.difference.value or 0) < 0

    @property
    def worse_calibrated(self) -> bool:
        return self.calibration_difference is not None and self.calibration_difference.is_above(0)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def unbiased(self) -> bool:
        return self.basis in ("all_outcomes", "lottery")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def needs_force(self) -> bool:
        """Whether this comparison stands in the way. The guard also looks at the model's card."""
        shifts_grant_rate = self.grant_rates is not None and self.grant_rates.exceeds_max_shift
        lacks_unbiased_test = self.learned_from_ledger and not self.unbiased
        return lacks_unbiased_test or self.ranks_worse or self.worse_calibrated or shifts_grant_rate
