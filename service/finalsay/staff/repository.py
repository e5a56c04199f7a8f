"""Query counselors' traits, answers and activity."""

from collections.abc import Collection

import orjson

from finalsay.db.driver import execute_sql
from finalsay.ledger.entry import Entry
from finalsay.ledger.repository import EntryRepository
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.schemas.fields import is_same_name, normalize_name

# The kind is a literal so that both query planners can use the partial index.
_IS_PROGRAM_ASSESSMENT = f"a.kind = '{EntryKind.ASSESSMENT}' AND a.program = ?"
_SELECT_DECISIONS = (
    "SELECT d.case_ref, d.body FROM entries a JOIN entries d ON d.program = a.program "
    f"AND d.slot = '{EntryKind.DECISION}/' || CAST(a.position AS TEXT) "
    f"WHERE {_IS_PROGRAM_ASSESSMENT} AND a.counselor = ? AND d.at > ?"
)
_SELECT_ACTIVE_COUNSELORS = (
    f"SELECT DISTINCT a.counselor FROM entries a WHERE {_IS_PROGRAM_ASSESSMENT} AND a.at >= ?"
)


def list_counselor_entries(
    repository: EntryRepository, counselor: str, *kinds: EntryKind
) -> list[Entry]:
    """Return the entries of `kinds` that are stored under the name key of `counselor`."""
    return repository.select_entries(
        "kind IN ? AND counselor = ?", [*map(str, kinds)], normalize_name(counselor)
    )


def count_decided_cases(
    repository: EntryRepository, spellings: Collection[str], after_micros: int
) -> int:
    """Count the cases that one counselor decided after `after_micros`.

    `spellings` holds the stored spellings of the counselor's name. Decisions that a supervisor made
    for the counselor are excluded.
    """
    # One query for each spelling, because SQLite ignores the counselor index for an IN list.
    decisions = [
        row
        for spelling in spellings
        for row in execute_sql(
            repository.connection, _SELECT_DECISIONS, repository.program, spelling, after_micros
        )
    ]
    name = next(iter(spellings), None)
    return len(
        {
            case_ref
            for case_ref, body in decisions
            if is_same_name(orjson.loads(body)["decided_by"], name)
        }
    )


def find_active_counselors(repository: EntryRepository, since_micros: int) -> set[str]:
    """Return the name key of each counselor with an assessment at or after `since_micros`."""
    rows = execute_sql(
        repository.connection, _SELECT_ACTIVE_COUNSELORS, repository.program, since_micros
    )
    return {normalize_name(name) for (name,) in rows if name}
