"""Rescore the `drift` audit's sample of cases from their logged features."""

import numpy as np
import polars as pl

from finalsay.audits.core.dataset import ModelSnapshot
from finalsay.audits.core.outcomes import classify_outcomes
from finalsay.audits.core.rows import Rows
from finalsay.audits.drift.bins import bin_categories, bin_numbers, bin_scores
from finalsay.audits.drift.schema import ShadowFigures, Shift, ValueSet
from finalsay.audits.drift.shifts import BinnedCases
from finalsay.schemas.cards import Baseline
from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import BoolArray, Codes, Floats
from finalsay.stats.auc import bound_auc
from finalsay.stats.intervals import estimate_mean, estimate_rate, to_rate_estimate
from finalsay.stats.outcome_bounds import to_bounded_estimate


class RescoredSample:
    """Sampled rows, scored by the reference, active and shadow models and binned for drift."""

    def __init__(
        self, rows: Rows, models: ModelSnapshot, reference_version: str, baseline: Baseline | None
    ) -> None:
        """Score and bin `rows`, omitting those that are truncated or have no features."""
        state = self._state = models.state
        versions = [
            reference_version,
            *([state.active, state.shadow] if state.active and state.shadow else []),
        ]
        models_by_version = {version: models.load(version) for version in versions}
        names = dict.fromkeys(
            name for model in models_by_version.values() for name in model.features
        )
        rows = rows.filter(~rows["truncated"])
        features = rows.load_features(list(names))
        # Erased rows have no features, and imported rows may have none.
        has_features = features.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        features = features.filter(has_features)
        rows = rows.filter(has_features.to_numpy())
        self._row_indices = rows.index
        self._scores = {
            version: model.predict(features) for version, model in models_by_version.items()
        }
        self._features = list(baseline.features) if baseline else []
        self._binned = None
        if baseline:
            columns = [
                bin_numbers(rows.program, features[name], feature_baseline, baseline.rows)
                if features[name].dtype.is_float()
                else bin_categories(rows.program, features[name], feature_baseline, baseline.rows)
                for name, feature_baseline in baseline.features.items()
            ]
            columns.append(
                bin_scores(self._scores[reference_version], np.array(baseline.score_quantiles))
            )
            recorded_masks = [
                self._get_recorded_mask(rows, features[name]) for name in self._features
            ]
            recorded_masks.append(np.all(recorded_masks, axis=0))
            self._binned = BinnedCases(columns, np.column_stack(recorded_masks), baseline.rows)

    def _get_recorded_mask(self, rows: Rows, values: pl.Series) -> BoolArray:
        """Return the mask of rows for which the feature in `values` was being recorded.

        A null is not drift if it predates the feature, or if no imported row has the feature.
        """
        is_recorded: BoolArray = rows["position"] > self._state.find_features_start_position(
            [values.name]
        )
        return (
            is_recorded
            if values.filter(rows["imported"]).count()
            else is_recorded & ~rows["imported"]
        )

    def select_scored_rows(self, rows: Rows) -> Rows:
        """Return the first row of each case, among the `rows` that are in the sample."""
        if not len(self._row_indices):
            return rows.take(self._row_indices)
        indices = self._find_sample_indices(rows).clip(max=len(self._row_indices) - 1)
        scored_rows = rows.filter(self._row_indices[indices] == rows.index)
        return scored_rows.take(np.sort(np.unique(scored_rows["case"], return_index=True)[1]))

    def compute_shifts(self, rows: Rows) -> tuple[Shift | None, dict[str, Shift]]:
        """Return the score's shift, and each feature's shift in descending order of PSI."""
        if self._binned is None:
            return None, {}
        *feature_shifts, score_shift = self._binned.compute_shifts(self._find_sample_indices(rows))
        named_shifts = [
            (name, shift)
            for name, shift in zip(self._features, feature_shifts, strict=True)
            if shift
        ]
        return score_shift, dict(sorted(named_shifts, key=lambda pair: -(pair[1].psi or 0)))

    def count_matches(self, rows: Rows, feature: str | None, values: ValueSet) -> int:
        """Count the `rows` whose `feature`, or score if it is None, is one of `values`."""
        assert self._binned
        column_index = [*self._features, None].index(feature)
        return self._binned.count_matches(self._find_sample_indices(rows), column_index, values)

    def compare_shadow_model(self, rows: Rows) -> ShadowFigures | None:
        """Compare the shadow model with the active one on `rows`.

        Returns None unless both models exist and `rows` is not empty. The AUCs use only the cases
        that came after both models were registered.
        """
        state = self._state
        if not (state.active and state.shadow and len(rows)):
            return None
        program, clusters, versions = rows.program, rows.clusters, (state.active, state.shadow)
        active_scores, shadow_scores = (
            self._scores[version][self._find_sample_indices(rows)] for version in versions
        )
        active_levels, shadow_levels = (
            np.searchsorted(program.thresholds, scores, "right")
            for scores in (active_scores, shadow_scores)
        )
        is_active_grant, is_shadow_grant = (
            (level < program.first_positive_index) == program.grants_low
            for level in (active_levels, shadow_levels)
        )
        is_after_registration = rows["case"] > max(
            state.models[version].position for version in versions
        )

        def estimate_auc(scores: Floats) -> Estimate:
            auc = bound_auc(scores, classify_outcomes(rows), clusters, is_after_registration)
            return to_bounded_estimate(
                auc, to_rate_estimate, "needs both outcomes, on cases after both models"
            )

        return ShadowFigures(
            same_level=estimate_rate(active_levels == shadow_levels, clusters),
            grant_rate=estimate_rate(is_shadow_grant, clusters),
            active_grant_rate=estimate_rate(is_active_grant, clusters),
            would_deny=estimate_rate(is_active_grant & ~is_shadow_grant, clusters),
            would_grant=estimate_rate(is_shadow_grant & ~is_active_grant, clusters),
            mean_difference=estimate_mean(shadow_scores - active_scores, clusters),
            auc=estimate_auc(shadow_scores),
            active_auc=estimate_auc(active_scores),
        )

    def _find_sample_indices(self, rows: Rows) -> Codes:
        """Return the index of each of `rows` within the sample."""
        indices: Codes = self._row_indices.searchsorted(rows.index)
        return indices
