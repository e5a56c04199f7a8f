"""`finalsay export`."""

from pathlib import Path
from typing import Annotated

import typer

from finalsay.cli.actor import get_cli_actor
from finalsay.cli.output import (
    AsJson,
    ProgramName,
    print_json,
    print_line,
    print_stderr,
    show_progress,
)
from finalsay.cli.output_files import has_content, replace_atomically, require_writable
from finalsay.errors import Conflict, InvalidInput
lazy from finalsay.app.service import open_service
lazy from finalsay.retraining.feed import read_full_export
lazy from finalsay.retraining.feed_formats import is_feed_export, write_export
lazy from finalsay.schemas.training import FeedFormat, TrainingQuery
lazy from finalsay.workers.retraining import log_export

_FORMAT_BY_SUFFIX: dict[str, FeedFormat] = {".csv": "csv", ".parquet": "parquet", ".json": "json"}


def export_training_data(
    program: ProgramName,
    out: Annotated[Path, typer.Option(help="A file whose name ends in .csv, .parquet or .json.")],
    after: Annotated[
        str | None, typer.Option(help="An earlier export's cursor, for only what has changed.")
    ] = None,
    overrides_only: Annotated[
        bool, typer.Option("--overrides-only", help="Only decisions that depart from advice.")
    ] = False,
    labelled: Annotated[
        bool, typer.Option(help="Only decisions with a usable outcome that is due.")
    ] = True,
    as_json: AsJson = False,
) -> None:
    """Write training data. A row is a case's decision in force. The export is logged."""
    if (file_format := _FORMAT_BY_SUFFIX.get(out.suffix.lower())) is None:
        raise InvalidInput(f"{out}: the name must end in .csv, .parquet or .json.")
    require_writable(out)
    if has_content(out) and not is_feed_export(out, file_format):
        raise Conflict(f"{out} exists, and is not an earlier export. Name another file.")
    query = TrainingQuery(after=after, overrides_only=overrides_only, labelled=labelled)
    with open_service() as service, show_progress("Exporting") as on_progress:
        projection = service.datasets.refresh_projection(program)
        rows = read_full_export(service.ledger, projection, query)
        if rows.row_count:
            service.ledger.write(log_export(program, query, rows.row_count, get_cli_actor()))
        with replace_atomically(out) as temp_path:
            write_export(rows, projection.state, file_format, temp_path, on_progress)
    if as_json:
        print_json({"file": out, "rows": rows.row_count, "next": rows.next})
        return
    print_line(f"Wrote {rows.row_count:,} rows to {out}. For later changes: --after {rows.next}")
    if labelled and not after and not rows.row_count:
        print_stderr(
            "No such decision has a usable outcome that is due. --no-labelled adds the others."
        )
