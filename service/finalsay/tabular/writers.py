"""Write a table incrementally as CSV, Parquet or an Excel workbook."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
lazy from fastexcel import FastExcelError, read_excel
lazy from xlsxwriter import Workbook

from finalsay.errors import InvalidInput
from finalsay.schemas.rows import TableFormat
from finalsay.tabular.formula_escaping import encode_safe_csv

MAX_EXCEL_ROWS = 1_048_575
"""The capacity of a sheet, excluding the header row."""
_ROWS_PER_GROUP = 10_000


def check_row_limit(table_format: TableFormat, row_count: int) -> None:
    """Raise `InvalidInput` if `table_format` cannot hold `row_count` rows."""
    if table_format == "xlsx" and row_count > MAX_EXCEL_ROWS:
        raise InvalidInput(
            f"There are {row_count:,} rows, and an Excel sheet holds {MAX_EXCEL_ROWS:,}. "
            "Choose CSV or Parquet, or narrow the rows with a filter."
        )


def write_table(batches: Iterable[pl.DataFrame], table_format: TableFormat, path: Path) -> None:
    """Write `batches` to `path` with mode 0600. At least one batch is required, even if empty."""
    path.touch()
    path.chmod(0o600)
    if table_format == "csv":
        with path.open("wb") as file:
            file.writelines(
                encode_safe_csv(batch, header=not index) for index, batch in enumerate(batches)
            )
        return
    with TemporaryDirectory(dir=path.absolute().parent) as temp_directory:
        (_write_parquet if table_format == "parquet" else _write_workbook)(
            batches, path, temp_directory
        )


def read_column_names(path: Path, table_format: TableFormat) -> list[str]:
    """Return the header of a file in the layout of `write_table`, or [] if it is unreadable."""
    try:
        if table_format == "parquet":
            return pl.scan_parquet(path.absolute(), glob=False).collect_schema().names()
        if table_format == "xlsx":
            return [
                column.name
                for column in read_excel(path).load_sheet(0, n_rows=0).available_columns()
            ]
    except pl.exceptions.PolarsError, pl.exceptions.PanicException, FastExcelError:
        return []
    with path.open("rb") as file:
        return file.readline(1000).decode(errors="replace").rstrip("\n").split(",")


def _write_parquet(batches: Iterable[pl.DataFrame], path: Path, temp_directory: str) -> None:
    """Spool `batches` to temporary files, and stream those into one Parquet file."""
    files = []
    for index, batch in enumerate(batches):
        files.append(Path(temp_directory, str(index)))
        batch.write_parquet(files[-1], compression="lz4")
    pl.scan_parquet(files, glob=False).sink_parquet(path, row_group_size=_ROWS_PER_GROUP)


def _write_workbook(batches: Iterable[pl.DataFrame], path: Path, temp_directory: str) -> None:
    """Write typed cells, so that no text is interpreted as a formula or a link."""
    options = {
        "constant_memory": True,
        "tmpdir": temp_directory,
        "use_zip64": True,
        "remove_timezone": True,
        "default_date_format": "yyyy-mm-dd hh:mm:ss",
    }
    with Workbook(path, options) as workbook:
        sheet = workbook.add_worksheet("rows")
        sheet.freeze_panes(1, 0)

        def write_text(row: int, column: int, text: str) -> None:
            # XlsxWriter copies a text that looks like its own markup into the sheet unescaped.
            if text.startswith("<r>"):
                sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:])
            else:
                sheet.write_string(row, column, text)

        writer_by_dtype: dict[Any, Any] = {
            pl.String: write_text,
            pl.Boolean: sheet.write_boolean,
            pl.Datetime: sheet.write_datetime,
        }
        row = 0
        for index, batch in enumerate(batches):
            writers = [
                writer_by_dtype.get(dtype.base_type(), sheet.write_number) for dtype in batch.dtypes
            ]
            if index == 0:
                for column, (name, dtype) in enumerate(batch.schema.items()):
                    write_text(0, column, name)
                    sheet.set_column(column, column, 20 if dtype == pl.Datetime else len(name) + 4)
            for values in batch.iter_rows():
                row += 1
                for column, value in enumerate(values):
                    if value is not None:
                        writers[column](row, column, value)
