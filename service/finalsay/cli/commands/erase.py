"""`finalsay erase`."""

from typing import Annotated

import typer

from finalsay.cli.actor import get_cli_actor
from finalsay.cli.erasure import SkipConfirmation, confirm_erasure, require_pages_cleared
from finalsay.cli.output import AsJson, ProgramName, print_json, print_line
lazy from finalsay.app.service import open_service
lazy from finalsay.retention import erase_case


def erase_case_data(
    program: ProgramName,
    case_id: Annotated[str, typer.Argument(help="The id that the case was sent with.")],
    yes: SkipConfirmation = False,
    as_json: AsJson = False,
) -> None:
    """Erase a case's personal data for good. Its levels and outcome go on counting."""
    confirm_erasure(yes)
    with open_service() as service:
        erasure = erase_case(service.ledger, program, case_id, actor=get_cli_actor())
    if as_json:
        print_json(erasure)
    else:
        print_line("Erased.")
        if erasure.access_log_mentions:
            print_line(
                "The case's id remains in the access log, where release 0.2.0 wrote it into the "
                "hash chain. Every output masks it."
            )
    require_pages_cleared(service.ledger.database, erasure.old_pages_cleared)
