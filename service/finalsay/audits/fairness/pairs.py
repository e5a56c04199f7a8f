"""Compute the gaps in final decisions between pairs of groups, independent of the reference."""

from collections.abc import Mapping
from itertools import combinations
from math import comb
from typing import NamedTuple

from finalsay.audits.fairness.rates import (
    COLUMNS_BY_RECEIVED_RATE,
    RECEIVED,
    GroupRates,
    compute_rate_gap,
)
from finalsay.schemas.estimates import Estimate
from finalsay.stats.intervals import compute_boundary_variance
from finalsay.stats.outcome_bounds import Bounds

PAIRED_RATES = ("grant_rate", "false_positive_rate", "false_negative_rate")
MAX_EXTREME_GROUP_COUNT = 8
"""Only this many groups at each end of a rate's range are paired."""


class GroupPair(NamedTuple):
    """Two groups, and the gap between them in the rate that `figure` names."""

    figure: str
    higher: str
    lower: str
    gap: Estimate


def count_summary_tests(group_count: int) -> int:
    """Count a summary's tests: each rate for each pair, and three per non-reference group."""
    return len(PAIRED_RATES) * comb(group_count, 2) + 3 * (group_count - 1)


def apply_bonferroni_correction(estimate: Estimate, group_count: int) -> Estimate:
    """Return `estimate` with its p-value multiplied by the number of tests behind the summary."""
    if estimate.p_value is None:
        return estimate
    p_value = min(estimate.p_value * count_summary_tests(group_count), 1)
    return estimate.model_copy(update={"p_value": p_value})


def compute_pairwise_gaps(groups: Mapping[str, GroupRates]) -> list[GroupPair]:
    """Return the pairs in descending order of gap, with Bonferroni-adjusted p-values.

    A rate that has only bounds, because outcomes are hidden, is not paired.
    """
    pairs = []
    for figure in (*PAIRED_RATES, *COLUMNS_BY_RECEIVED_RATE):
        source = "final" if figure in PAIRED_RATES else RECEIVED
        rates = {
            name: rate
            for name, group_rates in groups.items()
            if (rate := group_rates[source][figure]) and rate.identified
        }
        descending_names = sorted(
            _select_extreme_groups(rates), key=lambda name: -rates[name].lower.value
        )
        pairs += [
            GroupPair(
                figure,
                higher,
                lower,
                apply_bonferroni_correction(
                    compute_rate_gap(rates[higher], rates[lower]), len(groups)
                ),
            )
            for higher, lower in combinations(descending_names, 2)
        ]
    return sorted(pairs, key=lambda pair: -(pair.gap.value or 0))


def _select_extreme_groups(rates: Mapping[str, Bounds]) -> list[str]:
    """Return the groups with the most extreme confidence limits or point estimates."""

    def select_end(sign: int, standard_error_count: int) -> list[str]:
        def compute_sort_key(name: str) -> float:
            rate = rates[name].lower
            margin: float = (
                standard_error_count * (rate.variance + compute_boundary_variance(rate)) ** 0.5
            )
            return margin - sign * rate.value

        return sorted(rates, key=compute_sort_key)[
            : MAX_EXTREME_GROUP_COUNT if standard_error_count else 1
        ]

    selections = (
        select_end(sign, standard_error_count)
        for sign in (1, -1)
        for standard_error_count in (4, 0)
    )
    return list(dict.fromkeys(name for names in selections for name in names))
