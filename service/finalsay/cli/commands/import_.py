"""`finalsay import`."""

from pathlib import Path
from typing import Annotated

import typer

from finalsay.cli.actor import get_cli_actor
from finalsay.cli.import_results import DRY_RUN_MESSAGE, print_counts
from finalsay.cli.output import (
    AsJson,
    ProgramName,
    print_json,
    print_line,
    print_table,
    show_progress,
)
from finalsay.cli.parameters import DryRun
from finalsay.cli.read_options import add_read_options
from finalsay.errors import InvalidInput
from finalsay.tabular.options import ReadOptions
lazy from finalsay.app.service import open_service
lazy from finalsay.imports.decision_logs import import_log, list_imports, retract_import


@add_read_options
def run_import(
    program: ProgramName,
    file: Annotated[Path | None, typer.Argument(help="A CSV, Parquet or xlsx log.")] = None,
    retract: Annotated[
        int | None, typer.Option(metavar="ID", help="Withdraw an import, on the record.")
    ] = None,
    list_only: Annotated[
        bool, typer.Option("--list", help="List the imports and their ids.")
    ] = False,
    include_lookalikes: Annotated[
        bool,
        typer.Option(
            "--include-lookalikes", help="Import rows that look like ones erased by release 0.1.0."
        ),
    ] = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Load a log of past decisions, or withdraw one."""
    if (file is not None) + (retract is not None) + list_only != 1:
        raise InvalidInput("Give one of: a file to import, --retract ID, or --list.")
    if file is not None:
        _import_file(program, file, read_options, dry_run, include_lookalikes, as_json)
    elif retract is not None:
        _retract_import(program, retract, dry_run, as_json)
    else:
        _print_imports(program, as_json)


def _import_file(
    program: str,
    file: Path,
    read_options: ReadOptions,
    dry_run: bool,
    include_lookalikes: bool,
    as_json: bool,
) -> None:
    with open_service() as service, show_progress("Importing") as on_progress:
        report = import_log(
            service.decisions,
            program,
            file,
            read_options,
            actor=get_cli_actor(),
            dry_run=dry_run,
            include_lookalikes=include_lookalikes,
            progress=on_progress,
        )
    if as_json:
        print_json(report)
        return
    print_line(
        f"{'Would import' if dry_run else 'Imported'} {report.added:,} of {report.rows:,} rows."
    )
    print_counts(
        {
            "Already on record, and left as they are": report.already_held,
            "Erased earlier, and left out": report.erased,
            "Repeated in the file, and left out": report.repeated,
            "Outcomes for rows already on record": report.outcomes_added,
        },
        report.notes,
    )
    if dry_run:
        print_line(DRY_RUN_MESSAGE)
    elif report.id:
        print_line(
            f"To withdraw import {report.id}: finalsay import {program} --retract {report.id}"
        )


def _retract_import(program: str, import_id: int, dry_run: bool, as_json: bool) -> None:
    with open_service() as service:
        record = retract_import(
            service.decisions, program, import_id, actor=get_cli_actor(), dry_run=dry_run
        )
    if as_json:
        print_json(record)
    elif dry_run:
        print_line(f"Would retract import {record.id}, of {record.rows:,} rows. {DRY_RUN_MESSAGE}")
    else:
        removed_count = record.rows - record.kept
        print_line(f"Retracted import {record.id}. Its {removed_count:,} rows no longer count.")
    if record.kept and not as_json:
        print_line(f"Rows that are kept because they have an appeal: {record.kept:,}.")


def _print_imports(program: str, as_json: bool) -> None:
    with open_service() as service:
        imports = list_imports(service.decisions, program)
    if as_json:
        print_json(imports)
        return
    rows = []
    for record in imports:
        state = "retracted" if record.retracted else "counts" if record.finished else "unfinished"
        rows.append(
            (record.id, f"{record.at:%Y-%m-%d %H:%M}", record.by, f"{record.rows:,}", state)
        )
    print_table(["id", "when (UTC)", "by", "rows", "state"], rows)
