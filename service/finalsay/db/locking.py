"""Wait for locks without blocking readers. Deadlines are `time.monotonic` values."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from finalsay.errors import StoreUnavailable

MAX_THREAD_COUNT = 512
STALLED_COMMIT_SECONDS = 5
"""A commit that has taken longer than this fails the readiness probe."""

_thread_state = threading.local()


class ThreadPool(ThreadPoolExecutor):
    """An executor whose concurrency limit excludes jobs that are writing or waiting to write."""

    def __init__(self) -> None:
        super().__init__(MAX_THREAD_COUNT, "worker")
        self._semaphore = threading.Semaphore(min(32, (os.cpu_count() or 1) + 4))

    def submit[T](self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        def run_with_permit() -> T:
            _thread_state.semaphore = self._semaphore
            with self._semaphore:
                return fn(*args, **kwargs)

        return super().submit(run_with_permit)


@contextmanager
def release_pool_permit() -> Iterator[None]:
    """Release this thread's `ThreadPool` permit, if it has one, for the duration of the block."""
    semaphore = getattr(_thread_state, "semaphore", None)
    if semaphore:
        semaphore.release()
    try:
        yield
    finally:
        if semaphore:
            semaphore.acquire()


def compute_remaining_seconds(deadline: float) -> float:
    """Return the time until `deadline`, but at least 1 ms, so that a free lock can be taken."""
    return max(deadline - time.monotonic(), 0.001)


def build_lock_timeout_error() -> StoreUnavailable:
    return StoreUnavailable(
        "The database is unavailable: it stayed locked by another writer for longer than "
        "FINALSAY_LOCK_TIMEOUT_SECONDS."
    )


@contextmanager
def hold_lock(lock: threading.Lock | threading.Semaphore, deadline: float) -> Iterator[None]:
    """Hold `lock` for the duration of the block, or raise StoreUnavailable at `deadline`."""
    if not lock.acquire(timeout=compute_remaining_seconds(deadline)):
        raise build_lock_timeout_error()
    try:
        yield
    finally:
        lock.release()
