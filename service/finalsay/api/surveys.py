"""Routes for the counselor questionnaire and for erasing a counselor's data."""

import asyncio
from typing import Annotated

from fastapi import Path

from finalsay.api.routing import InjectedContext, allow, create_guarded_router
from finalsay.auth.roles import Action
from finalsay.schemas.cases import Erasure
from finalsay.schemas.fields import Id
from finalsay.schemas.surveys import SurveyAnswer, SurveyStatus
from finalsay.staff import erasure, survey

router = create_guarded_router("Questionnaire")
CounselorId = Annotated[Id, Path()]


@router.get("/counselors/{id:path}/survey")
@allow(Action.ANSWER_SURVEY)
async def get_survey(context: InjectedContext, id: CounselorId) -> SurveyStatus:
    """Whether the counselor is due to be offered the four questions."""
    return await context.run_query(survey.get_survey_status, id)


@router.post("/counselors/{id:path}/survey", status_code=201)
@allow(Action.ANSWER_SURVEY)
async def answer_survey(
    context: InjectedContext, id: CounselorId, body: SurveyAnswer
) -> SurveyStatus:
    """Every question is optional. Send `{}` if the counselor skips them all."""
    return await context.commit(survey.record_answer, id, body, context.build_idempotency_key(body))


@router.delete("/counselors/{id:path}")
@allow(Action.ADMINISTER)
async def erase_counselor(context: InjectedContext, id: CounselorId) -> Erasure:
    """Erases the counselor's traits and answers for good. Their decisions stay."""
    return await asyncio.to_thread(
        erasure.erase_counselor,
        context.service.ledger,
        context.program,
        id,
        actor=context.caller.name,
    )
