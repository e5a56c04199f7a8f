"""The ledger entry, and the hashes that link it into its chain."""

import os
import time
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any, NamedTuple, get_type_hints

import orjson

ENTRY_FORMAT = 1
GENESIS_HASH = "0" * 64
SERVICE_CHAIN = "_service"
"""The chain for entries that belong to no program. It is not a valid program name."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class Entry(NamedTuple):
    """A row of the `entries` table, with fields in column order."""

    program: str
    position: int
    kind: str
    format: int
    at: int
    """Microseconds since 1970, UTC."""
    case_ref: str | None
    parent: int | None
    """The position of the entry that this one belongs to, such as an assessment or an import."""
    counselor: str | None
    office: str | None
    slot: str | None
    """A uniqueness key for an event that may occur only once, such as "decision/17"."""
    retry_key: str | None
    body: str
    seal: str | None
    """The hash of the personal columns. The chain covers it instead of the columns themselves."""
    hash: str
    # The personal columns. Erasure sets them to NULL without breaking the chain.
    salt: str | None
    case_key: str | None
    """The indexed hash of `case_id`. Only a case's first entry has it."""
    case_id: str | None
    details: str | None
    features: str | None

    @property
    def time(self) -> datetime:
        return from_micros(self.at)

    @property
    def erased(self) -> bool:
        return self.seal is not None and self.salt is None

    @property
    def chained_columns(self) -> tuple[Any, ...]:
        """The columns that `hash` covers."""
        return self[:_HASH_INDEX]

    @property
    def personal_columns(self) -> tuple[Any, ...]:
        """The columns that `seal` covers."""
        return self[_HASH_INDEX + 1 :]

    def read_body(self) -> Any:
        return orjson.loads(self.body)

    def read_details(self) -> Any:
        return orjson.loads(self.details) if self.details else {}

    def read_features(self) -> Any:
        return orjson.loads(self.features) if self.features else {}


INTEGER_COLUMNS = frozenset(
    name for name, hint in get_type_hints(Entry).items() if hint in (int, int | None)
)
"""The columns that hold integers. All others hold text."""

_HASH_INDEX = Entry._fields.index("hash")
PERSONAL_COLUMNS = Entry._fields[_HASH_INDEX + 1 :]


def compute_chain_hash(previous_hash: str, chained_columns: tuple[Any, ...]) -> str:
    """Return an entry's SHA-256 hash, which also covers the hash of the previous entry."""
    return sha256(orjson.dumps((previous_hash, *chained_columns))).hexdigest()


def compute_seal(personal_columns: tuple[str | None, ...]) -> str:
    """Return the SHA-256 hash of an entry's personal columns."""
    # No value contains \x00 or equals \x01, so the encoding is injective.
    joined = "\0".join(["\1" if column is None else column for column in personal_columns])
    return sha256(joined.encode()).hexdigest()


def compute_case_key(case_id: str) -> str:
    """Return the hash under which `case_id` is indexed.

    The id itself is not indexed, because SQLite leaves stale copies of index keys when pages split,
    and those would survive an erasure.
    """
    return sha256(case_id.encode()).hexdigest()[:32]


def generate_case_refs(count: int) -> list[str]:
    """Generate `count` random case references.

    A coarse timestamp prefix keeps new cases adjacent in their index.
    """
    prefix, random_digits = f"{time.time_ns() >> 26:09x}", os.urandom(8 * count).hex()
    return [
        prefix + random_digits[offset : offset + 16] for offset in range(0, len(random_digits), 16)
    ]


def to_json(value: Any) -> str:
    return orjson.dumps(value).decode()


def to_micros(timestamp: datetime) -> int:
    """Convert an aware datetime to microseconds since the Unix epoch."""
    return (timestamp - _EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    """Convert microseconds since the Unix epoch to a UTC datetime."""
    return _EPOCH + timedelta(microseconds=micros)
