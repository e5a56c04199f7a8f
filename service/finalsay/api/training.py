"""The training feed route."""

from typing import Annotated

from fastapi import Query, Request, Response

from finalsay.api.content_negotiation import PARQUET_MEDIA_TYPE_ALIASES, negotiate_media_type
from finalsay.api.routing import InjectedContext, allow, create_guarded_router
from finalsay.auth.roles import Action
from finalsay.schemas.training import FeedFormat, TrainingPage, TrainingQuery
from finalsay.workers import retraining

router = create_guarded_router("Learning")

_FORMATS_BY_MEDIA_TYPE: dict[str, FeedFormat] = {
    "application/json": "json",
    "text/csv": "csv",
    "application/vnd.apache.parquet": "parquet",
    **dict.fromkeys(PARQUET_MEDIA_TYPE_ALIASES, "parquet"),
}
_RESPONSE_SPEC = {
    "content": {"text/csv": {}, "application/vnd.apache.parquet": {}},
    "headers": {
        "X-Next-Cursor": {"description": "As `next`.", "schema": {"type": "string"}},
        "X-Has-More": {"description": "As `has_more`.", "schema": {"type": "boolean"}},
    },
}


@router.get("/training-data", response_model=TrainingPage, responses={200: _RESPONSE_SPEC})
@allow(Action.EXPORT)
async def get_training_data(
    context: InjectedContext, request: Request, query: Annotated[TrainingQuery, Query()]
) -> Response:
    """Decisions in force with their outcomes: JSON, or CSV or Parquet by `Accept`.

    Upsert by `row_id`, drop rows that are `deleted`, and poll with `after`. Each export is logged.
    """
    media_type = negotiate_media_type(request, _FORMATS_BY_MEDIA_TYPE)
    page = await context.server.audit_worker.run_job(
        retraining.render_training_page, context.program, query, _FORMATS_BY_MEDIA_TYPE[media_type]
    )
    if page.row_count:
        log_write = retraining.log_export(
            context.program, query, page.row_count, context.caller.name
        )
        await context.server.commits.write(log_write)
    headers = {
        "X-Next-Cursor": page.next_cursor,
        "X-Has-More": str(page.has_more).lower(),
        "Cache-Control": "no-store",
    }
    return Response(page.content, headers=headers, media_type=media_type)
