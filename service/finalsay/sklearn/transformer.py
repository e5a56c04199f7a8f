"""Run a pipeline's steps before its final estimator."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

from finalsay.sklearn.tracing import ColumnTrace


@dataclass(frozen=True)
class Transformer:
    """The fitted steps, and the owner's rows. It implements `EstimatorInputs`."""

    steps: list[Any]
    traces: list[ColumnTrace]
    sample: pd.DataFrame | pl.DataFrame
    training: pd.DataFrame | pl.DataFrame | None

    def transform(self, rows: Any) -> Any:
        """Return what the final estimator receives for `rows`."""
        # Encoders warn of the unseen values that they are given on purpose.
        with warnings.catch_warnings(action="ignore"):
            for step in self.steps:
                rows = step.transform(rows)
        return rows

    def build_rows(self, feature: str, values: pd.Series) -> Any:
        """Return copies of a sample row with `feature` set to each of `values`.

        The frame is of the sample's own library, because an encoder's categories depend on it.
        """
        row_indices = [0] * len(values)
        if isinstance(self.sample, pl.DataFrame):
            column = _convert_to_polars(values, self.sample[feature].dtype)
            return self.sample[row_indices].with_columns(column.alias(feature))
        rows = self.sample.iloc[row_indices].reset_index(drop=True)
        rows[feature] = values
        return rows

    def list_category_columns(self) -> list[int]:
        """Return the indices of the output columns that have pandas' category dtype."""
        output = self.transform(self.sample[:1])
        dtypes = output.dtypes if isinstance(output, pd.DataFrame) else []
        return [index for index, dtype in enumerate(dtypes) if dtype == "category"]

    def compute_means(self) -> list[float]:
        """Return each output column's mean in the training rows.

        Without them, use zero for a column that a scaler centered, and otherwise the sample's mean.
        """
        output = self.transform(self.sample if self.training is None else self.training)
        matrix = output.astype(float) if sparse.issparse(output) else np.asarray(output, float)
        means = np.ravel(matrix.mean(axis=0))
        if self.training is None:
            means[[trace.is_centered for trace in self.traces]] = 0
        return [float(mean) for mean in means]


def _convert_to_polars(values: pd.Series, dtype: pl.DataType) -> pl.Series:
    """Convert `values`, with null for a blank, and cast them to `dtype` if that changes none."""
    cells = [None if pd.isna(value) else value for value in values.tolist()]
    column = pl.Series(cells, strict=False)
    with suppress(pl.exceptions.PolarsError):
        if (cast_column := column.cast(dtype)).to_list() == cells:
            return cast_column
    return column
