"""Encoding of features as the lasso's standardized design matrix."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from finalsay.errors import TooLarge
from finalsay.schemas.estimates import MIN_GROUP_SIZE
from finalsay.stats.arrays import Floats

MAX_CATEGORY_COUNT = 50
MAX_CELL_COUNT = 400_000_000


@dataclass(frozen=True)
class Term:
    """One column of the design matrix, with the mean and scale that standardize it."""

    feature: str
    kind: Literal["number", "boolean", "value", "missing"]
    """The feature itself, an indicator of the category `value`, or an indicator of a null."""
    value: str | None
    mean: float
    scale: float

    def center_values(self, feature: pl.Series) -> Floats:
        """Return the column's unscaled values minus its mean. Nulls become 0."""
        feature = feature.alias("value")
        if self.kind == "missing":
            feature = feature.is_null()
        elif self.kind == "value":
            feature = feature.eq_missing(self.value)
        return (feature.cast(pl.Float64) - self.mean).fill_null(0).to_numpy()


@dataclass(frozen=True)
class DesignMatrix:
    """The terms of a fit and their standardized values."""

    columns: list[Term]
    values: NDArray[np.float32]
    """Columns × rows. Each column has mean 0 and variance 1."""


def build_design_matrix(features: pl.DataFrame, groups: Collection[str] = ()) -> DesignMatrix:
    """Encode and standardize `features`, omitting constant columns.

    A null number is imputed with the mean and gets an indicator. For the demographic features named
    in `groups`, indicators of a small group are omitted.

    Raises:
        TooLarge: If the matrix would have more than `MAX_CELL_COUNT` cells.
    """
    terms = [
        (feature, term)
        for feature in features
        for term in _iter_terms(feature)
        if not (feature.name in groups and _identifies_small_group(term, features.height))
    ]
    if len(terms) * features.height > MAX_CELL_COUNT:
        raise TooLarge(
            f"A lasso fits at most {MAX_CELL_COUNT:,} values, and this one has {features.height:,} "
            f"rows of {len(terms):,} columns. Narrow the rows with since, until or office."
        )
    values = np.empty((len(terms), features.height), np.float32)
    for row, (feature, term) in zip(values, terms, strict=True):
        row[:] = term.center_values(feature) / term.scale
    return DesignMatrix([term for _, term in terms], values)


def _identifies_small_group(term: Term, row_count: int) -> bool:
    minority_count = round(min(term.mean, 1 - term.mean) * row_count)
    return term.kind != "number" and minority_count < MIN_GROUP_SIZE


def _iter_terms(feature: pl.Series) -> Iterator[Term]:
    """Yield the non-constant terms that encode one feature."""
    # Rename the Series, because its methods would read a name such as `^a$` as a regex.
    name, feature = feature.name, feature.alias("value")
    row_count, null_count = len(feature), feature.null_count()

    def build_indicator(kind: Literal["value", "missing"], value: str | None, count: int) -> Term:
        share = count / row_count
        return Term(name, kind, value, share, (share * (1 - share)) ** 0.5)

    if feature.dtype == pl.String:
        counts = feature.drop_nulls().value_counts()
        counts = counts.sort("count", "value", descending=[True, False])
        # The second of two categories is collinear with the first.
        category_limit = (
            len(counts) - 1 if len(counts) == 1 or (len(counts), null_count) == (2, 0) else None
        )
        for value, count in (
            counts.head(MAX_CATEGORY_COUNT if category_limit is None else category_limit)
            .sort("value")
            .rows()
        ):
            yield build_indicator("value", value, count)
    elif feature.min() != feature.max():
        non_null = feature.drop_nulls().cast(pl.Float64).to_numpy()
        scale = float(non_null.std()) * (len(non_null) / row_count) ** 0.5
        kind: Literal["number", "boolean"] = "boolean" if feature.dtype == pl.Boolean else "number"
        if scale > 0:
            yield Term(name, kind, None, float(non_null.mean()), scale)
    if 0 < null_count < row_count:
        yield build_indicator("missing", None, null_count)
