"""Infer which inputs a model has learned to score when they are blank."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from finalsay.scoring.encoding import resolve_conversion
from finalsay.scoring.layout import Layout, ModelColumn, ModelInput
from finalsay.stats.arrays import BoolArray

type ObservedValues = Mapping[str, Collection[str | None]]
"""For each input, the categories in a model's training or check data, and None for a blank."""


def infer_blank_handling(
    layout: Layout, is_used: BoolArray, learned_missing: BoolArray, observed: ObservedValues
) -> Layout:
    """Return `layout` with every unknown `seen_missing` resolved from the data and the model.

    Args:
        is_used: For each column, whether it can affect the score.
        learned_missing: For each column, whether the model shows that it had missing values.
    """
    inputs = {model_input.feature: model_input for model_input in layout.inputs}
    used_features = set()
    seen_blank = {name for name, values in observed.items() if None in values}
    for index in np.flatnonzero(is_used).tolist():
        column = layout.columns[index]
        used_features.add(column.feature)
        if column.marks_missing or (
            learned_missing[index] and _is_missing_only_if_blank(column, inputs[column.feature])
        ):
            seen_blank.add(column.feature)
    # A blank in an unused input is harmless, so allow it unless data shows that it never occurs.
    seen_blank |= inputs.keys() - used_features - observed.keys()

    one_hot_features = {column.feature for column in layout.columns if column.one_hot is not None}
    for name, model_input in inputs.items():
        updates: dict[str, Any] = {}
        if model_input.seen_missing is None:
            updates["seen_missing"] = name in seen_blank
        if name in one_hot_features:
            # A category without a column may be the one that drop_first=True omitted.
            unlisted = set(filter(None, observed.get(name, ()))) - set(model_input.categories)
            updates["categories"] = [*model_input.categories, *sorted(unlisted)]
        inputs[name] = model_input.model_copy(update=updates)
    return layout.model_copy(update={"inputs": list(inputs.values())})


def _is_missing_only_if_blank(column: ModelColumn, model_input: ModelInput) -> bool:
    """Return whether a blank input, and nothing else, makes `column` missing."""
    conversion = resolve_conversion(column, model_input)
    # In a sparse matrix zeros are missing too, and the model may have learned from those.
    is_centered = bool(conversion.scale and conversion.scale.mean)
    zero_is_missing = 0 in conversion.missing_values and not is_centered
    category_is_missing = conversion.values is not None and None in (
        conversion.otherwise,
        *conversion.values.values(),
    )
    return conversion.if_blank is None and not zero_is_missing and not category_is_missing
