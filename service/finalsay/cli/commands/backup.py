"""`finalsay backup`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from finalsay.cli.output import AsJson, print_stderr, show_progress
from finalsay.cli.output_files import require_writable
from finalsay.cli.verification import report_verification
lazy from finalsay.app.database import open_database
lazy from finalsay.integrity.backups import create_backup


def back_up_database(
    out: Annotated[Path | None, typer.Option(help="The file; by default named for now.")] = None,
    as_json: AsJson = False,
) -> None:
    """Copy everything to one verified file, while the service runs."""
    out = out or Path(f"finalsay-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.backup")
    require_writable(out)
    with open_database() as database, show_progress("Copying and verifying") as on_progress:
        chains = create_backup(database, out, on_progress)
    print_stderr(f"Wrote {out}. It holds personal data and secrets.")
    report_verification(chains, as_json, file=str(out))
