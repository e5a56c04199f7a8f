"""The stored form of a logistic regression, and its scorer."""

from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from finalsay.scoring.base_scorer import BaseScorer, ModelStructure
from finalsay.scoring.blanks import ObservedValues
from finalsay.scoring.encoding import Matrix
from finalsay.scoring.families.limits import MAX_COLUMN_COUNT
from finalsay.scoring.layout import Layout
from finalsay.stats.arrays import Floats


class LinearModel(BaseModel):
    """A model whose log-odds are `intercept` plus the weighted sum of its columns."""

    model_config = ConfigDict(allow_inf_nan=False)

    finalsay_linear: Literal[1]
    """The first key, by which the format is recognized."""
    intercept: float
    weights: list[float] = Field(min_length=1, max_length=MAX_COLUMN_COUNT)
    means: list[float]
    """Each column's mean in training, against which contributions are measured."""

    @model_validator(mode="after")
    def _validate_lengths(self) -> Self:
        if len(self.weights) != len(self.means):
            raise ValueError("weights and means must be equally long.")
        return self


class LinearScorer(BaseScorer):
    """Scores a `LinearModel`. A column contributes its weight times its distance from its mean.

    A column that is missing or averaged takes its mean, and so contributes zero.
    """

    explainer = "linear"

    def __init__(self, model: LinearModel, layout: Layout, observed: ObservedValues) -> None:
        self._weights, self._means = np.array(model.weights), np.array(model.means)
        self._base_margin = model.intercept + float(self._weights @ self._means)
        structure = ModelStructure(
            is_used=self._weights != 0, learned_missing=np.zeros(len(model.weights), bool)
        )
        super().__init__(layout, structure, observed)
        self._warm_up()

    def explain(self, row: Matrix) -> tuple[float, Floats]:
        terms = self._compute_terms(row)
        by_feature = np.bincount(self.encoder.feature_indices, terms)
        return self._base_margin + float(terms.sum()), by_feature.astype(np.float64, copy=False)

    def explain_averaged(self, row: Matrix) -> tuple[float, Floats]:
        return self.explain(row)

    def compute_margins(self, rows: Matrix, *, native_rounding: bool = False) -> Floats:
        return np.asarray(self._base_margin + self._compute_terms(rows).sum(axis=1))

    def _compute_terms(self, rows: Matrix) -> Floats:
        deviations: Floats = np.where(np.isfinite(rows), rows - self._means, 0.0)
        terms: Floats = deviations * self._weights
        return terms
