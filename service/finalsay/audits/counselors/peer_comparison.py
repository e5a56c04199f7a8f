"""Test each counselor's override count against a hierarchical model of their colleagues.

A counselor's override hazard is the case-mix expectation, times an office effect, times a counselor
effect. The variances of both effects are integrated over a grid, given every other counselor's
rows, so the limits also reflect the uncertainty of having few colleagues.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, softmax

from finalsay.stats.arrays import Codes, Floats

EFFECT_GRID = np.linspace(-6, 6, 201)
"""The grid of total effects: the log of the multiplier on the case-mix expectation."""
COUNSELOR_SDS = np.geomspace(0.15, 2.5, 22)
"""The grid of standard deviations of the counselor effect. Smaller variation is never flagged."""
_COUNSELOR_SD_LOG_PRIOR = -0.5 * (np.log(COUNSELOR_SDS / 0.3) / 0.8) ** 2
_OFFICE_SDS = np.geomspace(0.06, 1.5, 8)
_OFFICE_MEANS = np.linspace(-2, 1, 31)
_OUTLIER_SD = 2.0
# Prior weights of the outlier components, which keep outliers from widening everyone's limits.
_COUNSELOR_OUTLIER_SHARE = 0.02
_OFFICE_OUTLIER_SHARE = 0.05
_BATCH_SIZE = 200
_MAX_TRIAL_COUNT = 1500
"""Above this, binomial variance is negligible beside the effects, and the grid is too coarse."""


class PeerComparison(NamedTuple):
    """Each counselor's expected override count, p-value and null distribution."""

    expected: Floats
    p_value: Floats
    """Two-sided, and not adjusted for multiple comparisons."""
    null_distributions: Floats
    """The leave-one-out predictive distribution over `EFFECT_GRID`, one row per counselor."""


def compare_with_peers(
    observed: Floats, decision_counts: Floats, expected: Floats, variance: Floats, offices: Codes
) -> PeerComparison:
    """Test each counselor's `observed` override count against their null distribution.

    Args:
        expected: Each counselor's expected count under the case-mix model.
        variance: The variance of `observed` minus `expected` under that model.
        offices: Each counselor's zero-based office code.
    """
    expected_rates = (expected / decision_counts).clip(1e-6, 1 - 1e-6)
    # Reduce the effective sample size where the case-mix expectation is uncertain.
    row_weights = (
        decision_counts * expected_rates * (1 - expected_rates) / variance.clip(min=1e-9)
    ).clip(max=1)
    row_weights = np.minimum(row_weights, _MAX_TRIAL_COUNT / decision_counts)
    successes, trials = (observed * row_weights)[:, None], (decision_counts * row_weights)[:, None]
    probabilities = _apply_effects(expected_rates[:, None], EFFECT_GRID)
    likelihood = softmax(
        successes * np.log(probabilities) + (trials - successes) * np.log1p(-probabilities), axis=1
    )
    null_distributions = _compute_leave_one_out_distributions(_flush_to_zero(likelihood), offices)
    upper_tail, lower_tail = (
        (
            null_distributions
            * _compute_binomial_tail(successes, trials, probabilities, is_lower_tail)
        ).sum(axis=1)
        for is_lower_tail in (False, True)
    )
    p_value = (2 * np.minimum(upper_tail, lower_tail)).clip(max=1)
    return PeerComparison(
        decision_counts * (null_distributions * probabilities).sum(axis=1),
        p_value,
        null_distributions,
    )


def compute_funnel_limits(
    null_distributions: Floats, expected_rate: float, expected: Floats, alpha: float
) -> Floats:
    """Return the lowest and highest ratios with a p-value above `alpha`, for each `expected` count.

    The limits are found by bisection, for the counselor whose null distribution has the median
    variance. The result has shape (2, len(expected)), and is NaN where no count can exceed a limit.
    """
    means = null_distributions @ EFFECT_GRID
    variances = null_distributions @ EFFECT_GRID**2 - means**2
    median_index = np.argsort(variances)[len(variances) // 2]
    has_mass = null_distributions[median_index] > alpha * 1e-4
    weights = null_distributions[median_index][has_mass]
    probabilities = _apply_effects(expected_rate, EFFECT_GRID[has_mass] - means[median_index])
    mean_rate = weights @ probabilities
    trials = np.minimum(expected / mean_rate, _MAX_TRIAL_COUNT)[:, None]
    bounds = []
    for is_lower_tail in (True, False):
        inner = np.full(len(expected), mean_rate)
        outer = np.full(len(expected), 1.0 - is_lower_tail)
        for _ in range(14):
            middle = (inner + outer) / 2
            successes = middle[:, None] * trials
            tail = _compute_binomial_tail(successes, trials, probabilities, is_lower_tail) @ weights
            is_rejected = 2 * tail < alpha
            inner = np.where(is_rejected, inner, middle)
            outer = np.where(is_rejected, middle, outer)
        bounds.append(np.where(outer == 1 - is_lower_tail, np.nan, outer / mean_rate))
    return np.array(bounds)


def _apply_effects(rate: Floats | float, effects: Floats) -> Floats:
    """Add `effects` to `rate` on the complementary log-log scale.

    This multiplies a small rate by exp(effect), and keeps every result below 1.
    """
    probabilities: Floats = -np.expm1(np.log1p(-rate) * np.exp(effects))
    return probabilities.clip(max=1 - 1e-12)


def _compute_binomial_tail(
    successes: Floats, trials: Floats, probabilities: Floats, is_lower_tail: bool
) -> Floats:
    """Return the binomial P(X >= successes), or P(X <= successes) if `is_lower_tail`."""
    if is_lower_tail:
        successes, probabilities = trials - successes, 1 - probabilities
    tail: Floats = betainc(successes.clip(min=1e-12), trials - successes + 1, probabilities)
    return tail


def _compute_leave_one_out_distributions(likelihood: Floats, offices: Codes) -> Floats:
    """Return each counselor's predictive distribution over `EFFECT_GRID`, given all the others."""
    counselor_kernel, outlier_kernel, office_prior, robust_office_prior = _build_kernels()
    grid_shape = (-1, len(COUNSELOR_SDS), len(EFFECT_GRID))
    office_members = [np.flatnonzero(offices == office) for office in np.unique(offices)]

    def compute_log_likelihood(indices: Codes) -> Floats:
        """Return the log-likelihood, of shape (counselors, `COUNSELOR_SDS`, office effects)."""
        counselor_likelihood = likelihood[indices]
        inlier = (counselor_likelihood @ counselor_kernel.T).reshape(grid_shape)
        outlier = (counselor_likelihood @ outlier_kernel.T)[:, None]
        return np.log((1 - _COUNSELOR_OUTLIER_SHARE) * inlier + _COUNSELOR_OUTLIER_SHARE * outlier)

    # An office with one counselor gets no outlier component. Otherwise, the office effect would
    # absorb that counselor's effect.
    priors = [
        robust_office_prior if len(indices) > 1 else office_prior for indices in office_members
    ]
    batches = [
        np.array_split(indices, len(indices) // _BATCH_SIZE + 1) for indices in office_members
    ]
    totals = [
        np.sum([compute_log_likelihood(batch).sum(axis=0) for batch in office], axis=0)
        for office in batches
    ]
    peaks = [total.max(axis=1, keepdims=True) for total in totals]
    log_evidence = [
        np.log(np.exp(total - peak) @ prior.T + 1e-300) + peak
        for total, peak, prior in zip(totals, peaks, priors, strict=True)
    ]
    log_posterior = _COUNSELOR_SD_LOG_PRIOR[:, None] + sum(log_evidence)
    distributions = np.empty_like(likelihood)
    for office, total, prior, office_evidence in zip(
        batches, totals, priors, log_evidence, strict=True
    ):
        log_office_prior = np.log(softmax(log_posterior - office_evidence) @ prior + 1e-300)
        for indices in office:
            posterior = softmax(
                log_office_prior + total - compute_log_likelihood(indices), axis=(1, 2)
            )
            distributions[indices] = (
                _flush_to_zero(posterior).reshape(len(indices), -1) @ counselor_kernel
            )
    return distributions


@cache
def _build_kernels() -> tuple[Floats, Floats, Floats, Floats]:
    """Return four matrices whose rows are distributions over `EFFECT_GRID`.

    They are the counselor kernel, the outlier kernel, the office prior, and the office prior mixed
    with an outlier component.
    """

    def discretize_normals(means: Floats, sds: Floats) -> Floats:
        distances = (EFFECT_GRID - means[:, None]) / sds[:, None, None]
        return _flush_to_zero(softmax(-0.5 * distances**2, axis=2)).reshape(-1, len(EFFECT_GRID))

    office_prior = discretize_normals(_OFFICE_MEANS, _OFFICE_SDS)
    outlier_office_prior = discretize_normals(_OFFICE_MEANS, np.full(len(_OFFICE_SDS), _OUTLIER_SD))
    robust_office_prior = (1 - _OFFICE_OUTLIER_SHARE) * office_prior
    robust_office_prior += _OFFICE_OUTLIER_SHARE * outlier_office_prior
    return (
        discretize_normals(EFFECT_GRID, COUNSELOR_SDS),
        discretize_normals(EFFECT_GRID, np.array([_OUTLIER_SD])),
        office_prior,
        robust_office_prior,
    )


def _flush_to_zero(probabilities: Floats) -> Floats:
    """Replace tiny values with zero, because products that underflow are many times slower."""
    return np.where(probabilities < 1e-60, 0, probabilities)
