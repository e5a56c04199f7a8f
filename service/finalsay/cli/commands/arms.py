"""`finalsay arms`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from finalsay.cli.actor import get_cli_actor
from finalsay.cli.output import (
    AsJson,
    ProgramName,
    is_interactive,
    print_json,
    print_line,
    print_stderr,
    print_table,
)
from finalsay.cli.parameters import get_only_program
from finalsay.cli.read_options import add_read_options
from finalsay.tabular.options import ReadOptions
from finalsay.text import format_count
lazy from finalsay.app.service import open_service
lazy from finalsay.experiments.arm_assignment import Assignment, draw_arms, list_assignments

app = typer.Typer(help="Draw offices or counselors into arms, and list them.", no_args_is_help=True)

_SOURCE_LABELS = {"first_case": "by lot, at its first case", "members": "fixed in the program file"}


@app.command("draw")
@add_read_options
def draw_assignments(
    program: ProgramName,
    file: Annotated[Path, typer.Argument(help="A table with an office or a counselor column.")],
    *,
    strata: Annotated[
        str, typer.Option(metavar="COLUMNS", help="Columns to draw within, joined by commas.")
    ] = "",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the list and the design, and draw nobody.")
    ] = False,
    as_json: AsJson = False,
    read_options: ReadOptions,
) -> None:
    """Assign the listed offices or counselors by lot. A draw cannot be undone."""
    columns = list(dict.fromkeys(filter(None, map(str.strip, strata.split(",")))))
    with open_service() as service:
        run_draw = partial(
            draw_arms,
            service.decisions,
            program,
            file,
            columns,
            read_options,
            actor=get_cli_actor(),
        )
        preview = run_draw(dry_run=True) if is_interactive() and not dry_run else None
        if preview and preview.drawn and preview.too_small:
            question = "A draw cannot be undone. Go ahead?"
            typer.confirm("\n".join([*preview.notes, question]), abort=True, err=True)
        report = run_draw(dry_run=dry_run)
    for note in report.notes:
        print_stderr(note)
    if as_json:
        print_json(report)
        return
    kept_note = f" {report.kept:,} already had an arm, which stays." if report.kept else ""
    if dry_run:
        print_line(
            f"Nothing was recorded. A draw would assign {report.drawn:,} on the list.{kept_note}"
        )
        return
    _print_assignments(report.assignments)
    print_line(f"Drew {format_count(report.drawn, report.assignments[0].unit)}.{kept_note}")


@app.command("list")
def list_arms(
    program: Annotated[
        str | None, typer.Argument(help="The program's name. The only program needs none.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the offices or counselors that have an arm."""
    with open_service() as service:
        name = program or get_only_program(service.ledger.list_programs())
        arm_assignments = list_assignments(service.registry.load_state(name))
    if as_json:
        print_json(arm_assignments)
    elif arm_assignments:
        _print_assignments(arm_assignments)
    else:
        print_line(f"No office or counselor of {name} has an arm.")


def _print_assignments(assignments: Sequence[Assignment]) -> None:
    def describe_source(assignment: Assignment) -> str:
        return (
            _SOURCE_LABELS.get(assignment.source)
            or f"by lot, {assignment.drawn_at:%Y-%m-%d %H:%M} ({assignment.drawn_by})"
        )

    rows = (
        [assignment.member, assignment.arm, assignment.stratum, describe_source(assignment)]
        for assignment in assignments
    )
    print_table([assignments[0].unit, "arm", "stratum", "assigned"], rows)
