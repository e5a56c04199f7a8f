"""Console downloads of the audit report and the audit rows."""

from starlette.responses import Response

from finalsay.audits.core.queries import parse_query
from finalsay.auth.roles import Action
from finalsay.console.context import PROGRAM_PATH, PageContext, build_route
from finalsay.schemas.audits.common import Filters
from finalsay.schemas.rows import RowsQuery
from finalsay.workers.downloads import build_report_response, build_rows_response


async def download_rows(context: PageContext) -> Response:
    query, actor = parse_query(RowsQuery, context.query), context.authorize(Action.AUDIT).name
    table_format = query.format or "csv"
    return await build_rows_response(
        context.server, actor, context.program_name, query, table_format
    )


async def download_report(context: PageContext) -> Response:
    filters, actor = parse_query(Filters, context.query), context.authorize(Action.AUDIT).name
    return await build_report_response(context.server, actor, context.program_name, filters)


ROUTES = [
    build_route("GET", f"{PROGRAM_PATH}/rows", download_rows, Action.AUDIT),
    build_route("GET", f"{PROGRAM_PATH}/report", download_report, Action.AUDIT),
]
