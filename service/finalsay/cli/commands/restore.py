"""`finalsay restore`."""

from pathlib import Path
from typing import Annotated

import typer

from finalsay.cli.actor import get_cli_actor
from finalsay.cli.output import AsJson, print_stderr, show_progress
from finalsay.cli.verification import report_verification
from finalsay.errors import InvalidInput
from finalsay.text import format_count
lazy from finalsay.app.database import open_database
lazy from finalsay.integrity.backups import open_backup
lazy from finalsay.integrity.checkpoints import read_checkpoint
lazy from finalsay.integrity.removals import Removals
lazy from finalsay.settings import read_settings
lazy from finalsay.webhooks.repository import list_all_webhooks

_RESTORE_CONSEQUENCES = (
    "cases and staff data that were erased come back, revoked keys work again, and a suspended "
    "model advises again"
)


def restore_database(
    file: Annotated[Path, typer.Argument(help="A file that `backup` wrote.")],
    checkpoint: Annotated[
        Path | None,
        typer.Option(help="The newest one. Its erasures, revocations and suspensions are kept."),
    ] = None,
    as_it_was: Annotated[
        bool, typer.Option("--as-it-was", help="Go without one, and undo all those made since.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Load a backup into an empty home or database."""
    # Report an unreadable backup before any error about the options.
    file.open("rb").close()
    if checkpoint and as_it_was:
        raise InvalidInput("Give --checkpoint or --as-it-was, not both.")
    if not (checkpoint or as_it_was):
        raise InvalidInput(
            f"Restoring undoes all that followed the backup: {_RESTORE_CONSEQUENCES}. Add "
            "--checkpoint with your newest checkpoint to prevent that, or --as-it-was to accept it."
        )
    checkpoint_bytes = checkpoint.read_bytes() if checkpoint else None
    reapplied, since = None, "the backup"
    with (
        show_progress("Verifying and copying") as on_progress,
        open_backup(file, on_progress) as backup,
    ):
        if checkpoint_bytes is not None:
            signed = read_checkpoint(backup.ledger.database, read_settings(), checkpoint_bytes)
            reapplied = backup.reapply_removals(signed, get_cli_actor())
            since = f"both the backup and the checkpoint of {signed.made_at}"
        with open_database(create=True, quietly=True) as database:
            chains = backup.restore(database, on_progress)
            with database.open_connection() as connection:
                paused_webhooks = list_all_webhooks(connection)
    print_stderr(f"Restored into {database}.")
    for webhook in paused_webhooks:
        print_stderr(
            f"A webhook is paused. To send again, run: finalsay webhooks resume {webhook.id}"
        )
    if reapplied:
        print_stderr(_format_reapplied_removals(reapplied))
    print_stderr(
        f"All that followed {since} is undone: {_RESTORE_CONSEQUENCES}. Repeat any such step."
    )
    report_verification(chains, as_json, applied_again=reapplied)


def _format_reapplied_removals(reapplied: Removals) -> str:
    erased = sum(len(refs) for kinds in reapplied.erased.values() for refs in kinds.values())
    return (
        f"Applied again: {format_count(erased, 'erasure')}, "
        f"{format_count(len(reapplied.revoked_keys), 'revocation')} and "
        f"{format_count(len(reapplied.suspended), 'suspension')}."
    )
