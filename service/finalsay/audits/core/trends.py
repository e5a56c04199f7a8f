"""Estimate trends for any report that is split by time."""

from typing import Any

import numpy as np
from pydantic import BaseModel

from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.findings import (
    FIRM_ALPHA,
    MEDIUM_IMPORTANCE,
    OVERRELIANCE_NEXT_STEP,
    is_clear,
)
from finalsay.audits.core.flatten import get_figure_title
from finalsay.audits.core.formatting import format_share, join_sentences
from finalsay.audits.core.labels import format_group_phrase
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import UNDECIDED, select_rows
from finalsay.audits.core.splits import PERIODS
from finalsay.program import Program
from finalsay.schemas.audits.common import AuditQuery, Report
from finalsay.schemas.audits.trends import MainFigure, Trend
from finalsay.schemas.estimates import MISSING, Estimate
from finalsay.stats.trends import fit_trend

MIN_ROWS_PER_GROUP = 10
_MIN_RELATIVE_CHANGE = 0.1
"""A change below this fraction of the figure is not reported as a trend."""
_MAX_DEFAULT_FIGURES = 3
_DEFAULT_TURNOVER = 2.0


def add_trends(report: Report[Any], dataset: AuditDataset, query: AuditQuery) -> Report[Any]:
    """Add `trend` to a report that is split by time, and lead its summary with a clear trend.

    A steep, firm fall in a figure that suggests overreliance sets the status to `attention`.
    """
    program = dataset.program
    if report.by not in PERIODS or report.by in program.groups:
        return report
    main_figures = report.main_figures or _list_default_figures(report.overall)
    turnover = _compute_staff_turnover(select_rows(dataset, query, UNDECIDED).rows)
    trends = {
        main_figure.path: _estimate_trend(report, main_figure, turnover)
        for main_figure in main_figures
    }
    test_count = sum(trend.change.p_value is not None for trend in trends.values())
    for trend in trends.values():
        _set_direction(trend, test_count)
    update: dict[str, Any] = {"trend": trends}
    if trending := [
        main_figure
        for main_figure in main_figures
        if trends[main_figure.path].direction != "unclear"
    ]:
        main_figure, trend = trending[0], trends[trending[0].path]
        lead = _describe_trend(report, program, main_figure, trend)
        update["summary"] = _prepend_trend_summary(lead, report)
        is_steep_fall = (trend.later or 0) < (trend.earlier or 0) * 2 / 3
        if (
            main_figure.fall_suggests_overreliance
            and is_steep_fall
            and (trend.change.p_value or 0) < FIRM_ALPHA
        ):
            importance = max(report.importance, MEDIUM_IMPORTANCE)
            next_step = report.next_step or OVERRELIANCE_NEXT_STEP
            update |= {"status": "attention", "importance": importance, "next_step": next_step}
    return report.model_copy(update=update)


def _prepend_trend_summary(lead: str, report: Report[Any]) -> str:
    """Combine the trend's sentence `lead` with the report's own summary."""
    if not report.about_latest_period:
        return f"{lead} Taking the whole time together: {report.summary}"
    # A finding in the latest period takes precedence over the trend.
    needs_attention = report.status == "attention"
    return (
        join_sentences(report.summary, lead)
        if needs_attention
        else join_sentences(lead, report.summary)
    )


def _list_default_figures(figures: BaseModel) -> list[MainFigure]:
    """Return the first estimates of `figures`, for a report that declares no main figures."""
    names = [name for name, value in figures if isinstance(value, Estimate)]
    return [MainFigure(name, template="{:z.3g}") for name in names[:_MAX_DEFAULT_FIGURES]]


def format_main_figure(main_figure: MainFigure, value: float) -> str:
    """Format `value` with the figure's template, or as a share if it has none."""
    return main_figure.template.format(value) if main_figure.template else format_share(value)


def get_estimate_at_path(figures: Any, path: str) -> Estimate:
    """Return the estimate at a dotted `path`, or an unknown estimate if there is none."""
    for name in path.split("."):
        figures = getattr(figures, name, None)
    return figures if isinstance(figures, Estimate) else Estimate.unknown("not measured")


def _compute_staff_turnover(rows: Rows) -> float:
    """Return how much the staff differ between the first and last third of the decisions.

    The result is 0 for the same staff, and about 4 for a complete replacement.
    """
    times = rows.get_series("decided_at")
    order = times.arg_sort(nulls_last=True).to_numpy()[: times.count()]
    named = order[~rows.is_missing("counselor")[order]]
    if len(named) < max(len(order) / 2, 3):
        return _DEFAULT_TURNOVER
    counselor_codes, third = rows["counselor"][named], len(named) // 3
    early, late, overall = (
        np.bincount(codes, minlength=counselor_codes.max() + 1) / len(codes)
        for codes in (counselor_codes[:third], counselor_codes[-third:], counselor_codes)
    )
    return float(((late - early) ** 2).sum() / (overall**2).sum())


def _to_test_scale(estimate: Estimate, logarithmic: bool) -> tuple[float, int, float] | None:
    """Return `(value, row count, standard error)` on the test's scale, or None if unusable."""
    value, low, high = estimate.value, estimate.low, estimate.high
    if value is None or low is None or high is None or estimate.n < MIN_ROWS_PER_GROUP:
        return None
    if logarithmic:
        return (np.log(value), estimate.n, np.log(high / low) / 3.92) if low > 0 else None
    return value, estimate.n, estimate.se or (high - low) / 3.92


def _estimate_trend(report: Report[Any], main_figure: MainFigure, turnover: float) -> Trend:
    """Estimate the change in one figure. `_set_direction` then decides whether it is clear."""
    periods = {
        name: scaled
        for name, figures in report.groups.items()
        if name != MISSING
        and (
            scaled := _to_test_scale(
                get_estimate_at_path(figures, main_figure.path), main_figure.logarithmic
            )
        )
    }
    if len(periods) < 2:
        reason = f"fewer than two periods have this figure from {MIN_ROWS_PER_GROUP} rows or more"
        return Trend(direction="unclear", change=Estimate.unknown(reason))
    values, sizes, errors = np.array(list(periods.values()), dtype=np.float64).T
    overall = _to_test_scale(
        get_estimate_at_path(report.overall, main_figure.path), main_figure.logarithmic
    )
    # The overall standard error grows with the change itself, so cap it at the periods' median.
    staff_error = min(overall[2] if overall else np.inf, float(np.median(errors)))
    fit, names = fit_trend(values, sizes, errors, staff_error, turnover), list(periods)
    levels = [fit.earlier, fit.later, fit.later - fit.margin, fit.later + fit.margin]
    earlier, later, low, high = np.exp(levels).tolist() if main_figure.logarithmic else levels
    return Trend(
        direction="unclear",
        earlier=earlier,
        later=later,
        earlier_until=names[fit.earlier_until],
        later_from=names[fit.later_from],
        change=Estimate(
            value=later - earlier,
            low=low - earlier,
            high=high - earlier,
            n=int(sizes.sum()),
            p_value=fit.p_value,
        ),
    )


def _set_direction(trend: Trend, test_count: int) -> None:
    """Bonferroni-adjust the p-value in place, and set the direction if it is clear and large."""
    change = trend.change
    if change.p_value is None or change.value is None:
        return
    change.p_value = min(change.p_value * test_count, 1)
    size = max(abs(trend.earlier or 0), abs(trend.later or 0))
    is_large = abs(change.value) >= max(_MIN_RELATIVE_CHANGE * size, 0.01)
    if is_clear(change) and is_large and (change.is_above(0) or change.is_below(0)):
        trend.direction = "rising" if change.value > 0 else "falling"


def _describe_trend(
    report: Report[Any], program: Program, main_figure: MainFigure, trend: Trend
) -> str:
    """Return a sentence that states the trend."""
    until, start = (
        format_group_phrase(program, report.by or "", name or "")
        for name in (trend.earlier_until, trend.later_from)
    )
    subject = (
        main_figure.phrase or f"the figure “{get_figure_title(report.overall, main_figure.path)}”"
    )
    verb = "rose" if trend.direction == "rising" else "fell"
    earlier, later = (
        format_main_figure(main_figure, trend.earlier or 0),
        format_main_figure(main_figure, trend.later or 0),
    )
    return join_sentences(
        f"{subject} {verb} from {earlier} (until {until}) to {later} (since {start})"
    )
