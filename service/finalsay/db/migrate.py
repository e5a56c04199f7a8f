"""Migrate a database to this release's schema."""

import logging
import os

import sqlalchemy as sa
lazy from alembic import command
lazy from alembic.config import Config

from finalsay.bundled import get_bundled_directory
from finalsay.db.engine import Database
from finalsay.errors import Conflict

_MIGRATION_LOCK_ID = 0x66696E616C736179
_log = logging.getLogger(__name__)


def list_known_revisions() -> list[str]:
    """Return the sorted revision ids from the file names, which avoids importing Alembic."""
    paths = (get_bundled_directory("migrations") / "versions").glob("[0-9]*.py")
    return sorted(path.name.partition("_")[0] for path in paths)


def migrate_database(database: Database, *, quietly: bool = False) -> str:
    """Upgrade `database` to the latest revision, and return that revision.

    Concurrent migrations are serialized. `quietly` suppresses the warning about a new database.

    Raises:
        Conflict: If the schema is newer than this release.
    """
    revisions = list_known_revisions()
    with database.open_connection() as connection:
        current_revision = _read_revision(connection)
    if current_revision is not None and current_revision not in revisions:
        raise Conflict(
            f"The database is at schema {current_revision}, newer than this release's "
            f"{revisions[-1]}. Upgrade finalsay."
        )
    if current_revision != revisions[-1]:
        _upgrade_schema(database)
    if current_revision is None and not quietly:
        # Warn a user who intended another database. The CLI prints this to stderr.
        _log.warning("Started a new, empty ledger in %s.", database)
    return revisions[-1]


def _read_revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _upgrade_schema(database: Database) -> None:
    config = Config()
    config.set_main_option(
        "script_location", str(get_bundled_directory("migrations")).replace("%", "%%")
    )
    # The lock name is unique because waiting for another migration must not time out.
    with (
        database.open_transaction(f"migration {os.urandom(8).hex()}") as connection,
        database.extend_timeout(connection),
    ):
        if not database.is_sqlite:
            connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK_ID})")
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
