"""Separate data rows from empty and totals rows, and reject ragged rows."""

import re

import polars as pl

from finalsay.errors import InvalidTable, TooLarge
from finalsay.tabular.cell_errors import CellErrors
from finalsay.tabular.sheet import END_OF_ROW, Sheet

MAX_ROW_COUNT = 10_000_000
_PADDING = " \t\r\n\0\u00a0\u2007\u202f\u200b\u3000\ufeff" + END_OF_ROW
_TOTALS_PATTERN = r"(?i)^(grand )?(totals?|sum|summe|gesamt)"
_MAX_FOOTER_ROWS = 50


def trim_padding(text: pl.Expr) -> pl.Expr:
    """Strip whitespace and invisible padding, mapping empty results to null."""
    stripped = text.str.strip_chars(_PADDING)
    return pl.when(stripped != "").then(stripped)


def find_data_rows(sheet: Sheet, errors: CellErrors, notes: list[str]) -> pl.Series:
    """Return a mask that is false for empty rows and trailing totals rows.

    A note for each totals row is appended to `notes`.

    Raises:
        InvalidTable: If there are no data rows, or a CSV row has the wrong length.
        TooLarge: If there are more than `MAX_ROW_COUNT` rows.
    """
    first_row_number = sheet.header.row + 1
    last_column = max(index for index, name in enumerate(sheet.header.names) if name)
    shapes = _scan_row_shapes(sheet, last_column).with_row_index("row", first_row_number)
    if len(shapes) > MAX_ROW_COUNT:
        raise TooLarge(
            f"{errors.source}: a table has at most {MAX_ROW_COUNT:,} rows. Split the file."
        )
    mask = shapes["first"].is_not_null()
    if not mask.any():
        raise InvalidTable(f"{errors.source} has no rows below its header.")
    if footer_indices := _find_footer_totals(sheet, shapes["first"]):
        mask = mask.scatter(footer_indices, False)
        notes += [
            f"Left out row {index + first_row_number}, which holds totals."
            for index in footer_indices
        ]
    if sheet.separator:
        _reject_ragged_rows(shapes.filter(mask), sheet.header.names[last_column], errors)
    return mask


def _find_footer_totals(sheet: Sheet, first_values: pl.Series) -> list[int]:
    """Return the indices of the trailing rows that start with "Total", unless a data row does too.

    More words may follow only in a row with a single cell, since "Total Energy" can be a name.
    """
    non_empty = first_values.is_not_null().arg_true()
    indices: list[int] = []
    for index in reversed(non_empty.slice(1).tail(_MAX_FOOTER_ROWS).to_list()):
        is_label = re.match(rf"{_TOTALS_PATTERN}:?$", first_values[index])
        is_summary_line = re.match(
            rf"{_TOTALS_PATTERN}\b", first_values[index]
        ) and _has_single_cell(sheet, index)
        if not (is_label or is_summary_line):
            break
        indices.insert(0, index)
    if indices and first_values.head(indices[0]).str.contains(rf"{_TOTALS_PATTERN}:?$").any():
        return []
    return indices


def _has_single_cell(sheet: Sheet, index: int) -> bool:
    row = (
        sheet.cells.slice(index, 1).select(trim_padding(pl.all().cast(pl.String))).collect().row(0)
    )
    return len(row) - row.count(None) == 1


def _scan_row_shapes(sheet: Sheet, last_column: int) -> pl.DataFrame:
    """Return each row's first value, whether it is short, and any cell after `last_column`.

    Only a CSV row can be short or have an extra cell.
    """
    cells = sheet.cells.head(MAX_ROW_COUNT + 1)
    texts = [
        trim_padding(pl.col(index))
        if dtype == pl.String
        else pl.when(pl.col(index).is_not_null()).then(pl.lit("?"))
        for index, dtype in cells.collect_schema().items()
    ]
    irregular, extra_cell, is_short = texts[0].is_null(), pl.lit(None, pl.String), pl.lit(False)
    if sheet.separator:
        irregular |= pl.nth(last_column + 1).ne_missing(END_OF_ROW)
        extra_cell, is_short = (
            texts[-1],
            pl.any_horizontal(pl.nth(range(last_column + 1)) == END_OF_ROW),
        )
    shapes = cells.select(
        first=texts[0], short=False, extra_cell=extra_cell, irregular=irregular
    ).collect()
    if not shapes["irregular"].any():
        return shapes
    # Inspect every cell of the irregular rows only.
    details = cells.filter(irregular).select(
        first=pl.coalesce(texts), short=is_short.fill_null(False)
    )
    indices = shapes["irregular"].arg_true()
    return shapes.with_columns(
        shapes[column.name].scatter(indices, column) for column in details.collect()
    )


def _reject_ragged_rows(shapes: pl.DataFrame, last_header: str, errors: CellErrors) -> None:
    """Raise `InvalidTable` for rows of the wrong length, whose values may be misaligned."""
    short_rows = shapes.filter("short")
    message = "is absent: the row has fewer cells than the header."
    errors.add(last_header, short_rows["row"], short_rows["extra_cell"], message)
    long_rows = shapes.drop_nulls("extra_cell")
    message = "lies beyond this last column. Put values that hold the separator in quotes."
    errors.add(last_header, long_rows["row"], long_rows["extra_cell"], message)
    errors.raise_if_any()
