"""The page layout of the `arms` audit."""

from collections.abc import Iterator
from functools import partial

from finalsay.audits.arms.schema import ArmFigures, Contrast
from finalsay.audits.core.labels import format_arm_label, format_group_label
from finalsay.audits.presentation import plots
from finalsay.audits.presentation.audit_run import (
    AuditRun,
    Measure,
    build_measure_rows,
    disambiguate_labels,
    mark_table_only,
)
from finalsay.audits.presentation.chart_spec import (
    FINE_SIGNED,
    POINTS,
    SIGNED,
    ChartSpec,
    DataPoint,
)
from finalsay.audits.presentation.layout import DECISIONS, GROUP_TABLE_KEY, PageLayout
from finalsay.text import capitalize_first

_MAX_BALANCE_ROWS = 8
_RATES = [
    Measure(path, POINTS)
    for path in (
        "grant_rate",
        "adverse_rate",
        "agreement_final",
        "deviation_final",
        "override_rate",
        "accuracy",
        "rair",
        "rsr",
    )
]
_CONFIDENCE, _LOSS = Measure("confidence", SIGNED), Measure("loss", FINE_SIGNED)
_AXIS_TITLE = "Difference, in percentage points"


def _format_arm_label(run: AuditRun, name: str) -> str:
    return capitalize_first(format_arm_label(run.dataset.program, name).removeprefix("the "))


def _get_compared_arms(run: AuditRun) -> dict[str, ArmFigures]:
    return {
        name: figures for name, figures in run.report.groups.items() if name != run.report.baseline
    }


def _describe_baseline(run: AuditRun) -> str:
    baseline = format_arm_label(run.dataset.program, run.report.baseline or "baseline")
    return f"Each figure is the arm's less that of {baseline}."


def _build_groups_chart(run: AuditRun) -> ChartSpec:
    """Return the main figures of each arm, followed by those of the split's groups within it."""
    by = run.report.by
    table_rows: list[tuple[str, str, Contrast]] = []
    for name, arm in _get_compared_arms(run).items():
        table_rows.append((_format_arm_label(run, name), name, arm))
        table_rows += [
            (
                f"{_format_arm_label(run, name)}: "
                f"{format_group_label(run.dataset.program, by, key)}",
                key,
                within,
            )
            for key, within in arm.within.items()
        ]
    measures = [DECISIONS, _RATES[2], *mark_table_only(*_RATES[:2], _CONFIDENCE, _LOSS)]
    return ChartSpec(
        GROUP_TABLE_KEY,
        f"Differences between arms, by {run.split_name}" if by else "Each arm's main figures",
        _describe_baseline(run),
        "Arm",
        [
            measure.to_data_point(label, figures)._replace(group=key)
            for label, key, figures in table_rows
            for measure in measures
        ],
        partial(plots.plot_intervals, axis="Difference in agreement, in points", reference=0)
        if by
        else None,
    )


def _iter_charts(run: AuditRun) -> Iterator[ChartSpec]:
    """Yield the charts of differences, case balance and counselor balance."""
    others = disambiguate_labels(
        {name: _format_arm_label(run, name) for name in _get_compared_arms(run)}
    )
    groups = run.report.groups
    yield ChartSpec(
        "differences",
        "Differences between arms",
        f"{_describe_baseline(run)} A difference whose interval includes 0 could be chance. Among "
        "this many figures, so could one that only just misses it.",
        "Measure",
        [
            point
            for rate in _RATES
            for name, label in others.items()
            for point in build_measure_rows(groups[name], [rate], label)
        ],
        partial(plots.plot_intervals, axis=_AXIS_TITLE, reference=0),
    )
    yield ChartSpec(
        "balance",
        "Were the arms alike to begin with?",
        "These are the details of cases that differ most between the arms. A difference under 0.1 "
        "is usually thought small.",
        "Detail",
        [
            DataPoint(
                capitalize_first(balance.label.replace("“", "").replace("”", "")),
                label,
                balance.difference,
                SIGNED,
            )
            for name, label in others.items()
            for balance in groups[name].balance[: _MAX_BALANCE_ROWS // len(others) + 1]
        ],
        partial(plots.plot_intervals, axis="Difference, in standard deviations", reference=0),
    )
    yield ChartSpec(
        "counselor_balance",
        "Were the counselors alike?",
        f"{_describe_baseline(run)} It covers the whole experiment, whatever the filters. Among a "
        "few dozen counselors, chance alone gives large differences.",
        "Trait",
        [
            DataPoint(capitalize_first(balance.label), label, balance.difference, SIGNED)
            for name, label in others.items()
            for balance in groups[name].counselor_balance
        ],
        partial(plots.plot_intervals, axis="Difference, in standard deviations", reference=0),
    )


LAYOUT: PageLayout = PageLayout(charts=_iter_charts, groups=_build_groups_chart)
