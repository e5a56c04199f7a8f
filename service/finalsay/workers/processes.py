"""Process pools whose children exit with their parent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

from finalsay.gc_thresholds import GcThreshold, set_gc_threshold


def create_process_pool(
    process_count: int, niceness: int = 0, initializer: Callable[[], None] | None = None
) -> ProcessPoolExecutor:
    """Return a pool of spawned processes whose priority is lowered by `niceness`.

    Each process calls `initializer` when it starts.
    """
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(
        process_count, context, _initialize_child_process, (niceness, initializer)
    )


def _initialize_child_process(niceness: int, initializer: Callable[[], None] | None) -> None:
    """Lower this process's priority, and exit when the parent does, even after SIGKILL."""
    if hasattr(os, "nice"):
        os.nice(niceness)
    set_gc_threshold(GcThreshold.BATCH)
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    if initializer:
        initializer()
