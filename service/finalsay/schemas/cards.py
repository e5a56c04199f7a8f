"""A model's card. It holds summaries only, and null for what cannot be computed."""

from bisect import bisect_left
from typing import Literal

from pydantic import BaseModel

from finalsay.schemas.comparison import Comparison

Explainer = Literal["tables", "shap", "linear"]
ContributionUnit = Literal["log_odds", "probability"]


class CalibrationBin(BaseModel):
    """The mean predicted risk and the observed outcome rate in one bin."""

    rows: int
    predicted: float
    observed: float


class Figures(BaseModel):
    """Accuracy metrics. Positive means on the high-risk side of the program's line."""

    rows: int
    effective_rows: int | None = None
    """With weights or repeated persons: Kish's effective sample size, over persons."""
    outcome_rate: float
    mean_probability: float
    auc: float | None
    auc_interval: tuple[float, float] | None
    """95%, by DeLong's method, or cluster-robust with weights or repeated persons."""
    brier: float
    calibration_error: float
    """The mean gap between predicted and observed rates over the bins of `calibration`."""
    calibration: list[CalibrationBin]
    grant_rate: float
    false_positive_rate: float | None
    false_negative_rate: float | None

    @property
    def is_reversed(self) -> bool:
        """Whether the AUC is significantly below 0.5. An AUC of exactly 0 has no interval."""
        if self.auc_interval:
            return self.auc_interval[1] < 0.5
        return self.auc == 0 and self.rows * min(self.outcome_rate, 1 - self.outcome_rate) > 1.5


class CalibrationCheck(BaseModel):
    """The result of the calibration test. `passed` is null if it was not run."""

    passed: bool | None
    p_value: float | None = None
    warning: str | None = None


class Tails(BaseModel):
    """The tenth lowest and tenth highest real values, and the shares of all rows beyond them."""

    low: float
    high: float
    below: float
    above: float


class FeatureBaseline(BaseModel):
    """Shares of all rows: `shares` or `categories`, `other` and `missing` add up to one."""

    missing: float
    edges: list[float] = []
    """For a number. A value at or above an edge is in the next bin."""
    shares: list[float] = []
    """For a number: one more than `edges`."""
    common: list[tuple[float, float]] | None = None
    """For a number: each special code or common value, and its part of `shares`. Null in 0.1.0."""
    tails: Tails | None = None
    """For a number. They too are part of `shares`."""
    categories: dict[str, float] = {}
    """For a category, or a boolean as "true" and "false"."""
    other: float = 0.0
    """Categories too rare to name."""


class Baseline(BaseModel):
    """What the training or check data looked like."""

    rows: int
    features: dict[str, FeatureBaseline]
    score_quantiles: list[float]
    """The middle probability of each of many equal slices of the rows, rising."""

    def compute_share_below(self, threshold: float) -> float:
        """Return the share of baseline cases whose probability is below `threshold`."""
        return bisect_left(self.score_quantiles, threshold) / len(self.score_quantiles)


class Split(BaseModel):
    """Identifies a model's training rows in a later table that starts with the same rows."""

    seed: int
    outcomes: str
    """A digest of the whole outcome column."""
    refitted: bool = False
    """Whether the model was then fitted to the held-out rows too, as it is since 0.3.0."""


class Retraining(BaseModel):
    """What a retrained model learned from."""

    table_rows: int
    labelled_rows: int
    imputed_rows: int
    """Cases whose outcome was hidden or held back, and which were labelled with a probability."""
    overridden_rows: int
    """Those of `labelled_rows` whose outcome was seen only because a person overrode the advice."""
    override_offset: float | None
    """Their fitted difference from other cases with the same score, in log-odds."""
    prior_weight: float
    """How much a labelled row's logged probability counted beside its outcome."""
    drift_corrected: bool


class Card(BaseModel):
    """A model's description and measured accuracy."""

    source: Literal["trained", "retrained", "uploaded"]
    rows: int | None
    """Rows of the training table, held-out ones included, or of the check data."""
    family: str = "xgboost"
    """The kind of model, such as "lightgbm" or "scorecard"."""
    trees: int
    depth: int
    rounds: str | None = None
    """For a model with a `best_iteration`: which of its boosting rounds are used, and why."""
    features: list[str]
    explainer: Explainer
    line: float
    """The threshold between grants and denials when the figures were made."""
    overall: Figures | None = None
    """On held-out rows; for an uploaded model, on the check data."""
    groups: dict[str, dict[str, Figures | None]] = {}
    """By attribute, then value. Values with under ten rows are not named, but pooled."""
    calibration: CalibrationCheck
    largest_difference: float | None = None
    """From the owner's own probabilities in the check data."""
    baseline: Baseline | None = None
    split: Split | None = None
    retraining: Retraining | None = None
    comparison: Comparison | None = None
    """With the model that was active when this one was added."""
    warnings: list[str] = []
    """Everything that a reader should be told, the calibration warning included."""

    @property
    def learned_from_ledger(self) -> bool:
        return self.comparison is not None and self.comparison.learned_from_ledger

    def compute_grant_rate(self, line: float, grants_low: bool) -> float | None:
        """Return the share of baseline cases that the model grants at the threshold `line`."""
        if self.baseline is None:
            return None
        share_below = self.baseline.compute_share_below(line)
        return share_below if grants_low else 1 - share_below
