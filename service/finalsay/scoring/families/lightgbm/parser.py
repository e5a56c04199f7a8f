"""Parse the text that LightGBM's `save_model` writes."""

import json
import re
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from finalsay.errors import InvalidModel
from finalsay.program.section import normalize_code
from finalsay.scoring.families.base import CALLER_ADVICE_HINT, UploadedModel
from finalsay.scoring.families.limits import (
    MAX_COLUMN_COUNT,
    require_at_most,
    require_forest_size,
    require_two_classes,
    require_undamaged,
)
from finalsay.scoring.families.trees.artifact import (
    ZERO_TOLERANCE,
    Tree,
    TreeEnsemble,
    build_tree,
    decode_bitset,
)
from finalsay.stats.arrays import BoolArray, Floats

type Fields = dict[str, str]

_CATEGORICAL_BIT = 1
_DEFAULT_LEFT_BIT = 2


class MissingType(IntEnum):
    """What a numeric split sends down its default branch: bits 2 and 3 of its `decision_type`."""

    NONE = 0
    """Nothing. NaN is compared as zero."""
    ZERO = 1
    """Zero and NaN."""
    NAN = 2


@dataclass(frozen=True)
class _ParsedTree:
    tree: Tree
    split_columns: NDArray[np.int64]
    decision_types: NDArray[np.int64]


def parse_model_text(file: bytes, family_tag: str) -> UploadedModel:
    """Build the artifact and column descriptions of a LightGBM text `file`.

    Raises:
        InvalidModel: If the model is damaged, too large or of an unsupported kind.
    """
    try:
        return _parse_model(file.decode().replace("\r\n", "\n"), family_tag)
    except KeyError, IndexError, ValueError, TypeError, OverflowError:
        raise InvalidModel(
            "The model is damaged: a field is missing or malformed. Save it again."
        ) from None


def _parse_model(text: str, family_tag: str) -> UploadedModel:
    body, end_marker, trailer = text.partition("\nend of trees\n")
    header, *sources = map(_parse_fields, re.split(r"\nTree=\d+\n", body))
    require_two_classes(max(int(header.get("num_class", 1)), 2))
    require_undamaged(end_marker and sources, "it is cut short, or has no trees")
    leaf_scale = _read_sigmoid_scale(header) / (len(sources) if "average_output" in header else 1)
    require_forest_size([2 * int(source["num_leaves"]) - 1 for source in sources])
    if "tree_sizes" in header:
        require_undamaged(len(header["tree_sizes"].split()) == len(sources), "a tree is missing")
    names = header["feature_names"].split(" ")
    require_at_most(len(names), MAX_COLUMN_COUNT, "columns")
    require_undamaged(
        len(names) == int(header["max_feature_idx"]) + 1,
        "it names more or fewer columns than it has",
    )

    parsed_trees = [_parse_tree(source, leaf_scale) for source in sources]
    columns = np.concatenate([parsed.split_columns for parsed in parsed_trees])
    decision_types = np.concatenate([parsed.decision_types for parsed in parsed_trees])

    def mark_columns(is_selected_split: BoolArray) -> BoolArray:
        return np.isin(np.arange(len(names)), columns[is_selected_split])

    is_categorical = mark_columns(decision_types & _CATEGORICAL_BIT != 0)
    is_categorical[_list_declared_categorical(trailer)] = True
    zero_is_missing = mark_columns(decision_types >> 2 == MissingType.ZERO) & ~is_categorical
    nan_is_missing = mark_columns(decision_types >> 2 == MissingType.NAN)
    if (zero_is_missing & nan_is_missing).any():
        raise InvalidModel(
            f"The model was trained both with and without zero_as_missing. {CALLER_ADVICE_HINT}"
        )
    ensemble = TreeEnsemble(
        finalsay_trees=family_tag,
        unit="log_odds",
        intercept=0,
        is_categorical=is_categorical.tolist(),
        learned_missing=(zero_is_missing | nan_is_missing).tolist(),
        zero_is_missing=np.flatnonzero(zero_is_missing).tolist(),
        trees=[parsed.tree for parsed in parsed_trees],
    )
    has_names = names != [f"Column_{index}" for index in range(len(names))]
    return UploadedModel(
        family=family_tag,
        artifact=ensemble.serialize(),
        column_names=names if has_names else [],
        is_categorical=ensemble.is_categorical,
        categories=_read_categories(trailer, is_categorical),
    )


def _parse_fields(block: str) -> Fields:
    """Parse lines of the form key=value. A line without a value maps to the empty string."""
    return dict(line.partition("=")[::2] for line in block.split("\n"))


def _read_sigmoid_scale(header: Fields) -> float:
    """Return the factor that converts the model's raw score to log-odds."""
    objective, *options = header.get("objective", "custom").split(" ")
    if objective not in ("binary", "cross_entropy"):
        raise InvalidModel(
            f"The model's objective is {objective[:60]}. Train with binary or cross_entropy. "
            f"{CALLER_ADVICE_HINT}"
        )
    scale = float(dict(option.partition(":")[::2] for option in options).get("sigmoid", 1))
    require_undamaged(scale > 0, "its sigmoid parameter is not positive")
    return scale


def _parse_tree(fields: Fields, leaf_scale: float) -> _ParsedTree:
    """Convert one tree, numbering its splits first and then its leaves."""
    if fields.get("is_linear", "0") != "0":
        raise InvalidModel(
            f"The model has linear trees. Train with linear_tree=False. {CALLER_ADVICE_HINT}"
        )
    leaf_count = int(fields["num_leaves"])
    split_count = leaf_count - 1

    def read_array(key: str, dtype: type, length: int = split_count) -> NDArray[Any]:
        values: NDArray[Any] = np.array(fields[key].split() if length else [], dtype)
        require_undamaged(len(values) == length, f"a tree's {key} is incomplete")
        return values

    def pad_leaves(values: NDArray[Any], fill: int = 0) -> NDArray[Any]:
        return np.append(values, np.full(leaf_count, fill, values.dtype))

    columns, thresholds = read_array("split_feature", np.int64), read_array("threshold", float)
    decision_types = read_array("decision_type", np.int64)
    require_undamaged((columns >= 0).all(), "a split uses a column that it lacks")
    # A negative child is the bitwise complement of a leaf's index.
    left, right = (
        np.where(children >= 0, children, split_count + ~children)
        for children in (read_array(key, np.int64) for key in ("left_child", "right_child"))
    )
    is_categorical = decision_types & _CATEGORICAL_BIT != 0
    missing_goes_left = ~is_categorical & np.where(
        decision_types >> 2 == MissingType.NONE,
        _widen_for_zero(thresholds) >= 0,
        decision_types & _DEFAULT_LEFT_BIT != 0,
    )
    leaf_values = leaf_scale * read_array("leaf_value", float, leaf_count)
    # A tree without splits may have no row count.
    leaf_cover = read_array("leaf_count", float, leaf_count) if split_count else np.ones(1)
    tree = build_tree(
        left=pad_leaves(left, -1),
        right=pad_leaves(right, -1),
        column=pad_leaves(columns),
        max_left_value=pad_leaves(_widen_for_zero(thresholds)),
        leaf_value=np.append(np.zeros(split_count), leaf_values),
        cover=np.append(read_array("internal_count", float), leaf_cover),
        missing_goes_left=pad_leaves(missing_goes_left),
        left_categories=_read_category_sets(fields, thresholds, is_categorical),
    )
    return _ParsedTree(tree, columns, decision_types)


def _widen_for_zero(thresholds: Floats) -> Floats:
    """Move thresholds so that every value that LightGBM reads as zero goes the way of zero."""
    edges = np.where(thresholds >= 0, ZERO_TOLERANCE, np.nextafter(-ZERO_TOLERANCE, -np.inf))
    return np.where(np.abs(thresholds) <= ZERO_TOLERANCE, edges, thresholds)


def _read_category_sets(
    fields: Fields, thresholds: Floats, is_categorical: BoolArray
) -> dict[int, list[int]]:
    """Map each categorical split to the codes that go left. Its threshold indexes a bitset."""
    if not is_categorical.any():
        return {}
    boundaries = np.array(fields["cat_boundaries"].split(), np.int64)
    words = np.array(fields["cat_threshold"].split(), np.uint32)
    require_undamaged(
        len(boundaries) == int(fields["num_cat"]) + 1,
        "a tree's cat_boundaries do not match its num_cat",
    )
    require_undamaged(boundaries[-1] == len(words), "a tree's cat_threshold is incomplete")
    bitsets = np.split(words, boundaries[1:-1])
    return {
        split: decode_bitset(bitsets[int(thresholds[split])])
        for split in np.flatnonzero(is_categorical).tolist()
    }


def _list_declared_categorical(trailer: str) -> list[int]:
    """Return the columns that were declared categorical, including any that no split uses."""
    match = re.search(r"^\[categorical_feature: ([0-9,]+)\]$", trailer, re.MULTILINE)
    return [int(index) for index in match[1].split(",")] if match else []


def _read_categories(trailer: str, is_categorical: BoolArray) -> list[list[str]]:
    """Return each column's category names, where the file shows which column they belong to.

    The file lists the categories of each pandas category column in order, without naming it.
    """
    categories: list[list[str]] = [[] for _ in is_categorical]
    match = re.search(r"^pandas_categorical:(.*)$", trailer, re.MULTILINE)
    value_lists = (match and json.loads(match[1])) or []
    if len(value_lists) == is_categorical.sum():
        for column, values in zip(np.flatnonzero(is_categorical), value_lists, strict=True):
            categories[column] = [str(normalize_code(value)) for value in values]
    return categories
