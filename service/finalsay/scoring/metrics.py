"""Accuracy and calibration metrics for a model card."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import chdtrc

from finalsay.program import Program
from finalsay.schemas.cards import CalibrationBin, CalibrationCheck, Figures
from finalsay.schemas.estimates import MIN_GROUP_SIZE, MISSING, SMALL_GROUPS
from finalsay.stats.arrays import BoolArray, Codes, Floats
from finalsay.stats.auc import compute_clustered_auc
from finalsay.stats.clusters import Clusters
from finalsay.stats.delong import compute_placements
from finalsay.stats.intervals import to_rate_estimate

_ROWS_PER_BIN = 20
_MIN_CALIBRATION_ROW_COUNT = 100
_MAX_CALIBRATION_ERROR = 0.02
_CALIBRATION_SIGNIFICANCE_LEVEL = 0.01


@dataclass(frozen=True)
class SamplingDesign:
    """Each row's weight and person. None means equal weights, or one row for each person."""

    weights: Floats | None = None
    persons: Codes | None = None

    def take_rows(self, row_indices: list[int]) -> SamplingDesign:
        return SamplingDesign(
            None if self.weights is None else self.weights[row_indices],
            None if self.persons is None else self.persons[row_indices],
        )


_SIMPLE_DESIGN = SamplingDesign()


def compute_metrics(
    program: Program,
    outcome: BoolArray,
    probability: Floats,
    design: SamplingDesign = _SIMPLE_DESIGN,
) -> Figures | None:
    """Compute AUC with its interval, Brier score, calibration and error rates.

    Returns None if there are too few rows to report without identifying anyone.
    """
    if len(outcome) < MIN_GROUP_SIZE:
        return None
    weights = np.ones(len(outcome)) if design.weights is None else design.weights

    def compute_mean(values: Floats | BoolArray, mask: BoolArray | slice = np.s_[:]) -> float:
        return float(np.average(values[mask], weights=weights[mask]))

    positive = probability >= program.grant_threshold
    auc, auc_interval = _estimate_auc(outcome, probability, design)
    bins, bin_weights = _compute_calibration_bins(outcome, probability, weights)
    gaps = [abs(calibration_bin.predicted - calibration_bin.observed) for calibration_bin in bins]
    person_weights = weights if design.persons is None else np.bincount(design.persons, weights)
    effective_rows = round(weights.sum() ** 2 / np.sum(person_weights**2))
    return Figures(
        rows=len(outcome),
        effective_rows=None if effective_rows == len(outcome) else effective_rows,
        outcome_rate=compute_mean(outcome),
        mean_probability=compute_mean(probability),
        auc=auc,
        auc_interval=auc_interval,
        brier=compute_mean((probability - outcome) ** 2),
        calibration_error=np.average(gaps, weights=bin_weights),
        calibration=bins,
        grant_rate=compute_mean(positive != program.grants_low),
        false_positive_rate=None if outcome.all() else compute_mean(positive, ~outcome),
        false_negative_rate=compute_mean(~positive, outcome) if outcome.any() else None,
    )


def _estimate_auc(
    outcome: BoolArray, probability: Floats, design: SamplingDesign
) -> tuple[float | None, tuple[float, float] | None]:
    """Return the AUC with DeLong's interval, or a cluster-robust one under a sampling design."""
    if outcome.all() or not outcome.any():
        return None, None
    if design.weights is None and design.persons is None:
        ranking = compute_placements(outcome, probability)
        return ranking.auc, ranking.interval
    persons = np.arange(len(outcome)) if design.persons is None else design.persons
    statistic = compute_clustered_auc(
        probability, outcome, Clusters.from_labels(persons), design.weights
    )
    assert statistic
    estimate = to_rate_estimate(statistic)
    if estimate.low is None or estimate.high is None:
        return statistic.value, None
    return statistic.value, (estimate.low, estimate.high)


def compute_group_metrics(
    program: Program,
    outcome: BoolArray,
    probability: Floats,
    group: pl.Series,
    design: SamplingDesign = _SIMPLE_DESIGN,
) -> dict[str, Figures | None]:
    """Compute the metrics for each value of the attribute `group`."""
    return {
        value: compute_metrics(
            program, outcome[row_indices], probability[row_indices], design.take_rows(row_indices)
        )
        for value, row_indices in group_row_indices(group).items()
    }


def group_row_indices(group: pl.Series) -> dict[str, list[int]]:
    """Map each value of `group` to its row indices.

    Rare values are pooled, because a card that named them could not be erased.
    """
    value = pl.col("value")
    frequent_value = pl.when(pl.len().over(value) >= MIN_GROUP_SIZE).then(value)
    values = group.cast(pl.String).fill_null(MISSING).to_frame("value").with_row_index()
    grouped = values.group_by(frequent_value.fill_null(SMALL_GROUPS)).agg("index")
    return dict(grouped.sort(value == SMALL_GROUPS, value).iter_rows())


def check_calibration(overall: Figures | None) -> CalibrationCheck:
    """Run a Hosmer-Lemeshow test on held-out rows (one degree of freedom per bin).

    The check fails only if the test is significant and the calibration error also exceeds
    `_MAX_CALIBRATION_ERROR`.
    """
    if overall is None or overall.rows < _MIN_CALIBRATION_ROW_COUNT:
        return CalibrationCheck(
            passed=None,
            warning=f"Calibration was not checked: that takes {_MIN_CALIBRATION_ROW_COUNT} rows "
            "with outcomes that the model was not trained on.",
        )
    bins = overall.calibration
    statistic = sum(
        calibration_bin.rows
        * (calibration_bin.observed - calibration_bin.predicted) ** 2
        / max(calibration_bin.predicted * (1 - calibration_bin.predicted), 1e-9)
        for calibration_bin in bins
    )
    # A first-order Rao-Scott correction for weights and for repeated persons.
    statistic *= (overall.effective_rows or overall.rows) / overall.rows
    p_value = float(chdtrc(len(bins), statistic))
    if (
        p_value >= _CALIBRATION_SIGNIFICANCE_LEVEL
        or overall.calibration_error <= _MAX_CALIBRATION_ERROR
    ):
        return CalibrationCheck(passed=True, p_value=p_value)
    worst_bin = max(
        bins, key=lambda calibration_bin: abs(calibration_bin.observed - calibration_bin.predicted)
    )
    return CalibrationCheck(
        passed=False,
        p_value=p_value,
        warning=f"The probabilities are poorly calibrated: where the model says "
        f"{worst_bin.predicted:.0%}, the outcome happened in {worst_bin.observed:.0%} of cases. "
        "Counselors would see misleading risks, and the thresholds would not mean what they say.",
    )


def _compute_calibration_bins(
    outcome: BoolArray, probability: Floats, weights: Floats
) -> tuple[list[CalibrationBin], list[float]]:
    """Return at most ten equal-sized bins by predicted probability, and each bin's weight."""
    bin_count = min(max(len(outcome) // _ROWS_PER_BIN, 1), 10)
    # Break ties randomly. Otherwise a table sorted by outcome would appear miscalibrated.
    order = np.lexsort((np.random.default_rng(0).random(len(outcome)), probability))
    parts = np.array_split(order, bin_count)
    bins = [
        CalibrationBin(
            rows=len(row_indices),
            predicted=np.average(probability[row_indices], weights=weights[row_indices]),
            observed=np.average(outcome[row_indices], weights=weights[row_indices]),
        )
        for row_indices in parts
    ]
    return bins, [weights[row_indices].sum() for row_indices in parts]
