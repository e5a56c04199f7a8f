"""The difference in differences, stratified by model version and score band.

Showing the factors may add more confidence under one model, or at one end of the scale. If overlap
also differs there, the unadjusted estimate mistakes that for an effect of overlap.
"""

from dataclasses import dataclass

import numpy as np

from finalsay.audits.core.experiments import contrast_arms
from finalsay.audits.core.model_periods import infer_model_periods
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.strata import encode_advice_cells, encode_score_bands
from finalsay.stats.arrays import BoolArray, Codes, Floats
from finalsay.stats.clusters import ClusterDimension, Clusters
from finalsay.stats.intervals import Statistic, build_statistic
from finalsay.stats.randomization_tests import (
    MAX_PERMUTATION_COUNT,
    RandomizationResult,
    permute_units,
)

MINORITY_ROWS_PER_BAND = 40
MAX_BAND_COUNT = 20
# Offices differ, so rows beyond about this many from one office add little information.
MAX_EFFECTIVE_ROWS_PER_UNIT = 200
# Control low, control high, treated low, treated high.
_CONTRAST_SIGNS = np.array([1, -1, -1, 1])


@dataclass(frozen=True)
class AdjustedEffect:
    """The stratified effect, with the row-level inputs of its randomization test."""

    effect: Statistic
    weights: Floats
    scores: Floats
    """Each row's contribution to the test statistic.

    Over any rows, sum(scores) / sum(weights) is the slope of confidence on overlap beyond what both
    arms share. Under the null hypothesis it is equal in both arms.
    """

    def run_randomization_test(
        self,
        units: ClusterDimension,
        treated: BoolArray,
        unit_strata: Codes | None,
        max_permutations: int = MAX_PERMUTATION_COUNT,
    ) -> RandomizationResult:
        """Permute units between arms. `treated` and `unit_strata` have one element per unit."""
        weights, scores = units.sum_by_cluster(self.weights), units.sum_by_cluster(self.scores)
        if unit_strata is not None:
            # A stratum's mean is constant over permutations and would only add noise.
            stratum_means = np.bincount(unit_strata, scores) / np.bincount(
                unit_strata, weights
            ).clip(1e-12)
            scores = scores - weights * stratum_means[unit_strata]
        return permute_units(
            weights[:, None], scores[:, None], treated, unit_strata, max_permutations
        )


def estimate_adjusted_effect(
    rows: Rows,
    treated: BoolArray,
    is_high: BoolArray,
    clusters: Clusters,
    unit_strata: Codes | None = None,
    responses: Floats | None = None,
) -> AdjustedEffect | None:
    """Return the precision-weighted mean of the strata's differences in differences.

    Returns None if too few rows are in strata that have all four cells.

    Args:
        rows: The rows at high or low overlap.
        treated: Whether each row was shown the factors.
        is_high: Whether each row has high overlap.
        clusters: The rows' clusters, by unit of assignment.
        unit_strata: Each unit's randomization stratum, unrelated to the score strata.
        responses: Values to use instead of the rows' ratings of confidence.
    """
    band_size = MINORITY_ROWS_PER_BAND / min(is_high.mean(), 1 - is_high.mean())
    # With fewer rows than one band, stratify by model only.
    cells = encode_advice_cells(rows) if len(rows) >= band_size else rows["model"]
    periods = infer_model_periods(rows, is_high)
    strata = encode_score_bands(
        rows, cells * (periods.max() + 1) + periods, band_size, MAX_BAND_COUNT
    )
    cell = strata * 4 + treated * 2 + is_high
    confidence = rows["confidence"] if responses is None else responses
    units = clusters.unit
    unit_sizes = units.sizes[units.codes] if units else np.ones(len(rows))
    weight = 1 / (1 + (unit_sizes - 1) / MAX_EFFECTIVE_ROWS_PER_UNIT)
    counts, sizes, sums = (
        np.bincount(cell, values, 4 * (strata.max() + 1)).reshape(-1, 4)
        for values in (None, weight, weight * confidence)
    )
    is_complete = counts.min(axis=1) > 0
    residual_df = counts[is_complete].sum() - 3 * is_complete.sum() - 1
    if residual_df < 1:
        return None
    sizes = np.where(counts > 0, sizes, 1)
    means = sums / sizes
    precision = is_complete / (1 / sizes).sum(axis=1)
    shares = precision[:, None] / sizes
    stratum_effects = means @ _CONTRAST_SIGNS
    effect = precision @ stratum_effects / precision.sum()

    def compute_residuals(assumed_effect: float) -> Floats:
        """Return least-squares residuals with every stratum's effect fixed at `assumed_effect`."""
        fitted = means - _CONTRAST_SIGNS * shares * (stratum_effects - assumed_effect)[:, None]
        residuals: Floats = confidence - fitted.ravel()[cell]
        return residuals

    contrast_weights = (shares * [-1, 1, -1, 1] / precision.sum()).ravel()[cell] * weight
    influence = (
        contrast_weights
        * compute_residuals(effect)
        * np.sqrt(counts[is_complete].sum() / residual_df)
    )
    treated_slope, control_slope = (
        build_statistic(
            contrast_weights[indices] @ confidence[indices],
            influence[indices],
            clusters.take(indices),
            abs(contrast_weights[indices]),
        )
        for indices in (np.flatnonzero(arm & is_complete[strata]) for arm in (treated, ~treated))
    )
    by_arm = sizes.reshape(-1, 2)
    high_share = (by_arm[:, 1] / by_arm.sum(axis=1))[cell // 2]
    centered = (is_high - high_share) * is_complete[strata]
    return AdjustedEffect(
        contrast_arms(treated_slope, control_slope, strata=unit_strata),
        weight * centered**2,
        weight * centered * compute_residuals(0),
    )
