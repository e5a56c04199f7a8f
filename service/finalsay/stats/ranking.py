"""Weighted mid-ranks and placements, from which every AUC in the service is computed."""

from typing import NamedTuple

import numpy as np

from finalsay.stats.arrays import BoolArray, Column, Floats


class RowPlacements(NamedTuple):
    """The AUC of one labelling, and the per-row terms of its variance. Ties count half."""

    auc: float
    negatives_below: Floats
    """The weighted share of negatives that score below each row."""
    positives_below: Floats
    """The weighted share of positives that score below each row."""
    positive_weights: Floats
    """Each row's share of the positives' total weight, which is 0 for a negative."""
    negative_weights: Floats
    """Each row's share of the negatives' total weight, which is 0 for a positive."""


class Ranking:
    """The weighted mid-ranks of ascending scores. All arrays are in the order of the scores."""

    def __init__(self, sorted_scores: Column, weights: Floats | None = None) -> None:
        self.weights = np.ones(len(sorted_scores)) if weights is None else weights
        increases = sorted_scores[1:] > sorted_scores[:-1]
        # The start of each run of equal scores, then the end of the last run.
        self._tie_boundaries = (
            None if increases.all() else np.flatnonzero(np.concatenate([[True], increases, [True]]))
        )
        self.ranks = self._compute_weight_below(self.weights)

    def compute_placements(self, positive: BoolArray) -> RowPlacements:
        """Return the Mann-Whitney AUC and placements. `positive` must contain both classes."""
        positive_weights = self.weights * positive
        negative_weights = self.weights - positive_weights
        positive_total, negative_total = positive_weights.sum(), negative_weights.sum()
        negatives_below = self._compute_weight_below(negative_weights)
        positives_below = self.ranks - negatives_below
        auc = float(positive_weights @ negatives_below / (positive_total * negative_total))
        # Normalize in place, because these arrays are large on a large log.
        positives_below /= positive_total
        negatives_below /= negative_total
        positive_weights /= positive_total
        negative_weights /= negative_total
        return RowPlacements(
            auc, negatives_below, positives_below, positive_weights, negative_weights
        )

    def _compute_weight_below(self, weights: Floats) -> Floats:
        """Return, for each row, the weight of lower scores plus half the weight of equal ones."""
        boundaries = self._tie_boundaries
        run_weights = weights if boundaries is None else np.add.reduceat(weights, boundaries[:-1])
        weight_below = run_weights.cumsum()
        weight_below -= run_weights / 2
        return weight_below if boundaries is None else weight_below.repeat(np.diff(boundaries))


def compute_auc(scores: Column, positive: BoolArray) -> float:
    """Return the probability that a positive outscores a negative, with ties counting half.

    `scores` must not contain NaN. Returns 0.5 if `positive` has only one class.
    """
    if positive.all() or not positive.any():
        return 0.5
    order = np.argsort(scores)
    return Ranking(scores[order]).compute_placements(positive[order]).auc
