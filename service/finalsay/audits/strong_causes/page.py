"""The page layout of the `strong-causes` audit."""

from collections.abc import Iterator
from functools import partial

from finalsay.audits.presentation import plots
from finalsay.audits.presentation.audit_run import AuditRun, Measure
from finalsay.audits.presentation.chart_spec import FINE, ChartSpec, DataPoint
from finalsay.audits.presentation.layout import DECISIONS, GROUP_TABLE_KEY, PageLayout
from finalsay.text import capitalize_first

_STRENGTH = Measure("entered_at", FINE)
_TARGET_LABELS = {"final": "final levels", "adjustment": "overrides", "initial": "first judgements"}
_STRENGTH_CAPTION = "Strength puts the details in order. It has no unit and no interval."


def _iter_charts(run: AuditRun) -> Iterator[ChartSpec]:
    """Yield the chart of causes in order of entry into the lasso path."""
    points = []
    for cause in run.report.overall.causes:
        label, is_significant = run.get_feature_label(cause.feature), cause.beyond_chance
        reading = cause.reading if is_significant else "This could be chance."
        points += [
            _STRENGTH.to_data_point(label, cause)._replace(charted=is_significant),
            DataPoint(label, "What it goes with", reading, charted=False),
        ]
    yield ChartSpec(
        "causes",
        f"What goes with counselors' {_TARGET_LABELS[run.report.target]}",
        f"{_STRENGTH_CAPTION} The chart has only the details that stand out from chance.",
        "Detail",
        points,
        partial(plots.plot_bars, axis="Strength"),
    )


def _build_groups_chart(run: AuditRun) -> ChartSpec:
    """Return a chart of each group's significant causes."""
    points = []
    for key, figures in run.report.groups.items():
        significant = [cause for cause in figures.causes if cause.beyond_chance]
        names = "; ".join(run.get_feature_label(cause.feature) for cause in significant)
        empty_text = (
            "Withheld" if figures.suppressed else figures.reason or "None stands out from chance"
        )
        row = [
            DECISIONS.to_data_point("", figures)._replace(charted=False),
            DataPoint(
                "",
                "Strength",
                significant[0].entered_at if significant else None,
                FINE,
                figure="entered_at",
            ),
            DataPoint("", "Strong causes", names or empty_text, charted=False),
        ]
        points += [run.assign_to_group(key, point) for point in row]
    return ChartSpec(
        GROUP_TABLE_KEY,
        f"Strong causes by {run.split_name}",
        f"The strongest cause comes first, and the strength is its own. {_STRENGTH_CAPTION}",
        capitalize_first(run.split_name),
        points,
        partial(plots.plot_bars, axis="Strength of the strongest cause"),
        ranked=run.has_unordered_groups,
    )


LAYOUT: PageLayout = PageLayout(
    [Measure("fit.explained"), Measure("fit.shared")],
    _iter_charts,
    groups=_build_groups_chart,
    list_variants=lambda program: {
        "of overrides": {"target": "adjustment"},
        "of final levels": {"target": "final"},
    },
)
