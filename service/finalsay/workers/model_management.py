"""Upload and promote models in a server: compute in the fit worker, then write in this process."""

import asyncio

from finalsay.cases.idempotency import IdempotencyKey
from finalsay.registry import models
from finalsay.schemas.models import ModelInfo, Promotion, PromotionRequest
from finalsay.workers import retraining
from finalsay.workers.server import Server


async def upload_model(
    server: Server,
    actor: str,
    program: str,
    upload: retraining.ModelUpload,
    idempotency_key: IdempotencyKey,
) -> ModelInfo:
    """Validate `upload` and register it as a candidate. A replay skips the validation."""
    replayed = await asyncio.to_thread(
        retraining.find_replayed_upload, server.service, program, idempotency_key
    )
    if replayed:
        return replayed
    candidate = await server.fit_worker.run_job(
        retraining.build_uploaded_candidate, program, upload
    )
    return await asyncio.to_thread(
        retraining.register_upload, server.service, program, candidate, actor, idempotency_key
    )


async def promote_model(
    server: Server, actor: str, program: str, request: PromotionRequest
) -> Promotion:
    """Make `request.version` the active model, after comparing it if the guard requires that."""
    registry = server.service.registry
    state = await asyncio.to_thread(registry.load_state, program)
    comparison = None
    # A rollback needs no comparison, so it never queues behind a long fit.
    if models.needs_comparison(state, request.version):
        comparison = await server.fit_worker.run_job(
            retraining.compare_with_active_model, program, request.version
        )
    return await asyncio.to_thread(
        models.promote_model,
        registry,
        program,
        request.version,
        actor=actor,
        force=request.force,
        reason=request.reason,
        comparison=comparison,
    )
