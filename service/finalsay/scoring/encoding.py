"""Encode features as columns of floats, identically for training, verification and scoring.

Each feature first becomes one code: a number, NaN for a blank, or `UNSEEN`. The codes are then
expanded into the model's columns.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from finalsay.program import FeatureValue
from finalsay.program.features import MAX_FEATURE_MAGNITUDE
from finalsay.program.section import normalize_code
from finalsay.scoring.layout import Conversion, Layout, ModelColumn, ModelInput, Scale
from finalsay.scoring.treeshap.kernels import Array, compile_kernel

type Matrix = NDArray[np.floating[Any]]

UNSEEN = -math.inf
"""The code of a value that the model never saw."""
AVERAGED = math.inf
"""A column's value where the trees are to be averaged over both branches."""
_SPECIAL_CODE_PLACEHOLDER = -1e30
"""The value of a numeric column for a special code, which has an indicator column of its own."""
_RULE_DTYPE = np.dtype(
    [
        ("source", np.int64),
        ("is_number", bool),
        ("float32", bool),
        ("mean", np.float64),
        ("sd", np.float64),
        ("missing", np.float64),
        ("secondary_missing", np.float64),
        ("otherwise", np.float64),
        ("if_blank", np.float64),
        ("if_unseen", np.float64),
    ],
    align=True,
)
_OVERRIDE_DTYPE = np.dtype([("column", np.int64), ("code", np.float64), ("value", np.float64)])


class Encoder:
    """Encodes cases for one layout.

    With `averaging`, a blank or unseen input that the model has no rule for becomes `AVERAGED`.
    Without it, the columns are exactly what the model's own library would receive.
    """

    def __init__(self, layout: Layout, *, averaging: bool = False) -> None:
        self._inputs, self._features = layout.inputs, layout.features
        self._dtype = np.dtype(layout.precision)
        index_by_feature = {name: index for index, name in enumerate(self._features)}
        self.feature_indices = np.array(
            [index_by_feature[column.feature] for column in layout.columns]
        )
        """For each column, the index of its feature."""
        self.codes: dict[str, dict[Any, float]] = {
            model_input.feature: dict(
                zip(
                    model_input.categories,
                    model_input.codes or range(len(model_input.categories)),
                    strict=True,
                )
            )
            for model_input in layout.inputs
            if model_input.type == "category" or model_input.categories
        }
        self._categorical_inputs = [
            (index_by_feature[name], codes) for name, codes in self.codes.items()
        ]

        special_columns = {(column.feature, column.special) for column in layout.columns}
        self._code_replacements = [
            (index, code, UNSEEN)
            for index, model_input in enumerate(layout.inputs)
            for code in model_input.special
            if (model_input.feature, code) not in special_columns
        ] + [
            (index, model_input.missing_code, math.nan)
            for index, model_input in enumerate(layout.inputs)
            if model_input.missing_code is not None
        ]

        rules, overrides = [], []
        for index, (column, feature_index) in enumerate(
            zip(layout.columns, self.feature_indices, strict=True)
        ):
            model_input = layout.inputs[feature_index]
            conversion = resolve_conversion(column, model_input)
            rules.append((feature_index, *_build_rule(conversion, model_input, averaging)))
            values = {
                self.codes[model_input.feature][category]: value
                for category, value in (conversion.values or {}).items()
            }
            if column.special is None:
                values |= dict.fromkeys(model_input.special, _SPECIAL_CODE_PLACEHOLDER)
            else:
                values[column.special] = 1
            overrides += [(index, code, _clamp_or_nan(value)) for code, value in values.items()]
        self._rules, self._overrides = (
            np.array(rules, _RULE_DTYPE),
            np.array(overrides, _OVERRIDE_DTYPE),
        )

    def encode_case(
        self, features: Mapping[str, FeatureValue]
    ) -> tuple[Matrix, list[int], list[int]]:
        """Return one case's columns, and the indices of its blank and of its unseen inputs."""
        values: list[Any] = list(map(features.get, self._features))
        for index, category_codes in self._categorical_inputs:
            code = category_codes.get(values[index])
            values[index] = self._look_up_code(index, values[index]) if code is None else code
        for index, code, replacement in self._code_replacements:
            if values[index] == code:
                values[index] = replacement
        codes = np.fromiter(values, np.float64, len(values))
        row = np.empty(len(self._rules), self._dtype)
        if _expand_row(codes, row, self._rules, self._overrides):
            return row, [], []
        blank, unseen = np.flatnonzero(np.isnan(codes)), np.flatnonzero(codes == UNSEEN)
        return row, blank.tolist(), unseen.tolist()

    def encode_frame(self, frame: pl.DataFrame) -> Matrix:
        """Return the model's columns for every row of `frame`."""
        return self.expand_codes(self.compute_codes(frame))

    def compute_codes(self, frame: pl.DataFrame) -> NDArray[np.float64]:
        """Return a matrix with one code per row of `frame` and input."""
        codes = np.empty((frame.height, len(self._inputs)))
        for index, model_input in enumerate(self._inputs):
            column = frame[model_input.feature].cast(
                pl.String if model_input.type == "category" else pl.Float64
            )
            if model_input.feature in self.codes:
                convert = bool if model_input.type == "boolean" else lambda value: value
                code_by_value = {
                    value: self._look_up_code(index, convert(value))
                    for value in column.drop_nulls().unique()
                }
                column = column.replace_strict(code_by_value, default=None, return_dtype=pl.Float64)
            codes[:, index] = column.cast(pl.Float64).to_numpy()
        for index, code, replacement in self._code_replacements:
            codes[codes[:, index] == code, index] = replacement
        return codes

    def expand_codes(self, codes: NDArray[np.float64]) -> Matrix:
        """Expand rows of one code per feature into rows of the model's columns."""
        rows = np.empty((len(codes), len(self._rules)), self._dtype)
        _expand_rows(codes, rows, self._rules, self._overrides)
        return rows

    def _look_up_code(self, index: int, value: FeatureValue) -> float:
        """Return the code of a category `value`, which may be stored by name or as a digest."""
        if value is None:
            return math.nan
        model_input = self._inputs[index]
        codes, category = self.codes[model_input.feature], normalize_code(value)
        if category not in codes and model_input.salt:
            category = model_input.hash_category(category)
        return float(codes.get(category, UNSEEN))


def resolve_conversion(column: ModelColumn, model_input: ModelInput) -> Conversion:
    """Express any kind of column (plain, one-hot or indicator) as a `Conversion`."""
    if column.conversion:
        return column.conversion
    if column.one_hot is not None:
        blank = 0.0 if model_input.missing_as_zeros else None
        return Conversion(values={column.one_hot: 1}, otherwise=0, if_blank=blank, if_unseen=blank)
    if column.marks_missing:
        return Conversion(values={}, otherwise=0, if_blank=1, if_unseen=1)
    return Conversion() if column.special is None else Conversion(values={}, otherwise=0)


def _build_rule(
    conversion: Conversion, model_input: ModelInput, averaging: bool
) -> tuple[float, ...]:
    """Return the fields of a `_RULE_DTYPE` record that follow `source`."""
    scale = conversion.scale or Scale()
    return (
        conversion.values is None,
        scale.float32,
        scale.mean,
        scale.sd,
        *map(_clamp_or_nan, [*conversion.missing_values, None, None][:2]),
        _clamp_or_nan(conversion.otherwise),
        AVERAGED
        if averaging and model_input.averages_blanks
        else _clamp_or_nan(conversion.if_blank),
        AVERAGED
        if averaging and "unseen" not in model_input.handles
        else _clamp_or_nan(conversion.if_unseen),
    )


def _clamp_or_nan(value: float | None) -> float:
    """Clamp `value` to the float32 range, or return NaN for None."""
    return (
        math.nan
        if value is None
        else max(-MAX_FEATURE_MAGNITUDE, min(value, MAX_FEATURE_MAGNITUDE))
    )


@compile_kernel
def _expand_row(codes: Array, row: Array, rules: Array, overrides: Array) -> bool:
    """Fill `row` from `codes`, and return True if no code was blank or unseen."""
    is_complete, to_dtype = True, row.dtype.type
    for column in range(len(rules)):
        rule = rules[column]
        code = codes[rule.source]
        if code != code or code == UNSEEN:
            row[column], is_complete = rule.if_unseen if code == UNSEEN else rule.if_blank, False
        elif rule.is_number:
            if rule.float32:
                code = (np.float32(code) - np.float32(rule.mean)) / np.float32(rule.sd)
            else:
                code = (code - rule.mean) / rule.sd
            value = to_dtype(max(-MAX_FEATURE_MAGNITUDE, min(code, MAX_FEATURE_MAGNITUDE)))
            is_missing = (value == to_dtype(rule.missing)) | (
                value == to_dtype(rule.secondary_missing)
            )
            row[column] = np.nan if is_missing else value
        else:
            row[column] = rule.otherwise
    for override in overrides:
        if codes[rules[override.column].source] == override.code:
            row[override.column] = override.value
    return is_complete


@compile_kernel
def _expand_rows(codes: Array, rows: Array, rules: Array, overrides: Array) -> None:
    for index in range(len(codes)):
        _expand_row(codes[index], rows[index], rules, overrides)
