"""`finalsay purge`."""

from dataclasses import astuple
from typing import Annotated

import typer

from finalsay.cli.actor import get_cli_actor
from finalsay.cli.erasure import require_pages_cleared
from finalsay.cli.output import AsJson, print_json, print_table, show_progress
lazy from finalsay.app.service import open_service
lazy from finalsay.workers.purge import purge_program


def purge_expired_data(
    program: Annotated[str | None, typer.Argument(help="One program; by default all.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
    as_json: AsJson = False,
) -> None:
    """Erase what is past retention_days. That is cases, and counselors' traits and answers."""
    with open_service() as service, show_progress("Purging") as on_progress:
        results = [
            purge_program(
                service, name, actor=get_cli_actor(), dry_run=dry_run, progress=on_progress
            )
            for name in ([program] if program else service.ledger.list_programs())
        ]
        database = service.ledger.database
        cleared = dry_run or database.purge_stale_pages()
    if as_json:
        print_json({"dry_run": dry_run, "programs": results})
    else:
        status = "to erase" if dry_run else "erased"
        headers = ["program", "retention days", f"cases {status}", f"traits and answers {status}"]
        print_table(headers, map(astuple, results))
    if database.is_sqlite or any(result.erased or result.staff_records for result in results):
        require_pages_cleared(database, cleared)
