"""Schedule monitor checks, and lease each check to one of several servers."""

from datetime import UTC, timedelta, tzinfo
from itertools import count

from finalsay.ledger.entry import SERVICE_CHAIN
from finalsay.ledger.repository import EntryRepository
from finalsay.ledger.store import Ledger
from finalsay.monitoring.entries import MonitorRunBody
from finalsay.schemas.entry_kinds import EntryKind

MONITOR_ACTOR = "monitors"
LEASE_DURATION = timedelta(minutes=5)
"""After this long, another server may take over an unfinished check."""
_RETROACTIVE_KINDS = (
    EntryKind.IMPORT,
    EntryKind.IMPORT_CLOSED,
    EntryKind.RETRACTION,
    EntryKind.VERSION,
)


def claim_check(ledger: Ledger, program: str, zone: tzinfo = UTC) -> str | None:
    """Lease the program's due check and return its name, or None if none is available."""
    if (name := _get_due_check_name(ledger, program, zone)) is None:
        return None
    with ledger.open_repository(SERVICE_CHAIN) as stored:
        if _find_free_lease_slot(ledger, stored, name) is None:
            return None
    with ledger.open_transaction(SERVICE_CHAIN, start_chain=True) as transaction:
        if (slot := _find_free_lease_slot(ledger, transaction.repository, name)) is None:
            return None
        transaction.append_record(
            EntryKind.CHECK, MonitorRunBody(program=program, done=False), slot=slot
        )
    return name


def complete_check(ledger: Ledger, program: str, name: str) -> None:
    """Record that the check `name` is complete. Idempotent."""
    with ledger.open_transaction(SERVICE_CHAIN) as transaction:
        if not transaction.repository.is_slot_taken(slot := f"{name}/done"):
            transaction.append_record(
                EntryKind.CHECK, MonitorRunBody(program=program, done=True), slot=slot
            )


def _get_due_check_name(ledger: Ledger, program: str, zone: tzinfo) -> str | None:
    """Return the name of the check that is due, or None if no week is complete.

    The name changes with each week, each import or program version, and each day that had entries.
    Live decisions count only when their week ends, so the daily check is for late outcomes.
    """
    today = ledger.clock().astimezone(zone).date()
    monday = today - timedelta(days=today.weekday())
    position, _ = ledger.read_head(program)
    with ledger.open_repository(program) as stored:
        retroactive_entries = stored.list_by_kinds(_RETROACTIVE_KINDS)
        first_and_last = [
            entry.time.astimezone(zone).date() for entry in stored.list_by_positions([1, position])
        ]
    imported = any(entry.kind == EntryKind.IMPORT for entry in retroactive_entries)
    if not first_and_last or (first_and_last[0] >= monday and not imported):
        return None
    day = max(monday, min(today, first_and_last[-1] + timedelta(days=1)))
    return f"check/{program}/{day}/{retroactive_entries[-1].position}"


def _find_free_lease_slot(ledger: Ledger, stored: EntryRepository, name: str) -> str | None:
    """Return the slot for the next attempt, or None if the check is complete or leased."""
    if stored.is_slot_taken(f"{name}/done"):
        return None
    # The lease doubles with each attempt, so that a check that always fails backs off.
    for attempt in count():
        leases = stored.select_entries("slot = ?", f"{name}/{attempt}")
        if not leases:
            break
        if ledger.clock() - leases[0].time < LEASE_DURATION * 2**attempt:
            return None
    return f"{name}/{attempt}"
