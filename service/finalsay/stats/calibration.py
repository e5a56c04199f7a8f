"""Calibration of predicted probabilities within a group, and its comparison between groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc, logit

from finalsay.stats.arrays import BoolArray, Codes, Floats
from finalsay.stats.clusters import Clusters
from finalsay.stats.intervals import Statistic, build_statistic, combine_statistics
from finalsay.stats.regression import MAX_NEWTON_ITERATIONS, compute_newton_terms, fit_logistic

BIN_COUNT = 10


def assign_probability_bins(probabilities: Floats) -> Codes:
    """Return each probability's bin, from 0 for [0, 0.1) to 9 for [0.9, 1].

    A value on an edge, such as 0.3, goes to the upper bin despite floating-point rounding.
    """
    return np.minimum((probabilities * BIN_COUNT + 1e-9).astype(np.intp), BIN_COUNT - 1)


def compute_clipped_log_odds(probabilities: Floats) -> Floats:
    """Return finite log-odds.

    Probabilities of 0 and 1 are moved inwards by 0.005, or to the most extreme other probability if
    that is closer.
    """
    distances = np.minimum(probabilities, 1 - probabilities)
    epsilon = distances.compress((distances > 0) & (distances < 0.005)).min(initial=0.005)
    # For a tiny epsilon, 1 - epsilon rounds to 1.
    log_odds: Floats = logit(probabilities.clip(epsilon, min(1 - epsilon, np.nextafter(1, 0))))
    return log_odds


@dataclass(frozen=True)
class Forecasts:
    """One group's scores and outcomes. A score is a probability, or its log-odds."""

    scores: Floats
    adverse: BoolArray
    weights: Floats
    clusters: Clusters

    @cached_property
    def calibration_line(self) -> list[Statistic] | None:
        """The intercept and slope of the logistic regression outcome ~ score in this group."""
        design = np.array([np.ones(len(self.scores)), self.scores]).T
        fit = fit_logistic(design, self.adverse, self.clusters, self.weights)
        return fit.coefficients if fit else None

    def summarize_bins(self, bin_codes: Codes, expected: Floats | float = 0) -> CalibrationBins:
        """Return the effective size and the expected and excess adverse rate of each bin.

        `expected` is each row's adverse probability under the null hypothesis of equal calibration,
        if that varies within a bin.
        """
        weight_sums, squared_weight_sums, adverse_sums, expected_sums = (
            np.bincount(bin_codes, self.weights * factor, BIN_COUNT)
            for factor in (1, self.weights, self.adverse, expected)
        )
        divisor = weight_sums.clip(min=1e-9)
        return CalibrationBins(
            weight_sums**2 / squared_weight_sums.clip(min=1e-9),
            expected_sums / divisor,
            (adverse_sums - expected_sums) / divisor,
        )


class CalibrationBins(NamedTuple):
    """One group's calibration statistics, with one array element for each probability bin."""

    effective_size: Floats
    """Kish's effective sample size."""
    expected: Floats
    excess: Floats
    """The observed adverse rate minus the expected rate."""


def estimate_intercept_biases(
    groups: Sequence[Forecasts], pooled_clusters: Clusters
) -> Sequence[Statistic | None]:
    """Return each later group's coefficient in the logistic regression outcome ~ score + group.

    The first group is the reference. Newton's method uses the block structure of the Hessian, so
    its cost does not grow with the number of groups. Every element is None if the fit does not
    converge.

    Args:
        groups: Each must contain both outcomes.
        pooled_clusters: The clusters of the groups' rows, concatenated in order.
    """
    sizes = [len(group.scores) for group in groups]
    starts = np.cumsum([0, *sizes[:-1]])
    scores = np.concatenate([group.scores for group in groups])
    adverse = np.concatenate([group.adverse for group in groups])
    weights = np.concatenate([group.weights for group in groups])
    intercepts, slope = np.zeros(len(groups)), 0.0
    for _ in range(MAX_NEWTON_ITERATIONS):
        linear_predictor = intercepts.repeat(sizes)
        linear_predictor += slope * scores
        residual, curvature = compute_newton_terms(linear_predictor, adverse, weights)
        group_curvatures = np.add.reduceat(curvature, starts)
        if group_curvatures.min() < 1e-9:
            break
        centers = np.add.reduceat(curvature * scores, starts) / group_curvatures
        centered = centers.repeat(sizes)
        np.subtract(scores, centered, out=centered)
        curvature *= centered
        if (slope_information := float(curvature @ centered)) < 1e-9:
            break
        slope_step = float(residual @ centered) / slope_information
        intercept_steps = (
            np.add.reduceat(residual, starts) / group_curvatures - centers * slope_step
        )
        intercepts, slope = intercepts + intercept_steps, slope + slope_step
        if max(abs(slope_step), np.abs(intercept_steps).max()) > 1e-5:
            continue
        slope_statistic = build_statistic(
            slope, residual * centered / slope_information, pooled_clusters
        )
        # Each group's log-odds at its own mean score, which is uncorrelated with the slope.
        centered_intercepts = [
            build_statistic(
                intercept + slope * center, group_residual / group_curvature, group.clusters
            )
            for group, intercept, center, group_curvature, group_residual in zip(
                groups,
                intercepts,
                centers,
                group_curvatures,
                np.split(residual, starts[1:]),
                strict=True,
            )
        ]
        return [
            _subtract_row_count(
                slope_statistic,
                combine_statistics(
                    [
                        (1, centered_intercept),
                        (-1, centered_intercepts[0]),
                        (center_offset, slope_statistic),
                    ]
                ),
            )
            for centered_intercept, center_offset in zip(
                centered_intercepts[1:], centers[0] - centers[1:], strict=True
            )
        ]
    return [None] * (len(groups) - 1)


def _subtract_row_count(shared: Statistic, total: Statistic) -> Statistic:
    """Return `total` with the rows of `shared`, which it counts twice, removed from `n`."""
    return replace(total, n=total.n - shared.n)


def compare_binned_calibration(
    first: CalibrationBins, second: CalibrationBins, bias: Statistic
) -> tuple[float, int, float] | None:
    """Return Pearson's chi-squared statistic over bins, its degrees of freedom and a p-value.

    The p-value is corrected for clustering by the design effect of `bias`, the groups' overall
    contrast. Bins with an expected count under five for either outcome in either group are skipped.
    Returns None if no bin remains.
    """
    sizes = np.array([first.effective_size, second.effective_size])
    pooled_excess = (sizes * [first.excess, second.excess]).sum(axis=0) / sizes.sum(axis=0).clip(
        min=1
    )
    rates = np.array([first.expected, second.expected]) + pooled_excess
    usable = (sizes * np.minimum(rates, 1 - rates) >= 5).all(axis=0)
    if not (df := int(usable.sum())):
        return None
    variance = ((rates * (1 - rates))[:, usable] / sizes[:, usable]).sum(axis=0)
    statistic = float(np.sum((first.excess - second.excess)[usable] ** 2 / variance))
    design_effect = bias.variance / bias.row_variance
    return statistic, df, float(fdtrc(df, bias.df, statistic / df / design_effect))
