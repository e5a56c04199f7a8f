"""The metrics of one arm, and their differences from another arm."""

from functools import partial

import numpy as np

from finalsay.audits.core.discretion import is_supervisor_decision
from finalsay.audits.core.error_rates import (
    NO_OUTCOMES_REASON,
    compute_adverse_rate,
    compute_cost_thresholds,
)
from finalsay.audits.core.experiments import contrast_arms
from finalsay.audits.core.outcomes import classify_outcomes
from finalsay.audits.core.rows import Rows
from finalsay.audits.reliance.metrics import (
    NO_PROBABILITIES,
    compute_probability_deviations,
    compute_rair_and_rsr,
)
from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import Codes, Floats
from finalsay.stats.intervals import (
    compute_mean,
    subtract_rates,
    subtract_statistics,
    to_mean_estimate,
)
from finalsay.stats.outcome_bounds import Bounds, bound_expected_score, to_bounded_estimate

NO_DISAGREEMENTS_REASON = "no free, blind disagreements with a usable outcome"
EMPTY_REASON_BY_METRIC = {
    "grant_rate": "no rows",
    "agreement_final": "no rows",
    "deviation_final": NO_PROBABILITIES,
    "override_rate": "no rows",
    "confidence": "no confidence ratings",
    "adverse_rate": NO_OUTCOMES_REASON,
    "accuracy": NO_OUTCOMES_REASON,
    "rair": NO_DISAGREEMENTS_REASON,
    "rsr": NO_DISAGREEMENTS_REASON,
    "false_negative_share": NO_OUTCOMES_REASON,
    "false_positive_share": NO_OUTCOMES_REASON,
    "loss": NO_OUTCOMES_REASON,
}
RATE_METRICS = {"grant_rate", "adverse_rate", "agreement_final", "override_rate", "rair", "rsr"}
TOO_FEW_UNITS_REASON = "needs two units in each arm"

type ArmMetrics = dict[str, Bounds | None]


def compute_arm_metrics(rows: Rows) -> ArmMetrics:
    """Return the bounds of each metric over `rows`.

    The error metrics omit a term that randomized arms share, so only their differences are
    meaningful.
    """
    clusters, outcomes = rows.clusters, classify_outcomes(rows)
    rair, rsr = compute_rair_and_rsr(rows, outcomes)
    false_negatives, false_positives = _compute_error_scores(rows)
    rated = (rows["confidence"] > 0) & ~is_supervisor_decision(rows)
    line = compute_cost_thresholds(rows)

    def bound_error_share(
        false_negative_cost: Floats | float, false_positive_cost: Floats | float
    ) -> Bounds | None:
        return bound_expected_score(
            false_negatives * false_negative_cost,
            false_positives * false_positive_cost,
            outcomes,
            clusters,
        )

    observed_means = {
        "grant_rate": compute_mean(rows["final_grant"], clusters),
        "agreement_final": compute_mean(rows["final_positive"] == rows["model_positive"], clusters),
        "deviation_final": compute_mean(compute_probability_deviations(rows, "final"), clusters),
        "override_rate": compute_mean(rows["override"], clusters),
        "confidence": compute_mean(rows["confidence"], clusters, rated),
    }
    return {name: Bounds.from_point(statistic) for name, statistic in observed_means.items()} | {
        "adverse_rate": compute_adverse_rate(outcomes.counted, outcomes, clusters),
        "accuracy": bound_error_share(-1, -1),
        "rair": rair,
        "rsr": rsr,
        "false_negative_share": bound_error_share(1, 0),
        "false_positive_share": bound_error_share(0, 1),
        "loss": bound_error_share(1 - line, line),
    }


def _compute_error_scores(rows: Rows) -> tuple[Floats, Floats]:
    """Return each row's false negative score if adverse, and its false positive score if not.

    Randomized arms have the same outcome rates, so a change in errors on the hidden side equals
    minus the change in correct decisions on the observed side.
    """
    positive = rows["final_positive"].astype(np.float64)
    observed = rows.program.outcome.observed
    if observed == "always":
        return 1 - positive, positive
    if (observed == "granted") == rows.program.grants_low:
        return 1 - positive, positive - 1
    return -positive, positive


def estimate_differences(
    arm: ArmMetrics, baseline: ArmMetrics, strata: Codes | None
) -> dict[str, Estimate]:
    """Estimate `arm` minus `baseline` for every metric."""
    return {
        name: estimate_difference(name, arm[name], baseline[name], strata)
        for name in EMPTY_REASON_BY_METRIC
    }


def estimate_difference(
    metric: str, arm: Bounds | None, baseline: Bounds | None, strata: Codes | None
) -> Estimate:
    """Estimate `arm` minus `baseline` for one metric, within randomization `strata` if given."""
    if not (arm and baseline):
        return Estimate.unknown(f"{EMPTY_REASON_BY_METRIC[metric]} in one arm or both")
    if _lacks_units(arm) or _lacks_units(baseline):
        return Estimate.unknown(TOO_FEW_UNITS_REASON, arm.n + baseline.n)
    subtract = subtract_rates if metric in RATE_METRICS else subtract_statistics
    bounds = arm.subtract(baseline, partial(contrast_arms, subtract=subtract, strata=strata))
    value_range = (-4, 4) if metric == "confidence" else (-1, 1)
    return to_bounded_estimate(
        bounds, partial(to_mean_estimate, value_range=value_range, with_p_value=True)
    )


def _lacks_units(bounds: Bounds) -> bool:
    return bounds.n < 2 or bounds.lower.has_single_unit or bounds.upper.has_single_unit
