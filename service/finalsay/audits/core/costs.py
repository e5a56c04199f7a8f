"""Estimate whether departing from a prediction reduced the cost-weighted loss."""

from functools import partial
from typing import Literal

import numpy as np

from finalsay.audits.core.error_rates import compute_cost_thresholds, compute_losses
from finalsay.audits.core.outcomes import classify_outcomes, get_decision_effect_caveat
from finalsay.audits.core.rows import Rows
from finalsay.program import Program
from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import BoolArray
from finalsay.stats.columns import count_true
from finalsay.stats.intervals import add_variance, to_mean_estimate
from finalsay.stats.outcome_bounds import Bounds, bound_expected_score, to_bounded_estimate

COST_RATIO_REMEDY = (
    "Decide how many needless high-risk calls are as bad as one missed case, and have the "
    "program's administrator record that cost ratio"
)


def get_cost_source(program: Program) -> Literal["cost_ratio", "threshold"] | None:
    """Return the program setting that determines the costs of errors, or None if it has none."""
    if program.outcome.cost_ratio:
        return "cost_ratio"
    return "threshold" if program.thresholds else None


def estimate_loss_change(
    rows: Rows, predictions: BoolArray, baseline: BoolArray, mask: BoolArray, empty_reason: str
) -> Estimate:
    """Estimate the mean loss of `predictions` minus that of `baseline` over the rows in `mask`.

    A row on which the two agree contributes zero, even if its outcome is hidden.
    """
    outcomes, thresholds = classify_outcomes(rows), compute_cost_thresholds(rows)
    prediction_losses, baseline_losses = (
        compute_losses(predictions, thresholds),
        compute_losses(baseline, thresholds),
    )
    change = bound_expected_score(
        prediction_losses[0] - baseline_losses[0],
        prediction_losses[1] - baseline_losses[1],
        outcomes,
        rows.clusters,
        mask,
    )
    changed = mask & outcomes.counted & (predictions != baseline)
    if change and change.identified and (label_count := count_true(changed & outcomes.known)):
        # A few changes with identical outcomes understate the variance, so use the variance at
        # break-even as a floor.
        changed_share = count_true(changed) / count_true(mask & outcomes.counted)
        changed_thresholds = thresholds.compress(changed)
        min_variance = (
            changed_share**2
            * float(np.mean(changed_thresholds * (1 - changed_thresholds)))
            / label_count
        )
        change = Bounds.from_point(
            add_variance(change.lower, max(min_variance - change.lower.variance, 0))
        )
    return to_bounded_estimate(
        change, partial(to_mean_estimate, value_range=(-1, 1), with_p_value=True), empty_reason
    )


def judge_loss_change(rows: Rows, change: Estimate) -> bool | None:
    """Return whether `change` is clearly below zero (True) or clearly above it (False).

    Return None if it is neither, if the costs are unknown, or if decisions may have affected the
    outcomes.
    """
    if not get_cost_source(rows.program) or get_decision_effect_caveat(rows):
        return None
    return change.is_below(0) if change.is_below(0) or change.is_above(0) else None
