"""Read Excel workbooks."""

from collections.abc import Collection
from zipfile import ZipFile

import fastexcel
import numpy as np
import numpy.typing as npt
import polars as pl

from finalsay.errors import InvalidTable, TooLarge, format_suggestion
from finalsay.tabular.header import MAX_HEADER_ROW, find_header
from finalsay.tabular.sheet import Sheet, check_column_count
from finalsay.tabular.source import TableSource
from finalsay.tabular.xlsx_metadata import (
    MergedRange,
    SheetMetadata,
    read_sheet_metadata,
    replace_error_values,
)

MAX_UNCOMPRESSED_BYTES = 2**30


def read_workbook(
    source: TableSource, expected_columns: Collection[str], sheet_name: str | None, zipped: bool
) -> Sheet:
    """Read `sheet_name`, or else the sheet whose header best matches `expected_columns`.

    Raises:
        InvalidTable: If the sheet does not exist, or several sheets match equally.
        TooLarge: If the workbook exceeds a size limit.
    """
    if zipped:
        with ZipFile(source.path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
                raise TooLarge(f"{source}: the workbook is over 1 GB unpacked. Save it as CSV.")
    content = source.path.read_bytes()
    try:
        return _read_best_sheet(source, content, expected_columns, sheet_name, zipped)
    except fastexcel.FastExcelError:
        if not zipped:
            raise
        return _read_best_sheet(
            source, replace_error_values(content), expected_columns, sheet_name, zipped
        )


def _read_best_sheet(
    source: TableSource,
    content: bytes,
    expected_columns: Collection[str],
    sheet_name: str | None,
    zipped: bool,
) -> Sheet:
    workbook = fastexcel.read_excel(content)
    if sheet_name is not None and sheet_name not in workbook.sheet_names:
        hint = (
            format_suggestion(sheet_name, workbook.sheet_names)
            or f" It has: {', '.join(workbook.sheet_names)}."
        )
        raise InvalidTable(f"{source} has no sheet '{sheet_name}'.{hint}")
    headers = {}
    for name in workbook.sheet_names if sheet_name is None else [sheet_name]:
        leading_rows = workbook.load_sheet(
            name, header_row=None, skip_rows=0, n_rows=MAX_HEADER_ROW, dtypes="string"
        )
        headers[name] = find_header(leading_rows.to_polars().rows(), expected_columns)
    if not headers:
        raise InvalidTable(f"{source} has no sheets.")
    name = max(headers, key=lambda name: headers[name].score)
    header = headers[name]
    tied_sheets = [other for other in headers if headers[other].match_count == header.match_count]
    if header.match_count and len(tied_sheets) > 1:
        raise InvalidTable(
            f"{source}: several sheets have the columns ({', '.join(tied_sheets)}). "
            "Choose one with --sheet."
        )
    check_column_count(source, header.names)
    if not header.names:
        return Sheet(header, pl.LazyFrame())
    cells, column_offset = _read_cells(workbook, name, header.row - 1)
    metadata = read_sheet_metadata(content, name) if zipped else SheetMetadata()
    cells = _fill_merged_cells(cells, metadata.merged_ranges, header.row + 1, column_offset)
    uncalculated_rows = {
        index - column_offset: rows for index, rows in metadata.uncalculated_rows.items()
    }
    notes = [f"Read the sheet '{name}'."] if len(headers) > 1 else []
    return Sheet(header, cells.lazy(), notes=notes, uncalculated_rows=uncalculated_rows)


def _fill_merged_cells(
    cells: pl.DataFrame, merged_ranges: list[MergedRange], first_row: int, column_offset: int
) -> pl.DataFrame:
    """Copy each merged cell's value to all its rows. `first_row` is the number of the first row."""
    source_indices: dict[str, npt.NDArray[np.intp]] = {}
    for merged in merged_ranges:
        name, start = str(merged.column_index - column_offset), merged.first_row - first_row
        if start >= 0 and name in cells:
            if name not in source_indices:
                source_indices[name] = np.arange(cells.height)
            source_indices[name][start : merged.last_row - first_row + 1] = start
    return cells.with_columns(
        cells[name].gather(indices) for name, indices in source_indices.items()
    )


def _read_cells(
    workbook: fastexcel.ExcelReader, sheet_name: str, header_row: int
) -> tuple[pl.DataFrame, int]:
    """Return the rows below the zero-based `header_row`, and the index of their first column.

    fastexcel turns text such as "None" in a numeric column into null, so a column that lost values
    is read again as text.
    """
    sheet = workbook.load_sheet(sheet_name, header_row=header_row, schema_sample_rows=None)
    typed = sheet.to_polars()
    if nullable_names := [
        column.name for column in typed if column.dtype != pl.String and column.has_nulls()
    ]:
        texts = workbook.load_sheet(sheet_name, header_row=header_row, dtypes="string").to_polars()
        typed = pl.DataFrame(
            [
                texts[column.name]
                if column.name in nullable_names and texts[column.name].count() > column.count()
                else column
                for column in typed
            ]
        )
    typed.columns = [str(index) for index in range(typed.width)]
    return typed, sheet.selected_columns[0].absolute_index
