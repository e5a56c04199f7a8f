"""Routes that list and acknowledge monitor alerts."""

import asyncio
from typing import Annotated

from fastapi import Query

from finalsay.api.routing import InjectedContext, allow, create_guarded_router
from finalsay.auth.roles import Action
from finalsay.monitoring import alerts
from finalsay.monitoring.alert_access import apply_staff_privacy, log_counselor_alert_access
from finalsay.schemas.alerts import AcknowledgementRequest, Alert, AlertList, AlertQuery

router = create_guarded_router("Alerts")


@router.get("/alerts")
@allow(Action.READ_ALERTS)
async def list_alerts(context: InjectedContext, query: Annotated[AlertQuery, Query()]) -> AlertList:
    """What the monitors have raised."""
    all_alerts = await asyncio.to_thread(
        alerts.load_alerts, context.service.ledger, context.program
    )
    matching_alerts = [alert for alert in all_alerts if query.status in (None, alert.status)]
    return AlertList(items=await asyncio.to_thread(_disclose_alerts, context, matching_alerts))


@router.post("/alerts/{id}/acknowledgement")
@allow(Action.ACKNOWLEDGE)
async def acknowledge_alert(
    context: InjectedContext, id: str, body: AcknowledgementRequest
) -> Alert:
    """Records that someone has seen the alert. A later call can add a note."""
    alert = await asyncio.to_thread(
        alerts.acknowledge_alert,
        context.service.ledger,
        context.program,
        id,
        context.caller.name,
        body.note,
    )
    return (await asyncio.to_thread(_disclose_alerts, context, [alert]))[0]


def _disclose_alerts(context: InjectedContext, items: list[Alert]) -> list[Alert]:
    """Log the access and return `items` with staff privacy applied."""
    log_counselor_alert_access(context.service, context.program, context.caller.name, items)
    return apply_staff_privacy(context.service, context.program, items)
