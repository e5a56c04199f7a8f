"""One typed route for each audit in the catalog."""

from typing import Annotated, NoReturn

from fastapi import Query, Response

from finalsay.api.routing import InjectedContext, allow, create_guarded_router
from finalsay.audits.catalog import AUDITS, Audit, build_unknown_audit_error, run_audit
from finalsay.auth.roles import Action
from finalsay.schemas.audits.common import AuditQuery
from finalsay.schemas.audits.listing import AuditInfo, AuditList
from finalsay.service import Service
from finalsay.workers.audit_access import log_audit_access

router = create_guarded_router("Audits")


@router.get("/audits")
@allow(Action.AUDIT)
async def list_audits(context: InjectedContext) -> AuditList:
    return AuditList(
        items=[
            AuditInfo(
                name=audit.name, description=audit.description, parameters=list(audit.parameters)
            )
            for audit in AUDITS.values()
        ]
    )


def _run_audit_as_json(
    service: Service, actor: str, program: str, name: str, query: AuditQuery
) -> str:
    """Run the audit `name`, log the access and return the report as JSON.

    This runs in a worker process, because serializing a large report would block the event loop.
    """
    dataset = service.datasets.read(program, query.as_of, query.due_by)
    report_json = run_audit(name, dataset, query).model_dump_json()
    log_audit_access(service, actor, program, name, query)
    return report_json


def _add_route(audit: Audit) -> None:
    """Register the GET route of `audit`, with its query and response models."""

    @allow(Action.AUDIT)
    async def endpoint(context: InjectedContext, query: AuditQuery) -> Response:
        worker = (
            context.server.fit_worker if audit.requires_fit(query) else context.server.audit_worker
        )
        report_json = await worker.run_job(
            _run_audit_as_json, context.caller.name, context.program, audit.name, query
        )
        return Response(report_json, media_type="application/json")

    endpoint.__annotations__["query"] = Annotated[audit.query, Query()]
    router.get(
        f"/audits/{audit.name}",
        name=f"audit_{audit.name.replace('-', '_')}",
        description=audit.description,
        response_model=audit.response,
    )(endpoint)


for _audit in AUDITS.values():
    _add_route(_audit)


@router.get("/audits/{name}", include_in_schema=False, response_model=None)
@allow(Action.AUDIT)
async def unknown_audit(context: InjectedContext, name: str) -> NoReturn:
    raise build_unknown_audit_error(name)
