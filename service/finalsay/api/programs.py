"""Routes that describe programs and suspend their models."""

import asyncio

from finalsay.api.routing import InjectedContext, allow, create_guarded_router
from finalsay.auth.roles import Action
from finalsay.cases.programs import describe_program, describe_visible_programs
from finalsay.registry.models import set_suspended
from finalsay.schemas.programs import ProgramInfo, ProgramList, SuspensionRequest

router = create_guarded_router("Programs", prefix="/v1/programs")


@router.get("")
@allow(Action.DESCRIBE)
async def list_programs(context: InjectedContext) -> ProgramList:
    """Those that the key may see."""
    items = await asyncio.to_thread(
        describe_visible_programs, context.service.registry, context.identity
    )
    return ProgramList(items=items)


@router.get("/{program}")
@allow(Action.DESCRIBE)
async def get_program(context: InjectedContext) -> ProgramInfo:
    """Enough to draw a form."""
    return describe_program(context.service.registry.get_cached_state(context.program))


@router.put("/{program}/suspension")
@allow(Action.ADMINISTER)
async def set_suspension(context: InjectedContext, body: SuspensionRequest) -> ProgramInfo:
    """The stop switch. While the model is suspended, counselors decide without advice."""
    registry = context.service.registry
    await asyncio.to_thread(
        set_suspended,
        registry,
        context.program,
        body.suspended,
        actor=context.caller.name,
        reason=body.reason,
    )
    return describe_program(registry.get_cached_state(context.program))
