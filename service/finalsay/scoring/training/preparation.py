"""Validate a labelled table and derive the layout that a model is trained with."""

import polars as pl

from finalsay.errors import InvalidProgram, InvalidTable
from finalsay.program import Program
from finalsay.schemas.estimates import MIN_GROUP_SIZE
from finalsay.scoring.baseline import count_common_categories
from finalsay.scoring.layout import Layout, ModelColumn, ModelInput
from finalsay.stats.arrays import BoolArray
from finalsay.text import format_list

MAX_CATEGORY_COUNT = 1000


def require_thresholds(program: Program) -> None:
    """Raise `InvalidProgram` if the program cannot turn a probability into a level."""
    if not program.thresholds:
        raise InvalidProgram(
            f"The program '{program.name}' has no thresholds, so a model's probability would give "
            "no level. Add `thresholds` to its file and apply it again."
        )


def require_columns(features: pl.DataFrame, names: list[str]) -> None:
    """Raise `InvalidTable` if `features` lacks any of the columns `names`."""
    missing_names = [name for name in names if name not in features.columns]
    if missing_names:
        raise InvalidTable(
            f"The table lacks the model's features: {format_list(missing_names, 20)}."
        )


def build_training_layout(
    program: Program, features: pl.DataFrame, training_mask: BoolArray | None = None
) -> Layout:
    """Build a layout with a column for each input and for each frequent special code.

    Args:
        training_mask: Selects the rows that the model will be fitted to. None selects all.
    """
    if not program.inputs:
        raise InvalidProgram(
            f"The program '{program.name}' has no features to train on. List them under [features]."
        )
    require_columns(features, list(program.inputs))
    training_features = features if training_mask is None else features.filter(training_mask)
    special_columns = [
        ModelColumn(name=f"{name} = {code!r}", feature=name, special=code)
        for name, feature in program.inputs.items()
        for code in feature.special
        if (features[name] == code).sum() >= MIN_GROUP_SIZE
    ]
    return Layout(
        inputs=[
            ModelInput(
                feature=name,
                type=feature.type,
                categories=_list_frequent_categories(features[name])
                if feature.type == "category"
                else [],
                seen_missing=training_features[name].has_nulls(),
                special=feature.special,
            )
            for name, feature in program.inputs.items()
        ],
        columns=[ModelColumn(name=name, feature=name) for name in program.inputs] + special_columns,
    )


def _list_frequent_categories(column: pl.Series) -> list[str]:
    return sorted(name for name, _ in count_common_categories(column)[:MAX_CATEGORY_COUNT])
