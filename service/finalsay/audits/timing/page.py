"""The charts and page layout of the `timing` audit."""

from collections.abc import Iterator
from functools import partial

from finalsay.audits.presentation import plots
from finalsay.audits.presentation.audit_run import AuditRun, Measure, mark_table_only
from finalsay.audits.presentation.chart_spec import COUNT, SECONDS, ChartSpec, DataPoint
from finalsay.audits.presentation.layout import PageLayout
from finalsay.text import capitalize_first

_MEDIAN, _RUSHED = Measure("median_seconds", SECONDS), Measure("under_5_seconds")


def _build_charts(run: AuditRun) -> Iterator[ChartSpec]:
    """Yield the table of rushing counselors and the chart of accuracy by speed."""
    overall = run.report.overall
    count_measures = [
        Measure(path, COUNT) for path in ("under_5_seconds", "decisions", "all_under_5_seconds")
    ]
    yield ChartSpec(
        "rushing",
        "Counselors who are quick and hardly ever override",
        "The decisions looked at are those that the counselor was free to change: all of them, or "
        "the latest 50 if the habit is recent. Most took under 5 seconds.",
        "Counselor",
        [
            measure.to_data_point(counselor.counselor, counselor)
            for counselor in overall.rushing_counselors
            for measure in count_measures
        ],
        ranked=True,
    )
    yield ChartSpec(
        "accuracy",
        "Accuracy by speed",
        "How often the final decision matched the outcome. Easy cases may also be quick ones.",
        "Time taken",
        [
            DataPoint(capitalize_first(f"{band.seconds} seconds"), "Accuracy", band.accuracy)
            for band in overall.accuracy_by_speed
        ],
        partial(plots.plot_intervals, axis="Accuracy"),
    )


LAYOUT: PageLayout = PageLayout(
    [_MEDIAN, _RUSHED], _build_charts, [_MEDIAN, *mark_table_only(_RUSHED)], headline=1
)
