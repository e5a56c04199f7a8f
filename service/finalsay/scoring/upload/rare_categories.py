"""Keep rare category names out of a model's ledger entry, which cannot be erased."""

import secrets
from collections import defaultdict

import polars as pl

from finalsay.program import Program
from finalsay.scoring.base_scorer import BaseScorer
from finalsay.scoring.baseline import count_common_categories
from finalsay.scoring.encoding import resolve_conversion
from finalsay.scoring.layout import Conversion, Layout, ModelColumn, ModelInput


def redact_rare_categories(
    model: BaseScorer, program: Program, rows: pl.DataFrame | None
) -> Layout:
    """Return an equivalent layout that names only declared or frequent categories.

    Any other category is dropped if the model scores it like an unseen one, and is otherwise stored
    as a salted digest.
    """
    layout = model.layout
    indices_by_feature = defaultdict(list)
    for index, column in enumerate(layout.columns):
        indices_by_feature[column.feature].append(index)

    inputs, columns = [], list(layout.columns)
    for model_input in layout.inputs:
        public_categories = {"true", "false", *(program.features[model_input.feature].values or {})}
        if rows is not None and model_input.categories:
            category_counts = count_common_categories(rows[model_input.feature])
            public_categories |= {
                name if model_input.type != "number" else name.removesuffix(".0")
                for name, _ in category_counts
            }
        if rare := set(model_input.categories) - public_categories:
            column_indices = indices_by_feature[model_input.feature]
            used_conversions = [
                resolve_conversion(columns[index], model_input)
                for index in column_indices
                if model.structure.is_used[index]
            ]
            dropped = rare - _find_distinguishable_categories(model_input, used_conversions)
            model_input = model_input.model_copy(update={"salt": secrets.token_hex(16)})
            stored_names = {
                name: model_input.hash_category(name) if name in rare else name
                for name in model_input.categories
                if name not in dropped
            }
            for column_index in column_indices:
                columns[column_index] = _rename_column(
                    columns[column_index], f"{model_input.feature}#{column_index}", stored_names
                )
            model_input = model_input.model_copy(update={"categories": list(stored_names.values())})
        inputs.append(model_input)
    return layout.model_copy(update={"inputs": inputs, "columns": columns})


def _find_distinguishable_categories(
    model_input: ModelInput, used_conversions: list[Conversion]
) -> set[str]:
    """Return the categories that may score differently from an unseen category."""
    if (
        model_input.type != "category"
        or model_input.codes
        or "unseen" not in model_input.handles
        or any(
            conversion.values is None or conversion.otherwise != conversion.if_unseen
            for conversion in used_conversions
        )
    ):
        return set(model_input.categories)
    return {name for conversion in used_conversions for name in conversion.values or {}}


def _rename_column(column: ModelColumn, name: str, stored_names: dict[str, str]) -> ModelColumn:
    """Return `column` under a new `name`, with its categories replaced by `stored_names`."""
    conversion = column.conversion
    if conversion and conversion.values:
        values = {
            stored_names[category]: value
            for category, value in conversion.values.items()
            if category in stored_names
        }
        conversion = conversion.model_copy(update={"values": values})
    one_hot = column.one_hot and stored_names[column.one_hot]
    return column.model_copy(update={"name": name, "one_hot": one_hot, "conversion": conversion})
