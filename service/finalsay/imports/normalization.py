"""Normalize a log's office and counselor names, and fill in its experiment arms."""

from dataclasses import replace

import polars as pl

from finalsay.errors import InvalidInput
from finalsay.ledger.repository import EntryRepository
from finalsay.program import Program
from finalsay.registry.names import NameDirectory, NameKind
from finalsay.registry.state import ProgramState
from finalsay.schemas.fields import normalize_name
from finalsay.tabular.cell_errors import CellErrors
from finalsay.tabular.decision_logs import DecisionLog
from finalsay.tabular.timestamps import TIMESTAMP_DTYPE
from finalsay.text import format_count, format_list

UNITS: tuple[NameKind, ...] = ("counselor", "office")


def normalize_log(
    names: NameDirectory,
    repository: EntryRepository,
    state: ProgramState,
    log: DecisionLog,
    errors: CellErrors,
) -> DecisionLog:
    """Return `log` with canonical names, resolved as in the API, and with missing arms filled in.

    Raises:
        InvalidTable: If a row names an office that the program does not list.
    """
    program, rows, notes = state.program, log.rows, list(log.notes)
    for unit in UNITS:
        canonical_names, unlisted_names = {}, []
        for name in rows[unit].drop_nulls().unique(maintain_order=True):
            try:
                if (canonical := names.resolve_spelling(repository, program, unit, name)) != name:
                    canonical_names[name] = canonical
            except InvalidInput:
                unlisted_names.append(name)
        if unlisted_names:
            column_map, invalid_rows = (
                program.import_map.columns,
                rows.filter(pl.col(unit).is_in(unlisted_names)),
            )
            message = f"is not one of the program's offices: {format_list(program.offices, 20)}."
            column = column_map[unit].column if unit in column_map else unit
            errors.add(column, invalid_rows["row"], invalid_rows[unit], message)
        if canonical_names:
            rows = rows.with_columns(pl.col(unit).replace(canonical_names))
            examples = format_list(
                [f"{name} as {canonical}" for name, canonical in canonical_names.items()], 5
            )
            notes.append(
                f"Matched {format_count(len(canonical_names), f'{unit} name')} "
                f"to a known spelling: {examples}."
            )
    errors.raise_if_any()
    rows, arm_notes = _fill_drawn_arms(_fill_fixed_arms(rows, program), state)
    return replace(log, rows=rows, notes=notes + arm_notes)


def _fill_fixed_arms(rows: pl.DataFrame, program: Program) -> pl.DataFrame:
    """Fill each missing arm from the arms' `members` lists."""
    arm_by_member = {member: name for name, arm in program.arms.items() for member in arm.members}
    if not (program.experiment and arm_by_member):
        return rows
    unit = program.experiment.unit
    member = pl.col("case_id" if unit == "case" else unit)
    return rows.with_columns(
        pl.col("arm").fill_null(member.replace_strict(arm_by_member, default=None))
    )


def _fill_drawn_arms(rows: pl.DataFrame, state: ProgramState) -> tuple[pl.DataFrame, list[str]]:
    """Fill each missing arm from the unit's draw, and return the rows with any notes.

    Only decisions made after the draw get its arm, because earlier ones are not part of the trial.
    """
    program = state.program
    unit = program.experiment.unit if program.experiment else "case"
    draws = {normalize_name(draw.member): draw for draw in state.draws if draw.unit == unit}
    names = rows[unit].drop_nulls().unique() if draws else ()
    draw_by_name = {
        name: draw
        for name in names
        if (draw := draws.get(normalize_name(name))) and draw.arm in program.arms
    }
    if not draw_by_name:
        return rows, []
    arm_by_name, drawn_at_by_name = (
        {name: draw.arm for name, draw in draw_by_name.items()},
        {name: draw.at for name, draw in draw_by_name.items()},
    )
    drawn_at = pl.col(unit).replace_strict(
        drawn_at_by_name, default=None, return_dtype=TIMESTAMP_DTYPE
    )
    arm = pl.when(pl.col("decided_at") >= drawn_at).then(
        pl.col(unit).replace_strict(arm_by_name, default=None)
    )
    rows = rows.with_columns(pl.col("arm").fill_null(arm))
    unassigned_count = rows.filter(pl.col("arm").is_null() & drawn_at.is_not_null()).height
    note = (
        f"Left {format_count(unassigned_count, 'row')} of drawn {unit}s outside the trial, "
        "for lack of an `arm` or of a `decided_at` after the draw."
    )
    return rows, [note] if unassigned_count else []
