"""The AUC with a cluster-robust variance, and its bounds when outcomes are hidden."""

from dataclasses import replace

import numpy as np

from finalsay.stats.arrays import BoolArray, Codes, Column, Floats
from finalsay.stats.clusters import Clusters
from finalsay.stats.columns import count_true, sort_with_order
from finalsay.stats.intervals import Statistic, build_statistic
from finalsay.stats.outcome_bounds import Bounds, Outcomes, adjust_for_weighting
from finalsay.stats.ranking import Ranking


def compute_clustered_auc(
    scores: Column, positive: BoolArray, clusters: Clusters, weights: Floats | None = None
) -> Statistic | None:
    """Return the weighted AUC with a cluster-robust variance, or None if there is one class."""
    order, sorted_scores = sort_with_order(scores)
    ranking = Ranking(sorted_scores, None if weights is None else weights[order])
    return _build_auc_statistic(ranking, positive[order], clusters.take(order))


def bound_auc(
    scores: Floats, outcomes: Outcomes, clusters: Clusters, mask: BoolArray
) -> Bounds | None:
    """Bound the AUC of the rows in `mask` over all labellings of their unobserved outcomes."""
    evidence = outcomes.collect_evidence(mask)
    unobserved, weights = evidence.unobserved, evidence.weights
    included = evidence.labelled if unobserved is None else evidence.labelled | unobserved
    if included.all():
        order, sorted_scores = sort_with_order(scores)
    else:
        indices = np.flatnonzero(included)
        subset_order, sorted_scores = sort_with_order(scores[indices])
        order = indices[subset_order]
    ranking = Ranking(sorted_scores, None if weights is None else weights[order])
    sorted_clusters = clusters.take(order)
    positive = (outcomes.adverse & evidence.labelled)[order]

    def compute_weighted_auc(labels: BoolArray) -> Statistic | None:
        statistic = _build_auc_statistic(ranking, labels, sorted_clusters)
        return statistic and adjust_for_weighting(statistic, evidence, included)

    if unobserved is None:
        return Bounds.from_point(compute_weighted_auc(positive))
    extreme_labels = _find_extreme_labels(ranking, positive, unobserved[order])
    lower, upper = map(compute_weighted_auc, extreme_labels)
    return Bounds(lower, upper, len(positive), evidence.reason) if lower and upper else None


def _build_auc_statistic(
    ranking: Ranking, positive: BoolArray, clusters: Clusters
) -> Statistic | None:
    """Return the AUC with the variance of its DeLong influence, or None for one class."""
    positive_count = count_true(positive)
    minority_count = min(positive_count, len(positive) - positive_count)
    if not minority_count:
        return None
    placements = ranking.compute_placements(positive)
    # Reuse the placements' arrays, because they are large on a large log.
    influence, negative_errors = placements.negatives_below, placements.positives_below
    influence -= placements.auc
    influence *= placements.positive_weights
    negative_errors -= 1 - placements.auc
    negative_errors *= placements.negative_weights
    influence -= negative_errors
    row_weights = placements.positive_weights
    row_weights += placements.negative_weights
    statistic = build_statistic(placements.auc, influence, clusters, row_weights)
    return replace(statistic, effective_size=min(statistic.effective_size, minority_count))


def _find_extreme_labels(
    ranking: Ranking, positive: BoolArray, unobserved: BoolArray
) -> tuple[BoolArray, BoolArray]:
    """Return the labellings of the unobserved rows that minimize and maximize the AUC.

    For a given number of unobserved positives, the AUC is highest if they have the highest scores
    and lowest if they have the lowest, so it suffices to try each number.
    """
    weights, total_weight = ranking.weights, ranking.weights.sum()
    weighted_ranks = ranking.ranks * weights
    known_weight = weights.compress(positive).sum()
    known_rank_sum = weighted_ranks.compress(positive).sum()

    def optimize_labels(candidates: Codes, sign: int) -> BoolArray:
        positive_weight = np.append(known_weight, weights[candidates]).cumsum()
        rank_sum = np.append(known_rank_sum, weighted_ranks[candidates]).cumsum()
        # Both classes must have some weight.
        start = positive_weight.searchsorted(0.5, "right")
        stop = positive_weight.searchsorted(total_weight - 0.5)
        positive_weight, rank_sum = positive_weight[start:stop], rank_sum[start:stop]
        pair_weight = positive_weight * (total_weight - positive_weight)
        aucs = (rank_sum - positive_weight * positive_weight / 2) / pair_weight
        labels = positive.copy()
        if len(aucs):
            labels[candidates[: start + np.argmax(sign * aucs)]] = True
        return labels

    ascending = np.flatnonzero(unobserved)
    return optimize_labels(ascending, -1), optimize_labels(ascending[::-1], 1)
