"""The route for a case's notice."""

import asyncio
from typing import Annotated

from fastapi import Query, Request, Response
from fastapi.responses import HTMLResponse
from starlette.routing import Match
from starlette.types import Scope

from finalsay.api.content_negotiation import negotiate_media_type
from finalsay.api.routing import GuardedRoute, InjectedContext, allow, create_guarded_router
from finalsay.auth.roles import Action
from finalsay.notices.reading import load_notice_translator, read_notice
from finalsay.notices.rendering import build_content_security_policy, render_notice_page
from finalsay.schemas.notices import Notice

_HEADERS = {"Cache-Control": "no-store", "Vary": "Accept"}


class _NoticeRoute(GuardedRoute):
    """Leaves `/cases/A%2Fnotice`, the case whose id is "A/notice", to the route for cases."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if (scope.get("raw_path") or b"").lower().endswith(b"%2fnotice"):
            return Match.NONE, {}
        return super().matches(scope)


router = create_guarded_router("Cases")
router.route_class = _NoticeRoute


@router.get(
    "/cases/{case_id:path}/notice",
    response_model=Notice,
    responses={200: {"content": {"text/html": {"schema": {"type": "string"}}}}},
)
@allow(Action.READ_NOTICE)
async def get_notice(
    context: InjectedContext,
    request: Request,
    case_id: str,
    language: Annotated[
        str | None,
        Query(description="One of the program's languages. The default is its `language`."),
    ] = None,
) -> Response:
    """The notice for the person concerned, as JSON or printable HTML. The reading is logged."""
    state = await asyncio.to_thread(context.service.registry.load_state, context.program)
    directory = context.service.settings.catalog_directory
    translator = load_notice_translator(state.program, language, directory)
    notice = await context.commit(read_notice, case_id, translator)
    if negotiate_media_type(request, ("application/json", "text/html")) == "text/html":
        headers = _HEADERS | {"Content-Security-Policy": build_content_security_policy()}
        return HTMLResponse(render_notice_page(notice), headers=headers)
    return Response(notice.model_dump_json(), headers=_HEADERS, media_type="application/json")
