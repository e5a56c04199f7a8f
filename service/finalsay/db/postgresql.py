"""The PostgreSQL backend, which several replicas can share.

It keeps no session state, so it works behind a transaction-level connection pooler.
"""

import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa

from finalsay.db.driver import execute_sql
from finalsay.db.locking import (
    STALLED_COMMIT_SECONDS,
    build_lock_timeout_error,
    compute_remaining_seconds,
    hold_lock,
)
from finalsay.errors import StoreUnavailable
lazy from finalsay.db.postgresql_connection import ConnectionFactory, parse_database_url

_MAX_CONNECTIONS = 16
_LOCK_CLASS = 0x66736179
_LOCK_NOT_AVAILABLE = "55P03"
_HEARTBEAT_INTERVAL_SECONDS = 1
_HEARTBEAT_TIMEOUT_SECONDS = 5

# An advisory lock is a single wait, so `lock_timeout` bounds it. A row lock can take several waits.
_BEGIN = f"""
BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT set_config('synchronous_commit', 'on', true)
WHERE current_setting('synchronous_commit') = 'off';
SET LOCAL lock_timeout = {{attempt_ms}};
SELECT pg_advisory_xact_lock({_LOCK_CLASS}, {{key}});
SET LOCAL lock_timeout = {{remaining_ms}}
"""
# Unlike idle_in_transaction_session_timeout, this also terminates a session frozen in a COPY.
_TERMINATE_UNRESPONSIVE_HOLDER = f"""
SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND classid = {_LOCK_CLASS} AND objid = ? AND granted
AND datname = current_database() AND usename = session_user AND wait_event_type = 'Client'
AND state_change < now() - interval '{_HEARTBEAT_TIMEOUT_SECONDS} seconds'
"""
# A session that waits for a standby keeps its lock, even after its client has disconnected.
_SELECT_WRITABILITY = f"""
SELECT current_setting('transaction_read_only') = 'on', EXISTS (
    SELECT 1 FROM pg_stat_activity
    WHERE datname = current_database() AND usename = session_user AND wait_event = 'SyncRep'
    AND state_change < now() - interval '{STALLED_COMMIT_SECONDS} seconds'
)
"""


class PostgreSQL:
    """A connection pool whose writers are serialized by advisory locks."""

    def __init__(self, database_url: str, lock_timeout: float, call_timeout: float) -> None:
        self._lock_timeout = lock_timeout
        url = parse_database_url(database_url)
        self.location = f"PostgreSQL's database {url.database or url.username}"
        self.engine = sa.create_engine(
            url,
            connect_args={
                # Transactions start with an explicit BEGIN, as on SQLite.
                "autocommit": True,
                # Disabling prepared statements also avoids reusing plans made for a small ledger.
                "prepare_threshold": None,
                "client_encoding": "UTF8",
            },
            pool_size=_MAX_CONNECTIONS // 2,
            max_overflow=_MAX_CONNECTIONS // 2,
            pool_timeout=lock_timeout,
            pool_pre_ping=True,
            pool_use_lifo=True,
            hide_parameters=True,
        )
        sa.event.listen(self.engine, "do_connect", ConnectionFactory(call_timeout).open_connection)
        # Writers wait on these before taking a connection, so that readers always get one.
        self._thread_locks: dict[int, threading.Lock] = {}
        self._writer_semaphore = threading.Semaphore(_MAX_CONNECTIONS // 2)
        self._heartbeat = _Heartbeat()

    @contextmanager
    def open_transaction(self, lock_name: str, deadline: float) -> Iterator[sa.Connection]:
        """Yield a connection in a transaction that holds the advisory lock for `lock_name`.

        A lock holder that has stopped sending heartbeats is terminated.
        """
        lock_id = zlib.crc32(lock_name.encode(errors="replace")) >> 1
        with (
            hold_lock(self._thread_locks.setdefault(lock_id, threading.Lock()), deadline),
            hold_lock(self._writer_semaphore, deadline),
            self.engine.connect() as connection,
        ):
            while not _try_begin_transaction(connection, lock_id, deadline):
                execute_sql(connection, _TERMINATE_UNRESPONSIVE_HOLDER, lock_id)
                if time.monotonic() > deadline:
                    raise build_lock_timeout_error()
            with self._heartbeat.keep_alive(connection.connection.driver_connection):
                yield connection
            connection.commit()

    def require_writable(self) -> None:
        """Raise StoreUnavailable on a standby, or if a commit is stalled on replication."""
        with self.engine.connect() as connection:
            ((is_read_only, is_stalled),) = execute_sql(connection, _SELECT_WRITABILITY)
        if is_read_only:
            raise StoreUnavailable("The database is read-only, as a standby is.")
        if is_stalled:
            raise StoreUnavailable("A commit is waiting for a synchronous standby to respond.")

    def purge_stale_pages(self) -> bool:
        """Refresh the planner's sample of `case_key`, the only personal column that it samples.

        Always returns False: dead rows and the write-ahead log keep erased data until PostgreSQL
        reuses them.
        """
        with self.open_transaction(
            "statistics", time.monotonic() + self._lock_timeout
        ) as connection:
            execute_sql(connection, "ANALYZE entries (case_key)")
        return False

    def close(self) -> None:
        self.engine.dispose()


class _Heartbeat:
    """Sends empty statements on lock-holding connections, to show that the process is alive."""

    def __init__(self) -> None:
        self._connections: set[Any] = set()
        self._is_running = False
        self._lock = threading.Lock()

    @contextmanager
    def keep_alive(self, driver_connection: Any) -> Iterator[None]:
        """Send heartbeats on `driver_connection` for the duration of the block."""
        with self._lock:
            self._connections.add(driver_connection)
            if not self._is_running:
                self._is_running = True
                threading.Thread(
                    target=self._send_heartbeats, name="heartbeat", daemon=True
                ).start()
        try:
            yield
        finally:
            with self._lock:
                self._connections.remove(driver_connection)

    def _send_heartbeats(self) -> None:
        while True:
            time.sleep(_HEARTBEAT_INTERVAL_SECONDS)
            with self._lock:
                if not (connections := list(self._connections)):
                    self._is_running = False
                    return
            for driver_connection in connections:
                # The thread that owns a broken connection reports the error.
                with suppress(Exception):
                    if driver_connection.info.transaction_status.name == "INTRANS":
                        driver_connection.execute(";")


def _try_begin_transaction(connection: sa.Connection, lock_id: int, deadline: float) -> bool:
    """Begin a transaction and take the advisory lock. Return False if this attempt times out."""
    remaining_ms = int(compute_remaining_seconds(deadline) * 1000)
    connection.begin()
    try:
        connection.exec_driver_sql(
            _BEGIN.format(
                key=lock_id, attempt_ms=min(remaining_ms, 2000), remaining_ms=remaining_ms
            )
        )
    except sa.exc.OperationalError as error:
        if getattr(error.orig, "sqlstate", None) != _LOCK_NOT_AVAILABLE:
            raise
        connection.rollback()
        return False
    return True
