"""Find and read the columns that say whose row it is, and how many cases it stands for."""

import re
from collections.abc import Iterable

import polars as pl

from finalsay.program import Program
from finalsay.program.features import MAX_FEATURE_MAGNITUDE
from finalsay.program.spec import TrainingSection
from finalsay.tabular.categories import parse_ids
from finalsay.tabular.numbers import parse_numbers
from finalsay.tabular.table import Table

_PERSON_NAME_PATTERN = re.compile(
    r"(person|customer|cust|client|patient|applicant|borrower|member|subject|participant|student"
    r"|individual|respondent|claimant|defendant|employee|user|household|account)"
    r"(id|key|ref|uuid|no|nr|num|number)?|p?id"
)
# A bare "weight" is more often a measurement.
_WEIGHT_NAME_PATTERN = re.compile(
    r"(sample|sampling|survey|case|row|design|person|final|fnl|freq|frequency|p)(weights?|wgt|wt)"
)
_MIN_PERSON_COUNT = 20


def detect_design_columns(table: Table, excluded_names: set[str]) -> TrainingSection:
    """Return the first person column with repeats and the first weight column, found by name."""
    person_column = weight_column = None
    for name in table.names:
        if name in excluded_names or table.names.count(name) > 1:
            continue
        letters = re.sub(r"[\W_]", "", name.lower())
        if person_column is None and _PERSON_NAME_PATTERN.fullmatch(letters):
            ids = _read_text(table, name)
            person_column = name if _MIN_PERSON_COUNT <= ids.n_unique() < len(ids) else None
        elif weight_column is None and _WEIGHT_NAME_PATTERN.fullmatch(letters):
            weight_column = name if _read_text(table, name).str.contains(r"\d").any() else None
    return TrainingSection(person_column=person_column, weight_column=weight_column)


def describe_design_columns(columns: TrainingSection) -> list[str]:
    """Return a note for each detected column, with the key that confirms it."""
    effects = {
        "person_column": "Rows that share its value stay on one side of every split",
        "weight_column": "Each row counts by its value",
    }
    return [
        f"Took '{name}' for `{key}` under [training]. {effects[key]}."
        for key, name in columns.model_dump(exclude_none=True).items()
    ]


def read_design_columns(
    table: Table, program: Program, has_outcome: pl.Series
) -> tuple[pl.Series | None, pl.Series | None]:
    """Return each row's person and weight, or None where the table has no such column.

    A program without a [training] section uses the columns that `init` would draft.

    Raises:
        InvalidTable: If a column that [training] names is missing.
    """
    columns = program.training
    if columns is None:
        mapped_names = (source.column for source in program.import_map.columns.values())
        names = [*program.inputs, *program.groups, program.outcome.column, *mapped_names]
        table.register_columns(names)
        headers = {table.get_header_name(name) for name in names if table.has_column(name)}
        columns = detect_design_columns(table, headers)
        table.notes.extend(describe_design_columns(columns))
    elif is_feed_header(table.names):
        # The ledger holds every case, so its export has no weights, and persons only as a feature.
        is_recorded = columns.person_column in program.features
        columns = TrainingSection(person_column=columns.person_column if is_recorded else None)
    table.register_columns(columns.names)
    table.require_columns(columns.names, " The program names it under [training].")
    persons = weights = None
    if columns.person_column:
        persons = parse_ids(table.read_column(columns.person_column))
    if columns.weight_column:
        column = table.read_column(columns.weight_column)
        weights = parse_numbers(column, 0, MAX_FEATURE_MAGNITUDE)
        column.reject_cells(column.to_text().is_null() & has_outcome, "is not a weight")
    return persons, weights


def is_feed_header(names: Iterable[str]) -> bool:
    """Return whether `names` are the columns of an export of the training feed."""
    return {"row_id", "label_probability"} <= {name.removeprefix("finalsay_") for name in names}


def _read_text(table: Table, name: str) -> pl.Series:
    """Return the non-blank cells of column `name`, or none if they cannot be read as text."""
    table.register_columns([name])
    column = table.read_column(name)
    return column.to_text().drop_nulls() if column.is_readable else pl.Series(dtype=pl.String)
