"""Routes for cases, appeals, outcomes and counselor feedback."""

import asyncio
from typing import Annotated

from fastapi import Query

from finalsay import retention
from finalsay.api.routing import MAX_BATCH_BODY_BYTES, InjectedContext, allow, create_guarded_router
from finalsay.auth.roles import Action
from finalsay.cases import appeals, assignments, case_records, outcomes
from finalsay.schemas.assessments import Assessment
from finalsay.schemas.cases import (
    Appeal,
    AppealPage,
    AppealQuery,
    AppealRequest,
    AssignmentRequest,
    Case,
    CaseErasure,
    Feedback,
    FeedbackQuery,
    OutcomesRecorded,
    OutcomesRequest,
    RulingRequest,
)
from finalsay.staff.feedback import build_counselor_feedback

router = create_guarded_router("Cases")


@router.get("/cases/{case_id:path}")
@allow(Action.READ_CASE)
async def get_case(context: InjectedContext, case_id: str) -> Case:
    """The decision in force, and all that is held on the case. The reading is logged."""
    return await context.commit(case_records.read_case, case_id)


@router.delete("/cases/{case_id:path}")
@allow(Action.ADMINISTER)
async def erase_case(context: InjectedContext, case_id: str) -> CaseErasure:
    """Erases the case's personal data for good. Its levels and outcome go on counting."""
    return await asyncio.to_thread(
        retention.erase_case,
        context.service.ledger,
        context.program,
        case_id,
        actor=context.caller.name,
    )


@router.post("/cases/{case_id:path}/assignment", status_code=201)
@allow(Action.ASSIGN)
async def assign(context: InjectedContext, case_id: str, body: AssignmentRequest) -> Assessment:
    """Assigns or hands over an open case. The reply is the counselor's new assessment."""
    return await context.commit(
        assignments.assign_case, case_id, body, context.build_idempotency_key(body)
    )


@router.post("/cases/{case_id:path}/appeal", status_code=201)
@allow(Action.APPEAL)
async def open_appeal(context: InjectedContext, case_id: str, body: AppealRequest) -> Appeal:
    """Opens an appeal against the denial in force."""
    return await context.commit(
        appeals.open_appeal, case_id, body, context.build_idempotency_key(body)
    )


@router.post("/cases/{case_id:path}/appeal/ruling", status_code=201)
@allow(Action.RULE)
async def rule_on_appeal(context: InjectedContext, case_id: str, body: RulingRequest) -> Appeal:
    """From a supervisor who did not make the decision. The ruling is then in force."""
    return await context.commit(
        appeals.rule_on_appeal, case_id, body, context.build_idempotency_key(body)
    )


@router.get("/appeals")
@allow(Action.READ_APPEALS)
async def list_appeals(
    context: InjectedContext, query: Annotated[AppealQuery, Query()]
) -> AppealPage:
    """The appeals that wait for a ruling, oldest first."""
    return await context.run_query(appeals.list_open_appeals, query)


@router.post("/outcomes", max_body_size=MAX_BATCH_BODY_BYTES)
@allow(Action.RECORD_OUTCOMES)
async def record_outcomes(context: InjectedContext, body: OutcomesRequest) -> OutcomesRecorded:
    """Record outcomes atomically. A later value corrects an outcome, and null withdraws it."""
    write = outcomes.record_outcomes(
        context.program,
        body.items,
        actor=context.caller.name,
        idempotency=context.build_idempotency_key(body),
    )
    return await context.server.commits.write(write)


@router.get("/counselors/{id:path}/feedback")
@allow(Action.READ_FEEDBACK)
async def get_feedback(
    context: InjectedContext, id: str, query: Annotated[FeedbackQuery, Query()]
) -> Feedback:
    """A counselor's judgements beside the model's, and the outcomes now due."""
    return await context.server.audit_worker.run_job(
        build_counselor_feedback, context.caller, context.program, id, query
    )
