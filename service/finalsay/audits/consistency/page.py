"""The chart and page layout of the `consistency` audit."""

from collections.abc import Iterator
from functools import partial

from finalsay.audits.core.labels import format_percent_range
from finalsay.audits.presentation import plots
from finalsay.audits.presentation.audit_run import AuditRun, Measure
from finalsay.audits.presentation.chart_spec import GENERAL, ChartSpec, DataPoint
from finalsay.audits.presentation.layout import PageLayout

_INCONSISTENCY_RATES = [Measure("against_threshold"), Measure("against_own_threshold")]


def _build_charts(run: AuditRun) -> Iterator[ChartSpec]:
    """Yield the chart of the positive rate by the counselor's stated probability."""
    yield ChartSpec(
        "curve",
        "Levels against counselors' own estimates",
        f"If counselors kept to the program's line of {run.report.threshold:.0%}, this would jump "
        "from none to all at that estimate.",
        "Own estimate",
        [
            DataPoint(
                format_percent_range(point.bin),
                "Called high risk",
                point.positive_rate,
                x=point.probability,
            )
            for point in run.report.overall.curve
        ],
        partial(
            plots.plot_lines, x_title="The counselor's own estimate", y_title="Called high risk"
        ),
    )


LAYOUT: PageLayout = PageLayout(
    [
        *_INCONSISTENCY_RATES,
        Measure("positive_below_threshold"),
        Measure("negative_above_threshold"),
        Measure("agreement_final", GENERAL),
    ],
    _build_charts,
    _INCONSISTENCY_RATES,
    axis="Share of decisions",
)
