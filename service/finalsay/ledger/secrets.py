"""Service secrets, which are generated once and stored in the database for all replicas."""

import hmac
from dataclasses import dataclass, field, fields
from hashlib import sha256
from secrets import token_bytes
from typing import TypedDict

from finalsay.db.driver import execute_sql
from finalsay.errors import Conflict, StoreUnavailable
from finalsay.ledger.entry import SERVICE_CHAIN
from finalsay.ledger.repository import read_secrets
from finalsay.ledger.rollback_detection import EpochCache
from finalsay.ledger.store import Ledger
from finalsay.schemas.entry_kinds import EntryKind


class SecretBody(TypedDict):
    """SECRET: a secret was generated. Only its SHA-256 is stored in the chain."""

    name: str
    digest: str


@dataclass(frozen=True)
class Secrets:
    """The keys for lottery draws, arm assignment, sign-in tokens and checkpoint signatures."""

    lottery: bytes = field(repr=False)
    arms: bytes = field(repr=False)
    sign_in: bytes = field(repr=False)
    signing: bytes = field(repr=False)


def load_secrets(ledger: Ledger) -> Secrets:
    """Return the service's secrets, generating and logging any that do not exist yet.

    Raises:
        Conflict: If a secret that the ledger has logged is missing from the database.
    """
    names = [secret.name for secret in fields(Secrets)]
    with ledger.database.open_connection() as connection:
        values = read_secrets(connection)
    if not values.keys() >= set(names):
        with ledger.open_transaction(SERVICE_CHAIN, start_chain=True) as transaction:
            connection = transaction.repository.connection
            values = read_secrets(connection)
            logged_names = {
                entry.read_body()["name"] for entry in transaction.list_by_kinds([EntryKind.SECRET])
            }
            if missing_names := logged_names - values.keys():
                # A replacement would silently change every lottery and arm draw.
                raise Conflict(f"The {min(missing_names)} secret is gone. Run `finalsay verify`.")
            for name in names:
                if name not in values:
                    values[name] = token_bytes(32)
                    execute_sql(connection, "INSERT INTO secrets VALUES (?, ?)", name, values[name])
                    body = SecretBody(name=name, digest=sha256(values[name]).hexdigest())
                    transaction.append_record(EntryKind.SECRET, body)
    return Secrets(*(values[name] for name in names))


def create_secrets_cache(ledger: Ledger) -> EpochCache[Secrets]:
    """Return a cache of the secrets that reloads whenever a database rollback is detected.

    A restore can replace the database with that of another service, whose secrets differ.
    """

    def reload_secrets() -> Secrets:
        with ledger.database.open_connection() as connection:
            values = read_secrets(connection)
            if not values:
                # Generating secrets now would make the database non-empty and block a restore.
                raise StoreUnavailable("The database is unavailable: it has been emptied.")
            ledger.rollback_detector.read_head(connection, SERVICE_CHAIN)
        return Secrets(*(values[secret.name] for secret in fields(Secrets)))

    return EpochCache(ledger.rollback_detector, reload_secrets)


def draw_keyed_uniform(secret: bytes, program: str, subject: str) -> float:
    """Return a uniform draw from [0, 1), derived from `subject` with HMAC-SHA256.

    The draw is deterministic, and unpredictable without `secret`.
    """
    digest = hmac.digest(secret, f"{program}/{subject}".encode(), "sha256")
    return int.from_bytes(digest[:6]) / 2**48
