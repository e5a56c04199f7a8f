"""Reading the list of offices or counselors to randomize."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from finalsay.errors import InvalidInput, InvalidTable
from finalsay.program import Program
from finalsay.schemas.fields import normalize_name
from finalsay.tabular import categories
from finalsay.tabular.options import ReadOptions
from finalsay.tabular.table import open_table
from finalsay.text import format_list

MAX_ROSTER_ROW_COUNT = 5000
MAX_STRATA_COLUMN_COUNT = 5


class Roster(NamedTuple):
    stratum_values: dict[str, tuple[str, ...]]
    """Each unit's value in each stratum column, keyed by its first spelling in the file."""
    notes: list[str]


def read_roster(
    path: Path, program: Program, unit: str, strata: Sequence[str], options: ReadOptions
) -> Roster:
    """Read the `unit` column and the `strata` columns of a file, dropping duplicate units.

    Raises:
        InvalidInput: If there are too many `strata`.
        InvalidTable: If a cell is empty, unknown or inconsistent, or there are too many rows.
    """
    if len(strata) > MAX_STRATA_COLUMN_COUNT:
        raise InvalidInput(
            f"--strata takes up to {MAX_STRATA_COLUMN_COUNT} columns, not {len(strata)}.", "strata"
        )
    with open_table(path, [unit, *strata], options) as table:
        table.require_columns([unit], f"{program.name} assigns arms by {unit}.")
        table.require_columns(strata)
        if len(table.row_numbers) > MAX_ROSTER_ROW_COUNT:
            raise InvalidTable(
                f"{path} has {len(table.row_numbers):,} rows. A draw takes up to "
                f"{MAX_ROSTER_ROW_COUNT:,}."
            )
        column = table.read_column(unit)
        names = categories.parse_ids(column)
        column.reject_cells(names.is_null(), f"is empty. Each row needs its {unit}.")
        keys = pl.Series("key", [name and normalize_name(name) for name in names], pl.String)
        if unit == "office" and program.offices:
            column.reject_cells(
                ~keys.is_in([normalize_name(office) for office in program.offices]).fill_null(True),
                f"is not one of the program's offices: {format_list(program.offices, 20)}.",
            )
        columns = []
        for name in strata:
            cells = table.read_column(name)
            columns.append(values := categories.parse_free_categories(cells).alias("value"))
            cells.reject_cells(values.is_null(), f"is empty. Each {unit} needs a stratum.")
            differs = pl.col("value") != pl.col("value").first().over("key")
            cells.reject_cells(
                pl.DataFrame([keys, values]).select(differs.fill_null(False)).to_series(),
                f"differs from an earlier row of the same {unit}.",
            )
        notes = table.finish_reading()
    first_indices = keys.is_first_distinct().arg_true()
    if len(first_indices) < len(names):
        repeated = names.filter(~keys.is_first_distinct()).unique(maintain_order=True)
        notes.append(f"Listed more than once, and drawn once: {format_list(repeated, 10)}.")
    return Roster(
        {
            names[index]: tuple(stratum_column[index] for stratum_column in columns)
            for index in first_indices
        },
        notes,
    )
