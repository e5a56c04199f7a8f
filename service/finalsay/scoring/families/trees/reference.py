"""Explain a `TreeEnsemble` with the shap package, independently of the compiled kernels."""

from typing import Any

import numpy as np
import shap

from finalsay.scoring.encoding import Matrix
from finalsay.scoring.families.trees.artifact import Tree, TreeEnsemble, list_left_children
from finalsay.scoring.families.trees.scorer import replace_zeros
from finalsay.stats.arrays import Floats

_MIN_COVER = 1e-12
"""The shap package divides by each node's cover."""


def explain_with_shap(artifact: bytes, rows: Matrix) -> tuple[Floats, Floats, float]:
    """Return each row's margin, each row's contributions by column, and the base margin."""
    ensemble = TreeEnsemble.model_validate_json(artifact)
    explainer = shap.TreeExplainer(
        {
            "trees": [_convert_tree(tree) for tree in ensemble.trees],
            "base_offset": ensemble.intercept,
            "input_dtype": np.float64,
            "internal_dtype": np.float64,
        },
        feature_perturbation="tree_path_dependent",
    )
    categorical_splits = [
        (tree_index, node, tree.column[node], set(codes))
        for tree_index, tree in enumerate(ensemble.trees)
        for node, codes in tree.category_sets.items()
    ]
    margins, contributions = [], []
    for row in replace_zeros(rows, ensemble.zero_is_missing):
        # A negative category code is a missing value.
        row = np.where(np.array(ensemble.is_categorical) & (row < 0), np.nan, row)
        # The package cannot express a large category set, so force each such split's branch.
        for tree_index, node, column, codes in categorical_splits:
            goes_right = row.item(column) in codes
            explainer.model.thresholds[tree_index, node] = -np.inf if goes_right else np.inf
        margins.append(explainer.model.predict(row[None]).item())
        contributions.append(explainer.shap_values(row[None], check_additivity=False).ravel())
    return np.array(margins), np.array(contributions), float(np.ravel(explainer.expected_value)[0])


def _convert_tree(tree: Tree) -> dict[str, Any]:
    """Convert `tree` to the package's dictionary form, in which a threshold itself goes left."""
    left = list_left_children(tree)
    right = np.where(left >= 0, left + 1, -1)
    return {
        "children_left": left,
        "children_right": right,
        "children_default": np.where(tree.missing_goes_left, left, right),
        "features": np.array(tree.column),
        "thresholds": np.nextafter(tree.value, -np.inf),
        "values": np.where(left >= 0, 0.0, tree.value)[:, None],
        "node_sample_weight": np.maximum(tree.cover, _MIN_COVER),
    }
