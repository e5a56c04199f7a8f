"""Parse the `factors` column of a decision log: feature names joined by `|`."""

from collections.abc import Collection

import polars as pl

from finalsay.program.features import MAX_CATEGORY_LENGTH
from finalsay.tabular.header import normalize_name
from finalsay.tabular.table import TableColumn
from finalsay.text import format_count, format_list

MAX_FACTOR_COUNT = 6
MAX_DISTINCT_FACTORS = 10_000
FACTORS_DTYPE = pl.List(pl.Categorical)
# Split in batches: as lists of strings, factors use more memory than all other columns together.
_BATCH_ROW_COUNT = 500_000


def parse_factors(column: TableColumn, feature_names: Collection[str]) -> pl.Series:
    """Parse each cell as a list of up to `MAX_FACTOR_COUNT` distinct names.

    A name that matches one of `feature_names` takes that spelling. Others are kept, and reported in
    a note.
    """
    cells, notes = column.cells, column.table.notes
    is_list_column = cells.dtype in (pl.List(pl.String), pl.List(pl.Categorical()))
    text = cells.cast(pl.List(pl.String)).list.join("|") if is_list_column else column.to_text()
    column.reject_cells(text.str.contains("\0", literal=True), "holds a NUL character.")
    offsets = range(0, len(text), _BATCH_ROW_COUNT)
    lists = pl.concat(
        [_split_names(text.slice(start, _BATCH_ROW_COUNT)) for start in offsets], rechunk=True
    )
    names = sorted(lists.list.explode(empty_as_null=False, keep_nulls=False).unique())
    if len(names) > MAX_DISTINCT_FACTORS or any(len(name) > MAX_CATEGORY_LENGTH for name in names):
        column.reject_cells(lists.is_not_null(), "is not a list of feature names joined by |.")
        return lists
    feature_by_key = {normalize_name(name): name for name in feature_names}
    feature_by_name = {
        name: name if name in feature_names else feature_by_key.get(normalize_name(name))
        for name in names
    }
    if feature_names and (unknown_names := [name for name in names if not feature_by_name[name]]):
        notes.append(
            f"Factors that are not features of the program: {format_list(unknown_names, 20)}."
        )
    if replacements := {
        name: feature for name, feature in feature_by_name.items() if feature not in (None, name)
    }:
        lists = lists.list.eval(pl.element().cast(pl.String).replace(replacements)).cast(
            FACTORS_DTYPE
        )
    lists = lists.list.unique(maintain_order=True)
    if truncated_count := int((lists.list.len() > MAX_FACTOR_COUNT).sum()):
        notes.append(
            f"Kept only the first {MAX_FACTOR_COUNT} factors of "
            f"{format_count(truncated_count, 'row')}."
        )
    return lists.list.head(MAX_FACTOR_COUNT)


def _split_names(text: pl.Series) -> pl.Series:
    """Split each cell at `|`, dropping padding and empty names."""
    text = text.replace("NA", None).str.replace_all(r"\s*\|[\s|]*", "|").str.strip_chars("| ")
    return text.replace("", None).str.split("|").cast(FACTORS_DTYPE)
