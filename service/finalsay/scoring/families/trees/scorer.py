"""Load a `TreeEnsemble` for scoring."""

import numpy as np

from finalsay.scoring.blanks import ObservedValues
from finalsay.scoring.encoding import Matrix
from finalsay.scoring.families.trees.artifact import ZERO_TOLERANCE, TreeEnsemble
from finalsay.scoring.forest_scorer import ForestScorer
from finalsay.scoring.layout import Layout
from finalsay.stats.arrays import Floats


class TreeEnsembleScorer(ForestScorer):
    """A `ForestScorer` that first replaces the zeros that the model reads as missing."""

    def __init__(
        self, artifact: bytes, layout: Layout, observed: ObservedValues, table_budget: int | None
    ) -> None:
        ensemble = TreeEnsemble.model_validate_json(artifact)
        self._zero_is_missing = ensemble.zero_is_missing
        super().__init__(
            ensemble.build_forest(),
            layout,
            learned_missing=np.array(ensemble.learned_missing),
            observed=observed,
            table_budget=table_budget,
            unit=ensemble.unit,
        )

    def explain(self, row: Matrix) -> tuple[float, Floats]:
        return super().explain(replace_zeros(row, self._zero_is_missing))

    def explain_averaged(self, row: Matrix) -> tuple[float, Floats]:
        return super().explain_averaged(replace_zeros(row, self._zero_is_missing))

    def compute_margins(self, rows: Matrix, *, native_rounding: bool = False) -> Floats:
        rows = replace_zeros(rows, self._zero_is_missing)
        return super().compute_margins(rows, native_rounding=native_rounding)


def replace_zeros(rows: Matrix, columns: list[int]) -> Matrix:
    """Return one or more `rows` with NaN for each zero in `columns`."""
    if not columns:
        return rows
    rows, values = rows.copy(), rows[..., columns]
    rows[..., columns] = np.where(np.abs(values) <= ZERO_TOLERANCE, np.nan, values)
    return rows
