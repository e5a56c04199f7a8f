"""Routes that create, read, decide and withdraw assessments."""

from typing import Annotated, Any

from fastapi import Query
from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from finalsay.api.fast_path import fast_path
from finalsay.api.problems import convert_validation_errors
from finalsay.api.routing import MAX_BATCH_BODY_BYTES, InjectedContext, allow, create_guarded_router
from finalsay.auth.roles import Action
from finalsay.cases import (
    approvals,
    assessment_reads,
    assessments,
    assignments,
    decisions,
    initial_judgements,
    work_queue,
)
from finalsay.cases.idempotency import NO_KEY
from finalsay.schemas import assessments as schemas
from finalsay.schemas.assessments import (
    ApprovalRequest,
    Assessment,
    AssessmentPage,
    AssessmentQuery,
    AssessmentRequest,
    Batch,
    DecisionRequest,
    InitialRequest,
    WithdrawalRequest,
)
from finalsay.schemas.fields import MAX_BATCH_SIZE
from finalsay.schemas.work_queue import QueuePage, QueueQuery

router = create_guarded_router("Deciding")


def _capture_validation_error(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Return the validated batch item, or the InvalidInput that describes its errors."""
    try:
        return validate(value)
    except ValidationError as error:
        return convert_validation_errors(error.errors(include_url=False, include_input=False))


class BatchRequest(schemas.BatchRequest):
    # A malformed item is replaced by its error, so that the other items are validated too.
    items: list[Annotated[AssessmentRequest, WrapValidator(_capture_validation_error)]] = Field(
        min_length=1, max_length=MAX_BATCH_SIZE
    )


@router.post("/assessments", status_code=201)
@fast_path
@allow(Action.ASSESS)
async def assess(context: InjectedContext, body: AssessmentRequest) -> Assessment:
    """Scores a case, with or without a counselor. The reply comes once it is on record."""
    return await context.commit(assessments.assess_case, body, context.build_idempotency_key(body))


@router.post("/assessments/{id}/decision", status_code=201)
@fast_path
@allow(Action.DECIDE)
async def decide(context: InjectedContext, id: str, body: DecisionRequest) -> Assessment:
    """An override that the policy refuses is a 409, and is logged as dissent."""
    return await context.commit(
        decisions.decide_case, id, body, context.build_idempotency_key(body)
    )


@router.post("/assessments/{id}/initial")
@allow(Action.ASSESS)
async def judge_first(context: InjectedContext, id: str, body: InitialRequest) -> Assessment:
    """Logs the judgement made before advice, and gives the advice."""
    return await context.commit(
        initial_judgements.record_initial_judgement, id, body, context.build_idempotency_key(body)
    )


@router.post("/assessments/{id}/approval", status_code=201)
@allow(Action.REVIEW_DISSENTS)
async def resolve_approval(context: InjectedContext, id: str, body: ApprovalRequest) -> Assessment:
    """Approves or refuses the override in `pending_approval`. Either one decides the case."""
    return await context.commit(
        approvals.resolve_approval, id, body, context.build_idempotency_key(body)
    )


@router.post("/assessments/{id}/withdrawal")
@allow(Action.WITHDRAW)
async def withdraw(context: InjectedContext, id: str, body: WithdrawalRequest) -> Assessment:
    """Closes an assessment without a decision. A protected case stays protected."""
    return await context.commit(
        assignments.withdraw_assessment, id, body, context.build_idempotency_key(body)
    )


@router.post("/assessments/batch", status_code=201, max_body_size=MAX_BATCH_BODY_BYTES)
@allow(Action.ASSESS_BATCH)
async def assess_batch(context: InjectedContext, body: BatchRequest) -> Batch:
    """Assess cases atomically. The reply has no advice: it counts as shown when first fetched."""
    all_items_valid = all(isinstance(item, AssessmentRequest) for item in body.items)
    idempotency_key = context.build_idempotency_key(body) if all_items_valid else NO_KEY
    write = await context.run_query(assessments.assess_batch, body, idempotency_key)
    return await context.server.commits.write(write)


@router.get("/assessments/{id}")
@allow(Action.READ_ASSESSMENTS)
async def get_assessment(context: InjectedContext, id: str) -> Assessment:
    return await context.run_query(assessment_reads.read_assessment, id)


@router.get("/assessments")
@allow(Action.READ_ASSESSMENTS)
async def list_assessments(
    context: InjectedContext, query: Annotated[AssessmentQuery, Query()]
) -> AssessmentPage:
    """Oldest first, unless `order` says otherwise."""
    return await context.run_query(assessment_reads.list_assessments, query)


@router.get("/queue")
@allow(Action.DECIDE)
async def list_work_queue(
    context: InjectedContext, query: Annotated[QueueQuery, Query()]
) -> QueuePage:
    """The open assessments with their age, oldest first. No advice counts as shown."""
    return await context.run_query(work_queue.list_work_queue, query)
