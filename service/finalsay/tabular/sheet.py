"""The format-independent result of a reader: a header and the cells below it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import polars as pl

from finalsay.errors import TooLarge
from finalsay.tabular.coding import ValueCoding
from finalsay.tabular.header import Header
from finalsay.tabular.source import TableSource

MAX_COLUMN_COUNT = 5_000
# A sentinel cell that marks the end of a CSV row, because Polars pads short rows with nulls.
END_OF_ROW = "\x1e"


@dataclass(frozen=True)
class Sheet:
    """The unparsed content of a table file."""

    header: Header
    cells: pl.LazyFrame
    """Every row below the header, including empty ones. Columns are named by index: "0", "1", …"""
    separator: str | None = None
    """The delimiter, or None if not CSV. CSV has one extra column, for `END_OF_ROW`."""
    notes: list[str] = field(default_factory=list)
    codings: Mapping[int, ValueCoding] = field(default_factory=dict)
    """The coding of each column that has one, by index."""
    uncalculated_rows: Mapping[int, list[int]] = field(default_factory=dict)
    """The row numbers of the formulas without a stored result, by column index."""


def check_column_count(source: TableSource, names: Collection[str]) -> None:
    """Raise `TooLarge` if there are more than `MAX_COLUMN_COUNT` names."""
    if len(names) > MAX_COLUMN_COUNT:
        raise TooLarge(f"{source}: a table has at most {MAX_COLUMN_COUNT:,} columns.")


def build_sheet(source: TableSource, cells: pl.LazyFrame) -> Sheet:
    """Build a sheet for a format that stores its column names separately from its rows."""
    names = cells.collect_schema().names()
    check_column_count(source, names)
    indexed_cells = cells.select(pl.nth(index).alias(str(index)) for index in range(len(names)))
    return Sheet(Header(0, [name.strip() for name in names], 0), indexed_cells)
