"""Compute error rates and losses against outcomes. Positive is the high-risk side."""

import numpy as np

from finalsay.audits.core.rows import Rows
from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import BoolArray, Floats
from finalsay.stats.clusters import Clusters
from finalsay.stats.intervals import to_rate_estimate
from finalsay.stats.outcome_bounds import (
    Bounds,
    Outcomes,
    bound_conditional_rate,
    bound_expected_score,
    to_bounded_estimate,
)

NO_OUTCOMES_REASON = "no usable outcomes"
EMPTY_RATE_REASONS = {
    "accuracy": NO_OUTCOMES_REASON,
    "false_positive_rate": "no case is known to have ended well",
    "false_negative_rate": "no case is known to have had the adverse outcome",
    "precision": "no high-risk call has a usable outcome",
}


def compute_error_rates(
    positive: BoolArray, outcomes: Outcomes, clusters: Clusters
) -> dict[str, Bounds | None]:
    """Return the range of each rate named in `EMPTY_RATE_REASONS`, or None if it has no rows."""
    all_rows = np.ones(len(positive), dtype=bool)
    return {
        "accuracy": bound_expected_score(positive, ~positive, outcomes, clusters),
        "false_positive_rate": bound_conditional_rate(
            positive, False, outcomes, clusters, all_rows
        ),
        "false_negative_rate": bound_conditional_rate(
            ~positive, True, outcomes, clusters, all_rows
        ),
        "precision": bound_expected_score(all_rows, ~all_rows, outcomes, clusters, positive),
    }


def estimate_accuracy(
    mask: BoolArray, positive: BoolArray, outcomes: Outcomes, clusters: Clusters
) -> Estimate:
    """Estimate the accuracy of the predictions `positive` over the rows in `mask`."""
    index = np.flatnonzero(mask)
    predictions = positive[index]
    accuracy = bound_expected_score(
        predictions, ~predictions, outcomes.take(index), clusters.take(index)
    )
    return to_bounded_estimate(accuracy, to_rate_estimate, NO_OUTCOMES_REASON)


def compute_cost_thresholds(rows: Rows) -> Floats:
    """Return, for each row, the risk at which a false positive and a false negative cost the same.

    It comes from the program's `cost_ratio`, else from the row's threshold, else it is 0.5.
    """
    program, thresholds = rows.program, rows["line"]
    if ratio := program.outcome.cost_ratio:
        return np.full(len(rows), 1 / (1 + ratio))
    models = rows.dataset.models
    if program.grant_threshold != 0.5 and models and (is_default := thresholds == 0.5).any():
        # Rows logged before the program had thresholds use its current threshold.
        versions = models().state.versions.values()
        if not any(version.thresholds and version.grant_threshold == 0.5 for version in versions):
            return np.where(is_default, program.grant_threshold, thresholds)
    return thresholds


def compute_adverse_rate(mask: BoolArray, outcomes: Outcomes, clusters: Clusters) -> Bounds | None:
    """Return the range of the adverse outcome rate over the rows in `mask`, or None if empty."""
    index = np.flatnonzero(mask)
    all_rows = np.ones(len(index), dtype=bool)
    return bound_expected_score(all_rows, ~all_rows, outcomes.take(index), clusters.take(index))


def compute_losses(positive: BoolArray, threshold: Floats) -> tuple[Floats, Floats]:
    """Return each prediction's loss if the outcome is adverse, and its loss if it is not."""
    return (1 - threshold) * ~positive, threshold * positive
