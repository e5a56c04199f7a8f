"""Idempotent requests.

Replies are not stored. A retry's reply is rebuilt from the ledger, so that no copy of personal data
survives an erasure.
"""

import hmac
import json
from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from pydantic import BaseModel

from finalsay.auth.roles import Caller
from finalsay.cases.events.bookkeeping import ReceiptBody
from finalsay.errors import FinalsayError, IdempotencyKeyReused, InvalidInput
from finalsay.ledger.entry import Entry
from finalsay.ledger.store import Refusal, Write
from finalsay.ledger.transaction import Transaction
from finalsay.schemas.entry_kinds import EntryKind

MAX_KEY_LENGTH = 255
_HEADER = "Idempotency-Key"

type Replay[T] = Callable[[Transaction, Entry], T]
"""Rebuilds a request's original reply from the last entry that the request appended."""


class IdempotencyKey(NamedTuple):
    """The hashes that identify a request in the ledger. Both are None if it has no key."""

    key: str | None = None
    request_hash: str | None = None

    @classmethod
    def from_request(
        cls, key: str | None, caller: Caller, route: str, body: BaseModel
    ) -> IdempotencyKey:
        """Hash the header value `key`, scoped to the caller and the route, and the request body."""
        if key is None:
            return NO_KEY
        if not 0 < len(key) <= MAX_KEY_LENGTH:
            message = f"{_HEADER} must have 1 to {MAX_KEY_LENGTH} characters, not {len(key)}."
            raise InvalidInput(message, _HEADER)
        scoped_key = json.dumps([caller.role, caller.name, route, key]).encode()
        # Exclude defaults, so that a field added by an upgrade does not change the hash.
        fields = body.model_dump(exclude_defaults=True)
        canonical_body = json.dumps(fields, sort_keys=True, default=str).encode()
        # The raw key is not stored, so an erased body cannot be guessed from its HMAC.
        return cls(
            sha256(scoped_key).hexdigest()[:32],
            hmac.digest(scoped_key, canonical_body, "sha256")[:16].hex(),
        )

    def build_write[T](
        self,
        program_name: str,
        execute: Callable[[Transaction], T | Refusal],
        replay: Replay[T],
        *,
        case_ids: Sequence[str] = (),
        case_refs: Sequence[str] = (),
    ) -> Write[T]:
        """Return a write that calls `execute` for a new request, and `replay` for a retry.

        `case_ids` and `case_refs` name the cases to prefetch.
        """

        def run(transaction: Transaction) -> T | Refusal:
            if entry := self.find_original_entry(transaction):
                return replay(transaction, entry)
            return execute(transaction)

        return Write(program_name, run, case_ids, case_refs, self.key)

    def replay_or_raise[T](
        self, program_name: str, replay: Replay[T], error: FinalsayError
    ) -> Write[T]:
        """Return a write for a request that failed validation, in case it is a retry.

        A retry gets its original reply even if a program change has made it invalid. Any other
        request raises `error`: immediately if it has no key, and otherwise when the write runs.
        """
        if self.key is None:
            raise error

        def reject(_transaction: Transaction) -> T:
            raise error

        return self.build_write(program_name, reject, replay)

    def find_original_entry(self, transaction: Transaction) -> Entry | None:
        """Return the last entry that the first request with this key appended, if there was one.

        Raises:
            IdempotencyKeyReused: If that request had a different body.
        """
        entry = transaction.get_by_retry_key(self.key) if self.key else None
        if entry and entry.read_body()["request"] != self.request_hash:
            raise IdempotencyKeyReused(f"This {_HEADER} was first sent with another body.", _HEADER)
        return entry

    def append_entry(
        self, transaction: Transaction, kind: EntryKind, body: Mapping[str, Any], **columns: Any
    ) -> Entry:
        """Append the request's last entry, tagged with this key."""
        tagged_body = {**body, "request": self.request_hash} if self.key else body
        return transaction.append_record(kind, tagged_body, retry_key=self.key, **columns)

    def append_receipt(self, transaction: Transaction, actor: str, reply: dict[str, Any]) -> None:
        """Store the key, if any, of a request that does not belong to a single case."""
        if self.key:
            self.append_entry(transaction, EntryKind.RECEIPT, ReceiptBody(by=actor, reply=reply))


NO_KEY = IdempotencyKey()
