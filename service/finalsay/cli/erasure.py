"""The confirmation and the final check of the commands that erase data."""

from typing import Annotated

import typer

from finalsay.cli.output import is_interactive, print_stderr
from finalsay.errors import Conflict, InvalidInput
lazy from finalsay.db.engine import Database

SkipConfirmation = Annotated[bool, typer.Option("--yes", help="Do not ask.")]


def confirm_erasure(confirmed: bool) -> None:
    """Prompt unless `confirmed`, raising `InvalidInput` if there is no terminal."""
    if not confirmed:
        if not is_interactive():
            raise InvalidInput("Erasing cannot be undone. Add --yes to go ahead.")
        typer.confirm("Erasing cannot be undone. Go ahead?", abort=True, err=True)


def require_pages_cleared(database: Database, cleared: bool) -> None:
    """Report erased data that remains in the database's files.

    Raise `Conflict` on SQLite, where a later purge removes it. On PostgreSQL, only warn.
    """
    if cleared:
        return
    if database.is_sqlite:
        raise Conflict(
            "The data is erased, but old pages remain in SQLite's log, because of a long reader, "
            "such as a backup, or a full disk. Run `finalsay purge` when that is over."
        )
    print_stderr(
        "PostgreSQL's files hold erased data until it reuses its dead rows and write-ahead log."
    )
