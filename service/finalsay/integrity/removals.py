"""Reapply erasures, key revocations and model suspensions, so that a restore cannot undo them."""

from collections.abc import Collection, Mapping
from itertools import batched

from pydantic import BaseModel

from finalsay.auth.entries import RevocationBody
from finalsay.cases.erasure import erase_case_refs
from finalsay.db.engine import Database
from finalsay.integrity.repository import find_unerased_refs, list_erased_refs
from finalsay.ledger.entry import SERVICE_CHAIN
from finalsay.ledger.repository import EntryRepository
from finalsay.ledger.store import Ledger
from finalsay.ledger.transaction import Transaction
from finalsay.registry.entries import SuspensionBody
from finalsay.schemas.entry_kinds import ActorBody, EntryKind

_REF_BATCH_SIZE = 5000


class Removals(BaseModel):
    """The removals that a checkpoint lists. They contain no personal data."""

    erased: dict[str, dict[str, list[str]]] = {}
    """Case references, by program and by the kind of entry that logged the erasure."""
    revoked_keys: list[str] = []
    suspended: list[str] = []


def read_removals(database: Database, heads: Mapping[str, int]) -> Removals:
    """Return the removals in effect at each chain's position in `heads`."""
    removals = Removals()
    with database.open_connection() as connection:
        for program, head_position in heads.items():
            repository = EntryRepository(connection, program)
            for kind, case_ref in list_erased_refs(repository, head_position):
                removals.erased.setdefault(program, {}).setdefault(kind, []).append(case_ref)
            entries = repository.list_by_kinds([EntryKind.REVOCATION, EntryKind.SUSPENSION])
            bodies = [entry.read_body() for entry in entries if entry.position <= head_position]
            if program == SERVICE_CHAIN:
                removals.revoked_keys = sorted({body["id"] for body in bodies})
            elif bodies and bodies[-1]["suspended"]:
                removals.suspended.append(program)
    return removals


def apply_removals(
    ledger: Ledger, removals: Removals, chains: Collection[str], actor: str
) -> Removals:
    """Apply `removals` to `chains`, and return those that changed something.

    A removal is skipped if it is already applied, or if its target is newer than the backup.
    """
    applied = Removals()
    for program in sorted({SERVICE_CHAIN, *ledger.list_programs()}.intersection(chains)):
        with ledger.open_transaction(program) as transaction:
            for kind, case_refs in removals.erased.get(program, {}).items():
                if erased_refs := _erase_refs(transaction, EntryKind(kind), case_refs, actor):
                    applied.erased.setdefault(program, {})[kind] = erased_refs
            if program == SERVICE_CHAIN:
                applied.revoked_keys = _revoke_keys(transaction, removals.revoked_keys, actor)
            if program in removals.suspended and _suspend_model(transaction, actor):
                applied.suspended.append(program)
    return applied


def _erase_refs(
    transaction: Transaction, kind: EntryKind, case_refs: list[str], actor: str
) -> list[str]:
    """Erase those of `case_refs` that still have personal data, and return them."""
    erased_refs = []
    for batch in batched(case_refs, _REF_BATCH_SIZE, strict=False):
        if unerased_refs := find_unerased_refs(transaction.repository, batch):
            if kind == EntryKind.ERASURE:
                erase_case_refs(transaction, unerased_refs, actor)
            else:
                transaction.erase(kind, dict.fromkeys(unerased_refs, ActorBody(by=actor)))
            erased_refs += unerased_refs
    return erased_refs


def _revoke_keys(transaction: Transaction, key_ids: list[str], actor: str) -> list[str]:
    """Revoke those of `key_ids` that exist and are active, and return them."""
    created_ids, revoked_ids = (
        {entry.read_body()["id"] for entry in transaction.list_by_kinds([kind])}
        for kind in (EntryKind.KEY, EntryKind.REVOCATION)
    )
    active_ids = sorted(created_ids.intersection(key_ids) - revoked_ids)
    for key_id in active_ids:
        transaction.append_record(EntryKind.REVOCATION, RevocationBody(by=actor, id=key_id))
    return active_ids


def _suspend_model(transaction: Transaction, actor: str) -> bool:
    """Suspend the program's model. Return False if it was already suspended."""
    suspensions = transaction.list_by_kinds([EntryKind.SUSPENSION])
    if suspensions and suspensions[-1].read_body()["suspended"]:
        return False
    reason = "It was suspended after the backup that was restored."
    transaction.append_record(
        EntryKind.SUSPENSION, SuspensionBody(by=actor, suspended=True, reason=reason)
    )
    return True
