"""Aggregate a monitored series into points that are large enough to display."""

from typing import NamedTuple

import numpy as np

from finalsay.monitoring.series import Series
from finalsay.stats.change_detection import MIN_WINDOW_ROW_COUNT


class Point(NamedTuple):
    """A series' figure over an inclusive range of week indices."""

    first_week: int
    last_week: int

    value: float
    row_count: int


def aggregate_points(series: Series, min_rows: int = MIN_WINDOW_ROW_COUNT) -> list[Point]:
    """Merge consecutive weeks into points of at least `min_rows` rows each.

    Weeks are also merged until the point cannot disclose a small group.
    """
    weeks, sizes = np.unique(series.week, return_counts=True)
    spans: list[tuple[int, int]] = []
    first_week, row_count = None, 0
    for week, size in zip(weeks.tolist(), sizes.tolist(), strict=True):
        first_week, row_count = week if first_week is None else first_week, row_count + size
        if row_count >= min_rows and not series.discloses_small_group(first_week, week):
            spans.append((first_week, week))
            first_week, row_count = None, 0
    return [compute_point(series, *span) for span in spans]


def find_latest_point(series: Series, after_week: int) -> Point | None:
    """Return a point for the last four weeks, extended backwards until it has enough rows.

    Return None if that would reach back to `after_week`.
    """
    weeks = np.unique(series.week)
    for first_week in weeks[weeks > after_week][-4::-1].tolist():
        candidate = compute_point(series, first_week, int(weeks[-1]))
        if candidate.row_count >= 2 * MIN_WINDOW_ROW_COUNT and not series.discloses_small_group(
            candidate.first_week, candidate.last_week
        ):
            return candidate
    return None


def compute_point(series: Series, first_week: int, last_week: int) -> Point:
    """Return the series' figure from `first_week` to `last_week`, inclusive."""
    mask = (series.week >= first_week) & (series.week <= last_week)
    return Point(first_week, last_week, series.compute_figure(mask), int(np.count_nonzero(mask)))
