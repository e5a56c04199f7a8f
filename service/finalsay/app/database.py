"""Open the database without the service, which a corrupt ledger can stop from opening."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from finalsay.db.engine import Database
from finalsay.db.migrate import migrate_database
from finalsay.settings import read_settings


@contextmanager
def open_database(*, create: bool = False, quietly: bool = False) -> Iterator[Database]:
    """Yield the migrated database that the environment configures, and close it afterwards."""
    with closing(Database(read_settings(), create=create)) as database:
        migrate_database(database, quietly=quietly)
        yield database
