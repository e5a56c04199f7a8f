"""Subsets of a dataset's rows, as NumPy columns that are gathered on first use."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import polars as pl

from finalsay.analytics.columns import build_derived_columns
from finalsay.audits.core.dataset import AuditDataset
from finalsay.schemas.estimates import MISSING
from finalsay.stats.arrays import BoolArray, Codes, Column
from finalsay.stats.clusters import Clusters
from finalsay.stats.columns import count_true

_DOMINANCE_RATIO = 3
_CATEGORY_SAMPLE_SIZE = 20_000
_MIN_POLARS_LENGTH = 2_000
"""Below this length, plain Python is faster than Polars' query planning."""


def encode_categories(values: pl.Series) -> tuple[Codes, list[str]]:
    """Return a code for each string, and the sorted categories. Null is `MISSING`, and is last."""
    if len(values) < _MIN_POLARS_LENGTH:
        texts = values.to_list()
        names = sorted(set(texts) - {None})
        code_by_name = {name: code for code, name in enumerate([*names, None])}
        return np.fromiter(map(code_by_name.__getitem__, texts), np.intp, len(texts)), [
            *names,
            MISSING,
        ]
    # A column has few categories, and a sample nearly always contains them all.
    sample = values.gather_every(len(values) // _CATEGORY_SAMPLE_SIZE + 1)
    names = sample.unique().drop_nulls().sort().to_list()
    if len(names) < 2 and values.eq_missing(names[0] if names else None).all():
        return np.zeros(len(values), np.intp), [*names, MISSING]
    encoded = values.cast(pl.Enum(names), strict=False)
    if encoded.null_count() > values.null_count():
        unsampled = values.filter(encoded.is_null()).unique().drop_nulls()
        names = sorted([*names, *unsampled])
        encoded = values.cast(pl.Enum(names))
    return encoded.to_physical().cast(pl.Int64).fill_null(len(names)).to_numpy(), [*names, MISSING]


class _ColumnCache:
    """The dataset's columns as arrays, converted once and shared by all subsets of its rows."""

    def __init__(self, dataset: AuditDataset) -> None:
        self.dataset, self.height = dataset, dataset.rows.height
        self._derived = build_derived_columns(dataset.program, dataset.now)
        self._arrays: dict[str, Column] = {}
        self._categories: dict[str, list[str]] = {}
        self._null_counts: dict[str, int] = {}
        self._constant: dict[str, bool] = {}

    def get_array(self, name: str) -> Column:
        """Return a stored or derived column, with nulls and strings encoded as `Rows` describes."""
        if name not in self._arrays:
            series = self.dataset.rows.select(self._derived.get(name, pl.col(name))).to_series()
            if series.dtype == pl.String:
                codes, names = self.dataset.memoize(
                    ("codes", name), partial(encode_categories, series)
                )
                self._categories[name], self._arrays[name] = names, codes
            elif series.dtype == pl.Boolean:
                self._arrays[name] = series.fill_null(False).to_numpy()
            elif series.dtype.is_signed_integer():
                self._arrays[name] = series.fill_null(-1).to_numpy()
            else:
                self._arrays[name] = series.to_numpy()
        return self._arrays[name]

    def get_categories(self, name: str) -> list[str]:
        self.get_array(name)
        return self._categories[name]

    def is_constant(self, name: str) -> bool:
        if name not in self._constant:
            array = self.get_array(name)
            # Check a prefix first, because most columns vary within a few rows.
            self._constant[name] = not any(
                count_true(values != values[:1]) for values in (array[:99], array)
            )
        return self._constant[name]

    def count_nulls(self, name: str) -> int:
        if name not in self._null_counts:
            self._null_counts[name] = self.dataset.rows[name].null_count()
        return self._null_counts[name]


class Rows:
    """A subset of a dataset's rows. `rows[name]` is a stored, group or derived column.

    Null is False in boolean columns, -1 in integer columns and NaN in float columns. Strings are
    codes into `rows.get_categories(name)`. Columns are shared and must not be modified. Two threads
    may read the same rows; at worst both compute a column.
    """

    def __init__(self, source: AuditDataset | Rows, index: Codes | slice | None = None) -> None:
        self._parent = source if isinstance(source, Rows) else None
        self._columns: _ColumnCache = (
            source._columns if isinstance(source, Rows) else _ColumnCache(source)
        )
        self._parent_index = index
        self._cluster_unit = None if isinstance(source, Rows) else "counselor"
        self._gathered: dict[str, Column] = {}
        self._tables: dict[str | tuple[str, ...], pl.DataFrame] = {}
        self.memo: dict[str, Any] = {}
        """Cache for values that several figures derive from these rows."""
        self.dataset: AuditDataset = self._columns.dataset
        self.program = self.dataset.program

    @cached_property
    def index(self) -> Codes:
        """The indices of these rows in `dataset.rows`."""
        if self._parent is None:
            return np.arange(self._columns.height)
        return self._parent.index[self._parent_index]

    def __len__(self) -> int:
        parent_index = self._parent_index
        if parent_index is None:
            return self._columns.height
        return (
            int(parent_index.stop - parent_index.start)
            if isinstance(parent_index, slice)
            else len(parent_index)
        )

    def __getitem__(self, name: str) -> Column:
        if self._parent is None:
            return self._columns.get_array(name)
        if name not in self._gathered:
            if self._columns.is_constant(name) and len(self) <= self._columns.height:
                self._gathered[name] = self._columns.get_array(name)[: len(self)]
            else:
                self._gathered[name] = self._parent[name][self._parent_index]
        return self._gathered[name]

    def get_categories(self, name: str) -> list[str]:
        """Return the categories of a string column, by code. The last is `MISSING`."""
        return self._columns.get_categories(name)

    def is_missing(self, name: str) -> BoolArray:
        """Flag the rows in which the string column `name` is null."""
        if (null_count := self._columns.count_nulls(name)) in (0, self._columns.height):
            return np.full(len(self), null_count > 0)
        return np.equal(self[name], len(self.get_categories(name)) - 1)

    def has_value(self, name: str, value: str | None) -> BoolArray:
        """Flag the rows in which the string column `name` equals `value`."""
        categories = self.get_categories(name)[:-1]
        return np.equal(self[name], categories.index(value) if value in categories else -1)

    def get_series(self, name: str) -> pl.Series:
        """Return a stored column as an unencoded Polars series, for lists and timestamps."""
        if self._parent is None:
            return self.dataset.rows[name]
        return self._gather_table(name, lambda rows: self.dataset.rows.select(name)[rows.index])[
            name
        ]

    def load_features(self, names: Sequence[str]) -> pl.DataFrame:
        """Return the named features of these rows, reading them from the ledger on first use."""

        def gather(rows: Rows) -> pl.DataFrame:
            return self.dataset.features(rows.get_series("position"), names)

        return self._gather_table(tuple(names), gather)

    def _gather_table(
        self, key: str | tuple[str, ...], gather: Callable[[Rows], pl.DataFrame]
    ) -> pl.DataFrame:
        """Return `gather(self)`. Siblings from `partition` share one call on their parent."""
        parent, parent_index = self._parent, self._parent_index
        if parent is None or not isinstance(parent_index, slice):
            return gather(self)
        if key not in parent._tables:
            parent._tables[key] = gather(parent)
        return parent._tables[key].slice(parent_index.start, len(self))

    def take(self, index: Codes) -> Rows:
        """Return the rows at `index`, which is relative to these rows."""
        return Rows(self, index)

    def partition(self, index: Codes, sizes: Iterable[int]) -> list[Rows]:
        """Return the rows at `index`, cut into consecutive subsets of the given `sizes`.

        Each column is gathered for all the subsets in one pass.
        """
        parent = self.take(index)
        return [Rows(parent, slice(*bounds)) for bounds in pairwise(accumulate(sizes, initial=0))]

    def filter(self, mask: BoolArray) -> Rows:
        """Return the rows for which `mask` is true."""
        return self if count_true(mask) == len(mask) else self.take(mask.nonzero()[0])

    def sample(self, max_rows: int) -> Rows:
        """Return a seeded sample of at most `max_rows` rows, drawn without replacement."""
        if len(self) <= max_rows:
            return self
        return self.take(
            np.sort(np.random.default_rng(0).choice(len(self), max_rows, replace=False))
        )

    def recluster(self, unit: str) -> Rows:
        """Return the same rows with new clusters by `unit`, for use as an independent sample.

        Its estimates cannot be contrasted with those of other rows, whose cluster ids differ.
        """
        rows = copy(self)
        rows._cluster_unit = unit
        vars(rows).pop("clusters", None)
        return rows

    @cached_property
    def clusters(self) -> Clusters:
        """The rows' clusters.

        Subsets keep their parent's cluster ids, so they can be contrasted.
        """
        if self._cluster_unit:
            return self.build_clusters(self._cluster_unit)
        assert self._parent is not None and self._parent_index is not None
        return self._parent.clusters.take_compacted(self._parent_index)

    @property
    def case_clusters(self) -> Clusters:
        """The clusters for a figure in which counselors have no part."""
        return Clusters(case=self.clusters.case)

    def build_clusters(self, unit: str) -> Clusters:
        """Cluster by `unit` ("counselor", "office" or "case") and by case.

        A row without a unit forms a cluster of its own. So does each row of a counselor who
        dominates the rows, unless counselors were randomized: the figures then describe that
        person, who is not one draw among many.
        """
        if unit == "case" or (lacks_unit := self.is_missing(unit)).all():
            return Clusters.from_labels(case=self["case"])
        unit_codes = self[unit]
        if unit == "counselor" and not self.has_value("unit", unit).any():
            lacks_unit = lacks_unit | _is_in_dominant_unit(unit_codes)
        if lacks_unit.any():
            unit_codes = np.where(
                lacks_unit, len(self.get_categories(unit)) + self.index, unit_codes
            )
        return Clusters.from_labels(unit_codes, self["case"])


def _is_in_dominant_unit(unit_codes: Codes) -> BoolArray:
    """Flag the rows of a unit that has most rows and far more than any other unit."""
    sizes = np.bincount(unit_codes, minlength=2)
    second_size, largest_size = np.partition(sizes, -2)[-2:]
    is_dominant = 0 < _DOMINANCE_RATIO * second_size <= largest_size > len(unit_codes) / 2
    return np.equal(unit_codes, sizes.argmax() if is_dominant else -1)


def regroup_under_shared_parent(row_sets: Sequence[Rows]) -> list[Rows]:
    """Return equivalent row sets that share a parent, so that their features load in one call."""
    if not row_sets:
        return []
    return Rows(row_sets[0].dataset).partition(
        np.concatenate([rows.index for rows in row_sets]), map(len, row_sets)
    )
