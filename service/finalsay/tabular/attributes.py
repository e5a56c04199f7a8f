"""Read the feature and group columns that training tables and decision logs have in common."""

from collections.abc import Mapping

import polars as pl

from finalsay.program import Feature, Program
from finalsay.tabular import categories
from finalsay.tabular.numbers import parse_numbers
from finalsay.tabular.table import Table, TableColumn
from finalsay.text import format_list


def _parse_feature(column: TableColumn, feature: Feature, scale: float) -> pl.Series:
    """Parse `column` as the type of `feature`, accepting a category's code or unique label."""
    if feature.type == "number":
        return parse_numbers(
            column, feature.lower_bound, feature.upper_bound, scale, special=feature.special
        )
    if feature.type == "boolean":
        return categories.parse_booleans(column)
    if feature.values is None:
        return categories.parse_free_categories(column)
    code_by_label = {label: code for code, label in feature.values.items()}
    labels = list(feature.values.values())
    unique_labels = {
        label: code for label, code in code_by_label.items() if labels.count(label) == 1
    }
    return categories.parse_choices(
        column, unique_labels | categories.build_identity_map(feature.values)
    )


def read_attributes(
    table: Table,
    program: Program,
    sources: Mapping[str, str],
    scales: Mapping[str, float],
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the program's features and groups as two frames.

    A column that the file lacks is null on every row, and is reported in `table.notes`.

    Args:
        sources: The file's column name for each feature and group.
        scales: The multiplier for each numeric feature that has one.
    """
    names = list(dict.fromkeys([*program.features, *program.groups]))
    present_names = [name for name in names if table.has_column(sources[name])]
    if absent_names := [name for name in names if name not in present_names]:
        table.notes.append(
            f"Not in the file, so missing on every row: {format_list(absent_names, 20)}."
        )
    dtype_by_type = {"number": pl.Float64, "boolean": pl.Boolean, "category": pl.String}
    free_category = Feature(type="category")
    columns = {
        name: pl.repeat(None, len(table.row_numbers), eager=True).cast(
            dtype_by_type[program.features.get(name, free_category).type]
        )
        for name in absent_names
    }

    def parse_column(name: str, column: TableColumn) -> pl.Series:
        return _parse_feature(
            column, program.features.get(name, free_category), scales.get(name, 1)
        )

    columns |= table.parse_columns({name: sources[name] for name in present_names}, parse_column)
    if empty_names := [name for name in present_names if not columns[name].count()]:
        table.notes.append(f"Empty on every row: {format_list(empty_names, 20)}.")
    features = pl.DataFrame({name: columns[name] for name in program.features})
    groups = pl.DataFrame(
        {name: categories.cast_to_codes(columns[name]) for name in program.groups}
    )
    return features, groups
