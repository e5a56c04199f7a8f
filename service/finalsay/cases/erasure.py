"""Erase a case's personal data. Its levels and outcome stay in the chain and in audits."""

from datetime import datetime

from finalsay.cases.erased_ids import compute_id_hashes
from finalsay.cases.events.bookkeeping import ErasureBody
from finalsay.ledger.entry import to_micros
from finalsay.ledger.erasure_keys import rotate_erasure_key
from finalsay.ledger.transaction import Transaction
from finalsay.schemas.entry_kinds import EntryKind


def erase_case_refs(
    transaction: Transaction, case_refs: list[str], actor: str, covers_until: datetime | None = None
) -> None:
    """Erase the personal data of `case_refs`, and make every cached copy of it unreadable.

    Imports skip an erased case's rows dated up to `covers_until`, which defaults to now.
    """
    body = ErasureBody(by=actor)
    if covers_until:
        body["covers_until"] = to_micros(covers_until)
    id_hashes = compute_id_hashes(transaction.repository, case_refs)
    bodies = {case_ref: {**body, **id_hashes.get(case_ref, {})} for case_ref in case_refs}
    transaction.erase(EntryKind.ERASURE, bodies)
    rotate_erasure_key(transaction)
