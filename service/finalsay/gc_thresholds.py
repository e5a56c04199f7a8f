"""The garbage collector's threshold for each kind of process."""

import gc
from enum import IntEnum


class GcThreshold(IntEnum):
    """The net number of container allocations that triggers a young-generation collection."""

    BATCH = 100_000
    """For commands and workers, whose row batches and audit groups would be scanned repeatedly."""
    SERVER = 50_000
    """For servers, whose in-flight requests alone exceed Python's default threshold."""


def set_gc_threshold(threshold: GcThreshold) -> None:
    """Apply `threshold` to this process."""
    gc.set_threshold(threshold)
