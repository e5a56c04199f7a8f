"""The charts and page layout of the `drift` audit."""

from collections.abc import Iterator
from functools import partial

from finalsay.audits.drift.schema import DriftFigures, MainChange
from finalsay.audits.drift.shifts import NOTABLE_PSI
from finalsay.audits.presentation import plots
from finalsay.audits.presentation.audit_run import AuditRun, Measure, build_measure_rows
from finalsay.audits.presentation.chart_spec import FINE, ChartSpec, DataPoint
from finalsay.audits.presentation.layout import DECISIONS, PageLayout, build_group_chart
from finalsay.text import capitalize_first

_MAX_CHARTED_FEATURE_COUNT = 3
_PSI_TITLE = "Shift (stability index)"
_TILES = [Measure("mean_probability"), Measure("override_rate")]
_SHADOW_FIELDS = ("same_level", "active_grant_rate", "grant_rate", "would_deny", "would_grant")


def _get_psi(figures: DriftFigures, feature: str) -> float | None:
    shift = figures.features.get(feature)
    return shift.psi if shift else None


def _describe_change(change: MainChange) -> str:
    """Describe `change` as the predicate of a sentence about its feature."""
    return f"{change.what} in {change.now:.0%} of cases, against {change.before:.0%} in training"


def _describe_drifted_features(run: AuditRun, figures: DriftFigures) -> str:
    """Return the table cell that lists a group's drifted features."""
    changes = [
        f"{run.get_feature_label(name)} is {_describe_change(shift.change)}"
        for name, shift in figures.features.items()
        if shift.change
    ]
    if figures.scores and figures.scores.drifted:
        changes.append("The model's scores")
    if not figures.features and not figures.scores:
        return "Not measured"
    if (omitted_count := len(changes) - _MAX_CHARTED_FEATURE_COUNT) > 0:
        changes[_MAX_CHARTED_FEATURE_COUNT:] = [f"and {omitted_count:,} more"]
    return "; ".join(changes) or "Nothing clear"


def _build_group_chart(run: AuditRun) -> ChartSpec:
    """Build the chart of the PSI by group, for the features that shifted most."""
    overall, groups = run.report.overall, run.report.groups

    def get_sort_key(feature: str) -> tuple[bool, float]:
        """Rank drifted features first, since in a small group a high PSI can be chance."""
        figure_sets = (overall, *groups.values())
        has_drifted = any(feature in figures.drifted for figures in figure_sets)
        return has_drifted, max(_get_psi(figures, feature) or 0 for figures in figure_sets)

    ranked_features = sorted(overall.features, key=get_sort_key, reverse=True)
    charted_features = ranked_features[:_MAX_CHARTED_FEATURE_COUNT]
    points = [
        run.assign_to_group(key, point)
        for key, group in groups.items()
        for point in (
            DECISIONS.to_data_point("", group),
            *(
                DataPoint(
                    "",
                    run.get_feature_label(feature),
                    _get_psi(group, feature),
                    FINE,
                    figure=f"features.{feature}.psi",
                )
                for feature in charted_features
            ),
            DataPoint(
                "",
                "What drifted",
                _describe_drifted_features(run, group),
                charted=False,
                figure="drifted",
            ),
        )
    ]
    caption = (
        "The shift is 0 for cases like those that the model learned from. The dashed line marks a "
        "notable shift, though a small group can pass it by chance."
    )
    return build_group_chart(
        run, "shifts", "the details that moved most,", caption, points, _PSI_TITLE, NOTABLE_PSI
    )


def _build_charts(run: AuditRun) -> Iterator[ChartSpec]:
    """Yield the charts of advised levels, each feature's shift, and the shadow model."""
    report, overall = run.report, run.report.overall
    baseline_levels = report.baseline.levels if report.baseline else {}
    baseline_text = ", ".join(f"{level} {share:.1%}" for level, share in baseline_levels.items())
    yield build_group_chart(
        run,
        "levels",
        "the model's levels,",
        "The share of cases advised at each level."
        + (f" In the training data: {baseline_text}." if baseline_text else ""),
        [
            run.assign_to_group(key, DataPoint("", capitalize_first(level), share))
            for key, group in report.groups.items()
            for level, share in group.levels.items()
        ],
        "Share of cases",
    )
    yield ChartSpec(
        "features",
        "Every detail, over all these cases together",
        "Drift is a notable shift that is also beyond chance. A shift that began lately is "
        "diluted here by the earlier cases.",
        "Detail",
        [
            point
            for feature, shift in overall.features.items()
            if shift.psi is not None
            for point in (
                DataPoint(run.get_feature_label(feature), _PSI_TITLE, shift.psi, FINE),
                DataPoint(
                    run.get_feature_label(feature),
                    "Drift",
                    capitalize_first(_describe_change(shift.change))
                    if shift.change
                    else "None clear",
                    charted=False,
                ),
            )
        ],
        partial(plots.plot_bars, axis=_PSI_TITLE, max_count=8),
    )
    if overall.shadow:
        yield ChartSpec(
            "shadow",
            f"The shadow model {report.shadow_model} against the active one",
            "Both scored the same cases.",
            "Measure",
            build_measure_rows(overall.shadow, list(map(Measure, _SHADOW_FIELDS))),
            partial(plots.plot_intervals, axis="Share of cases"),
        )


LAYOUT: PageLayout = PageLayout(_TILES, _build_charts, groups=_build_group_chart)
