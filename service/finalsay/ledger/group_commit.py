"""Batch concurrent writes into one commit."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from typing import Any

from finalsay.db.locking import MAX_THREAD_COUNT
from finalsay.errors import StoreUnavailable
from finalsay.ledger.store import Ledger, Write

_TARGET_BATCH_SIZE = 64


class _Batch:
    """The writes of one commit. All fail if it has not ended `timeout_seconds` after creation."""

    def __init__(self, timeout_seconds: float) -> None:
        self.writes: list[Write[Any]] = []
        self.futures: list[asyncio.Future[Any]] = []
        self.created_at = time.monotonic()
        self.is_resolved = False
        self._timer = asyncio.get_running_loop().call_later(
            timeout_seconds, self._expire, timeout_seconds
        )

    def set_results(self, results: list[Any]) -> None:
        """Resolve each write's future with its result or exception, unless it is already done."""
        self.is_resolved = True
        self._timer.cancel()
        for future, result in zip(self.futures, results, strict=True):
            if future.done():
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)

    def set_error(self, error: Exception) -> None:
        self.set_results([copy(error).with_traceback(error.__traceback__) for _ in self.futures])

    def _expire(self, timeout_seconds: float) -> None:
        self.set_error(
            StoreUnavailable(
                f"The database is unavailable: a write did not finish in {timeout_seconds:g} "
                "seconds. It may or may not take effect."
            )
        )


class GroupCommit:
    """Collects writes for the next commit while the current one runs, without adding a delay."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._executor = ThreadPoolExecutor(
            max_workers=MAX_THREAD_COUNT, thread_name_prefix="commit"
        )
        self._next_batches: dict[str, _Batch] = {}
        self._commit_tasks: dict[str, asyncio.Task[None]] = {}

    async def write[T](self, write: Write[T]) -> T:
        """Queue `write`, and return its result once it is durable.

        Raises:
            StoreUnavailable: If the database fails, or after its `write_timeout`. The write may
                still commit, which a retry with the same idempotency key detects.
        """
        loop, program = asyncio.get_running_loop(), write.program
        batch = self._next_batches.get(program)
        if batch is None or batch.is_resolved:
            batch = self._next_batches[program] = _Batch(self._ledger.database.write_timeout)
        future: asyncio.Future[T] = loop.create_future()
        batch.writes.append(write)
        batch.futures.append(future)
        if program not in self._commit_tasks:
            self._commit_tasks[program] = loop.create_task(self._commit_until_idle(program))
        return await future

    async def _commit_until_idle(self, program: str) -> None:
        """Commit the pending writes of `program`, one batch at a time, until none is left."""
        loop = asyncio.get_running_loop()
        while program in self._next_batches:
            await _wait_for_more_writes(self._next_batches[program].writes)
            batch = self._next_batches.pop(program)
            if batch.is_resolved:
                continue
            try:
                results = await loop.run_in_executor(
                    self._executor, self._ledger.write_batch, batch.writes, batch.created_at
                )
            except Exception as error:
                batch.set_error(error)
            else:
                batch.set_results(results)
        del self._commit_tasks[program]

    async def close(self) -> None:
        """Wait for all pending writes, and shut down the executor."""
        await asyncio.gather(*self._commit_tasks.values())
        self._executor.shutdown()


async def _wait_for_more_writes(writes: list[Write[Any]]) -> None:
    """Yield to the event loop until `writes` stops growing or reaches the target size.

    Each round takes two loop iterations: one reads pending requests, and the next runs them.
    """
    previous_size = 0
    while previous_size < len(writes) < _TARGET_BATCH_SIZE:
        previous_size = len(writes)
        await asyncio.sleep(0)
        await asyncio.sleep(0)
