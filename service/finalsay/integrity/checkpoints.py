"""Create and check checkpoints: signed chain heads that are stored outside the database.

A hash chain alone cannot reveal a truncated tail or a full rewrite.
"""

from datetime import datetime
from hashlib import sha256
from typing import Literal

import orjson
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import BaseModel, ValidationError

from finalsay.db.engine import Database
from finalsay.errors import Conflict, InvalidInput
from finalsay.integrity.removals import Removals, read_removals
from finalsay.integrity.repository import ListedErasure, list_erasures, read_entry_hash
from finalsay.integrity.verification import verify_ledger
from finalsay.ledger.repository import EntryRepository, read_secrets
from finalsay.ledger.verification import VerificationResult, require_valid_chains
from finalsay.progress import ProgressCallback, ignore_progress
from finalsay.settings import Settings


class SignedHead(BaseModel):
    """The position and hash of a chain's last entry at signing time."""

    position: int
    hash: str


class Checkpoint(BaseModel):
    """The content of a checkpoint file."""

    format: Literal[1, 2] = 2
    made_at: str
    heads: dict[str, SignedHead]
    removals: Removals | None = None
    """None in format 1."""
    public_key: str
    signature: str = ""

    def serialize_for_signing(self) -> bytes:
        """Return the canonical JSON that `signature` covers."""
        signed_fields = self.model_dump(exclude={"signature"}, exclude_none=True)
        return orjson.dumps(signed_fields, option=orjson.OPT_SORT_KEYS)


def create_checkpoint(
    database: Database,
    settings: Settings,
    now: datetime,
    progress: ProgressCallback = ignore_progress,
) -> Checkpoint:
    """Verify the ledger, and sign exactly the heads that were verified.

    Raises:
        Conflict: If the ledger fails verification.
    """
    results = verify_ledger(database, progress)
    require_valid_chains(results)
    heads = {
        result.program: SignedHead(position=result.position, hash=str(result.hash))
        for result in results
    }
    signing_key = _load_signing_key(database, settings)
    checkpoint = Checkpoint(
        made_at=now.isoformat(timespec="seconds"),
        heads=heads,
        removals=read_removals(database, {name: head.position for name, head in heads.items()}),
        public_key=signing_key.public_key().public_bytes_raw().hex(),
    )
    checkpoint.signature = signing_key.sign(checkpoint.serialize_for_signing()).hex()
    return checkpoint


def read_checkpoint(database: Database, settings: Settings, content: bytes) -> Checkpoint:
    """Parse a checkpoint file and verify its signature against this service's key.

    Raises:
        InvalidInput: If `content` is not a checkpoint.
        Conflict: If the signature is invalid.
    """
    try:
        checkpoint = Checkpoint.model_validate_json(content)
    except ValidationError:
        raise InvalidInput("That file is not one that `finalsay checkpoint` wrote.") from None
    try:
        public_key = _load_signing_key(database, settings).public_key()
        public_key.verify(bytes.fromhex(checkpoint.signature), checkpoint.serialize_for_signing())
    except InvalidSignature, ValueError:
        raise Conflict(
            "The checkpoint's signature is not this service's. The checkpoint was edited, the "
            "database was replaced, or FINALSAY_SIGNING_KEY is not what it was."
        ) from None
    return checkpoint


def find_lost_heads(database: Database, checkpoint: Checkpoint) -> list[VerificationResult]:
    """Return a failed result for each chain that no longer contains its signed head."""
    failures = []
    with database.open_connection() as connection:
        for program, head in checkpoint.heads.items():
            stored_hash = read_entry_hash(EntryRepository(connection, program), head.position)
            if stored_hash != head.hash:
                reason = "is gone, so the tail was cut" if stored_hash is None else "was rewritten"
                fault = f"the checkpoint's head {reason}"
                failures.append(VerificationResult(program, head.position, fault=fault))
    return failures


def list_erasures_since(
    database: Database, checkpoint: Checkpoint, program: str
) -> list[ListedErasure]:
    """Return the erasures that `program` logged after `checkpoint`.

    Anyone with write access to the database can log an erasure, so an operator should review them.
    """
    head = checkpoint.heads.get(program)
    with database.open_connection() as connection:
        return list_erasures(EntryRepository(connection, program), head.position if head else 0)


def _load_signing_key(database: Database, settings: Settings) -> Ed25519PrivateKey:
    """Derive the Ed25519 key from FINALSAY_SIGNING_KEY, or else from the stored secret."""
    secret: bytes | None
    if settings.signing_key:
        secret = settings.signing_key.get_secret_value().encode()
    else:
        with database.open_connection() as connection:
            secret = read_secrets(connection).get("signing")
        if secret is None:
            raise Conflict("The database holds no signing key.")
    return Ed25519PrivateKey.from_private_bytes(sha256(secret).digest())
