"""Open PostgreSQL connections on which no call waits indefinitely."""

import os
import re
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any, override

import psycopg
import sqlalchemy as sa

from finalsay.errors import Conflict, InvalidInput, StoreUnavailable

# libpq parameters that the URL may override. They detect an unreachable host. The kernel of a
# frozen server still acknowledges packets, so only `TimeoutConnection` detects that.
_DEFAULT_PARAMETERS = {
    "connect_timeout": "5",
    "tcp_user_timeout": "15000",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
    "keepalives_count": "3",
}
_CIRCUIT_OPEN_SECONDS = 1


class TimeoutConnection(psycopg.Connection[Any]):
    """A connection that closes when its socket is inactive for `timeout_seconds` during a call.

    The statement is not cancelled. Cancelling a COMMIT that waits for a synchronous standby would
    make its rows visible before they are replicated.
    """

    timeout_seconds: float

    @override
    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().wait(_limit_inactivity(gen, self.timeout_seconds), *args, **kwargs)
        except TimeoutError:
            self.pgconn.finish()
            raise psycopg.OperationalError(
                f"it did not respond for {self.timeout_seconds:g} seconds "
                "(FINALSAY_DATABASE_TIMEOUT_SECONDS). A commit may or may not have taken effect."
            ) from None


def _limit_inactivity(
    operation: Generator[Any, Any, Any], seconds: float
) -> Generator[Any, Any, Any]:
    """Delegate to a psycopg I/O generator, and raise TimeoutError after `seconds` without I/O."""
    try:
        awaited_events = next(operation)
        deadline = time.monotonic() + seconds
        while True:
            # psycopg sends 0 each time that its polling interval passes without an event.
            if ready_events := (yield awaited_events):
                deadline = time.monotonic() + seconds
            elif time.monotonic() > deadline:
                raise TimeoutError
            awaited_events = operation.send(ready_events)
    except StopIteration as stop:
        return stop.value


class ConnectionFactory:
    """Opens the connections of a pool, as SQLAlchemy's `do_connect` listener.

    It is a circuit breaker: after a slow failure, attempts fail at once for a second. Otherwise
    each queued request would wait for the timeouts of all those before it.
    """

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._circuit_open_until = 0.0
        self._last_address: tuple[str, str] | None = None

    def open_connection(
        self, _dialect: Any, _record: Any, _args: Any, parameters: dict[str, Any]
    ) -> TimeoutConnection:
        """Return a new connection, or raise Conflict if the database's encoding is not UTF8."""
        started_at = time.monotonic()
        if started_at < self._circuit_open_until:
            raise StoreUnavailable("The database is unavailable: connecting has just timed out.")
        try:
            connection = TimeoutConnection.connect(**self._prioritize_last_address(parameters))
        except psycopg.OperationalError:
            if (now := time.monotonic()) - started_at > _CIRCUIT_OPEN_SECONDS:
                self._circuit_open_until = now + _CIRCUIT_OPEN_SECONDS
            raise
        connection.timeout_seconds = self._timeout_seconds
        self._last_address = connection.info.host, str(connection.info.port)
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            connection.close()
            raise Conflict(
                f"The database's encoding is {encoding}, which cannot hold every name and note. "
                "Use one made with ENCODING 'UTF8'; pg_dump moves any data over."
            )
        return connection

    def _prioritize_last_address(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Put the last working host first, so that a failed one does not delay each connection."""
        hosts, ports = (str(parameters.get(name, "")).split(",") for name in ("host", "port"))
        if len(hosts) == 1 or len(hosts) != len(ports) or "hostaddr" in parameters:
            return parameters
        addresses = sorted(
            zip(hosts, ports, strict=True), key=lambda address: address != self._last_address
        )
        host_list, port_list = map(",".join, zip(*addresses, strict=True))
        return parameters | {"host": host_list, "port": port_list}


def parse_database_url(database_url: str) -> sa.URL:
    """Parse a libpq-style URL, which may list several hosts, and add the default parameters."""
    # SQLAlchemy accepts multiple hosts only as query parameters.
    multi_host = re.fullmatch(r"(.*?://(?:[^/]*@)?)([^/?@]*,[^/?@]*)([/?].*)?", database_url)
    defaults = _build_default_parameters()
    try:
        url = sa.make_url(multi_host[1] + (multi_host[3] or "") if multi_host else database_url)
        if multi_host:
            host_urls = [sa.make_url(f"postgresql://{host}") for host in multi_host[2].split(",")]
            hosts = ",".join(host_url.host or "" for host_url in host_urls)
            ports = ",".join(str(host_url.port or 5432) for host_url in host_urls)
            defaults |= {"target_session_attrs": "read-write", "host": hosts, "port": ports}
    except sa.exc.ArgumentError, ValueError:
        url = None
    if url is None or url.get_backend_name() not in ("postgresql", "postgres"):
        raise InvalidInput(
            "FINALSAY_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST/DATABASE. "
            "For SQLite, leave it unset."
        )
    query = defaults | dict(url.query)
    if _is_default_certificate_inaccessible() and not (
        query.keys() & {"sslcert", "service"} or os.environ.keys() & {"PGSSLCERT", "PGSERVICE"}
    ):
        # libpq would abandon TLS, and under its default `sslmode` connect in plaintext.
        query.setdefault("sslcertmode", "disable")
    return url.set(drivername="postgresql+psycopg", query=query)


def _build_default_parameters() -> dict[str, str]:
    """Return the default libpq parameters, except one that libpq's environment sets."""
    parameters = dict(_DEFAULT_PARAMETERS)
    if os.environ.get("PGCONNECT_TIMEOUT"):
        del parameters["connect_timeout"]
    return parameters


def _is_default_certificate_inaccessible() -> bool:
    """Return whether looking for libpq's default client certificate fails, other than as absent."""
    try:
        (Path.home() / ".postgresql" / "postgresql.crt").stat()
    except FileNotFoundError, NotADirectoryError, RuntimeError:
        # RuntimeError means that the user has no home directory.
        return False
    except OSError:
        return True
    return False
