"""Persist projection frames between runs, and share them between processes."""

import errno
import hmac
import logging
import os
import re
import shutil
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import polars as pl
lazy import filelock

from finalsay.analytics.cache_files import (
    CACHE_BUILD_LOCK,
    CACHE_FILE_SUFFIX,
    get_cache_directory,
    list_cache_files,
)
from finalsay.analytics.cache_format import read_frame, write_frame
from finalsay.ledger.erasure_keys import read_erasure_key
from finalsay.ledger.rollback_detection import Head
from finalsay.ledger.store import Ledger
from finalsay.registry.state import ProgramState

_FILE_NAME_PATTERN = re.compile(r"(\w+)\.(\w+)\.([0-9]{1,18})\.(\w{64})")
# The database may be on the same disk, and the cache must never fill it.
_MIN_FREE_BYTES = 2**30
_LOCK_TIMEOUT_SECONDS = 300
# The packages whose code determines the cached columns.
_SOURCE_PACKAGES = ("analytics", "cases", "ledger", "program", "registry", "schemas")
_log = logging.getLogger(__name__)


class CacheFile(NamedTuple):
    """A cache file, with the ledger position that its frame covers."""

    position: int
    path: Path
    tag: str
    stat_signature: tuple[int, ...]
    """Changes when the file is modified or replaced."""


class OpenCacheFile:
    """Keeps a memory-mapped file open, to detect a modification even after it is deleted."""

    def __init__(self, file: CacheFile) -> None:
        self.file, self.stream = file, file.path.open("rb")
        weakref.finalize(self, self.stream.close)
        self._initial_size_and_mtime = self._read_size_and_mtime()

    def has_changed(self) -> bool:
        return self._read_size_and_mtime() != self._initial_size_and_mtime

    def _read_size_and_mtime(self) -> tuple[int, int]:
        file_stat = os.fstat(self.stream.fileno())
        return file_stat.st_size, file_stat.st_mtime_ns


class FrameCache:
    """A program's cache files at one head, with the encryption key of that head."""

    def __init__(self, ledger: Ledger, state: ProgramState, key: bytes | None, head: Head) -> None:
        self._ledger, self._program, self._key = ledger, state.program.name, key or b""
        self._directory = get_cache_directory(ledger.database, self._program)
        self.head, self.is_usable = head, key is not None
        self.tag = compute_cache_tag(key, state)

    def find_file(self, name: str) -> CacheFile | None:
        """Return the newest file for frame `name` that matches this ledger, key and code."""
        candidates = []
        for path in (
            list_cache_files(self._ledger.database, self._program) if self.is_usable else []
        ):
            name_match = _FILE_NAME_PATTERN.fullmatch(path.stem)
            if name_match and name_match.group(1, 2) == (name, self.tag):
                with self._ledger.open_repository(self._program) as repository:
                    hashes = [
                        entry.hash for entry in repository.list_by_positions([int(name_match[3])])
                    ]
                with suppress(OSError):
                    file_stat = path.stat()
                    stat_signature = (
                        file_stat.st_ino,
                        file_stat.st_size,
                        file_stat.st_mtime_ns,
                        file_stat.st_ctime_ns,
                    )
                    if hashes == [name_match[4]]:
                        candidates.append(
                            CacheFile(int(name_match[3]), path, self.tag, stat_signature)
                        )
        return max(candidates, default=None)

    def load_frame(self, open_file: OpenCacheFile) -> pl.DataFrame | None:
        """Return the frame in `open_file`, or None if it fails authentication."""
        return read_frame(open_file.stream, open_file.file.path.name, self._key)

    @contextmanager
    def lock_for_writing(self, name: str, *, wait: bool) -> Iterator[bool]:
        """Try to take the inter-process lock for frame `name`, and yield True on success."""
        with CACHE_BUILD_LOCK, ExitStack() as stack:
            is_locked = False
            with _suppress_os_errors(self._directory), suppress(filelock.Timeout):
                for directory in (
                    self._directory.parent.parent,
                    self._directory.parent,
                    self._directory,
                ):
                    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._directory.chmod(0o700)
                lock = filelock.FileLock(
                    self._directory / f"{name}.lock", _LOCK_TIMEOUT_SECONDS * wait, mode=0o600
                )
                is_locked = bool(stack.enter_context(lock))
            yield is_locked

    def save_frame(self, name: str, frame: pl.DataFrame, personal_columns: pl.DataFrame) -> bool:
        """Save `frame`, which must be current at `self.head`, and return whether it was saved.

        The caller must hold `lock_for_writing`. `personal_columns` are encrypted. Superseded files
        are deleted.
        """
        if read_erasure_key(self._ledger.database, self._program) != self._key:
            return False
        path = (
            self._directory
            / f"{name}.{self.tag}.{self.head.position}.{self.head.hash}{CACHE_FILE_SUFFIX}"
        )
        partial_path = self._directory / f"{name}.partial"
        with _suppress_os_errors(self._directory):
            for old_path in list_cache_files(self._ledger.database, self._program):
                if old_path.name.split(".")[1] != self.tag:
                    old_path.unlink(missing_ok=True)
            if (
                shutil.disk_usage(self._directory).free
                < 2 * frame.estimated_size() + _MIN_FREE_BYTES
            ):
                raise OSError(errno.ENOSPC, "Too little space is left on the disk")
            try:
                with open(partial_path, "w+b", opener=partial(os.open, mode=0o600)) as file:
                    write_frame(file, path.name, self._key, frame, personal_columns)
                    file.flush()
                    # Without fsync, a power failure could leave a file that `verify` reports as
                    # modified.
                    os.fsync(file.fileno())
                partial_path.replace(path)
            finally:
                partial_path.unlink(missing_ok=True)
            for old_path in set(self._directory.glob(f"{name}.*{CACHE_FILE_SUFFIX}")) - {path}:
                old_path.unlink(missing_ok=True)
            return True
        return False


def compute_cache_tag(key: bytes | None, state: ProgramState) -> str:
    """Return a hash of the key, the code and the program version.

    Files with another tag are stale.
    """
    return hmac.digest(key or b"", _CODE_DIGEST + str(state.version).encode(), "sha256")[:8].hex()


@contextmanager
def _suppress_os_errors(directory: Path) -> Iterator[None]:
    """Log and suppress an OSError, because the cache is optional."""
    try:
        yield
    except OSError as error:
        _warn_once(directory, error.strerror or str(error))


@cache
def _warn_once(directory: Path, cause: str) -> None:
    _log.warning("Audits are slower without their cache in %s: %s.", directory, cause)


def _compute_code_digest() -> bytes:
    """Hash everything that determines the cached columns.

    That is the source code, the Polars version, and Polars' string hash, which can vary by
    processor.
    """
    digest = sha256(f"{pl.__version__} {pl.Series(['case']).hash().item()}".encode())
    root_directory = Path(__file__).parents[1]
    for package in _SOURCE_PACKAGES:
        for path in sorted((root_directory / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()


_CODE_DIGEST = _compute_code_digest()
