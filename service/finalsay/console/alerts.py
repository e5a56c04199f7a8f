"""The form that acknowledges an alert on the audit overview."""

import asyncio

from pydantic import ValidationError
from starlette.responses import Response

from finalsay.auth.roles import Action
from finalsay.console.audits import show_overview
from finalsay.console.context import PROGRAM_PATH, PageContext, build_route, redirect_to
from finalsay.monitoring import alerts
from finalsay.reporting.view_models import remove_position
from finalsay.schemas.alerts import AcknowledgementRequest
from finalsay.schemas.fields import MAX_NOTE_LENGTH


async def acknowledge_alert(context: PageContext) -> Response:
    """Record the acknowledgement, and redirect to the alert on the overview, keeping filters."""
    alert_id = context.request.path_params["id"]
    # An overview at an earlier position would still show the alert as open.
    overview_url = context.build_program_url("/audits", **remove_position(context.query))
    try:
        note = AcknowledgementRequest(note=context.form.get("note")).note
    except ValidationError:
        message = f"The note must be plain text of at most {MAX_NOTE_LENGTH:,} characters."
        return await context.reject_form(show_overview, overview_url, {"note": message}, 422)
    ledger, actor = context.server.service.ledger, context.authorize(Action.ACKNOWLEDGE).name
    await asyncio.to_thread(
        alerts.acknowledge_alert, ledger, context.program_name, alert_id, actor, note
    )
    return redirect_to(f"{overview_url}#alert-{alert_id}")


ROUTES = [
    build_route(
        "POST",
        f"{PROGRAM_PATH}/alerts/{{id}}/acknowledgement",
        acknowledge_alert,
        Action.ACKNOWLEDGE,
    )
]
