"""Detect a file's format and open it with the matching reader."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from zipfile import BadZipFile

import fastexcel
import polars as pl

from finalsay.errors import InvalidTable, TooLarge
from finalsay.tabular import stat_files
from finalsay.tabular.delimited import read_delimited
from finalsay.tabular.options import ReadOptions
from finalsay.tabular.rows import MAX_ROW_COUNT
from finalsay.tabular.sheet import Sheet, build_sheet
from finalsay.tabular.source import TableSource
from finalsay.tabular.workbooks import read_workbook

MAX_FILE_BYTES = 4 * 2**30
_MIN_TEXT_LIMIT_BYTES = 2**28
_MAX_COMPRESSION_RATIO = 500
_CORRUPTION_ERRORS = (
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    fastexcel.FastExcelError,
    BadZipFile,
    # zipfile raises these two for a corrupt version number or file name.
    NotImplementedError,
    UnicodeDecodeError,
)


@contextmanager
def open_sheet(
    source: TableSource, expected_columns: Collection[str], options: ReadOptions
) -> Iterator[Sheet]:
    """Yield the sheet of the file `source`.

    The sheet is lazy, so parser errors inside the `with` block are also translated.

    Raises:
        InvalidTable: If the file is corrupt or its format is unsupported.
        TooLarge: If the file exceeds a size limit.
    """
    if source.path.stat().st_size > MAX_FILE_BYTES:
        raise TooLarge(
            f"{source}: a table has at most {MAX_FILE_BYTES // 2**30} GB. Split the file."
        )
    with source.path.open("rb") as stream:
        signature = stream.read(4)
    try:
        if signature == b"PAR1":
            yield _read_parquet(source)
        elif source.path.suffix.lower() in stat_files.SUFFIXES:
            yield stat_files.read_stat_file(source, options.encoding)
        elif signature in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            yield read_workbook(
                source, expected_columns, options.sheet, zipped=signature.startswith(b"PK")
            )
        elif signature.startswith((b"\x1f\x8b", b'{"', b"[{")):
            raise InvalidTable(f"{source} is compressed, or JSON. Give plain CSV, Parquet or xlsx.")
        else:
            with TemporaryFile() as buffer:
                yield read_delimited(source, expected_columns, options, buffer)
    except _CORRUPTION_ERRORS as error:
        cause = str(error).partition("\n")[0][:200]
        raise InvalidTable(
            f"{source} cannot be read as CSV, Parquet or xlsx: it is damaged ({cause}). "
            "Save it again."
        ) from None


def _read_parquet(source: TableSource) -> Sheet:
    """Scan a Parquet file, raising `TooLarge` if its decoded text exceeds the limit.

    Parquet stores a repeated string once, so a small file can expand beyond the available memory.
    """
    cells = pl.scan_parquet(source.path.absolute(), glob=False, hive_partitioning=False)
    sheet = build_sheet(source, cells)
    lengths = sheet.cells.head(MAX_ROW_COUNT).select(
        pl.selectors.string().str.len_bytes(),
        (pl.selectors.categorical() | pl.selectors.enum()).cat.len_bytes(),
        pl.selectors.binary().bin.size(),
    )
    sizes = lengths.select(pl.all().cast(pl.Int64).sum()).collect(engine="streaming")
    limit = max(_MIN_TEXT_LIMIT_BYTES, _MAX_COMPRESSION_RATIO * source.path.stat().st_size)
    if sum(size.item() for size in sizes) > limit:
        raise TooLarge(f"{source}: its text unpacks to over {limit // 2**20:,} MB. Save it as CSV.")
    return sheet
