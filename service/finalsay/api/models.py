"""Routes that list, upload, promote and shadow a program's models."""

import asyncio

from fastapi import Request
from pydantic import RootModel
from starlette.datastructures import UploadFile

from finalsay.api.routing import InjectedContext, allow, create_guarded_router
from finalsay.auth.roles import Action
from finalsay.errors import InvalidInput
from finalsay.registry import models
from finalsay.schemas.models import (
    ModelInfo,
    ModelList,
    Promotion,
    PromotionRequest,
    ShadowRequest,
)
from finalsay.scoring.upload.model_file import MAX_MODEL_FILE_BYTES
from finalsay.workers import model_management
from finalsay.workers.retraining import ModelUpload

router = create_guarded_router("Learning")

_FILE_SCHEMA = {"type": "string", "format": "binary"}
_UPLOAD_REQUEST_BODY = {
    "required": True,
    "content": {
        "application/octet-stream": {"schema": _FILE_SCHEMA},
        "multipart/form-data": {
            "schema": {
                "type": "object",
                "properties": {"file": _FILE_SCHEMA, "map": _FILE_SCHEMA, "check": _FILE_SCHEMA},
                "required": ["file"],
            }
        },
    },
}


@router.get("/models")
@allow(Action.READ_MODELS)
async def list_models(context: InjectedContext) -> ModelList:
    """Every version, with its card."""
    state = context.service.registry.get_cached_state(context.program)
    return ModelList(items=await asyncio.to_thread(models.describe_models, state))


@router.post(
    "/models",
    status_code=201,
    max_body_size=MAX_MODEL_FILE_BYTES,
    openapi_extra={"requestBody": _UPLOAD_REQUEST_BODY},
)
@allow(Action.UPLOAD_MODEL)
async def upload_model(context: InjectedContext, request: Request) -> ModelInfo:
    """An XGBoost or LightGBM file, a scorecard, or a `finalsay.sklearn.export`; up to 100 MB.

    `check` is a CSV, Parquet or xlsx table of cases with your own `probability`. Its rows are not
    kept. The model stays a candidate until it is promoted.
    """
    upload = await _read_upload(request)
    digests = await asyncio.to_thread(upload.compute_digests)
    idempotency_key = context.build_idempotency_key(RootModel(digests))
    return await model_management.upload_model(
        context.server, context.caller.name, context.program, upload, idempotency_key
    )


@router.put("/models/active")
@allow(Action.ADMINISTER)
async def promote_model(context: InjectedContext, body: PromotionRequest) -> Promotion:
    """Promotes a candidate, or rolls back to a model that was once active.

    A candidate that the guard objects to needs `force` and a `reason`. A rollback never does.
    """
    return await model_management.promote_model(
        context.server, context.caller.name, context.program, body
    )


@router.put("/models/shadow")
@allow(Action.ADMINISTER)
async def shadow_model(context: InjectedContext, body: ShadowRequest) -> ModelList:
    """The drift audit scores a shadow model beside the active one. Counselors never see it."""
    await asyncio.to_thread(
        models.set_shadow,
        context.service.registry,
        context.program,
        body.version,
        actor=context.caller.name,
    )
    return await list_models(context)


async def _read_upload(request: Request) -> ModelUpload:
    """Read a model upload from a raw body or from the parts of a multipart form."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return ModelUpload(await request.body())
    async with request.form(max_files=3) as form:
        files = {name: part for name, part in form.items() if isinstance(part, UploadFile)}
        if len(files) < len(form) or set(files) - {"map", "check"} != {"file"}:
            raise InvalidInput(
                "Send the model as a file part named `file`, any map as one named `map`, and any "
                "check rows as one named `check`.",
                "file",
            )
        parts = {name: await part.read() for name, part in files.items()}
        return ModelUpload(parts["file"], parts.get("map"), parts.get("check"))
