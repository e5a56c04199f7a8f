"""Open the database and construct the Service."""

from finalsay.auth.keys import KeyRepository
from finalsay.cases.context import DecisionContext
from finalsay.db.engine import Database
from finalsay.db.migrate import migrate_database
from finalsay.ledger.secrets import create_secrets_cache, load_secrets
from finalsay.ledger.store import Clock, Ledger, utc_now
from finalsay.registry.registry import Registry
from finalsay.service import Service
from finalsay.settings import Settings, read_settings


def open_service(
    settings: Settings | None = None, *, create: bool = False, clock: Clock = utc_now
) -> Service:
    """Open and migrate the database, and return a Service to use as a context manager.

    Args:
        settings: Read from the environment if None.
        create: Whether to create the SQLite home directory if it does not exist.
    """
    settings = settings or read_settings()
    database = Database(settings, create=create)
    migrate_database(database)
    ledger = Ledger(database, clock)
    registry = Registry(ledger)
    load_secrets(ledger)
    keys = KeyRepository(ledger)
    decisions = DecisionContext(ledger, registry, keys, create_secrets_cache(ledger))
    decisions.read_secrets()  # Load the cache before the first request.
    return Service(settings, ledger, registry, keys, decisions)
