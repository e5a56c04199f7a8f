"""Verify the stored data against the hash chains.

This module shares only the hash functions with the write path.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import sqlalchemy as sa

from finalsay.db.driver import execute_sql
from finalsay.db.engine import Database
from finalsay.errors import Conflict
from finalsay.ledger.clauses import entries
from finalsay.ledger.entry import (
    GENESIS_HASH,
    SERVICE_CHAIN,
    Entry,
    compute_chain_hash,
    compute_seal,
)
from finalsay.ledger.repository import EntryRepository
from finalsay.progress import ProgressCallback

_BATCH_SIZE = 5000
_SELECT_HEADS = "SELECT program, position, hash FROM heads"
_COUNT_ENTRIES = "SELECT count(*) FROM entries WHERE program = ?"
# The range uses BETWEEN. With LIMIT, PostgreSQL sorts the rest of a newly loaded chain each time.
_SELECT_RANGE = (
    f"SELECT {', '.join(Entry._fields)} FROM entries WHERE program = ? "
    "AND position BETWEEN ? AND ? ORDER BY position"
)


@dataclass(frozen=True)
class VerificationResult:
    """The result of verifying one chain. `fault` is None if the chain is valid."""

    program: str
    position: int
    """The head of a valid chain, or the first invalid position of a broken one."""
    hash: str | None = None
    fault: str | None = None


class BrokenChainError(Exception):
    """A chain fails verification at `position`, for the reason in `fault`."""

    def __init__(self, position: int, fault: str) -> None:
        super().__init__(position, fault)
        self.position, self.fault = position, fault


@dataclass(frozen=True)
class VerificationRules:
    """The checks that depend on what entries mean. A failed check raises `BrokenChainError`."""

    erasure_kinds: Collection[str]
    """The kinds of entry that log the erasure of the earlier entries with their `case_ref`."""
    entry_checks: Mapping[str, Callable[[EntryRepository, Entry], None]]
    """A check for each entry of a kind. It runs after the entry's hashes are verified."""
    chain_checks: Mapping[str, Callable[[EntryRepository, int], None]]
    """A check for a chain, by name. It runs last, and receives the head's position."""


def verify_chains(
    database: Database, rules: VerificationRules, progress: ProgressCallback
) -> list[VerificationResult]:
    """Verify every chain in one snapshot of `database`, and return the results sorted by name."""
    with database.open_snapshot() as connection:
        heads = {
            program: (position, head_hash)
            for program, position, head_hash in execute_sql(connection, _SELECT_HEADS)
        }
        programs_with_entries = connection.scalars(sa.select(entries.c.program).distinct())
        total_count = sum(position for position, _ in heads.values())
        checked_count = 0
        results = []
        for program in sorted({SERVICE_CHAIN, *heads, *programs_with_entries}):
            verifier = _ChainVerifier(EntryRepository(connection, program), rules)
            try:
                for position in verifier.check_entries():
                    progress(checked_count + position, total_count)
                verifier.check_head(heads.get(program))
                if check_chain := rules.chain_checks.get(program):
                    check_chain(verifier.repository, verifier.position)
                results.append(VerificationResult(program, verifier.position, verifier.hash))
            except BrokenChainError as error:
                results.append(VerificationResult(program, error.position, fault=error.fault))
            checked_count += verifier.position
        if database.is_sqlite and not any(result.fault for result in results):
            return _apply_integrity_check(connection, results)
        return results


def require_valid_chains(results: list[VerificationResult]) -> None:
    """Raise Conflict, listing each fault, if any of `results` failed."""
    faults = [
        f"{result.program} at position {result.position}: {result.fault}"
        for result in results
        if result.fault
    ]
    if faults:
        raise Conflict(f"The ledger does not verify. {'; '.join(faults)}.")


class _ChainVerifier:
    """Checks one chain in order. `position` and `hash` are those of the last valid entry."""

    def __init__(self, repository: EntryRepository, rules: VerificationRules) -> None:
        self.repository = repository
        self.position = 0
        self.hash = GENESIS_HASH
        self._entry_checks = rules.entry_checks
        erasures = sa.select(entries.c.case_ref, entries.c.position).where(
            entries.c.program == repository.program, entries.c.kind.in_(rules.erasure_kinds)
        )
        self._erasure_positions: dict[str | None, int] = dict(
            repository.connection.execute(erasures).all()
        )

    def check_entries(self) -> Iterator[int]:
        """Check all entries, and yield the position reached after each batch."""
        connection, program = self.repository.connection, self.repository.program
        ((entry_count,),) = execute_sql(connection, _COUNT_ENTRIES, program)
        while self.position < entry_count:
            first, last = self.position + 1, self.position + _BATCH_SIZE
            rows = execute_sql(connection, _SELECT_RANGE, program, first, last)
            if not rows:
                raise BrokenChainError(
                    first, "the entry is missing, and another row has an invalid position"
                )
            for row in rows:
                self._check_entry(Entry._make(row))
            yield self.position

    def check_head(self, head: tuple[int, str] | None) -> None:
        """Check that the stored `head` has the position and hash of the last entry."""
        if head is None:
            raise BrokenChainError(self.position, "the chain's head is missing")
        if head[0] > self.position:
            raise BrokenChainError(
                self.position + 1, f"the entry is missing; the head is at {head[0]}"
            )
        if head != (self.position, self.hash):
            raise BrokenChainError(self.position, "the head does not match the last entry")

    def _check_entry(self, entry: Entry) -> None:
        position = self.position + 1
        if entry.position != position:
            raise BrokenChainError(
                position, f"the entry is missing; the next one is at {entry.position}"
            )
        try:
            if compute_chain_hash(self.hash, entry.chained_columns) != entry.hash:
                raise BrokenChainError(position, "the entry does not match its hash")
            self._check_personal_columns(entry)
        except TypeError:
            raise BrokenChainError(position, "a column holds a value of the wrong type") from None
        if check := self._entry_checks.get(entry.kind):
            check(self.repository, entry)
        self.position, self.hash = position, entry.hash

    def _check_personal_columns(self, entry: Entry) -> None:
        """Check that the columns match the seal, or are all NULL if unsealed or erased."""
        values = entry.personal_columns
        if entry.seal is None or self._erasure_positions.get(entry.case_ref, 0) > entry.position:
            if values.count(None) != len(values):
                raise BrokenChainError(
                    entry.position, "the entry holds personal data that was erased, or never logged"
                )
        elif compute_seal(values) != entry.seal or _has_reserved_bytes(values):
            raise BrokenChainError(
                entry.position, "the personal data was changed, or removed without a logged erasure"
            )


def _has_reserved_bytes(personal_columns: tuple[str | None, ...]) -> bool:
    """Return whether a value collides with the seal's encoding: byte 1 for NULL, 0 as separator."""
    return "\1" in personal_columns or "\0" in "".join(filter(None, personal_columns))


def _apply_integrity_check(
    connection: sa.Connection, results: list[VerificationResult]
) -> list[VerificationResult]:
    """Fail every result if SQLite's integrity check fails.

    The service finds entries through indexes, so a corrupt index can hide a valid entry.
    """
    ((report,),) = execute_sql(connection, "PRAGMA integrity_check(1)")
    if report == "ok":
        return results
    fault = f"the database file is damaged, which can hide entries ({report.splitlines()[-1]})"
    return [replace(result, hash=None, fault=fault) for result in results]
