"""A library-neutral tree ensemble as JSON, which is both a model file and an artifact.

It holds no column or category names. Each family translates its library's split rules into the
one rule here, so that scoring needs no knowledge of the library.
"""

from collections.abc import Mapping
from itertools import chain
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, ValidationError

from finalsay.errors import InvalidModel
from finalsay.schemas.cards import ContributionUnit
from finalsay.scoring.families import limits
from finalsay.scoring.families.limits import require_at_most, require_undamaged
from finalsay.scoring.treeshap.forest import Forest, Indices
from finalsay.stats.arrays import BoolArray, Floats

MAX_THRESHOLD = 1e300
"""Above every feature value, so a split at it separates missing values from all others."""
ZERO_TOLERANCE = float(np.float32(1e-35))
"""LightGBM reads a value of this magnitude or less as zero."""


class Tree(BaseModel):
    """One tree's nodes in breadth-first order: split k has the children 2k + 1 and 2k + 2."""

    model_config = ConfigDict(allow_inf_nan=False)

    column: list[int]
    """The column that each split tests, or -1 for a leaf."""
    value: list[float]
    """A leaf's value, or a split's threshold. A value below it, in float64, goes left."""
    cover: list[float]
    """The training weight that reached each node."""
    missing_goes_left: list[Literal[0, 1]]
    category_sets: dict[int, list[int]] = {}
    """For each categorical split, the sorted codes that go right."""


class TreeEnsemble(BaseModel):
    """A model whose margin is `intercept` plus one leaf value from each tree."""

    model_config = ConfigDict(allow_inf_nan=False)

    finalsay_trees: str
    """The family's tag. It is the first key, by which the format is recognized."""
    unit: ContributionUnit
    intercept: float
    is_categorical: list[bool]
    learned_missing: list[bool]
    """For each column, whether the model has learned where a missing value goes."""
    zero_is_missing: list[int] = []
    """The columns in which zero is a missing value."""
    trees: list[Tree]

    @classmethod
    def parse(cls, file: bytes) -> Self:
        """Parse an untrusted `file`, raising `InvalidModel` if it is malformed or too large."""
        try:
            ensemble = cls.model_validate_json(file)
        except ValidationError:
            raise InvalidModel("The model is damaged: it is incomplete. Save it again.") from None
        ensemble.require_valid()
        return ensemble

    def serialize(self) -> bytes:
        """Return the artifact, raising `InvalidModel` if the model is malformed or too large."""
        self.require_valid()
        return self.model_dump_json(exclude_defaults=True).encode()

    def require_valid(self) -> None:
        """Check everything that the compiled kernels assume, since they check no bounds."""
        column_count = len(self.is_categorical)
        require_undamaged(self.trees and column_count, "it has no trees")
        require_at_most(column_count, limits.MAX_COLUMN_COUNT, "columns")
        limits.require_forest_size([len(tree.column) for tree in self.trees])
        require_undamaged(
            len(self.learned_missing) == column_count
            and all(0 <= column < column_count for column in self.zero_is_missing),
            "it describes more or fewer columns than it has",
        )
        cell_count = sum(
            max(codes, default=0) + 1
            for tree in self.trees
            for codes in tree.category_sets.values()
        )
        require_at_most(
            cell_count, limits.MAX_CATEGORY_CELL_COUNT, "categories over all its splits"
        )
        is_categorical = np.array(self.is_categorical)
        for tree in self.trees:
            _require_valid_tree(tree, is_categorical)

    def build_forest(self) -> Forest:
        """Concatenate the node arrays of every tree."""

        def concatenate(key: str, dtype: type) -> NDArray[Any]:
            return np.fromiter(
                chain.from_iterable(getattr(tree, key) for tree in self.trees), dtype
            )

        return Forest(
            tree_sizes=np.array([len(tree.column) for tree in self.trees]),
            left_child=np.concatenate([list_left_children(tree) for tree in self.trees]),
            column=concatenate("column", np.int64).clip(min=0),
            node_value=concatenate("value", np.float64),
            cover=concatenate("cover", np.float64),
            missing_goes_left=concatenate("missing_goes_left", np.int64),
            category_sets=[tree.category_sets for tree in self.trees],
            is_categorical=np.array(self.is_categorical),
            intercept=self.intercept,
            native_intercept=np.float64(self.intercept),
        )


def list_left_children(tree: Tree) -> Indices:
    """Return the index of each node's left child, or -1 for a leaf."""
    is_split = np.array(tree.column) >= 0
    return np.where(is_split, 2 * np.cumsum(is_split) - 1, -1)


def build_tree(
    *,
    left: Indices,
    right: Indices,
    column: Indices,
    max_left_value: Floats,
    leaf_value: Floats,
    cover: NDArray[Any],
    missing_goes_left: NDArray[Any],
    left_categories: Mapping[int, list[int]],
) -> Tree:
    """Convert a tree from the form that LightGBM and scikit-learn share. Node 0 is the root.

    Args:
        left: Each node's left child, or -1 for a leaf.
        max_left_value: The largest value that goes left at each numeric split.
        left_categories: For each categorical split, the sorted codes that go left.
    """
    # A `Tree` lists the codes that go right, so a categorical split's branches are exchanged.
    is_exchanged = np.zeros(len(left), bool)
    is_exchanged[list(left_categories)] = True
    children = np.column_stack([left, right])
    children[is_exchanged] = children[is_exchanged, ::-1]
    order = _list_breadth_first(children)
    thresholds = np.nextafter(max_left_value, np.inf).clip(-MAX_THRESHOLD, MAX_THRESHOLD)
    return Tree.model_construct(
        column=np.where(left >= 0, column, -1)[order].tolist(),
        value=np.where(left >= 0, thresholds, leaf_value)[order].tolist(),
        cover=cover.astype(float)[order].tolist(),
        missing_goes_left=((missing_goes_left != 0) ^ is_exchanged).astype(int)[order].tolist(),
        category_sets={
            index: left_categories[order.item(index)]
            for index in np.flatnonzero(is_exchanged[order]).tolist()
        },
    )


def _list_breadth_first(children: Indices) -> Indices:
    """Return the node indices in breadth-first order, given each node's pair of `children`."""
    levels, node_count = [], 0
    level = np.zeros(1, np.int64)
    while len(level):
        node_count += len(level)
        is_in_range = level.min() >= 0 and level.max() < len(children)
        require_undamaged(is_in_range and node_count <= len(children), "its nodes form no tree")
        levels.append(level)
        level = children[level[children[level, 0] >= 0]].ravel()
    order = np.concatenate(levels)
    require_undamaged(len(np.unique(order)) == len(children), "its nodes form no tree")
    return order


def _require_valid_tree(tree: Tree, is_categorical: BoolArray) -> None:
    node_count = len(tree.column)
    require_undamaged(
        0 < node_count == len(tree.value) == len(tree.cover) == len(tree.missing_goes_left),
        "a tree is incomplete",
    )
    require_undamaged(
        min(tree.column) >= -1 and max(tree.column) < len(is_categorical),
        "a split uses a column that it lacks",
    )
    column, value, cover = np.array(tree.column), np.array(tree.value), np.array(tree.cover)
    is_split = column >= 0
    splits = np.flatnonzero(is_split)
    require_undamaged(
        node_count == 2 * len(splits) + 1 and (splits <= 2 * np.arange(len(splits))).all(),
        "its nodes form no tree",
    )
    depth, node = 0, node_count - 1
    while node:
        depth, node = depth + 1, splits.item((node - 1) // 2)
    require_at_most(depth, limits.MAX_DEPTH, "levels in a tree", limits.SMALLER_MODEL_HINT)

    require_undamaged(np.isfinite(value).all(), "a leaf or threshold is not a number")
    require_undamaged(
        np.abs(value[~is_split]).max() <= limits.MAX_LEAF_VALUE, "a leaf's value is absurdly large"
    )
    require_undamaged(
        np.isfinite(cover).all()
        and cover.min() >= 0
        and (cover[is_split] > 0).all()
        and np.allclose(cover[1::2] + cover[2::2], cover[is_split], rtol=0.01, atol=0),
        "its nodes' row counts, which factors need, do not add up",
    )
    require_undamaged(
        tree.category_sets.keys() == set(splits[is_categorical[column[splits]]].tolist()),
        "a column is split both as a number and as a category",
    )
    for codes in filter(None, tree.category_sets.values()):
        require_undamaged(min(codes) >= 0, "a category code is negative")
        require_at_most(max(codes) + 1, limits.MAX_CATEGORY_COUNT, "categories in a column")


def decode_bitset(words: NDArray[Any]) -> list[int]:
    """Return the indices of the set bits in a sequence of 32-bit `words`."""
    bits = np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little")
    return np.flatnonzero(bits).tolist()
