"""Detect that the database has rolled back to an earlier state, after a failover or restore.

The process remembers the hash of each head that it has seen. Every head query also checks that
those entries still exist. If one does not, a new epoch begins, and all state derived in an earlier
epoch is invalid.
"""

import logging
import threading
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import sqlalchemy as sa

from finalsay.db.driver import execute_sql
from finalsay.errors import NotFound, StoreUnavailable

type _KnownHeads = frozenset[tuple[int, str]]
_log = logging.getLogger(__name__)


class Head(NamedTuple):
    """A chain's last entry, and the epoch in which it was read."""

    position: int
    hash: str
    at: int
    """The time of the last entry, in microseconds; 0 if there is none."""
    epoch: int


class RollbackDetector:
    """Tracks the heads that this process has seen, and increments `epoch` when one disappears."""

    def __init__(self) -> None:
        self.epoch = 0
        # Usually one head for each chain. Heads that were read concurrently are all kept until a
        # later query confirms that they are in the same chain.
        self._known_heads: dict[str, _KnownHeads] = {}
        self._lock = threading.Lock()

    def read_head(self, connection: sa.Connection, program: str, *, lock: bool = False) -> Head:
        """Return the head of `program`, starting a new epoch if a known head has disappeared.

        With `lock`, the head row stays locked until the transaction ends.

        Raises:
            NotFound: If `program` has no chain.
        """
        while True:
            with self._lock:
                epoch, known_heads = self.epoch, self._known_heads.get(program, frozenset())
            parameters = (value for known_head in known_heads for value in known_head)
            rows = execute_sql(
                connection, _build_head_query(len(known_heads), lock), *parameters, program
            )
            if not (rows or known_heads):
                raise NotFound(f"There is no program {program[:64]!r}.", "program")
            with self._lock:
                if epoch != self.epoch:
                    continue
                if rows and all(rows[0][3:]):
                    head = Head(rows[0][0], rows[0][1], rows[0][2] or 0, epoch)
                    self._advance_known_heads(program, known_heads, head[:2])
                    return head
                self.epoch, self._known_heads = epoch + 1, {}
            _log.error(
                "The database has gone back in time: entry %d of %s is gone or has changed.",
                max(known_heads)[0],
                program,
            )

    def record_commit(self, program: str, old_head: Head, new_head: tuple[int, str]) -> None:
        """Record that this process has advanced `program` from `old_head` to `new_head`."""
        with self._lock:
            if old_head.epoch == self.epoch:
                self._advance_known_heads(program, frozenset([old_head[:2]]), new_head)

    def require_epoch(self, epoch: int) -> None:
        """Raise StoreUnavailable if the database has rolled back since `epoch`."""
        if epoch != self.epoch:
            raise StoreUnavailable(
                "The database has gone back to an earlier state, as after a failover or a "
                "restore. This request changed nothing. Send it again."
            )

    def _advance_known_heads(
        self, program: str, confirmed_heads: _KnownHeads, head: tuple[int, str]
    ) -> None:
        unconfirmed_heads = self._known_heads.get(program, frozenset()) - confirmed_heads
        self._known_heads[program] = unconfirmed_heads | {head} if head[0] else unconfirmed_heads


class EpochCache[T]:
    """A value that is created on first use, and again in each new epoch."""

    def __init__(self, detector: RollbackDetector, factory: Callable[[], T]) -> None:
        self._detector, self._factory = detector, factory
        self._cached: tuple[int, T] | None = None

    def __call__(self) -> T:
        cached, epoch = self._cached, self._detector.epoch
        if cached is None or cached[0] != epoch:
            cached = self._cached = epoch, self._factory()
        return cached[1]


@cache
def _build_head_query(known_head_count: int, lock: bool) -> str:
    """Return SQL that selects the head, and one boolean for the existence of each known head."""
    from_entry = "FROM entries WHERE entries.program = heads.program AND entries.position ="
    exists_clause = f", EXISTS (SELECT 1 {from_entry} ? AND entries.hash = ?)"
    return (
        f"SELECT position, hash, (SELECT at {from_entry} heads.position)"
        f"{exists_clause * known_head_count} "
        f"FROM heads WHERE program = ?{' FOR UPDATE' * lock}"
    )
