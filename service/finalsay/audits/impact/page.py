"""The charts and page layout of the `impact` audit."""

from collections.abc import Iterator
from functools import partial

from finalsay.audits.impact.metrics import METRICS
from finalsay.audits.impact.schema import Effects
from finalsay.audits.presentation import plots
from finalsay.audits.presentation.audit_run import AuditRun, Measure, mark_table_only
from finalsay.audits.presentation.chart_spec import ChartSpec, DataPoint
from finalsay.audits.presentation.layout import PageLayout
from finalsay.program import Program
from finalsay.text import capitalize_first

_EFFECTS = [
    Measure(f"effects.{name}", metric.change_format, Effects.model_fields[name].title or "")
    for name, metric in METRICS.items()
]
_AXIS_TITLES = {"share": "Percent", "additive": "Points of confidence"}


def _iter_charts(run: AuditRun) -> Iterator[ChartSpec]:
    """Yield a chart of both groups over time for each figure."""
    for name, metric in METRICS.items():
        axis = _AXIS_TITLES.get(metric.scale, "Cost" if name == "loss" else "Seconds")
        yield ChartSpec(
            name,
            capitalize_first(metric.phrase),
            "Each point is four weeks, from the date shown.",
            "Four weeks from",
            [
                DataPoint(str(point.start), series, estimate, metric.level_format, point.start)
                for point in run.report.overall.series
                if point.figure == name
                for series, estimate in (("Intervention", point.treated), ("Others", point.others))
                if estimate.n
            ],
            partial(plots.plot_lines, x_title="", y_title=axis, zero=metric.scale != "additive"),
        )


def _list_variants(program: Program) -> dict[str, dict[str, str]]:
    return {f"of {entry.name}": {"intervention": entry.name} for entry in program.interventions}


LAYOUT: PageLayout = PageLayout(
    _EFFECTS,
    _iter_charts,
    [_EFFECTS[0], *mark_table_only(*_EFFECTS[1:4])],
    headline=2,
    list_variants=_list_variants,
)
