"""`finalsay checkpoint`."""

from pathlib import Path
from typing import Annotated

import typer

from finalsay.cli.output import AsJson, print_json, print_line, show_progress
from finalsay.cli.output_files import has_content, replace_atomically, require_writable
from finalsay.errors import Conflict, FinalsayError
lazy from finalsay.app.service import open_service
lazy from finalsay.integrity.checkpoints import create_checkpoint, find_lost_heads, read_checkpoint
lazy from finalsay.service import Service


def write_checkpoint(
    out: Annotated[Path | None, typer.Option(help="A file to write; else it is printed.")] = None,
    as_json: AsJson = False,
) -> None:
    """Verify the ledger and sign its heads. Keep the result where this service cannot write."""
    if out:
        require_writable(out)
    with open_service() as service, show_progress("Verifying") as on_progress:
        if out and has_content(out):
            _require_superseded(out, service)
        ledger = service.ledger
        signed = create_checkpoint(ledger.database, service.settings, ledger.clock(), on_progress)
    if out:
        with replace_atomically(out) as temp_path:
            temp_path.write_text(signed.model_dump_json(indent=2) + "\n", encoding="utf-8")
    if as_json or not out:
        print_json(signed)
    else:
        print_line(f"Wrote the checkpoint to {out}.")


def _require_superseded(out: Path, service: Service) -> None:
    """Raise `Conflict` unless `out` is a checkpoint that the ledger still extends.

    A checkpoint that fails verification may be the only evidence of tampering.
    """
    database = service.ledger.database
    try:
        lost = find_lost_heads(
            database, read_checkpoint(database, service.settings, out.read_bytes())
        )
    except FinalsayError as error:
        raise Conflict(f"{out} exists, and is kept. {error} Name another file.") from None
    if lost:
        raise Conflict(
            f"{out} is kept: the ledger no longer holds what it signed. "
            f"Run: finalsay verify --checkpoint {out}"
        )
