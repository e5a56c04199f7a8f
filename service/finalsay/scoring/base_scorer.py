"""The part of scoring that all model families share: encoding, blanks, warnings, calibration."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from finalsay.program import FeatureValue
from finalsay.schemas.cards import ContributionUnit, Explainer
from finalsay.schemas.input_warnings import InputWarning
from finalsay.scoring.blanks import ObservedValues, infer_blank_handling
from finalsay.scoring.calibration import Link
from finalsay.scoring.encoding import AVERAGED, Encoder, Matrix
from finalsay.scoring.input_checks import (
    build_blank_warning,
    build_unseen_warning,
    require_enough_inputs,
)
from finalsay.scoring.layout import Layout
from finalsay.scoring.scorer import Score
from finalsay.stats.arrays import BoolArray, Floats

_CELLS_PER_BATCH = 5_000_000


@dataclass(frozen=True)
class ModelStructure:
    """What a fitted model shows about its columns. A model without splits keeps the defaults."""

    is_used: BoolArray
    """For each column, whether it can affect the score."""
    learned_missing: BoolArray
    """For each column, whether the model shows that it had missing values in training."""
    split_columns: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    split_thresholds: Matrix = field(default_factory=lambda: np.empty(0, np.float32))
    """The threshold of each split, in the order of `split_columns`."""
    category_counts: Mapping[int, int] = field(default_factory=dict)
    """For each natively categorical column, the number of category codes that splits refer to."""
    tree_count: int = 0
    max_depth: int = 0
    explanation_cost: int = 0
    """The approximate number of steps that a reference implementation takes to explain a row."""


class BaseScorer(ABC):
    """A `Scorer` that leaves only the arithmetic on encoded rows to its subclass.

    A margin is the model's output in `unit`, before calibration.
    """

    explainer: Explainer
    """How factors are computed, as reported on the model's card."""

    def __init__(
        self,
        layout: Layout,
        structure: ModelStructure,
        observed: ObservedValues,
        unit: ContributionUnit = "log_odds",
    ) -> None:
        self.structure, self.unit = structure, unit
        self.layout = infer_blank_handling(
            layout, structure.is_used, structure.learned_missing, observed
        )
        self.features = layout.features
        self.encoder = Encoder(self.layout, averaging=True)
        self._required_input_count = sum(
            not model_input.seen_missing for model_input in self.layout.inputs
        )
        link = Link(unit, layout.precision, layout.calibration)
        self._compute_probability = link.compute_probability
        self._needs_native_rounding = link.needs_native_rounding

    @abstractmethod
    def explain(self, row: Matrix) -> tuple[float, Floats]:
        """Return the margin and each feature's contribution for a row without `AVERAGED`."""

    @abstractmethod
    def explain_averaged(self, row: Matrix) -> tuple[float, Floats]:
        """Do as `explain` for any row. A feature with `AVERAGED` columns contributes zero."""

    @abstractmethod
    def compute_margins(self, rows: Matrix, *, native_rounding: bool = False) -> Floats:
        """Return the margin of each row, which may contain `AVERAGED`.

        With `native_rounding`, intermediate sums are rounded as the model's own library does.
        """

    def score(
        self, features: Mapping[str, FeatureValue], get_label: Callable[[str], str] = str
    ) -> Score:
        """Score and explain one case; see `Scorer.score`."""
        row, blank_indices, unseen_indices = self.encoder.encode_case(features)
        explain, warnings = self.explain, []
        if blank_indices or unseen_indices:
            warnings = self._check_inputs(features, blank_indices, unseen_indices, get_label)
            if AVERAGED in row:
                explain = self.explain_averaged
        margin, contributions = explain(row)
        if self._needs_native_rounding:
            margin = self.compute_margins(row[None], native_rounding=True).item()
        return Score(
            self._compute_probability(margin), warnings, self.features, contributions, self.unit
        )

    def predict(self, frame: pl.DataFrame, encoder: Encoder | None = None) -> Floats:
        """Return the probability of each row of `frame`.

        Args:
            encoder: Replaces the model's encoder, to test how it would score under other rules.
        """
        encoder = encoder or self.encoder
        margins = (
            margin
            for batch in frame.iter_slices(_CELLS_PER_BATCH // len(encoder.feature_indices))
            for margin in self.compute_margins(
                encoder.encode_frame(batch), native_rounding=self._needs_native_rounding
            ).tolist()
        )
        return np.fromiter(map(self._compute_probability, margins), np.float64, frame.height)

    def _check_inputs(
        self,
        features: Mapping[str, FeatureValue],
        blank_indices: list[int],
        unseen_indices: list[int],
        get_label: Callable[[str], str],
    ) -> list[InputWarning]:
        """Return warnings for unlearned blanks and unseen values, or raise if blanks are many."""
        inputs = self.layout.inputs
        unlearned = [inputs[index] for index in blank_indices if not inputs[index].seen_missing]
        require_enough_inputs(unlearned, self._required_input_count, get_label)
        return [build_blank_warning(model_input) for model_input in unlearned] + [
            build_unseen_warning(inputs[index], features[self.features[index]])
            for index in unseen_indices
        ]

    def _warm_up(self) -> None:
        """Run each scoring path once, so that no request waits for compiled code to load."""
        row, _, _ = self.encoder.encode_case({})
        self.explain_averaged(row)
        self.explain(row)
        if self._needs_native_rounding:
            self.compute_margins(row[None], native_rounding=True)
