"""DeLong's (1988) variance of the AUC on independent cases, and the paired test of two scores."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from finalsay.stats.arrays import BoolArray, Column, Floats
from finalsay.stats.ranking import Ranking

_Z_CRITICAL = float(ndtri(0.975))


@dataclass(frozen=True)
class Placements:
    """For each case, the share of the other class against which it is ranked correctly."""

    positives: Floats
    negatives: Floats

    @property
    def auc(self) -> float:
        return float(self.positives.mean())

    @property
    def standard_error(self) -> float | None:
        """DeLong's standard error of the AUC, or None if a class has fewer than two cases."""
        classes = (self.positives, self.negatives)
        if min(map(len, classes)) < 2:
            return None
        return float(np.sqrt(sum(values.var(ddof=1) / len(values) for values in classes)))

    @property
    def interval(self) -> tuple[float, float] | None:
        """The AUC's 95% interval, computed on the logit scale so that it stays inside [0, 1]."""
        auc, standard_error = self.auc, self.standard_error
        if not standard_error:
            return None
        margin = _Z_CRITICAL * standard_error / (auc * (1 - auc))
        return float(expit(logit(auc) - margin)), float(expit(logit(auc) + margin))


@dataclass(frozen=True)
class AucDifference:
    """A difference of two AUCs. The 95% interval and the p-value are None without variance."""

    value: float
    low: float | None
    high: float | None
    p_value: float | None
    """Two-sided."""


def compute_placements(outcome: BoolArray, score: Column) -> Placements:
    """Return the placements of `score` in case order. `outcome` must contain both classes."""
    order = np.argsort(score)
    ranked = Ranking(score[order]).compute_placements(outcome[order])
    placements = np.empty(len(score))
    placements[order] = np.where(outcome[order], ranked.negatives_below, 1 - ranked.positives_below)
    return Placements(placements[outcome], placements[~outcome])


def compare_aucs(outcome: BoolArray, first_score: Column, second_score: Column) -> AucDifference:
    """Return the AUC of `first_score` minus that of `second_score`, by DeLong's paired test."""
    first = compute_placements(outcome, first_score)
    second = compute_placements(outcome, second_score)
    paired = Placements(first.positives - second.positives, first.negatives - second.negatives)
    difference, standard_error = paired.auc, paired.standard_error
    if not standard_error:
        return AucDifference(difference, None, None, None)
    margin = _Z_CRITICAL * standard_error
    p_value = float(2 * ndtr(-abs(difference) / standard_error))
    return AucDifference(difference, difference - margin, difference + margin, p_value)
