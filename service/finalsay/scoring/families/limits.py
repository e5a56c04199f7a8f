"""The size limits that every model family enforces, and the errors that they share."""

from collections.abc import Sequence

from finalsay.errors import InvalidModel
from finalsay.scoring.families.base import CALLER_ADVICE_HINT

MAX_TREE_COUNT = 20_000
MAX_NODE_COUNT = 1_000_000
MAX_PADDED_NODE_COUNT = 5_000_000
MAX_COLUMN_COUNT = 20_000
MAX_CATEGORY_COUNT = 10_000
MAX_CATEGORY_CELL_COUNT = 50_000_000
MAX_DEPTH = 100
MAX_LEAF_VALUE = 1e4
SMALLER_MODEL_HINT = "Train it with fewer or shallower trees, or with more rows in each leaf."


def require_at_most(count: int, limit: int, noun: str, hint: str = "") -> None:
    """Raise `InvalidModel`, ending with `hint`, if `count` exceeds `limit`."""
    if count > limit:
        raise InvalidModel(
            f"The model has {count:,} {noun}; the limit is {limit:,}. {hint}".strip()
        )


def require_forest_size(tree_sizes: Sequence[int]) -> None:
    """Raise `InvalidModel` if trees with these node counts exceed a limit."""
    require_at_most(len(tree_sizes), MAX_TREE_COUNT, "trees", SMALLER_MODEL_HINT)
    require_at_most(sum(tree_sizes), MAX_NODE_COUNT, "nodes", SMALLER_MODEL_HINT)
    # The shap package pads every tree to the size of the largest.
    padded_count = len(tree_sizes) * max(tree_sizes, default=0)
    require_at_most(padded_count, MAX_PADDED_NODE_COUNT, "trees × nodes in its largest")


def require_two_classes(class_count: int) -> None:
    """Raise `InvalidModel` unless a classifier has exactly two classes."""
    if class_count > 2:
        raise InvalidModel(f"The model predicts several classes. {CALLER_ADVICE_HINT}")
    if class_count < 2:
        raise InvalidModel("The model was fitted to one class. Fit it to both outcomes.")


def require_undamaged(condition: object, defect: str) -> None:
    """Raise `InvalidModel`, naming `defect`, unless `condition` is true."""
    if not condition:
        raise InvalidModel(f"The model is damaged: {defect}. Save it again.")
