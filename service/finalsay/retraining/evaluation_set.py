"""Select the cases on which two models are compared, and weight their labels."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from finalsay.schemas.comparison import Basis
from finalsay.stats.arrays import Floats
from finalsay.stats.outcome_bounds import MIN_LOTTERY_LABEL_COUNT

MIN_CASES_PER_OUTCOME = 10
HOLDOUT_SHARES = (0.3, 0.5)
_MAX_BAND_COUNT = 5
_LABELS_PER_BAND = 10

IS_LABELLED = pl.col("outcome").is_not_null()
# Cases whose outcome would be hidden if the model's advice had been followed.
IS_CENSORED_BY_ADVICE = (pl.col("observed") != "always") & (
    pl.col("model_grant") == (pl.col("observed") == "denied")
)
_IS_LOTTERY_LABEL = IS_LABELLED & (pl.col("denial_observation_rate") > 0)
# An imported case may have a level but no probability.
_SCORE = pl.col("model_level") + pl.col("model_probability").fill_null(0)
_BASIS_RANK: dict[Basis, int] = {
    "all_outcomes": 2,
    "lottery": 2,
    "own_rows": 2,
    "overrides": 1,
    "none": 0,
}


@dataclass(frozen=True)
class EvaluationSet:
    """Cases for comparing models, with the source of their labels (`basis`)."""

    basis: Basis
    cases: pl.DataFrame
    """Decided cases that are due. Unless `basis` is "none", the labelled ones have a `weight`."""
    labelled_denials: int
    """The number of labels that the model's advice would have hidden; for a lottery, its labels."""
    uncovered_share: float = 0.0
    """For overrides: the share of censored cases whose score is outside the range of the labels."""

    @property
    def labelled(self) -> pl.DataFrame:
        return self.cases.filter(IS_LABELLED)


def select_holdout(cases: pl.DataFrame) -> EvaluationSet:
    """Hold out the latest cases: the smallest of `HOLDOUT_SHARES` that gives the best basis."""
    cases = cases.sort("decided_at", "position")
    labelled_indices = cases["outcome"].is_not_null().arg_true()
    starts = [
        labelled_indices[int(len(labelled_indices) * (1 - share))]
        for share in HOLDOUT_SHARES
        if len(labelled_indices)
    ]
    evaluation_sets = (build_evaluation_set(cases.slice(start)) for start in starts or [0])
    return max(evaluation_sets, key=lambda evaluation_set: _BASIS_RANK[evaluation_set.basis])


def build_evaluation_set(cases: pl.DataFrame) -> EvaluationSet:
    """Build an evaluation set on the least biased basis that `cases` support."""
    labelled_denials = cases.filter(IS_LABELLED, IS_CENSORED_BY_ADVICE).height
    evaluation_sets = [
        _build_from_all_outcomes(cases, labelled_denials),
        _build_from_lottery(cases),
        _build_from_overrides(cases, labelled_denials),
    ]
    for evaluation_set in filter(None, evaluation_sets):
        if has_both_outcomes(evaluation_set.labelled["outcome"]):
            return evaluation_set
    return EvaluationSet("none", cases, labelled_denials)


def has_both_outcomes(outcome: pl.Series) -> bool:
    """Return whether each outcome occurs at least `MIN_CASES_PER_OUTCOME` times."""
    return min(outcome.sum(), (~outcome).sum()) >= MIN_CASES_PER_OUTCOME


def compare_bases(first: Basis, second: Basis) -> int:
    """Return a positive number if `first` is less biased than `second`, or 0 if they are equal."""
    return _BASIS_RANK[first] - _BASIS_RANK[second]


def _build_from_all_outcomes(cases: pl.DataFrame, labelled_denials: int) -> EvaluationSet | None:
    """Weight all cases equally, or return None if any decision hid an outcome."""
    # A log that omits its denials is as selective as one whose denials have no outcomes.
    is_selective = (
        cases["observed"] != "always"
    ).any() and labelled_denials < MIN_LOTTERY_LABEL_COUNT
    if is_selective or cases["hidden"].any():
        return None
    return EvaluationSet("all_outcomes", cases.with_columns(weight=1.0), labelled_denials)


def _build_from_lottery(cases: pl.DataFrame) -> EvaluationSet | None:
    """Weight cases by inverse label probability, or return None if lottery labels are too few."""
    # Exclude periods without a lottery, whose grants would outweigh the denials.
    cases = cases.filter(
        ~pl.col("imported"), pl.col("exploration_rate") > 0, pl.col("observed") == "granted"
    )
    if (lottery_label_count := cases.filter(_IS_LOTTERY_LABEL).height) < MIN_LOTTERY_LABEL_COUNT:
        return None
    return EvaluationSet(
        "lottery", cases.with_columns(weight=1 / pl.col("label_probability")), lottery_label_count
    )


def _build_from_overrides(cases: pl.DataFrame, labelled_denials: int) -> EvaluationSet | None:
    """Weight labels on the assumption that overrides are random given the model's score."""
    cases = cases.filter(pl.col("model_level").is_not_null())
    is_censored, score, labelled = (
        cases.select(column).to_series().to_numpy()
        for column in (IS_CENSORED_BY_ADVICE, _SCORE, IS_LABELLED)
    )
    if labelled_denials < MIN_LOTTERY_LABEL_COUNT or not (labelled & ~is_censored).any():
        return None
    weight = np.empty(cases.height)
    for side in (is_censored, ~is_censored):
        weight[side] = _compute_band_weights(score[side], labelled[side])
    labelled_scores = score[is_censored & labelled]
    uncovered_share = float(
        np.mean(
            (score[is_censored] < labelled_scores.min())
            | (score[is_censored] > labelled_scores.max())
        )
    )
    return EvaluationSet(
        "overrides", cases.with_columns(weight=weight), labelled_denials, uncovered_share
    )


def _compute_band_weights(score: Floats, labelled: np.ndarray) -> Floats:
    """Return each case's weight: the cases per label in its score band (post-stratification).

    Band edges are quantiles of the labelled scores, so every band contains labels.
    """
    labelled_scores = score[labelled]
    band_count = min(max(len(labelled_scores) // _LABELS_PER_BAND, 1), _MAX_BAND_COUNT)
    edges = np.unique(
        np.quantile(labelled_scores, np.arange(1, band_count) / band_count, method="lower")
    )
    band = edges[edges < labelled_scores.max()].searchsorted(score)
    weights: Floats = (np.bincount(band) / np.bincount(band, labelled))[band]
    return weights
