"""Routes that download the audit rows and the HTML report."""

from typing import Annotated

from fastapi import Query, Request, Response
from fastapi.responses import HTMLResponse

from finalsay.api.content_negotiation import PARQUET_MEDIA_TYPE_ALIASES, negotiate_media_type
from finalsay.api.routing import InjectedContext, allow, create_guarded_router
from finalsay.auth.roles import Action
from finalsay.schemas.audits.common import Filters
from finalsay.schemas.rows import MEDIA_TYPES, RowsQuery, TableFormat
from finalsay.workers.downloads import build_report_response, build_rows_response

router = create_guarded_router("Audits")

_FORMATS_BY_MEDIA_TYPE: dict[str, TableFormat] = {
    **{media_type: name for name, media_type in MEDIA_TYPES.items()},
    **dict.fromkeys(PARQUET_MEDIA_TYPE_ALIASES, "parquet"),
}
_RESPONSE_SPEC = {
    "content": {media_type: {} for media_type in MEDIA_TYPES.values()},
    "headers": {
        "X-Rows": {"description": "How many rows there are.", "schema": {"type": "integer"}},
        "X-As-Of": {"description": "As an audit's `as_of`.", "schema": {"type": "integer"}},
        "X-Due-By": {"description": "As an audit's `due_by`.", "schema": {"type": "string"}},
    },
}


@router.get("/rows", response_class=Response, responses={200: _RESPONSE_SPEC})
@allow(Action.AUDIT)
async def get_rows(
    context: InjectedContext, request: Request, query: Annotated[RowsQuery, Query()]
) -> Response:
    """The rows that audits read, one for each counselor on each case. The export is logged."""
    table_format = (
        query.format
        or _FORMATS_BY_MEDIA_TYPE[negotiate_media_type(request, _FORMATS_BY_MEDIA_TYPE)]
    )
    return await build_rows_response(
        context.server, context.caller.name, context.program, query, table_format
    )


@router.get("/report", response_class=HTMLResponse)
@allow(Action.AUDIT)
async def get_report(context: InjectedContext, query: Annotated[Filters, Query()]) -> Response:
    """Every audit as one HTML file. It can take minutes. The reading is logged."""
    return await build_report_response(context.server, context.caller.name, context.program, query)
