"""`finalsay outcomes`."""

from typing import Annotated

import typer

from finalsay.cli.actor import get_cli_actor
from finalsay.cli.import_results import DRY_RUN_MESSAGE, print_counts
from finalsay.cli.output import AsJson, ProgramName, print_json, print_line, show_progress
from finalsay.cli.parameters import DryRun
from finalsay.cli.read_options import TableFile, add_read_options
from finalsay.tabular.options import ReadOptions
lazy from finalsay.app.service import open_service
lazy from finalsay.imports.outcomes import import_outcomes


@add_read_options
def import_outcome_file(
    program: ProgramName,
    file: TableFile,
    skip_unknown: Annotated[
        bool, typer.Option("--skip-unknown", help="Leave out cases that are not on record.")
    ] = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Load outcomes from a file. Columns: case_id, outcome, optionally observed_at."""
    with open_service() as service, show_progress("Recording outcomes") as on_progress:
        report = import_outcomes(
            service.decisions,
            program,
            file,
            read_options,
            actor=get_cli_actor(),
            dry_run=dry_run,
            skip_unknown=skip_unknown,
            progress=on_progress,
        )
    if as_json:
        print_json(report)
        return
    total = report.recorded + report.corrected + report.unchanged
    print_line(f"Read the outcomes of {total:,} cases; {report.adverse:,} are adverse.")
    print_counts(
        {
            "New": report.recorded,
            "Corrected": report.corrected,
            "Unchanged": report.unchanged,
            "Not on record, and left out": report.unknown,
        },
        report.notes,
    )
    if dry_run:
        print_line(DRY_RUN_MESSAGE)
