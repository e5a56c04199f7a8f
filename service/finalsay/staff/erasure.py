"""Erasure of counselors' traits and survey answers. Their decisions remain under their name."""

from datetime import timedelta

from finalsay.errors import NotFound
from finalsay.ledger.entry import to_micros
from finalsay.ledger.repository import EntryRepository
from finalsay.ledger.store import Ledger
from finalsay.program import Program
from finalsay.schemas.cases import Erasure
from finalsay.schemas.entry_kinds import ActorBody, EntryKind
from finalsay.staff.repository import find_active_counselors, list_counselor_entries

_RECORDS_PER_COMMIT = 1000


def erase_counselor(ledger: Ledger, program_name: str, counselor: str, *, actor: str) -> Erasure:
    """Erase all of a counselor's answers and trait versions, and count them in `erased`.

    Raises:
        NotFound: If the counselor has neither.
    """
    with ledger.open_transaction(program_name) as transaction:
        records = list_counselor_entries(
            transaction.repository, counselor, EntryKind.TRAITS, EntryKind.ANSWER
        )
        if not records:
            raise NotFound(
                f"{program_name} has no traits or answers of counselor '{counselor}'.", "id"
            )
        refs = [str(entry.case_ref) for entry in records if not entry.erased]
        if refs:
            transaction.erase(EntryKind.STAFF_ERASURE, dict.fromkeys(refs, ActorBody(by=actor)))
    return Erasure(erased=len(refs), old_pages_cleared=ledger.database.purge_stale_pages())


def purge_staff_records(
    ledger: Ledger, program: Program, *, actor: str, dry_run: bool = False
) -> int:
    """Erase the traits and answers older than `retention_days`, and return their count."""
    if program.retention_days is None:
        return 0
    cutoff_micros = to_micros(ledger.clock() - timedelta(days=program.retention_days))
    with ledger.open_repository(program.name) as repository:
        expired = _find_expired_positions(repository, cutoff_micros)
    if dry_run:
        return len(expired)
    erased_count = 0
    for start in range(0, len(expired), _RECORDS_PER_COMMIT):
        with ledger.open_transaction(program.name) as transaction:
            batch = transaction.repository.list_by_positions(
                expired[start : start + _RECORDS_PER_COMMIT]
            )
            if refs := [str(entry.case_ref) for entry in batch if not entry.erased]:
                transaction.erase(EntryKind.STAFF_ERASURE, dict.fromkeys(refs, ActorBody(by=actor)))
        erased_count += len(refs)
    return erased_count


def _find_expired_positions(repository: EntryRepository, cutoff_micros: int) -> list[int]:
    """Return the ledger positions of expired answers and traits.

    An answer's age is counted from its date. An active counselor's latest traits never expire.
    """
    answers, traits = (
        repository.list_by_kinds([kind]) for kind in (EntryKind.ANSWER, EntryKind.TRAITS)
    )
    expired = [
        entry for entry in answers if (entry.read_body()["answered_at"] or entry.at) < cutoff_micros
    ]
    if old_traits := [entry for entry in traits if entry.at < cutoff_micros and not entry.erased]:
        latest, active_counselors = (
            {entry.counselor: entry for entry in traits},
            find_active_counselors(repository, cutoff_micros),
        )
        expired += [
            entry
            for entry in old_traits
            if entry.counselor not in active_counselors or latest[entry.counselor] != entry
        ]
    return [entry.position for entry in expired if not entry.erased]
