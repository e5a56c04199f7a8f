"""Compare the groups of a split, for audits whose own summary covers all rows."""

from typing import Any

from scipy.special import ndtri

from finalsay.audits.core.findings import CLEAR_ALPHA
from finalsay.audits.core.formatting import describe_null_result, join_sentences
from finalsay.audits.core.labels import (
    decapitalize_label,
    format_group_phrase,
    format_split_label,
    parse_split_attributes,
)
from finalsay.audits.core.splits import PERIODS
from finalsay.audits.core.trends import MIN_ROWS_PER_GROUP, format_main_figure, get_estimate_at_path
from finalsay.program import Program
from finalsay.schemas.audits.common import Report
from finalsay.schemas.audits.trends import MainFigure
from finalsay.schemas.estimates import Estimate

_MIN_GAP = 0.02
_CAVEATS = {
    "counselor": "Their cases may differ, which the counselors audit allows for",
    "arm": "Only the audit of experiment arms can tell whether the arm is the cause",
}


def add_group_comparison(report: Report[Any], program: Program) -> Report[Any]:
    """Add a sentence to the summary on the first main figure that two or more groups have.

    A split by time is left unchanged, because it gets a trend instead.
    """
    by = report.by
    if not by or not report.compares_groups or (by in PERIODS and by not in program.groups):
        return report
    main_figures = sorted(
        report.main_figures,
        key=lambda figure: (
            not (figure.covers_both_directions and program.policy.overrides == "any")
        ),
    )
    for main_figure in main_figures:
        if len(intervals := _collect_group_intervals(report, main_figure)) > 1:
            summary = _describe_comparison(report.summary, program, by, main_figure, intervals)
            return report.model_copy(update={"summary": summary})
    return report


def _collect_group_intervals(
    report: Report[Any], main_figure: MainFigure
) -> dict[str, tuple[float, float, float]]:
    """Return `(value, low, high)` for each group that has an interval from enough rows."""
    estimates = {
        name: get_estimate_at_path(figures, main_figure.path)
        for name, figures in report.groups.items()
    }
    return {
        name: (estimate.value, estimate.low, estimate.high)
        for name, estimate in estimates.items()
        if estimate.value is not None and estimate.low is not None and estimate.high is not None
        if estimate.n >= MIN_ROWS_PER_GROUP
    }


def _describe_comparison(
    overall_summary: str,
    program: Program,
    by: str,
    main_figure: MainFigure,
    intervals: dict[str, tuple[float, float, float]],
) -> str:
    """Return `overall_summary` combined with a sentence on how the groups differ.

    Two groups differ if their Bonferroni-widened intervals do not overlap and their values are at
    least `_MIN_GAP` apart.
    """
    widening_factor = float(ndtri(CLEAR_ALPHA / 2 / len(intervals)) / ndtri(0.025))
    lows = {
        name: value - widening_factor * (value - low) for name, (value, low, _) in intervals.items()
    }
    highs = {
        name: value + widening_factor * (high - value)
        for name, (value, _, high) in intervals.items()
    }
    highest_group, lowest_group = max(lows, key=lows.__getitem__), min(highs, key=highs.__getitem__)
    highest_value, lowest_value = intervals[highest_group][0], intervals[lowest_group][0]
    if lows[highest_group] <= highs[lowest_group] or highest_value - lowest_value < _MIN_GAP:
        _, lower_limits, upper_limits = zip(*intervals.values(), strict=True)
        largest_gap = Estimate(high=max(upper_limits) - min(lower_limits), n=0)
        null_result = describe_null_result(f"in {main_figure.phrase}", [largest_gap])
        unclear = f"By {format_split_label(program, by)}, {decapitalize_label(null_result)}"
        return join_sentences(overall_summary, unclear)
    if "counselor" in parse_split_attributes(program, by):
        # Raw rates depend on the caseload, so only the counselors audit singles anyone out.
        low, high = (
            format_main_figure(main_figure, value) for value in (lowest_value, highest_value)
        )
        gap = f"{main_figure.phrase} differs between counselors, for example {high} against {low}"
        return join_sentences(gap, _CAVEATS["counselor"], f"Taking all together: {overall_summary}")
    highest, lowest = (
        f"{format_main_figure(main_figure, value)} for {format_group_phrase(program, by, group)}"
        for value, group in ((highest_value, highest_group), (lowest_value, lowest_group))
    )
    gap = f"{main_figure.phrase} is {highest}, against {lowest}"
    caveat = _CAVEATS.get(by, "Their cases may differ")
    return join_sentences(gap, caveat, f"Taking all together: {overall_summary}")
