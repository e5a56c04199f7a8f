"""The SQL query behind a program's directory of office and counselor names."""

from finalsay.db.driver import execute_sql
from finalsay.ledger.repository import EntryRepository
from finalsay.schemas.entry_kinds import EntryKind

_SELECT_STAFF_NAMES = (
    "SELECT counselor, office, max(position) FROM entries "
    f"WHERE kind IN ('{EntryKind.ASSESSMENT}', '{EntryKind.IMPORTED}') "
    "AND program = ? AND position > ? GROUP BY counselor, office ORDER BY min(position)"
)


def list_staff_names_after(
    repository: EntryRepository, position: int
) -> list[tuple[str | None, str | None, int]]:
    """Return each (counselor, office, last position) after `position`, in order of first use."""
    return execute_sql(repository.connection, _SELECT_STAFF_NAMES, repository.program, position)
