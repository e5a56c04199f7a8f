"""Build training targets for cases whose outcomes were selected by a model and by people."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from finalsay.scoring.encoding import Matrix
from finalsay.scoring.layout import Layout
from finalsay.scoring.training.learners import create_correction_learner
from finalsay.scoring.training.targets import Targets
from finalsay.stats.arrays import BoolArray, Floats
from finalsay.stats.outcome_bounds import MIN_LOTTERY_LABEL_COUNT

_PROBABILITY_FLOOR = 1e-4
_OFFSET_PRIOR_VARIANCE = 4.0
_FOLD_COUNT = 3
_CORRECTION_WEIGHTS = ((1.0, 1.0), (1.0, 5.0), (0.5, 3.0), (0.0, 3.0))
"""The candidate pairs of a weight on the logged log-odds and a weight on the lottery's rows."""
_CORRECTION_TREE_COUNTS = (5, 20, 50, 100)
_CRITICAL_Z = 2.0


@dataclass(frozen=True)
class LoggedCases:
    """Decided cases, each with the probability that was logged for it."""

    outcome: Floats
    """1 is adverse, and NaN is hidden or held back."""
    probability: Floats
    is_overridden: BoolArray
    """Whether the outcome was observed only because a person departed from the advice."""
    is_random: BoolArray
    """Whether the outcome is from a random sample: of the hidden cases, or of all if none is."""


@dataclass(frozen=True)
class Imputation:
    """A label and an offset for each case."""

    labels: Floats
    offsets: Floats
    override_offset: float | None
    is_corrected: bool
    """Whether the logged probabilities were corrected for drift."""


def impute_labels(
    layout: Layout, rows: Matrix, cases: LoggedCases, *, prior_weight: float, seed: int
) -> Imputation:
    """Give hidden outcomes a soft label, and overridden rows one log-odds offset.

    Args:
        rows: The cases, encoded under `layout`.
        prior_weight: How much an observed row's logged probability counts beside its outcome. It
            stands in for the table that the advising model was trained on.
    """
    is_observed = ~np.isnan(cases.outcome)
    margins = logit(np.clip(cases.probability, _PROBABILITY_FLOOR, 1 - _PROBABILITY_FLOOR))
    corrected = _correct_for_drift(layout, rows, cases, margins, seed)
    margins = margins if corrected is None else corrected
    offset = fit_offset(cases.outcome[cases.is_overridden], margins[cases.is_overridden])
    offsets = np.where(cases.is_overridden, offset, 0.0)
    expected = expit(margins + offsets)
    blended = (cases.outcome + prior_weight * expected) / (1 + prior_weight)
    return Imputation(
        np.where(is_observed, blended, expected),
        offsets,
        offset if cases.is_overridden.any() else None,
        corrected is not None,
    )


def fit_offset(outcome: Floats, margins: Floats) -> float:
    """Return the intercept of a logistic regression of `outcome` with `margins` as its offset.

    This is the posterior mode under a weak normal prior, so it is finite for any outcomes.
    """

    def compute_score(offset: float) -> float:
        return float(np.sum(outcome - expit(margins + offset)) - offset / _OFFSET_PRIOR_VARIANCE)

    return float(brentq(compute_score, -50, 50))


def _correct_for_drift(
    layout: Layout, rows: Matrix, cases: LoggedCases, margins: Floats, seed: int
) -> Floats | None:
    """Return corrected `margins`, or None unless a correction clearly predicts better.

    A correction is boosted stumps, fitted to the observed outcomes on top of the logged margins.
    Candidates are cross-validated on the random sample alone, and tested by a paired z-test of log
    loss. Without that test, each round would feed its own noise into the next.
    """
    if cases.is_random.sum() < MIN_LOTTERY_LABEL_COUNT:
        return None
    is_observed = ~np.isnan(cases.outcome)
    folds = np.full(len(margins), -1)
    folds[cases.is_random] = (
        np.random.default_rng(seed).permutation(int(cases.is_random.sum())) % _FOLD_COUNT
    )

    def predict_margins(
        weights: tuple[float, float], is_fitted: BoolArray, is_predicted: BoolArray
    ) -> Floats:
        """Return the corrected margins, with a row for each of `_CORRECTION_TREE_COUNTS`."""
        logged_weight, random_weight = weights
        start = logged_weight * margins + (1 - logged_weight) * margins.mean()
        outcome, is_overridden = cases.outcome[is_fitted], cases.is_overridden[is_fitted]
        offset = fit_offset(outcome[is_overridden], margins[is_fitted][is_overridden])
        targets = Targets.from_labels(
            outcome,
            weights=np.where(cases.is_random[is_fitted], random_weight, 1.0),
            offsets=start[is_fitted] + offset * is_overridden,
        )
        learner = create_correction_learner(layout, max(_CORRECTION_TREE_COUNTS))
        return start[is_predicted] + learner.fit_and_predict_stages(
            rows[is_fitted], targets, rows[is_predicted], _CORRECTION_TREE_COUNTS
        )

    shape = (len(_CORRECTION_WEIGHTS), len(_CORRECTION_TREE_COUNTS), int(cases.is_random.sum()))
    predictions = np.empty(shape)
    for index, weights in enumerate(_CORRECTION_WEIGHTS):
        for fold in range(_FOLD_COUNT):
            predictions[index][:, folds[cases.is_random] == fold] = predict_margins(
                weights, is_observed & (folds != fold), folds == fold
            )
    signs = 1 - 2 * cases.outcome[cases.is_random]
    gains = np.logaddexp(0, signs * margins[cases.is_random]) - np.logaddexp(0, signs * predictions)
    mean_gains = gains.mean(axis=-1)
    if not np.any(mean_gains > _CRITICAL_Z * gains.std(axis=-1, ddof=1) / np.sqrt(shape[-1])):
        return None
    best_weights, best_stage = np.unravel_index(mean_gains.argmax(), mean_gains.shape)
    stages = predict_margins(
        _CORRECTION_WEIGHTS[best_weights], is_observed, np.ones_like(is_observed)
    )
    corrected: Floats = stages[best_stage]
    return corrected
