"""The event feed route."""

import asyncio
from typing import Annotated

from fastapi import Query

from finalsay.api.routing import InjectedContext, allow, create_guarded_router
from finalsay.auth.roles import Action
from finalsay.cases.feed import read_event_page
from finalsay.schemas.events import EventPage, EventQuery

router = create_guarded_router("Events")


@router.get("/events")
@allow(Action.READ_EVENTS)
async def list_events(context: InjectedContext, query: Annotated[EventQuery, Query()]) -> EventPage:
    """Decisions, dissents, appeals, rulings, erasures, model changes and alerts, oldest first.

    An event has ids and a type only. Poll with `after`.
    """
    service = context.service
    return await asyncio.to_thread(
        read_event_page, service.ledger, service.registry, context.caller, context.program, query
    )
