"""Derive a column map by running a pipeline on each category, a blank and an unseen value.

Encoders have many options. Probing a fitted encoder supports all of them without reimplementing
any.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from finalsay.errors import InvalidModel
from finalsay.program.section import normalize_code
from finalsay.scoring.families import CALLER_ADVICE_HINT, ExportedEstimator, ModelFamily
from finalsay.scoring.layout import Conversion, Scale
from finalsay.scoring.upload.column_map import FeatureMap
from finalsay.sklearn.tracing import ColumnTrace
from finalsay.sklearn.transformer import Transformer
from finalsay.stats.arrays import Floats

_ROW_BATCH_SIZE = 500


class Preprocessing:
    """The pipeline steps before the model. Outputs that the model treats as missing become NaN."""

    def __init__(
        self,
        transformer: Transformer,
        sample: pd.DataFrame,
        family: ModelFamily,
        estimator: ExportedEstimator,
    ) -> None:
        self._transformer, self.sample = transformer, sample
        self.family, self.estimator = family, estimator
        missing = estimator.missing_value
        self.missing = None if missing is None or np.isnan(missing) else float(missing)
        is_sparse = sparse.issparse(transformer.transform(transformer.sample[:1]))
        self.zeros_are_missing = is_sparse and family.sparse_zeros_are_missing

    def transform_values(
        self, feature: str, values: list[Any], column_indices: list[int]
    ) -> Floats:
        """Transform copies of a sample row with `feature` set to each of `values`."""
        batches = []
        for start in range(0, len(values), _ROW_BATCH_SIZE):
            batch = values[start : start + _ROW_BATCH_SIZE]
            rows = self._transformer.build_rows(feature, _cast_like(self.sample[feature], batch))
            batches.append(self._extract_columns(self._transformer.transform(rows), column_indices))
        return np.concatenate(batches)

    def try_transform_value(
        self, feature: str, value: Any, column_indices: list[int]
    ) -> Floats | None:
        """Transform one `value` of `feature`, or return None if a step or the model rejects it."""
        with suppress(ValueError, TypeError):
            output = self.transform_values(feature, [value], column_indices).ravel()
            if self.family.accepts_missing or not np.isnan(output).any():
                return output
        return None

    def _extract_columns(self, output: Any, column_indices: list[int]) -> Floats:
        """Extract columns from a dense, sparse or data-frame `output` as floats."""
        if sparse.issparse(output):
            entries = sparse.csr_array(output)[:, column_indices].tocoo()
            values = np.full(entries.shape, np.nan if self.zeros_are_missing else 0.0)
            values[entries.row, entries.col] = entries.data
        else:
            selected = np.array(
                output.iloc[:, column_indices]
                if hasattr(output, "iloc")
                else output[:, column_indices],
                dtype=object,
            )
            for position, column_index in enumerate(column_indices):
                if categories := self.estimator.category_values.get(column_index):
                    codes = {value: code for code, value in enumerate(categories)}
                    selected[:, position] = [codes.get(value) for value in selected[:, position]]
            values = np.where(pd.isna(selected), np.nan, selected).astype(float)
        values = np.where(values == self.missing, np.nan, values)
        is_categorical = np.isin(column_indices, list(self.estimator.categorical_columns))
        values[is_categorical & (values < 0)] = self.estimator.negative_code_replacement
        return values


def _cast_like(column: pd.Series, values: list[Any]) -> pd.Series:
    """Build a series with the dtype of `column` if possible, as that sets a scaler's precision."""
    if column.dtype.kind == "O" or not all(isinstance(value, int | float) for value in values):
        return pd.Series(values, dtype=object)
    numbers = pd.Series(values, dtype=float)
    is_representable = column.dtype.kind == "f" or numbers.isin(column.dropna().astype(float)).all()
    return numbers.astype(column.dtype) if is_representable else numbers


def build_feature_maps(traces: list[ColumnTrace], steps: Preprocessing) -> dict[str, FeatureMap]:
    """Build the map entry of every feature that reaches the model.

    Raises:
        InvalidModel: If a feature is used both directly and through an encoder.
    """
    by_feature: dict[str, dict[int, ColumnTrace]] = defaultdict(dict)
    for column_index, column in enumerate(traces):
        by_feature[column.feature][column_index] = column
    return {name: _map_feature(name, columns, steps) for name, columns in by_feature.items()}


def _map_feature(name: str, columns: dict[int, ColumnTrace], steps: Preprocessing) -> FeatureMap:
    """Map one feature, given the traces of its `columns` by index."""
    estimator, traces = steps.estimator, columns.values()
    is_native = any(
        index in estimator.categorical_columns or index in estimator.category_values
        for index in columns
    )
    is_encoded = any(trace.categories is not None for trace in traces)
    if any(trace.is_number for trace in traces) and (is_encoded or (is_native and len(traces) > 1)):
        raise InvalidModel(
            f"The pipeline uses '{name}' both as it is and through an encoder, which cannot "
            f"be exported. {CALLER_ADVICE_HINT}"
        )
    if is_encoded:
        return _map_encoded_feature(name, columns, steps)
    if not is_native:
        return _map_numeric_feature(name, columns, steps)
    [(index, trace)] = columns.items()
    categories = estimator.category_values.get(index, [])
    if categories and (trace.filled or None in categories):
        # A blank becomes a category of its own, which only a conversion can express.
        trace = replace(trace, categories=tuple(categories), had_blanks=None in categories)
        return _map_encoded_feature(name, {index: trace}, steps)
    return FeatureMap(
        column=str(index), categories=categories or _list_non_ascii_categories(steps.sample[name])
    )


def _list_non_ascii_categories(values: pd.Series) -> list[Any] | None:
    """Return the categories of `values` if any is not ASCII, which XGBoost's file corrupts."""
    categories = values.cat.categories.tolist() if values.dtype == "category" else []
    return None if all(str(category).isascii() for category in categories) else categories


def _map_numeric_feature(
    name: str, columns: dict[int, ColumnTrace], steps: Preprocessing
) -> FeatureMap:
    """Map a feature that stays numeric, with its scaling, imputation and missing indicator."""
    column_indices, traces = list(columns), columns.values()
    missing_code = next(
        (
            column_trace.missing_code
            for column_trace in traces
            if column_trace.missing_code is not None
        ),
        None,
    )
    blank_output = steps.try_transform_value(
        name, np.nan if missing_code is None else missing_code, column_indices
    )
    is_imputed = blank_output is not None and not np.isnan(blank_output).all()
    if (
        missing_code is None
        and not is_imputed
        and steps.missing
        and not any(column_trace.scale for column_trace in traces)
    ):
        missing_code = steps.missing

    # These values have no short binary form, so the outputs reveal the arithmetic's precision.
    mean, sd = next(
        (
            (column_trace.scale.mean, column_trace.scale.sd)
            for column_trace in traces
            if column_trace.scale
        ),
        (0, 1),
    )
    probe_values = mean + sd * np.arange(1, 100, 7.01) / 49
    if steps.sample[name].dtype.kind in "iub":
        probe_values = steps.sample[name].dropna().unique()[:100].astype(float)
    outputs = steps.transform_values(name, probe_values.tolist(), column_indices)
    conversions = {}
    for index, (column_index, column) in enumerate(columns.items()):
        if_blank = None if blank_output is None else _convert_nan_to_none(blank_output[index])
        if column.marks_blank:
            otherwise = _convert_nan_to_none(outputs[probe_values != missing_code][0, index])
            conversion = Conversion(values={}, otherwise=otherwise, if_blank=if_blank)
        else:
            # An unscaled float32 column is rounded too, which a float64 model can tell.
            is_float32 = steps.sample[name].dtype == np.float32
            scale = column.scale or (Scale() if is_float32 else None)
            if scale and np.array_equal(
                outputs[:, index], outputs[:, index].astype(np.float32), True
            ):
                scale = scale.model_copy(update={"float32": True})
            missing_values = {steps.missing, 0.0 if steps.zeros_are_missing else None} - {None}
            conversion = Conversion(
                scale=scale, missing_values=list(missing_values), if_blank=if_blank
            )
        conversions[str(column_index)] = conversion
    return FeatureMap(
        conversions=conversions,
        handles=["blank"] if is_imputed else [],
        missing_code=missing_code,
        missing_in_training=_infer_missing_in_training(traces, blank_output),
    )


def _map_encoded_feature(
    name: str, columns: dict[int, ColumnTrace], steps: Preprocessing
) -> FeatureMap:
    """Map an encoded feature by recording each column's output for every category."""
    column_indices, traces = list(columns), columns.values()
    # The columns of one encoder share their trace.
    distinct_traces = {id(source): source for source in traces}.values()
    known_values = [
        value
        for source in distinct_traces
        for value in (*(source.categories or ()), source.missing_code)
    ]
    values = {
        str(normalize_code(value)): value
        for value in known_values
        if not pd.isna(value) and value != ""
    }
    outputs = steps.transform_values(name, list(values.values()), column_indices)

    if any(isinstance(value, str) for value in values.values()):
        unseen_value: Any = max(values, key=len) + "?"
    else:
        unseen_value = 2 * max(map(abs, values.values()), default=0) + 2
    unseen_output = steps.try_transform_value(name, unseen_value, column_indices)
    # scikit-learn distinguishes None from NaN, so probe with the one in the owner's data.
    blank_values = [
        value for source in distinct_traces for value in source.categories or () if pd.isna(value)
    ]
    blank_values += steps.sample[name][steps.sample[name].isna()][:1].tolist()
    blank_output = steps.try_transform_value(
        name, blank_values[0] if blank_values else np.nan, column_indices
    )

    names, conversions = list(values), {}
    for index, column_index in enumerate(column_indices):
        column = outputs[:, index]
        distinct_outputs, counts = np.unique(column, return_counts=True)
        default_output = (
            distinct_outputs[counts.argmax()] if unseen_output is None else unseen_output[index]
        )
        differs = (column != default_output) & ~(np.isnan(column) & np.isnan(default_output))
        conversions[str(column_index)] = Conversion(
            values={
                names[row]: _convert_nan_to_none(column[row]) for row in np.flatnonzero(differs)
            },
            otherwise=_convert_nan_to_none(default_output),
            if_blank=None if blank_output is None else _convert_nan_to_none(blank_output[index]),
            if_unseen=None if unseen_output is None else _convert_nan_to_none(unseen_output[index]),
        )
    fallback_outputs: dict[Literal["blank", "unseen"], Any] = {
        "blank": blank_output,
        "unseen": unseen_output,
    }
    return FeatureMap(
        categories=names,
        conversions=conversions,
        handles=[situation for situation, output in fallback_outputs.items() if output is not None],
        missing_in_training=_infer_missing_in_training(traces, blank_output),
    )


def _infer_missing_in_training(
    traces: Iterable[ColumnTrace], blank_output: Floats | None
) -> bool | None:
    """Return whether the feature had blanks in training, or None if the steps do not show it."""
    if blank_output is None:
        return False
    return any(trace.had_blanks for trace in traces) or None


def _convert_nan_to_none(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
