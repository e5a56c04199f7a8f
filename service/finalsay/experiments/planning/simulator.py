"""Simulation of trials, using the real randomization and the audits' own tests."""

from dataclasses import dataclass, replace
from math import ceil, sqrt

import numpy as np
from numpy.random import Generator

from finalsay.audits.arms.metrics import estimate_difference
from finalsay.audits.confidence_by_overlap.adjusted_effect import estimate_adjusted_effect
from finalsay.audits.confidence_by_overlap.compute import decide_verdict
from finalsay.audits.confidence_by_overlap.effect import choose_cutoffs
from finalsay.audits.confidence_by_overlap.schema import MAX_OVERLAP
from finalsay.audits.core.findings import is_clear
from finalsay.experiments.planning.case_pool import CasePool, TrialCases
from finalsay.experiments.planning.design import RATE_MEASURES, TrialDesign
from finalsay.experiments.planning.variation import Variation
from finalsay.experiments.randomization import randomize_within_strata
from finalsay.schemas.plans import SimulatedSize
from finalsay.stats import holm
from finalsay.stats.arrays import Codes, Floats
from finalsay.stats.clusters import ClusterDimension, Clusters
from finalsay.stats.intervals import compute_mean, estimate_rate, to_mean_estimate
from finalsay.stats.outcome_bounds import Bounds
from finalsay.stats.randomization_tests import MAX_PERMUTATION_COUNT, count_assignments

# In a larger trial each simulated row is the mean of several decisions, which bounds the run time.
_MAX_ROW_COUNT = 10_000
_MIN_ROWS_PER_UNIT = 20
_TRIALS_PER_SAMPLE = 10
# Fitting causes is slower with more features, so more trials then share each sample.
_TYPICAL_FEATURE_COUNT = 25
_PERMUTATION_COUNT = 399
# With more units the randomization test agrees with the stricter interval, so it is skipped.
_MAX_PERMUTED_UNIT_COUNT = 40


@dataclass(frozen=True)
class _Trial:
    """One simulated trial's assignment and true effects."""

    design: TrialDesign
    strata: Codes | None
    unit_codes: Codes
    """Each row's unit."""
    clusters: Clusters
    decisions_per_row: int
    unit_roles: Codes
    unit_effects: Floats
    """Each unit's random effect plus its arm's treatment effect."""


@dataclass(frozen=True)
class Simulator:
    """Estimates the power of trial designs, deterministically for one `seed`."""

    variation: Variation
    pool: CasePool | None
    """For the overlap effect only."""
    seed: int

    def estimate_power(self, design: TrialDesign, trial_count: int) -> SimulatedSize:
        """Return the share of about `trial_count` trials in which the audit reports the effect."""
        rng = np.random.default_rng([self.seed, design.unit_count, design.case_count])
        max_row_count = _MAX_ROW_COUNT
        if design.unit != "case":
            max_row_count = max(max_row_count, _MIN_ROWS_PER_UNIT * design.unit_count)
        decisions_per_row = ceil(design.case_count / max_row_count)
        row_count = design.case_count // decisions_per_row

        feature_count = self.pool.fitted_feature_count if self.pool else 0
        fit_cost = max(ceil(feature_count / _TYPICAL_FEATURE_COUNT), 1)
        trials_per_sample = min(_TRIALS_PER_SAMPLE * fit_cost, trial_count // 2)
        # Run fewer trials if the number of units forces more rows than the usual maximum.
        scaled_trial_count = trial_count * _MAX_ROW_COUNT / max(row_count, _MAX_ROW_COUNT)
        detections = np.array(
            [
                self._simulate_sample(rng, design, row_count, decisions_per_row, trials_per_sample)
                for _ in range(ceil(scaled_trial_count / trials_per_sample))
            ]
        )
        power = estimate_rate(
            detections.ravel(),
            Clusters.from_labels(np.arange(detections.size) // trials_per_sample),
        )
        return SimulatedSize(
            units=design.unit_count,
            cases=design.case_count,
            power=float(detections.mean()),
            margin=((power.high or 0) - (power.low or 0)) / 2,
            trials=detections.size,
        )

    def _simulate_sample(
        self,
        rng: Generator,
        design: TrialDesign,
        row_count: int,
        decisions_per_row: int,
        trial_count: int,
    ) -> list[bool]:
        """Return whether the effect is detected in each of several trials on one case sample."""
        if design.unit == "case":
            unit_count, unit_codes, clusters = row_count, np.arange(row_count), Clusters()
        else:
            unit_count = design.unit_count
            unit_codes = self._assign_rows_to_units(rng, unit_count, row_count)
            clusters = Clusters.from_labels(unit_codes)
        sample = self.pool and self.pool.sample_cases(rng, row_count, design.case_count)
        strata, detections = design.strata, []
        for _ in range(trial_count):
            unit_roles = _randomize_roles(rng, design, unit_count, strata)
            random_effects = rng.normal(0, rng.choice(self.variation.spreads), unit_count)
            unit_effects = random_effects + design.effect * (unit_roles == 1)
            trial = _Trial(
                design, strata, unit_codes, clusters, decisions_per_row, unit_roles, unit_effects
            )
            if sample:
                sign = self._simulate_overlap_audit(rng, trial, sample)
            else:
                sign = self._simulate_arms_audit(rng, trial)
            detections.append(sign != 0 and sign * design.effect >= 0)
        return detections

    def _assign_rows_to_units(self, rng: Generator, unit_count: int, row_count: int) -> Codes:
        """Return a unit code for each row, with probabilities proportional to caseloads."""
        caseloads = np.resize(rng.permutation(self.variation.caseloads), unit_count)
        return rng.choice(unit_count, row_count, p=caseloads / caseloads.sum())

    def _sample_noise(self, rng: Generator, trial: _Trial) -> Floats:
        return rng.normal(
            0, self.variation.noise / sqrt(trial.decisions_per_row), len(trial.unit_codes)
        )

    def _simulate_arms_audit(self, rng: Generator, trial: _Trial) -> int:
        """Return the sign of the difference that the arms audit would report, or 0 for none."""
        design, values = trial.design, trial.unit_effects[trial.unit_codes]
        if design.measure in RATE_MEASURES:
            probabilities = (self.variation.rate + values).clip(0, 1)
            values = rng.binomial(trial.decisions_per_row, probabilities) / trial.decisions_per_row
        else:
            values = values + self._sample_noise(rng, trial)
        row_roles = trial.unit_roles[trial.unit_codes]
        treated, control = (
            Bounds.from_point(
                statistic
                and replace(
                    statistic, effective_size=statistic.effective_size * trial.decisions_per_row
                )
            )
            for statistic in (
                compute_mean(values, trial.clusters, row_roles == arm) for arm in (1, 0)
            )
        )
        estimate = estimate_difference(design.measure, treated, control, trial.strata)
        holm.adjust_p_values(
            [estimate], omitted_count=self.variation.test_count * (len(design.arm_roles) - 1) - 1
        )
        return int(np.sign(estimate.value or 0)) if is_clear(estimate) else 0

    def _simulate_overlap_audit(self, rng: Generator, trial: _Trial, sample: TrialCases) -> int:
        """Return 1 for the verdict `overlap_matters`, -1 for `reversed`, and 0 otherwise."""
        if (overlap := sample.measured_overlap) is None:
            return 0
        row_roles = trial.unit_roles[trial.unit_codes]
        tallies = [
            np.bincount(overlap[row_roles == arm], minlength=MAX_OVERLAP + 1) for arm in (0, 1)
        ]
        if (cutoffs := choose_cutoffs(np.stack(tallies), None, None)) is None:
            return 0
        high = overlap >= cutoffs[0]
        indices = np.flatnonzero((high | (overlap <= cutoffs[1])) & (row_roles >= 0))
        ratings = trial.unit_effects[trial.unit_codes] * sample.exposure + self._sample_noise(
            rng, trial
        )
        units = ClusterDimension.from_labels(trial.unit_codes[indices])
        treated = trial.unit_roles[units.ids] == 1
        if min(treated.sum(), (~treated).sum()) < 2:
            return 0
        compared = (
            sample.rows.take(indices),
            row_roles[indices] == 1,
            high[indices],
            trial.clusters.take(indices),
        )
        if (
            adjusted := estimate_adjusted_effect(*compared, trial.strata, ratings[indices])
        ) is None:
            return 0
        effect = to_mean_estimate(adjusted.effect, with_p_value=True)
        if not (effect.is_above(0) or effect.is_below(0)):
            return 0
        tails = 0.0, 0.0
        if len(treated) <= _MAX_PERMUTED_UNIT_COUNT:
            unit_strata = None if trial.strata is None else trial.strata[units.ids]
            test = adjusted.run_randomization_test(units, treated, unit_strata, _PERMUTATION_COUNT)
            tails = test.p_value, test.p_below
        return {"overlap_matters": 1, "reversed": -1}.get(decide_verdict(effect, *tails), 0)


def compute_min_p_value(design: TrialDesign) -> float:
    """Return the smallest p-value that the design's randomization test can give."""
    rng, unit_count = np.random.default_rng(0), min(design.unit_count, _MAX_ROW_COUNT)
    strata = design.strata
    unit_roles = _randomize_roles(rng, design, unit_count, strata)
    compared = unit_roles >= 0
    assignment_count = count_assignments(
        unit_roles[compared] == 1, None if strata is None else strata[compared]
    )
    return 1 / min(assignment_count, MAX_PERMUTATION_COUNT + 1)


def _randomize_roles(
    rng: Generator, design: TrialDesign, unit_count: int, strata: Codes | None
) -> Codes:
    """Randomize units into arms, and return each unit's role (see `TrialDesign.arm_roles`)."""
    if design.unit == "case":
        return rng.choice(design.arm_roles, unit_count)
    arm_indices = randomize_within_strata(
        rng, np.zeros(unit_count, np.intp) if strata is None else strata, len(design.arm_roles)
    )
    return np.array(design.arm_roles)[arm_indices]
