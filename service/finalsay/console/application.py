"""The console as a separate Starlette application, so that its errors render as HTML pages."""

import logging
import sys
from collections.abc import Mapping
from contextlib import suppress

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from finalsay.console import (
    alerts,
    assessments,
    audits,
    case_entry,
    case_lists,
    case_records,
    feedback,
    login,
    model_guide,
    questionnaire,
    sessions,
)
from finalsay.console.context import PageContext, add_retry_after, get_page_context, redirect_to
from finalsay.console.error_messages import INTERNAL_ERROR_MESSAGE, describe_error
from finalsay.errors import FinalsayError, NotAuthenticated, StoreUnavailable
from finalsay.i18n import N_
from finalsay.i18n import gettext as _
from finalsay.i18n.catalogs import validate_catalogs
from finalsay.i18n.translation import use_translator
from finalsay.workers.server import Server

_STATIC_PACKAGES: list[str | tuple[str, str]] = [
    ("finalsay.console", "static"),
    ("finalsay.reporting", "static"),
    ("finalsay.notices", "static"),
]

CONSOLE_PREFIX = "/console"

_log = logging.getLogger(__name__)
_ERROR_TITLES = {
    403: N_("You cannot do that"),
    404: N_("Not found"),
    410: N_("This case was erased"),
    413: N_("The form is too long"),
    429: N_("Too many requests"),
    500: N_("Something went wrong"),
    503: N_("The service is not available"),
}


def build_console_routes(
    server: Server, demo_keys: Mapping[str, str] | None = None
) -> list[BaseRoute]:
    """Return the routes that mount the console.

    `demo_keys` maps roles to key ids. Any signed-in user can switch to them, so pass them only in
    the demo.
    """
    validate_catalogs(server.service.settings.catalog_directory)
    console = Starlette(
        routes=[
            *case_lists.ROUTES,
            *case_entry.ROUTES,
            *assessments.ROUTES,
            *case_records.ROUTES,
            *feedback.ROUTES,
            *model_guide.ROUTES,
            *questionnaire.ROUTES,
            *audits.ROUTES,
            *alerts.ROUTES,
            *login.ROUTES,
            Mount("/static", StaticFiles(packages=_STATIC_PACKAGES)),
        ],
        exception_handlers=dict.fromkeys(
            (FinalsayError, HTTPException, ClientDisconnect, Exception), _show_error_page
        ),
        # Starlette's 413 is plain text, so `PageContext.read_form` enforces the limit instead.
        max_body_size=sys.maxsize,
    )
    console.state.server, console.state.demo_keys = server, demo_keys or {}
    return [
        Route("/", _redirect_to_console),
        Route(CONSOLE_PREFIX, _redirect_to_console),
        Mount(CONSOLE_PREFIX, console),
    ]


def build_demo_link(url: str, secret: bytes, key_id: str) -> str:
    """Return a short-lived sign-in URL, which only a console with `demo_keys` accepts."""
    return f"{url}{CONSOLE_PREFIX}/enter?pass={sessions.issue_for_key(secret, 'link', key_id)}"


async def _redirect_to_console(request: Request) -> Response:
    return redirect_to(f"{request.scope.get('root_path', '')}{CONSOLE_PREFIX}/")


async def _show_error_page(request: Request, error: Exception) -> Response:
    """Render `error` as an HTML page, or redirect to sign-in if it is NotAuthenticated."""
    context = get_page_context(request)
    if not (context.offered_languages or isinstance(error, StoreUnavailable)):
        with suppress(FinalsayError):
            await context.select_language()
    with use_translator(context.translator):
        return await _render_error(context, error)


async def _render_error(context: PageContext, error: Exception) -> Response:
    match error:
        case NotAuthenticated():
            return await login.redirect_to_sign_in(context)
        case StoreUnavailable():
            # The message contains host names and file paths, so it is logged and not shown.
            _log.error("%s", error)
            status, message = error.status, _("Reload this page in a moment. That is always safe.")
        case FinalsayError():
            status, message = error.status, describe_error(error)
        case HTTPException(status_code=404):
            status, message = 404, _("There is no such page.")
        case HTTPException(status_code=405):
            status, message = 405, _("Method Not Allowed.")
        case HTTPException():
            status, message = error.status_code, f"{error.detail.rstrip('.')}."
        case ClientDisconnect():
            status, message = 422, _("The connection closed before the form was complete.")
        case _:
            status, message = 500, _(INTERNAL_ERROR_MESSAGE)
    title = _(_ERROR_TITLES[status]) if status in _ERROR_TITLES else _("That did not work")
    return add_retry_after(
        context.render_page("error", status, title=title, message=message), error
    )
