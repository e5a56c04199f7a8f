"""Trace each input through a pipeline's steps to find the columns that derive from it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

from finalsay.errors import InvalidModel
from finalsay.scoring.families import CALLER_ADVICE_HINT, FAMILIES
from finalsay.scoring.layout import Scale


@dataclass(frozen=True)
class ColumnTrace:
    """One column, its source feature and the transformations applied so far."""

    feature: str
    scale: Scale | None = None
    categories: tuple[Any, ...] | None = None
    """The values that an encoder knows, once the column has passed one."""
    marks_blank: bool = False
    filled: bool = False
    missing_code: Any = None
    """What an imputer replaces, where that is not NaN."""
    is_centered: bool = False
    """True if a scaler made the column's mean in training zero."""
    had_blanks: bool = False
    """True if a step shows that the input was blank in training."""

    @property
    def is_number(self) -> bool:
        """Whether the column still holds the input's own value, scaled or not."""
        return self.categories is None and not self.marks_blank


def build_unsupported_step_error(step: Any, qualifier: str = "") -> InvalidModel:
    """Build the error for a `step` that cannot be exported."""
    estimators = ", ".join(name for family in FAMILIES for name in family.estimator_names)
    return InvalidModel(
        f"{type(step).__name__}{qualifier} cannot be exported. The steps that can are Pipeline, "
        "ColumnTransformer, StandardScaler, SimpleImputer, OneHotEncoder and OrdinalEncoder, "
        f"before one of {estimators}, with or without CalibratedClassifierCV. "
        f"{CALLER_ADVICE_HINT}"
    )


def trace_step(step: Any, columns: list[ColumnTrace]) -> list[ColumnTrace]:
    """Return the traces of the output columns of `step`.

    Types must match exactly, because a subclass may transform its input arbitrarily.
    """
    step_type = type(step)
    if (
        step is None
        or step == "passthrough"
        or (step_type is FunctionTransformer and not step.func)
    ):
        return columns
    if step_type is Pipeline:
        for _, inner in step.steps:
            columns = trace_step(inner, columns)
        return columns
    if step_type is ColumnTransformer:
        return _trace_column_transformer(step, columns)
    if step_type is StandardScaler:
        return _trace_scaler(step, columns)
    if step_type is SimpleImputer:
        return _trace_imputer(step, columns)
    if step_type in (OneHotEncoder, OrdinalEncoder):
        return _trace_encoder(step, columns)
    raise build_unsupported_step_error(step)


def _trace_column_transformer(
    step: ColumnTransformer, columns: list[ColumnTrace]
) -> list[ColumnTrace]:
    """Trace each transformer's selected columns and concatenate the outputs."""
    if step.transformer_weights:
        raise build_unsupported_step_error(step, " with transformer_weights")
    column_indices = pd.Series(range(len(columns)), getattr(step, "feature_names_in_", None))
    outputs = []
    for name, inner, selector in step.transformers_:
        if step.output_indices_[name].start == step.output_indices_[name].stop:
            continue
        keys = (
            [selector.start, selector.stop] if isinstance(selector, slice) else np.ravel(selector)
        )
        by_name = any(isinstance(key, str) for key in keys)
        selected_indices = np.ravel(
            (column_indices.loc if by_name else column_indices.iloc)[selector]
        )
        outputs += trace_step(inner, [columns[index] for index in selected_indices])
    return outputs


def _trace_scaler(step: StandardScaler, columns: list[ColumnTrace]) -> list[ColumnTrace]:
    """Record each numeric column's mean and standard deviation."""
    sample_counts, outputs = np.broadcast_to(step.n_samples_seen_, len(columns)), []
    for index, column in enumerate(columns):
        if column.is_number:
            if column.scale:
                raise build_unsupported_step_error(step, " after another StandardScaler")
            mean = step.mean_[index] if step.with_mean else 0
            sd = step.scale_[index] if step.with_std else 1
            # A column that was blank throughout has no mean, and no tree uses it.
            scale = Scale(mean=mean, sd=sd) if np.isfinite(mean + sd) else None
            had_blanks = column.had_blanks or bool(sample_counts[index] < sample_counts.max())
            column = replace(column, scale=scale, had_blanks=had_blanks)
        outputs.append(replace(column, is_centered=step.with_mean))
    return outputs


def _trace_imputer(step: SimpleImputer, columns: list[ColumnTrace]) -> list[ColumnTrace]:
    """Mark columns as imputed, drop those that the imputer drops, and add its indicators."""
    if not pd.isna(step.missing_values):
        if any(column.scale or column.filled or not column.is_number for column in columns):
            raise build_unsupported_step_error(
                step, f" with missing_values={step.missing_values!r}, after a step,"
            )
        columns = [replace(column, missing_code=step.missing_values) for column in columns]
    indicator_indices = step.indicator_.features_.tolist() if step.add_indicator else []
    columns = [
        replace(
            column,
            filled=True,
            had_blanks=column.had_blanks or index in indicator_indices,
            is_centered=column.is_centered and step.strategy == "mean",
        )
        for index, column in enumerate(columns)
    ]
    imputed_columns = [
        column for column, fill in zip(columns, step.statistics_, strict=True) if not pd.isna(fill)
    ]
    return imputed_columns + [
        replace(columns[index], marks_blank=True, is_centered=False) for index in indicator_indices
    ]


def _trace_encoder(
    step: OneHotEncoder | OrdinalEncoder, columns: list[ColumnTrace]
) -> list[ColumnTrace]:
    """Record each column's categories, repeating its trace for every one-hot output."""
    outputs = []
    for index, column in enumerate(columns):
        categories = step.categories_[index].tolist()
        if column.is_number:
            if column.scale:
                raise build_unsupported_step_error(step, " after a StandardScaler")
            had_blanks = column.had_blanks or bool(pd.isna(categories).any())
            column = replace(column, categories=tuple(categories), had_blanks=had_blanks)
        outputs += [replace(column, is_centered=False)] * (
            _count_one_hot_columns(step, index) if type(step) is OneHotEncoder else 1
        )
    return outputs


def _count_one_hot_columns(step: OneHotEncoder, index: int) -> int:
    """Return the number of output columns for input `index`, after pooling and dropping."""
    width = len(step.categories_[index])
    if step.min_frequency or step.max_categories:
        infrequent = step.infrequent_categories_[index]
        width -= 0 if infrequent is None else len(infrequent) - 1
    return width - (step.drop_idx_ is not None and step.drop_idx_[index] is not None)
