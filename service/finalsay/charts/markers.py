"""Mark dates on a chart over time."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from finalsay.charts.specs import Spec, build_layer

_MARKER_STYLE = {"color": "#182430", "strokeDash": [2, 3], "strokeWidth": 1.5}


class DateMarker(NamedTuple):
    day: date
    label: str


def add_date_markers(chart: Spec, markers: Sequence[DateMarker]) -> list[DateMarker]:
    """Add a vertical line for each marker to `chart`, in place, and return those that were drawn.

    None is drawn on a chart without a time axis, or before the chart's first date.
    """
    layers = [
        layer
        for layer in chart.get("layer", ())
        if layer["encoding"].get("x", {}).get("type") == "temporal"
    ]
    if not layers:
        return []
    x = layers[-1]["encoding"]["x"]
    first_day = min(row[x["field"]] for row in layers[-1]["data"]["values"])
    drawn = [marker for marker in markers if str(marker.day) >= first_day]
    if drawn:
        rows = [{x["field"]: str(marker.day)} for marker in drawn]
        chart["layer"].append(build_layer(rows, "rule", _MARKER_STYLE, x=x))
    return drawn
