"""Access a table's columns by name, and report invalid cells by their row number in the file."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import polars as pl

from finalsay.errors import InvalidTable, format_suggestion
from finalsay.tabular.cell_errors import CellErrors
from finalsay.tabular.coding import ValueCoding
from finalsay.tabular.formula_escaping import unescape_formulas
from finalsay.tabular.header import locate_columns
from finalsay.tabular.options import ReadOptions
from finalsay.tabular.rows import find_data_rows, trim_padding
from finalsay.tabular.sheet import Sheet
from finalsay.tabular.source import TableSource
from finalsay.text import format_list
lazy from finalsay.tabular.formats import open_sheet

# Limits memory use: raw text is several times larger than the values parsed from it.
_MAX_BUFFERED_CELLS = 16_000_000
_SAMPLE_ROW_COUNT = 2_000


@dataclass(frozen=True)
class TableColumn:
    """The unparsed cells of one column, restricted to data rows."""

    table: Table
    name: str
    """The header as written in the file."""
    cells: pl.Series
    """Trimmed text with null for empty cells, or the native type of a typed format."""
    errors: CellErrors
    coding: ValueCoding | None = None
    codes: pl.Series | None = None
    """With a `coding`, the stored codes. `cells` then has their labels in their place."""

    @property
    def labels(self) -> Mapping[object, str]:
        return self.coding.labels if self.coding else {}

    def strip_labels(self, keep_missing: Sequence[float] = ()) -> TableColumn:
        """Return the column with its stored codes, including the user-missing `keep_missing`."""
        if self.coding is None or self.codes is None:
            return self
        return replace(self, cells=self.coding.mask_missing(self.codes, keep_missing), coding=None)

    def strip_partial_labels(self) -> TableColumn:
        """Return the stored codes if only some have labels, as in an amount with special codes."""
        if self.coding and self.codes is not None and not self.coding.is_fully_labelled(self.codes):
            return self.strip_labels()
        return self

    def reject_cells(self, invalid: pl.Series, message: str) -> None:
        """Record `message` for each cell where `invalid` is true, without raising."""
        if invalid.any():
            row_numbers = self.table.row_numbers.filter(invalid)
            self.errors.add(self.name, row_numbers, self.cells.filter(invalid), message)

    @property
    def is_readable(self) -> bool:
        return not self.cells.dtype.is_nested() and self.cells.dtype not in (pl.Binary, pl.Duration)

    def to_text(self) -> pl.Series:
        """Return the cells as strings, raising `InvalidTable` for a nested or binary type."""
        if not self.is_readable:
            raise InvalidTable(
                f"{self.table.source}: column '{self.name}' holds {self.cells.dtype}. "
                "It should hold text, numbers or dates."
            )
        cells = self.cells.fill_nan(None) if self.cells.dtype.is_float() else self.cells
        return cells.cast(pl.String)


class Table:
    """An open table, which accumulates notes and cell errors until `finish_reading`."""

    def __init__(
        self,
        source: TableSource,
        sheet: Sheet,
        expected_columns: Collection[str],
        options: ReadOptions,
    ) -> None:
        self.source = source
        self.options = options
        self.names = sheet.header.names
        self.separator = sheet.separator
        self.notes = list(sheet.notes)
        self.errors = CellErrors(source)
        self._sheet = sheet
        self._indices_by_name = locate_columns(self.names, expected_columns)
        self._used_indices: set[int] = set()
        self._buffered_columns: dict[int, pl.Series] = {}
        if not any(self.names):
            raise InvalidTable(f"{source} is empty.")

    def register_columns(self, names: Collection[str]) -> None:
        """Make `names` accessible, in addition to the expected columns."""
        self._indices_by_name |= locate_columns(self.names, names)

    def has_column(self, name: str) -> bool:
        return name in self._indices_by_name

    def get_header_name(self, name: str) -> str:
        """Return the file's header for the expected column `name`."""
        return self.names[self._indices_by_name[name][0]]

    def list_unmatched_headers(self) -> set[str]:
        """Return the headers that match no expected column."""
        return set(self.names) - set(map(self.get_header_name, self._indices_by_name))

    def require_columns(self, names: Iterable[str], fix_hint: str = "") -> None:
        """Raise `InvalidTable`, ending with `fix_hint`, if any of `names` is missing."""
        if missing_names := [name for name in dict.fromkeys(names) if not self.has_column(name)]:
            headers = [name[:60] for name in self.names if name]
            suggestion = (
                format_suggestion(missing_names[0], self.list_unmatched_headers())
                or f" Its columns are: {format_list(headers, 20)}."
            )
            quoted = format_list((f"'{name}'" for name in missing_names), 20)
            raise InvalidTable(
                f"{self.source} has no column {quoted}.{suggestion} {fix_hint}".strip()
            )

    @cached_property
    def row_numbers(self) -> pl.Series:
        """The one-based row number in the file of each data row."""
        return self._data_row_mask.arg_true() + (self._sheet.header.row + 1)

    @cached_property
    def sample(self) -> pl.DataFrame:
        """The leading rows of every text column."""
        leading_rows = self._sheet.cells.head(_SAMPLE_ROW_COUNT).select(pl.col(pl.String))
        return leading_rows.select(trim_padding(pl.all())).collect()

    def read_column(self, name: str) -> TableColumn:
        """Return the column `name`, and mark it as used."""
        self.prefetch_columns([name])
        self._used_indices.add(index := self._resolve_index(name))
        self._require_calculated(index)
        column = TableColumn(self, self.names[index], self._buffered_columns[index], self.errors)
        if coding := self._sheet.codings.get(index):
            labels = self._clean_cells(coding.apply_labels(column.cells))
            return replace(column, cells=labels, coding=coding, codes=column.cells)
        return column

    def parse_columns[T](
        self, sources: Mapping[str, str], parse: Callable[[str, TableColumn], T]
    ) -> dict[str, T]:
        """Return `parse(key, column)` for each key of `sources`, which maps keys to column names.

        Columns are read in batches and parsed on several threads.
        """
        keys, parsed, batch_size = list(sources), [], self._max_buffered_columns
        for start in range(0, len(keys), batch_size):
            batch = keys[start : start + batch_size]
            self.prefetch_columns(names := [sources[key] for key in batch])
            parsed += _map_in_threads(parse, batch, map(self.read_column, names))
        return dict(zip(keys, parsed, strict=True))

    def prefetch_columns(self, names: Iterable[str]) -> None:
        """Read these columns in one pass over the file, replacing the buffered ones.

        Do nothing if they exceed `_MAX_BUFFERED_CELLS`. Each is then read on demand.
        """
        indices = {self._resolve_index(name) for name in names if self.has_column(name)}
        if (
            len(indices) <= self._max_buffered_columns
            and not indices <= self._buffered_columns.keys()
        ):
            self._buffered_columns = {}
            mask = self._data_row_mask
            cells = self._sheet.cells.select(map(str, indices)).collect().filter(mask)
            self._buffered_columns = {
                int(column.name): column for column in _map_in_threads(self._clean_cells, cells)
            }

    def finish_reading(self) -> list[str]:
        """Return the notes for the user, or raise `InvalidTable` if any cell was rejected."""
        self.errors.raise_if_any()
        ignored = [
            name[:60]
            for index, name in enumerate(self.names)
            if name and index not in self._used_indices
        ]
        return self.notes + ([f"Ignored columns: {format_list(ignored, 100)}."] if ignored else [])

    def _require_calculated(self, index: int) -> None:
        """Raise `InvalidTable` if a data row has a formula without a result in column `index`."""
        formula_rows = self._sheet.uncalculated_rows.get(index)
        if formula_rows and len(
            rows := self.row_numbers.filter(self.row_numbers.is_in(formula_rows))
        ):
            raise InvalidTable(
                f"{self.source}: the formulas in column '{self.names[index]}' were never "
                f"calculated (row {format_list(rows, 3)}). Open the workbook in a spreadsheet, "
                "recalculate it, and save it again."
            )

    def _resolve_index(self, name: str) -> int:
        """Return the index of column `name`, raising `InvalidTable` if duplicates of it differ."""
        first, *others = self._indices_by_name[name]
        if others:
            duplicates = self._sheet.cells.select(
                str(index) for index in (first, *others)
            ).collect()
            if not all(duplicate.equals(duplicates.to_series()) for duplicate in duplicates):
                positions = " and ".join(str(index + 1) for index in (first, *others))
                raise InvalidTable(
                    f"{self.source}: columns {positions} are both named '{name}', and differ. "
                    "Rename or remove one."
                )
        return first

    @cached_property
    def _data_row_mask(self) -> pl.Series:
        return find_data_rows(self._sheet, self.errors, self.notes)

    @property
    def _max_buffered_columns(self) -> int:
        return max(1, _MAX_BUFFERED_CELLS // len(self._data_row_mask))

    def _clean_cells(self, cells: pl.Series) -> pl.Series:
        """Trim text cells and undo formula escaping. Other types are returned unchanged."""
        if cells.dtype not in (pl.String, pl.Categorical, pl.Enum, pl.Null):
            return cells
        text = cells.cast(pl.String)
        # Fast path: detecting padding or escapes is cheaper than removing them.
        if not text.str.contains(r"^$|^'|[^!-~]").any():
            return text
        text = unescape_formulas(text) if self.separator else text
        return text.to_frame().select(trim_padding(pl.first())).to_series()


def _map_in_threads[T](function: Callable[..., T], *arguments: Iterable[object]) -> list[T]:
    """Map `function` on a thread pool, since Polars uses only one thread per column."""
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return list(pool.map(function, *arguments))


@contextmanager
def open_table(
    file: Path | TableSource, expected_columns: Collection[str], options: ReadOptions
) -> Iterator[Table]:
    """Open a table of any supported format.

    The header is the row that matches the most of `expected_columns`.
    """
    source = file if isinstance(file, TableSource) else TableSource(file)
    with open_sheet(source, expected_columns, options) as sheet:
        yield Table(source, sheet, expected_columns, options)
