"""The charts and page layout of the `reliance` audit."""

from collections.abc import Iterator
from functools import partial

from finalsay.audits.presentation import plots
from finalsay.audits.presentation.audit_run import (
    AuditRun,
    Measure,
    build_measure_rows,
    mark_table_only,
)
from finalsay.audits.presentation.chart_spec import POINTS, ChartSpec, DataPoint
from finalsay.audits.presentation.layout import PageLayout, build_group_chart
from finalsay.text import capitalize_first

_SWITCH = Measure("switch")
_DISCERNMENT = Measure("discernment", POINTS)
_RATES = [Measure("rair"), Measure("rsr")]
_CORNER_LABELS = {
    "under_reliance": "Keep their own view",
    "appropriate": "Do both",
    "both": "Do neither",
    "over_reliance": "Follow the model",
}
"""The labels of the quadrant chart's corners, left to right and top to bottom."""
_QUADRANT_LABELS = _CORNER_LABELS | {
    "appropriate": "Tell correct advice from wrong",
    "indiscriminate": "Do not tell them apart",
}


def _build_charts(run: AuditRun) -> Iterator[ChartSpec]:
    """Yield the charts of agreement, RAIR against RSR, discernment and dissent."""
    overall = run.report.overall
    yield ChartSpec(
        "agreement",
        "Before and after the advice",
        "Agreeing means being on the same side of the line between grants and denials.",
        "Measure",
        build_measure_rows(
            overall, [_SWITCH, *map(Measure, ("agreement_initial", "agreement_final", "revision"))]
        ),
        partial(plots.plot_intervals, axis="Share"),
    )
    split_run = run.with_split(
        run.report.by or next(filter(run.has_multiple_values, ("arm", "office")), None)
    )
    yield _build_quadrant_chart(split_run)
    if any(figures.discernment.value is not None for figures in split_run.report.groups.values()):
        yield build_group_chart(
            split_run,
            "discernment",
            "telling correct advice from wrong,",
            "How much more often counselors take the advice when it is correct than when it is "
            "wrong. At 0, they take both equally often.",
            split_run.build_group_points([_DISCERNMENT]),
            "Difference, in percentage points",
            reference=0,
        )
    if overall.dissent.dissents:
        yield ChartSpec(
            "dissent",
            "Grants that a counselor wanted to deny",
            f"The policy protected {overall.dissent.n:,} of the model's grants, and counselors "
            f"recorded a disagreement (a dissent) with {overall.dissent.dissents:,}. Recording "
            "one is optional, so there were probably more.",
            "Protected grants",
            build_measure_rows(
                overall.dissent, [Measure("with_dissent"), Measure("without_dissent")]
            ),
            partial(plots.plot_intervals, axis="Share of protected grants"),
        )


def _build_quadrant_chart(run: AuditRun) -> ChartSpec:
    """Build the chart of RAIR against RSR, with a point for each group."""
    figures_by_group = run.report.groups or {"": run.report.overall}
    points = []
    for key, figures in figures_by_group.items():
        verdict = figures.quadrant and _QUADRANT_LABELS.get(figures.quadrant, "Unclear")
        row = [rate.to_data_point("All decisions", figures) for rate in _RATES]
        row.append(DataPoint("All decisions", "Counselors mostly", verdict, charted=False))
        points += [run.assign_to_group(key, point) for point in row] if run.report.groups else row
    caption = "These are the cases where counselor and model first disagreed."
    has_bounds = any(
        point.estimate.value is None and point.drawable and not point.has_wide_bounds
        for point in points
    )
    plot = partial(
        plots.plot_scatter,
        x_title="Took correct advice (RAIR)",
        y_title="Resisted wrong advice (RSR)",
        corners=list(_CORNER_LABELS.values()),
    )
    # Indiscriminate leniency also falls in the "appropriate" corner, so omit the plot.
    if is_indiscriminate := run.report.overall.quadrant == "indiscriminate":
        caption += (
            " Both shares can be high merely because counselors lean one way, whatever the "
            "advice. That is so here, so they are not charted."
        )
    spec = ChartSpec(
        "plane",
        "Taking and resisting advice" + (f", by {run.split_name}" if run.report.groups else ""),
        caption,
        capitalize_first(run.split_name) if run.report.groups else "Decisions",
        points,
        None if is_indiscriminate else plot,
        ranked=run.has_unordered_groups,
        hint="A box is the range that unknown outcomes leave open." if has_bounds else "",
    )
    if spec.plot and (run.is_time_split or len(figures_by_group) > plots.MAX_SERIES_COUNT):
        # A scatter plot identifies its points by colour, which shows no order and few groups.
        spec.plot, spec.hint = build_group_chart(run, "", "", "", points, "Share").plot, ""
    return spec


LAYOUT: PageLayout = PageLayout(
    [_SWITCH, *_RATES, _DISCERNMENT],
    _build_charts,
    [_SWITCH, *mark_table_only(*_RATES, _DISCERNMENT)],
    headline=1,
    on_overview="agreement",
)
