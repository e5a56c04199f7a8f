"""Read and write the `webhooks` table.

Delivery progress is stored here and not in a chain, so that it never changes an audit's `as_of`.
"""

from datetime import datetime
from hashlib import sha256
from typing import Any, NamedTuple

import sqlalchemy as sa

from finalsay.db.driver import execute_sql, insert_rows
from finalsay.db.engine import Database
from finalsay.ledger.entry import to_json, to_micros

_MICROS_PER_SECOND = 1_000_000
# Use the database's clock, because the clocks of replicas may differ.
_NOW_BY_DIALECT = {
    "sqlite": f"CAST((julianday('now') - 2440587.5) * 86400 * {_MICROS_PER_SECOND} AS BIGINT)",
    "postgresql": f"CAST(extract(epoch FROM clock_timestamp()) * {_MICROS_PER_SECOND} AS BIGINT)",
}


class Webhook(NamedTuple):
    """A row of the `webhooks` table, with fields in column order."""

    id: str
    program: str
    url: str
    secret: str
    position: int
    """Every event up to this position has been delivered."""
    due_at: int = 0
    """The earliest time of the next delivery: the end of a lease or of a backoff."""
    sender: str | None = None
    failures: int = 0
    """The number of consecutive failures."""
    last_error: str | None = None
    last_error_at: int | None = None
    paused: str | None = None
    """The reason why delivery is paused until an operator resumes it."""
    previous_secret: str | None = None
    """The secret before the last rotation, which also signs until it expires."""
    previous_secret_expires_at: int | None = None

    @property
    def digest(self) -> str:
        """The hash that the chain stores instead of the URL and the secrets."""
        values: list[object] = [self.id, self.program, self.url, self.secret]
        if self.previous_secret is not None:
            values += [self.previous_secret, self.previous_secret_expires_at]
        return sha256(to_json(values).encode()).hexdigest()

    def list_signing_secrets(self, now: datetime) -> list[str]:
        if self.previous_secret and to_micros(now) < (self.previous_secret_expires_at or 0):
            return [self.secret, self.previous_secret]
        return [self.secret]


class DeliveryFailure(NamedTuple):
    """A failed delivery. `pause_reason` is set if the webhook must be paused."""

    error: str
    backoff_seconds: float
    pause_reason: str | None = None


_COLUMNS = ", ".join(Webhook._fields)
_IS_DUE = "paused IS NULL AND due_at <= {now}"


def list_all_webhooks(connection: sa.Connection) -> list[Webhook]:
    return _query_webhooks(connection, f"SELECT {_COLUMNS} FROM webhooks ORDER BY program, url")


def list_due_webhooks(connection: sa.Connection) -> list[Webhook]:
    """Return the webhooks that are not paused, leased or backing off."""
    return _query_webhooks(connection, f"SELECT {_COLUMNS} FROM webhooks WHERE {_IS_DUE}")


def insert_webhook(connection: sa.Connection, webhook: Webhook) -> None:
    insert_rows(connection, sa.table("webhooks", *map(sa.column, Webhook._fields)), [webhook])


def delete_webhook(connection: sa.Connection, webhook_id: str) -> None:
    execute_sql(connection, "DELETE FROM webhooks WHERE id = ?", webhook_id)


def update_secrets(connection: sa.Connection, webhook: Webhook) -> None:
    execute_sql(
        connection,
        "UPDATE webhooks SET secret = ?, previous_secret = ?, previous_secret_expires_at = ? "
        "WHERE id = ?",
        webhook.secret,
        webhook.previous_secret,
        webhook.previous_secret_expires_at,
        webhook.id,
    )


def unpause_webhook(connection: sa.Connection, webhook_id: str) -> None:
    """Clear the webhook's pause and backoff. An active lease is kept."""
    due_at = "CASE WHEN sender IS NULL THEN 0 ELSE due_at END"
    query = f"UPDATE webhooks SET paused = NULL, failures = 0, due_at = {due_at} WHERE id = ?"
    execute_sql(connection, query, webhook_id)


def pause_all_webhooks(database: Database, reason: str) -> None:
    """Pause every webhook with `reason`, and drop all leases."""
    with database.open_transaction() as connection:
        execute_sql(connection, "UPDATE webhooks SET paused = ?, sender = NULL, due_at = 0", reason)


def acquire_lease(
    database: Database, webhook_id: str, sender: str, lease_seconds: float
) -> Webhook | None:
    """Lease the webhook to `sender` and return it, or return None if it is leased or not due."""
    query = (
        "UPDATE webhooks SET sender = ?, due_at = {now} + ? "
        f"WHERE id = ? AND {_IS_DUE} RETURNING {_COLUMNS}"
    )
    with database.open_transaction() as connection:
        leased = _query_webhooks(
            connection, query, sender, int(lease_seconds * _MICROS_PER_SECOND), webhook_id
        )
    return leased[0] if leased else None


def release_lease(
    database: Database,
    webhook: Webhook,
    last_delivered: tuple[int, str] | None,
    failure: DeliveryFailure | None,
) -> None:
    """Save the delivery progress and any `failure`, and release the lease on `webhook`.

    `last_delivered` is the position and hash of the last delivered entry. Nothing changes if
    another sender has taken over the lease.
    """
    where_leased, lease_key = "WHERE id = ? AND sender = ?", (webhook.id, webhook.sender)
    with database.open_transaction() as connection:
        if last_delivered:
            # After a failover, that entry may be lost and its position reused.
            query = (
                f"UPDATE webhooks SET position = ?, failures = 0 {where_leased} AND EXISTS "
                "(SELECT 1 FROM entries WHERE program = ? AND position = ? AND hash = ?)"
            )
            execute_sql(
                connection, query, last_delivered[0], *lease_key, webhook.program, *last_delivered
            )
        if failure:
            query = (
                "UPDATE webhooks SET sender = NULL, failures = failures + 1, last_error = ?, "
                f"last_error_at = {{now}}, due_at = {{now}} + ?, paused = ? {where_leased}"
            )
            backoff_micros = int(failure.backoff_seconds * _MICROS_PER_SECOND)
            _query_webhooks(
                connection, query, failure.error, backoff_micros, failure.pause_reason, *lease_key
            )
        else:
            execute_sql(
                connection,
                f"UPDATE webhooks SET sender = NULL, due_at = 0 {where_leased}",
                *lease_key,
            )


def _query_webhooks(connection: sa.Connection, query: str, *parameters: Any) -> list[Webhook]:
    """Run `query` with `{now}` replaced by the database's clock, and return its rows."""
    sql = query.format(now=_NOW_BY_DIALECT[connection.dialect.name])
    return [Webhook._make(row) for row in execute_sql(connection, sql, *parameters)]
