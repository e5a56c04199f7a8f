"""Estimate one figure's effect in a way that a bad month before the intervention cannot create."""

from dataclasses import dataclass

import numpy as np

from finalsay.audits.impact.schema import Effect
from finalsay.stats.arrays import BoolArray
from finalsay.stats.placebo import (
    MIN_CONTROL_COUNT,
    MIN_WINDOW_ROWS,
    PlaceboTest,
    Scale,
    Summarizer,
    WindowSummary,
    estimate_placebo_variance,
    measure_change,
    run_placebo_test,
)

HISTORY_WEEKS = 52
BASELINE_WEEKS = 15
SELECTION_WEEKS = 5
"""The length of the period that may have prompted the intervention. It covers any month."""
MAX_FOLLOW_UP_WEEKS = 26
NO_CONTROLS_REASON = "there is no untreated office or counselor to compare with"
_EARLIER_TREND_ALPHA = 0.05
_OPPOSITE_TREND_ALPHA = 0.005


@dataclass(frozen=True)
class Design:
    """The compared units, and each week's offset from the start. Week 0 is the first treated."""

    treated: BoolArray
    controls: BoolArray
    offsets: np.ndarray

    def select_weeks(self, start: int, stop: int) -> BoolArray:
        return (self.offsets >= start) & (self.offsets < stop)


def estimate_effect(summarize: Summarizer, design: Design, scale: Scale) -> Effect:
    """Return the difference in differences, with an interval from placebo tests.

    The value omits the last `SELECTION_WEEKS` of the baseline. The interval is the union over every
    such omission, and the p-value is the largest (an intersection-union test).
    """
    baseline = design.select_weeks(-BASELINE_WEEKS, 0)
    follow_up = design.select_weeks(0, MAX_FOLLOW_UP_WEEKS)
    windows = [
        baseline & ~design.select_weeks(stop - SELECTION_WEEKS, stop)
        for stop in range(0, SELECTION_WEEKS - BASELINE_WEEKS - 1, -1)
    ]
    before, after = summarize(windows[0]), summarize(follow_up)
    treated, controls = (
        measure_change(before, after, members) for members in (design.treated, design.controls)
    )
    if treated is None:
        return Effect.unknown(
            f"it needs {MIN_WINDOW_ROWS} decisions with this figure after the start, and as many "
            f"from {SELECTION_WEEKS} to {BASELINE_WEEKS} weeks before it"
        )
    effect = Effect(n=treated.row_count, before=treated.level, treated_change=treated.change)
    if controls is None:
        return effect.model_copy(update={"reason": NO_CONTROLS_REASON})
    effect.n += controls.row_count
    effect.value, effect.others_change = treated.change - controls.change, controls.change
    variance = estimate_placebo_variance(summarize, windows[0], follow_up, design.controls)
    results = [
        _test_change(summarize(window), after, design, scale, variance) for window in windows
    ]
    tests = [test for test in results if test]
    if len(tests) < len(results):
        effect.reason = (
            f"no interval: it needs {MIN_CONTROL_COUNT} untreated offices or counselors, and "
            "varied decisions from more than one month before the start"
        )
        return effect
    effect.low, effect.high = min(test.low for test in tests), max(test.high for test in tests)
    signs_agree = len({test.value > 0 for test in tests}) == 1
    effect.p_value = max(test.p_value for test in tests) if signs_agree else 1
    _check_earlier_trend(effect, summarize, design)
    return effect


def _test_change(
    before: WindowSummary,
    after: WindowSummary,
    design: Design,
    scale: Scale,
    variance: float | None,
) -> PlaceboTest | None:
    treated, controls = (
        measure_change(before, after, members) for members in (design.treated, design.controls)
    )
    if treated is None or controls is None or variance is None:
        return None
    return run_placebo_test(treated, controls, scale, variance)


def _check_earlier_trend(effect: Effect, summarize: Summarizer, design: Design) -> None:
    """Set `effect.parallel` by comparing the two halves of the history before the start.

    An earlier trend in the direction of the effect could explain it, which sets `effect.reason`.
    """
    first, stop = int(design.offsets[0]), -SELECTION_WEEKS
    middle = (first + stop) // 2
    early, late = design.select_weeks(first, middle), design.select_weeks(middle, stop)
    variance = estimate_placebo_variance(summarize, early, late, design.controls)
    if trend := _test_change(summarize(early), summarize(late), design, "additive", variance):
        continues = trend.value * (effect.value or 0) > 0
        alpha = _EARLIER_TREND_ALPHA if continues and effect.significant else _OPPOSITE_TREND_ALPHA
        effect.parallel = trend.p_value >= alpha
        if continues and not effect.parallel:
            effect.reason = "the figure was already moving this way before the start"
