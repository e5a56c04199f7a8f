"""Collect a table's invalid cells, and report them by row and column in one error."""

from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from finalsay.errors import InvalidTable
from finalsay.tabular.source import TableSource
from finalsay.text import format_count

MAX_REPORTED_ERRORS = 10
_MAX_REPORTED_PER_CHECK = 3
_MAX_VALUE_LENGTH = 60


@dataclass(frozen=True, order=True)
class InvalidCell:
    """One cell that failed a check. Instances sort by row."""

    row_number: int
    rank: int
    """The cell's zero-based index among those that failed the same check."""
    column: str
    message: str
    value: str | None = field(compare=False)

    def __str__(self) -> str:
        subject = "the cell" if self.value is None else repr(self.value)
        return f"row {self.row_number}, column '{self.column}': {subject} {self.message}"


@dataclass(frozen=True)
class FailedCheck:
    """The number of cells that failed one check, and the first few of them."""

    cell_count: int
    examples: list[InvalidCell]


class CellErrors:
    """The failed checks of one table. Several threads may call `add` concurrently."""

    def __init__(self, source: Path | TableSource) -> None:
        self.source = source
        self._checks: list[FailedCheck] = []

    @property
    def count(self) -> int:
        """The total number of errors, including those that are not kept as examples."""
        return sum(check.cell_count for check in self._checks)

    def add(self, column: str, row_numbers: pl.Series, cells: pl.Series, message: str) -> None:
        """Record that `cells`, at `row_numbers` of `column`, are invalid.

        `message` is a predicate whose subject is the cell's value, such as "is not a number."
        """
        values = (
            None if cell is None else str(cell)[:_MAX_VALUE_LENGTH]
            for cell in cells.head(MAX_REPORTED_ERRORS)
        )
        examples = [
            InvalidCell(row_number, rank, column, message, value)
            for rank, (value, row_number) in enumerate(zip(values, row_numbers, strict=False))
        ]
        self._checks.append(FailedCheck(len(row_numbers), examples))

    def raise_if_any(self) -> None:
        """Raise `InvalidTable` with `format_message` if any error was recorded."""
        if self.count:
            raise InvalidTable(self.format_message())

    def format_message(self) -> str:
        """Return a heading with the error count, and one line for each of the first errors."""
        # If the list must be truncated, limit each check so that it cannot displace the others.
        limit = None if self.count <= MAX_REPORTED_ERRORS else _MAX_REPORTED_PER_CHECK
        examples = sorted(cell for check in self._checks for cell in check.examples[:limit])
        lines = [str(cell) for cell in examples[:MAX_REPORTED_ERRORS]]
        if self.count > len(lines):
            lines.append(f"and {self.count - len(lines):,} more.")
        heading = f"{self.source} has {format_count(self.count, 'fault')}:"
        return "\n  ".join([heading, *lines])
