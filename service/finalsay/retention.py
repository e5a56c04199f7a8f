"""Erase cases from the ledger and the analytics cache, on request or after `retention_days`."""

from datetime import timedelta

lazy import polars as pl

from finalsay.analytics.cache_files import clear_cache
from finalsay.auth.access_log import count_case_id_mentions
from finalsay.cases.erasure import erase_case_refs
from finalsay.cases.events.catalog import CASE_EVENTS
from finalsay.cases.repository import require_case_ref
from finalsay.ledger.batch_writer import BatchWriter
from finalsay.ledger.store import Ledger
from finalsay.ledger.transaction import Transaction
from finalsay.progress import ProgressCallback, ignore_progress
from finalsay.schemas.cases import CaseErasure
from finalsay.schemas.entry_kinds import EntryKind
lazy from finalsay.analytics.events import is_of_kind
lazy from finalsay.analytics.projection import LedgerProjection
lazy from finalsay.ledger.bulk_reads import read_at_positions

_ACTIVITY_KINDS = tuple(event.kind for event in CASE_EVENTS if event.extends_retention)


def erase_case(ledger: Ledger, program_name: str, case_id: str, *, actor: str) -> CaseErasure:
    """Clear the personal columns of the case's entries, and every cached copy of them."""
    with ledger.open_transaction(program_name) as transaction:
        erase_case_refs(transaction, [require_case_ref(transaction, case_id)], actor)
    clear_cache(ledger.database, program_name)
    return CaseErasure(
        erased=1,
        old_pages_cleared=ledger.database.purge_stale_pages(),
        access_log_mentions=count_case_id_mentions(ledger, program_name, case_id),
    )


def find_expired_cases(ledger: Ledger, projection: LedgerProjection) -> list[str]:
    """Return the references of the cases with no activity within the program's `retention_days`."""
    program = projection.state.program
    if program.retention_days is None:
        return []
    cutoff = ledger.clock() - timedelta(days=program.retention_days)
    expired = (
        projection.events.filter(
            is_of_kind(*_ACTIVITY_KINDS), ~pl.col("case").is_in(projection.erased_cases.implode())
        )
        .group_by("case")
        .agg(pl.col("position").min(), last_activity=pl.coalesce("decided_at", "at").max())
        .filter(pl.col("last_activity") < cutoff)
    )
    entries = read_at_positions(ledger, program.name, expired["position"].sort(), "case_ref")
    return entries["case_ref"].to_list()


def purge_expired_cases(
    ledger: Ledger,
    projection: LedgerProjection,
    *,
    actor: str,
    progress: ProgressCallback = ignore_progress,
) -> int:
    """Erase the expired cases in short transactions, and return how many were erased."""
    scanned_position, refs = projection.position, find_expired_cases(ledger, projection)
    program = projection.state.program
    writer = BatchWriter(ledger, program.name)
    retention = timedelta(days=program.retention_days or 0)
    erased_count = 0
    for batch in writer.iter_batch_slices(len(refs)):
        with writer.open_transaction() as transaction:
            ledger.rollback_detector.require_epoch(projection.state.epoch)
            transaction.prefetch(case_refs=refs[batch])
            still_expired = [
                ref
                for ref in refs[batch]
                if not _has_changed_since(transaction, ref, scanned_position)
            ]
            if still_expired:
                erase_case_refs(transaction, still_expired, actor, transaction.now - retention)
        erased_count += len(still_expired)
        progress(batch.stop, len(refs))
    if erased_count:
        clear_cache(ledger.database, program.name)
    return erased_count


def _has_changed_since(transaction: Transaction, ref: str, position: int) -> bool:
    """Return whether the case has had activity, or was erased, after `position`."""
    return any(
        entry.position > position and entry.kind in (*_ACTIVITY_KINDS, EntryKind.ERASURE)
        for entry in transaction.get_history(ref)
    )
