"""Compute a group's grant and error rates, and their gaps and ratios to another group's."""

from functools import partial

from finalsay.audits.core.automation import drop_rule_denials
from finalsay.audits.core.error_rates import EMPTY_RATE_REASONS, compute_error_rates
from finalsay.audits.core.outcomes import classify_outcomes
from finalsay.audits.core.rows import Rows
from finalsay.schemas.estimates import Estimate
from finalsay.stats.intervals import (
    compute_mean,
    estimate_rate_ratio,
    subtract_rates,
    to_mean_estimate,
)
from finalsay.stats.outcome_bounds import Bounds, to_bounded_estimate

JUDGES = ("model", "final")
RECEIVED = "received"
"""The key of the rates of what people received, which belong to neither judge."""
COLUMNS_BY_RECEIVED_RATE = {"benefit_rate": "got_benefit", "appeal_grant_rate": "reversed"}
EMPTY_REASONS_BY_RATE = {"grant_rate": "no rows", **EMPTY_RATE_REASONS}
type GroupRates = dict[str, dict[str, Bounds | None]]
"""Rates by judge, then by field name. A rate with no eligible row is None."""


def compute_group_rates(rows: Rows) -> GroupRates:
    """Compute the grant rate and error rates of the model and of the final decisions.

    A rule's denial counts only in the final grant rate and in what people received.
    """
    eligible = drop_rule_denials(rows)
    outcomes = classify_outcomes(eligible)
    grants = {
        "model": compute_mean(eligible["model_grant"], eligible.case_clusters),
        "final": compute_mean(rows["final_grant"], rows.clusters),
    }
    rates: GroupRates = {
        judge: {
            "grant_rate": Bounds.from_point(grants[judge]),
            # Counselors decide which outcomes are seen, so even the model's errors depend on them.
            **compute_error_rates(eligible[f"{judge}_positive"], outcomes, eligible.clusters),
        }
        for judge in JUDGES
    }
    rates[RECEIVED] = {
        name: Bounds.from_point(compute_mean(rows[column], rows.clusters))
        for name, column in COLUMNS_BY_RECEIVED_RATE.items()
    }
    return rates


def compute_rate_gap(rate: Bounds, reference_rate: Bounds) -> Estimate:
    """Return `rate` minus `reference_rate`, with a test against zero."""
    to_estimate = partial(to_mean_estimate, value_range=(-1, 1), with_p_value=True)
    return to_bounded_estimate(rate.subtract(reference_rate, subtract_rates), to_estimate)


def compute_rate_ratio(rate: Bounds, reference_rate: Bounds) -> Estimate:
    """Return `rate` divided by `reference_rate`, as bounds if either has only bounds."""
    min_ratio = estimate_rate_ratio(rate.lower, reference_rate.upper)
    if rate.identified and reference_rate.identified:
        return min_ratio
    max_ratio = estimate_rate_ratio(rate.upper, reference_rate.lower)
    unidentified_rate = reference_rate if rate.identified else rate
    estimate = Estimate.unknown(unidentified_rate.reason, rate.n + reference_rate.n)
    if min_ratio.value is not None and max_ratio.value is not None:
        estimate.bounds = (min_ratio.value, max_ratio.value)
        estimate.low = min_ratio.low or 0
        estimate.high = max_ratio.high
    return estimate


def compute_contrasts(
    rates: dict[str, Bounds | None], reference_rates: dict[str, Bounds | None]
) -> dict[str, Estimate]:
    """Return each rate's gap and ratio, keyed by their field names in `JudgeGaps`."""
    estimates = {}
    for name, rate in rates.items():
        reference_rate = reference_rates[name]
        empty_reason = (
            f"in the reference group, {EMPTY_REASONS_BY_RATE[name]}"
            if rate
            else EMPTY_REASONS_BY_RATE[name]
        )
        for kind, compare in (("gap", compute_rate_gap), ("ratio", compute_rate_ratio)):
            estimate = (
                compare(rate, reference_rate)
                if rate and reference_rate
                else Estimate.unknown(empty_reason)
            )
            estimates[f"{name}_{kind}"] = estimate
    return estimates
