"""Convert an XGBoost artifact to a `Forest`, and infer what its trees learned about blanks."""

import math
from itertools import chain
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from finalsay.scoring.families.xgboost.artifact import read_base_probability, read_category_sets
from finalsay.scoring.treeshap.forest import Forest
from finalsay.stats.arrays import BoolArray


def read_forest(artifact: bytes) -> Forest:
    """Concatenate the node arrays of every tree in `artifact`."""
    learner = orjson.loads(artifact)["learner"]
    trees = learner["gradient_booster"]["model"]["trees"]

    def concatenate(key: str, dtype: type) -> NDArray[Any]:
        return np.fromiter(chain.from_iterable(tree[key] for tree in trees), dtype)

    prior = read_base_probability(learner)
    return Forest(
        tree_sizes=np.array([len(tree["parents"]) for tree in trees]),
        left_child=concatenate("left_children", np.int64),
        column=concatenate("split_indices", np.int64),
        node_value=concatenate("split_conditions", np.float32),
        cover=concatenate("sum_hessian", np.float32).astype(np.float64),
        missing_goes_left=concatenate("default_left", np.int64),
        category_sets=[read_category_sets(tree) for tree in trees],
        is_categorical=np.array(learner["feature_types"]) == "c",
        intercept=math.log(prior / (1 - prior)),
        native_intercept=np.float32(-math.log(np.float32(1) / np.float32(prior) - np.float32(1))),
    )


def find_learned_missing(forest: Forest) -> BoolArray:
    """Return, for each column, whether its splits show that it had missing values in training.

    If a column had none, the `hist` and `approx` tree methods send a missing number right at
    every split and a missing category left. The `exact` method sends a missing number left.
    """
    split_columns = forest.column[forest.is_split]
    split_counts = np.bincount(split_columns, minlength=forest.column_count)
    left_counts = np.bincount(
        split_columns, forest.missing_goes_left[forest.is_split], forest.column_count
    )
    is_numeric = ~forest.is_categorical
    is_used_number = is_numeric & (split_counts > 0)
    always_left = is_used_number & (left_counts == split_counts)
    always_right = is_used_number & (left_counts == 0)
    is_exact_method = is_numeric.all() and not always_right.any() and always_left.sum() > 1
    defaults_right = is_numeric & (not is_exact_method)
    learned = np.where(defaults_right, left_counts > 0, left_counts < split_counts)
    learned[split_columns[_is_missing_only_split(forest.node_value[forest.is_split])]] = True
    return learned


def _is_missing_only_split(thresholds: NDArray[Any]) -> BoolArray:
    """Detect splits that separate missing values from all others.

    Such a split sends missing values right, like the default. Its threshold is twice the column's
    maximum plus 0.00001, which is recognizable if that maximum is an integer.
    """
    even_integers = (thresholds / 2).round() * 2
    is_offset = thresholds == even_integers + np.float32(1e-5)
    return np.asarray((thresholds != even_integers) & is_offset)
