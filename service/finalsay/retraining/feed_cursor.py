"""The opaque cursor that records a consumer's progress through the training feed."""

import struct
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import NamedTuple

from finalsay.errors import InvalidInput
from finalsay.ledger.store import Ledger
from finalsay.schemas.training import TrainingQuery

_CURSOR_STRUCT = struct.Struct(">??5q6s")
_MAX_FIELD_VALUE = 2**57


class Snapshot(NamedTuple):
    """A ledger position and a time. With the query's filters, they determine a full export."""

    position: int
    micros: int


EMPTY_SNAPSHOT = Snapshot(0, 0)


class FeedCursor(NamedTuple):
    """The consumer has the export at `base`, plus the diff to `target` up to `last_position`."""

    base: Snapshot = EMPTY_SNAPSHOT
    target: Snapshot = EMPTY_SNAPSHOT
    last_position: int = 0


def encode_feed_cursor(
    ledger: Ledger, program: str, query: TrainingQuery, cursor: FeedCursor
) -> str:
    """Encode `cursor` as URL-safe text, bound to the query's filters and the ledger's history."""
    hash_prefix = _read_hash_prefix(ledger, program, cursor.target.position)
    packed = _CURSOR_STRUCT.pack(
        query.overrides_only,
        query.labelled,
        *cursor.base,
        *cursor.target,
        cursor.last_position,
        hash_prefix,
    )
    return urlsafe_b64encode(packed).decode()


def decode_feed_cursor(ledger: Ledger, program: str, query: TrainingQuery) -> FeedCursor:
    """Decode `query.after`, or return the initial cursor if there is none.

    Raises:
        InvalidInput: If the cursor is malformed, or belongs to other filters or another history.
    """
    if not query.after:
        return FeedCursor()
    invalid_cursor_error = InvalidInput(
        f"after is not a cursor of {program}'s ledger as it stands; a backup may have been "
        "restored. Drop the rows that you hold, and start again without it.",
        "after",
    )
    try:
        overrides_only, labelled, *numbers, hash_prefix = _CURSOR_STRUCT.unpack(
            urlsafe_b64decode(query.after)
        )
    except ValueError, struct.error:
        raise invalid_cursor_error from None
    cursor = FeedCursor(Snapshot(*numbers[:2]), Snapshot(*numbers[2:4]), numbers[4])
    if (
        not all(0 <= number < _MAX_FIELD_VALUE for number in numbers)
        or cursor.base.position > cursor.target.position
        or hash_prefix != _read_hash_prefix(ledger, program, cursor.target.position)
    ):
        raise invalid_cursor_error
    if (overrides_only, labelled) != (query.overrides_only, query.labelled):
        raise InvalidInput(
            f"after was made with overrides_only={str(overrides_only).lower()} and "
            f"labelled={str(labelled).lower()}. Keep those, or start again without it.",
            "after",
        )
    return cursor


def _read_hash_prefix(ledger: Ledger, program: str, position: int) -> bytes:
    """Return the first six bytes of the hash at `position`.

    They distinguish this chain from another program's, and from one that diverged after a restore.
    """
    with ledger.open_repository(program) as entries:
        matches = entries.list_by_positions([position])
    return bytes.fromhex(matches[0].hash)[:6] if matches else b""
