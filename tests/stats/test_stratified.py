"""Differences and rank tests within randomization strata."""

from itertools import combinations, product

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.stats import mannwhitneyu, permutation_test, ttest_rel

from finalsay.stats.clusters import Clusters
from finalsay.stats.intervals import compute_mean, subtract_statistics
from finalsay.stats.randomization_tests import permute_units
from finalsay.stats.stratified import compute_stratified_difference, compute_van_elteren_p_value


def compare_within_strata(means, sizes, treated, strata):
    unit = np.repeat(np.arange(len(means)), sizes)
    arms = [
        compute_mean(means[unit], Clusters.from_labels(unit), mask[unit])
        for mask in (treated, ~treated)
    ]
    return compute_stratified_difference(subtract_statistics(*arms), *arms, strata)


def test_equal_pairs_give_the_paired_t_test():
    means, units = np.random.default_rng(0).normal(size=12), np.arange(12)
    actual = compare_within_strata(means, 50, units % 2 == 0, units // 2)
    reference = ttest_rel(means[::2], means[1::2])
    assert (actual.p_value, actual.df) == pytest.approx((reference.pvalue, 5))


def test_unequal_strata_agree_with_a_weighted_regression_in_statsmodels():
    rng = np.random.default_rng(1)
    strata, treated = np.repeat(range(4), [3, 4, 7, 2]), np.arange(16) % 2 == 0
    means, sizes = rng.normal(strata), rng.integers(20, 200, 16)
    actual = compare_within_strata(means, sizes, treated, strata)
    scaled = np.column_stack([treated, np.eye(4)[strata], means]) * np.sqrt(sizes)[:, None]
    reference = sm.OLS(scaled[:, -1], scaled[:, :-1]).fit(cov_type="HC2")
    assert (actual.value, actual.se) == pytest.approx((reference.params[0], reference.bse[0]))


def test_too_few_units_in_shared_strata_give_none():
    treated = np.array([True, False, True, False])
    assert compare_within_strata(np.arange(4.0), 10, treated, np.array([0, 0, 1, 2])) is None


@pytest.mark.parametrize("pairs", [5, 16])
def test_permuting_within_pairs_matches_scipy(pairs):
    values, units = np.random.default_rng(pairs).normal(size=(2 * pairs, 1)), np.arange(2 * pairs)
    actual = permute_units(np.ones_like(values), values, units % 2 == 0, units // 2)
    reference = permutation_test(
        (values[::2, 0], values[1::2, 0]),
        lambda first, second, axis: (first - second).mean(axis),
        permutation_type="samples",
        alternative="greater",
        rng=0,
    )
    assert actual.exact == (pairs == 5)
    assert actual.p_value == pytest.approx(reference.pvalue, abs=1e-12 if actual.exact else 0.02)
    assert not actual.exact or actual.smallest_p == 1 / 32


def test_permutations_keep_the_treated_count_of_each_stratum():
    values = np.random.default_rng(2).normal(size=(9, 1))
    strata, treated = np.repeat([0, 1, 2], [4, 3, 2]), np.isin(range(9), [0, 1, 4, 5])
    assignments = product(combinations(range(4), 2), combinations(range(4, 7), 2))
    totals = np.array([values[[*first, *second]].sum() for first, second in assignments])
    actual = permute_units(np.ones_like(values), values, treated, strata)
    assert actual.smallest_p == 1 / 18
    assert actual.p_value == np.mean(totals >= values[treated].sum() - 1e-9)


def test_rank_test_in_one_stratum_matches_mann_whitney():
    values, treated = np.random.default_rng(3).normal(size=12), np.arange(12) < 5
    reference = mannwhitneyu(values[treated], values[~treated]).pvalue
    assert compute_van_elteren_p_value(values, treated, np.zeros(12, int)) == pytest.approx(
        reference
    )


def test_rank_test_detects_an_effect_masked_by_variance_between_strata():
    units = np.arange(20)
    treated, strata = units % 2 == 0, units // 2
    values = 10.0 * strata + treated
    assert mannwhitneyu(values[treated], values[~treated]).pvalue > 0.5
    assert compute_van_elteren_p_value(values, treated, strata) == 2 / 1024
    assert compute_van_elteren_p_value(values, treated, treated * 1) is None
