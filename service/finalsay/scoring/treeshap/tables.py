"""Exact path-dependent TreeSHAP by lookup in precomputed tables.

A leaf's contributions depend only on which way a row goes at each split on its path. Neighbouring
leaves form a block, whose table has a row for every pattern of branches at the block's splits.
Explaining a case then takes one comparison per split and one table row per block.

Take a leaf of value v. For each column j on its path, let z(j) be the share of training weight
that follows the path at j's splits, and let S be the columns at which the case follows it. With

    G(S) = integral over t from 0 to 1 of  product over j of (z(j) (1 - t) + t [j in S]) / (1 - t)

the Shapley value of column i is -v G(S) if i is not in S, else v G(S - i) (1 - z(i)) / z(i).
Wherever G is used its integrand is a polynomial, so Gauss-Legendre quadrature is exact.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from finalsay.scoring.encoding import Matrix
from finalsay.scoring.treeshap import kernels
from finalsay.scoring.treeshap.forest import Forest, Indices

MEMORY_BUDGET = 256 * 2**20
_MAX_PATTERN_BITS = 24
_CACHE_LINE_BYTES = 64


@dataclass(frozen=True)
class TablePlan:
    """The assignment of leaves to blocks. A block is a chain of splits, identified by its last."""

    previous_split: Indices
    """For each split, the previous split in its chain."""
    leaves: Indices
    block_of_leaf: Indices
    last_splits: Indices
    features: Indices
    pattern_counts: Indices
    widths: Indices

    @property
    def size_bytes(self) -> int:
        return 4 * int((self.pattern_counts * self.widths).sum())


def plan_tables(forest: Forest, feature_indices: Indices, budget_bytes: int) -> TablePlan | None:
    """Plan the lookup tables, or return None if they would exceed `budget_bytes`."""
    if forest.depth.max() >= _MAX_PATTERN_BITS:
        return None
    plan = _assign_leaves_to_blocks(forest, feature_indices)
    return plan if plan.size_bytes <= budget_bytes else None


def _assign_leaves_to_blocks(forest: Forest, feature_indices: Indices) -> TablePlan:
    """Group leaves into blocks, putting leaves with a common grandparent in the same block.

    That halves the lookups compared with one block per parent, for little more memory. A terminal
    split is one whose children are both leaves. Its parent's chain continues through it, and
    through its sibling if that is terminal too.
    """
    parent, is_split = forest.parent, forest.is_split
    previous_split, last_split_of = parent.copy(), np.arange(len(parent))
    is_terminal = is_split & ~is_split[forest.left] & ~is_split[forest.left + 1] & (parent >= 0)
    terminals = np.flatnonzero(is_terminal)
    right_terminals = terminals[
        is_terminal[terminals - 1] & (parent[terminals - 1] == parent[terminals])
    ]
    previous_split[right_terminals] = right_terminals - 1
    np.maximum.at(last_split_of, parent[terminals], terminals)
    last_split_of[terminals] = last_split_of[parent[terminals]]
    leaves = np.flatnonzero(~is_split & (parent >= 0))
    last_splits, block_of_leaf = np.unique(last_split_of[parent[leaves]], return_inverse=True)
    lengths = kernels.compute_chain_lengths(previous_split)[last_splits]
    max_width = int(lengths.max(initial=0)) + kernels.LANE_COUNT
    features = kernels.list_block_features(
        last_splits, previous_split, feature_indices[forest.column], max_width
    )
    # A row has a cell for each feature, and its last is for the value of the leaf reached.
    widths = ((features >= 0).sum(axis=1) // kernels.LANE_COUNT + 1) * kernels.LANE_COUNT
    # Sorting by width keeps the inner loop's branches predictable.
    order = np.argsort(-widths, kind="stable")
    return TablePlan(
        previous_split,
        leaves,
        np.argsort(order)[block_of_leaf],
        last_splits[order],
        features[order],
        2 ** lengths[order],
        widths[order],
    )


class TableExplainer:
    """Explains rows in which no input is averaged, by table lookup."""

    def __init__(self, forest: Forest, feature_indices: Indices, plan: TablePlan) -> None:
        self._feature_count = feature_count = int(feature_indices.max()) + 1
        single_leaf_trees = forest.roots[~forest.is_split[forest.roots]]
        self._intercept = forest.intercept
        self._constant = float(forest.node_value[single_leaf_trees].sum(dtype=np.float64))

        # The outputs are one sum per feature, the sum of leaves, and a discarded sum for padding.
        in_use = np.arange(plan.features.shape[1]) < plan.widths[:, None]
        outputs = np.where(plan.features >= 0, plan.features, feature_count + 1)[in_use].astype(
            np.uint16
        )
        output_ends = np.cumsum(plan.widths)
        outputs[output_ends - 1] = feature_count
        sizes = plan.pattern_counts * plan.widths
        starts = np.cumsum(sizes) - sizes
        blocks = np.column_stack(
            [plan.last_splits, starts, output_ends - plan.widths, plan.widths, plan.pattern_counts]
        )
        tables = _allocate_aligned_zeros(int(sizes.sum()))
        points, weights = np.polynomial.legendre.leggauss(int(forest.depth.max()) // 2 + 1)
        kernels.add_leaf_tables(
            tables,
            outputs,
            np.column_stack([plan.leaves, blocks[plan.block_of_leaf]]),
            plan.previous_split,
            forest.parent,
            forest.left,
            forest.column,
            feature_indices[forest.column],
            forest.cover,
            forest.node_value,
            (points + 1) / 2,
            weights / 2,
        )

        # Splits are numbered from 1; 0 is the empty pattern before a root.
        splits = np.flatnonzero(forest.is_split)
        split_numbers = np.zeros(len(forest.left) + 1, dtype=np.int64)
        split_numbers[splits] = np.arange(1, len(splits) + 1)
        steps = np.column_stack(
            [forest.operand_index[splits], split_numbers[plan.previous_split[splits]]]
        )
        self._arguments = (
            *forest.category_lookup,
            steps.astype(np.uint32),
            forest.node_value[splits],
            np.column_stack([split_numbers[plan.last_splits], starts, plan.widths]).astype(
                np.uint32
            ),
            outputs,
            tables,
            feature_count,
        )

    def explain(self, row: Matrix) -> tuple[float, NDArray[np.float64]]:
        """Return the row's margin and each feature's contribution to it."""
        sums = kernels.explain_by_lookup(row, *self._arguments)
        return sums.item(self._feature_count) + self._constant + self._intercept, sums[
            : self._feature_count
        ]


def _allocate_aligned_zeros(count: int) -> Matrix:
    """Allocate float32 zeros on a cache-line boundary, so that a table row spans fewest lines."""
    buffer = np.zeros(count + _CACHE_LINE_BYTES, dtype=np.float32)
    offset = -buffer.ctypes.data % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[offset : offset + count]
