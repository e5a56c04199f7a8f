"""The stored form of an XGBoost model: JSON that is rebuilt from validated values.

In an artifact every node is reachable, follows its parent and holds finite numbers, so code that
reads one needs no validation.
"""

from typing import Any

import numpy as np
import orjson

from finalsay.errors import InvalidModel
from finalsay.scoring.families.base import CALLER_ADVICE_HINT
from finalsay.scoring.families.limits import (
    MAX_CATEGORY_CELL_COUNT,
    MAX_CATEGORY_COUNT,
    MAX_COLUMN_COUNT,
    MAX_DEPTH,
    MAX_LEAF_VALUE,
    require_at_most,
    require_forest_size,
    require_undamaged,
)

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_NO_PARENT = 2**31 - 1


def build_artifact(document: dict[str, Any], *, all_rounds: bool = False) -> bytes:
    """Validate a model's JSON `document`, as XGBoost saved it, and return its artifact.

    The trees are truncated at the model's best iteration unless `all_rounds` is true.

    Raises:
        InvalidModel: If the model is malformed, too large or not a binary classifier.
    """
    learner = document["learner"]
    _require_binary_trees(learner)
    parameters = learner["learner_model_param"]
    column_count = int(parameters["num_feature"])
    require_at_most(column_count, MAX_COLUMN_COUNT, "columns")
    names = learner["feature_names"]
    require_undamaged(len(names) in (0, column_count), "it names more or fewer columns than it has")
    require_undamaged(0 < read_base_probability(learner) < 1, "its base score is not a probability")

    source_trees = learner["gradient_booster"]["model"]["trees"]
    if not all_rounds and (rounds := read_best_rounds(learner)):
        source_trees = source_trees[
            : learner["gradient_booster"]["model"]["iteration_indptr"][rounds[0]]
        ]
    require_undamaged(len(source_trees) > 0 and column_count > 0, "it has no trees")
    require_forest_size([len(tree["left_children"]) for tree in source_trees])
    trees = [_rewrite_tree(tree, index, column_count) for index, tree in enumerate(source_trees)]
    types = _infer_column_types(
        trees, learner["feature_types"] or ["q"] * column_count, column_count
    )
    model = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(len(trees) + 1)),
        "tree_info": [0] * len(trees),
        "trees": trees,
    }
    validated_learner = {
        "attributes": {},
        "feature_names": names,
        "feature_types": types,
        "gradient_booster": {"model": model, "name": "gbtree"},
        "learner_model_param": {
            "base_score": f"[{read_base_probability(learner):.9E}]",
            "boost_from_average": "0",
            "num_class": "0",
            "num_feature": str(column_count),
            "num_target": "1",
        },
        "objective": {"name": "binary:logistic", "reg_loss_param": {"scale_pos_weight": "1"}},
    }
    return orjson.dumps({"learner": validated_learner, "version": [3, 2, 0]})


def read_best_rounds(learner: dict[str, Any]) -> tuple[int, int] | None:
    """Return the round counts up to the best iteration and in total, or None if they are equal."""
    best_iteration = learner["attributes"].get("best_iteration")
    if best_iteration is None:
        return None
    round_count = len(learner["gradient_booster"]["model"]["iteration_indptr"]) - 1
    require_undamaged(
        best_iteration.isdecimal() and int(best_iteration) < round_count,
        "its best iteration does not exist",
    )
    return (int(best_iteration) + 1, round_count) if int(best_iteration) + 1 < round_count else None


def strip_column_names(artifact: bytes) -> bytes:
    """Remove the column names, because a one-hot column's name can reveal a rare category."""
    document = orjson.loads(artifact)
    document["learner"]["feature_names"] = []
    return orjson.dumps(document)


def read_base_probability(learner: dict[str, Any]) -> float:
    """Return the model's `base_score` at the float32 precision that XGBoost uses."""
    return float(np.float32(learner["learner_model_param"]["base_score"].strip("[]")))


def read_category_sets(tree: dict[str, Any]) -> dict[int, list[int]]:
    """Map each categorical split's node index to the codes that go right."""
    spans = zip(tree["categories_segments"], tree["categories_sizes"], strict=True)
    return {
        node: tree["categories"][start : start + size]
        for node, (start, size) in zip(tree["categories_nodes"], spans, strict=True)
    }


def require_logistic_objective(objective: str) -> None:
    """Raise `InvalidModel` unless `objective` gives the probability of one binary outcome."""
    if objective.startswith("multi:"):
        raise InvalidModel(f"The model predicts several classes. {CALLER_ADVICE_HINT}")
    if objective not in ("binary:logistic", "reg:logistic"):
        raise InvalidModel(
            f"The model's objective is {objective}. Train with binary:logistic or reg:logistic. "
            f"{CALLER_ADVICE_HINT}"
        )


def _require_binary_trees(learner: dict[str, Any]) -> None:
    """Raise `InvalidModel` unless the model is a single-output logistic `gbtree`."""
    require_logistic_objective(learner["objective"]["name"])
    booster = learner["gradient_booster"]
    if booster["name"] != "gbtree" or booster.get(
        "weight_drop", booster["model"].get("weight_drop")
    ):
        raise InvalidModel(
            "The model is linear or uses dropout. Train with booster='gbtree'. "
            f"{CALLER_ADVICE_HINT}"
        )
    parameters = learner["learner_model_param"]
    if int(parameters["num_target"]) > 1 or int(parameters["num_class"]) > 1:
        raise InvalidModel(
            f"The model predicts several outcomes. Train it on one. {CALLER_ADVICE_HINT}"
        )


def _list_reachable_nodes(tree: dict[str, Any]) -> tuple[list[int], list[int]]:
    """Return the reachable nodes in breadth-first order, and each one's parent in that order.

    Pruning leaves unreachable nodes in XGBoost's arrays.
    """
    left, right = tree["left_children"], tree["right_children"]
    nodes, parents, depths = [0], [_NO_PARENT], {0: 0}
    for new_index, node in enumerate(nodes):
        if left[node] == -1:
            continue
        require_undamaged(right[node] == left[node] + 1, "a split's children are not neighbours")
        for child in (left[node], right[node]):
            require_undamaged(
                0 < child < len(left) and child not in depths, "its nodes form no tree"
            )
            depths[child] = depths[node] + 1
            nodes.append(child)
            parents.append(new_index)
    require_at_most(depths[nodes[-1]], MAX_DEPTH, "levels in a tree")
    return nodes, parents


def _rewrite_tree(tree: dict[str, Any], index: int, column_count: int) -> dict[str, Any]:
    """Validate one tree and renumber its reachable nodes in breadth-first order."""
    nodes, parents = _list_reachable_nodes(tree)

    def select_reachable(key: str) -> Any:
        return np.array(tree[key])[nodes]

    is_split = select_reachable("left_children") != -1
    is_categorical = is_split & (select_reachable("split_type") == 1)
    codes_by_node = read_category_sets(tree)
    split_codes = [
        sorted(set(codes_by_node.get(nodes[node], []))) for node in np.flatnonzero(is_categorical)
    ]
    for codes in split_codes:
        require_undamaged(bool(codes) and codes[0] >= 0, "a categorical split has no categories")
        require_at_most(codes[-1] + 1, MAX_CATEGORY_COUNT, "categories in a column")
    sizes = np.array([len(codes) for codes in split_codes], dtype=int)

    # One field holds a split's threshold or a leaf's value.
    node_values = np.where(is_categorical, 0.0, select_reachable("split_conditions"))
    require_undamaged(not np.isnan(node_values).any(), "a leaf or threshold is not a number")
    require_undamaged(
        np.abs(node_values[~is_split]).max() <= MAX_LEAF_VALUE, "a leaf's value is absurdly large"
    )
    node_values = node_values.clip(-_FLOAT32_MAX, _FLOAT32_MAX)
    split_columns = np.where(is_split, select_reachable("split_indices"), 0)
    require_undamaged(
        split_columns.min() >= 0 and split_columns.max() < column_count,
        "a split uses a column that it lacks",
    )

    cover = select_reachable("sum_hessian").astype(float)
    is_valid_cover = np.isfinite(cover).all() and cover.min() >= 0 and (cover[is_split] > 0).all()
    require_undamaged(
        is_valid_cover
        and np.allclose(cover[1::2] + cover[2::2], cover[is_split], rtol=0.01, atol=0),
        "its nodes' weights (sum_hessian), which factors need, do not add up",
    )
    left = np.where(is_split, 2 * np.cumsum(is_split) - 1, -1)
    return {
        "base_weights": np.where(is_split, 0.0, node_values).tolist(),
        "categories": [code for codes in split_codes for code in codes],
        "categories_nodes": np.flatnonzero(is_categorical).tolist(),
        "categories_segments": (np.cumsum(sizes) - sizes).tolist(),
        "categories_sizes": sizes.tolist(),
        "default_left": (select_reachable("default_left") != 0).astype(int).tolist(),
        "id": index,
        "left_children": left.tolist(),
        "loss_changes": [0.0] * len(nodes),
        "parents": parents,
        "right_children": (left + is_split).tolist(),
        "split_conditions": node_values.tolist(),
        "split_indices": split_columns.tolist(),
        "split_type": is_categorical.astype(int).tolist(),
        "sum_hessian": cover.tolist(),
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(column_count),
            "num_nodes": str(len(nodes)),
            "size_leaf_vector": "1",
        },
    }


def _infer_column_types(
    trees: list[dict[str, Any]], declared: list[str], column_count: int
) -> list[str]:
    """Return XGBoost's type for each column: "c" if categorical, otherwise "q"."""
    require_undamaged(
        len(declared) == column_count, "it gives types for more or fewer columns than it has"
    )
    categorical = {index for index, column_type in enumerate(declared) if column_type == "c"}
    cell_count = 0
    for tree in trees:
        for node, codes in read_category_sets(tree).items():
            categorical.add(tree["split_indices"][node])
            cell_count += codes[-1] + 1
    require_at_most(cell_count, MAX_CATEGORY_CELL_COUNT, "categories over all its splits")
    return ["c" if index in categorical else "q" for index in range(column_count)]
