"""Dispersion of a rate between units, net of sampling noise."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, chdtrc

from finalsay.stats.arrays import Column


class RateDispersion(NamedTuple):
    """The 10th and 90th percentiles of the units' true rates, with a test of homogeneity."""

    low: float
    high: float

    p_value: float
    """From Pearson's chi-squared test that all units have the same rate."""


def estimate_rate_dispersion(hits: Column, sizes: Column) -> RateDispersion:
    """Fit a beta distribution to the units' rates by moments, weighting the units equally."""
    rates, pooled = hits / sizes, hits.sum() / sizes.sum()
    mean = float(rates.mean())
    if pooled in (0, 1):
        return RateDispersion(mean, mean, 1)
    pearson = (sizes * (rates - pooled) ** 2).sum() / (pooled * (1 - pooled))
    p_value = float(chdtrc(len(sizes) - 1, pearson))
    variance = rates.var(ddof=1) - np.mean(rates * (1 - rates) / (sizes - 1))
    if variance <= 0:
        return RateDispersion(mean, mean, p_value)
    concentration = max(mean * (1 - mean) / variance - 1, 0.01)
    percentiles = betaincinv(mean * concentration, (1 - mean) * concentration, [0.1, 0.9])
    low, high = percentiles.clip(rates.min(), rates.max())
    return RateDispersion(float(low), float(high), p_value)
