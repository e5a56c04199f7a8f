"""The page layout of the `drivers` audit."""

from collections.abc import Iterator, Sequence
from functools import partial

from finalsay.audits.drivers.schema import Driver, NumericDriver
from finalsay.audits.presentation import plots
from finalsay.audits.presentation.audit_run import AuditRun, Measure
from finalsay.audits.presentation.chart_spec import POINTS, SIGNED, ChartSpec, DataPoint, Plot
from finalsay.audits.presentation.layout import DECISIONS, GROUP_TABLE_KEY, PageLayout
from finalsay.schemas.estimates import Estimate
from finalsay.text import capitalize_first

_EXTRA_HIGH_RISK = Measure("extra_high_risk", POINTS)
_AXIS_TITLE = "More often called high risk, in percentage points"
_WEIGHTS = [Measure(path, SIGNED) for path in ("model", "final", "beyond_model")]


def _format_driver_label(driver: Driver) -> str:
    return f"{capitalize_first(driver.label)}: {driver.step}"


def _format_column_title(driver: Driver) -> str:
    """Return a column title that fits every group, since a number's step differs by group."""
    return (
        f"{capitalize_first(driver.label)}: higher by its usual spread"
        if isinstance(driver, NumericDriver)
        else _format_driver_label(driver)
    )


def _describe_high_risk_side(run: AuditRun) -> str:
    program = run.dataset.program
    side = "grant" if program.levels[-1] in program.grants else "denial"
    return f"In this program, to call a case high risk is a {side}."


def _plot_with_driver_labels(
    points: Sequence[DataPoint], label_by_group: dict[str | None, str]
) -> Plot:
    named = [
        point._replace(label=f"{point.label} · {label_by_group[point.group]}") for point in points
    ]
    return plots.plot_intervals(named, _AXIS_TITLE, reference=0)


def _iter_charts(run: AuditRun) -> Iterator[ChartSpec]:
    """Yield the charts of the effects given the advice, and the table of log-odds."""
    drivers = run.report.overall.drivers
    if run.report.groups:
        yield ChartSpec(
            "added-by-group",
            f"What counselors add to the model for each detail, by {run.split_name}",
            "How much more often a case with this detail is called high risk, at the same advice.",
            capitalize_first(run.split_name),
            [
                run.assign_to_group(
                    key,
                    _EXTRA_HIGH_RISK.to_data_point("", driver)._replace(
                        series=_format_column_title(driver)
                    ),
                )
                for key, figures in run.report.groups.items()
                for driver in figures.drivers
            ],
            ranked=run.has_unordered_groups,
        )
    yield ChartSpec(
        "added",
        "What counselors add to the model",
        "These compare cases with the same counselor and the same advice. To the right of the "
        "dashed line, a case with this detail is called high risk more often. "
        f"{_describe_high_risk_side(run)}",
        "Detail",
        [
            _EXTRA_HIGH_RISK.to_data_point(_format_driver_label(driver), driver)
            for driver in drivers
        ],
        partial(plots.plot_intervals, axis=_AXIS_TITLE, reference=0),
        ranked=True,
    )
    yield ChartSpec(
        "weights",
        "What the model and the decisions weigh",
        "These weights are for statisticians: they are log-odds of being called high risk. Above "
        "0, the detail goes with high risk.",
        "Detail",
        [
            weight.to_data_point(_format_driver_label(driver), driver)
            for driver in drivers
            for weight in _WEIGHTS
        ],
    )


def _build_groups_chart(run: AuditRun) -> ChartSpec:
    """Return a chart of each group's most significant driver."""
    points, label_by_group = [], dict[str | None, str]()
    series_title = Driver.model_fields[_EXTRA_HIGH_RISK.path].title or ""
    for key, figures in run.report.groups.items():
        row = [DECISIONS.to_data_point("", figures)]
        if measured := [
            driver for driver in figures.drivers if driver.extra_high_risk.value is not None
        ]:
            strongest = max(
                measured, key=lambda driver: _compute_distance_from_zero(driver.extra_high_risk)
            )
            row += [
                DataPoint("", "Detail", _format_driver_label(strongest), charted=False),
                _EXTRA_HIGH_RISK.to_data_point("", strongest),
            ]
            label_by_group[key] = _format_driver_label(strongest)
        else:
            row += [
                DataPoint("", "Detail", "Not measured", charted=False),
                DataPoint("", series_title, None),
            ]
        points += [run.assign_to_group(key, point) for point in row]
    return ChartSpec(
        GROUP_TABLE_KEY,
        f"The detail that most clearly sways decisions, by {run.split_name}",
        "For each group, the detail whose effect at the same advice is clearest. Among many "
        f"groups and details, a few will look clear by chance. {_describe_high_risk_side(run)}",
        capitalize_first(run.split_name),
        points,
        partial(_plot_with_driver_labels, label_by_group=label_by_group),
        ranked=run.has_unordered_groups,
    )


def _compute_distance_from_zero(effect: Estimate) -> float:
    """Return the interval's distance from zero, which is negative if it contains zero."""
    if effect.low is None or effect.high is None:
        return -1.0
    return max(effect.low, -effect.high)


LAYOUT: PageLayout = PageLayout(charts=_iter_charts, groups=_build_groups_chart)
