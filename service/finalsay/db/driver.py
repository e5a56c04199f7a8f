"""Execute frequent statements directly on the DB-API driver.

SQLAlchemy takes longer to compile such a statement than the database takes to run it.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from typing import Any

import orjson
import sqlalchemy as sa

# SQLite allows at most 32,766 parameters in a statement.
_ROWS_PER_STATEMENT = 1250
# Other writers terminate a lock holder that starts no statement for several seconds.
_MAX_COPY_SECONDS = 1


def execute_sql(connection: sa.Connection, sql: str, *parameters: Any) -> list[Any]:
    """Execute `sql` and return all its rows.

    `?` marks a parameter, and `IN ?` takes a list of any length.
    """
    dialect = connection.dialect.name
    values: Sequence[Any] = parameters
    if dialect == "sqlite":
        values = [
            orjson.dumps(parameter).decode() if type(parameter) is list else parameter
            for parameter in parameters
        ]
    # `_use_driver_connection` would cost as much as a short statement.
    try:
        driver: Any = connection.connection.driver_connection
        cursor = driver.execute(_translate_sql(sql, dialect), values)
        return cursor.fetchall() if cursor.description else []
    except connection.dialect.loaded_dbapi.Error as error:
        raise _wrap_driver_error(connection, error) from error


def insert_rows(
    connection: sa.Connection, table: sa.TableClause, rows: Sequence[Sequence[Any]]
) -> None:
    """Insert `rows`, whose values are in the column order of `table`, by the fastest method."""
    prefix, placeholders = (
        f"INSERT INTO {table.name} VALUES ",
        f"({','.join('?' * len(table.columns))})",
    )
    if len(rows) == 1:
        execute_sql(connection, prefix + placeholders, *rows[0])
        return
    with _use_driver_connection(connection) as driver:
        if connection.dialect.name == "sqlite":
            # Unlike `executemany`, one multi-row statement releases the GIL for its whole duration.
            while len(rows) >= _ROWS_PER_STATEMENT:
                batch, rows = rows[:_ROWS_PER_STATEMENT], rows[_ROWS_PER_STATEMENT:]
                driver.execute(
                    prefix + ",".join([placeholders] * len(batch)), [*chain.from_iterable(batch)]
                )
            driver.executemany(prefix + placeholders, rows)
            return
        row_index = 0
        while row_index < len(rows):
            deadline = time.monotonic() + _MAX_COPY_SECONDS
            with driver.cursor() as cursor, cursor.copy(f"COPY {table.name} FROM STDIN") as copy:
                while row_index < len(rows):
                    copy.write_row(rows[row_index])
                    row_index += 1
                    if time.monotonic() > deadline:
                        break


@contextmanager
def _use_driver_connection(connection: sa.Connection) -> Iterator[Any]:
    """Yield the DB-API connection, and wrap its errors in SQLAlchemy's exception types."""
    try:
        yield connection.connection.driver_connection
    except connection.dialect.loaded_dbapi.Error as error:
        raise _wrap_driver_error(connection, error) from error


def _wrap_driver_error(connection: sa.Connection, error: Any) -> Any:
    """Return SQLAlchemy's exception for `error`, and invalidate `connection` if it is lost."""
    if connection.dialect.is_disconnect(error, connection.connection, None):
        connection.invalidate(error)
    base_error_type: type[Exception] = connection.dialect.loaded_dbapi.Error
    return sa.exc.DBAPIError.instance(None, None, error, base_error_type)


@cache
def _translate_sql(sql: str, dialect: str) -> str:
    """Translate the placeholders and the locking clause of `sql` to `dialect`."""
    if dialect == "sqlite":
        # FOR UPDATE is redundant: a writer holds SQLite's only lock for its whole transaction.
        return sql.replace("IN ?", "IN (SELECT value FROM json_each(?))").removesuffix(
            " FOR UPDATE"
        )
    return sql.replace("IN ?", "= ANY(?)").replace("?", "%s")
