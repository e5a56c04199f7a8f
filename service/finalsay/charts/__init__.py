"""The theme of every chart, and offline rendering of Vega-Lite to SVG, PNG and PDF."""

from pathlib import Path

lazy import vl_convert

from finalsay.charts.specs import Spec
from finalsay.errors import InvalidInput

COLOURS = ["#0072B2", "#D55E00", "#009E73", "#6B6B6B", "#CC79A7", "#E69F00"]
"""Distinguishable by colour-blind readers. Each series also needs its own dash or shape."""
DASHES = [[1, 0], [6, 3], [2, 2], [8, 3, 2, 3], [12, 4], [1, 4]]
MAX_LEGEND_LABEL_WIDTH = 300
"""The width in pixels at which a legend label is truncated."""
SUFFIXES = (".svg", ".png", ".pdf")

_THEME = {
    "background": "white",
    "font": "sans-serif",
    "view": {"stroke": None},
    "range": {"category": COLOURS},
    "title": {"anchor": "start", "fontSize": 14, "subtitleColor": "#505050", "offset": 10},
    "axis": {"gridColor": "#E8E8E8", "labelFontSize": 11, "titleFontWeight": "normal"},
    # A limit makes Vega measure each label repeatedly, and numbers and dates never need one.
    "axisQuantitative": {"labelLimit": 0},
    "axisTemporal": {"labelLimit": 0},
    "legend": {
        "orient": "top",
        "labelFontSize": 11,
        "labelLimit": MAX_LEGEND_LABEL_WIDTH,
        "symbolSize": 250,
    },
}


def render_svg(chart: Spec, *, described: bool = True) -> str:
    """Render a Vega-Lite specification with the theme, without network access.

    Args:
        described: Whether marks get ARIA descriptions. A chart beside its table needs none.
    """
    spec = chart | {"config": _THEME | {"aria": described}}
    return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])


def validate_chart_suffix(path: Path) -> None:
    """Raise `InvalidInput` unless `path` ends in one of `SUFFIXES`."""
    if path.suffix.lower() not in SUFFIXES:
        raise InvalidInput(f"{path}: a chart's name must end in {', '.join(SUFFIXES)}.")


def save_chart(chart: Spec, path: Path) -> None:
    """Render `chart` to `path`, in the format of its suffix."""
    validate_chart_suffix(path)
    svg, suffix = render_svg(chart), path.suffix.lower()
    if suffix == ".png":
        path.write_bytes(vl_convert.svg_to_png(svg, scale=1.5))
    else:
        path.write_bytes(vl_convert.svg_to_pdf(svg) if suffix == ".pdf" else svg.encode())
