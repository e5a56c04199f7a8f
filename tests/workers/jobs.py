"""Test jobs, in a module that a child process can import."""

import os
import time

from finalsay.analytics.cache_files import CACHE_BUILD_LOCK


def get_process_id(_, marker_path=None):
    """Return this process's id, after creating the file `marker_path` if it is given."""
    if marker_path:
        marker_path.touch()
    return os.getpid()


def build_cache_and_hang(_, directory):
    """Create the files "started" and "built" in `directory`, and then sleep for ten minutes."""
    with CACHE_BUILD_LOCK:
        (directory / "started").touch()
        time.sleep(1)
        (directory / "built").touch()
    time.sleep(600)
