"""Compare the outcomes of protected grants with and without a counselor's dissent."""

from functools import partial

from finalsay.audits.core.costs import estimate_loss_change, judge_loss_change
from finalsay.audits.core.error_rates import NO_OUTCOMES_REASON, compute_adverse_rate
from finalsay.audits.core.outcomes import classify_outcomes
from finalsay.audits.core.rows import Rows
from finalsay.audits.reliance.schema import DissentFigures
from finalsay.schemas.estimates import Estimate
from finalsay.stats.columns import count_true
from finalsay.stats.intervals import subtract_rates, to_mean_estimate, to_rate_estimate
from finalsay.stats.outcome_bounds import to_bounded_estimate

DISSENT_UNDERCOUNT_NOTE = (
    "Recording a dissent is optional, so dissent is undercounted: "
    "a counselor who knows that a grant is protected may not try to deny it."
)


def compute_dissent_figures(advised_rows: Rows) -> DissentFigures:
    """Compute adverse rates and the loss difference for the grants that the policy protected."""
    is_protected = (
        advised_rows["forced"] & advised_rows["model_grant"] & advised_rows["final_grant"]
    )
    # Imported logs do not record refused overrides, so their rows cannot have a dissent.
    is_protected &= ~advised_rows["imported"]
    if not is_protected.any():
        counts = dict.fromkeys(["n", "dissents", "known", "adverse"], 0)
        estimate_fields = ["with_dissent", "without_dissent", "difference", "loss_difference"]
        estimates = dict.fromkeys(estimate_fields, Estimate.unknown("no protected grants"))
        return DissentFigures.model_validate({**counts, **estimates, "protection_helped": None})
    rows = advised_rows.filter(is_protected).recluster("counselor")
    outcomes = classify_outcomes(rows)
    has_dissent = rows["dissent"]
    final_positive = rows["final_positive"]
    dissent_rate, no_dissent_rate = (
        compute_adverse_rate(mask, outcomes, rows.clusters) for mask in (has_dissent, ~has_dissent)
    )
    rate_gap = (
        dissent_rate.subtract(no_dissent_rate, subtract_rates)
        if dissent_rate and no_dissent_rate
        else None
    )
    empty_reason = NO_OUTCOMES_REASON if has_dissent.any() else "no dissents"
    loss_difference = estimate_loss_change(
        rows, final_positive, ~final_positive, has_dissent, empty_reason
    )
    return DissentFigures(
        n=len(rows),
        dissents=count_true(has_dissent),
        known=count_true(has_dissent & outcomes.known),
        adverse=count_true(has_dissent & outcomes.adverse),
        with_dissent=to_bounded_estimate(dissent_rate, to_rate_estimate, empty_reason),
        without_dissent=to_bounded_estimate(no_dissent_rate, to_rate_estimate, NO_OUTCOMES_REASON),
        difference=to_bounded_estimate(
            rate_gap,
            partial(to_mean_estimate, value_range=(-1, 1), with_p_value=True),
            empty_reason,
        ),
        loss_difference=loss_difference,
        protection_helped=judge_loss_change(rows, loss_difference),
    )
