"""Build the finding of the `what-if` audit."""

from dataclasses import replace

from scipy.special import ndtri

from finalsay.audits.core.costs import COST_RATIO_REMEDY, get_cost_source
from finalsay.audits.core.findings import (
    CLEAR_ALPHA,
    FIRM_ALPHA,
    LOW_IMPORTANCE,
    Conclusion,
    Finding,
    draw_conclusion,
    report_not_applicable,
    report_unknown,
)
from finalsay.audits.core.formatting import (
    describe_empty_selection,
    format_people_count,
    format_rate,
    format_share,
)
from finalsay.audits.core.labels import format_arm_label
from finalsay.audits.core.outcomes import (
    DECISION_EFFECT_REMEDY,
    TRUNCATED_LOG_REMEDY,
    explain_insufficient_outcomes,
    find_truncation_reason,
    get_decision_effect_caveat,
)
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import Selection
from finalsay.audits.what_if.capacity import MIN_CASELOAD_DAYS, CapacityPlan
from finalsay.audits.what_if.schema import ModelAlone, WhatIfFigures, WhatIfQuery
from finalsay.schemas.estimates import Estimate
from finalsay.text import format_list

MAX_DESCRIBED_ARM_COUNT = 2
MIN_THRESHOLD_ROW_COUNT = 100
MAX_UNEXPLAINED_SHORTFALL = 0.02
"""The summary attributes a larger shortfall from the capacity to tied scores."""
MAX_OVERRUN = 0.02
"""Final grants may exceed the capacity by this share of cases before it needs attention."""


def summarize_what_if(
    selection: Selection, query: WhatIfQuery, figures: WhatIfFigures, plan: CapacityPlan
) -> Conclusion:
    """Return the finding on the capacity if `query` gives one, and otherwise on the model alone."""
    rows = selection.rows
    if not len(rows):
        return report_not_applicable(describe_empty_selection(selection))
    if reason := find_truncation_reason(rows):
        lead = f"What the model would do alone or at another line is unknown, because {reason}"
        return report_unknown(lead, remedy=TRUNCATED_LOG_REMEDY)
    if query.places or query.places_per_month:
        return _summarize_capacity(rows, query, figures, plan)
    return _summarize_model_alone(rows, figures.model_alone)


def format_threshold(threshold: float) -> str:
    """Format `threshold` as a percentage with one decimal, or two if it is below 1%."""
    return f"{threshold:.1%}".replace(".0%", "%") if threshold >= 0.01 else f"{threshold:.2%}"


def _summarize_capacity(
    rows: Rows, query: WhatIfQuery, figures: WhatIfFigures, plan: CapacityPlan
) -> Conclusion:
    """Return the finding on the threshold that fills the capacity."""
    if not figures.thresholds:
        limitation = "No line can be found, because the advice has no probabilities"
        return report_unknown(
            limitation, remedy="Import or send the model's probability with its advice"
        )
    if plan.grant_share is None or plan.threshold is None:
        limitation = (
            f"The monthly caseload is unknown, because it takes {MIN_CASELOAD_DAYS} days of "
            "decisions"
        )
        return report_unknown(
            limitation, remedy="Give the places as a share of cases, or import dates"
        )
    benefit, cases_per_month = rows.program.wording.benefit, plan.cases_per_month or 0
    final_rate = figures.final_grant_rate
    final_text = f"Today {format_rate(final_rate)} of cases get {benefit} in the end"
    overrun = Finding(
        question="whether today's grants fit within the places",
        estimate=final_rate,
        threshold=plan.grant_share + MAX_OVERRUN,
        next_step="Decide whether to fund more places, or to move the line to "
        f"{format_threshold(plan.threshold_with_overrides or 0)} and check again in a month",
    )
    if plan.grant_share == 1:
        applicants = format_people_count(cases_per_month)
        lead = f"There are places for everyone: about {applicants} a month apply"
        return draw_conclusion([overrun], lead, final_text)
    grant_rates = {candidate.threshold: candidate.grant_rate for candidate in figures.thresholds}
    capacity_text = f"{format_share(plan.grant_share)} of cases,"
    if query.places_per_month:
        capacity_text = (
            f"{format_people_count(query.places_per_month)} a month, of about "
            f"{cases_per_month:,.0f},"
        )
    side = "below" if rows.program.grants_low else "at or above"
    lead = f"To give {benefit} to {capacity_text} the model alone would grant {side} a risk of "
    lead += format_threshold(plan.threshold)
    reached_share = grant_rates[plan.threshold].value or 0
    if reached_share < plan.grant_share - MAX_UNEXPLAINED_SHORTFALL:
        lead += (
            f", which reaches only {format_share(reached_share)} because many cases have the same "
            "score"
        )
    current_text = None
    if figures.threshold is not None:
        current_share = format_share(grant_rates[figures.threshold].value or 0)
        current_text = (
            f"At today's line of {format_threshold(figures.threshold)} the model grants "
            f"{current_share} of cases"
        )
    if plan.threshold_with_overrides is None:
        overrun_text = (
            f"No line can be relied on to keep within the places, because "
            f"{format_share(plan.denial_override_rate)} of the model's denials are granted anyway"
        )
        next_step = "Decide whether to fund more places, or to limit overrides and the lottery"
        overrun = replace(overrun, detected=True, next_step=next_step)
        return draw_conclusion([overrun], overrun_text, final_text, lead, current_text)
    if grant_rates[plan.threshold].n < MIN_THRESHOLD_ROW_COUNT:
        caveat = "So few decisions give only a rough line"
        return report_unknown(
            lead,
            _describe_override_allowance(plan),
            current_text,
            final_text,
            caveat,
            remedy="More decisions would settle it",
        )
    sentences = lead, _describe_override_allowance(plan), current_text
    if overrun.status == "attention":
        excess_text = f"{final_text}, but there are places for {format_share(plan.grant_share)}"
        return draw_conclusion([overrun], excess_text, *sentences)
    return draw_conclusion([overrun], *sentences, final_text)


def _describe_override_allowance(plan: CapacityPlan) -> str:
    """Return a sentence on the threshold that allows for the current override rates."""
    clauses = [
        text.format(format_share(rate))
        for rate, text in (
            (plan.denial_override_rate, "{} of the model's denials end as grants"),
            (plan.grant_override_rate, "{} of the model's grants end as denials"),
        )
        if rate
    ]
    if not clauses:
        return "No override crosses the line today, so none needs room"
    threshold_text = format_threshold(plan.threshold_with_overrides or 0)
    return f"Today {format_list(clauses)}; to allow for that, put the line at {threshold_text}"


def _summarize_model_alone(rows: Rows, arms: dict[str, ModelAlone]) -> Conclusion:
    """Return the finding on whether the model alone would have a lower loss than each arm."""
    program = rows.program
    if (rows["model_positive"] == rows["final_positive"]).all():
        return report_not_applicable("The model alone would have granted and denied the same cases")

    def describe_arms(names: list[str]) -> str:
        labels = format_list([format_arm_label(program, name) for name in names], 3)
        return f"the decisions in {labels}" if len(arms) > 1 else "the counselors"

    def find_significant_arms(sign: int, alpha: float) -> list[str]:
        return [
            name
            for name, arm in arms.items()
            if _has_significant_sign(arm.loss, sign, alpha / len(arms))
        ]

    worse, better = find_significant_arms(1, CLEAR_ALPHA), find_significant_arms(-1, CLEAR_ALPHA)
    measured_arms = [name for name, arm in arms.items() if _get_bounds(arm.loss)]
    ranked_arms = list(dict.fromkeys([*better, *worse, *measured_arms]))
    count_sentences = [
        f"Against {describe_arms([name])}, in 1,000 cases it would make "
        f"{_format_change_per_thousand(arms[name].false_positive_share)} needless high-risk "
        f"calls, and miss {_format_change_per_thousand(arms[name].false_negative_share)} cases of "
        f"{program.wording.risk}"
        for name in ranked_arms[:MAX_DESCRIBED_ARM_COUNT]
    ]
    question = "Whether the model alone would do better than the counselors"
    if get_decision_effect_caveat(rows):
        cause = "cannot be told, because the decision may itself change the outcome"
        return report_unknown(f"{question} {cause}", remedy=DECISION_EFFECT_REMEDY)
    if measured_arms and not get_cost_source(program):
        return report_unknown(
            f"{question} depends on what each mistake costs",
            *count_sentences,
            remedy=COST_RATIO_REMEDY,
        )
    if not (worse or better):
        bounded_loss = next((arm.loss for arm in arms.values() if arm.loss.bounds), None)
        cause, remedy = explain_insufficient_outcomes(
            rows, bounded_loss or next(iter(arms.values())).loss
        )
        if measured_arms and not bounded_loss:
            cause = "any difference is small enough to be chance"
        return report_unknown(
            f"{question} cannot be told, because {cause}", *count_sentences, remedy=remedy
        )
    verdicts = (("better", better), ("worse", worse))
    lead = "The model alone would do " + ", and ".join(
        f"{word} than {describe_arms(names)}" for word, names in verdicts if names
    )
    lead += ", at the costs that the " + (
        "program states" if get_cost_source(program) == "cost_ratio" else "line implies"
    )
    firmly_better = find_significant_arms(-1, FIRM_ALPHA)
    findings = [
        Finding(
            question=f"whether it would do better than {describe_arms([name])}",
            estimate=arm.loss,
            threshold=0,
            direction="below",
            detected=name in firmly_better,
            next_step="Review the reasons that counselors give for overriding, and decide which "
            "are worth their cost",
            importance=LOW_IMPORTANCE,
            remedy=explain_insufficient_outcomes(rows, arm.loss)[1],
        )
        for name, arm in arms.items()
    ]
    if better and not firmly_better:
        remedy = "More decisions with outcomes would confirm it"
        return report_unknown(lead, *count_sentences, remedy=remedy)
    return draw_conclusion(findings, lead, *count_sentences)


def _get_bounds(estimate: Estimate) -> tuple[float, float] | None:
    """Return the bounds of `estimate`, its value twice if it is identified, or None."""
    return estimate.bounds if estimate.value is None else (estimate.value, estimate.value)


def _has_significant_sign(estimate: Estimate, sign: int, alpha: float) -> bool:
    """Return whether `estimate` has `sign` at significance level `alpha`.

    An estimate with only bounds has no p-value, so its 95% limit is rescaled to `alpha`.
    """
    if estimate.p_value is not None:
        return estimate.p_value < alpha and (estimate.value or 0) * sign > 0
    bounds, limit = _get_bounds(estimate), estimate.low if sign > 0 else estimate.high
    if bounds is None or limit is None:
        return False
    bound = bounds[sign < 0]
    return bool(sign * (bound + (limit - bound) * ndtri(alpha / 2) / ndtri(0.025)) > 0)


def _format_change_per_thousand(estimate: Estimate) -> str:
    """Format a change per 1,000 cases, as "about 12 more" or "between 3 fewer and 40 more"."""
    if not (bounds := _get_bounds(estimate)):
        return "an unknown number of"
    low, high = (round(bound * 1000) for bound in bounds)
    if low == high:
        return f"about {abs(low)} {'more' if low > 0 else 'fewer'}" if low else "about as many"
    if low >= 0:
        return f"between {low} and {high} more"
    if high <= 0:
        return f"between {-high} and {-low} fewer"
    return f"between {-low} fewer and {high} more"
