"""The Vega-Lite layers and encodings that audit charts share."""

from collections.abc import Sequence
from textwrap import wrap
from typing import Any

from finalsay.audits.presentation.chart_spec import DataPoint
from finalsay.charts import COLOURS, MAX_LEGEND_LABEL_WIDTH
from finalsay.charts.specs import Spec, build_layer, encode_field, escape_key

# Narrow enough to be read on a phone; the page scales it up.
WIDTH = 330
TEXT_COLOUR, GREY = "#182430", "#526070"
_SHAPES = ["circle", "square", "triangle-up", "diamond", "cross", "triangle-down"]
_LINE_HEIGHT = 14
_LABEL_SIZE = 12
_MAX_LINE_LENGTH = 52
_MAX_LINE_COUNT = 4
_NARROW_CHARACTERS = frozenset("abcdefghijklnopqrstuvxyz0123456789 .,:;()-_'")


PIXEL_Y = encode_field("y", scale=None)
TEXT = encode_field("text", "nominal")


def to_datum(point: DataPoint, **extra: Any) -> Spec:
    """Return a data point as a Vega-Lite datum, with the `extra` fields added."""
    estimate = point.estimate
    start, end = estimate.bounds or (None, None)
    limits = {"low": estimate.low, "high": estimate.high, "from": start, "to": end}
    return {"series": escape_key(point.series), "value": estimate.value, **limits, **extra}


def add_bound_markers(rows: Sequence[Spec]) -> list[Spec]:
    """Add a datum at both ends of each pair of bounds, so that shape identifies the series too."""
    unknown = [row for row in rows if row["value"] is None]
    return [*rows, *(row | {"value": row[end]} for row in unknown for end in ("from", "to"))]


def encode_series(
    series: Sequence[str], scale_range: Sequence[Any], *, legend: bool = True
) -> Spec:
    """Return an encoding that maps each of `series` to the matching item of `scale_range`."""
    scale = {"domain": [escape_key(name) for name in series], "range": scale_range}
    fits_one_row = sum(len(name) + 4 for name in series) < 50
    columns = len(series) if fits_one_row else 2 if max(map(len, series)) < 22 else 1
    legend_options = {
        "columns": columns,
        "symbolSize": 70,
        "symbolOpacity": 1,
        "symbolStrokeWidth": 0,
    }
    if all(_fits_width(name, MAX_LEGEND_LABEL_WIDTH) for name in series):
        legend_options["labelLimit"] = 0
    has_legend = legend and len(series) > 1
    return encode_field(
        "series",
        "nominal",
        scale=scale,
        legend=legend_options | {"title": None} if has_legend else None,
    )


def encode_colour(series: Sequence[str]) -> Spec:
    return encode_series(series, COLOURS)


def build_point_layer(
    rows: Sequence[Spec], series: Sequence[str], x: Spec, y: Spec, **style: Any
) -> Spec:
    """Return a layer of points whose colour and shape identify their series."""
    style = {"filled": True, "size": 50, "opacity": 1, **style}
    return build_layer(
        rows,
        "point",
        style,
        x=x,
        y=y,
        color=encode_colour(series),
        shape=encode_series(series, _SHAPES),
    )


def compute_wrapping_height(labels: Sequence[str]) -> int:
    """Return the pixels that the longest of the row `labels` needs beyond its first line."""
    return _LINE_HEIGHT * (max(len(_wrap_label(label)) for label in labels) - 1)


def _wrap_label(label: str) -> list[str]:
    """Split `label` into lines that fit the chart, with an ellipsis if it needs too many."""
    return wrap(label, _MAX_LINE_LENGTH, max_lines=_MAX_LINE_COUNT, placeholder="…") or [label]


def build_row_label_layers(labels: Sequence[str], step: int) -> list[Spec]:
    """Return the layers that write each label above its row. `step` is the row height in pixels."""
    last_line_y = 13 + compute_wrapping_height(labels)
    rows = [
        {
            "text": escape_key(line),
            "y": index * step + last_line_y + line_offset * _LINE_HEIGHT,
            "limit": 0 if _fits_width(line, WIDTH) else WIDTH,
        }
        for index, lines in enumerate(map(_wrap_label, labels))
        for line_offset, line in enumerate(lines, 1 - len(lines))
    ]
    style = {"align": "left", "dx": 4, "fontSize": _LABEL_SIZE, "limit": {"expr": "datum.limit"}}
    halo = {"stroke": "white", "strokeWidth": 5, "strokeJoin": "round"}
    return [
        build_layer(rows, "text", style | appearance, x={"value": 0}, y=PIXEL_Y, text=TEXT)
        for appearance in (halo, {"color": TEXT_COLOUR})
    ]


def _fits_width(label: str, width: int) -> bool:
    """Return whether `label` certainly fits in `width` pixels.

    Such a label needs no length limit, which makes Vega measure it repeatedly and is slow.
    """
    ems = sum(0.65 if letter in _NARROW_CHARACTERS else 1.1 for letter in f"{label} ")
    return label.isascii() and ems * _LABEL_SIZE < width


def build_reference_line(row: Spec, **channels: Spec) -> Spec:
    """Return a dashed reference line at the position in `row`."""
    return build_layer([row], "rule", {"color": GREY, "strokeDash": [4, 4]}, **channels)
