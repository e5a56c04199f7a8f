"""Revoked console sessions. They are looked up by database index, not cached in memory."""

from finalsay.auth.entries import SignOutBody
from finalsay.ledger.entry import SERVICE_CHAIN
from finalsay.ledger.store import Ledger
from finalsay.schemas.entry_kinds import EntryKind


def revoke_session(ledger: Ledger, session_id: str, *, actor: str) -> None:
    """Record a sign-out. Revoking the same `session_id` again has no effect."""
    with ledger.open_transaction(SERVICE_CHAIN) as transaction:
        if not transaction.repository.is_slot_taken(_build_slot(session_id)):
            body = SignOutBody(by=actor, session=session_id)
            transaction.append_record(EntryKind.SIGN_OUT, body, slot=_build_slot(session_id))


def is_session_revoked(ledger: Ledger, session_id: str) -> bool:
    with ledger.open_repository(SERVICE_CHAIN) as repository:
        return repository.is_slot_taken(_build_slot(session_id))


def _build_slot(session_id: str) -> str:
    return f"{EntryKind.SIGN_OUT}/{session_id}"
