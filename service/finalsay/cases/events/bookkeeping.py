"""The events that do not change a case's state: reads, erasures and receipts."""

from typing import Any

from finalsay.cases.events.definition import EventDefinition
from finalsay.schemas.entry_kinds import ActorBody, EntryKind

READ = EventDefinition(kind=EntryKind.READ, body_type=ActorBody)
"""Someone read the case's full record."""


class ErasureBody(ActorBody, total=False):
    """The case's personal columns were cleared. Release 0.1.0 stored only `by`."""

    id_hash: str
    """A keyed hash of the case id, by which later imports skip the case."""
    unpadded_hash: str
    """For a numeric id with leading zeros, the keyed hash of the id without them."""
    covers_until: int
    """An imported row dated after this time is a new case. The default is the entry's time."""


ERASURE = EventDefinition(
    kind=EntryKind.ERASURE, body_type=ErasureBody, analytics_columns=(), feed_type="erasure"
)


class ReceiptBody(ActorBody):
    """Holds the Idempotency-Key of a request that changed many cases, or none."""

    reply: dict[str, Any]
    """What is needed to rebuild the original reply. It contains no personal data."""


RECEIPT = EventDefinition(kind=EntryKind.RECEIPT, body_type=ReceiptBody)
