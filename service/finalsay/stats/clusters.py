"""Cluster structure of rows, and per-cluster influence for jackknife (CR3) variances."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import sqrt
from typing import Self

import numpy as np

from finalsay.stats.arrays import BoolArray, Codes, Column, Floats
from finalsay.stats.columns import count_true, factorize, find_unique


class ClusterIndex:
    """The ascending cluster ids of one dimension, shared by statistics on the same rows."""

    def __init__(self, ids: Codes) -> None:
        self.ids = ids
        self._cached_intersection: tuple[Codes, Codes, Codes] | None = None

    def intersect(self, other: ClusterIndex) -> tuple[Codes, Codes]:
        """Return the positions of the common clusters in this index and in `other`.

        The last result is cached, because many statistics compare the same two indexes.
        """
        if self._cached_intersection is None or self._cached_intersection[0] is not other.ids:
            other_positions = other.ids.searchsorted(self.ids).clip(max=len(other.ids) - 1)
            positions = np.flatnonzero(other.ids[other_positions] == self.ids)
            self._cached_intersection = other.ids, positions, other_positions[positions]
        return self._cached_intersection[1:]


@dataclass(frozen=True)
class ClusterInfluence:
    """Each cluster's jackknife deviation of a statistic. Their squares sum to its variance."""

    cluster_index: ClusterIndex
    deviations: Floats
    variance: float
    cluster_count: int
    """The number of clusters that contain any of the statistic's rows."""
    df: float
    weights: Column
    """Each cluster's weight in the statistic, on any scale."""
    pattern_codes: Column | None = None
    """Each cluster's index into `deviations` and `weights`, if equal clusters share one."""

    def get_deviations(self, positions: Codes | slice) -> Floats:
        """Return the deviations of the clusters at `positions` in the cluster index."""
        return (
            self.deviations[positions]
            if self.pattern_codes is None
            else self.deviations[self.pattern_codes[positions]]
        )

    def compute_covariance(self, other: ClusterInfluence) -> float:
        """Return the jackknife covariance of two statistics, summed over their common clusters."""
        if self.cluster_index is other.cluster_index:
            return float(self.get_deviations(slice(None)) @ other.get_deviations(slice(None)))
        if len(self.cluster_index.ids) > len(other.cluster_index.ids):
            return other.compute_covariance(self)
        positions, other_positions = self.cluster_index.intersect(other.cluster_index)
        return float(self.get_deviations(positions) @ other.get_deviations(other_positions))


@dataclass(frozen=True)
class ClusterDimension:
    """One clustering of the rows. Row i is in cluster `ids[codes[i]]`, and `ids` ascend."""

    codes: Codes
    cluster_index: ClusterIndex
    size_bound: int | None = None
    """An upper bound on the rows in a cluster. If known, it avoids counting them."""

    @classmethod
    def from_labels(cls, labels: Column) -> Self:
        """Build the dimension from an integer cluster label for each row."""
        ids, codes = factorize(labels)
        return cls(codes, ClusterIndex(ids))

    @property
    def ids(self) -> Codes:
        return self.cluster_index.ids

    def take(self, indices: Codes) -> ClusterDimension:
        """Return the rows at `indices`, which must be unique, keeping all cluster ids."""
        return ClusterDimension(self.codes[indices], self.cluster_index, self._max_size)

    def sum_by_cluster(self, values: Column) -> Floats:
        """Return the sum of `values` in each cluster, in the order of `ids`."""
        return np.bincount(self.codes, values, len(self.ids)).astype(np.float64, copy=False)

    @cached_property
    def sizes(self) -> Column:
        return np.bincount(self.codes, minlength=len(self.ids))

    @cached_property
    def _max_size(self) -> int:
        return self.size_bound or int(self.sizes.max(initial=0))

    def compute_influence(
        self, influence: Floats, row_weights: Floats | None
    ) -> ClusterInfluence | None:
        """Return each cluster's jackknife deviation, or None if one cluster has all the rows.

        `row_weights` is each row's weight in the statistic. None means equal weights.
        """
        if len(self.ids) < 2:
            return None
        cluster_weights = self.sizes if row_weights is None else self.sum_by_cluster(row_weights)
        return self._apply_jackknife(self.sum_by_cluster(influence), cluster_weights)

    def compute_rate_influence(
        self, rate: float, row_count: int, hits: BoolArray, mask: BoolArray | None
    ) -> ClusterInfluence | None:
        """Return `compute_influence` for the rate of `hits` within `mask`, using counts only."""
        if len(self.ids) < 2:
            return None
        # Count rows and hits in one pass, by packing them as the two digits of a number in `base`.
        base = self._max_size + 1
        step = np.min_scalar_type(base * base).type(base)
        # Unlike `np.bincount`, this keeps the narrow integer type, which fits the CPU cache.
        packed_counts = np.zeros(len(self.ids), step.dtype)
        np.add.at(packed_counts, self.codes, hits + (step if mask is None else step * mask))
        pattern_codes = packed_counts if base * base < len(self.ids) else None
        patterns = (
            packed_counts if pattern_codes is None else np.arange(int(pattern_codes.max()) + 1)
        )
        sizes = patterns // step
        return self._apply_jackknife(
            (patterns - sizes * step - rate * sizes) / row_count, sizes, pattern_codes
        )

    def _apply_jackknife(
        self, influence: Floats, weights: Column, pattern_codes: Column | None = None
    ) -> ClusterInfluence | None:
        """Divide each cluster's influence by one minus its leverage (the CR3 jackknife)."""
        # Pattern 0 stands for empty clusters, which contribute nothing and may be the majority.
        pattern_counts = (
            None
            if pattern_codes is None
            else np.bincount(pattern_codes.compress(pattern_codes > 0))
        )

        def sum_over_clusters(values: Column) -> float:
            return float(values.sum() if pattern_counts is None else values @ pattern_counts)

        def sum_squares(values: Floats) -> float:
            return float(values @ (values if pattern_counts is None else values * pattern_counts))

        leverage = weights / sum_over_clusters(weights)
        if (concentration := sum_squares(leverage)) > 1 - 1e-9:
            return None
        cluster_count = (
            count_true(weights > 0)
            if pattern_counts is None
            else round(sum_over_clusters(weights > 0))
        )
        deviations = np.divide(influence, np.subtract(1, leverage, out=leverage), out=leverage)
        deviations *= sqrt(1 - 1 / cluster_count)
        # Use the effective number of clusters, which is small if a few clusters dominate.
        df = max(1 / concentration - 1, 1)
        return ClusterInfluence(
            self.cluster_index,
            deviations,
            sum_squares(deviations),
            cluster_count,
            df,
            weights,
            pattern_codes,
        )


@dataclass(frozen=True)
class Clusters:
    """Two-way clustering by unit (a counselor, or the unit of assignment) and by case."""

    unit: ClusterDimension | None = None
    case: ClusterDimension | None = None

    @classmethod
    def from_labels(cls, unit: Column | None = None, case: Column | None = None) -> Self:
        """Build both dimensions from integer labels. Omit the case dimension if no case repeats."""
        cases = (
            ClusterDimension.from_labels(case)
            if case is not None and _has_duplicates(case)
            else None
        )
        return cls(None if unit is None else ClusterDimension.from_labels(unit), cases)

    @classmethod
    def concatenate(cls, parts: Sequence[Clusters]) -> Self:
        """Concatenate subsets of one set of rows."""

        def concatenate_dimension(dimension_index: int) -> ClusterDimension | None:
            labels = [
                dimension.ids[dimension.codes]
                for part in parts
                if (dimension := part.dimensions[dimension_index])
            ]
            return ClusterDimension.from_labels(np.concatenate(labels)) if labels else None

        return cls(concatenate_dimension(0), concatenate_dimension(1))

    @property
    def dimensions(self) -> tuple[ClusterDimension | None, ClusterDimension | None]:
        return self.unit, self.case

    def take(self, indices: Codes) -> Clusters:
        """Return the rows at `indices`, keeping all cluster ids. Suits a single statistic."""
        return Clusters(
            self.unit and self.unit.take(indices), self.case and self.case.take(indices)
        )

    def take_compacted(self, indices: Codes | slice) -> Clusters:
        """Return the rows at `indices`, without empty clusters.

        Suits many statistics on few rows.
        """

        def compact_dimension(dimension: ClusterDimension) -> ClusterDimension:
            present, codes = factorize(dimension.codes[indices])
            return ClusterDimension(codes, ClusterIndex(dimension.ids[present]))

        return Clusters(
            *(dimension and compact_dimension(dimension) for dimension in self.dimensions)
        )


def _has_duplicates(labels: Column) -> bool:
    return bool(count_true(labels[1:] <= labels[:-1])) and len(find_unique(labels)) < len(labels)
