"""The layout that an audit's page module declares, and the default table of groups."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from finalsay.audits.catalog import AUDITS
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.interventions import list_interventions
from finalsay.audits.presentation import plots
from finalsay.audits.presentation.audit_run import AuditRun, Measure
from finalsay.audits.presentation.chart_spec import COUNT, GENERAL, ChartSpec, DataPoint
from finalsay.charts.markers import DateMarker
from finalsay.program import Program
from finalsay.schemas.estimates import Estimate
from finalsay.text import capitalize_first

DECISIONS = Measure("n", COUNT, charted=False)
GROUP_TABLE_KEY = "groups"
_MAX_DEFAULT_MEASURES = 4


class PageLayout(NamedTuple):
    """How an audit is displayed. Every field has a default."""

    tiles: Sequence[Measure] = ()
    charts: Callable[[AuditRun], Iterable[ChartSpec]] = lambda run: ()
    compared: Sequence[Measure] = ()
    """The columns of the table of groups. Those that are charted share one scale."""
    axis: str = ""
    """That scale's title, where more than one is charted."""
    groups: Callable[[AuditRun], ChartSpec] | None = None
    """Builds the table of groups instead of `compared`, which then adds columns in a terminal."""
    headline: int = 0
    """How many of the tiles the overview shows too."""
    on_overview: str | None = None
    """The key of a chart that the overview shows."""
    tables_in_terminal: bool = False
    """Whether a terminal shows the charts' tables, in place of a list of every figure."""
    list_variants: Callable[[Program], Mapping[str, dict[str, str]]] = lambda program: {}
    """The runs that the overview and the report show: parameters by title suffix."""


def iter_chart_specs(run: AuditRun) -> Iterator[ChartSpec]:
    """Yield the table of groups and then the audit's own charts, skipping those without data."""
    if run.report.n:
        groups = [build_group_table(run)] if run.report.groups else []
        specs = (*groups, *AUDITS[run.name].load_layout().charts(run))
        markers = list_intervention_markers(run.dataset)
        yield from (replace(spec, markers=markers) for spec in specs if spec.has_chartable_data)


def list_intervention_markers(dataset: AuditDataset) -> list[DateMarker]:
    """Return a marker for the start of each intervention."""
    return [
        DateMarker(intervention.start.date(), intervention.spec.name)
        for intervention in list_interventions(dataset)
        if intervention.start <= dataset.now
    ]


def build_group_table(run: AuditRun) -> ChartSpec:
    """Return a table with the audit's main figures for each group."""
    layout = AUDITS[run.name].load_layout()
    if layout.groups:
        return layout.groups(run)
    estimates = [name for name, value in run.report.overall if isinstance(value, Estimate)]
    default_measures = [Measure(name, GENERAL, charted=name == estimates[0]) for name in estimates]
    points = run.build_group_points(
        [DECISIONS, *(layout.compared or default_measures[:_MAX_DEFAULT_MEASURES])]
    )
    caption = "Groups differ in their cases too, so a difference need not be the group's own doing."
    if run.is_time_split:
        caption = "Cases change over time too, so a change need not be the counselors' doing."
    return build_group_chart(run, GROUP_TABLE_KEY, "", caption, points, layout.axis)


def build_group_chart(
    run: AuditRun,
    key: str,
    subject: str,
    caption: str,
    points: Sequence[DataPoint],
    axis: str = "",
    reference: float | None = None,
) -> ChartSpec:
    """Return a chart whose rows are the run's groups: lines for periods, otherwise intervals."""
    axis = axis or next((point.series for point in points if point.charted), "")
    heading = capitalize_first(run.split_name)
    plot = (
        partial(plots.plot_lines, x_title=heading, y_title=axis, reference=reference)
        if run.is_time_split
        else partial(plots.plot_intervals, axis=axis, reference=reference)
    )
    title = capitalize_first(f"{subject} by {run.split_name}".lstrip())
    return ChartSpec(key, title, caption, heading, points, plot, ranked=run.has_unordered_groups)
