"""Append entries to a locked chain. No other module creates entries."""

import os
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import datetime
from hashlib import sha256
from itertools import islice
from typing import Any, NamedTuple

from finalsay.db.driver import execute_sql, insert_rows
from finalsay.ledger import clauses
from finalsay.ledger.entry import (
    ENTRY_FORMAT,
    PERSONAL_COLUMNS,
    Entry,
    compute_case_key,
    compute_chain_hash,
    compute_seal,
    to_json,
    to_micros,
)
from finalsay.ledger.repository import EntryRepository

_NULL_PERSONAL_COLUMNS = (None,) * len(PERSONAL_COLUMNS)
_ROWS_PER_INSERT = 5000
_CLEAR_PERSONAL_COLUMNS = (
    f"UPDATE entries SET {', '.join(f'{column} = NULL' for column in PERSONAL_COLUMNS)} "
    "WHERE program = ? AND case_ref IN ? AND salt IS NOT NULL"
)
_UPDATE_HEAD = "UPDATE heads SET position = ?, hash = ? WHERE program = ?"


class Draft(NamedTuple):
    """An entry without a position or hash. `body`, `details` and `features` are JSON text."""

    kind: str
    body: str
    case_ref: str | None = None
    parent: int | None = None
    counselor: str | None = None
    office: str | None = None
    slot: str | None = None
    retry_key: str | None = None
    opens_case: bool = False
    """True for a case's first entry, which is indexed by `case_id`."""
    case_id: str | None = None
    details: str | None = None
    features: str | None = None


class Transaction:
    """A write to one chain. Its lookups see both committed and pending entries."""

    def __init__(self, repository: EntryRepository, head: tuple[int, str], now: datetime) -> None:
        self.program = repository.program
        self.repository = repository
        self.now = now
        self._timestamp_micros = to_micros(now)
        self._start_position = head[0]
        self._flushed_head = head
        self._pending: list[Entry] = []
        self._savepoint = 0
        self._case_refs: dict[str, str | None] = {}
        self._histories: dict[str, list[Entry]] = {}
        self._entries_by_retry_key: dict[str, Entry | None] = {}

    @property
    def head(self) -> tuple[int, str]:
        last = self._pending[-1] if self._pending else None
        return (last.position, last.hash) if last else self._flushed_head

    @property
    def pending(self) -> list[Entry]:
        """The entries that were appended but not flushed yet."""
        return self._pending

    def prefetch(
        self,
        case_ids: Iterable[str] = (),
        case_refs: Iterable[str] = (),
        retry_keys: Iterable[str] = (),
    ) -> None:
        """Load many keys in batched queries, so that later lookups need no query."""
        if missing_ids := {case_id for case_id in case_ids if case_id not in self._case_refs}:
            self._case_refs |= dict.fromkeys(missing_ids)
            self._case_refs |= self.repository.get_case_refs(missing_ids)
        if missing_refs := {case_ref for case_ref in case_refs if case_ref not in self._histories}:
            histories = self.repository.get_histories(missing_refs)
            for entry in self._pending:
                if entry.case_ref in histories:
                    histories[entry.case_ref].append(entry)
            self._histories |= histories
        if missing_keys := {key for key in retry_keys if key not in self._entries_by_retry_key}:
            self._entries_by_retry_key |= dict.fromkeys(missing_keys)
            self._entries_by_retry_key |= self.repository.get_by_retry_keys(missing_keys)

    def get_case_ref(self, case_id: str) -> str | None:
        """Return the reference of the case with `case_id`, or None if there is none."""
        if case_id not in self._case_refs:
            self.prefetch(case_ids=[case_id])
        return self._case_refs[case_id]

    def get_history(self, case_ref: str) -> list[Entry]:
        """Return the entries of `case_ref`, sorted by position."""
        if case_ref not in self._histories:
            self.prefetch(case_refs=[case_ref])
        return self._histories[case_ref]

    def get_by_retry_key(self, retry_key: str) -> Entry | None:
        """Return the entry that was written with `retry_key`, if any."""
        if retry_key not in self._entries_by_retry_key:
            self.prefetch(retry_keys=[retry_key])
        return self._entries_by_retry_key[retry_key]

    def list_by_kinds(self, kinds: Collection[str], after: int = 0) -> list[Entry]:
        """Return the stored entries of `kinds` after position `after`, then the pending ones."""
        pending = [entry for entry in self._pending if entry.kind in kinds]
        return self.repository.list_by_kinds(kinds, after) + pending

    def append(self, draft: Draft) -> Entry:
        """Chain `draft` onto the head, and buffer the entry until the next flush."""
        entry = self._build_entry(draft, *self.head)
        self._pending.append(entry)
        if draft.opens_case and entry.case_id and entry.case_ref:
            self._case_refs[entry.case_id] = entry.case_ref
            self._histories[entry.case_ref] = []
        if entry.case_ref in self._histories:
            self._histories[entry.case_ref].append(entry)
        if entry.retry_key:
            self._entries_by_retry_key[entry.retry_key] = entry
        return entry

    def append_record(self, kind: str, body: Mapping[str, Any], **columns: Any) -> Entry:
        """Serialize `body` to JSON and append it. `columns` are fields of `Draft`."""
        return self.append(Draft(kind, to_json(body), **columns))

    def append_all(self, drafts: Iterable[Draft]) -> None:
        """Insert `drafts` in bounded memory. Only a database rollback can undo them."""
        self.flush()
        remaining = iter(drafts)
        # Insert one batch on a second thread while hashing the next.
        with ThreadPoolExecutor(1) as executor:
            pending_insert: Future[None] | None = None
            while batch := [
                self._build_next_entry(draft) for draft in islice(remaining, _ROWS_PER_INSERT)
            ]:
                if pending_insert:
                    pending_insert.result()
                pending_insert = executor.submit(
                    insert_rows, self.repository.connection, clauses.entries, batch
                )
            if pending_insert:
                pending_insert.result()

    def _build_next_entry(self, draft: Draft) -> Entry:
        entry = self._build_entry(draft, *self._flushed_head)
        self._flushed_head = entry.position, entry.hash
        return entry

    def store_blob(self, content: bytes) -> str:
        """Store `content` unless it exists, and return its SHA-256 digest."""
        digest = sha256(content).hexdigest()
        execute_sql(
            self.repository.connection,
            "INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING",
            digest,
            content,
        )
        return digest

    def erase(self, kind: str, bodies: Mapping[str, Mapping[str, Any]]) -> None:
        """Set the personal columns to NULL for each case reference in `bodies`.

        Each erasure is logged by an entry of `kind`, with the reference's body.
        """
        self.append_all(
            Draft(kind, to_json(body), case_ref, slot=f"erasure/{case_ref}")
            for case_ref, body in bodies.items()
        )
        execute_sql(self.repository.connection, _CLEAR_PERSONAL_COLUMNS, self.program, list(bodies))

    def set_savepoint(self) -> None:
        """Protect the entries appended so far from `rollback_to_savepoint`."""
        self._savepoint = len(self._pending)

    def rollback_to_savepoint(self) -> None:
        """Drop the entries appended since the last `set_savepoint`."""
        while len(self._pending) > self._savepoint:
            entry = self._pending.pop()
            if entry.case_key and entry.case_id:
                self._case_refs[entry.case_id] = None
            if entry.case_ref in self._histories:
                self._histories[entry.case_ref].pop()
            if entry.retry_key:
                self._entries_by_retry_key[entry.retry_key] = None

    def flush(self) -> None:
        """Insert the pending entries, and clear the lookup caches."""
        if self._pending:
            insert_rows(self.repository.connection, clauses.entries, self._pending)
        self._flushed_head, self._pending, self._savepoint = self.head, [], 0
        self._case_refs, self._histories, self._entries_by_retry_key = {}, {}, {}

    def finish(self) -> None:
        """Flush the pending entries, and update the chain's head row."""
        self.flush()
        position, last_hash = self._flushed_head
        if position != self._start_position:
            execute_sql(self.repository.connection, _UPDATE_HEAD, position, last_hash, self.program)

    def _build_entry(self, draft: Draft, last_position: int, last_hash: str) -> Entry:
        """Return `draft` as a sealed and hashed entry that follows `last_position`."""
        personal_columns: tuple[Any, ...] = _NULL_PERSONAL_COLUMNS
        seal = None
        if draft.case_id or draft.details:
            id_hash = (
                compute_case_key(draft.case_id) if draft.opens_case and draft.case_id else None
            )
            personal_columns = (
                os.urandom(16).hex(),
                id_hash,
                draft.case_id,
                draft.details,
                draft.features,
            )
            seal = compute_seal(personal_columns)
        chained_columns = (
            self.program,
            last_position + 1,
            str(draft.kind),
            ENTRY_FORMAT,
            self._timestamp_micros,
            draft.case_ref,
            draft.parent,
            draft.counselor,
            draft.office,
            draft.slot,
            draft.retry_key,
            draft.body,
            seal,
        )
        return Entry._make(
            (*chained_columns, compute_chain_hash(last_hash, chained_columns), *personal_columns)
        )
