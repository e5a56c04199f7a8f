"""The funnel plot and page layout of the `counselors` audit."""

from collections.abc import Sequence
from functools import partial

from finalsay.audits.counselors.schema import CounselorsReport
from finalsay.audits.presentation import marks
from finalsay.audits.presentation.audit_run import AuditRun, Measure, mark_table_only
from finalsay.audits.presentation.chart_spec import (
    COUNT,
    DECIMAL,
    ChartSpec,
    DataPoint,
    NumberFormat,
    Plot,
)
from finalsay.audits.presentation.layout import DECISIONS, GROUP_TABLE_KEY, PageLayout
from finalsay.charts import COLOURS
from finalsay.charts.specs import (
    build_layer,
    build_layered_chart,
    encode_field,
    encode_range,
    escape_key,
)

_MAX_LABEL_COUNT = 8
_TICKS = (0, 0.1, 0.5, 1, 2, 4, 8, 16, 32, 64)
_RATIO = Measure("ratio", DECIMAL)
_COUNTS = [Measure("observed", COUNT), Measure("expected", NumberFormat(",.1f", ",~f"))]
_SERIES_BY_FLAG = {None: "Ordinary", "high": "Far more", "low": "Far fewer"}


def _build_group_chart(run: AuditRun) -> ChartSpec:
    """Build the funnel chart and its table, with flagged counselors first."""
    groups = run.report.groups
    points = run.build_group_points(
        [DECISIONS, *mark_table_only(*_COUNTS), _RATIO, *mark_table_only(Measure("flag"))]
    )

    def get_sort_key(point: DataPoint) -> tuple[bool, bool, float]:
        figures = groups[point.group]
        return not figures.flag, figures.suppressed, -(figures.ratio.value or 0)

    return ChartSpec(
        GROUP_TABLE_KEY,
        "Overrides against the number expected",
        "The expected number is what colleagues would do with the same cases, allowing for the "
        "office. To stand out is a reason to ask, not a finding about a person.",
        "Counselor",
        sorted(points, key=get_sort_key),
        partial(_draw_funnel_plot, run.report),
        hint="Each point is a counselor. Chance and ordinary habits explain the shaded area, "
        "which is drawn for a typical caseload, so a point near its edge may be judged either way.",
    )


def _draw_funnel_plot(report: CounselorsReport, points: Sequence[DataPoint]) -> Plot:
    """Draw each counselor's ratio against their expected count, over the control limits."""
    counselors = [(point, report.groups[point.group or ""]) for point in points]
    rows = [
        {
            "series": escape_key(_SERIES_BY_FLAG[figures.flag]),
            "x": figures.expected,
            "value": point.midpoint,
        }
        | ({"text": escape_key(point.label)} if figures.flag and index < _MAX_LABEL_COUNT else {})
        for index, (point, figures) in enumerate(counselors)
    ]
    min_upper_limit = min((limit.high for limit in report.funnel if limit.high), default=2)
    y_max = 1.15 * max(min_upper_limit * 1.2, *(point.midpoint for point in points))
    area = [
        {"x": limit.expected, "low": limit.low or 0, "high": min(limit.high or y_max, y_max)}
        for limit in report.funnel
    ]
    x_min, x_max = report.funnel[0].expected, report.funnel[-1].expected
    x = encode_field(
        "x",
        title="Overrides expected",
        scale={"type": "sqrt", "domain": [x_min, x_max], "nice": False, "zero": False},
        axis={"grid": False, "tickCount": 5},
    )
    y = encode_field(
        "value",
        title="Times the expected number",
        scale={"type": "sqrt", "domain": [0, y_max], "nice": False},
        axis={"values": [tick for tick in _TICKS if tick <= y_max], "format": "~g"},
    )
    series = list(_SERIES_BY_FLAG.values()) if report.flagged else [_SERIES_BY_FLAG[None]]
    size, opacity = (50, 0.85) if len(rows) < 100 else (22, 0.6)
    area_style = {"color": COLOURS[0], "opacity": 0.13, "interpolate": "monotone"}
    layers = [
        build_layer(area, "area", area_style, x=x, **encode_range("y", y, "low", "high")),
        marks.build_reference_line({"value": 1}, y=y),
        marks.build_point_layer(rows, series, x, y, size=size, opacity=opacity),
        build_layer(
            rows,
            "text",
            {"dy": -11, "limit": 90, "color": marks.TEXT_COLOUR},
            x=x,
            y=y,
            text=marks.TEXT,
        ),
    ]
    return Plot(build_layered_chart(layers, marks.WIDTH - 30, 240))


LAYOUT: PageLayout = PageLayout(groups=_build_group_chart, tables_in_terminal=True)
