"""The page layout of the `perception` audit."""

from collections.abc import Iterator
from functools import partial

from finalsay.audits.presentation import plots
from finalsay.audits.presentation.audit_run import (
    AuditRun,
    Measure,
    build_measure_rows,
    mark_table_only,
)
from finalsay.audits.presentation.chart_spec import COUNT, DECIMAL, POINTS, ChartSpec, DataPoint
from finalsay.audits.presentation.layout import GROUP_TABLE_KEY, PageLayout, build_group_chart

_ACCURACY = [Measure("perceived_accuracy"), Measure("actual_accuracy")]
_CHANGE = [Measure("reported_change"), Measure("actual_change")]
_TRUST, _CONFIDENCE = Measure("trust"), Measure("confidence", DECIMAL)
_GAPS = [Measure("accuracy_gap", POINTS), Measure("change_gap", POINTS)]


def _build_groups_chart(run: AuditRun) -> ChartSpec:
    counts = [Measure("n", COUNT), Measure("counselors", COUNT)]
    points = run.build_group_points(
        [*mark_table_only(*counts), *_ACCURACY, *_CHANGE, *mark_table_only(_TRUST, _CONFIDENCE)]
    )
    caption = "A group of fewer than ten counselors is withheld, and at times the next smallest."
    return build_group_chart(
        run, GROUP_TABLE_KEY, "Belief and record", caption, points, "Share of decisions"
    )


def _iter_charts(run: AuditRun) -> Iterator[ChartSpec]:
    """Yield the charts of beliefs against records, and of their gaps."""
    overall = run.report.overall
    yield ChartSpec(
        "beliefs",
        "What counselors believe, and what they did",
        "Each answer is set beside the decisions that it is about. Changes can be counted only "
        "where a counselor judged before seeing the advice.",
        "Question",
        [
            DataPoint(label, series, getattr(overall, measure.path), figure=measure.path)
            for label, pair in (
                ("Decisions that were right", _ACCURACY),
                ("Decisions that the advice changed", _CHANGE),
            )
            for series, measure in zip(("They think", "The record shows"), pair, strict=True)
        ],
        partial(plots.plot_intervals, axis="Share of decisions"),
    )
    yield ChartSpec(
        "gaps",
        "How far belief is from the record",
        "Above 0, counselors think that the share is higher than it was. A gap whose interval "
        "includes 0 could be chance.",
        "Question",
        build_measure_rows(overall, _GAPS, "Gap"),
        partial(plots.plot_intervals, axis="Belief less record, in percentage points", reference=0),
    )


LAYOUT: PageLayout = PageLayout(
    [*_ACCURACY, *_CHANGE, Measure("overconfident"), _TRUST],
    _iter_charts,
    groups=_build_groups_chart,
    headline=2,
)
