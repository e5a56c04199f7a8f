"""Create and restore backups.

A backup is a SQLite file whichever database it came from, and restores to either database.
"""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from finalsay.db.engine import Database
from finalsay.db.migrate import migrate_database
from finalsay.db.sqlite import SQLITE_FILE_NAME
from finalsay.errors import Conflict, InvalidInput
from finalsay.integrity.checkpoints import Checkpoint, find_lost_heads
from finalsay.integrity.removals import Removals, apply_removals
from finalsay.integrity.repository import copy_tables
from finalsay.integrity.verification import verify_ledger
from finalsay.ledger.store import Ledger
from finalsay.ledger.verification import VerificationResult, require_valid_chains
from finalsay.progress import ProgressCallback
from finalsay.settings import Settings
from finalsay.webhooks.repository import pause_all_webhooks

_SQLITE_HEADER = b"SQLite format 3\0"


def create_backup(
    source: Database, output_path: Path, progress: ProgressCallback
) -> list[VerificationResult]:
    """Copy a consistent snapshot of `source` to `output_path`, and verify the copy.

    `source` may be in use. The file is written even if verification fails.

    Raises:
        Conflict: If `output_path` exists.
    """
    if output_path.exists():
        raise Conflict(f"{output_path} exists. A backup never overwrites a file.")
    with TemporaryDirectory(dir=output_path.parent, prefix=".finalsay-backup-") as directory:
        with _open_temporary_database(Path(directory)) as target:
            copy_tables(source, target, progress)
            results = verify_ledger(target, progress)
        (Path(directory) / SQLITE_FILE_NAME).rename(output_path)
    return results


@dataclass(frozen=True)
class Backup:
    """A verified temporary copy of a backup. The original file is never modified."""

    ledger: Ledger
    results: list[VerificationResult]

    def reapply_removals(self, checkpoint: Checkpoint, actor: str) -> Removals:
        """Apply the removals that `checkpoint` lists and the backup lacks, and return them.

        Raises:
            InvalidInput: If `checkpoint` has format 1, which lists no removals.
        """
        if checkpoint.removals is None:
            raise InvalidInput(
                "That checkpoint is from release 0.1.0, and lists no erasures, revocations or "
                "suspensions. Give a newer one, or restore with --as-it-was."
            )
        # A chain that contains the checkpoint's head is at least as recent as the checkpoint.
        outdated_chains = {
            result.program for result in find_lost_heads(self.ledger.database, checkpoint)
        }
        return apply_removals(self.ledger, checkpoint.removals, outdated_chains, actor)

    def restore(self, target: Database, progress: ProgressCallback) -> list[VerificationResult]:
        """Copy the backup into `target` in one transaction, and return each chain's head.

        Raises:
            Conflict: If `target` is not empty.
        """
        copy_tables(self.ledger.database, target, progress)
        return [
            VerificationResult(result.program, *self.ledger.read_head(result.program))
            for result in self.results
        ]


@contextmanager
def open_backup(backup_path: Path, progress: ProgressCallback) -> Iterator[Backup]:
    """Yield a migrated and verified temporary copy of `backup_path`, with its webhooks paused.

    Raises:
        InvalidInput: If `backup_path` is not a SQLite file.
        Conflict: If the backup fails verification.
    """
    with backup_path.open("rb") as file:
        if file.read(len(_SQLITE_HEADER)) != _SQLITE_HEADER:
            raise InvalidInput(f"{backup_path} is not a file that `finalsay backup` wrote.")
    with TemporaryDirectory(prefix="finalsay-restore-") as directory:
        shutil.copyfile(backup_path, Path(directory) / SQLITE_FILE_NAME)
        with _open_temporary_database(Path(directory)) as source:
            results = verify_ledger(source, progress)
            require_valid_chains(results)
            # A test restore must not deliver events, nor must a webhook removed since the backup.
            pause_all_webhooks(source, "It was restored from a backup.")
            yield Backup(Ledger(source), results)


@contextmanager
def _open_temporary_database(directory: Path) -> Iterator[Database]:
    """Yield a migrated SQLite database in `directory`, creating it if necessary."""
    with closing(Database(Settings(home=directory, database_url=None), create=True)) as database:
        migrate_database(database, quietly=True)
        yield database
