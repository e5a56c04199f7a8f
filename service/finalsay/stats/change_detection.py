"""Change-point and limit-breach detection for a weekly metric.

The method is a self-starting CUSUM in its likelihood-ratio form: each week, the latest windows of
several lengths are compared with the weeks before them.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from finalsay.stats.arrays import BoolArray, Codes, Floats
from finalsay.stats.weekly import WeeklySeries, WeekWindows

WINDOW_LENGTHS = np.array([1, 2, 3, 4, 6, 9, 13, 19, 26, 39])
MIN_BASELINE_WEEKS = 4
MAX_BASELINE_WEEKS = 52
MIN_WINDOW_ROW_COUNT = 20
_EFFECTIVE_TESTS_PER_YEAR = 120
"""A year's 520 tests overlap. In simulation they act like this many independent tests."""
_SINGLE_WEEK_EFFECT_MULTIPLIER = 3
"""Outlier weeks are common, so a one-week window needs this multiple of the minimum effect."""
_WEEKS_PER_YEAR = 52
_SEASONAL_ALPHA = 0.001
_ESCALATION_DELAY_WEEKS = 8
_ESCALATION_EFFECT_MULTIPLIER = 1.5


class _WeekRange(NamedTuple):
    first: int
    last: int


@dataclass(frozen=True)
class ChangePeriod:
    """A period in which a metric was changed or beyond a limit.

    Weeks are the input's week numbers.
    """

    start_week: int
    detected_week: int
    """The week in which the change became significant."""
    is_increase: bool
    baseline_weeks: tuple[int, ...] = ()
    """The weeks that the change was measured against. Empty for a limit breach."""
    end_week: int | None = None
    """The week in which the recovery became significant, or None while the period is open."""
    is_escalation: bool = False
    """Whether this is an additional change during another open period."""

    def is_open_in(self, week: int) -> bool:
        return self.detected_week <= week and (self.end_week is None or week < self.end_week)


def detect_changes(
    series: WeeklySeries, annual_alpha: Floats, is_increase: bool | None = None
) -> list[ChangePeriod]:
    """Return the periods in which the metric differed from its earlier level.

    Args:
        series: The metric by week.
        annual_alpha: For each week, the allowed probability of a false period in a year.
        is_increase: True to detect only increases, False only decreases, and None both.
    """
    week_indices, periods = np.arange(len(series)), []
    usable, resume_index = np.ones(len(series), dtype=bool), 0
    while period := _find_first_change(series, annual_alpha, usable, resume_index, is_increase):
        recovery = _find_recovery(series, period)
        latest = initial = replace(period, end_week=recovery and recovery.last)
        periods.append(initial)
        while escalation := _find_first_change(
            series,
            annual_alpha,
            week_indices > latest.detected_week,
            latest.detected_week + _ESCALATION_DELAY_WEEKS,
            period.is_increase,
            effect_multiplier=_ESCALATION_EFFECT_MULTIPLIER,
        ):
            if not initial.is_open_in(escalation.detected_week):
                break
            end_indices = [
                window[1] for window in (recovery, _find_recovery(series, escalation)) if window
            ]
            latest = replace(
                escalation, end_week=min(end_indices, default=None), is_escalation=True
            )
            periods.append(latest)
        if recovery is None:
            break
        usable, resume_index = (
            usable & ((week_indices < period.start_week) | (week_indices >= recovery.first)),
            recovery.last + 1,
        )
    return [_convert_to_week_numbers(series, period) for period in periods]


def detect_breaches(
    series: WeeklySeries, annual_alpha: Floats, limit: float, is_upper: bool
) -> list[ChangePeriod]:
    """Return the periods in which the metric was significantly beyond `limit`.

    `annual_alpha` is as in `detect_changes`. `is_upper` is True for a maximum and False for a
    minimum.
    """
    periods, resume_index, sign = [], 0, 1 if is_upper else -1
    while True:
        starts, ends = windows = _list_windows(series, resume_index)
        z = sign * series.compute_z_scores(windows, limit)
        significant = ndtr(-z) < annual_alpha[ends - 1] / _EFFECTIVE_TESTS_PER_YEAR
        significant &= sign * series.compute_z_scores(_take_second_half(windows), limit) > 0
        if (best := _select_earliest_window(ends, significant, -z)) is None:
            break
        start_index, detected_index = int(starts[best]), int(ends[best]) - 1
        starts, ends = windows = _list_windows(series, detected_index + 1)
        z, length = sign * series.compute_z_scores(windows, limit), ends - starts
        best = _select_earliest_window(
            ends, ((length > 1) & (z < -2)) | ((length > 8) & (z <= 0)), z
        )
        end_index = None if best is None else int(ends[best]) - 1
        periods.append(ChangePeriod(start_index, detected_index, is_upper, end_week=end_index))
        if end_index is None:
            break
        resume_index = end_index + 1
    return [_convert_to_week_numbers(series, period) for period in periods]


def _find_first_change(
    series: WeeklySeries,
    annual_alpha: Floats,
    usable: BoolArray,
    resume_index: int,
    is_increase: bool | None,
    effect_multiplier: float = 1,
) -> ChangePeriod | None:
    """Return the first significant change from `resume_index` on, with weeks as series indices.

    Only `usable` weeks form the baseline. The change must reach `effect_multiplier` times the
    scale's minimum effect, and each half of the window must show half of that.
    """
    starts, ends = windows = _list_windows(series, resume_index)
    # Count usable weeks only, so that a long period does not shorten the baseline.
    usable_indices, usable_before = np.flatnonzero(usable), np.append(0, usable.cumsum())[starts]
    if not len(usable_indices):
        return None
    baseline_starts = np.minimum(
        usable_indices[(usable_before - MAX_BASELINE_WEEKS).clip(0, len(usable_indices) - 1)],
        starts,
    )
    baselines, min_effect = (baseline_starts, starts), effect_multiplier * series.scale.min_effect
    change, raw_change, _ = series.compare_windows(windows, baselines, usable)
    large = np.abs(change) >= min_effect * np.where(
        ends - starts == 1, _SINGLE_WEEK_EFFECT_MULTIPLIER, 1
    )
    large &= np.abs(raw_change) >= series.scale.min_rate_difference
    large &= (usable_before >= MIN_BASELINE_WEEKS) & (
        series.count_rows(baselines, usable) >= MIN_WINDOW_ROW_COUNT
    )
    for half in ((starts, (starts + ends + 1) // 2), _take_second_half(windows)):
        large &= (
            np.sign(change) * series.compare_windows(half, baselines, usable).change
            >= min_effect / 2
        )
    if is_increase is not None:
        large &= (change > 0) == is_increase
    if not large.any():
        return None
    starts, ends, baseline_starts, change = (
        starts[large],
        ends[large],
        baseline_starts[large],
        change[large],
    )
    p_values = series.compute_p_values((starts, ends), (baseline_starts, starts), usable)
    significant = p_values < annual_alpha[ends - 1] / _EFFECTIVE_TESTS_PER_YEAR
    if significant.any():
        significant &= ~_is_seasonal(series, (starts, ends), change)
    if (best := _select_earliest_window(ends, significant, p_values)) is None:
        return None
    baseline_indices = usable_indices[
        (usable_indices >= baseline_starts[best]) & (usable_indices < starts[best])
    ]
    return ChangePeriod(
        int(starts[best]),
        int(ends[best]) - 1,
        bool(change[best] > 0),
        tuple(baseline_indices.tolist()),
    )


def _is_seasonal(series: WeeklySeries, windows: WeekWindows, change: Floats) -> BoolArray:
    """Flag the windows whose `change` from the baseline repeats the same weeks a year earlier.

    A window is not seasonal if it goes significantly beyond those weeks, or if they were at the
    baseline's level.
    """
    weeks, min_effect = series.weeks, series.scale.min_effect
    first_weeks, last_weeks = weeks[windows[0]], weeks[windows[1] - 1]
    year_before = (
        np.searchsorted(weeks, first_weeks - _WEEKS_PER_YEAR),
        np.searchsorted(weeks, last_weeks - _WEEKS_PER_YEAR, side="right"),
    )
    excess = np.sign(change) * series.compare_windows(windows, year_before).change
    goes_beyond = (excess >= min_effect * 3 / 4) & (
        series.compute_p_values(windows, year_before) < _SEASONAL_ALPHA
    )
    was_at_baseline = excess > np.abs(change) - min_effect / 4
    has_earlier_year = series.count_rows(year_before) >= MIN_WINDOW_ROW_COUNT
    # A week that was empty or thin a year earlier says nothing, so wait for a longer window.
    is_first_year = last_weeks - _WEEKS_PER_YEAR < weeks[0]
    is_short_gap = ~is_first_year & (windows[1] - windows[0] <= 2)
    return np.where(has_earlier_year, ~(goes_beyond | was_at_baseline), is_short_gap)


def _find_recovery(series: WeeklySeries, period: ChangePeriod) -> _WeekRange | None:
    """Return the first and last week index of the earliest window that shows recovery."""
    starts, ends = windows = _list_windows(series, period.detected_week + 1)
    sign, length, ones = 1 if period.is_increase else -1, ends - starts, np.ones_like(starts)
    usable = np.isin(np.arange(len(series)), period.baseline_weeks)
    remaining_change = (
        sign * series.compare_windows(windows, (0 * ones, period.start_week * ones), usable).change
    )
    during = (period.start_week * ones, starts)
    has_reversed = (sign * series.compare_windows(windows, during).change < 0) & (length > 1)
    has_reversed &= series.compute_p_values(windows, during) < 0.002
    min_effect = series.scale.min_effect
    has_recovered = (has_reversed & (remaining_change < min_effect / 2)) | (
        (length >= 13) & (remaining_change < min_effect / 4)
    )
    best = _select_earliest_window(ends, has_recovered, -length.astype(np.float64))
    return None if best is None else _WeekRange(int(starts[best]), int(ends[best]) - 1)


def _list_windows(series: WeeklySeries, min_start: int) -> WeekWindows:
    """Return the windows of each length that start at or after `min_start` and have enough rows."""
    ends = np.repeat(np.arange(1, len(series) + 1), len(WINDOW_LENGTHS))
    starts = ends - np.tile(WINDOW_LENGTHS, len(series))
    starts, ends = starts[starts >= min_start], ends[starts >= min_start]
    has_enough_rows = series.count_rows((starts, ends)) >= MIN_WINDOW_ROW_COUNT
    return starts[has_enough_rows], ends[has_enough_rows]


def _take_second_half(windows: WeekWindows) -> WeekWindows:
    return (windows[0] + windows[1]) // 2, windows[1]


def _select_earliest_window(ends: Codes, passed: BoolArray, scores: Floats) -> int | None:
    """Return the index of the passing window that ends first. The lowest score breaks ties."""
    if not passed.any():
        return None
    earliest = np.flatnonzero(passed & (ends == ends[passed].min()))
    return int(earliest[scores[earliest].argmin()])


def _convert_to_week_numbers(series: WeeklySeries, period: ChangePeriod) -> ChangePeriod:
    """Return `period` with its series indices replaced by week numbers."""
    weeks = series.weeks.tolist()
    return replace(
        period,
        start_week=weeks[period.start_week],
        detected_week=weeks[period.detected_week],
        baseline_weeks=tuple(weeks[index] for index in period.baseline_weeks),
        end_week=None if period.end_week is None else weeks[period.end_week],
    )
