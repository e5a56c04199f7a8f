"""Cluster-robust variances and 95% intervals, computed from each row's influence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations
from math import exp, sqrt

import numpy as np
from scipy.special import stdtr, stdtrit

from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import BoolArray, Column, Floats
from finalsay.stats.clusters import ClusterInfluence, Clusters
from finalsay.stats.columns import count_true

SINGLE_UNIT_NOTE = "one counselor: the interval describes them alone"


@dataclass(frozen=True)
class Statistic:
    """A point estimate with its variance components.

    Functions return None instead if there are no rows.
    """

    value: float
    n: int
    row_variance: float
    """The variance if rows were independent."""
    unit_variance: float | None
    case_variance: float | None
    df: float
    effective_size: float
    """An upper bound on the equivalent number of independent, equally weighted rows."""
    cluster_influences: tuple[ClusterInfluence | None, ClusterInfluence | None] = (None, None)
    has_single_unit: bool = False
    """Whether all rows belong to one unit, so that variance between units is unknown."""
    caveat: str | None = None

    @property
    def note(self) -> str | None:
        if not self.has_single_unit:
            return self.caveat
        return f"{self.caveat}; {SINGLE_UNIT_NOTE}" if self.caveat else SINGLE_UNIT_NOTE

    @property
    def variance(self) -> float:
        """The two-way cluster variance (unit + case - row), floored at each of its components."""
        unit = self.row_variance if self.unit_variance is None else self.unit_variance
        case = self.row_variance if self.case_variance is None else self.case_variance
        return max(unit + case - self.row_variance, unit, case, self.row_variance)

    @property
    def se(self) -> float:
        return sqrt(self.variance)

    @property
    def t_critical(self) -> float:
        """The critical value of Student's t for a two-sided 95% interval."""
        return _compute_t_critical(self.df)

    @property
    def p_value(self) -> float | None:
        """The two-sided p-value against zero, or None without variance."""
        return 2 * float(stdtr(self.df, -abs(self.value) / self.se)) if self.has_variance else None

    @property
    def has_variance(self) -> bool:
        return self.se > 1e-12 * max(abs(self.value), 1e-3)


@lru_cache(maxsize=4096)
def _compute_t_critical(df: float) -> float:
    return float(stdtrit(df, 0.975))


def build_statistic(
    value: float, influence: Floats, clusters: Clusters, row_weights: Floats | None = None
) -> Statistic:
    """Build a statistic whose sampling error is approximately the sum of `influence`.

    Args:
        value: The point estimate.
        influence: Each row's contribution to the error, centered at zero.
        clusters: The rows' clusters.
        row_weights: Each row's weight in the estimate. None means equal weights.
    """
    row_count = len(influence)
    effective_size = (
        row_count
        if row_weights is None
        else float(row_weights.sum() ** 2 / (row_weights @ row_weights))
    )
    unit, case = (
        dimension.compute_influence(influence, row_weights) if dimension else None
        for dimension in clusters.dimensions
    )
    return _assemble_statistic(
        float(value), row_count, effective_size, float(influence @ influence), clusters, unit, case
    )


def _assemble_statistic(
    value: float,
    row_count: int,
    effective_size: float,
    influence_sum_of_squares: float,
    clusters: Clusters,
    unit: ClusterInfluence | None,
    case: ClusterInfluence | None,
) -> Statistic:
    """Build a statistic from its row-level and cluster-level influence."""
    df = max(effective_size - 1, 1)
    return Statistic(
        value=value,
        n=row_count,
        row_variance=influence_sum_of_squares * effective_size / df,
        unit_variance=unit.variance if unit else None,
        case_variance=case.variance if case else None,
        df=min(df, unit.df if unit else df, case.df if case else df),
        effective_size=effective_size,
        cluster_influences=(unit, case),
        has_single_unit=clusters.unit is not None and unit is None,
    )


def compute_mean(
    values: Column, clusters: Clusters, mask: BoolArray | None = None, weights: Floats | None = None
) -> Statistic | None:
    """Return the weighted mean, or rate, of the non-NaN `values` in `mask`, or None if empty."""
    if values.dtype.kind == "b" and weights is None:
        return _compute_rate_from_counts(values, clusters, mask)
    if values.dtype.kind == "f":
        mask = ~np.isnan(values) if mask is None else mask & ~np.isnan(values)
    if mask is not None and count_true(mask) < len(values):
        indices = mask.nonzero()[0]
        values, clusters = values[indices], clusters.take(indices)
        weights = None if weights is None else weights[indices]
    if not len(values):
        return None
    influence = values.astype(np.float64)
    total_weight = len(values) if weights is None else weights.sum()
    value = (influence.sum() if weights is None else (influence * weights).sum()) / total_weight
    influence -= value
    influence *= 1 / total_weight if weights is None else weights / total_weight
    return build_statistic(value, influence, clusters, weights)


def _compute_rate_from_counts(
    indicator: BoolArray, clusters: Clusters, mask: BoolArray | None
) -> Statistic | None:
    """Return the rate of `indicator` from counts, since a flag's influence has only two values."""
    if not (row_count := len(indicator) if mask is None else count_true(mask)):
        return None
    hits, mask = (
        (indicator, None)
        if mask is None or row_count == len(indicator)
        else (indicator & mask, mask)
    )
    value = count_true(hits) / row_count
    unit, case = (
        dimension.compute_rate_influence(value, row_count, hits, mask) if dimension else None
        for dimension in clusters.dimensions
    )
    return _assemble_statistic(
        value, row_count, row_count, value * (1 - value) / row_count, clusters, unit, case
    )


def combine_statistics(terms: Sequence[tuple[float, Statistic]]) -> Statistic:
    """Return a linear combination of statistics on disjoint rows, which may share clusters.

    Each of `terms` is a coefficient and a statistic.
    """

    value = row_variance = 0.0
    row_count, df, effective_size, has_single_unit, caveat = 0, np.inf, np.inf, False, None
    for factor, term in terms:
        value, row_count = value + factor * term.value, row_count + term.n
        row_variance += factor**2 * term.row_variance
        df, effective_size = min(df, term.df), min(effective_size, term.effective_size)
        has_single_unit, caveat = has_single_unit or term.has_single_unit, caveat or term.caveat
    unit, case = _combine_cluster_variances(terms, 0), _combine_cluster_variances(terms, 1)
    return Statistic(
        value,
        row_count,
        row_variance,
        unit,
        case,
        df,
        effective_size,
        (None, None),
        has_single_unit,
        caveat,
    )


def _combine_cluster_variances(
    terms: Sequence[tuple[float, Statistic]], dimension_index: int
) -> float | None:
    """Return the variance of the combination in one cluster dimension (0 is unit, 1 is case)."""
    clustered = [
        (factor, influence)
        for factor, term in terms
        if (influence := term.cluster_influences[dimension_index])
    ]
    if not clustered:
        return None
    variance_sum = sum(
        factor**2
        * (
            influence.variance
            if (influence := term.cluster_influences[dimension_index])
            else term.row_variance
        )
        for factor, term in terms
    )
    pairs = combinations(clustered, 2)
    return variance_sum + 2 * sum(
        first_factor * second_factor * first.compute_covariance(second)
        for (first_factor, first), (second_factor, second) in pairs
    )


def subtract_statistics(first: Statistic, second: Statistic) -> Statistic:
    """Return `first` minus `second`, which must be computed on disjoint rows.

    Statistics without common units get Welch-Satterthwaite degrees of freedom. For paired rows,
    take the mean of the differences instead.
    """
    result = combine_statistics([(1, first), (-1, second)])
    first_units, second_units = first.cluster_influences[0], second.cluster_influences[0]
    if (first_units and second_units and first_units.compute_covariance(second_units)) or not (
        first.has_variance and second.has_variance
    ):
        return result
    welch_df = (first.variance + second.variance) ** 2 / (
        first.variance**2 / first.df + second.variance**2 / second.df
    )
    return replace(result, df=welch_df)


def subtract_rates(first: Statistic, second: Statistic) -> Statistic:
    """Subtract two rates, adding the variance that a rate near 0 or 1 underestimates."""
    return add_variance(
        subtract_statistics(first, second),
        compute_boundary_variance(first) + compute_boundary_variance(second),
    )


def compute_boundary_variance(rate: Statistic) -> float:
    """Return how far the Agresti-Caffo variance of `rate` exceeds its sample variance."""
    smoothed_rate = (rate.value * rate.effective_size + 1) / (rate.effective_size + 2)
    return max(smoothed_rate * (1 - smoothed_rate) / (rate.effective_size + 2) - rate.variance, 0)


def combine_rates(terms: Sequence[tuple[float, Statistic]]) -> Statistic:
    """Combine rates linearly, with the boundary correction of `subtract_rates`."""
    return add_variance(
        combine_statistics(terms),
        sum(factor**2 * compute_boundary_variance(term) for factor, term in terms),
    )


def estimate_rate_ratio(numerator: Statistic, denominator: Statistic) -> Estimate:
    """Estimate the ratio of two rates on disjoint rows, by the delta method on the log scale."""
    row_count = numerator.n + denominator.n
    if not denominator.value:
        return Estimate.unknown("the rate that it would be divided by is zero", row_count)
    if not numerator.value:
        return Estimate(value=0, n=row_count, reason="no interval: the rate is zero")
    log_ratio = combine_rates(
        [(1 / numerator.value, numerator), (-1 / denominator.value, denominator)]
    )
    value, margin_factor = (
        numerator.value / denominator.value,
        exp(min(log_ratio.t_critical * log_ratio.se, 50)),
    )
    return Estimate(
        value=value,
        low=value / margin_factor,
        high=value * margin_factor,
        n=row_count,
        note=log_ratio.note,
    )


def add_variance(statistic: Statistic, extra_variance: float) -> Statistic:
    """Return `statistic` with added variance from a source that its influence omits."""
    if not extra_variance:
        return statistic
    unit, case = statistic.unit_variance, statistic.case_variance
    return replace(
        statistic,
        row_variance=statistic.row_variance + extra_variance,
        unit_variance=None if unit is None else unit + extra_variance,
        case_variance=None if case is None else case + extra_variance,
    )


def to_mean_estimate(
    statistic: Statistic | None,
    empty_reason: str = "no rows",
    value_range: tuple[float, float] = (-np.inf, np.inf),
    with_p_value: bool = False,
) -> Estimate:
    """Convert a statistic to an `Estimate` with a 95% t interval, clipped to `value_range`.

    `with_p_value` adds the two-sided p-value against zero. A `statistic` of None gives an unknown
    estimate with `empty_reason`.
    """
    if statistic is None:
        return Estimate.unknown(empty_reason)
    if not statistic.has_variance:
        return Estimate(
            value=statistic.value, n=statistic.n, reason="no interval: the rows do not vary"
        )
    margin = statistic.t_critical * statistic.se
    return Estimate(
        value=statistic.value,
        low=min(max(statistic.value - margin, value_range[0]), statistic.value),
        high=max(min(statistic.value + margin, value_range[1]), statistic.value),
        n=statistic.n,
        se=statistic.se,
        p_value=statistic.p_value if with_p_value else None,
        note=statistic.note,
    )


def to_rate_estimate(statistic: Statistic | None, empty_reason: str = "no rows") -> Estimate:
    """Convert a rate to an `Estimate` with Wilson's 95% interval at the effective sample size.

    The interval lies inside [0, 1] and never has zero width.
    """
    if statistic is None:
        return Estimate.unknown(empty_reason)
    share = min(max(statistic.value, 0.0), 1.0)
    bernoulli_variance = share * (1 - share)
    se = statistic.se if statistic.has_variance else None
    t_squared_over_n = statistic.t_critical**2 * (
        se**2 / bernoulli_variance if se and bernoulli_variance else 1 / statistic.effective_size
    )
    low, high = (
        _compute_wilson_limit(share, t_squared_over_n, -1),
        _compute_wilson_limit(share, t_squared_over_n, 1),
    )
    if (
        se
        and bernoulli_variance
        and (cluster_variance_share := 1 - statistic.row_variance / statistic.variance)
    ):
        # Variance between counselors grows towards a rate of 0.5. A sample that misses the few
        # counselors with a high rate of a rare event understates both the rate and its variance, so
        # widen the limit that is nearer to 0.5.
        low, high = (
            _compute_wilson_limit(
                share,
                t_squared_over_n
                * (
                    1
                    + cluster_variance_share * max(limit * (1 - limit) / bernoulli_variance - 1, 0)
                ),
                sign,
            )
            for limit, sign in ((low, -1), (high, 1))
        )
    return Estimate(
        value=share,
        low=min(max(low, 0.0), share),
        high=max(min(high, 1.0), share),
        n=statistic.n,
        se=se,
        note=statistic.note,
    )


def _compute_wilson_limit(share: float, t_squared_over_n: float, sign: int) -> float:
    """Return the lower (`sign` -1) or upper (`sign` 1) limit of Wilson's score interval."""
    return (
        share
        + t_squared_over_n / 2
        + sign * sqrt(t_squared_over_n * share * (1 - share) + t_squared_over_n**2 / 4)
    ) / (1 + t_squared_over_n)


def estimate_rate(
    indicator: BoolArray,
    clusters: Clusters,
    mask: BoolArray | None = None,
    empty_reason: str = "no rows",
) -> Estimate:
    """Estimate the rate of `indicator` in `mask`, with a cluster-robust Wilson interval."""
    return to_rate_estimate(compute_mean(indicator, clusters, mask), empty_reason)


def estimate_mean(
    values: Column,
    clusters: Clusters,
    mask: BoolArray | None = None,
    empty_reason: str = "no rows",
    value_range: tuple[float, float] = (-np.inf, np.inf),
) -> Estimate:
    """Estimate the mean of `values` in `mask`, with a cluster-robust t interval."""
    return to_mean_estimate(compute_mean(values, clusters, mask), empty_reason, value_range)
