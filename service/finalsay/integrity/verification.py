"""Verify the hash chains, and the models, secrets and webhooks whose hashes they record."""

from hashlib import sha256

from finalsay.db.engine import Database
from finalsay.ledger.entry import SERVICE_CHAIN, Entry
from finalsay.ledger.repository import EntryRepository, read_blob, read_secrets
from finalsay.ledger.verification import (
    BrokenChainError,
    VerificationResult,
    VerificationRules,
    verify_chains,
)
from finalsay.progress import ProgressCallback, ignore_progress
from finalsay.schemas.entry_kinds import ERASURE_KINDS, EntryKind
from finalsay.webhooks.repository import list_all_webhooks


def verify_ledger(
    database: Database, progress: ProgressCallback = ignore_progress
) -> list[VerificationResult]:
    """Verify one snapshot of `database`, and return a result for each chain, sorted by name."""
    rules = VerificationRules(
        erasure_kinds=ERASURE_KINDS,
        entry_checks={EntryKind.MODEL: _check_model_blob, EntryKind.SECRET: _check_secret},
        chain_checks={SERVICE_CHAIN: _check_webhooks},
    )
    return verify_chains(database, rules, progress)


def _check_model_blob(repository: EntryRepository, entry: Entry) -> None:
    digest = entry.read_body()["blob"]
    if not _has_digest(read_blob(repository.connection, digest), digest):
        raise BrokenChainError(entry.position, "the stored model is missing or changed")


def _check_secret(repository: EntryRepository, entry: Entry) -> None:
    body = entry.read_body()
    if not _has_digest(read_secrets(repository.connection).get(body["name"]), body["digest"]):
        raise BrokenChainError(entry.position, "the stored secret is missing or changed")


def _has_digest(content: object, digest: str) -> bool:
    return isinstance(content, bytes) and sha256(content).hexdigest() == digest


def _check_webhooks(repository: EntryRepository, head_position: int) -> None:
    """Check that the `webhooks` table has exactly the webhooks that the service chain logs."""
    digests = {webhook.id: webhook.digest for webhook in list_all_webhooks(repository.connection)}
    removed = {entry.parent for entry in repository.list_by_kinds([EntryKind.WEBHOOK_REMOVAL])}
    rotations = {
        entry.read_body()["id"]: entry
        for entry in repository.list_by_kinds([EntryKind.WEBHOOK_ROTATION])
    }
    for entry in repository.list_by_kinds([EntryKind.WEBHOOK]):
        body = rotations.get(entry.read_body()["id"], entry).read_body()
        if entry.position not in removed and digests.pop(body["id"], None) != body["digest"]:
            raise BrokenChainError(entry.position, "the stored webhook is missing or changed")
    if digests:
        raise BrokenChainError(head_position, "a webhook is stored that is not on record")
