"""The SQLite backend, whose file several processes can share."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from finalsay.db.driver import execute_sql
from finalsay.db.locking import build_lock_timeout_error, compute_remaining_seconds, hold_lock
from finalsay.errors import NotFound, StoreUnavailable

SQLITE_FILE_NAME = "finalsay.db"
_LOCK_FILE_NAME = "finalsay.lock"
_PRAGMAS = (
    "page_size = 16384",
    "journal_mode = WAL",
    "synchronous = FULL",
    # On macOS, a plain fsync leaves the data in the drive's cache.
    "fullfsync = ON",
    "secure_delete = ON",
    "cache_size = -262144",
    "journal_size_limit = 67108864",
)
_SHORT_TIMEOUT_SECONDS = 0.05


class SQLite:
    """A connection pool whose writers are serialized across threads and processes."""

    def __init__(self, home: Path, lock_timeout: float, *, create: bool) -> None:
        self._path, self._lock_timeout = _prepare_database_file(home, create), lock_timeout
        self.location = str(self._path)
        # SQLite's busy handler polls, so the threads of one process queue on this lock instead.
        self._thread_lock = threading.Lock()
        self._process_lock: tuple[int, sqlite3.Connection] | None = None
        self.engine = sa.create_engine(
            "sqlite://",
            poolclass=sa.QueuePool,
            max_overflow=-1,
            # The connection used last has the warmest page cache.
            pool_use_lifo=True,
            hide_parameters=True,
        )
        sa.event.listen(self.engine, "do_connect", self._connect)
        sa.event.listen(self.engine, "checkout", self._require_same_file)

    @contextmanager
    def open_transaction(self, lock_name: str, deadline: float) -> Iterator[sa.Connection]:
        """Yield a connection in an immediate transaction. `lock_name` is ignored."""
        with self._open_exclusive_connection(deadline) as connection:
            connection.begin()
            if (
                remaining_seconds := compute_remaining_seconds(deadline)
            ) > self._lock_timeout - _SHORT_TIMEOUT_SECONDS:
                execute_sql(connection, "BEGIN IMMEDIATE")
            else:
                self._execute_with_timeout(remaining_seconds, connection, "BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def purge_stale_pages(self) -> bool:
        """Truncate the write-ahead log, which still holds erased data. Return False on timeout."""
        deadline = time.monotonic() + self._lock_timeout
        while True:
            # The checkpoint blocks writers while it waits for readers, so each attempt is short.
            with self._open_exclusive_connection(deadline) as connection:
                ((busy, _, _),) = self._execute_with_timeout(
                    _SHORT_TIMEOUT_SECONDS, connection, "PRAGMA wal_checkpoint(TRUNCATE)"
                )
            if not busy or time.monotonic() > deadline:
                return not busy
            time.sleep(0.2)

    def close(self) -> None:
        self.engine.dispose()
        with self._thread_lock:
            if self._process_lock:
                self._process_lock[1].close()
                self._process_lock = None

    @contextmanager
    def _open_exclusive_connection(self, deadline: float) -> Iterator[sa.Connection]:
        """Yield a connection while no other finalsay connection can commit or checkpoint.

        Before SQLite 3.51.3, a commit that resets the write-ahead log can be lost if another
        connection starts a checkpoint at that moment. SQLite's write lock does not prevent this,
        because the automatic checkpoint runs after the lock is released. The write lock of a
        second, empty database does.
        """
        with hold_lock(self._thread_lock, deadline), self.engine.connect() as connection:
            lock_connection = self._get_lock_connection(connection.info["inode"])
            while not _try_acquire_lock(lock_connection):
                if time.monotonic() > deadline:
                    raise build_lock_timeout_error()
            try:
                yield connection
            finally:
                lock_connection.rollback()

    def _get_lock_connection(self, inode: int) -> sqlite3.Connection:
        """Return the lock file's connection, reopened if the database's `inode` changed."""
        if self._process_lock and self._process_lock[0] == inode:
            return self._process_lock[1]
        if self._process_lock:
            self._process_lock[1].close()
        lock_path = self._path.with_name(_LOCK_FILE_NAME)
        # Closing any descriptor of a file would drop the locks that this process holds on it.
        if not lock_path.exists():
            lock_path.touch(mode=0o600)
        lock_connection = _open_database(lock_path, _SHORT_TIMEOUT_SECONDS)
        self._process_lock = inode, lock_connection
        return lock_connection

    def _execute_with_timeout(
        self, timeout_seconds: float, connection: sa.Connection, sql: str
    ) -> list[Any]:
        """Execute `sql` with a temporary busy timeout."""
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {int(timeout_seconds * 1000)}")
        try:
            return execute_sql(connection, sql)
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {int(self._lock_timeout * 1000)}")

    def _connect(self, _dialect: Any, record: Any, *_: Any) -> sqlite3.Connection:
        record.info["inode"] = self._read_inode()
        connection = _open_database(self._path, self._lock_timeout)
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def _require_same_file(self, _connection: Any, record: Any, _proxy: Any) -> None:
        """Invalidate the pool if a restore replaced the file, to stop writes to the old one."""
        if record.info["inode"] != self._read_inode():
            raise sa.exc.InvalidatePoolError

    def _read_inode(self) -> int:
        try:
            return self._path.stat().st_ino
        except OSError as error:
            raise StoreUnavailable(f"The database is unavailable: {error.strerror}") from None


def _open_database(path: Path, timeout: float) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False)


def _try_acquire_lock(lock_connection: sqlite3.Connection) -> bool:
    """Take the lock file's write lock. Return False if another process holds it."""
    try:
        # An in-memory journal lets this succeed on a full disk.
        lock_connection.executescript("PRAGMA journal_mode = MEMORY; BEGIN IMMEDIATE")
    except sqlite3.Error as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise StoreUnavailable(f"The database is unavailable: {error}") from error
        return False
    return True


def _prepare_database_file(home: Path, create: bool) -> Path:
    """Return the database's path in `home`.

    With `create`, create it with owner-only permissions.
    """
    path = home.absolute() / SQLITE_FILE_NAME
    if not path.exists():
        if not create:
            raise NotFound(
                f"There is no database in {home}. Start with `finalsay apply FILE`, "
                "or set FINALSAY_HOME or FINALSAY_DATABASE_URL."
            )
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any(home.iterdir()):
            home.chmod(0o700)
        path.touch(mode=0o600)
    return path
