"""The chart of a retraining study."""

from collections.abc import Sequence

import numpy as np

from finalsay.charts import COLOURS, DASHES
from finalsay.charts.specs import Spec, build_layer, build_layered_chart, encode_field
from finalsay.simulation.results import DrawSummary, Study

INITIAL, WITHOUT_OVERRIDES, WITH_OVERRIDES, NAIVE = MODELS = (
    "Initial",
    "Without overrides",
    "With overrides",
    "Naive (cross-validated)",
)
_OVERRIDE_COLOUR = COLOURS[MODELS.index(WITH_OVERRIDES)]
_HISTOGRAM_BIN_COUNT = 20


def build_study_chart(study: Study) -> Spec:
    """Return panels for the AUC, the AUC-PR, the outcome rates and each sweep that was run."""
    panels = [
        _build_histogram_panel(
            "AUC", study.auc_with_error, study.auc_initial, study.auc_without_error, study.auc_naive
        ),
        _build_histogram_panel(
            "AUC-PR",
            study.auc_pr_with_error,
            study.auc_pr_initial,
            study.auc_pr_without_error,
            study.auc_pr_naive,
        ),
        _build_outcome_panel(study),
    ]
    if study.override_sweep:
        panels.append(_build_override_sweep_panel(study))
    if study.selection_sweep:
        panels.append(_build_selection_sweep_panel(study))
    subgroup = f" among {study.subgroup}" if study.subgroup else ""
    subtitle = (
        f"Simulated: {study.selection_rate * 100:g}% of cases selected, "
        f"{study.overrides:,} overrides{subgroup} in each of {study.draws:,} draws, "
        f"{study.size:,} cases in each training set"
    )
    title = {"text": "Retraining with and without overrides", "subtitle": subtitle, "fontSize": 17}
    return {"concat": panels, "columns": 2, "title": title, "spacing": 30}


def _build_panel(title: str, *layers: Spec) -> Spec:
    return build_layered_chart(layers, width=420, height=230) | {"title": title}


def _encode_model() -> dict[str, Spec]:
    """Return the colour and dash channels that identify a model."""
    model = encode_field("model", "nominal", title=None)
    colours = {"domain": MODELS, "range": COLOURS[: len(MODELS)]}
    dashes = {"domain": MODELS, "range": DASHES[: len(MODELS)]}
    return {
        "color": model | {"scale": colours, "legend": {"symbolType": "stroke"}},
        "strokeDash": model | {"scale": dashes},
    }


def _build_histogram_panel(
    metric: str, with_overrides: DrawSummary, initial: float, without_overrides: float, naive: float
) -> Spec:
    """Plot the histogram of `metric` over the draws, with a vertical line for each model."""
    value_range = (with_overrides.low - 1e-4, with_overrides.high + 1e-4)
    counts, edges = np.histogram(with_overrides.draws, _HISTOGRAM_BIN_COUNT, value_range)
    bins = [
        {"value": float(edges[index]), "end": float(edges[index + 1]), "draws": count}
        for index, count in enumerate(counts.tolist())
    ]
    x = encode_field(
        "value",
        title=metric,
        scale={"zero": False, "padding": 20},
        axis={"grid": False, "tickCount": 5},
    )
    bars = build_layer(
        bins,
        "rect",
        {"color": _OVERRIDE_COLOUR, "opacity": 0.4},
        x=x,
        x2={"field": "end"},
        y=encode_field("draws", title="Draws"),
        y2={"datum": 0},
    )
    values = (initial, without_overrides, with_overrides.mode, naive)
    rows = [{"model": model, "value": value} for model, value in zip(MODELS, values, strict=True)]
    rules = build_layer(rows, "rule", {"strokeWidth": 2}, x=x, **_encode_model())
    return _build_panel(f"{metric} of each model", bars, rules)


def _build_line_layer(
    points: Sequence[tuple[str, float, float]], x_title: str, y_title: str, y_format: str
) -> Spec:
    """Plot one line for each model, from `(model, x, y)` points whose x is a share."""
    rows = [{"model": model, "x": x, "y": y} for model, x, y in points]
    y_scale = {"zero": False, "padding": 10}
    return build_layer(
        rows,
        "line",
        {"strokeWidth": 2},
        x=encode_field("x", title=x_title, axis={"format": ".1~%", "tickCount": 9}),
        y=encode_field("y", title=y_title, scale=y_scale, axis={"format": y_format}),
        **_encode_model(),
    )


def _build_outcome_panel(study: Study) -> Spec:
    points = [
        (model, rates.share, rate)
        for rates in study.outcome_rates
        for model, rate in (
            (INITIAL, rates.initial),
            (WITHOUT_OVERRIDES, rates.without_error),
            (WITH_OVERRIDES, rates.with_error),
        )
    ]
    lines = _build_line_layer(points, "Share of cases selected", "Adverse outcomes", ".1~%")
    return _build_panel("Outcomes among the cases each model would select", lines)


def _build_override_sweep_panel(study: Study) -> Spec:
    sweep = study.override_sweep or []
    points = [(WITH_OVERRIDES, 0.0, study.auc_without_error)]
    points += [(WITH_OVERRIDES, point.override_rate, point.auc.median) for point in sweep]
    points += [(INITIAL, rate, study.auc_initial) for rate in (0.0, sweep[-1].override_rate)]
    band = build_layer(
        [{"x": point.override_rate, "y": point.auc.low, "high": point.auc.high} for point in sweep],
        "area",
        {"color": _OVERRIDE_COLOUR, "opacity": 0.2},
        x=encode_field("x"),
        y=encode_field("y"),
        y2={"field": "high"},
    )
    lines = _build_line_layer(points, "Override rate", "AUC", ".3~f")
    return _build_panel("By override rate: median and range of draws", band, lines)


def _build_selection_sweep_panel(study: Study) -> Spec:
    points = [
        (model, point.selection_rate, auc)
        for point in study.selection_sweep or []
        for model, auc in (
            (INITIAL, point.auc_initial),
            (WITHOUT_OVERRIDES, point.auc_without_error),
        )
    ]
    lines = _build_line_layer(points, "Selection rate", "AUC", ".3~f")
    return _build_panel("By selection rate", lines)
