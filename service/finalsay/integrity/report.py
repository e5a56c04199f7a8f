"""Run every integrity check: the hash chains, a checkpoint's heads and the cache files."""

from dataclasses import dataclass
from pathlib import Path

from finalsay.analytics.cache_files import list_cache_files
from finalsay.db.engine import Database
from finalsay.integrity.checkpoints import Checkpoint, find_lost_heads, list_erasures_since
from finalsay.integrity.repository import ListedErasure
from finalsay.integrity.verification import verify_ledger
from finalsay.ledger.store import Ledger
from finalsay.ledger.verification import VerificationResult
from finalsay.progress import ProgressCallback
lazy from finalsay.analytics.cache_verification import find_invalid_cache_files


@dataclass(frozen=True)
class IntegrityReport:
    """The results of `check_integrity`."""

    chains: list[VerificationResult]
    """One result for each chain, sorted by name."""
    erasures: list[ListedErasure]
    """The erasures that valid chains logged after the checkpoint. Empty without a checkpoint."""
    invalid_cache_files: list[Path]
    """The cache files of valid chains whose contents differ from the ledger."""


def check_integrity(
    database: Database, checkpoint: Checkpoint | None, progress: ProgressCallback
) -> IntegrityReport:
    """Verify the ledger and its cache, and that the ledger still extends any `checkpoint`.

    If a chain is broken and has also lost its signed head, its result describes the break.
    """
    lost_heads = find_lost_heads(database, checkpoint) if checkpoint else []
    results = {result.program: result for result in lost_heads}
    for result in verify_ledger(database, progress):
        if result.fault or result.program not in results:
            results[result.program] = result
    chains = [results[name] for name in sorted(results)]
    erasures, invalid_cache_files = [], []
    for name in (result.program for result in chains if not result.fault):
        if checkpoint:
            erasures += list_erasures_since(database, checkpoint, name)
        # Verifying a cache imports Polars, so skip it for a program without cache files.
        if list_cache_files(database, name):
            invalid_cache_files += find_invalid_cache_files(Ledger(database), name)
    return IntegrityReport(chains, erasures, invalid_cache_files)
