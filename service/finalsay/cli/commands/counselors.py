"""`finalsay counselors`."""

from typing import Annotated

import typer

from finalsay.cli.actor import get_cli_actor
from finalsay.cli.erasure import SkipConfirmation, confirm_erasure, require_pages_cleared
from finalsay.cli.import_results import print_staff_import
from finalsay.cli.output import AsJson, ProgramName, print_json, print_line
from finalsay.cli.parameters import DryRun, IncludeErased
from finalsay.cli.read_options import TableFile, add_read_options
from finalsay.tabular.options import ReadOptions
from finalsay.text import format_count
lazy from finalsay.app.service import open_service
lazy from finalsay.staff.erasure import erase_counselor
lazy from finalsay.staff.imports import import_traits

app = typer.Typer(help="Load or erase what is held about counselors.", no_args_is_help=True)


@app.command("import")
@add_read_options
def import_counselors(
    program: ProgramName,
    file: TableFile,
    include_erased: IncludeErased = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Load or update traits. Columns: counselor, and any others, such as age or tenure."""
    with open_service() as service:
        report = import_traits(
            service.decisions,
            program,
            file,
            read_options,
            actor=get_cli_actor(),
            dry_run=dry_run,
            include_erased=include_erased,
        )
    print_staff_import(report, "traits", as_json)


@app.command("erase")
def erase_counselor_data(
    program: ProgramName,
    counselor: Annotated[str, typer.Argument(help="The name that their cases were sent with.")],
    yes: SkipConfirmation = False,
    as_json: AsJson = False,
) -> None:
    """Erase a counselor's traits and answers for good. Their decisions stay."""
    confirm_erasure(yes)
    with open_service() as service:
        erasure = erase_counselor(service.ledger, program, counselor, actor=get_cli_actor())
    if as_json:
        print_json(erasure)
    else:
        print_line(f"Erased {format_count(erasure.erased, 'record')} of traits and answers.")
    require_pages_cleared(service.ledger.database, erasure.old_pages_cleared)
