"""Exact path-dependent TreeSHAP without tables: one pass down each tree, and one back up.

It is used for cases with inputs that are averaged out, and models too large for tables.

On the path to a leaf of value v, let z(j) be the share of training weight that follows the path
at column j's splits, and let o(j) be 1 if the case follows it there and 0 if not. With
f(j) = z(j) (1 - t) + o(j) t, the leaf adds to the Shapley value of column i

    v * integral over t from 0 to 1 of  (o(i) - z(i)) / f(i) * product over j of f(j).

The pass down builds the products, and the pass up sums them over the leaves below each branch. A
later branch on the same column replaces the earlier one's term. For a column that is averaged out,
conditioning on it has no effect: o(j) equals z(j), and so its Shapley value is exactly zero.
"""

import numpy as np
from numpy.typing import NDArray

from finalsay.scoring.encoding import Matrix
from finalsay.scoring.treeshap import kernels
from finalsay.scoring.treeshap.forest import Forest


class TraversalExplainer:
    """Explains any row by traversing every tree."""

    def __init__(self, forest: Forest, feature_indices: NDArray[np.int64]) -> None:
        self._forest, self._feature_indices = forest, feature_indices
        tree_bounds = np.append(forest.roots, len(forest.left))
        # The integrand is a polynomial of a degree below the depth, so this quadrature is exact.
        points, weights = np.polynomial.legendre.leggauss(max(int(forest.depth.max()) + 1, 2) // 2)
        self._arguments = (
            *forest.category_lookup,
            tree_bounds,
            *forest.split_arrays,
            kernels.find_previous_branches(forest.parent, forest.column),
            int(np.diff(tree_bounds).max()),
            (points + 1) / 2,
            weights / 2,
        )

    def explain(self, row: Matrix) -> tuple[float, NDArray[np.float64]]:
        """Return the row's margin and each feature's contribution to it."""
        by_column = kernels.explain_by_traversal(row, *self._arguments)
        margin = self._forest.compute_averaged_margins(row[None]).item()
        return margin, np.bincount(self._feature_indices, by_column).astype(np.float64, copy=False)
