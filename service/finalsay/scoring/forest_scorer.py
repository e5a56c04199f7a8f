"""The scorer of every tree-ensemble family. It needs neither the family's library nor shap."""

import numpy as np

from finalsay.schemas.cards import ContributionUnit
from finalsay.scoring.base_scorer import BaseScorer, ModelStructure
from finalsay.scoring.blanks import ObservedValues
from finalsay.scoring.encoding import Matrix
from finalsay.scoring.layout import Layout
from finalsay.scoring.treeshap.forest import Forest
from finalsay.scoring.treeshap.tables import MEMORY_BUDGET, TableExplainer, plan_tables
from finalsay.scoring.treeshap.traversal import TraversalExplainer
from finalsay.stats.arrays import BoolArray, Floats


class ForestScorer(BaseScorer):
    """Scores a `Forest` and explains it with exact TreeSHAP.

    Args:
        learned_missing: For each column, whether the trees show that it had missing values in
            training. The evidence depends on the training algorithm, so the family supplies it.
        table_budget: The memory limit for lookup tables in bytes; None is `MEMORY_BUDGET`. A
            forest that needs more is explained by traversal, which takes milliseconds.
    """

    def __init__(
        self,
        forest: Forest,
        layout: Layout,
        *,
        learned_missing: BoolArray,
        observed: ObservedValues,
        table_budget: int | None = None,
        unit: ContributionUnit = "log_odds",
    ) -> None:
        super().__init__(layout, _describe_structure(forest, learned_missing), observed, unit)
        self.forest = forest
        feature_indices = self.encoder.feature_indices
        budget_bytes = MEMORY_BUDGET if table_budget is None else table_budget
        plan = plan_tables(forest, feature_indices, budget_bytes)
        self.explainer = "tables" if plan else "shap"
        self._traversal = TraversalExplainer(forest, feature_indices)
        self._fastest = TableExplainer(forest, feature_indices, plan) if plan else self._traversal
        self._warm_up()

    def explain(self, row: Matrix) -> tuple[float, Floats]:
        return self._fastest.explain(row)

    def explain_averaged(self, row: Matrix) -> tuple[float, Floats]:
        return self._traversal.explain(row)

    def compute_margins(self, rows: Matrix, *, native_rounding: bool = False) -> Floats:
        if native_rounding:
            return self.forest.compute_averaged_margins(rows, native_rounding=True)
        return self.forest.compute_margins(rows)


def _describe_structure(forest: Forest, learned_missing: BoolArray) -> ModelStructure:
    """Summarize the splits of `forest` in family-neutral terms."""
    split_columns = forest.column[forest.is_split]
    category_counts: dict[int, int] = {}
    for node, codes in forest.category_sets.items():
        column = forest.column.item(node)
        category_counts[column] = max(category_counts.get(column, 0), max(codes, default=-1) + 1)
    return ModelStructure(
        is_used=np.bincount(split_columns, minlength=forest.column_count) > 0,
        learned_missing=learned_missing,
        split_columns=split_columns,
        split_thresholds=forest.node_value[forest.is_split],
        category_counts=category_counts,
        tree_count=len(forest.roots),
        max_depth=int(forest.depth.max()),
        explanation_cost=int((forest.depth[~forest.is_split] ** 2).sum()),
    )
