"""Compare a candidate with the active model, on ledger cases or on the candidate's own rows."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from finalsay.audits.core.selection import select_rows
from finalsay.audits.overrides.compute import MAX_SAMPLE_SIZE_PER_CLASS
from finalsay.audits.overrides.patterns import find_override_patterns
from finalsay.audits.reader import DatasetReader
from finalsay.retraining import comparison_summary
from finalsay.retraining.decided_cases import DecidedCases
from finalsay.retraining.evaluation_set import EvaluationSet, has_both_outcomes
from finalsay.retraining.sampling import draw_case_sample, filter_representative, load_case_sample
from finalsay.retraining.weighted_metrics import WeightedMetrics
from finalsay.schemas.audits.common import AuditQuery
from finalsay.schemas.comparison import Comparison, GrantRates, GroupComparison, Standing, SwapSet
from finalsay.schemas.estimates import MIN_GROUP_SIZE
from finalsay.scoring.card import CaseSample
from finalsay.scoring.metrics import group_row_indices
from finalsay.scoring.scorer import Scorer
from finalsay.stats.arrays import BoolArray, Floats

_SUFFICIENT_GRANT_RATE_CASES = 200
type _GroupComparisons = dict[str, dict[str, GroupComparison]]


@dataclass(frozen=True)
class ModelComparer:
    """Compares one candidate with the model that is active."""

    cases: DecidedCases
    datasets: DatasetReader
    candidate: Scorer
    active: Scorer | None
    learned_from_ledger: bool

    def compare_on_ledger(self, evaluation_set: EvaluationSet) -> Comparison:
        """Compare the models on `evaluation_set`, or explain why that is not possible."""
        comparison = self._create_comparison(evaluation_set)
        if self.active is None or evaluation_set.basis == "none":
            comparison.summary = comparison_summary.explain_missing_comparison(
                evaluation_set, self.cases
            )
            return self.refresh_grant_rates(comparison)
        self._add_grant_rates(comparison, draw_case_sample(self.cases, evaluation_set.cases))
        labelled = load_case_sample(self.cases, evaluation_set.labelled)
        self._add_metrics(comparison, evaluation_set, labelled)
        if evaluation_set.basis == "overrides":
            rows = select_rows(
                self.datasets.read(self.cases.state.program.name),
                AuditQuery(),
                include_automatic=True,
            ).rows
            comparison.override_auc, _ = find_override_patterns(rows, MAX_SAMPLE_SIZE_PER_CLASS)
        comparison.summary = comparison_summary.summarize_comparison(comparison)
        comparison.notes = comparison_summary.list_evaluation_notes(evaluation_set)
        return comparison

    def compare_on_own_rows(self, sample: CaseSample, stand_ins: ModelComparer) -> Comparison:
        """Compare the models on the candidate's held-out or check rows.

        Those rows are never stored, so this is possible only while the candidate is being added.

        Args:
            stand_ins: Scores the rows for accuracy, in place of a model that was fitted to them.
        """
        assert self.active
        null_outcomes = pl.repeat(None, sample.features.height, dtype=pl.Boolean, eager=True)
        outcome = null_outcomes if sample.outcome is None else sample.outcome.cast(pl.Boolean)
        rows = outcome.to_frame("outcome").with_columns(
            weight=1.0 if sample.weights is None else sample.weights
        )
        evaluation_set = EvaluationSet(
            "own_rows" if has_both_outcomes(outcome) else "none", rows, 0
        )
        comparison = self._create_comparison(evaluation_set)
        # The rows may lack an input that only the active model has.
        columns = sample.features.columns
        missing_inputs = [
            name
            for name in self.active.features
            if name not in columns or _is_all_null(sample.features[name])
        ]
        features = sample.features.with_columns(pl.lit(None).alias(name) for name in missing_inputs)
        sample = replace(sample, features=features, outcome=outcome)
        self._add_grant_rates(comparison, sample)
        if evaluation_set.basis != "none":
            stand_ins._add_metrics(
                comparison, evaluation_set, sample.filter_rows(outcome.is_not_null())
            )
        comparison.summary = comparison_summary.summarize_comparison(comparison)
        comparison.notes = comparison_summary.list_missing_input_notes(comparison, missing_inputs)
        return comparison

    def refresh_grant_rates(self, comparison: Comparison) -> Comparison:
        """Update `comparison` with the ledger's grant rates, unless its own are more reliable."""
        line, existing_rates = self.cases.state.program.grant_threshold, comparison.grant_rates
        is_current = existing_rates is not None and comparison.line == line
        if self.active is None or (is_current and comparison.basis not in ("own_rows", "none")):
            return comparison
        inputs = self.candidate.features + self.active.features
        rows = filter_representative(self.cases, self.cases.rows, inputs)
        min_row_count = (
            min(existing_rates.cases, _SUFFICIENT_GRANT_RATE_CASES)
            if existing_rates and is_current
            else MIN_GROUP_SIZE
        )
        if rows.height >= min_row_count:
            auc_groups = comparison.groups if is_current and comparison.basis == "own_rows" else {}
            self._add_grant_rates(comparison, draw_case_sample(self.cases, rows))
            comparison.groups = _merge_group_grant_rates(auc_groups, comparison.groups)
            if comparison.basis != "none":
                comparison.summary = comparison_summary.summarize_comparison(comparison)
        return comparison

    def _create_comparison(self, evaluation_set: EvaluationSet) -> Comparison:
        return Comparison(
            against=self.cases.state.active,
            as_of=self.cases.as_of,
            learned_from_ledger=self.learned_from_ledger,
            basis=evaluation_set.basis,
            summary="",
            cases=evaluation_set.cases.height,
            labelled=evaluation_set.labelled.height,
            labelled_denials=evaluation_set.labelled_denials,
        )

    def _predict_both(self, cases: CaseSample) -> tuple[Floats, Floats]:
        """Return the candidate's probabilities and the active model's."""
        assert self.active
        return self.candidate.predict(cases.features), self.active.predict(cases.features)

    def _add_grant_rates(self, comparison: Comparison, population: CaseSample) -> None:
        """Set the swap sets and both models' grant rates on `population`, overall and by group."""
        if population.features.height < MIN_GROUP_SIZE:
            return
        program = self.cases.state.program
        candidate_grants, active_grants = (
            (scores < program.grant_threshold) == program.grants_low
            for scores in self._predict_both(population)
        )
        weights = np.ones(len(active_grants)) if population.weights is None else population.weights
        comparison.line, comparison.grant_rates = (
            program.grant_threshold,
            _compute_grant_rates(candidate_grants, active_grants, weights),
        )
        comparison.newly_granted = _describe_swap_set(population, candidate_grants & ~active_grants)
        comparison.newly_denied = _describe_swap_set(population, ~candidate_grants & active_grants)
        comparison.groups = {
            group.name: {
                value: GroupComparison(
                    grant_rates=_compute_grant_rates(
                        candidate_grants[row_indices],
                        active_grants[row_indices],
                        weights[row_indices],
                    )
                )
                for value, row_indices in group_row_indices(group).items()
                if len(row_indices) >= MIN_GROUP_SIZE
            }
            for group in population.list_recorded_groups()
        }

    def _add_metrics(
        self, comparison: Comparison, evaluation_set: EvaluationSet, labelled: CaseSample
    ) -> None:
        """Set the AUCs and calibration of `comparison`, overall and by group."""
        assert comparison.grant_rates and labelled.outcome is not None
        metrics, (candidate_scores, active_scores) = (
            WeightedMetrics(evaluation_set),
            self._predict_both(labelled),
        )
        comparison.candidate = _compute_model_metrics(
            metrics, candidate_scores, comparison.grant_rates.candidate
        )
        comparison.active = _compute_model_metrics(
            metrics, active_scores, comparison.grant_rates.active
        )
        # Informed overrides select cases that make a much worse model look no worse.
        if evaluation_set.basis != "overrides":
            comparison.difference = metrics.estimate_auc_difference(candidate_scores, active_scores)
            comparison.calibration_difference = metrics.estimate_calibration_difference(
                candidate_scores, active_scores
            )
            comparison.outcomes_needed = metrics.estimate_outcomes_needed(comparison.difference)
        for group in labelled.list_recorded_groups():
            group_results = comparison.groups.get(group.name, {})
            for value, row_indices in group_row_indices(group).items():
                if value in group_results and has_both_outcomes(
                    labelled.outcome.gather(row_indices)
                ):
                    group_results[value].candidate_auc = metrics.compute_subset_auc(
                        candidate_scores, row_indices
                    )
                    group_results[value].active_auc = metrics.compute_subset_auc(
                        active_scores, row_indices
                    )


def _merge_group_grant_rates(
    auc_groups: _GroupComparisons, rate_groups: _GroupComparisons
) -> _GroupComparisons:
    """Combine the AUCs of `auc_groups` with the grant rates of `rate_groups`.

    This keeps group grant rates on the same cases as the overall rates.
    """
    groups = {name: dict(values) for name, values in auc_groups.items()}
    for name, values in rate_groups.items():
        group_results = groups.setdefault(name, {})
        for value, group_result in values.items():
            rates = {"grant_rates": group_result.grant_rates}
            group_results[value] = group_results.get(value, group_result).model_copy(update=rates)
    return groups


def _compute_model_metrics(metrics: WeightedMetrics, scores: Floats, grant_rate: float) -> Standing:
    return Standing(
        auc=metrics.estimate_auc(scores),
        brier=metrics.estimate_brier_score(scores),
        calibration_error=metrics.estimate_calibration_error(scores),
        grant_rate=grant_rate,
    )


def _compute_grant_rates(
    candidate_grants: BoolArray, active_grants: BoolArray, weights: Floats
) -> GrantRates:
    return GrantRates(
        cases=len(candidate_grants),
        candidate=np.average(candidate_grants, weights=weights),
        active=np.average(active_grants, weights=weights),
    )


def _describe_swap_set(population: CaseSample, is_swapped: BoolArray) -> SwapSet:
    swapped = population.filter_rows(pl.Series(is_swapped))
    outcome = pl.Series([]) if swapped.outcome is None else swapped.outcome.drop_nulls()
    return SwapSet(
        cases=swapped.features.height,
        labelled=len(outcome),
        adverse=outcome.sum() if len(outcome) >= MIN_GROUP_SIZE else None,
        groups={
            group.name: {value: len(indices) for value, indices in group_row_indices(group).items()}
            for group in swapped.list_recorded_groups()
        },
    )


def _is_all_null(column: pl.Series) -> bool:
    return not column.count()
