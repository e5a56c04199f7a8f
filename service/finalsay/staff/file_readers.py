"""Parsing of files with counselors' traits or survey answers."""

from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from finalsay.errors import InvalidTable, TooLarge
from finalsay.schemas.fields import MAX_NAME_LENGTH, normalize_name
from finalsay.schemas.surveys import QUESTIONS
from finalsay.tabular.categories import (
    NULL_TOKENS,
    parse_booleans,
    parse_free_categories,
    parse_ids,
)
from finalsay.tabular.numbers import looks_numeric, parse_numbers
from finalsay.tabular.options import ReadOptions
from finalsay.tabular.table import Table, TableColumn, open_table
from finalsay.tabular.timestamps import (
    TIMESTAMP_DTYPE,
    looks_like_date,
    parse_event_times,
    parse_timestamps,
)
from finalsay.text import format_count, format_list

MAX_ROW_COUNT = 100_000
MAX_TRAIT_COUNT = 100
_MAX_TRAIT_MAGNITUDE = 1e15
_MAX_NUMERIC_CODE_COUNT = 10
_PERCENTAGE_HINT = "Write 60% as 0.6, or with its % sign."


class StaffRow(NamedTuple):
    """One counselor's traits, or one set of answers."""

    counselor: str
    answered_at: int | None
    values: dict[str, Any]
    """Values by column name, with None for an empty cell."""


class StaffFile(NamedTuple):
    """The distinct rows of a file, with notes for the user."""

    rows: list[StaffRow]
    duplicate_count: int
    notes: list[str]


def read_traits(path: Path, options: ReadOptions) -> StaffFile:
    """Read every column except `counselor` as a trait: a number, a date or a category."""
    with open_table(path, ["counselor"], options) as table:
        counselors = _parse_counselors(table)
        names = [
            name
            for name in dict.fromkeys(table.names)
            if name and name != table.get_header_name("counselor")
        ]
        if not names:
            raise InvalidTable(f"{path} has no column beside 'counselor', such as age or tenure.")
        if len(names) > MAX_TRAIT_COUNT or max(map(len, names)) > MAX_NAME_LENGTH:
            raise TooLarge(
                f"{path}: a file has at most {MAX_TRAIT_COUNT} traits, each with a name of at most "
                f"{MAX_NAME_LENGTH} characters."
            )
        table.register_columns(names)
        table.prefetch_columns(names)
        traits = {name: _parse_trait(table.read_column(name)) for name in names}
        undated = pl.repeat(None, len(counselors), dtype=pl.Int64, eager=True)
        return _deduplicate_rows(
            table, counselors, undated, traits, "is listed above with other traits."
        )


def read_answers(path: Path, options: ReadOptions, now: datetime) -> StaffFile:
    """Read survey answers, dropping rows with no answer. Dates after `now` are errors."""
    with open_table(path, ["counselor", "answered_at", *QUESTIONS], options) as table:
        counselors = _parse_counselors(table)
        if not any(map(table.has_column, QUESTIONS)):
            table.require_columns(QUESTIONS, "It needs at least one of them.")
        answers = {
            name: _parse_answers(name, table.read_column(name))
            for name in QUESTIONS
            if table.has_column(name)
        }
        dates = pl.repeat(None, len(counselors), dtype=TIMESTAMP_DTYPE, eager=True)
        if table.has_column("answered_at"):
            dates = _parse_answer_times(table.read_column("answered_at"), now)
        conflict_message = (
            "has another answer above. Give each its own date in a column answered_at."
        )
        file = _deduplicate_rows(table, counselors, dates.dt.epoch("us"), answers, conflict_message)
    rows = [row for row in file.rows if any(value is not None for value in row.values.values())]
    if empty_count := len(file.rows) - len(rows):
        file.notes.append(f"Left out {format_count(empty_count, 'row')} without any answer.")
    return file._replace(rows=rows)


def _parse_counselors(table: Table) -> pl.Series:
    table.require_columns(["counselor"])
    if len(table.row_numbers) > MAX_ROW_COUNT:
        raise TooLarge(f"{table.source} has over {MAX_ROW_COUNT:,} rows. Split the file.")
    column = table.read_column("counselor")
    names = parse_ids(column)
    column.reject_cells(names.is_null(), "names no counselor.")
    return names


def _parse_answers(question: str, column: TableColumn) -> pl.Series:
    if question == "trust":
        return parse_booleans(column)
    if question != "confidence":
        return parse_numbers(column, 0, 1, fix_hint=_PERCENTAGE_HINT)
    ratings = parse_numbers(column, 1, 5)
    column.reject_cells(ratings % 1 != 0, "is not a whole number.")
    return ratings.cast(pl.Int8, strict=False)


def _parse_answer_times(column: TableColumn, now: datetime) -> pl.Series:
    """Parse answer times. A bare date becomes the end of that day, to cover its decisions."""
    timestamps = parse_event_times(column)
    column.reject_cells(timestamps > now, "is in the future. Check --timezone and --date-order.")
    local = timestamps.dt.convert_time_zone(column.table.options.program_timezone)
    is_date_only = (local == local.dt.truncate("1d")).fill_null(False)
    day_end = local.dt.offset_by("1d").dt.convert_time_zone("UTC") - timedelta(microseconds=1)
    return day_end.zip_with(is_date_only, timestamps)


def _parse_trait(column: TableColumn) -> pl.Series:
    """Parse a trait as a fractional year, a number or a category, according to its values."""
    column = column.strip_partial_labels()
    text = column.to_text()
    distinct_values = text.filter(~text.str.to_lowercase().is_in(NULL_TOKENS)).unique()
    if len(distinct_values) and looks_like_date(distinct_values).all():
        # Convert to a fractional year, so that the arms' means can be compared.
        return (1970 + parse_timestamps(column).dt.epoch("d") / 365.2425).round(3)
    numeric = looks_numeric(distinct_values) & ~distinct_values.str.contains(r"^0\d")
    # Text among many distinct numbers is an error. Among a few, it is another category code.
    if numeric.all() or numeric.sum() > max(_MAX_NUMERIC_CODE_COUNT, 0.8 * len(distinct_values)):
        return parse_numbers(column, -_MAX_TRAIT_MAGNITUDE, _MAX_TRAIT_MAGNITUDE)
    if numeric.any():
        others = format_list(distinct_values.filter(~numeric).sort().str.head(60), 3)
        column.table.notes.append(f"Read '{column.name}' as categories, because it holds {others}.")
    return parse_free_categories(column)


def _deduplicate_rows(
    table: Table,
    counselors: pl.Series,
    dates: pl.Series,
    columns: dict[str, pl.Series],
    conflict_message: str,
) -> StaffFile:
    """Keep one row for each counselor and date, and reject duplicates whose values differ."""
    row_by_key: dict[tuple[str, int | None], StaffRow] = {}
    conflicts = []
    for counselor, date, *cells in zip(counselors, dates, *columns.values(), strict=True):
        row = StaffRow(counselor or "", date, dict(zip(columns, cells, strict=True)))
        first = row_by_key.setdefault((normalize_name(row.counselor), date), row)
        conflicts.append(bool(counselor) and first.values != row.values)
    table.read_column("counselor").reject_cells(pl.Series(conflicts), conflict_message)
    return StaffFile(
        list(row_by_key.values()), len(counselors) - len(row_by_key), table.finish_reading()
    )
