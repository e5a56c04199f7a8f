"""The queries behind backups and checkpoints."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import orjson
import sqlalchemy as sa

from finalsay.db.driver import execute_sql, insert_rows
from finalsay.db.engine import Database
from finalsay.errors import Conflict
from finalsay.ledger.entry import from_micros
from finalsay.ledger.erasure_keys import ERASURE_KEY_PREFIX
from finalsay.ledger.repository import EntryRepository
from finalsay.progress import ProgressCallback
from finalsay.schemas.entry_kinds import ERASURE_KINDS
lazy from finalsay.db import tables

_COPY_BATCH_SIZE = 5000
_ERASURE_KIND_NAMES = [str(kind) for kind in ERASURE_KINDS]
_FROM_KINDS = "FROM entries WHERE program = ? AND kind IN ?"


@dataclass(frozen=True)
class ListedErasure:
    """An erasure entry, as `finalsay verify` lists it."""

    program: str
    position: int
    reference: str | None
    at: datetime
    by: str


def read_entry_hash(repository: EntryRepository, position: int) -> str | None:
    """Return the stored hash of the entry at `position`, or None if there is no such entry."""
    query = "SELECT hash FROM entries WHERE program = ? AND position = ?"
    rows = execute_sql(repository.connection, query, repository.program, position)
    return rows[0][0] if rows else None


def list_erased_refs(repository: EntryRepository, until: int) -> list[tuple[str, str]]:
    """Return the sorted (kind, case reference) pairs of the erasures up to position `until`."""
    query = f"SELECT kind, case_ref {_FROM_KINDS} AND position <= ?"
    return sorted(
        execute_sql(repository.connection, query, repository.program, _ERASURE_KIND_NAMES, until)
    )


def list_erasures(repository: EntryRepository, after: int) -> list[ListedErasure]:
    """Return the erasures after position `after`, in ledger order."""
    query = f"SELECT position, case_ref, at, body {_FROM_KINDS} AND position > ?"
    program = repository.program
    rows = execute_sql(repository.connection, query, program, _ERASURE_KIND_NAMES, after)
    return [
        ListedErasure(program, position, case_ref, from_micros(micros), orjson.loads(body)["by"])
        for position, case_ref, micros, body in sorted(rows)
    ]


def find_unerased_refs(repository: EntryRepository, case_refs: Sequence[str]) -> list[str]:
    """Return those of `case_refs` that still have personal data, sorted."""
    query = (
        "SELECT DISTINCT case_ref FROM entries "
        "WHERE program = ? AND case_ref IN ? AND salt IS NOT NULL"
    )
    rows = execute_sql(repository.connection, query, repository.program, list(case_refs))
    return sorted(case_ref for (case_ref,) in rows)


def copy_tables(source: Database, target: Database, progress: ProgressCallback) -> None:
    """Copy all tables from a snapshot of `source` into `target`, in one transaction.

    Raises:
        Conflict: If `target` is not empty.
    """
    with source.open_snapshot() as reader, target.open_transaction() as writer:
        if writer.scalar(sa.select(sa.func.count()).select_from(tables.heads)):
            raise Conflict("This database is not empty. Restore into a new home or database.")
        total_count = int(reader.scalar(sa.select(sa.func.sum(tables.heads.c.position))) or 0)
        copied_count = 0
        for table in (tables.heads, tables.secrets, tables.webhooks, tables.blobs, tables.entries):
            page_size = 1 if table is tables.blobs else _COPY_BATCH_SIZE
            for rows in _iter_table_pages(reader, table, page_size):
                insert_rows(writer, table, rows)
                copied_count += len(rows)
                progress(min(copied_count, total_count), total_count)


def _iter_table_pages(
    reader: sa.Connection, table: sa.Table, page_size: int
) -> Iterator[list[tuple[object, ...]]]:
    """Yield the rows of `table` in primary key order, using keyset pagination."""
    key_columns = list(table.primary_key)
    first_page = sa.select(table).order_by(*key_columns).limit(page_size)
    if table is tables.secrets:
        # A backup must not keep a key that a later erasure destroys.
        first_page = first_page.where(~table.c.name.startswith(ERASURE_KEY_PREFIX))
    query = first_page
    while rows := reader.execute(query).all():
        yield [tuple(row) for row in rows]
        last_key = (sa.literal(getattr(rows[-1], key.name), key.type) for key in key_columns)
        query = first_page.where(sa.tuple_(*key_columns) > sa.tuple_(*last_key))
