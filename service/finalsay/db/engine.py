"""A common interface to SQLite and PostgreSQL, configured for durable commits."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from finalsay.db.locking import STALLED_COMMIT_SECONDS, release_pool_permit
from finalsay.db.postgresql import PostgreSQL
from finalsay.db.sqlite import SQLite
from finalsay.errors import StoreUnavailable
from finalsay.settings import Settings

_MAINTENANCE_TIMEOUT_SECONDS = 3600
# insufficient_privilege, and invalid_schema_name for a role that may use no schema.
_PRIVILEGE_SQLSTATES = ("42501", "3F000")


class Database:
    """The database that the settings name. Connection failures raise StoreUnavailable."""

    def __init__(self, settings: Settings, *, create: bool = False) -> None:
        self.home = settings.home.absolute()
        self.lock_timeout = settings.lock_timeout_seconds
        self.call_timeout = settings.database_timeout_seconds
        self.write_timeout = self.lock_timeout + self.call_timeout
        self._commit_start_times: dict[int, float] = {}
        self.is_sqlite = settings.database_url is None
        self._backend = (
            SQLite(settings.home, self.lock_timeout, create=create)
            if settings.database_url is None
            else PostgreSQL(
                settings.database_url.get_secret_value(), self.lock_timeout, self.call_timeout
            )
        )
        self.engine = self._backend.engine

    def __str__(self) -> str:
        """Return the database's location, without credentials."""
        return self._backend.location

    @contextmanager
    def open_connection(self) -> Iterator[sa.Connection]:
        """Yield a connection on which each statement sees the data committed before it starts."""
        with _translate_database_errors(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def open_snapshot(self) -> Iterator[sa.Connection]:
        """Yield a connection on which all statements see the same snapshot."""
        with self.open_connection() as connection, self.extend_timeout(connection):
            connection.exec_driver_sql(
                "BEGIN" if self.is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
            )
            yield connection

    @contextmanager
    def open_transaction(
        self, lock_name: str = "", waiting_since: float | None = None
    ) -> Iterator[sa.Connection]:
        """Yield a connection in a write transaction, which commits unless the block raises.

        Args:
            lock_name: Writers with the same name are serialized. SQLite serializes all writers.
            waiting_since: The `time.monotonic` value from which the lock timeout runs. The default
                is now.
        """
        deadline = (waiting_since or time.monotonic()) + self.lock_timeout
        try:
            with (
                release_pool_permit(),
                _translate_database_errors(),
                self._backend.open_transaction(lock_name, deadline) as connection,
            ):
                yield connection
                self._commit_start_times[threading.get_ident()] = time.monotonic()
        finally:
            self._commit_start_times.pop(threading.get_ident(), None)

    @contextmanager
    def extend_timeout(self, connection: sa.Connection) -> Iterator[None]:
        """Allow statements that scan or rewrite a whole table, for the duration of the block."""
        if self.is_sqlite:
            yield
            return
        driver: Any = connection.connection.driver_connection
        driver.timeout_seconds = max(self.call_timeout, _MAINTENANCE_TIMEOUT_SECONDS)
        try:
            yield
        finally:
            driver.timeout_seconds = self.call_timeout

    def require_writable(self) -> None:
        """Raise StoreUnavailable if the database is read-only, or a commit has stalled."""
        now = time.monotonic()
        commit_seconds = now - min(self._commit_start_times.copy().values(), default=now)
        if commit_seconds > STALLED_COMMIT_SECONDS:
            raise StoreUnavailable(f"A commit has been running for {commit_seconds:.0f} seconds.")
        if isinstance(self._backend, PostgreSQL):
            with _translate_database_errors():
                self._backend.require_writable()

    def purge_stale_pages(self) -> bool:
        """Remove erased data from the database's files, and return whether that succeeded.

        It does not raise StoreUnavailable: the erasure is already committed, and must not appear to
        have failed.
        """
        try:
            with release_pool_permit(), _translate_database_errors():
                return self._backend.purge_stale_pages()
        except StoreUnavailable:
            return False

    def close(self) -> None:
        self._backend.close()


@contextmanager
def _translate_database_errors() -> Iterator[None]:
    """Convert operational database errors to StoreUnavailable."""
    try:
        yield
    except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
        driver_error = getattr(error, "orig", error)
        cause = str(driver_error).partition("\n")[0]
        if getattr(driver_error, "sqlstate", None) in _PRIVILEGE_SQLSTATES:
            raise StoreUnavailable(
                f"The role in FINALSAY_DATABASE_URL lacks a privilege: {cause}. It must own "
                "finalsay's tables. To let it create them, run this as the database's owner: "
                "GRANT USAGE, CREATE ON SCHEMA public TO role_name"
            ) from error
        if isinstance(error, sa.exc.IntegrityError | sa.exc.ProgrammingError):
            raise
        raise StoreUnavailable(f"The database is unavailable: {cause}") from error
