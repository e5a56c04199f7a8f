"""Formatted tables. The serving process unpickles these, so this module has no heavy imports."""

from dataclasses import dataclass, field
from typing import NamedTuple

_MAX_FIGURE_LENGTH = 24
_MAX_HALF_WIDTH_ROW_LENGTH = 48
_MAX_HALF_WIDTH_CELL_LENGTH = 64


class Cell(NamedTuple):
    text: str
    detail: str = ""
    """The interval, the bounds, or why there is no figure."""


@dataclass
class FigureTable:
    """A table whose first column holds the row labels."""

    headers: list[str]
    rows: list[list[Cell]]
    omission_note: str = ""
    """A sentence on the rows and columns that only the CSV has."""
    notes: list[str] = field(default_factory=list)
    ranked: bool = False
    """Whether the rows are sorted by a figure, and not in their labels' natural order."""

    @property
    def text_column_indices(self) -> set[int]:
        """The columns that hold sentences, which are left-aligned."""
        return {
            index
            for row in self.rows
            for index, cell in enumerate(row[1:], 1)
            if len(cell.text) > _MAX_FIGURE_LENGTH
        }

    @property
    def needs_full_width(self) -> bool:
        """Whether one cell, or all columns together, are too long to fit beside a chart."""
        columns = zip(*(row[1:] for row in self.rows), strict=True)
        lengths = [max(len(cell.text) for cell in column) for column in columns]
        has_long_cell = max(lengths, default=0) > _MAX_HALF_WIDTH_CELL_LENGTH
        # Sentences wrap, so they need no more width than the longest figure.
        row_length = sum(min(length, _MAX_FIGURE_LENGTH) for length in lengths)
        return has_long_cell or row_length > _MAX_HALF_WIDTH_ROW_LENGTH
