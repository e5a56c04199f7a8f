"""Thread use in numerical computations."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache

import numpy as np  # noqa: F401  (The controller finds only libraries that are loaded.)
from threadpoolctl import ThreadpoolController

MIN_THREADED_ROW_COUNT = 100_000
"""NumPy releases the GIL in each operation. On fewer rows, operations are too short to overlap."""


def submit_to_thread[T](function: Callable[[], T], row_count: int) -> Callable[[], T]:
    """Start `function` in a new thread, and return a callable that waits for its result.

    Below `MIN_THREADED_ROW_COUNT` it returns `function` itself, so call the result only once.
    """
    if row_count < MIN_THREADED_ROW_COUNT:
        return function
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function)
    pool.shutdown(wait=False)
    return future.result


def limit_blas_threads() -> AbstractContextManager[object]:
    """Return a context that limits BLAS to one thread.

    On many small matrix products, extra threads gain nothing and busy-wait on a loaded machine.
    """
    limit: AbstractContextManager[object] = _get_threadpool_controller().limit(
        limits=1, user_api="blas"
    )
    return limit


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()
