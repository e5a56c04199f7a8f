"""Alembic's entry point. finalsay passes its connection; the alembic command opens one."""

from alembic import context
from sqlalchemy import Connection
from sqlmodel import SQLModel

import finalsay.db.tables  # noqa: F401  (fills the metadata)
from finalsay.db.engine import Database
from finalsay.settings import read_settings


def run_migrations(connection: Connection) -> None:
    context.configure(connection, target_metadata=SQLModel.metadata, transactional_ddl=True)
    context.run_migrations()


if "connection" in context.config.attributes:
    run_migrations(context.config.attributes["connection"])
else:
    with Database(read_settings(), create=True).open_transaction() as connection:
        run_migrations(connection)
