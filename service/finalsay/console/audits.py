"""The audit pages. Their figures are computed in the worker processes."""

import asyncio
import re

from starlette.responses import Response

from finalsay.audits.catalog import AUDITS, find_audit
from finalsay.audits.core.queries import parse_query
from finalsay.auth.roles import Action
from finalsay.console import downloads
from finalsay.console.context import PROGRAM_PATH, SECURITY_HEADERS, PageContext, build_route
from finalsay.errors import NotFound
from finalsay.monitoring.alert_access import log_counselor_alert_access
from finalsay.reporting.audit_pages import build_audit_page, build_overview_page, export_figure_csv
from finalsay.reporting.view_models import remove_position
from finalsay.schemas.audits.common import AuditQuery
from finalsay.workers.audit_access import log_audit_access
from finalsay.workers.audit_worker import AuditWorker

_AUDIT_PATH = f"{PROGRAM_PATH}/audits/{{audit}}"


async def show_overview(context: PageContext) -> Response:
    """Render the quick audits. The browser fetches slow findings and charts afterwards."""
    quick_audits = [name for name, audit in AUDITS.items() if audit.cost == "quick"]
    worker = context.server.audit_worker
    page = await worker.run_job(
        build_overview_page, context.program_name, quick_audits, context.query
    )
    if not page.field_errors:
        await _log_access(context, None)
        actor = context.authorize(Action.AUDIT).name
        alerts = [item.alert for item in page.alerts]
        await asyncio.to_thread(
            log_counselor_alert_access, context.server.service, context.program_name, actor, alerts
        )
    return context.render_page(
        "overview", 422 if page.field_errors else None, page=page, field_errors=page.field_errors
    )


async def show_audit(context: PageContext) -> Response:
    """Render one audit with its filters, charts and tables."""
    name, worker = _resolve_audit(context)
    page = await worker.run_job(build_audit_page, context.program_name, name, context.query)
    if not page.field_errors:
        await _log_access(context, name)
    status = 422 if page.field_errors else 200
    return context.render_page(
        "audit", status, name=name, page=page, field_errors=page.field_errors
    )


async def show_finding(context: PageContext) -> Response:
    """Render one slow audit's finding as an HTML fragment for the overview."""
    name, worker = _resolve_audit(context)
    page = await worker.run_job(build_overview_page, context.program_name, [name], context.query)
    if not page.field_errors:
        await _log_access(context, None)
    return context.render_page("fragment", findings=page.findings)


async def show_figure(context: PageContext) -> Response:
    """Render one chart as an HTML fragment for the overview."""
    name, worker = _resolve_audit(context)
    key = context.request.path_params["key"]
    page = await worker.run_job(build_audit_page, context.program_name, name, context.query, key)
    if not any(page_finding.figures for page_finding in page.findings):
        raise NotFound("This audit has no such chart for these filters.")
    await _log_access(context, name)
    return context.render_page("fragment", findings=page.findings)


async def download_figure_csv(context: PageContext) -> Response:
    """Return one figure's table as a CSV attachment."""
    name, worker = _resolve_audit(context)
    key = context.request.path_params["key"]
    content = await worker.run_job(
        export_figure_csv, context.program_name, name, context.query, key
    )
    await _log_access(context, name)
    # Include the filter values, so that different splits of a table get different file names.
    filter_values = remove_position(context.query).values()
    stem = re.sub(
        r"[^A-Za-z0-9_]+", "-", "-".join([context.program_name, name, key, *filter_values])
    )[:150]
    disposition = {"Content-Disposition": f'attachment; filename="{stem}.csv"'}
    return Response(content, headers=SECURITY_HEADERS | disposition, media_type="text/csv")


async def _log_access(context: PageContext, name: str | None) -> None:
    """Log access to per-counselor figures. `name` is None for findings without figures."""
    query = parse_query(AUDITS[name].query if name else AuditQuery, context.query)
    actor = context.authorize(Action.AUDIT).name
    await asyncio.to_thread(
        log_audit_access, context.server.service, actor, context.program_name, name, query
    )


def _resolve_audit(context: PageContext) -> tuple[str, AuditWorker]:
    """Return the name of the audit in the URL, and the worker that runs it."""
    audit, server = find_audit(context.request.path_params["audit"]), context.server
    return audit.name, server.fit_worker if audit.cost == "fit" else server.audit_worker


ROUTES = [
    *downloads.ROUTES,
    build_route("GET", f"{PROGRAM_PATH}/audits", show_overview, Action.AUDIT),
    build_route("GET", _AUDIT_PATH, show_audit, Action.AUDIT),
    build_route("GET", f"{_AUDIT_PATH}/finding", show_finding, Action.AUDIT),
    build_route("GET", f"{_AUDIT_PATH}/tables/{{key}}.csv", download_figure_csv, Action.AUDIT),
    build_route("GET", f"{_AUDIT_PATH}/figures/{{key}}", show_figure, Action.AUDIT),
]
