"""The charts and page layout of the `fairness` audit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from finalsay.audits.core.flatten import get_figure_title
from finalsay.audits.core.labels import format_group_phrase
from finalsay.audits.core.splits import is_demographic_split
from finalsay.audits.performance.page import build_calibration_chart, build_judge_measures
from finalsay.audits.presentation import plots
from finalsay.audits.presentation.audit_run import AuditRun, Measure, mark_table_only
from finalsay.audits.presentation.chart_spec import DECIMAL, POINTS, ChartSpec
from finalsay.audits.presentation.layout import DECISIONS, PageLayout, build_group_chart

_ERROR_RATE_CAPTIONS = {
    "false_positive_rate": "Of the cases that ended well, the share that was called high risk.",
    "false_negative_rate": "Of the cases that ended badly, the share that was called low risk.",
}


def _describe_reference_group(run: AuditRun) -> str:
    """Return the phrase by which captions name the reference group."""
    reference = run.report.reference
    return (
        format_group_phrase(run.dataset.program, run.by, reference)
        if reference
        else "another group"
    )


def _build_rate_chart(
    run: AuditRun,
    key: str,
    rate_field: str,
    subject: str,
    caption: str,
    extras: Sequence[Measure] = (),
) -> ChartSpec:
    """Build the chart of `rate_field` by group, with the gap and ratio in its table."""
    comparisons = mark_table_only(
        Measure(f"final.{rate_field}_gap", POINTS, "Gap"),
        Measure(f"final.{rate_field}_ratio", DECIMAL, "Ratio"),
    )
    comparison_paths = {measure.path for measure in comparisons}
    points = [
        point._replace(value="Reference" if point.figure == comparisons[0].path else None)
        if point.group == run.report.reference and point.figure in comparison_paths
        else point
        for point in run.build_group_points(
            [DECISIONS, *build_judge_measures(rate_field), *comparisons, *extras]
        )
    ]
    caption += (
        " The gap and the ratio compare final decisions with those for "
        f"{_describe_reference_group(run)}."
    )
    axis = get_figure_title(run.report.overall.final, rate_field)
    final_series = build_judge_measures(rate_field)[1].name
    return replace(
        build_group_chart(run, key, subject, caption, points, axis), ranked_by=final_series
    )


def _build_group_chart(run: AuditRun) -> ChartSpec:
    """Build the chart of grant rates by group."""
    caption = f"The share that was granted {run.dataset.program.wording.benefit}."
    overall, extras = run.report.overall, []
    if overall.benefit_rate.value != overall.final.grant_rate.value:
        extras = mark_table_only(Measure("benefit_rate", name="With lottery and appeals"))
    if overall.appeal_grant_rate.value:
        extras += mark_table_only(Measure("appeal_grant_rate"))
    return _build_rate_chart(run, "grant-rate", "grant_rate", "grants", caption, extras)


def _build_charts(run: AuditRun) -> Iterator[ChartSpec]:
    """Yield the charts of error rates, equal-risk override gaps and calibration by group."""
    for (rate_field, caption), side in zip(
        _ERROR_RATE_CAPTIONS.items(), ("high", "low"), strict=True
    ):
        yield _build_rate_chart(
            run, rate_field.replace("_", "-"), rate_field, f"wrongly called {side} risk,", caption
        )
    if not is_demographic_split(run.dataset.program, run.by):
        return
    gaps = [
        Measure("treatment_gap", POINTS, "Denials overturned"),
        Measure("refusal_gap", POINTS, "Grants refused"),
        *mark_table_only(Measure("same_score_gap", POINTS, "Denials overturned, any counselor")),
    ]
    yield build_group_chart(
        run,
        "override-gaps",
        "overrides of like cases,",
        "Among cases with the same counselor, score and period, how much more often the model's "
        f"advice was reversed than for {_describe_reference_group(run)}.",
        [point for point in run.build_group_points(gaps) if point.group != run.report.reference],
        "Difference, in percentage points",
        reference=0,
    )
    performance_run = run.with_split(run.by, "performance")
    groups = performance_run.report.groups
    if len(groups) > plots.MAX_SERIES_COUNT:
        groups = dict(sorted(groups.items(), key=lambda item: -item[1].n))
    yield build_calibration_chart(
        f"The model's estimates against what happened, by {run.split_name}",
        {performance_run.group_labels[key]: group.model for key, group in groups.items()},
    )


LAYOUT: PageLayout = PageLayout(
    charts=_build_charts,
    compared=[Measure(f"final.{rate}") for rate in _ERROR_RATE_CAPTIONS],
    groups=_build_group_chart,
)
