"""The chart types. User-supplied text is only ever data, never a field name or expression."""

from collections.abc import Sequence
from datetime import date
from typing import Any

from finalsay.audits.presentation.chart_spec import (
    COUNT,
    DataPoint,
    Plot,
    format_cell,
    limit_points,
    list_distinct,
)
from finalsay.audits.presentation.marks import (
    GREY,
    PIXEL_Y,
    TEXT,
    TEXT_COLOUR,
    WIDTH,
    add_bound_markers,
    build_point_layer,
    build_reference_line,
    build_row_label_layers,
    compute_wrapping_height,
    encode_colour,
    encode_series,
    to_datum,
)
from finalsay.charts import COLOURS, DASHES
from finalsay.charts.specs import (
    Spec,
    build_layer,
    build_layered_chart,
    encode_field,
    encode_range,
    escape_key,
)
from finalsay.text import format_count

MAX_LABEL_COUNT = 24
MAX_SERIES_COUNT = len(COLOURS)
MIN_ROWS_PER_LINE_POINT = 20


def plot_intervals(points: Sequence[DataPoint], axis: str, reference: float | None = None) -> Plot:
    """Plot one row for each label: a point on its interval, or a thick bar for bounds."""
    points, omission_note = limit_points(points, MAX_LABEL_COUNT, MAX_SERIES_COUNT, "chart")
    labels, series = list_distinct(points, "label"), list_distinct(points, "series")
    label_height = 26 + compute_wrapping_height(labels)
    step = label_height - 3 + 13 * len(series)
    rows = [
        to_datum(
            point,
            y=labels.index(point.label) * step + label_height + 13 * series.index(point.series),
        )
        for point in points
    ]
    x = _encode_value_axis(points, axis, grid=False) | {"scale": {"zero": reference is None}}
    separators = [{"y": index * step} for index in range(len(labels))]
    shared = {"y": PIXEL_Y, "color": encode_colour(series)}
    thick = {"strokeWidth": 9, "opacity": 0.45}
    layers = [
        build_reference_line({"value": reference}, x=x),
        build_layer(separators, "rule", {"color": "#E3E7EB"}, y=PIXEL_Y),
        build_layer(
            rows, "rule", {"strokeWidth": 2}, **encode_range("x", x, "low", "high"), **shared
        ),
        build_layer(rows, "rule", thick, **encode_range("x", x, "from", "to"), **shared),
        build_point_layer(add_bound_markers(rows), series, x, PIXEL_Y),
        *build_row_label_layers(labels, step),
    ]
    return Plot(build_layered_chart(layers, WIDTH, step * len(labels) + 4), omission_note)


def plot_bars(points: Sequence[DataPoint], axis: str, max_count: int = MAX_LABEL_COUNT) -> Plot:
    """Plot one bar for each label of a single series, largest first."""
    shown = sorted(points, key=lambda point: -point.midpoint)[:max_count]
    labels = [point.label for point in shown]
    step = 36 + compute_wrapping_height(labels)
    rows = [
        {"value": point.midpoint, "y": (index + 1) * step - 7} for index, point in enumerate(shown)
    ]
    style, x = {"strokeWidth": 12, "color": COLOURS[0]}, _encode_value_axis(shown, axis)
    layers = [
        build_layer(rows, "rule", style, x=x, x2={"datum": 0}, y=PIXEL_Y),
        *build_row_label_layers(labels, step),
    ]
    omission_note = f"The chart shows the {max_count} largest of {len(points):,}." * (
        len(points) > max_count
    )
    return Plot(build_layered_chart(layers, WIDTH, step * len(shown) + 4), omission_note)


def plot_lines(
    points: Sequence[DataPoint],
    x_title: str,
    y_title: str,
    *,
    diagonal: bool = False,
    zero: bool = True,
    reference: float | None = None,
) -> Plot | None:
    """Plot one line for each series over the points' `x`: dates, integers or shares."""
    positioned = [point for point in points if point.x is not None]
    if not positioned:
        return None
    notes = ["The chart leaves out decisions with no date."] * (len(positioned) < len(points))
    positioned, omission_note = limit_points(positioned, len(positioned), MAX_SERIES_COUNT, "chart")
    series = list_distinct(positioned, "series")
    # A point from few decisions is noisy enough to distort the line.
    points = [point for point in positioned if not 0 < point.estimate.n < MIN_ROWS_PER_LINE_POINT]
    if len(points) < len(positioned) / 2:
        points = positioned
    if omitted_count := len(positioned) - len(points):
        omitted = (
            f"{format_count(omitted_count, 'point')} from under {MIN_ROWS_PER_LINE_POINT} decisions"
        )
        notes.append(f"The chart leaves out {omitted}.")
    x = _encode_x_axis(sorted({point.x for point in points if point.x is not None})) | {
        "title": x_title
    }
    y = _encode_value_axis(points, y_title) | {"scale": {"zero": zero}}
    rows = [
        # Bounds at the same x are offset so that they do not overlap.
        to_datum(
            point,
            x=str(point.x) if isinstance(point.x, date) else point.x,
            x_offset=_compute_x_offset(point, series),
        )
        for point in points
    ]
    offset: Spec = {"xOffset": {"expr": "datum.x_offset"}}
    shared = {"x": x, "color": encode_colour(series)}
    thin, thick = {"strokeWidth": 1.5, "opacity": 0.5}, {"strokeWidth": 5, "opacity": 0.3}
    dashes = encode_series(series, DASHES, legend=False)
    size = 50 if len(rows) < 30 * len(series) else 14
    layers = [
        build_reference_line({"value": reference}, y=y),
        build_layer(rows, "rule", thin | offset, **encode_range("y", y, "low", "high"), **shared),
        build_layer(rows, "rule", thick | offset, **encode_range("y", y, "from", "to"), **shared),
        build_layer(rows, "line", {"strokeWidth": 2}, y=y, strokeDash=dashes, **shared),
        build_point_layer(add_bound_markers(rows), series, x, y, size=size, **offset),
    ]
    if diagonal:
        corners = encode_range("x", x, "x", "end") | encode_range("y", y, "x", "end")
        layers.insert(0, build_reference_line({"x": 0, "end": 1}, **corners))
    return Plot(
        build_layered_chart(layers, WIDTH - 30, 210), " ".join([omission_note, *notes]).strip()
    )


def plot_scatter(
    points: Sequence[DataPoint], x_title: str, y_title: str, corners: Sequence[str]
) -> Plot | None:
    """Plot each label's first share on x against its second on y. Bounds are drawn as a box.

    `corners` names the four quadrants in reading order.
    """
    points, omission_note = limit_points(points, MAX_SERIES_COUNT, 2, "chart")
    pairs = [
        [point for point in points if point.label == label]
        for label in list_distinct(points, "label")
    ]
    complete_pairs = [pair for pair in pairs if len(pair) == 2]
    if not complete_pairs:
        return None
    series = [first.label for first, _ in complete_pairs]
    rows = []
    for first, second in complete_pairs:
        y_fields = {f"y_{name}": end for name, end in to_datum(second).items()}
        row = to_datum(first._replace(series=first.label), **y_fields)
        if row["value"] is None or row["y_value"] is None:
            (left, right), (bottom, top) = first.extent, second.extent
            box = {"left": left, "right": right, "bottom": bottom, "top": top}
            rows.append({"series": row["series"], **box})
            rows += [
                {"series": row["series"], "value": x, "y_value": y}
                for x in (left, right)
                for y in (bottom, top)
            ]
        else:
            rows.append(row)
    share: Spec = {"scale": {"domain": [0, 1]}, "axis": {"format": "%", "tickCount": 4}}
    x, y = (
        encode_field("value", title=x_title, **share),
        encode_field("y_value", title=y_title, **share),
    )
    corner_positions = [(0.25, 0.96), (0.75, 0.96), (0.25, 0.04), (0.75, 0.04)]
    names = [
        {"value": position[0], "y_value": position[1], "text": text}
        for position, text in zip(corner_positions, corners, strict=True)
    ]
    whisker, colours = {"strokeWidth": 1.5}, encode_colour(series)
    boxes = encode_range("x", x, "left", "right") | encode_range("y", y, "bottom", "top")
    layers = [
        build_reference_line({"value": 0.5}, x=x),
        build_reference_line({"y_value": 0.5}, y=y),
        build_layer(rows, "rect", {"opacity": 0.14}, **boxes, color=colours),
        build_layer(
            rows, "rule", whisker, **encode_range("x", x, "low", "high"), y=y, color=colours
        ),
        build_layer(
            rows, "rule", whisker, **encode_range("y", y, "y_low", "y_high"), x=x, color=colours
        ),
        build_point_layer(rows, series, x, y),
        build_layer(names, "text", {"color": GREY}, x=x, y=y, text=TEXT),
    ]
    if len(complete_pairs) < len(pairs):
        incomplete = format_count(len(pairs) - len(complete_pairs), "row")
        omission_note += f" The chart leaves out {incomplete} with only one of the two shares."
    return Plot(build_layered_chart(layers, WIDTH - 30, 240), omission_note.strip())


def plot_heatmap(points: Sequence[DataPoint], x_title: str, y_title: str) -> Plot:
    """Plot counts as labelled cells whose opacity increases with the count."""
    labels, series = list_distinct(points, "label"), list_distinct(points, "series")
    max_count = max(point.midpoint for point in points) or 1
    rows = [
        {
            "row": escape_key(point.label),
            "column": escape_key(point.series),
            "shade": 0.06 + 0.5 * (point.midpoint / max_count) ** 0.5,
            "text": format_cell(point).text,
        }
        for point in points
    ]
    axis_options = {
        "ticks": False,
        "domain": False,
        "labelAngle": 0,
        "labelLimit": 80,
        "labelPadding": 6,
    }
    x, y = (
        encode_field(
            name,
            "nominal",
            title=title,
            axis=axis_options,
            scale={"domain": list(map(escape_key, names))},
        )
        for name, title, names in (("column", x_title, series), ("row", y_title, labels))
    )
    square = {"color": COLOURS[0], "stroke": "white", "strokeWidth": 3, "cornerRadius": 6}
    layers = [
        build_layer(rows, "rect", square, x=x, y=y, fillOpacity=encode_field("shade", scale=None)),
        build_layer(rows, "text", {"color": TEXT_COLOUR, "fontSize": 13}, x=x, y=y, text=TEXT),
    ]
    return Plot(
        build_layered_chart(layers, max(WIDTH - 60, 44 * len(series)), max(190, 30 * len(labels)))
    )


def _encode_value_axis(points: Sequence[DataPoint], title: str, **axis_options: Any) -> Spec:
    """Return the encoding of the axis that shows the points' values."""
    number_format = points[0].number_format
    axis = {"format": number_format.axis_spec, "tickCount": 5, **axis_options}
    if number_format.unit:
        # Percentage points are not percentages.
        axis["labelExpr"] = "replace(datum.label, '%', '')"
    if number_format == COUNT and (max_count := int(max(point.midpoint for point in points))) < 5:
        axis["values"] = list(range(max_count + 1))
    return encode_field("value", title=title, axis=axis)


def _encode_x_axis(positions: Sequence[Any]) -> Spec:
    """Return the x encoding. Ticks lie on `positions`, since others would round to duplicates."""
    if isinstance(positions[0], date):
        ticks = [
            {"year": day.year, "month": day.month, "date": day.day, "utc": True}
            for day in positions[:: len(positions) // 5 + 1]
        ]
        date_format = "%b %Y" if all(day.day == 1 for day in positions) else "%-d %b %Y"
        axis = {"format": date_format, "grid": False, "values": ticks}
        return encode_field("x", "temporal", axis=axis, scale={"type": "utc", "padding": 8})
    if all(isinstance(position, int) for position in positions):
        axis = {"format": "d", "values": list(range(positions[0], positions[-1] + 1))}
        return encode_field("x", axis=axis, scale={"padding": 8, "zero": False, "nice": False})
    return encode_field("x", axis={"format": "~%"}, scale={"domain": [0, 1]})


def _compute_x_offset(point: DataPoint, series: Sequence[str]) -> float:
    return 6 * (series.index(point.series) - (len(series) - 1) / 2) * (point.estimate.value is None)
