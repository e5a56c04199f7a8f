"""The data points from which a chart, its table and its CSV are all built."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import chain
from typing import Any, NamedTuple

from finalsay.audits.core.formatting import format_estimate_cell, format_range
from finalsay.audits.presentation.tables import Cell, FigureTable
from finalsay.charts.markers import DateMarker, add_date_markers
from finalsay.charts.specs import Spec
from finalsay.schemas.estimates import Estimate
from finalsay.text import format_count

MAX_TABLE_ROWS = 1000
MAX_TABLE_COLUMNS = 20
MAX_CHARTED_BOUNDS_WIDTH = 2 / 3
"""Bounds on a share that are wider than this are too uninformative to chart."""


@dataclass(frozen=True)
class NumberFormat:
    """A number's format spec in tables (Python syntax) and on axes (D3 syntax)."""

    text_spec: str
    axis_spec: str
    unit: str = ""

    def __call__(self, value: float) -> str:
        """Format `value` without its unit."""
        text = format(value, self.text_spec)
        return (text.removesuffix("%") if self.unit else text).replace("-", "−")


PERCENT = NumberFormat(".1%", "~%")
POINTS = NumberFormat("+z.1%", "~%", " points")
DECIMAL = NumberFormat("z.2f", "~f")
FINE = NumberFormat("z.3f", "~f")
SIGNED = NumberFormat("+z.2f", "~f")
GENERAL = NumberFormat("z,.4g", "~g")
FINE_SIGNED = NumberFormat("+z.4f", "~f")
SECONDS = NumberFormat(",.1f", ",~f", " s")
COUNT = NumberFormat(",", ",d")


class DataPoint(NamedTuple):
    """One figure. In the table, `label` is its row and `series` its column."""

    label: str
    series: str
    value: Estimate | float | str | None
    number_format: NumberFormat = PERCENT
    x: float | date | None = None
    """Its position on the x axis of a line chart."""
    charted: bool = True
    """False for a figure that appears only in the table."""
    group: str | None = None
    figure: str | None = None
    """With `group`, the figure's path in the API's report."""

    @property
    def estimate(self) -> Estimate:
        if isinstance(self.value, Estimate):
            return self.value
        return Estimate(value=None if isinstance(self.value, str) else self.value, n=0)

    @property
    def drawable(self) -> bool:
        return self.estimate.value is not None or self.estimate.bounds is not None

    @property
    def extent(self) -> tuple[float, float]:
        """`(value, value)`, or the bounds if there is no value."""
        value = self.estimate.value
        return (value, value) if value is not None else self.estimate.bounds or (0, 0)

    @property
    def midpoint(self) -> float:
        return sum(self.extent) / 2

    @property
    def has_wide_bounds(self) -> bool:
        low, high = self.extent
        return self.number_format in (PERCENT, POINTS) and high - low > MAX_CHARTED_BOUNDS_WIDTH


class Plot(NamedTuple):
    """A Vega-Lite specification, with a note on any data that it omits."""

    chart: Spec
    omission_note: str = ""


@dataclass
class ChartSpec:
    """The data points of one figure, and the function that plots them."""

    key: str
    title: str
    caption: str
    heading: str
    """The heading of the table's first column."""
    points: Sequence[DataPoint]
    plot: Callable[[Sequence[DataPoint]], Plot | None] | None = None
    ranked: bool = False
    """Whether rows are sorted by a figure, highest first."""
    ranked_by: str | None = None
    """The series to sort by. Defaults to the first that is charted."""
    hint: str = ""
    """How to read the chart. It is appended to the caption if there is a chart."""
    markers: Sequence[DateMarker] = ()
    """The starts of interventions, which are drawn if the chart is over time."""

    def __post_init__(self) -> None:
        if self.ranked:
            by = self.ranked_by or next(
                (point.series for point in self.points if point.charted), None
            )
            figures = (point for point in self.points if point.series == by and point.drawable)
            rank = {point.label: -point.midpoint for point in figures}
            self.points = sorted(self.points, key=lambda point: rank.get(point.label, float("inf")))

    @property
    def has_chartable_data(self) -> bool:
        return any(point.drawable and point.charted for point in self.points)

    def build_chart(self) -> tuple[Spec | None, str]:
        """Return the Vega-Lite chart, or None, and a note on the data that it omits."""
        if self.plot is None:
            return None, ""
        charted = [point for point in self.points if point.charted]
        wide = [point for point in charted if point.has_wide_bounds]
        plotted = [point for point in charted if point.drawable and not point.has_wide_bounds]
        plot = self.plot(plotted) if plotted and len(plotted) >= len(wide) else None
        chart, notes = (plot.chart, [plot.omission_note]) if plot else (None, [])
        if chart and (drawn := add_date_markers(chart, self.markers)):
            starts = "; ".join(f"{marker.label} on {marker.day}" for marker in drawn)
            notes.append(f"A dotted line marks the start of an intervention: {starts}.")
        if wide:
            notes.append(_describe_wide_bounds(wide, has_chart=chart is not None))
        drawable_labels = {point.label for point in charted if point.drawable}
        empty_labels = {point.label for point in charted} - drawable_labels
        if chart and empty_labels:
            notes.append(
                f"The chart leaves out {format_count(len(empty_labels), 'row')} with no figure."
            )
        return chart, " ".join(filter(None, notes))

    def build_table(self) -> FigureTable:
        """Return the table, with one row for each label and one column for each series."""
        shown, omission_note = limit_points(self.points, MAX_TABLE_ROWS, MAX_TABLE_COLUMNS, "table")
        series = list_distinct(shown, "series")
        point_by_cell = {(point.label, point.series): point for point in shown}
        footnotes: dict[str, str] = {}
        rows = [
            [
                Cell(label),
                *(format_cell(point_by_cell.get((label, name)), footnotes) for name in series),
            ]
            for label in list_distinct(shown, "label")
        ]
        notes = [f"{marker} {note[0].upper()}{note[1:]}." for note, marker in footnotes.items()]
        return FigureTable([self.heading, *series], rows, omission_note, notes, self.ranked)

    def to_records(self) -> list[dict[str, Any]]:
        """Return the CSV records, each with one unrounded figure."""
        return [_to_record(point) for point in self.points]


def _describe_wide_bounds(points: Sequence[DataPoint], has_chart: bool) -> str:
    """Explain why `points` are not charted, with the widest bounds as an example."""
    widest = max(points, key=lambda point: point.extent[1] - point.extent[0])
    extent = format_range(widest.extent, widest.number_format) + widest.number_format.unit
    omission = f"The chart leaves out {format_count(len(points), 'figure')}"
    return (
        f"{omission if has_chart else 'There is no chart'}, because too many outcomes are unknown. "
        f"For example, “{widest.series}” for “{widest.label}” could be anywhere from {extent}."
    )


# Small groups have extreme values by chance, so rows are also ranked by their interval limits.
_EXTREME_SORT_KEYS: list[Callable[[DataPoint], float]] = [
    lambda point: -point.midpoint,
    lambda point: point.midpoint,
    lambda point: -(point.midpoint if point.estimate.low is None else point.estimate.low),
    lambda point: point.midpoint if point.estimate.high is None else point.estimate.high,
]


def limit_points(
    points: Sequence[DataPoint], max_rows: int, max_columns: int, container: str
) -> tuple[list[DataPoint], str]:
    """Return the points that fit the limits, and a sentence on the rest.

    The highest and lowest rows of each series are always kept. `container` is the word "chart" or
    "table", for the sentence.
    """
    labels, series = list_distinct(points, "label"), list_distinct(points, "series")
    kept_labels, kept_series, clauses = set(labels), set(series[:max_columns]), []
    if len(labels) > max_rows:
        figures = [point for point in points if point.drawable and point.charted]
        rankings = [
            [
                point.label
                for point in sorted(
                    (point for point in figures if point.series == name), key=sort_key
                )
            ]
            for name in series[:max_columns]
            for sort_key in _EXTREME_SORT_KEYS
        ]
        interleaved = (
            ranking[rank] for rank in range(max_rows) for ranking in rankings if rank < len(ranking)
        )
        kept_labels = set(list(dict.fromkeys(chain(interleaved, labels)))[:max_rows])
        clauses.append(f"the {max_rows:,} of {len(labels):,} rows that stand out most, high or low")
    if len(series) > max_columns:
        clauses.append(f"the first {max_columns} of {len(series):,} columns")
    kept_points = [
        point for point in points if point.label in kept_labels and point.series in kept_series
    ]
    return kept_points, f"The {container} shows {', and '.join(clauses)}." if clauses else ""


def list_distinct(points: Sequence[DataPoint], attribute: str) -> list[str]:
    """Return the distinct values of the points' `attribute`, in order of first appearance."""
    return list(dict.fromkeys(getattr(point, attribute) for point in points))


def format_cell(point: DataPoint | None, footnotes: dict[str, str] | None = None) -> Cell:
    """Format a point as a table cell.

    If `footnotes` is given, the estimate's note is added to it and the cell gets its marker.
    """
    if point is None or point.value is None:
        return Cell("–")
    value, number_format = point.value, point.number_format
    if isinstance(value, str):
        return Cell(value)
    if not isinstance(value, Estimate):
        return Cell(number_format(value) + number_format.unit)
    text, details = format_estimate_cell(value, number_format, number_format.unit)
    if value.note and footnotes is not None:
        text += footnotes.setdefault(value.note, "†" * (len(footnotes) + 1))
    elif value.note:
        details.append(value.note)
    return Cell(text, "; ".join(details))


def _to_record(point: DataPoint) -> dict[str, Any]:
    estimate = point.estimate
    bounds = estimate.bounds or (None, None)
    return {
        "label": point.label,
        "series": point.series,
        "value": estimate.value,
        "low": estimate.low,
        "high": estimate.high,
        "bounds_low": bounds[0],
        "bounds_high": bounds[1],
        "n": estimate.n if isinstance(point.value, Estimate) else None,
        "note": point.value if isinstance(point.value, str) else estimate.reason or estimate.note,
        "group": point.group,
        "figure": point.figure,
    }
