"""Convert scikit-learn's fitted tree ensembles. This runs in the owner's process."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)

from finalsay.errors import InvalidModel
from finalsay.scoring.families.base import CALLER_ADVICE_HINT, ExportedEstimator
from finalsay.scoring.families.limits import require_forest_size, require_two_classes
from finalsay.scoring.families.trees.artifact import Tree, TreeEnsemble, build_tree, decode_bitset
from finalsay.scoring.treeshap.forest import Indices
from finalsay.stats.arrays import Floats

FOREST_TYPES = (RandomForestClassifier, ExtraTreesClassifier)
BOOSTING_TYPES = (HistGradientBoostingClassifier,)


def export_forest(estimator: Any, family_tag: str) -> ExportedEstimator:
    """Export a random forest or extra trees, whose probability is the mean over its trees."""
    if estimator.n_outputs_ > 1:
        raise InvalidModel(
            f"The model predicts several outcomes. Train it on one. {CALLER_ADVICE_HINT}"
        )
    require_two_classes(len(estimator.classes_))
    sources = [member.tree_ for member in estimator.estimators_]
    require_forest_size([source.node_count for source in sources])
    trees, learned_missing = [], np.zeros(estimator.n_features_in_, bool)
    for source in sources:
        left, right, class_weights = source.children_left, source.children_right, source.value[:, 0]
        trees.append(
            build_tree(
                left=left,
                right=right,
                column=source.feature,
                max_left_value=_widen_for_float32(source.threshold),
                leaf_value=class_weights[:, 1] / class_weights.sum(axis=1) / len(sources),
                cover=source.weighted_n_node_samples,
                missing_goes_left=source.missing_go_to_left,
                left_categories={},
            )
        )
        learned_splits = _find_learned_splits(
            left, right, source.n_node_samples, source.missing_go_to_left, source.threshold
        )
        learned_missing[source.feature[learned_splits]] = True
    ensemble = TreeEnsemble(
        finalsay_trees=family_tag,
        unit="probability",
        intercept=0,
        is_categorical=[False] * estimator.n_features_in_,
        learned_missing=learned_missing.tolist(),
        trees=trees,
    )
    return ExportedEstimator(ensemble.serialize())


def export_boosting(estimator: Any, family_tag: str) -> ExportedEstimator:
    """Export a `HistGradientBoostingClassifier`, which has no public view of its trees."""
    require_two_classes(len(estimator.classes_))
    if estimator.loss != "log_loss":
        raise InvalidModel(
            f"The model has a custom loss. Train with log_loss. {CALLER_ADVICE_HINT}"
        )
    is_categorical = np.zeros(estimator.n_features_in_, bool)
    category_values = {}
    if estimator.is_categorical_ is not None:
        is_categorical = estimator.is_categorical_
        encoder = estimator._preprocessor.named_transformers_["encoder"]
        category_values = {
            column: [value for value in values.tolist() if value is None or not pd.isna(value)]
            for column, values in zip(
                np.flatnonzero(is_categorical).tolist(), encoder.categories_, strict=True
            )
        }
    # The estimator moves its categorical columns to the front.
    input_columns = np.argsort(~is_categorical, kind="stable")
    predictors = [predictor for (predictor,) in estimator._predictors]
    require_forest_size([len(predictor.nodes) for predictor in predictors])
    trees, learned_missing = [], np.zeros(len(is_categorical), bool)
    for predictor in predictors:
        tree, learned_columns = _convert_predictor(predictor, input_columns)
        trees.append(tree)
        learned_missing[learned_columns] = True
    ensemble = TreeEnsemble(
        finalsay_trees=family_tag,
        unit="log_odds",
        intercept=estimator._baseline_prediction.item(),
        is_categorical=is_categorical.tolist(),
        learned_missing=learned_missing.tolist(),
        trees=trees,
    )
    return ExportedEstimator(ensemble.serialize(), category_values.keys(), category_values)


def _convert_predictor(predictor: Any, input_columns: Indices) -> tuple[Tree, Indices]:
    """Return one boosted tree, and the columns in which it learned from missing values."""
    nodes = predictor.nodes
    is_split, column = nodes["is_leaf"] == 0, input_columns[nodes["feature_idx"]]
    left, right = (np.where(is_split, nodes[key].astype(np.int64), -1) for key in ("left", "right"))
    tree = build_tree(
        left=left,
        right=right,
        column=column,
        max_left_value=nodes["num_threshold"],
        leaf_value=nodes["value"],
        cover=nodes["count"],
        missing_goes_left=nodes["missing_go_to_left"],
        left_categories={
            node: decode_bitset(predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]])
            for node in np.flatnonzero(is_split & (nodes["is_categorical"] != 0)).tolist()
        },
    )
    learned_splits = _find_learned_splits(
        left, right, nodes["count"], nodes["missing_go_to_left"], nodes["num_threshold"]
    )
    return tree, column[learned_splits]


def _find_learned_splits(
    left: Indices,
    right: Indices,
    row_counts: NDArray[Any],
    missing_goes_left: NDArray[Any],
    thresholds: Floats,
) -> Indices:
    """Return the splits that show that their column had missing values in training.

    Without any, scikit-learn sends a missing value to the child with more rows. An infinite
    threshold separates missing values from all others.
    """
    is_default = (missing_goes_left != 0) == (row_counts[left] > row_counts[right])
    return np.flatnonzero((left >= 0) & (~is_default | np.isinf(thresholds)))


def _widen_for_float32(thresholds: Floats) -> Floats:
    """Return the largest float64 that is at most each threshold once it is cast to float32."""
    nearest = thresholds.astype(np.float32)
    below = np.where(nearest > thresholds, np.nextafter(nearest, np.float32("-inf")), nearest)
    midpoint = (below.astype(np.float64) + np.nextafter(below, np.float32("inf"))) / 2
    rounds_down = midpoint.astype(np.float32) == below
    return np.where(rounds_down, midpoint, np.nextafter(midpoint, -np.inf))
