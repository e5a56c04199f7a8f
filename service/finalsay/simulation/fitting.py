"""Fit and evaluate the study's models. These objects are pickled and sent to workers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import average_precision_score

from finalsay.scoring.encoding import Matrix
from finalsay.scoring.training.learners import Learner
from finalsay.simulation.design import RowIndices
from finalsay.stats.arrays import BoolArray, Floats
from finalsay.stats.delong import compute_placements


@dataclass(frozen=True)
class EncodedTable:
    """A labelled table, encoded once as model columns, and the learner to fit to it."""

    columns: Matrix
    outcome: BoolArray
    learner: Learner

    def fit_and_predict(self, training_rows: RowIndices, scoring_rows: RowIndices) -> Floats:
        """Fit a model on `training_rows` and return its probabilities for `scoring_rows`."""
        outcome = self.outcome[training_rows]
        if outcome.all() or not outcome.any():
            return np.full(len(scoring_rows), outcome.mean())
        return self.learner.fit_and_predict(
            self.columns[training_rows], outcome, self.columns[scoring_rows]
        )

    def compute_aucs(self, rows: RowIndices, probability: Floats) -> tuple[float, float]:
        """Return the AUC and the AUC-PR (average precision for the adverse outcome) on `rows`."""
        outcome = self.outcome[rows]
        precision = float(average_precision_score(outcome, probability))
        return compute_placements(outcome, probability).auc, precision


@dataclass(frozen=True)
class OverrideScenario:
    """Training sets in which `override_count` selected cases are replaced by overridden ones."""

    cases: EncodedTable
    selected: RowIndices
    eligible: RowIndices
    override_count: int
    held_out: RowIndices
    seed: int

    def draw_training_rows(self, draw: int) -> RowIndices:
        """Return the training rows of draw number `draw`."""
        # Seed each draw separately, so that results do not depend on how draws are scheduled.
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=[draw]))
        retained_rows = np.delete(
            self.selected, rng.permutation(len(self.selected))[: self.override_count]
        )
        return np.concatenate(
            [retained_rows, rng.permutation(self.eligible)[: self.override_count]]
        )

    def predict_draw(self, draw: int) -> Floats:
        """Fit the model of draw number `draw` and score the held-out rows."""
        return self.cases.fit_and_predict(self.draw_training_rows(draw), self.held_out)

    def evaluate_draws(self, draws: Sequence[int]) -> list[tuple[float, float]]:
        """Return the held-out AUC and AUC-PR of each of `draws`."""
        return [self.cases.compute_aucs(self.held_out, self.predict_draw(draw)) for draw in draws]
