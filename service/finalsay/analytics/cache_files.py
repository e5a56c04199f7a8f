"""Locate and delete a program's cache files, without importing Polars."""

import threading
from contextlib import suppress
from pathlib import Path

from finalsay.db.engine import Database

CACHE_FILE_SUFFIX = ".cache"

CACHE_BUILD_LOCK = threading.RLock()
"""Held while this process builds a cache file, so that cancelling a job can wait for the file."""


def get_cache_directory(database: Database, program: str) -> Path:
    return database.home / "cache" / program


def list_cache_files(database: Database, program: str) -> list[Path]:
    """Return the program's cache files, or an empty list if the directory is unreadable."""
    try:
        paths = get_cache_directory(database, program).glob(f"*{CACHE_FILE_SUFFIX}")
        return sorted(path for path in paths if path.is_file())
    except OSError:
        return []


def clear_cache(database: Database, program: str) -> None:
    """Delete the program's cache files, which an erasure has already made unreadable."""
    for path in list_cache_files(database, program):
        with suppress(OSError):
            path.unlink()
