"""`finalsay surveys`."""

import typer

from finalsay.cli.actor import get_cli_actor
from finalsay.cli.import_results import print_staff_import
from finalsay.cli.output import AsJson, ProgramName
from finalsay.cli.parameters import DryRun, IncludeErased
from finalsay.cli.read_options import TableFile, add_read_options
from finalsay.tabular.options import ReadOptions
lazy from finalsay.app.service import open_service
lazy from finalsay.staff.imports import import_answers

app = typer.Typer(help="Load answers to the counselors' questionnaire.", no_args_is_help=True)


@app.command("import")
@add_read_options
def import_surveys(
    program: ProgramName,
    file: TableFile,
    include_erased: IncludeErased = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Load answers. Columns: counselor, own_accuracy, changed, trust, confidence, answered_at."""
    with open_service() as service:
        report = import_answers(
            service.decisions,
            program,
            file,
            read_options,
            actor=get_cli_actor(),
            dry_run=dry_run,
            include_erased=include_erased,
        )
    print_staff_import(report, "answers", as_json)
