"""Read committed entries, blobs and secrets."""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from finalsay.db.driver import execute_sql
from finalsay.errors import Conflict
from finalsay.ledger.clauses import entries
from finalsay.ledger.entry import ENTRY_FORMAT, Entry, compute_case_key

# There is no ORDER BY, because it can make the planner scan the whole chain in order.
_SELECT_ENTRIES = f"SELECT {', '.join(Entry._fields)} FROM entries WHERE program = ? AND "
_SELECT_CASE_REFS = "SELECT case_id, case_ref FROM entries WHERE program = ? AND case_key IN ?"


class EntryRepository:
    """Queries the committed entries of one program. Entry lists are sorted by position."""

    def __init__(self, connection: sa.Connection, program: str) -> None:
        self.connection = connection
        self.program = program

    def get_case_refs(self, case_ids: Collection[str]) -> dict[str, str]:
        """Return the case reference for each of `case_ids` that exists."""
        keys = [compute_case_key(case_id) for case_id in case_ids]
        return dict(execute_sql(self.connection, _SELECT_CASE_REFS, self.program, keys))

    def get_histories(self, case_refs: Collection[str]) -> dict[str, list[Entry]]:
        """Return the entries of each of `case_refs`. An unknown reference has an empty list."""
        histories: dict[str, list[Entry]] = {case_ref: [] for case_ref in case_refs}
        for entry in self.select_entries("case_ref IN ?", list(histories)):
            histories[str(entry.case_ref)].append(entry)
        return histories

    def get_by_retry_keys(self, retry_keys: Collection[str]) -> dict[str, Entry]:
        """Return the entry for each of `retry_keys` that has been used."""
        return {
            str(entry.retry_key): entry
            for entry in self.select_entries("retry_key IN ?", list(retry_keys))
        }

    def list_by_positions(self, positions: Collection[int]) -> list[Entry]:
        return self.select_entries("position IN ?", list(positions))

    def list_by_kinds(self, kinds: Collection[str], after: int = 0) -> list[Entry]:
        return self.select_entries(
            "kind IN ? AND position > ?", [str(kind) for kind in kinds], after
        )

    def is_slot_taken(self, slot: str) -> bool:
        return bool(self.select_entries("slot = ?", slot))

    def find_first_position(self, kinds: Collection[str]) -> int | None:
        """Return the position of the first entry of `kinds`, or None if there is none."""
        is_of_kinds = entries.c.kind.in_(kinds)
        query = sa.select(sa.func.min(entries.c.position)).where(self._in_program, is_of_kinds)
        position: int | None = self.connection.scalar(query)
        return position

    def list_case_ids_with_prefix(self, prefix: str) -> list[tuple[str | None, str | None]]:
        """Return the id and reference of each case whose id starts with `prefix`."""
        query = sa.select(entries.c.case_id, entries.c.case_ref).where(
            self._in_program, entries.c.case_key.is_not(None), entries.c.case_id.startswith(prefix)
        )
        return [(case_id, case_ref) for case_id, case_ref in self.connection.execute(query)]

    def list_untrimmed_case_ids(self, kind: str) -> Sequence[str | None]:
        """Return the ids with surrounding spaces of the cases whose first entry is of `kind`."""
        query = sa.select(entries.c.case_id).where(
            self._in_program,
            entries.c.kind == kind,
            entries.c.case_key.is_not(None),
            entries.c.case_id != sa.func.trim(entries.c.case_id),
        )
        return self.connection.scalars(query).all()

    def list_positions_without_features(self, kind: str) -> Sequence[int]:
        """Return the positions of the entries of `kind` whose `features` object is empty."""
        query = sa.select(entries.c.position).where(
            self._in_program, entries.c.kind == kind, entries.c.features == "{}"
        )
        return self.connection.scalars(query).all()

    @property
    def _in_program(self) -> sa.ColumnElement[bool]:
        return entries.c.program == self.program

    def select_entries(self, condition: str, *parameters: Any) -> list[Entry]:
        """Return the entries that match the SQL `condition`.

        Raises:
            Conflict: If an entry has a newer format than this release supports.
        """
        rows = execute_sql(self.connection, _SELECT_ENTRIES + condition, self.program, *parameters)
        selected = sorted(map(Entry._make, rows))
        require_known_format(max([entry.format for entry in selected], default=ENTRY_FORMAT))
        return selected


def read_blob(connection: sa.Connection, digest: str) -> bytes | None:
    """Return the content stored under `digest` without verifying it, or None."""
    rows = execute_sql(connection, "SELECT content FROM blobs WHERE digest = ?", digest)
    return rows[0][0] if rows else None


def read_secrets(connection: sa.Connection) -> dict[str, bytes]:
    return dict(execute_sql(connection, "SELECT name, value FROM secrets"))


def require_known_format(entry_format: int) -> None:
    """Raise Conflict if `entry_format` is newer than this release supports."""
    if entry_format > ENTRY_FORMAT:
        raise Conflict(f"The ledger holds entries of format {entry_format}. Upgrade finalsay.")
