"""The result types of the study, and its one-paragraph summary."""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.stats import gaussian_kde

from finalsay.stats.delong import AucDifference


class DrawSummary(BaseModel):
    """The distribution of a metric over the draws."""

    low: float
    mode: float
    """The peak of a kernel density estimate."""
    median: float
    high: float
    draws: list[float]

    @classmethod
    def from_draws(cls, draws: NDArray[np.float64]) -> Self:
        """Summarize `draws`, taking the mode from a Gaussian KDE with Scott's bandwidth."""
        low, high = draws.min(), draws.max()
        grid = np.linspace(low, high, 512)
        mode = grid[gaussian_kde(draws)(grid).argmax()] if high - low > 1e-9 else low
        return cls(low=low, mode=mode, median=np.median(draws), high=high, draws=draws.tolist())


class OutcomeRates(BaseModel):
    """The adverse rate among the held-out cases that each model would select first."""

    share: float
    initial: float
    without_error: float
    with_error: float


class OverridePoint(BaseModel):
    """The result at one override rate of the sweep."""

    override_rate: float
    overrides: int
    auc: DrawSummary
    auc_pr: DrawSummary


class SelectionPoint(BaseModel):
    """The result at one selection rate of the sweep."""

    selection_rate: float
    size: int
    auc_initial: float
    auc_without_error: float
    auc_pr_initial: float
    auc_pr_without_error: float


class Study(BaseModel):
    """The study's result. As in the paper, "error" in a field name means overrides."""

    summary: str = ""
    rows: int
    size: int
    selection_rate: float
    override_rate: float
    overrides: int
    """In each draw."""
    subgroup: str | None
    draws: int
    seed: int
    auc_initial: float
    auc_without_error: float
    auc_with_error: DrawSummary
    auc_naive: float
    auc_pr_initial: float
    auc_pr_without_error: float
    auc_pr_with_error: DrawSummary
    auc_pr_naive: float
    delong: dict[str, AucDifference]
    """Keyed FIRST_vs_SECOND; the value is the first's AUC minus the second's."""
    outcome_rates: list[OutcomeRates]
    override_sweep: list[OverridePoint] | None
    selection_sweep: list[SelectionPoint] | None
    notes: list[str]


def summarize_study(study: Study) -> str:
    """Describe the study's AUCs and their DeLong tests in one paragraph."""

    def describe_change(comparison: str) -> str:
        test = study.delong[comparison]
        if test.p_value is None or test.p_value >= 0.05:
            return "not clearly different from"
        return "above" if test.value > 0 else "below"

    return (
        f"Retrained on selected cases alone, the model's AUC is {study.auc_without_error:.3f}, "
        f"{describe_change('without_error_vs_initial')} the initial {study.auc_initial:.3f}. With "
        f"{study.override_rate * 100:g}% of the other cases overridden it is typically "
        f"{study.auc_with_error.mode:.3f}, {describe_change('with_error_vs_without_error')} the "
        "AUC without overrides. Cross-validation on pooled data would report "
        f"{study.auc_naive:.3f}, which does not measure accuracy on all cases."
    )
