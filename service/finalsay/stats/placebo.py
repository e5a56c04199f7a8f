"""Difference in differences for few treated units, with its variance from placebo tests.

The variance of a unit's change is its sampling variance plus a component that all units share.
That component is estimated from the changes of untreated units (Conley and Taber, 2011; Ferman and
Pinto, 2019), at the real date and at earlier dates.
"""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from finalsay.stats.arrays import BoolArray, Codes, Floats

MIN_WINDOW_ROWS = 10
MIN_CONTROL_COUNT = 2
_PRIOR_ROW_COUNT = 10
_PLACEBO_STEP_WEEKS = 5
_MAX_PLACEBO_DATE_COUNT = 6
# The standard error of a normal sample's median is this many interquartile ranges over sqrt(n).
_MEDIAN_ERROR_PER_IQR = 1.2533 / 1.349

type Scale = Literal["additive", "share", "positive"]


class WindowSummary(NamedTuple):
    """A figure for each unit over some weeks. All three are 0 for a unit without rows."""

    values: Floats
    variances: Floats
    counts: Floats


type Summarizer = Callable[[BoolArray], WindowSummary]
"""Summarizes each unit over the weeks that a mask selects."""


def build_mean_summarizer(
    values: Floats, units: Codes, weeks: Codes, shape: tuple[int, int]
) -> Summarizer:
    """Return a summarizer of means. `shape` is the number of units and of weeks."""
    cells = units * shape[1] + weeks
    moments = np.stack(
        [np.bincount(cells, values**power, shape[0] * shape[1]) for power in range(3)]
    ).reshape(3, *shape)

    def summarize(window: BoolArray) -> WindowSummary:
        counts, sums, squares = moments[:, :, window].sum(axis=2)
        means = sums / counts.clip(min=1)
        deviations = (squares - sums * means).clip(min=0)
        # Shrink toward the pooled variance, so that a unit with no events does not look exact.
        pooled = deviations.sum() / max(counts.sum(), 1)
        row_variances = (deviations + _PRIOR_ROW_COUNT * pooled) / (counts + _PRIOR_ROW_COUNT - 1)
        return WindowSummary(means, (counts > 0) * row_variances / counts.clip(min=1), counts)

    return summarize


def build_median_summarizer(
    values: Floats, units: Codes, weeks: Codes, shape: tuple[int, int]
) -> Summarizer:
    """Return a summarizer of medians. `shape` is the number of units and of weeks."""
    order = np.lexsort((values, units))
    values, units, weeks = values[order], units[order], weeks[order]

    def summarize(window: BoolArray) -> WindowSummary:
        selected = window[weeks]
        counts = np.bincount(units[selected], minlength=shape[0])
        sorted_values = np.append(values[selected], 0)
        ranks = counts.cumsum() - counts + np.outer([0.25, 0.5, 0.75], (counts - 1).clip(min=0))
        below, above = (sorted_values[edge(ranks).astype(int)] for edge in (np.floor, np.ceil))
        lower, median, upper = (below + above) / 2 * (counts > 0)
        variances = (_MEDIAN_ERROR_PER_IQR * (upper - lower)) ** 2 / counts.clip(min=1)
        return WindowSummary(median, variances, counts.astype(float))

    return summarize


def subtract_summarizers(first: Summarizer, second: Summarizer) -> Summarizer:
    """Return a summarizer of `first` minus `second`. Its count is the smaller of theirs."""

    def summarize(window: BoolArray) -> WindowSummary:
        left, right = first(window), second(window)
        counts = np.minimum(left.counts, right.counts)
        return WindowSummary(left.values - right.values, left.variances + right.variances, counts)

    return summarize


@dataclass(frozen=True)
class GroupChange:
    """The change in a group of units. Units are weighted as in a fit with unit fixed effects."""

    before: Floats
    changes: Floats
    variances: Floats
    weights: Floats
    row_count: int

    @property
    def level(self) -> float:
        return float(self.weights @ self.before)

    @property
    def change(self) -> float:
        return float(self.weights @ self.changes)

    def estimate_shared_variance(self) -> float:
        """Return the variance between units beyond sampling error. It may be negative."""
        weights = self.weights
        spread = weights @ (self.changes - self.change) ** 2
        sampling_spread = (weights * (1 - weights)) @ self.variances
        return float((spread - sampling_spread) / (1 - weights @ weights))


def measure_change(
    before: WindowSummary, after: WindowSummary, members: BoolArray
) -> GroupChange | None:
    """Return the change in the `members` that have enough rows in both windows, or None."""
    usable = members & (np.minimum(before.counts, after.counts) >= MIN_WINDOW_ROWS)
    if not usable.any():
        return None
    weights = 1 / (1 / before.counts[usable] + 1 / after.counts[usable])
    return GroupChange(
        before.values[usable],
        (after.values - before.values)[usable],
        (before.variances + after.variances)[usable],
        weights / weights.sum(),
        int((before.counts + after.counts)[usable].sum()),
    )


class PlaceboTest(NamedTuple):
    """A difference in differences, with its 95% interval and two-sided p-value."""

    value: float
    low: float
    high: float
    p_value: float


def estimate_placebo_variance(
    summarize: Summarizer, before: BoolArray, after: BoolArray, controls: BoolArray
) -> float | None:
    """Return the shared variance of the controls' changes, or None if they are too few.

    It is the mean over the real date and earlier dates, or that at the real date if larger,
    because a change on that date may have reached the controls unevenly.
    """

    def estimate_at(shift: int) -> float | None:
        earlier, later = (summarize(np.roll(window, -shift)) for window in (before, after))
        placebo = measure_change(earlier, later, controls)
        is_usable = placebo is not None and len(placebo.changes) >= MIN_CONTROL_COUNT
        return placebo.estimate_shared_variance() if placebo and is_usable else None

    if (actual := estimate_at(0)) is None:
        return None
    shifts = range(_PLACEBO_STEP_WEEKS, int(before.argmax()) + 1, _PLACEBO_STEP_WEEKS)
    estimates = [actual, *map(estimate_at, shifts[:_MAX_PLACEBO_DATE_COUNT])]
    return max(actual, fmean(estimate for estimate in estimates if estimate is not None), 0)


def run_placebo_test(
    treated: GroupChange, controls: GroupChange, scale: Scale, shared_variance: float
) -> PlaceboTest | None:
    """Test the change in `treated` minus that in `controls`. Return None if it has no variance.

    A program-wide shift may be proportional to each unit's level, so for a share or a positive
    figure the interval also covers the estimate under that assumption.
    """
    if len(controls.changes) < MIN_CONTROL_COUNT:
        return None
    variance = sum(
        group.weights**2 @ (group.variances + shared_variance) for group in (treated, controls)
    )
    if variance <= 0:
        return None
    error, df = np.sqrt(variance), len(controls.changes) - 1
    value = treated.change - controls.change
    sensitivities = [
        {"additive": 1, "share": level * (1 - level), "positive": level}[scale]
        for level in (treated.level, controls.level)
    ]
    ratio = sensitivities[0] / sensitivities[1] if sensitivities[1] > 0 else 1
    lowest, highest = sorted([value, treated.change - ratio * controls.change])
    margin, distance = stdtrit(df, 0.975) * error, max(lowest, -highest, 0)
    p_value = 2 * stdtr(df, -distance / error)
    return PlaceboTest(value, float(lowest - margin), float(highest + margin), float(p_value))
