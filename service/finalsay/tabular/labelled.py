"""Read training tables, and the check tables that accompany an uploaded model."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import numpy.typing as npt
import polars as pl

from finalsay.errors import InvalidTable
from finalsay.program import Program
from finalsay.tabular import categories
from finalsay.tabular.attributes import read_attributes
from finalsay.tabular.numbers import parse_numbers
from finalsay.tabular.options import DEFAULT_READ_OPTIONS, ReadOptions
from finalsay.tabular.sampling_design import read_design_columns
from finalsay.tabular.source import TableSource
from finalsay.tabular.table import Table, open_table
from finalsay.text import format_count

PROBABILITY_COLUMNS = ("probability", "model_probability")


@dataclass(frozen=True)
class LabelledTable:
    """Training rows, each with a known outcome."""

    features: pl.DataFrame
    """Float64, Boolean or String columns under the program's feature names."""
    groups: pl.DataFrame
    """String columns. If the program has no groups, the frame has no columns and no rows."""
    outcome: npt.NDArray[np.bool_]
    """True is adverse."""
    notes: list[str]
    persons: pl.Series | None = None
    """The person that each row describes, as text. Null is a person with no other row."""
    weights: npt.NDArray[np.float64] | None = None
    """Positive sample weights."""

    def filter_rows(self, mask: pl.Series) -> LabelledTable:
        """Return the rows where `mask` is true."""
        return LabelledTable(
            self.features.filter(mask) if self.features.width else self.features,
            self.groups.filter(mask) if self.groups.width else self.groups,
            self.outcome[mask.to_numpy()],
            self.notes,
            None if self.persons is None else self.persons.filter(mask),
            None if self.weights is None else self.weights[mask.to_numpy()],
        )


@dataclass(frozen=True)
class CheckTable:
    """Cases for checking an uploaded model, optionally with outcomes and expected probabilities."""

    features: pl.DataFrame
    groups: pl.DataFrame
    outcome: pl.Series | None
    """Boolean, null where unknown; None if the file has no such column."""
    probability: pl.Series | None
    """Float64, null where not given; None if the file has no such column."""
    notes: list[str]


def read_labelled(
    path: Path, program: Program, options: ReadOptions = DEFAULT_READ_OPTIONS
) -> LabelledTable:
    """Read a training table. Rows without an outcome are dropped, and counted in the notes.

    Raises:
        InvalidTable: If a required column is missing, a cell is invalid or no row has an outcome.
    """
    target = program.outcome.column
    with open_table(path, {*program.features, *program.groups, target}, options) as table:
        table.require_columns([*_list_required_inputs(program), target])
        features, groups = _read_unmapped_attributes(table, program)
        outcome = categories.parse_outcomes(
            table.read_column(target), program.outcome.adverse_values
        )
        is_kept = outcome.is_not_null()
        persons, weights = read_design_columns(table, program, is_kept)
        notes = table.finish_reading()
    if not is_kept.any():
        raise InvalidTable(f"{path}: no row has an outcome in column '{target}'.")
    if outcome.has_nulls():
        notes.append(f"Left out {format_count(outcome.null_count(), 'row')} without an outcome.")
    if weights is not None:
        has_weight = weights.fill_null(0) > 0
        if zero_count := int((is_kept & ~has_weight).sum()):
            notes.append(f"Left out {format_count(zero_count, 'row')} without a weight above 0.")
        is_kept &= has_weight
    return LabelledTable(
        features,
        groups,
        outcome.fill_null(False).to_numpy(),
        notes,
        persons,
        None if weights is None else weights.to_numpy(),
    ).filter_rows(is_kept)


def read_check_table(
    file: Path | TableSource, program: Program, options: ReadOptions = DEFAULT_READ_OPTIONS
) -> CheckTable:
    """Read a check table, whose outcome and probability columns are optional."""
    target = program.outcome.column
    program_columns = {*program.features, *program.groups, target}
    with open_table(file, {*program_columns, *PROBABILITY_COLUMNS}, options) as table:
        table.require_columns(_list_required_inputs(program))
        features, groups = _read_unmapped_attributes(table, program)
        outcome = probability = None
        if table.has_column(target):
            outcome = categories.parse_outcomes(
                table.read_column(target), program.outcome.adverse_values
            )
        if probability_columns := [
            name
            for name in PROBABILITY_COLUMNS
            if table.has_column(name) and name not in program_columns
        ]:
            probability = parse_numbers(table.read_column(probability_columns[0]), 0, 1)
        return CheckTable(features, groups, outcome, probability, table.finish_reading())


def parse_check_table(content: bytes, display_name: str, program: Program) -> CheckTable:
    """Parse a check table that is held in memory. Error messages call it `display_name`."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "table")
        path.write_bytes(content)
        return read_check_table(TableSource(path, display_name), program)


def _list_required_inputs(program: Program) -> list[str]:
    return [name for name, feature in program.inputs.items() if feature.required]


def _read_unmapped_attributes(table: Table, program: Program) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Read the features and groups under the program's own names, ignoring [import]."""
    sources = categories.build_identity_map([*program.features, *program.groups])
    return read_attributes(table, program, sources, scales={})
