"""The page About this model, and the outcome rate on the assessment page."""

import asyncio
from contextlib import suppress

from starlette.responses import Response

from finalsay.auth.roles import Action
from finalsay.console.context import PROGRAM_PATH, PageContext, build_route
from finalsay.errors import Forbidden, StoreUnavailable
from finalsay.schemas.assessments import Assessment
from finalsay.schemas.model_guide import ModelGuideQuery, ScoreBand

OUTCOME_RATE_TIMEOUT_SECONDS = 5


async def show_model_guide(context: PageContext) -> Response:
    """Render the guide, or say that it is not part of this reader's display."""
    caller, guide = context.authorize(Action.READ_ASSESSMENTS), None
    with suppress(Forbidden):
        guide = await context.server.model_guides.fetch_guide(
            caller, context.program_name, ModelGuideQuery(counselor=None, office=None)
        )
    return context.render_page("model_guide", guide=guide)


async def fetch_similar_cases(context: PageContext, assessment: Assessment) -> ScoreBand | None:
    """Return the outcome rate to show, or None. A busy audit worker must not block a decision."""
    with suppress(TimeoutError, StoreUnavailable):
        async with asyncio.timeout(OUTCOME_RATE_TIMEOUT_SECONDS):
            guides = context.server.model_guides
            return (await guides.fetch_outcome_rate(context.program_name, assessment)).similar_cases
    return None


ROUTES = [
    build_route("GET", f"{PROGRAM_PATH}/model-guide", show_model_guide, Action.READ_ASSESSMENTS)
]
