"""Evaluate the model alone at candidate thresholds, with the gaps between groups at each."""

from collections.abc import Sequence
from functools import cache, partial
from math import comb

import numpy as np
from scipy.special import ndtri

from finalsay.audits.core.error_rates import EMPTY_RATE_REASONS, NO_OUTCOMES_REASON
from finalsay.audits.core.outcomes import classify_outcomes
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.splits import encode_groups, find_suppressed_groups, group_indices_by_code
from finalsay.audits.what_if.schema import CandidateLine, Gap
from finalsay.audits.what_if.threshold_sweep import ThresholdSweep
from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import Codes, Floats
from finalsay.stats.columns import count_edges_below
from finalsay.stats.intervals import (
    Statistic,
    add_variance,
    subtract_rates,
    to_mean_estimate,
    to_rate_estimate,
)
from finalsay.stats.outcome_bounds import Bounds, to_bounded_estimate

MIN_THRESHOLD_COUNT = 9
_GRID_STEPS = (0.05, 0.02, 0.01, 0.005, 0.002, 0.001)


def build_threshold_grid(scores: Floats) -> list[float]:
    """Return round, evenly spaced thresholds that cover the central 99% of `scores`.

    The step is the largest of `_GRID_STEPS` that gives `MIN_THRESHOLD_COUNT` thresholds.
    """
    low, high = np.quantile(scores, [0.005, 0.995])
    for step in _GRID_STEPS:
        thresholds = np.arange(max(np.floor(low / step), 1), np.ceil(high / step) + 1) * step
        if len(thresholds) >= MIN_THRESHOLD_COUNT:
            break
    return [threshold for threshold in thresholds.round(3).tolist() if threshold < 1]


def evaluate_thresholds(
    rows: Rows, thresholds: Sequence[float], include_gaps: bool
) -> list[CandidateLine]:
    """Return the model's figures at each of `thresholds`, which are in ascending order.

    Every row must have a model probability.
    """
    if not len(rows):
        return []
    bin_indices = count_edges_below(rows["model_probability"], np.array(thresholds), inclusive=True)
    cases = rows.clusters.case
    case_sizes = cases.sizes.astype(np.float64)[cases.codes] if cases else np.ones(len(rows))
    sweep = ThresholdSweep(bin_indices, len(thresholds), case_sizes, classify_outcomes(rows))
    grant_rates = sweep.compute_side_shares(high=not rows.program.grants_low)
    caught = sweep.compute_adverse_shares(high=True)
    missed = sweep.compute_adverse_shares(high=False)
    gaps_by_attribute = {
        by: _compute_group_gaps(rows, by, sweep, bin_indices, len(thresholds))
        for by in rows.program.groups
        if include_gaps
    }
    return [
        CandidateLine(
            threshold=threshold,
            grant_rate=to_rate_estimate(grant_rates[index]),
            adverse_caught=to_bounded_estimate(caught[index], to_rate_estimate, NO_OUTCOMES_REASON),
            adverse_missed=to_bounded_estimate(missed[index], to_rate_estimate, NO_OUTCOMES_REASON),
            gaps={
                by: attribute_gaps[index]
                for by, attribute_gaps in gaps_by_attribute.items()
                if attribute_gaps
            },
        )
        for index, threshold in enumerate(thresholds)
    ]


def widen_for_selection(statistic: Statistic, candidate_count: int) -> Statistic:
    """Widen the 95% interval of the most extreme of `candidate_count` statistics (Bonferroni)."""
    return add_variance(
        statistic, statistic.variance * ((ndtri(0.025 / candidate_count) / ndtri(0.025)) ** 2 - 1)
    )


def _compute_group_gaps(
    rows: Rows, by: str, sweep: ThresholdSweep, bin_indices: Codes, threshold_count: int
) -> list[Gap]:
    """Return, at each threshold, the gap between the two groups of `by` that are furthest apart.

    The result is empty if fewer than two groups remain after suppression.
    """
    codes, names = encode_groups(rows, by)
    unerased_indices = np.flatnonzero(~rows["erased"])
    indices_by_code = {
        code: unerased_indices[indices]
        for code, indices in group_indices_by_code(codes[unerased_indices]).items()
    }
    suppressed_codes = find_suppressed_groups(
        rows.program, by, {str(code): len(indices) for code, indices in indices_by_code.items()}
    )
    shown_codes = [code for code in indices_by_code if str(code) not in suppressed_codes]
    if len(shown_codes) < 2:
        return []
    grants_high = not rows.program.grants_low
    to_estimate = partial(to_mean_estimate, value_range=(-1, 1))
    cumulative_counts = np.array(
        [
            np.bincount(bin_indices[indices_by_code[code]], minlength=threshold_count + 1)
            for code in shown_codes
        ]
    ).cumsum(1)
    sizes = cumulative_counts[:, -1:]
    rates = np.abs(grants_high - cumulative_counts[:, :-1] / sizes)

    @cache
    def sweep_group(group_index: int) -> tuple[ThresholdSweep, list[Statistic | None]]:
        group_sweep = sweep.take_rows(indices_by_code[shown_codes[group_index]])
        return group_sweep, group_sweep.compute_side_shares(grants_high)

    def compute_gap(threshold_index: int) -> Gap:
        pair = _find_extreme_pair(rates[:, threshold_index], sizes[:, 0])
        (highest, highest_rates), (lowest, lowest_rates) = map(sweep_group, pair)
        highest_rate, lowest_rate = highest_rates[threshold_index], lowest_rates[threshold_index]
        assert highest_rate and lowest_rate
        error_gaps = {
            name: _estimate_difference(
                error_rates[threshold_index],
                lowest.error_rates[name][threshold_index],
                EMPTY_RATE_REASONS[name],
            )
            for name, error_rates in highest.error_rates.items()
        }
        return Gap(
            highest=names[shown_codes[pair[0]]],
            lowest=names[shown_codes[pair[1]]],
            grant_rate=to_estimate(
                widen_for_selection(
                    subtract_rates(highest_rate, lowest_rate), comb(len(shown_codes), 2)
                )
            ),
            **error_gaps,
        )

    return [compute_gap(threshold_index) for threshold_index in range(threshold_count)]


def _find_extreme_pair(rates: Floats, sizes: Codes) -> list[int]:
    """Return the indices of the highest and the lowest group, in that order.

    Groups are ranked by confidence limit, because a small group is often extreme by chance.
    """
    margins = 1 / np.sqrt(sizes)
    highest_index = int(np.argmax(rates - margins))
    upper_limits = rates + margins
    upper_limits[highest_index] = np.inf
    return sorted([highest_index, int(np.argmin(upper_limits))], key=lambda index: -rates[index])


def _estimate_difference(
    minuend: Bounds | None, subtrahend: Bounds | None, empty_reason: str
) -> Estimate:
    """Return `minuend` minus `subtrahend`, or an unknown estimate if either is None."""
    gap = minuend.subtract(subtrahend, subtract_rates) if minuend and subtrahend else None
    return to_bounded_estimate(
        gap, partial(to_mean_estimate, value_range=(-1, 1)), f"in one of the groups, {empty_reason}"
    )
