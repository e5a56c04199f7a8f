"""`finalsay verify`."""

from pathlib import Path
from typing import Annotated

import typer

from finalsay.cli.output import AsJson, print_line, show_progress
from finalsay.cli.verification import report_verification
from finalsay.errors import Conflict
from finalsay.text import format_count, format_list
lazy from finalsay.app.database import open_database
lazy from finalsay.integrity.checkpoints import read_checkpoint
lazy from finalsay.integrity.report import check_integrity
lazy from finalsay.integrity.repository import ListedErasure
lazy from finalsay.settings import read_settings


def verify_stored_data(
    checkpoint: Annotated[
        Path | None, typer.Option(help="Also check that this checkpoint's heads still stand.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check stored rows and the cache against the hash chains."""
    with open_database() as database, show_progress("Verifying") as on_progress:
        signed = None
        if checkpoint:
            signed = read_checkpoint(database, read_settings(), checkpoint.read_bytes())
        report = check_integrity(database, signed, on_progress)
    if report.erasures and not as_json:
        _print_erasures(report.erasures)
    invalid_files = report.invalid_cache_files
    extra_fields: dict[str, object] = {"erasures": report.erasures} if checkpoint else {}
    if invalid_files:
        extra_fields |= {"ok": False, "cache": invalid_files}
    report_verification(report.chains, as_json, **extra_fields)
    if invalid_files:
        raise Conflict(
            "The ledger is valid, but its cache was damaged or changed: "
            f"{format_list(invalid_files, 3)}. Delete the directory {invalid_files[0].parents[1]}, "
            "which the next audit makes again, and repeat any audit that you have relied on since "
            "the last check."
        )


def _print_erasures(erasures: list[ListedErasure]) -> None:
    """Print one line per erasure. A purge can produce too many rows for a Rich table."""
    print_line(f"{format_count(len(erasures), 'erasure')} since the checkpoint:")
    for erasure in erasures:
        timestamp = f"{erasure.at:%Y-%m-%d %H:%M} UTC"
        print_line(
            f"  {erasure.program} at {erasure.position}: {erasure.reference}, by {erasure.by} on "
            f"{timestamp}"
        )
