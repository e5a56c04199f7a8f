"""Build alerts with their charts, for the overview and the report."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial

from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.interventions import DatedIntervention, list_interventions
from finalsay.audits.presentation import plots
from finalsay.audits.presentation.chart_spec import (
    COUNT,
    DECIMAL,
    PERCENT,
    POINTS,
    SECONDS,
    ChartSpec,
    DataPoint,
    Plot,
)
from finalsay.audits.presentation.layout import list_intervention_markers
from finalsay.charts import COLOURS
from finalsay.charts.markers import DateMarker
from finalsay.charts.specs import build_layer, encode_range
from finalsay.monitoring import alerts
from finalsay.monitoring.alert_access import apply_staff_privacy
from finalsay.monitoring.alert_text import format_day
from finalsay.monitoring.monitors import find_signal_series, replay_monitors
from finalsay.monitoring.points import aggregate_points
from finalsay.monitoring.series import MonitoredRows, to_week_index, to_week_start
from finalsay.reporting import figures
from finalsay.reporting.view_models import AlertView, Figure
from finalsay.schemas.alerts import Alert
from finalsay.service import Service
from finalsay.text import capitalize_first

MAX_CHART_COUNT = 12
_LOOKBACK_WEEKS = 39
_FORMATS_BY_UNIT = {"share": PERCENT, "gap": POINTS, "seconds": SECONDS, "rating": DECIMAL}
_AXIS_TITLES_BY_UNIT = {
    "share": "Percent",
    "gap": "Points",
    "seconds": "Seconds",
    "rating": "Confidence",
}


def build_alert_views(
    service: Service, dataset: AuditDataset, *, include_replayed: bool = False
) -> list[AlertView]:
    """Return the alerts recorded at the dataset's position, with charts for unclosed ones.

    With `include_replayed`, the monitors are replayed to add alerts that are not yet recorded.
    """
    assert dataset.head
    # Use the head entry's time and not the clock, so that a position always gives the same result.
    until = dataset.head.time
    program, hides_counselors = dataset.program.name, dataset.program.privacy.counselors == "hidden"
    all_alerts = alerts.load_alerts(service.ledger, program, dataset.as_of)
    if not all_alerts and not include_replayed:
        return []
    # Alerts are stored with counselors' real names.
    dataset = service.datasets.read_with_names(program, dataset.as_of)
    if include_replayed:
        all_alerts = alerts.reconcile_alerts(all_alerts, replay_monitors(dataset, until))
    interventions = list_interventions(dataset)
    markers = list_intervention_markers(dataset)
    unclosed = [alert for alert in alerts.sort_alerts(all_alerts) if alert.status != "closed"]
    monitored_rows = MonitoredRows.from_dataset(dataset, until) if unclosed else None
    charts = [
        _build_alert_figure(monitored_rows, alert, markers)
        if monitored_rows and not (hides_counselors and alert.by == "counselor")
        else None
        for alert in unclosed[:MAX_CHART_COUNT]
    ]
    return [
        AlertView(
            alert,
            charts[index] if index < len(charts) else None,
            _list_responses(interventions, alert),
        )
        for index, alert in enumerate(apply_staff_privacy(service, program, all_alerts))
    ]


def _list_responses(interventions: Sequence[DatedIntervention], alert: Alert) -> list[str]:
    """Return the names of the interventions that started during the alert and cover its group.

    A concealed counselor's alert never matches an intervention that names counselors, because the
    link would reveal the name.
    """
    return [
        entry.spec.name
        for entry in interventions
        if alert.since <= entry.start <= (alert.ended_at or entry.start)
        if alert.by not in ("office", "counselor")
        or not entry.spec.members
        or (alert.by == entry.spec.unit and entry.spec.applies_to(alert.group, alert.group))
    ]


def _build_alert_figure(
    monitored_rows: MonitoredRows, alert: Alert, markers: Sequence[DateMarker]
) -> Figure | None:
    """Chart the alert's figure over time. Return None if it has no data points."""
    series = find_signal_series(monitored_rows, alert)
    if series is None:
        return None
    number_format, axis_title = _FORMATS_BY_UNIT[series.unit], _AXIS_TITLES_BY_UNIT[series.unit]
    recent = [
        point
        for point in aggregate_points(series)
        if point.last_week >= to_week_index(alert.since) - _LOOKBACK_WEEKS
    ]
    data_points = []
    for point in recent:
        label = format_day(to_week_start(point.first_week))
        if point.last_week > point.first_week:
            label += f" ({point.last_week - point.first_week + 1} weeks)"
        data_points.append(
            DataPoint(
                label, axis_title, point.value, number_format, to_week_start(point.last_week).date()
            )
        )
        data_points.append(DataPoint(label, "Cases", point.row_count, COUNT, charted=False))
    if not data_points:
        return None
    reference_label = "the limit" if alert.limit else "the earlier level"
    return figures.render_figure(
        ChartSpec(
            f"alert-{alert.id or alert.monitor}",
            capitalize_first(series.label.rstrip(",")),
            "Weeks with few cases are put together.",
            "Week of",
            data_points,
            partial(_plot_alert, axis=axis_title, reference=alert.expected, since=alert.since),
            hint=f"The dashed line is {reference_label}, and the weeks of the alert are shaded.",
            markers=markers,
        )
    )


def _plot_alert(
    data_points: Sequence[DataPoint], axis: str, reference: float, since: datetime
) -> Plot | None:
    """Plot the figure as a line, with the weeks from `since` onward shaded."""
    plot = plots.plot_lines(data_points, "Week", axis, reference=reference)
    if plot:
        x = plot.chart["layer"][-1]["encoding"]["x"]
        x["axis"]["labelSeparation"] = 12
        shaded = [{"x": str(since.date()), "end": str(data_points[-1].x)}]
        style = {"color": COLOURS[1], "opacity": 0.14}
        plot.chart["layer"].insert(
            0, build_layer(shaded, "rect", style, **encode_range("x", x, "x", "end"))
        )
    return plot
