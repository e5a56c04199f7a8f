"""Routes for what counselors are told about the model."""

from typing import Annotated

from fastapi import Query

from finalsay.api.routing import InjectedContext, allow, create_guarded_router
from finalsay.auth.roles import Action
from finalsay.cases.assessment_reads import read_assessment
from finalsay.schemas.model_guide import ModelGuide, ModelGuideQuery, OutcomeRate

router = create_guarded_router("Models")


@router.get("/model-guide")
@allow(Action.READ_ASSESSMENTS)
async def get_model_guide(
    context: InjectedContext, query: Annotated[ModelGuideQuery, Query()]
) -> ModelGuide:
    """The data of About this model. Refused where the advice or its factors may be hidden."""
    return await context.server.model_guides.fetch_guide(context.caller, context.program, query)


@router.get("/assessments/{id}/outcome-rate")
@allow(Action.READ_ASSESSMENTS)
async def get_outcome_rate(context: InjectedContext, id: str) -> OutcomeRate:
    """How many of 100 past cases with a similar score had the outcome. It counts as a view."""
    assessment = await context.run_query(read_assessment, id)
    return await context.server.model_guides.fetch_outcome_rate(context.program, assessment)
