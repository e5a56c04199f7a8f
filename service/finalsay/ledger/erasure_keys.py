"""Per-chain encryption keys for copies of personal data that are kept outside the database.

Rotating a chain's key in the transaction that erases data makes every such copy unreadable at
once, including copies on other machines (crypto-shredding).
"""

from contextlib import suppress
from secrets import token_bytes

from finalsay.db.driver import execute_sql
from finalsay.db.engine import Database
from finalsay.errors import StoreUnavailable
from finalsay.ledger.rollback_detection import Head
from finalsay.ledger.store import Ledger
from finalsay.ledger.transaction import Transaction

ERASURE_KEY_PREFIX = "cache/"
"""A key's name in the `secrets` table is this prefix followed by the program's name."""

_KEY_BYTES = 32
_SELECT_KEY = "SELECT value FROM secrets WHERE name = ?"
# Inserts nothing unless the chain exists, because a key in an empty database would block a restore.
_INSERT_KEY = "INSERT INTO secrets SELECT ?, ? FROM heads WHERE program = ? ON CONFLICT (name) DO"


def read_erasure_key(database: Database, program: str) -> bytes | None:
    """Return the current key of `program`, or None if it has none yet."""
    with database.open_connection() as connection:
        rows = execute_sql(connection, _SELECT_KEY, ERASURE_KEY_PREFIX + program)
    return bytes(rows[0][0]) if rows else None


def get_or_create_erasure_key(database: Database, program: str) -> bytes | None:
    """Return the key of `program`, or None if none can be created, as on a read-only standby."""
    if key := read_erasure_key(database, program):
        return key
    name = ERASURE_KEY_PREFIX + program
    with suppress(StoreUnavailable), database.open_transaction(name) as connection:
        execute_sql(connection, f"{_INSERT_KEY} NOTHING", name, token_bytes(_KEY_BYTES), program)
    return read_erasure_key(database, program)


def read_key_with_head(ledger: Ledger, program: str) -> tuple[bytes | None, Head]:
    """Return the key and the head of `program`, with no rotation between the two reads."""
    key = get_or_create_erasure_key(ledger.database, program)
    while True:
        head = ledger.read_head_with_epoch(program)
        previous_key, key = key, read_erasure_key(ledger.database, program)
        if key == previous_key:
            return key, head


def rotate_erasure_key(transaction: Transaction) -> None:
    """Replace the chain's key when `transaction` commits."""
    # An upsert, because a first key that is created concurrently must not survive this commit.
    execute_sql(
        transaction.repository.connection,
        f"{_INSERT_KEY} UPDATE SET value = excluded.value",
        ERASURE_KEY_PREFIX + transaction.program,
        token_bytes(_KEY_BYTES),
        transaction.program,
    )
