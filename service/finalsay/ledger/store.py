"""The ledger's entry point: one chain for each program, and a single write path."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any, NamedTuple

import sqlalchemy as sa

from finalsay.db.driver import execute_sql
from finalsay.db.engine import Database
from finalsay.errors import Conflict, StoreUnavailable
from finalsay.ledger.entry import GENESIS_HASH, SERVICE_CHAIN, from_micros
from finalsay.ledger.repository import EntryRepository, read_blob
from finalsay.ledger.rollback_detection import Head, RollbackDetector
from finalsay.ledger.transaction import Transaction

type Clock = Callable[[], datetime]

_INSERT_HEAD = "INSERT INTO heads VALUES (?, 0, ?) ON CONFLICT DO NOTHING"


def utc_now() -> datetime:
    return datetime.now(UTC)


class Refusal(NamedTuple):
    """The result of a write that refuses its request but whose entries must be committed.

    The write's caller receives `error` after the commit. A write that raises is rolled back.
    """

    error: Exception


class Write[T](NamedTuple):
    """An operation to run under the program's lock, with the keys to prefetch for it."""

    program: str
    run: Callable[[Transaction], T | Refusal]
    case_ids: Sequence[str] = ()
    case_refs: Sequence[str] = ()
    retry_key: str | None = None


class Ledger:
    """Reads and appends to the chains in one database."""

    def __init__(self, database: Database, clock: Clock = utc_now) -> None:
        self.database = database
        self.clock = clock
        self.rollback_detector = RollbackDetector()

    @contextmanager
    def open_repository(self, program: str) -> Iterator[EntryRepository]:
        """Yield a repository of the committed entries of `program`."""
        with self.database.open_connection() as connection:
            yield EntryRepository(connection, program)

    @contextmanager
    def open_transaction(
        self, program: str, *, start_chain: bool = False, waiting_since: float | None = None
    ) -> Iterator[Transaction]:
        """Lock the head of `program`, and yield a transaction that commits on success.

        Args:
            start_chain: Create the chain if it does not exist.
            waiting_since: The `time.monotonic` value from which the lock timeout runs.

        Raises:
            NotFound: If `program` has no chain.
            StoreUnavailable: If the lock times out or the database has rolled back.
        """
        epoch = self.rollback_detector.epoch
        with self.database.open_transaction(program, waiting_since) as connection:
            if start_chain:
                execute_sql(connection, _INSERT_HEAD, program, GENESIS_HASH)
            head = self.rollback_detector.read_head(connection, program, lock=True)
            self.rollback_detector.require_epoch(epoch)
            # Timestamps never decrease. A backdated entry would be due, or past retention, at once.
            now = max(self.clock(), from_micros(head.at))
            transaction = Transaction(EntryRepository(connection, program), head[:2], now)
            yield transaction
            transaction.finish()
        self.rollback_detector.record_commit(program, head, transaction.head)

    def write_batch(
        self, writes: Sequence[Write[Any]], waiting_since: float | None = None
    ) -> list[Any]:
        """Run `writes`, which share one program, in order and in a single commit.

        Return each write's result or exception. A failed write is rolled back without affecting the
        others. A database error fails the whole batch.
        """
        results: list[Any] = []
        with self.open_transaction(writes[0].program, waiting_since=waiting_since) as transaction:
            transaction.prefetch(
                (case_id for write in writes for case_id in write.case_ids),
                (case_ref for write in writes for case_ref in write.case_refs),
                (write.retry_key for write in writes if write.retry_key),
            )
            for write in writes:
                try:
                    result = write.run(transaction)
                    results.append(result.error if isinstance(result, Refusal) else result)
                    transaction.set_savepoint()
                except sa.exc.SQLAlchemyError, StoreUnavailable:
                    raise
                except Exception as error:
                    transaction.rollback_to_savepoint()
                    results.append(error)
        return results

    def write[T](self, write: Write[T]) -> T:
        """Run and commit `write`, and return its result."""
        result: T | Exception = self.write_batch([write])[0]
        if isinstance(result, Exception):
            raise result
        return result

    def read_head(self, program: str) -> tuple[int, str]:
        """Return the position and hash of the program's last entry."""
        return self.read_head_with_epoch(program)[:2]

    def read_head_with_epoch(self, program: str) -> Head:
        """Return the program's head with its epoch. A cache must reset when the epoch changes."""
        with self.database.open_connection() as connection:
            return self.rollback_detector.read_head(connection, program)

    def list_programs(self) -> list[str]:
        """Return the sorted program names, without the service chain."""
        with self.database.open_connection() as connection:
            rows = execute_sql(connection, "SELECT program FROM heads")
        return sorted(name for (name,) in rows if name != SERVICE_CHAIN)

    def load_blob(self, digest: str) -> bytes:
        """Return the blob stored under `digest`.

        Raises:
            Conflict: If the blob is missing or fails its SHA-256 check.
        """
        with self.database.open_connection() as connection:
            content = read_blob(connection, digest)
        if content is None or sha256(content).hexdigest() != digest:
            raise Conflict(
                f"Blob {digest[:12]} is missing or fails its SHA-256 check. Run `finalsay verify`."
            )
        return bytes(content)
