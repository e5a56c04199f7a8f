"""Split long writes into short transactions, with pauses that let other writers take the lock."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from finalsay.ledger.store import Ledger
from finalsay.ledger.transaction import Transaction

_TARGET_LOCK_SECONDS = 0.12
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 100, 5000
# SQLite's lock has no queue. A waiting writer retries after sleeping up to half its total wait,
# capped at 0.1 s, so it gets the lock only if the pause is longer than that sleep.
_MIN_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.03, 0.11


class BatchWriter:
    """Adapts the batch size to how long the previous batch held the lock."""

    def __init__(self, ledger: Ledger, program: str) -> None:
        self._ledger, self._program = ledger, program
        self._last_lock_seconds = self._pause_until = 0.0

    def iter_batch_slices(self, item_count: int) -> Iterator[slice]:
        """Yield slices over `item_count` items. Write each in its own `open_transaction` block."""
        start, batch_size = 0, 2 * _MIN_BATCH_SIZE
        while start < item_count:
            yield slice(start, min(start + batch_size, item_count))
            start += batch_size
            batch_size = int(
                batch_size
                * _TARGET_LOCK_SECONDS
                / max(self._last_lock_seconds, _TARGET_LOCK_SECONDS / 2)
            )
            batch_size = min(max(batch_size, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)

    @contextmanager
    def open_transaction(self) -> Iterator[Transaction]:
        """Wait for the pause after the previous batch to end, and open a ledger transaction."""
        time.sleep(max(self._pause_until - time.monotonic(), 0))
        with self._ledger.open_transaction(self._program) as transaction:
            locked_at = time.monotonic()
            yield transaction
        self._last_lock_seconds = time.monotonic() - locked_at
        pause_seconds = min(
            max(self._last_lock_seconds / 2, _MIN_PAUSE_SECONDS), _MAX_PAUSE_SECONDS
        )
        self._pause_until = time.monotonic() + pause_seconds


@contextmanager
def open_dry_run(ledger: Ledger, program: str) -> Iterator[Transaction]:
    """Yield a transaction that takes no lock and discards its entries.

    Only `append` and `append_record` may be used to write, because they buffer in memory.
    """
    head = ledger.read_head(program)
    with ledger.open_repository(program) as repository:
        yield Transaction(repository, head, ledger.clock())
