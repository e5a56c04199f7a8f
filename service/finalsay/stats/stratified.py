"""Comparison of two arms whose units were randomized within strata."""

from dataclasses import replace

import numpy as np
import polars as pl

from finalsay.stats.arrays import BoolArray, Codes, Column, Floats
from finalsay.stats.columns import find_unique
from finalsay.stats.intervals import Statistic
from finalsay.stats.randomization_tests import permute_units


def compute_stratified_difference(
    unstratified: Statistic, arm: Statistic, baseline: Statistic, strata: Codes
) -> Statistic | None:
    """Re-estimate a difference by weighted regression of unit means on arm and stratum.

    `strata` maps each unit id to a stratum code. The variance is HC2, which for equal-sized pairs
    gives the paired t test. Returns None if a unit is in both arms, or if too few units share a
    stratum with the other arm.
    """
    arm_units, baseline_units = _recover_unit_means(arm), _recover_unit_means(baseline)
    if arm_units is None or baseline_units is None:
        return None
    ids, means, sizes = (
        np.concatenate(pair) for pair in zip(arm_units, baseline_units, strict=True)
    )
    if len(find_unique(ids)) < len(ids):
        return None
    treated = np.arange(len(ids)) < len(arm_units[0])
    stratum = strata.take(ids, mode="clip")
    in_shared_stratum = np.isin(stratum, np.intersect1d(stratum[treated], stratum[~treated]))
    means, sizes, treated = (
        means[in_shared_stratum],
        sizes[in_shared_stratum],
        treated[in_shared_stratum],
    )
    shared_strata, stratum = np.unique(stratum[in_shared_stratum], return_inverse=True)
    residual_df = len(means) - len(shared_strata) - 1
    if residual_df < 1:
        return None

    stratum_sizes = np.bincount(stratum, sizes)[stratum]
    centered_treatment, centered_means = (
        values - np.bincount(stratum, sizes * values)[stratum] / stratum_sizes
        for values in (treated, means)
    )
    information = float(sizes @ centered_treatment**2)
    contrast_weights = sizes * centered_treatment / information
    value = float(contrast_weights @ centered_means)
    leverage = sizes / stratum_sizes + contrast_weights * centered_treatment
    variance = float(
        (contrast_weights**2 / (1 - leverage).clip(1e-9))
        @ (centered_means - value * centered_treatment) ** 2
    )
    # Scale the degrees of freedom down if a few large units dominate.
    effective_unit_share = float(
        abs(contrast_weights).sum() ** 2 / (contrast_weights @ contrast_weights)
    ) / len(contrast_weights)
    variance_inflation = 1 / information / (1 / arm.n + 1 / baseline.n)
    return replace(
        unstratified,
        value=value,
        unit_variance=variance,
        row_variance=unstratified.row_variance * variance_inflation,
        case_variance=unstratified.case_variance
        and unstratified.case_variance * variance_inflation,
        df=max(residual_df * effective_unit_share, 1),
    )


def _recover_unit_means(statistic: Statistic) -> tuple[Codes, Floats, Floats] | None:
    """Return each unit's id, mean and row count, by inverting the jackknife deviations."""
    unit_influence = statistic.cluster_influences[0]
    if unit_influence is None:
        return None
    weights = (
        unit_influence.weights
        if unit_influence.pattern_codes is None
        else unit_influence.weights[unit_influence.pattern_codes]
    )
    positions = np.flatnonzero(weights)
    shares = weights[positions] / weights.sum()
    influence = (
        unit_influence.get_deviations(positions)
        * (1 - shares)
        / np.sqrt(1 - 1 / unit_influence.cluster_count)
    )
    return (
        unit_influence.cluster_index.ids[positions],
        statistic.value + influence / shares,
        shares * statistic.n,
    )


def compute_van_elteren_p_value(values: Column, treated: BoolArray, strata: Codes) -> float | None:
    """Return the two-sided p-value of van Elteren's stratified rank test, by permutation.

    `values` has one element for each assigned unit. Returns None if no stratum has both arms.
    """
    if not len(np.intersect1d(strata[treated], strata[~treated])):
        return None
    score = (pl.col("value").rank() / (pl.len() + 1)).over("stratum")
    scores = pl.DataFrame({"value": values, "stratum": strata}).select(score).to_numpy()
    test = permute_units(np.ones_like(scores), scores, treated, strata)
    return min(2 * min(test.p_value, test.p_below), 1)
