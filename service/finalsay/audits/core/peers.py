"""Compare a filtered answer, and each office, with the rest of the program."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from finalsay.audits.core.findings import FIRM_ALPHA, OVERRELIANCE_NEXT_STEP, Finding
from finalsay.audits.core.formatting import NumberFormatter
from finalsay.audits.core.labels import format_group_phrase
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import Exclusions, Selection, select_rows
from finalsay.audits.core.splits import MAX_GROUP_COUNT, split_rows
from finalsay.schemas.estimates import MIN_GROUP_SIZE, MISSING, Estimate
from finalsay.text import format_list

HARMFUL_RATIO = 0.5
"""A figure below this fraction of its value elsewhere suggests overreliance."""


class PeerMeasure(NamedTuple):
    """A figure that falls when counselors stop reviewing the advice."""

    phrase: str
    """Its name as the subject of a sentence."""
    estimate: Callable[[Rows], Estimate]
    format_value: NumberFormatter


def compare_with_peers(
    selection: Selection, exclusions: Exclusions, measure: PeerMeasure
) -> tuple[list[Finding], list[str]]:
    """Compare the selection with the rest and its offices with each other.

    Return the findings, and a sentence on each harm.

    Args:
        exclusions: Those that `selection` was made with, which then apply to the rest too.
    """
    results = [
        _compare_with_rest(selection, exclusions, measure),
        _compare_offices(selection.rows, measure),
    ]
    pairs = [result for result in results if result]
    return (
        [finding for finding, _ in pairs],
        [text for finding, text in pairs if finding.status == "attention"],
    )


def _compare_with_rest(
    selection: Selection, exclusions: Exclusions, measure: PeerMeasure
) -> tuple[Finding, str] | None:
    """Compare an office or counselor with the others on the same dates, else with other dates.

    Arms and models differ by design, so those filters apply to the rest too.
    """
    rows, query = selection.rows, selection.query
    for filter_names in (("office", "counselor"), ("since", "until")):
        if not any(getattr(query, name) for name in filter_names):
            continue
        wider_query = query.model_copy(update=dict.fromkeys(filter_names))
        wider = select_rows(rows.dataset, wider_query, exclusions, complete_logs=True).rows
        rest = wider.filter(~np.isin(wider.index, rows.index)).recluster("counselor")
        own, other = measure.estimate(rows), measure.estimate(rest)
        if other.value and other.low and other.n >= MIN_GROUP_SIZE:
            text = (
                f"{measure.phrase} is {measure.format_value(own.value or 0)} here, against "
                f"{measure.format_value(other.value)} in the rest of the program"
            )
            is_low = _is_far_below(own, other.low, test_count=1)
            return _build_finding(measure, own, other.value, is_low), text
    return None


def _compare_offices(rows: Rows, measure: PeerMeasure) -> tuple[Finding, str] | None:
    """Return a finding on the offices that are far below the median of the others, if any."""
    if not 2 < len(rows.get_categories("office")) <= MAX_GROUP_COUNT:
        return None
    estimates = {
        name: estimate
        for name, office_rows in split_rows(rows, "office").items()
        if name != MISSING
        and (estimate := measure.estimate(office_rows.recluster("counselor"))).n >= MIN_GROUP_SIZE
    }
    if len(estimates) < 2:
        return None
    # Only an office in the lower half can be far below, so the lowest stands for the one left out.
    typical = float(np.median(sorted(estimate.value or 0 for estimate in estimates.values())[1:]))
    low_offices = {
        name: estimate
        for name, estimate in estimates.items()
        if _is_far_below(estimate, typical, len(estimates))
    }
    if not low_offices:
        return None
    values = [
        f"{measure.format_value(estimate.value or 0)} in "
        f"{format_group_phrase(rows.program, 'office', name)}"
        for name, estimate in low_offices.items()
    ]
    text = (
        f"{measure.phrase} is {format_list(values, 3)}, against {measure.format_value(typical)} "
        "in a typical office"
    )
    return _build_finding(measure, next(iter(low_offices.values())), typical, True), text


def _is_far_below(estimate: Estimate, reference: float, test_count: int) -> bool:
    """Return whether the value is harmfully low, and firmly below `reference` (Bonferroni)."""
    if estimate.value is None or estimate.high is None or estimate.n < MIN_GROUP_SIZE:
        return False
    widening_factor = float(ndtri(FIRM_ALPHA / test_count) / ndtri(0.025))
    firm_limit = estimate.value + widening_factor * (estimate.high - estimate.value)
    return estimate.value < HARMFUL_RATIO * reference and firm_limit < reference


def _build_finding(
    measure: PeerMeasure, estimate: Estimate, reference: float, is_low: bool
) -> Finding:
    return Finding(
        question=f"whether {measure.phrase} is far lower here than elsewhere",
        estimate=estimate,
        threshold=HARMFUL_RATIO * reference,
        direction="below",
        detected=is_low,
        next_step=OVERRELIANCE_NEXT_STEP,
    )
