"""The request context of a console page, and deny-by-default route construction."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from finalsay.auth.rate_limits import RateLimitExceeded
from finalsay.auth.roles import Action, Caller, Identity
from finalsay.cases.context import DecisionContext, UseCase
from finalsay.cases.idempotency import IdempotencyKey
from finalsay.console import drafts, languages, sessions
from finalsay.console.rendering import render_template
from finalsay.errors import CaseChanged, NotAuthenticated, TooLarge
from finalsay.i18n import N_
from finalsay.i18n.catalogs import load_translator
from finalsay.i18n.translation import SOURCE_TRANSLATOR, Translator, use_translator
from finalsay.ledger.store import Write
from finalsay.program.formatting import use_labels
from finalsay.registry.state import ProgramState
from finalsay.workers.audit_worker import current_request
from finalsay.workers.server import Server

PROGRAM_PATH = "/programs/{program}"
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
}
# A program has at most 2,000 features and 50 groups.
_MAX_FORM_FIELDS = 2100
_MAX_FORM_BYTES = 1_000_000
_ENGLISH_ONLY_ACTIONS = (Action.AUDIT, Action.ACKNOWLEDGE)


@dataclass
class PageContext:
    """The session, program and submitted form of one console request."""

    request: Request
    identity: Identity | None = None
    state: ProgramState | None = None
    session_id: str = ""
    """The session's `jti` claim, which is not a secret."""
    csrf_token: str = ""
    form: dict[str, str] = field(default_factory=dict)
    """The submitted fields, or the fields restored from a rejected form's draft."""
    field_errors: dict[str, str] = field(default_factory=dict)
    """Error messages by field name. The empty name is for the whole form."""
    draft_id: str | None = None
    """The id of the draft that `form` was restored from."""
    status: int = 200
    canonical_url: str | None = None
    """For a page rendered in response to a POST, the URL at which a GET returns it."""
    translator: Translator = SOURCE_TRANSLATOR
    offered_languages: list[str] = field(default_factory=list)
    """Empty until the request's language is chosen."""

    @property
    def server(self) -> Server:
        server: Server = self.request.app.state.server
        return server

    @property
    def decisions(self) -> DecisionContext:
        return self.server.service.decisions

    @property
    def program_name(self) -> str:
        return str(self.request.path_params["program"])

    @property
    def query(self) -> dict[str, str]:
        """The query parameters, without the draft id and those that are blank."""
        parameters = self.request.query_params.items()
        return {name: value for name, value in parameters if value and name != drafts.ID_PARAMETER}

    @property
    def demo_keys(self) -> Mapping[str, str]:
        """Key ids by role. Empty outside the demo."""
        keys: Mapping[str, str] = self.request.app.state.demo_keys
        return keys

    def authorize(self, action: Action) -> Caller:
        """Return the caller authorized for `action` on the URL's program, or raise Forbidden."""
        assert self.identity
        return self.identity.authorize(action, self.request.path_params.get("program"))

    def can_perform(self, action: Action) -> bool:
        return self.identity is not None and self.identity.can_perform(action)

    def build_url(self, path: str = "/", /, **parameters: Any) -> str:
        """Return the URL of a console `path`. Parameters that are None are omitted."""
        query = urlencode({name: value for name, value in parameters.items() if value is not None})
        return f"{self.request.scope['root_path']}{path}{'?' if query else ''}{query}"

    def build_program_url(self, path: str, /, **parameters: Any) -> str:
        """Return the URL of `path` within the current program."""
        return self.build_url(f"/programs/{self.program_name}{path}", **parameters)

    def build_idempotency_key(self, body: BaseModel, case_id: str = "") -> IdempotencyKey:
        """Return the form's idempotency key.

        Pass `case_id` if neither the path nor `body` has it.
        """
        caller, scope = self.authorize(Action.DESCRIBE), self.request.scope["path"] + case_id
        return IdempotencyKey.from_request(self.form.get("once"), caller, scope, body)

    async def run_query[**P, T](
        self, action: Action, use_case: UseCase[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a blocking `use_case` in a thread, for the caller authorized for `action`."""
        return await asyncio.to_thread(
            use_case, self.decisions, self.authorize(action), self.program_name, *args, **kwargs
        )

    async def commit[**P, T](
        self, action: Action, use_case: UseCase[P, Write[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Commit the write that `use_case` builds for the caller authorized for `action`."""
        write = use_case(self.decisions, self.authorize(action), self.program_name, *args, **kwargs)
        return await self.server.commits.write(write)

    def render_page(self, template: str, status: int | None = None, **values: Any) -> Response:
        """Render `template` as a response with the console's security headers."""
        # Each rendering gets its own idempotency key, so a double submission writes once.
        values = {
            "idempotency_key": secrets.token_urlsafe(16),
            "field_errors": self.field_errors,
        } | values
        return HTMLResponse(
            render_template(
                template, self.state.program.zone if self.state else UTC, context=self, **values
            ),
            status or self.status,
            SECURITY_HEADERS,
        )

    async def reject_form(
        self, handler: PageHandler, url: str, field_errors: dict[str, str], status: int
    ) -> Response:
        """Show a rejected form again with its values and `field_errors`.

        A browser is redirected to `url` with a draft cookie, so that Back works. For other clients,
        or a draft too large for a cookie, `handler` renders the page directly.
        """
        self.field_errors, self.status, self.canonical_url = field_errors, status, url
        if status == CaseChanged.status:
            # The page that reports a conflict shows the new state, so its form carries that.
            self.form.pop("if_revision", None)
        path = urlsplit(url).path
        draft = drafts.FormDraft(
            {name: value for name, value in self.form.items() if value}, field_errors, status
        )
        cookie = drafts.encode_draft(
            self.decisions.secrets.sign_in, f"{self.session_id}{path}", draft
        )
        accepts_html = "text/html" in self.request.headers.get("accept", "")
        if not accepts_html or len(cookie) > drafts.MAX_COOKIE_LENGTH:
            return await handler(self)
        separator = "&" if "?" in url else "?"
        response = redirect_to(
            f"{url}{separator}{drafts.ID_PARAMETER}={drafts.get_draft_id(cookie)}"
        )
        response.set_cookie(
            drafts.COOKIE_NAME,
            cookie,
            max_age=drafts.MAX_AGE_SECONDS,
            path=self.build_url(""),
            secure=sessions.is_https(self.request),
            httponly=True,
        )
        return response

    def restore_draft(self) -> None:
        """Restore the rejected form that the URL names, if the draft cookie still holds it."""
        if cookie := self._find_draft_cookie(self.request.query_params):
            scope = f"{self.session_id}{self.request.scope['path']}"
            if draft := drafts.decode_draft(self.decisions.secrets.sign_in, scope, cookie):
                self.form, self.field_errors, self.status = draft
                self.draft_id = drafts.get_draft_id(cookie)

    def delete_accepted_draft(self, response: Response) -> None:
        """Delete the draft cookie if the submitted form came from it and was not rejected again."""
        if not self.field_errors and self._find_draft_cookie(self.form):
            response.delete_cookie(drafts.COOKIE_NAME, self.build_url(""))

    def _find_draft_cookie(self, parameters: Mapping[str, str]) -> str | None:
        """Return the draft cookie if `parameters` has its id."""
        cookie = self.request.cookies.get(drafts.COOKIE_NAME)
        is_named = cookie and drafts.get_draft_id(cookie) == parameters.get(drafts.ID_PARAMETER)
        return cookie if is_named else None

    async def select_language(self) -> None:
        """Set `translator` to the user's language, among those that the program offers."""
        service, program = self.server.service, self.state.program if self.state else None
        self.offered_languages = await asyncio.to_thread(
            languages.list_offered_languages, service, program
        )
        language = languages.choose_language(self.request, self.offered_languages)
        self.translator = load_translator(language, service.settings.catalog_directory)

    def build_language_url(self, language: str) -> str:
        """Return the URL that selects `language` and then returns to this page."""
        url = urlsplit(self.canonical_url or str(self.request.url))
        return_path = f"{url.path.removeprefix(self.build_url(''))}?{url.query}".rstrip("?")
        return self.build_url(f"/language/{language}", then=return_path)

    async def load_session(self) -> None:
        """Authenticate the session cookie and count the request, or raise NotAuthenticated."""
        cookie = self.request.cookies.get(sessions.COOKIE_NAME)
        if not cookie:
            raise NotAuthenticated(N_("Sign in to go on."))
        secret = self.decisions.secrets.sign_in
        claims = sessions.verify_token(secret, "session", cookie)
        self.identity = await asyncio.to_thread(
            sessions.resolve_identity, claims, self.server.service
        )
        self.session_id = claims["jti"]
        self.csrf_token = sessions.derive_csrf_token(secret, self.session_id)
        self.server.authenticator.enforce_request_limit(self.identity)

    async def read_form(self) -> None:
        """Read the URL-encoded body into `form`, after checking its origin and size."""
        sessions.require_same_origin(self.request)
        body, field_count = bytearray(), 0
        async for chunk in self.request.stream():
            body += chunk
            field_count += chunk.count(b"&")
            if len(body) > _MAX_FORM_BYTES or field_count > _MAX_FORM_FIELDS:
                raise TooLarge(N_("Nothing was recorded. Go back, shorten it, and send it again."))
        self.form = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


type PageHandler = Callable[[PageContext], Awaitable[Response]]


def get_page_context(request: Request) -> PageContext:
    """Return the request's context, creating it on first use."""
    context: PageContext = request.scope.setdefault("finalsay.page_context", PageContext(request))
    return context


def redirect_to(url: str) -> Response:
    return RedirectResponse(url, 303, SECURITY_HEADERS)


def add_retry_after(response: Response, error: Exception) -> Response:
    """Return `response`, with a Retry-After header if `error` is a rate limit error."""
    if isinstance(error, RateLimitExceeded):
        response.headers["Retry-After"] = str(error.retry_after)
    return response


def build_route(method: str, path: str, handler: PageHandler, action: Action | None) -> Route:
    """Return a route that requires a session with `action`, and a CSRF token for a POST.

    If `action` is None, the route is public.
    """

    async def handle_request(request: Request) -> Response:
        context = get_page_context(request)
        current_request.set(request)
        if action:
            await context.load_session()
            if "program" in request.path_params:
                context.authorize(Action.DESCRIBE)
                context.state = await asyncio.to_thread(
                    context.decisions.registry.load_state, context.program_name
                )
            context.authorize(action)
        if action in _ENGLISH_ONLY_ACTIONS:
            context.offered_languages = [context.translator.language]
        else:
            await context.select_language()
        program = context.state.program if context.state else None
        with use_translator(context.translator), use_labels(program):
            return await call_handler(context)

    async def call_handler(context: PageContext) -> Response:
        if method != "POST":
            context.restore_draft()
            return await handler(context)
        await context.read_form()
        if action:
            sessions.require_csrf_token(context.csrf_token, context.form.get("token", ""))
        response = await handler(context)
        context.delete_accepted_draft(response)
        return response

    return Route(path, handle_request, methods=[method], name=handler.__name__)
