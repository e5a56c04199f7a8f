"""Liveness and readiness probes. They are unauthenticated and expose no program data."""

import asyncio
from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel

from finalsay.api.problems import PROBLEM_RESPONSES
from finalsay.errors import StoreUnavailable
from finalsay.ledger.entry import SERVICE_CHAIN

_READINESS_TIMEOUT_SECONDS = 5

router = APIRouter(prefix="/health", tags=["Health"], responses=PROBLEM_RESPONSES)


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/live")
async def live() -> Health:
    return Health()


@router.get("/ready")
async def ready(request: Request) -> Health:
    """503 while the database cannot be reached, is read-only, or has a stalled commit."""
    ledger = request.app.state.server.service.ledger
    try:
        async with asyncio.timeout(_READINESS_TIMEOUT_SECONDS):
            await asyncio.to_thread(ledger.database.require_writable)
            await asyncio.to_thread(ledger.read_head, SERVICE_CHAIN)
    except TimeoutError:
        raise StoreUnavailable(
            f"The database did not answer the probe in {_READINESS_TIMEOUT_SECONDS} seconds."
        ) from None
    return Health()
