"""The page layout of the `confidence-by-overlap` audit."""

from collections.abc import Iterator
from functools import partial

from finalsay.audits.core.labels import format_group_label
from finalsay.audits.presentation import plots
from finalsay.audits.presentation.audit_run import (
    AuditRun,
    Measure,
    build_measure_rows,
    disambiguate_labels,
    mark_table_only,
)
from finalsay.audits.presentation.chart_spec import (
    COUNT,
    DECIMAL,
    POINTS,
    SIGNED,
    ChartSpec,
    DataPoint,
    NumberFormat,
)
from finalsay.audits.presentation.layout import PageLayout

_EFFECT = Measure("adjusted_effect", SIGNED)
_P_VALUE = Measure("p_value", NumberFormat(".2%", "~%"))
_EFFECTS_BY_OVERLAP = [Measure("effect_at_high", SIGNED), Measure("effect_at_low", SIGNED)]


def _iter_charts(run: AuditRun) -> Iterator[ChartSpec]:
    """Yield the charts of the effects and of mean confidence by overlap."""
    overall, program = run.report.overall, run.dataset.program
    yield ChartSpec(
        "effects",
        "What showing the factors does to confidence",
        "Counselors who see the model's factors are compared with those who do not. The finding "
        "rests on the extra confidence, which compares cases of one model and similar risk.",
        "Measure",
        build_measure_rows(
            overall,
            [*_EFFECTS_BY_OVERLAP, _EFFECT, *mark_table_only(Measure("effect", SIGNED))],
            "Change",
        ),
        partial(
            plots.plot_intervals, axis="Change in confidence, on its scale from 1 to 5", reference=0
        ),
    )
    arms = disambiguate_labels(
        {cell.arm: format_group_label(program, "arm", cell.arm) for cell in overall.table}
    )
    yield ChartSpec(
        "confidence",
        "Confidence against overlap, by arm",
        "Overlap is how many of the model's factors for a case are details that counselors "
        "themselves go by. These are plain averages, which a change of model or of cases can also "
        f"move. Counselors go by: {'; '.join(map(run.get_feature_label, overall.causes))}.",
        "Overlap",
        [
            DataPoint(str(cell.overlap), arms[cell.arm], cell.confidence, DECIMAL, cell.overlap)
            for cell in sorted(overall.table, key=lambda cell: cell.overlap)
        ],
        partial(
            plots.plot_lines, x_title="Factors that match", y_title="Confidence, of 5", zero=False
        ),
    )


LAYOUT: PageLayout = PageLayout(
    [_EFFECT, _P_VALUE, Measure("decision_effect", POINTS), Measure("units", COUNT)],
    _iter_charts,
    [_EFFECT, *mark_table_only(*_EFFECTS_BY_OVERLAP)],
)
