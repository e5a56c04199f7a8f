"""Format estimates for summaries, tables and terminals, and build summary sentences."""

from collections.abc import Callable, Iterable, Mapping

from finalsay.schemas.estimates import Estimate
from finalsay.text import format_count
lazy from finalsay.audits.core.selection import Selection

type NumberFormatter = Callable[[float], str]

EXCLUSION_LABELS = {
    "undecided": "not yet decided",
    "no_model": "decided without a model",
    "automatic": "decided automatically",
    "rule": "denied by a rule",
    "undated": "without a date",
    "too_fast": "decided too fast",
    "erased": "erased",
    "withheld": "withheld, as too few to give figures on one counselor",
    "advice_hidden": "decided without seeing the advice",
    "not_free_to_choose": "where the policy left no choice",
    "not_blind": "first judged after seeing the advice",
    "outcome_not_due": "with an outcome that is not due yet",
    "incomplete_period": "from a period whose outcomes are still arriving",
    "no_outcome": "with no outcome on record",
    "no_probability": "without a stated probability",
    "truncated": "from a log that holds only one kind of decision",
    "no_confidence": "without a rating of confidence",
    "no_factors": "without the model's factors",
    "no_features": "without features on record",
    "no_initial": "without an initial judgement",
    "exception": "decided by a supervisor",
    "advice_changed": "decided after the advice changed",
    "against_policy": "decided against the policy",
    "other_direction": "not overridden in that direction",
    "no_counselor": "without a named counselor",
    "no_decisions": "about no decision on record",
    "no_office": "without a named office",
    "display_changed": "displayed differently because of an intervention",
    "outside_period": "outside the weeks that are compared",
    "other_intervention": "under another intervention",
    "no_arm": "outside the experiment",
}
"""The label of each key of `excluded`, worded to follow a number of cases."""


def format_people_count(count: float) -> str:
    return "1 person" if round(count) == 1 else f"{round(count):,} people"


def format_share(value: float) -> str:
    """Format a share as a whole percentage, with a decimal if it would round to 0% or 100%."""
    distance_to_bound = min(abs(value), abs(1 - value))
    if 0 < distance_to_bound < 0.0005:
        return "under 0.1%" if value < 0.5 else "over 99.9%"
    return f"{value:.1%}" if 0 < distance_to_bound < 0.0095 else f"{value:.0%}"


def format_count_of_total(count: float, total: int, noun: str = "case") -> str:
    """Return a phrase such as "412 of 5,000 cases (8%)"."""
    return (
        f"{round(count):,} of {format_count(total, noun)} ({format_share(count / max(total, 1))})"
    )


def format_rate(estimate: Estimate) -> str:
    """Format a rate as "18%", or as "between 10% and 61%" if it has bounds."""
    if estimate.bounds:
        return describe_bounds(estimate.bounds, format_share)
    return "an unknown share" if estimate.value is None else format_share(estimate.value)


def format_per_100(difference: float) -> str:
    """Format the magnitude of a difference in rates, such as "12 in 100"."""
    size = min(abs(difference), 1) * 100
    return f"{size:.1f} in 100" if size < 0.95 else f"{size:.0f} in 100"


def format_change_per_100(difference: float) -> str:
    """Return a phrase such as "12 more cases in 100" or "1 fewer case in 100"."""
    size = format_per_100(difference).split()[0]
    return f"{size} {'more' if difference > 0 else 'fewer'} case{'s' * (size != '1')} in 100"


def find_largest_plausible_difference(differences: Iterable[Estimate]) -> float | None:
    """Return the largest magnitude inside any of the intervals, or None if none has limits."""
    magnitudes = [
        abs(limit)
        for estimate in differences
        for limit in (estimate.low, estimate.high)
        if limit is not None
    ]
    return max(magnitudes, default=None)


def describe_null_result(
    subject: str,
    differences: Iterable[Estimate],
    format_size: NumberFormatter = format_per_100,
) -> str:
    """Return a sentence that reports no clear difference, and the largest plausible one.

    `subject` follows the word "difference", as in "in grants between the arms". A difference that
    was not measured is never reported as absent.
    """
    if (largest := find_largest_plausible_difference(differences)) is None:
        return f"Any difference {subject} cannot be measured yet"
    if (size := format_size(largest)) == format_per_100(1):
        return f"There are too few cases to measure any difference {subject}"
    return f"There is no clear difference {subject}, though one of up to {size} is possible"


def join_sentences(*parts: str | None) -> str:
    """Join the non-empty `parts`, each capitalized and ending in a full stop."""
    return " ".join(f"{part[0].upper()}{part[1:].removesuffix('.')}." for part in parts if part)


def format_range(limits: tuple[float, float], format_number: NumberFormatter) -> str:
    """Return "LOW to HIGH"."""
    return " to ".join(map(format_number, limits))


def describe_bounds(bounds: tuple[float, float], format_number: NumberFormatter) -> str:
    """Return "between LOW and HIGH"."""
    return f"between {format_number(bounds[0])} and {format_number(bounds[1])}"


def format_interval(estimate: Estimate, format_number: NumberFormatter) -> str | None:
    """Return the 95% interval as "LOW to HIGH", or None if the estimate has none."""
    if estimate.low is None or estimate.high is None:
        return None
    return format_range((estimate.low, estimate.high), format_number)


def format_value_or_bounds(estimate: Estimate, format_number: NumberFormatter) -> str | None:
    """Return the value, or else the bounds, or None if the estimate has neither."""
    if estimate.value is not None:
        return format_number(estimate.value)
    return describe_bounds(estimate.bounds, format_number) if estimate.bounds else None


def format_estimate(estimate: Estimate, template: str = "{:.3f}") -> str:
    """Format an estimate inside a sentence: its bounds, or else its value with its interval."""
    if estimate.bounds:
        return describe_bounds(estimate.bounds, template.format)
    if estimate.value is None:
        return f"unknown ({estimate.reason})"
    value, interval = template.format(estimate.value), format_interval(estimate, template.format)
    return f"{value} ({interval})" if interval else value


def format_estimate_cell(
    estimate: Estimate, format_number: NumberFormatter, unit: str = ""
) -> tuple[str, list[str]]:
    """Format an estimate for a table: the cell's main text, and the details shown under it."""
    interval = format_interval(estimate, format_number)
    bounds = estimate.bounds and format_range(estimate.bounds, format_number)
    if estimate.value is not None:
        details = [interval or "no interval", *([f"bounds {bounds}"] if bounds else [])]
        return format_number(estimate.value) + unit, details
    if bounds:
        return bounds + unit, [f"bounds, within {interval}" if interval else "bounds"]
    return "Unknown", [estimate.reason or ""]


def describe_exclusions(excluded: Mapping[str, int]) -> list[str]:
    """Return a phrase such as "12 not yet decided" for each reason that excluded any rows."""
    return [
        f"{count:,} {EXCLUSION_LABELS.get(reason) or reason.replace('_', ' ')}"
        for reason, count in excluded.items()
        if count
    ]


def describe_empty_selection(selection: Selection) -> str:
    """Return the summary for a selection with no rows, with the reasons for any exclusions."""
    if reasons := describe_exclusions(selection.excluded):
        return f"No decision can be used for this audit (left out: {', '.join(reasons)})."
    return "There are no decisions to audit."
