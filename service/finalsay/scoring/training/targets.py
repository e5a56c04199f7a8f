"""What a model is fitted to, and the splits that keep one person's rows together."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy.special import entr

from finalsay.stats.arrays import BoolArray, Codes, Floats

HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class Targets:
    """The label, weight, offset and person of each training row."""

    labels: Floats
    """The probability of the adverse outcome: 0 or 1 where it was observed."""
    weights: Floats
    offsets: Floats
    """Log-odds that are added to the model's margin in fitting, and left out in scoring."""
    persons: Codes
    """A dense index. Rows that share one are never on two sides of a split."""

    @classmethod
    def from_labels(
        cls,
        labels: Floats | BoolArray,
        *,
        weights: Floats | None = None,
        offsets: Floats | None = None,
        persons: pl.Series | None = None,
    ) -> Self:
        """Build targets whose weights average 1. A row with a null person is its own person."""
        row_count = len(labels)
        person_indices = np.arange(row_count)
        if persons is not None:
            ranks = persons.rank("dense").cast(pl.Int64).fill_null(0).to_numpy()
            keys = np.where(ranks > 0, -ranks, person_indices)
            person_indices = np.unique(keys, return_inverse=True)[1]
        return cls(
            np.asarray(labels, dtype=np.float64),
            np.ones(row_count) if weights is None else weights / weights.mean(),
            np.zeros(row_count) if offsets is None else offsets,
            person_indices,
        )

    def filter_rows(self, mask: BoolArray) -> Targets:
        persons = np.unique(self.persons[mask], return_inverse=True)[1]
        return Targets(self.labels[mask], self.weights[mask], self.offsets[mask], persons)

    def compute_entropy(self) -> float:
        """Return the lowest mean log loss that any model can reach: 0 unless labels are soft."""
        return float(np.average(entr(self.labels) + entr(1 - self.labels), weights=self.weights))

    def draw_holdout_mask(self, rng: np.random.Generator) -> BoolArray:
        """Return a mask of the rows of a random `HELD_OUT_SHARE` of the persons.

        The draw is stratified by whether a person has an adverse row.
        """
        is_adverse = np.bincount(self.persons, self.labels > 0.5) > 0
        is_drawn = np.zeros(len(is_adverse), dtype=bool)
        for indices in (np.flatnonzero(is_adverse), np.flatnonzero(~is_adverse)):
            is_drawn[rng.permutation(indices)[: round(len(indices) * HELD_OUT_SHARE)]] = True
        return is_drawn[self.persons]
