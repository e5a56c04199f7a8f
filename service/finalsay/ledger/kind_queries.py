"""Query entries by kind through the kind index, without scanning other entries."""

from collections.abc import Collection

from finalsay.db.driver import execute_sql
from finalsay.ledger.entry import Entry
from finalsay.ledger.repository import EntryRepository

_FROM_KINDS = "FROM entries WHERE kind IN ? AND program = ? AND position > ?"
# This order forces the kind index. With ORDER BY position alone, PostgreSQL scans the chain.
_SELECT_FIRST_POSITIONS = f"SELECT position {_FROM_KINDS} ORDER BY kind, position LIMIT ?"


def list_first_of_kinds(
    repository: EntryRepository, kinds: Collection[str], after: int, head_position: int, limit: int
) -> list[Entry]:
    """Return the first `limit` entries of `kinds` with `after < position <= head_position`.

    Read `head_position` before this call, so that the query for each kind covers the same range.
    """
    positions = sorted(
        position
        for kind in kinds
        for (position,) in execute_sql(
            repository.connection,
            _SELECT_FIRST_POSITIONS,
            [str(kind)],
            repository.program,
            after,
            limit,
        )
        if position <= head_position
    )
    return repository.list_by_positions(positions[:limit]) if positions else []


def has_entries_of_kinds(repository: EntryRepository, kinds: Collection[str], after: int) -> bool:
    """Return whether an entry of `kinds` exists after position `after`."""
    return bool(
        execute_sql(
            repository.connection,
            _SELECT_FIRST_POSITIONS,
            [*map(str, kinds)],
            repository.program,
            after,
            1,
        )
    )


def count_entries_of_kinds(repository: EntryRepository, kinds: Collection[str], after: int) -> int:
    """Count the entries of `kinds` after position `after`."""
    query = f"SELECT count(*) {_FROM_KINDS}"
    return int(
        execute_sql(repository.connection, query, [*map(str, kinds)], repository.program, after)[0][
            0
        ]
    )
