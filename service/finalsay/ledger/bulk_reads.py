"""Read many entries into Polars frames, in bounded batches and directly through the driver."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from finalsay.db.driver import execute_sql
from finalsay.ledger.entry import INTEGER_COLUMNS
from finalsay.ledger.repository import EntryRepository
from finalsay.ledger.store import Ledger

# Short reads let SQLite recycle its write-ahead log, and bound the memory of Python rows.
_RANGE_BATCH_SIZE = 50_000
POSITION_BATCH_SIZE = 10_000
CASE_BATCH_SIZE = 5_000


def read_position_range(
    ledger: Ledger, program: str, after: int, until: int, *columns: str
) -> Iterator[pl.DataFrame]:
    """Yield frames of the entries with `after < position <= until`.

    The first frame is empty, so the result can always be concatenated.
    """
    yield _build_frame([], columns)
    for start in range(after, until, _RANGE_BATCH_SIZE):
        end = min(start + _RANGE_BATCH_SIZE, until)
        with ledger.open_repository(program) as repository:
            rows = _select_rows(repository, columns, "position BETWEEN ? AND ?", start + 1, end)
        yield _build_frame(rows, columns)


def read_case_entries(
    repository: EntryRepository, case_refs: pl.Series, *columns: str
) -> Iterator[pl.DataFrame]:
    """Yield frames of the entries of `case_refs`. The first frame is empty."""
    yield _build_frame([], columns)
    for batch in iter_batches(case_refs.unique().sort(), CASE_BATCH_SIZE):
        yield _build_frame(
            _select_rows(repository, columns, "case_ref IN ?", batch.to_list()), columns
        )


def read_entries_of_kind(
    repository: EntryRepository, kind: str, after: int, *columns: str
) -> pl.DataFrame:
    """Return the entries of `kind` after position `after`, sorted by position.

    `columns` must include "position".
    """
    rows = _select_rows(repository, columns, "kind IN ? AND position > ?", [str(kind)], after)
    return _build_frame(rows, columns).sort("position")


def read_at_positions(
    ledger: Ledger, program: str, positions: pl.Series, *columns: str
) -> pl.DataFrame:
    """Return the entries at `positions`, in the same order. Erased columns are null."""
    columns = ("position", *columns)
    frames = [_build_frame([], columns)]
    for batch in iter_batches(positions, POSITION_BATCH_SIZE):
        with ledger.open_repository(program) as repository:
            rows = _select_rows(repository, columns, "position IN ?", batch.to_list())
        frames.append(_build_frame(rows, columns))
    requested = pl.DataFrame({"position": positions}, schema={"position": pl.Int64})
    return requested.join(pl.concat(frames), "position", "left", maintain_order="left")


def iter_batches(values: pl.Series, size: int) -> Iterator[pl.Series]:
    """Yield consecutive slices of `values` with at most `size` items each."""
    return (values.slice(start, size) for start in range(0, len(values), size))


def _select_rows(
    repository: EntryRepository, columns: Sequence[str], condition: str, *parameters: Any
) -> list[Any]:
    query = f"SELECT {', '.join(columns)} FROM entries WHERE program = ? AND {condition}"
    return execute_sql(repository.connection, query, repository.program, *parameters)


def _build_frame(rows: list[Any], columns: Sequence[str]) -> pl.DataFrame:
    schema = {name: pl.Int64 if name in INTEGER_COLUMNS else pl.String for name in columns}
    return pl.DataFrame(list(zip(*rows, strict=True)) or None, schema=schema, orient="col")
