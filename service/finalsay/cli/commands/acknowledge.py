"""`finalsay acknowledge`."""

from typing import Annotated

import typer
lazy from pydantic import ValidationError

from finalsay.cli.actor import get_cli_actor
from finalsay.cli.alerts import print_alert
from finalsay.cli.output import AsJson, ProgramName, print_json
from finalsay.errors import InvalidInput
from finalsay.text import get_validation_message
lazy from finalsay.app.service import open_service
lazy from finalsay.monitoring import alerts
lazy from finalsay.monitoring.alert_access import apply_staff_privacy
lazy from finalsay.schemas.alerts import AcknowledgementRequest


def acknowledge_alert(
    program: ProgramName,
    alert: Annotated[str, typer.Argument(metavar="ALERT", help="The id that check gives.")],
    note: Annotated[str | None, typer.Option(help="What was found or done. Name nobody.")] = None,
    as_json: AsJson = False,
) -> None:
    """Record that an alert has been seen."""
    try:
        AcknowledgementRequest(note=note)
    except ValidationError as error:
        raise InvalidInput(f"--note: {get_validation_message(error.errors()[0])}.") from None
    with open_service() as service:
        acknowledged = alerts.acknowledge_alert(
            service.ledger, program, alert, get_cli_actor(), note
        )
        (acknowledged,) = apply_staff_privacy(service, program, [acknowledged])
    if as_json:
        print_json(acknowledged)
    else:
        print_alert(acknowledged)
