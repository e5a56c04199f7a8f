"""The family-neutral representation of a tree ensemble: flat node arrays, and their traversal.

Every split is reduced to one comparison: go left if `operand < threshold`. A row's
operands are its columns twice (with missing values as NaN, which goes right, and then as -inf,
which goes left), followed by one operand for each categorical split. A column that is +inf takes
both branches.
"""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from finalsay.scoring.encoding import Matrix
from finalsay.scoring.treeshap import kernels
from finalsay.stats.arrays import BoolArray, Floats

type Indices = NDArray[np.int64]


class Forest:
    """An ensemble whose margin is `intercept` plus one leaf value from each tree.

    The node arrays are concatenated tree by tree. Within a tree the root comes first, each node
    follows its parent, and a right child directly follows its left sibling.

    Args:
        tree_sizes: The node count of each tree.
        left_child: Each node's left child as an index within its tree, or -1 for a leaf.
        column: The column that each split tests.
        node_value: Each split's threshold, or each leaf's value. The forest takes ownership.
            Rows must have the same dtype.
        cover: The training weight that reached each node.
        missing_goes_left: 1 for each split that sends a missing value left, otherwise 0.
        category_sets: For each tree, the sorted codes that go right at each categorical split.
        is_categorical: For each column, whether it holds category codes.
        native_intercept: `intercept` as the family's library computes it. Its dtype is the
            precision in which that library adds up the trees.
    """

    def __init__(
        self,
        *,
        tree_sizes: Indices,
        left_child: Indices,
        column: Indices,
        node_value: Matrix,
        cover: Floats,
        missing_goes_left: Indices,
        category_sets: Sequence[Mapping[int, list[int]]],
        is_categorical: BoolArray,
        intercept: float,
        native_intercept: np.float32 | np.float64,
    ) -> None:
        self.column, self.node_value, self.cover = column, node_value, cover
        self.missing_goes_left = missing_goes_left
        self.is_categorical, self.column_count = is_categorical, len(is_categorical)
        self.intercept, self._native_intercept = intercept, native_intercept

        # From here on, node indices refer to the concatenated arrays.
        self.roots = np.cumsum(tree_sizes) - tree_sizes
        self.is_split = left_child != -1
        self.left = np.where(self.is_split, left_child + np.repeat(self.roots, tree_sizes), -1)
        splits = np.flatnonzero(self.is_split)
        self.parent = np.full(len(left_child), -1, np.int64)
        self.parent[self.left[splits]] = self.parent[self.left[splits] + 1] = splits
        self.depth = kernels.compute_chain_lengths(self.parent) - 1
        self.cover_share = cover / cover[self.parent].clip(min=1e-300)
        """Each node's share of its parent's cover. It is undefined for a root."""
        self.category_sets = {
            root + node: codes
            for root, codes_by_node in zip(self.roots.tolist(), category_sets, strict=True)
            for node, codes in codes_by_node.items()
        }

        categorical_splits = np.array(list(self.category_sets), dtype=np.int64)
        self.operand_index = (column + self.column_count * missing_goes_left).astype(np.uint32)
        self.operand_index[categorical_splits] = 2 * self.column_count + np.arange(
            len(categorical_splits)
        )
        # A categorical split's operand is 0 for left and 1 for right.
        self.node_value[categorical_splits] = 0.5
        self.category_lookup = self._build_category_lookup(categorical_splits)
        self.split_arrays = (self.left, column, self.operand_index, node_value, self.cover_share)
        # Each leaf is a fixed point: no operand is below NaN, so a row steps to `left` + 1.
        self._traversal_arrays = (
            self.roots,
            np.maximum.reduceat(self.depth, self.roots),
            np.where(self.is_split, self.left, np.arange(len(left_child)) - 1).astype(np.int32),
            self.operand_index,
            np.where(self.is_split, node_value, np.float32("nan")),
            node_value,
        )

    def _build_category_lookup(
        self, splits: Indices
    ) -> tuple[NDArray[np.uint32], NDArray[np.uint8]]:
        """Return each categorical split's (column, start, last offset), and the cells they index.

        A cell is 1 if the value goes right. Each split has one cell for a missing value, one for
        each code up to its highest, and one for all higher codes.
        """
        code_sets = self.category_sets.values()
        sizes = np.array([max(codes, default=0) + 3 for codes in code_sets], dtype=np.int64)
        starts = np.cumsum(sizes) - sizes
        cells = np.zeros(sizes.sum(), dtype=np.uint8)
        cells[starts] = 1 - self.missing_goes_left[splits]
        all_codes = np.fromiter(chain.from_iterable(code_sets), np.int64)
        cells[np.repeat(starts + 1, [len(codes) for codes in code_sets]) + all_codes] = 1
        spans = np.column_stack([self.column[splits], starts, sizes - 1])
        return spans.astype(np.uint32), cells

    def compute_margins(self, rows: Matrix) -> Floats:
        """Return each row's margin, using the batched kernel for rows without averaged columns."""
        is_averaged = np.isposinf(rows).any(axis=1)
        margins = np.empty(len(rows))
        margins[is_averaged] = self.compute_averaged_margins(rows[is_averaged])
        margins[~is_averaged] = self.intercept + kernels.sum_leaves(
            rows[~is_averaged], *self.category_lookup, *self._traversal_arrays
        )
        return margins

    def compute_averaged_margins(self, rows: Matrix, *, native_rounding: bool = False) -> Floats:
        """Return each row's margin, using the slower kernel that can average over a column.

        With `native_rounding`, the sum is rounded after each tree as the family's library does.
        """
        sums = np.full(len(rows), self._native_intercept if native_rounding else self.intercept)
        kernels.add_averaged_leaves(
            sums, rows, *self.category_lookup, self.roots, *self.split_arrays
        )
        return sums.astype(np.float64)
