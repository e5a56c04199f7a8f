"""The charts and page layout of the `overrides` audit."""

from collections.abc import Iterator
from functools import partial

from finalsay.audits.core.splits import hides_counselors
from finalsay.audits.presentation import plots
from finalsay.audits.presentation.audit_run import (
    AuditRun,
    Measure,
    build_measure_rows,
    disambiguate_labels,
    mark_table_only,
)
from finalsay.audits.presentation.chart_spec import COUNT, DECIMAL, ChartSpec, DataPoint
from finalsay.audits.presentation.layout import PageLayout, build_group_chart
from finalsay.schemas.estimates import MISSING
from finalsay.text import humanize_code

_OVERRIDE_RATE = Measure("override_rate")
_DIRECTIONS = [Measure("up"), Measure("down")]
_EVENTS = [
    *(
        Measure(field, COUNT)
        for field in (
            "dissents",
            "exceptions",
            "rescored_grants",
            "rescored_denials",
            "lottery_grants",
        )
    ),
    *(Measure(field, COUNT) for field in ("corrections", "appeals", "rulings", "reversals")),
    Measure("reversal_rate"),
]


def _build_charts(run: AuditRun) -> Iterator[ChartSpec]:
    """Yield the charts of overrides by month, counselor, level, reason and feature."""
    overall, levels = run.report.overall, run.dataset.program.levels
    if not run.is_time_split:
        monthly_run = run.with_split("month")
        dated_points = [
            point for point in monthly_run.build_group_points(_DIRECTIONS) if point.group != MISSING
        ]
        caption = "The share of decisions whose final level of risk is above or below the model's."
        yield build_group_chart(
            monthly_run, "over-time", "overrides", caption, dated_points, "Share of decisions"
        )
    are_counselors_hidden = hides_counselors(run.dataset.program)
    split_hint = "" if are_counselors_hidden else " Split this audit by counselor to see each one."
    yield ChartSpec(
        "spread",
        "Differences between counselors",
        "The share of decisions overridden, among those that a counselor was free to change and "
        f"with chance taken out.{split_hint}",
        "Counselors",
        build_measure_rows(overall.counselor_spread, [Measure("low"), Measure("high")]),
        partial(plots.plot_bars, axis="Share overridden"),
    )
    counts = {
        (transition.model_level, transition.final_level): transition.count
        for transition in overall.transitions
    }
    level_labels = disambiguate_labels({level: humanize_code(level) for level in levels})
    yield ChartSpec(
        "levels",
        "The model's level against the final level",
        "The number of decisions. Where the two levels differ, the counselor overrode the model.",
        "Model ↓ Final →",
        [
            DataPoint(
                level_labels[model_level],
                level_labels[final_level],
                counts.get((model_level, final_level), 0),
                COUNT,
            )
            for model_level in levels
            for final_level in levels
        ],
        partial(plots.plot_heatmap, x_title="Final level", y_title="The model's level"),
    )
    reasons = overall.reasons if overall.reasons.keys() != {MISSING} else {}
    reason_labels = disambiguate_labels(
        {reason: "None given" if reason == MISSING else humanize_code(reason) for reason in reasons}
    )
    yield ChartSpec(
        "reasons",
        "Reasons given",
        "Overrides, by the reason that the counselor chose.",
        "Reason",
        [
            DataPoint(reason_labels[reason], "Overrides", count, COUNT)
            for reason, count in reasons.items()
        ],
        partial(plots.plot_bars, axis="Overrides"),
        ranked=True,
    )
    auc_title = "How well it tells (AUC)"
    yield ChartSpec(
        "features",
        "Whose denials are overridden",
        "How well one detail of a case tells the denials that were overridden from the others. "
        "At the dashed line, 0.5, it tells nothing. At 1 it tells them apart every time.",
        "Detail",
        [
            point
            for feature in overall.override_features
            for point in (
                DataPoint(run.get_feature_label(feature.feature), auc_title, feature.auc, DECIMAL),
                DataPoint(
                    run.get_feature_label(feature.feature),
                    "More often where",
                    feature.words,
                    charted=False,
                ),
            )
        ],
        partial(plots.plot_intervals, axis=auc_title, reference=0.5),
    )
    yield ChartSpec(
        "afterwards",
        "Disagreements, corrections and appeals",
        "What else happened to these decisions. Whatever never happened is left out.",
        "Event",
        [point for point in build_measure_rows(overall, _EVENTS, "Figure") if point.midpoint],
    )


LAYOUT: PageLayout = PageLayout(
    [
        _OVERRIDE_RATE,
        Measure("free_override_rate"),
        *map(Measure, ("denial_override_rate", "grant_override_rate", "dissent_rate")),
    ],
    _build_charts,
    [_OVERRIDE_RATE, *mark_table_only(Measure("free_override_rate"), *_DIRECTIONS)],
    headline=1,
    on_overview="over-time",
)
