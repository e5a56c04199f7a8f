"""The charts and page layout of the `performance` audit."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from finalsay.audits.core.labels import format_percent_range
from finalsay.audits.presentation import plots
from finalsay.audits.presentation.audit_run import AuditRun, Measure, mark_table_only
from finalsay.audits.presentation.chart_spec import COUNT, FINE_SIGNED, ChartSpec, DataPoint
from finalsay.audits.presentation.layout import PageLayout
from finalsay.text import humanize_code

_JUDGE_LABELS = {"model": "Model", "final": "Final decision", "initial": "First judgement"}
_RATES = ("accuracy", "false_positive_rate", "false_negative_rate", "precision")
_ADVERSE_RATE_FIELDS = {"extra_grants": "break_even", "extra_denials": "denial_break_even"}


def build_judge_measures(path: str, name_suffix: str = "") -> list[Measure]:
    """Return the measures at `path` for the model and for the final decision, in that order."""
    return [
        Measure(f"{judge}.{path}", name=_JUDGE_LABELS[judge] + name_suffix)
        for judge in ("model", "final")
    ]


def build_calibration_chart(title: str, judges: Mapping[str, Any]) -> ChartSpec:
    """Build a calibration chart with one curve for each `JudgeFigures` in `judges`."""
    points = [
        DataPoint(format_percent_range(point.bin), name, point.observed, x=point.probability)
        for name, judge in judges.items()
        for point in judge.calibration
    ]
    return ChartSpec(
        "calibration",
        title,
        "If the estimates are right, then of the cases put at 30%, for example, 30% ended badly.",
        "Estimated risk",
        sorted(points, key=lambda point: point.label),
        partial(
            plots.plot_lines,
            x_title="Estimated risk",
            y_title="Share that ended badly",
            diagonal=True,
        ),
        hint="Right estimates lie on the dashed diagonal.",
    )


def _build_charts(run: AuditRun) -> Iterator[ChartSpec]:
    """Yield the charts of overridden cases, error rates, calibration and confidence."""
    overall = run.report.overall
    yield ChartSpec(
        "overridden",
        "How the overridden cases turned out",
        "Extra grants are cases that the model would have denied, and extra denials are the "
        "reverse. An override breaks even if, at this risk, a grant and a denial cost the same.",
        "Overrides",
        [
            measure.to_data_point(humanize_code(kind), overall)
            for kind, rate in _ADVERSE_RATE_FIELDS.items()
            if getattr(overall, kind)
            for measure in (
                *mark_table_only(
                    Measure(kind, COUNT, "Cases"),
                    Measure(f"{kind}_known", COUNT, "Outcome known"),
                    Measure(f"{kind}_adverse", COUNT, "Ended badly"),
                ),
                Measure(rate, name="Share that ended badly"),
            )
        ],
        partial(plots.plot_intervals, axis="Share that ended badly"),
    )
    judges = {
        name: judge for key, name in _JUDGE_LABELS.items() if (judge := getattr(overall, key)).n
    }
    rates = [
        (name, Measure(field).to_data_point("", judge))
        for field in _RATES
        for name, judge in judges.items()
    ]
    yield ChartSpec(
        "errors",
        "Who is right, and how they are wrong",
        "A call counts as right if a case called high risk ended badly, or one called low risk "
        "did not. Calling fewer cases high risk can raise that share while missing more of them.",
        "Measure",
        [point._replace(label=point.series, series=name) for name, point in rates],
        partial(plots.plot_intervals, axis="Share"),
    )
    yield build_calibration_chart("Estimated risk against what happened", judges)
    yield ChartSpec(
        "confidence",
        "Accuracy by confidence",
        "If counselors are right more often when they feel sure, the line rises.",
        "Confidence",
        [
            DataPoint(f"{point.confidence} of 5", "Accuracy", point.accuracy, x=point.confidence)
            for point in overall.accuracy_by_confidence
        ],
        partial(plots.plot_lines, x_title="The counselor's confidence", y_title="Accuracy"),
    )


LAYOUT: PageLayout = PageLayout(
    [
        Measure("extra_grants", COUNT),
        Measure("break_even"),
        Measure("loss_difference", FINE_SIGNED, "Change in the cost of mistakes (lower is better)"),
    ],
    _build_charts,
    [
        *build_judge_measures("accuracy", name_suffix=" right"),
        *mark_table_only(Measure("extra_grants", COUNT), Measure("break_even")),
    ],
    axis="Calls that were right",
)
