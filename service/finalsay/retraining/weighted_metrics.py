"""Weighted accuracy metrics, with confidence intervals, on an evaluation set."""

from dataclasses import replace

import numpy as np

from finalsay.retraining.evaluation_set import EvaluationSet
from finalsay.schemas.comparison import MIN_RELEVANT_AUC_DIFFERENCE
from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import Floats
from finalsay.stats.auc import compute_clustered_auc
from finalsay.stats.clusters import Clusters
from finalsay.stats.intervals import (
    Statistic,
    combine_statistics,
    compute_mean,
    to_mean_estimate,
    to_rate_estimate,
)

_BAND_COUNT = 5
_POWER_MULTIPLIER = 1.96 + 0.84


class WeightedMetrics:
    """Estimates metrics from scores for the labelled cases of one evaluation set, in order."""

    def __init__(self, evaluation_set: EvaluationSet) -> None:
        labelled = evaluation_set.labelled
        self._adverse, self._weights = labelled["outcome"].to_numpy(), labelled["weight"].to_numpy()
        # One cluster per case allows paired comparisons of two statistics on the same cases.
        self._clusters = Clusters.from_labels(np.arange(labelled.height))
        is_weighted = evaluation_set.basis in ("lottery", "overrides")
        # The few heavily weighted labels limit a weighted estimate's degrees of freedom.
        self._effective_label_count = (
            evaluation_set.labelled_denials if is_weighted else labelled.height
        )

    def estimate_auc(self, scores: Floats) -> Estimate:
        """Estimate the weighted Mann-Whitney AUC."""
        return to_rate_estimate(self._compute_auc_statistic(scores))

    def estimate_brier_score(self, scores: Floats) -> Estimate:
        """Estimate the weighted mean squared error of the probabilities."""
        return to_mean_estimate(
            self._compute_mean_statistic((scores - self._adverse) ** 2), value_range=(0, 1)
        )

    def estimate_calibration_error(self, scores: Floats) -> Estimate:
        """Estimate the expected calibration error over five weighted quantile bands."""
        return to_mean_estimate(
            self._compute_mean_statistic(self._compute_signed_errors(scores)), value_range=(0, 1)
        )

    def estimate_calibration_difference(
        self, candidate_scores: Floats, active_scores: Floats
    ) -> Estimate:
        """Estimate and test the candidate's calibration error minus the active model's (paired)."""
        return to_mean_estimate(
            self._compute_mean_statistic(
                self._compute_signed_errors(candidate_scores)
                - self._compute_signed_errors(active_scores)
            ),
            value_range=(-1, 1),
            with_p_value=True,
        )

    def compute_subset_auc(self, scores: Floats, row_indices: list[int]) -> float | None:
        """Return the weighted AUC on `row_indices`, or None if it is undefined."""
        clusters = Clusters.from_labels(np.arange(len(row_indices)))
        statistic = compute_clustered_auc(
            scores[row_indices], self._adverse[row_indices], clusters, self._weights[row_indices]
        )
        return statistic.value if statistic else None

    def estimate_auc_difference(self, candidate_scores: Floats, active_scores: Floats) -> Estimate:
        """Estimate and test the candidate's AUC minus the active model's (paired)."""
        difference = combine_statistics(
            [
                (1, self._compute_auc_statistic(candidate_scores)),
                (-1, self._compute_auc_statistic(active_scores)),
            ]
        )
        paired_variance = max(difference.unit_variance or 0, 0)
        difference = replace(
            difference,
            n=len(candidate_scores),
            row_variance=paired_variance,
            unit_variance=paired_variance,
        )
        return to_mean_estimate(difference, value_range=(-1, 1), with_p_value=True)

    def estimate_outcomes_needed(self, difference: Estimate) -> int | None:
        """Return how many more labels give 80% power to detect `difference` at the 5% level.

        A difference under `MIN_RELEVANT_AUC_DIFFERENCE` is taken to be of that size. The result has
        two significant digits, and is None if the labels already suffice.
        """
        if difference.significant or difference.value is None or not difference.se:
            return None
        effect = max(abs(difference.value), MIN_RELEVANT_AUC_DIFFERENCE)
        growth = (_POWER_MULTIPLIER * difference.se / effect) ** 2 - 1
        count = self._effective_label_count * growth
        return round(float(f"{count:.2g}")) if count >= 1 else None

    def _compute_signed_errors(self, scores: Floats) -> Floats:
        """Return each error times the sign of its band's total.

        They average to the calibration error.
        """
        quantile_levels = np.arange(1, _BAND_COUNT) / _BAND_COUNT
        edges = np.quantile(scores, quantile_levels, weights=self._weights, method="inverted_cdf")
        band, errors = edges.searchsorted(scores), scores - self._adverse
        signed_errors: Floats = errors * np.sign(np.bincount(band, errors * self._weights))[band]
        return signed_errors

    def _compute_mean_statistic(self, values: Floats) -> Statistic:
        return self._cap_degrees_of_freedom(
            compute_mean(values, self._clusters, weights=self._weights)
        )

    def _compute_auc_statistic(self, scores: Floats) -> Statistic:
        return self._cap_degrees_of_freedom(
            compute_clustered_auc(scores, self._adverse, self._clusters, self._weights)
        )

    def _cap_degrees_of_freedom(self, statistic: Statistic | None) -> Statistic:
        assert statistic
        return replace(statistic, df=min(statistic.df, self._effective_label_count - 1))
