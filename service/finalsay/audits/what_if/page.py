"""The charts and page layout of the `what-if` audit."""

from collections.abc import Iterator, Sequence
from functools import partial

from finalsay.audits.core.labels import format_arm_label, format_group_label, format_split_label
from finalsay.audits.presentation import marks, plots
from finalsay.audits.presentation.audit_run import (
    AuditRun,
    Measure,
    build_measure_rows,
    disambiguate_labels,
)
from finalsay.audits.presentation.chart_spec import POINTS, ChartSpec, DataPoint, NumberFormat, Plot
from finalsay.audits.presentation.layout import (
    DECISIONS,
    GROUP_TABLE_KEY,
    PageLayout,
    build_group_chart,
)
from finalsay.audits.what_if.schema import WhatIfFigures
from finalsay.audits.what_if.summary import format_threshold
from finalsay.charts.specs import (
    build_layer,
    encode_field,
)
from finalsay.text import capitalize_first

_THRESHOLD_MEASURES = [Measure("grant_rate"), Measure("adverse_caught"), Measure("adverse_missed")]
_MODEL_ALONE_MEASURES = [
    Measure("false_negative_share", POINTS, "Missed adverse cases"),
    Measure("false_positive_share", POINTS, "Needless high-risk calls"),
    Measure("loss", POINTS, "Both, weighted by cost"),
]
_WORKLOAD_MEASURES = [
    Measure("referred_share"),
    Measure("referred_per_month", NumberFormat(",.0f", ",d")),
]
_SAMPLE_MEASURES = [Measure("disagreement_rate"), Measure("changed_rate")]
_THRESHOLD_NAMES_BY_FIELD = {
    "threshold_with_overrides": "with overrides",
    "threshold_for_places": "for the places",
    "threshold": "today",
}
_TILES = [
    Measure("threshold_for_places"),
    Measure("threshold_with_overrides"),
    Measure("threshold"),
    Measure("final_grant_rate"),
    Measure("cases_per_month", NumberFormat(",.0f", ",d")),
]


def _name_thresholds(figures: WhatIfFigures) -> dict[float, str]:
    """Return the name of each named threshold, in the order of `_THRESHOLD_NAMES_BY_FIELD`."""
    names: dict[float, list[str]] = {}
    for field, name in _THRESHOLD_NAMES_BY_FIELD.items():
        if (threshold := getattr(figures, field)) is not None:
            names.setdefault(threshold, []).append(name)
    return {threshold: ", ".join(threshold_names) for threshold, threshold_names in names.items()}


def _format_threshold_label(threshold: float, names: dict[float, str]) -> str:
    """Format `threshold`, followed by its name if it has one."""
    return (
        f"{format_threshold(threshold)} ({names[threshold]})"
        if threshold in names
        else format_threshold(threshold)
    )


def _label_arms(run: AuditRun, prefix: str) -> dict[str, str]:
    """Return a series label that starts with `prefix` for each compared arm."""
    arms = run.report.overall.model_alone
    if len(arms) == 1:
        return dict.fromkeys(arms, f"{prefix} the counselors")
    return disambiguate_labels(
        {name: f"{prefix} {format_arm_label(run.dataset.program, name)}" for name in arms}
    )


def _build_charts(run: AuditRun) -> Iterator[ChartSpec]:
    """Yield the charts of rates and gaps by threshold, and of the model alone."""
    overall, program = run.report.overall, run.dataset.program
    names = _name_thresholds(overall)
    labelled_candidates = [
        (_format_threshold_label(candidate.threshold, names), candidate)
        # The named thresholds come first, so that a long table does not hide them.
        for candidate in sorted(overall.thresholds, key=lambda row: row.threshold not in names)
    ]
    side = "below" if program.grants_low else "at or above"
    yield ChartSpec(
        "lines",
        "The model at each line",
        f"Each figure is a share of all cases, if the model granted every risk {side} the line and "
        "nobody overrode it. An adverse case is caught if its risk is at or above the line.",
        "Line",
        [
            measure.to_data_point(label, candidate)._replace(x=candidate.threshold)
            for label, candidate in labelled_candidates
            for measure in _THRESHOLD_MEASURES
        ],
        partial(_draw_threshold_curves, names=names, y_title="Share of all cases"),
        hint="A thick bar is a range that unseen outcomes leave open.",
    )
    gap_points = []
    for label, candidate in labelled_candidates:
        for by, gap in candidate.gaps.items():
            name = format_split_label(program, by)
            highest, lowest = (
                format_group_label(program, by, group) for group in (gap.highest, gap.lowest)
            )
            gap_points += [
                DataPoint(
                    label, capitalize_first(name), gap.grant_rate, POINTS, candidate.threshold
                ),
                DataPoint(
                    label,
                    f"{capitalize_first(name)}: which groups",
                    f"“{highest}” less “{lowest}”",
                    charted=False,
                ),
            ]
    yield ChartSpec(
        "gaps",
        "Gaps between groups at each line",
        "How much more often the model would grant one group than another, for the two that are "
        "most clearly apart. Groups may differ in risk, and small groups are withheld.",
        "Line",
        gap_points,
        partial(_draw_threshold_curves, names=names, y_title="Gap in grants, in points"),
    )
    yield ChartSpec(
        "alone",
        "The model alone",
        "Each figure is the model's less that of the decisions made, in points of all cases. "
        "Above 0, the model alone would make more such mistakes.",
        "Measure",
        [
            point
            for measure in _MODEL_ALONE_MEASURES
            for arm, label in _label_arms(run, "Against").items()
            for point in build_measure_rows(overall.model_alone[arm], [measure], label)
        ],
        partial(plots.plot_intervals, axis="Difference, in percentage points", reference=0),
    )
    yield from _build_automation_charts(overall)


def _build_automation_charts(overall: WhatIfFigures) -> Iterator[ChartSpec]:
    """Yield the charts of the workload and of the review sample, if the program automates."""
    if overall.review_sample is None:
        return
    yield ChartSpec(
        "workload",
        "The counselors' workload",
        "The share of cases that would need a person, for each choice of automatic levels. It "
        "includes the review sample. Cases that a rule denies are left out.",
        "Automatic levels",
        [
            point._replace(charted=measure is _WORKLOAD_MEASURES[0])
            for levels, workload in overall.workload.items()
            for measure in _WORKLOAD_MEASURES
            for point in [measure.to_data_point(levels + " (today)" * workload.in_force, workload)]
        ],
        partial(plots.plot_intervals, axis="Share of cases"),
    )
    yield ChartSpec(
        "sample",
        "The review sample",
        "What reviewers did with the cases that were drawn at random from the automatic levels. "
        "A level that the policy refused counts as chosen.",
        "Measure",
        build_measure_rows(overall.review_sample, _SAMPLE_MEASURES, "Share of the sample"),
        partial(plots.plot_intervals, axis="Share of the sample"),
    )


def _draw_threshold_curves(
    points: Sequence[DataPoint], names: dict[float, str], y_title: str
) -> Plot | None:
    """Plot `points` as curves over the threshold, with a labelled rule at each of `names`."""
    plot = plots.plot_lines(points, "Line, as a risk", y_title)
    if plot is None:
        return None
    thresholds = [point.x for point in points if isinstance(point.x, float)]
    scale = {
        "domain": [min(thresholds), max(thresholds)],
        "padding": 10,
        "nice": False,
        "zero": False,
    }
    x = encode_field(
        "x", title="Line, as a risk", axis={"format": "~%", "grid": False}, scale=scale
    )
    layers = plot.chart["layer"]
    for layer in layers:
        layer["encoding"]["x"] = x
        # Move the legend to the bottom, because the threshold labels occupy the top.
        for channel in layer["encoding"].values():
            if channel.get("legend"):
                channel["legend"]["orient"] = "bottom"
    labels_on_left = min(names, default=0) > (min(thresholds) + max(thresholds)) / 2
    for index, (threshold, name) in enumerate(sorted(names.items(), reverse=not labels_on_left)):
        # Stagger the labels vertically, because the thresholds may be close together.
        y_offset = -6 - 13 * index
        style = {
            "align": "right" if labels_on_left else "left",
            "dx": -4 if labels_on_left else 4,
            "color": marks.GREY,
        }
        row = {"x": threshold, "text": capitalize_first(name)}
        layers.insert(
            0,
            marks.build_reference_line(row, x=x, y={"value": y_offset - 6}, y2={"value": "height"}),
        )
        layers.append(
            build_layer([row], "text", style, x=x, y={"value": y_offset}, text=marks.TEXT)
        )
    return plot


def _build_group_chart(run: AuditRun) -> ChartSpec:
    """Build the chart of each group's figures at the first named threshold."""
    names = _name_thresholds(run.report.overall)
    arm_labels = _label_arms(run, "Model alone: mistakes against")
    threshold = next(iter(names), None)
    points = []
    for key, group in run.report.groups.items():
        group_points = [DECISIONS.to_data_point("", group)]
        candidates = (
            candidate for candidate in group.thresholds if candidate.threshold == threshold
        )
        group_points += [
            measure.to_data_point("", candidate)
            for candidate in candidates
            for measure in _THRESHOLD_MEASURES
        ]
        group_points += [
            DataPoint("", arm_labels[arm], comparison.loss, POINTS, charted=not threshold)
            for arm, comparison in group.model_alone.items()
        ]
        points += [run.assign_to_group(key, point) for point in group_points]
    caption = "Above 0, the model alone would make more mistakes, weighted by their cost."
    if threshold is None:
        return build_group_chart(
            run, GROUP_TABLE_KEY, "The model alone", caption, points, "Points", reference=0
        )
    caption = (
        "Shares are of each group's cases, at the line of "
        f"{_format_threshold_label(threshold, names)}. {caption}"
    )
    return build_group_chart(run, GROUP_TABLE_KEY, "The model", caption, points, "Share of cases")


LAYOUT: PageLayout = PageLayout(
    _TILES, _build_charts, groups=_build_group_chart, tables_in_terminal=True
)
