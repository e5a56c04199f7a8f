"""Sign-in and sign-out, the program list, and the demo's role switching."""

import asyncio
import re
import time

from starlette.responses import Response

from finalsay.auth.keys import KEY_PREFIX
from finalsay.auth.roles import Action
from finalsay.auth.session_revocation import revoke_session
from finalsay.auth.tokens import TokenVerifier
from finalsay.cases.programs import describe_visible_programs
from finalsay.console import drafts, languages, sessions
from finalsay.console.context import (
    PROGRAM_PATH,
    PageContext,
    add_retry_after,
    build_route,
    redirect_to,
)
from finalsay.console.error_messages import describe_error
from finalsay.errors import Forbidden, NotAuthenticated, NotFound, RateLimited
from finalsay.i18n import N_
from finalsay.i18n import gettext as _
from finalsay.i18n.catalogs import negotiate_language
from finalsay.settings import Settings
lazy from finalsay.auth import code_flow

# The landing page for each permitted action, in order of precedence.
_LANDING_PAGES = {
    Action.AUDIT: "/audits",
    Action.REVIEW_DISSENTS: "/dissents",
    Action.DECIDE: "/open",
}
# Each pending sign-on has its own cookie, named for its `state`, so that tabs do not interfere.
_SIGN_ON_COOKIE_PREFIX = "finalsay_sign_on_"
# Together, the cookies must fit in a proxy's header buffer, which is usually 8 kB.
_MAX_PENDING_SIGN_ONS = 5
_SIGN_ON_DENIED = N_("The sign-on provider did not sign you in.")
_OTHER_SIGN_ON = N_("This answer is from another sign-in.")
_LOCAL_PATH_PATTERN = re.compile(r"(/[\w.~-]+)+(\?[!-~]*)?", re.ASCII)


async def show_sign_in_form(context: PageContext) -> Response:
    return_path = context.form.get("then") or context.query.get("then", "")
    return context.render_page(
        "sign_in", return_path=return_path, session_end_reason=await _explain_session_end(context)
    )


async def redirect_to_sign_in(context: PageContext) -> Response:
    """Redirect to sign-in, which then returns to the requested page or the form's page."""
    request = context.request
    if request.method != "POST":
        query = request.scope["query_string"].decode("latin-1")
        return_path = _build_return_path(context, request.scope["path"], query)
        return redirect_to(context.build_url("/sign-in", then=return_path or None))
    if request.scope["path"] == context.build_url("/sign-out"):
        return redirect_to(context.build_url("/sign-in"))
    referrer = re.sub(r"^\w+://[^/]*", "", request.headers.get("referer", "/"))
    path, _separator, query = referrer.partition("?")
    return_path = _build_return_path(context, path, query)
    message = _("Your form was not recorded. Sign in, and fill it in again.")
    return await _reject_sign_in(context, return_path, {"": message}, NotAuthenticated.status)


async def sign_in(context: PageContext) -> Response:
    """Start a session with the submitted API key or access token."""
    return_path = context.form.get("then", "")
    try:
        if not (key := context.form.get("key", "").strip()):
            raise NotAuthenticated(N_("Enter your key."))
        client = context.request.client
        identity = await context.server.authenticator.authenticate(
            key, client.host if client else ""
        )
    except (NotAuthenticated, RateLimited) as error:
        response = await _reject_sign_in(
            context, return_path, {"key": describe_error(error)}, error.status
        )
        return add_retry_after(response, error)
    if key.startswith(KEY_PREFIX):
        return _start_key_session(context, identity.id, return_path)
    return _start_session(
        context,
        sessions.issue_for_access_token(context.decisions.secrets.sign_in, identity, key),
        return_path,
    )


async def start_sign_on(context: PageContext) -> Response:
    """Redirect the browser to the OIDC provider, storing the authorization state in a cookie."""
    authorization_url, authorization = await code_flow.start_authorization(
        *_get_sign_on_config(context)
    )
    cookie_claims = authorization._asdict() | {"then": context.query.get("then", "")}
    response = redirect_to(authorization_url)
    cookie = sessions.issue_for_sign_on(context.decisions.secrets.sign_in, cookie_claims)
    _set_cookie(context, response, _build_sign_on_cookie_name(authorization.state), cookie)
    # Browsers send the oldest cookie first.
    pending_names = [
        name for name in context.request.cookies if name.startswith(_SIGN_ON_COOKIE_PREFIX)
    ]
    for name in pending_names[: 1 - _MAX_PENDING_SIGN_ONS]:
        response.delete_cookie(name, context.build_url(""))
    return response


async def complete_sign_on(context: PageContext) -> Response:
    """Handle the OIDC callback: check `state`, exchange `code` and start a session."""
    config, secret, return_path = (
        _get_sign_on_config(context),
        context.decisions.secrets.sign_in,
        "",
    )
    cookie_name = _build_sign_on_cookie_name(context.query.get("state", ""))
    try:
        if not (cookie := context.request.cookies.get(cookie_name)):
            raise NotAuthenticated(_OTHER_SIGN_ON if "code" in context.query else _SIGN_ON_DENIED)
        cookie_claims = sessions.verify_token(secret, "sign-on", cookie)
        authorization, return_path = (
            code_flow.AuthorizationState(
                cookie_claims["state"], cookie_claims["nonce"], cookie_claims["verifier"]
            ),
            cookie_claims["then"],
        )
        if "code" not in context.query:
            raise NotAuthenticated(_SIGN_ON_DENIED)
        if context.query.get("state") != authorization.state:
            raise NotAuthenticated(_OTHER_SIGN_ON)
        identity = await code_flow.exchange_code(*config, authorization, context.query["code"])
        if not identity.roles:
            raise NotAuthenticated(
                N_("Your account has no role here. Ask whoever runs this service.")
            )
    except NotAuthenticated as error:
        return await _reject_sign_in(
            context, return_path, {"": describe_error(error)}, error.status
        )
    expires_at = time.time() + 60 * context.server.service.settings.oidc_session_minutes
    response = _start_session(
        context, sessions.issue_for_identity(secret, identity, expires_at), return_path
    )
    response.delete_cookie(cookie_name, context.build_url(""))
    return response


async def sign_out(context: PageContext) -> Response:
    """Revoke the session on every replica, and delete its cookies.

    It takes no CSRF token, because a tab that was opened under an earlier session has another
    one. `read_form` has already refused a request from another site.
    """
    await context.load_session()
    assert context.identity
    await asyncio.to_thread(
        revoke_session, context.decisions.ledger, context.session_id, actor=context.identity.name
    )
    response = redirect_to(context.build_url("/sign-in"))
    for cookie_name in (sessions.COOKIE_NAME, drafts.COOKIE_NAME):
        response.delete_cookie(cookie_name, context.build_url(""))
    return response


async def sign_in_with_demo_link(context: PageContext) -> Response:
    """Start a session from a signed link that the demo printed."""
    _require_demo(context)
    try:
        claims = sessions.verify_token(
            context.decisions.secrets.sign_in, "link", context.query.get("pass", "")
        )
    except NotAuthenticated as error:
        field_errors = {
            "key": " ".join(
                [describe_error(error), _("Paste one of the keys that the demo printed.")]
            )
        }
        return context.render_page(
            "sign_in",
            error.status,
            field_errors=field_errors,
            return_path="",
            session_end_reason=None,
        )
    return _start_key_session(context, claims["sub"])


async def switch_demo_role(context: PageContext) -> Response:
    """Start a session with the demo key of the submitted role."""
    _require_demo(context)
    role, _separator, return_path = context.form.get("step", "").partition(" ")
    if role not in context.demo_keys:
        raise NotFound("The demo has no such role.")
    return _start_key_session(context, context.demo_keys[role], return_path)


async def switch_language(context: PageContext) -> Response:
    """Store the chosen language in a cookie, and redirect to the page that it was chosen on."""
    language = negotiate_language(context.request.path_params["tag"], context.offered_languages)
    if language is None:
        raise NotFound(N_("There is no such page."))
    response = _redirect_to_local_path(context, context.query.get("then", ""))
    _set_cookie(context, response, languages.COOKIE_NAME, language, languages.MAX_AGE_SECONDS)
    return response


async def show_home(context: PageContext) -> Response:
    """List the accessible programs, or redirect to the only one."""
    assert context.identity
    programs = await asyncio.to_thread(
        describe_visible_programs, context.decisions.registry, context.identity
    )
    if len(programs) == 1 and not context.demo_keys:
        return redirect_to(context.build_url(f"/programs/{programs[0].name}"))
    load_state = context.decisions.registry.load_state
    states = [await asyncio.to_thread(load_state, program.name) for program in programs]
    return context.render_page("home", programs=[state.program for state in states])


async def redirect_to_landing_page(context: PageContext) -> Response:
    """Redirect to the first landing page that the caller's roles permit."""
    for action, path in _LANDING_PAGES.items():
        if context.can_perform(action):
            return redirect_to(context.build_program_url(path))
    raise Forbidden(N_("The console has no pages for this key's role. Use it with the API."))


async def _explain_session_end(context: PageContext) -> str | None:
    """Return the reason why the browser's session cookie is no longer valid, if it has one."""
    if cookie := context.request.cookies.get(sessions.COOKIE_NAME):
        try:
            claims = sessions.verify_token(context.decisions.secrets.sign_in, "session", cookie)
            await asyncio.to_thread(sessions.resolve_identity, claims, context.server.service)
        except NotAuthenticated as error:
            return describe_error(error)
    return None


async def _reject_sign_in(
    context: PageContext, return_path: str, field_errors: dict[str, str], status: int
) -> Response:
    """Show the sign-in form again with `field_errors`."""
    # Drop the submitted key, so that it is never stored in the draft cookie.
    context.form = {"then": return_path}
    sign_in_url = context.build_url("/sign-in", then=return_path or None)
    return await context.reject_form(show_sign_in_form, sign_in_url, field_errors, status)


def _build_return_path(context: PageContext, path: str, query: str) -> str:
    """Return `path` and `query` relative to the console's root. The root itself is empty."""
    path = path.removeprefix(context.build_url(""))
    return "" if path == "/" else f"{path}?{query}".rstrip("?")


def _get_sign_on_config(context: PageContext) -> tuple[Settings, TokenVerifier, str]:
    """Return the settings, token verifier and redirect URI, or raise NotFound without OIDC."""
    settings, tokens = context.server.service.settings, context.server.authenticator.tokens
    if not (tokens and settings.oidc_client_id):
        raise NotFound(N_("There is no such page."))
    return (
        settings,
        tokens,
        str(context.request.url.replace(path=context.build_url("/callback"), query="")),
    )


def _build_sign_on_cookie_name(state: str) -> str:
    return _SIGN_ON_COOKIE_PREFIX + state[:12]


def _require_demo(context: PageContext) -> None:
    if not context.demo_keys:
        raise NotFound(N_("There is no such page."))


def _start_key_session(context: PageContext, key_id: str, return_path: str = "") -> Response:
    return _start_session(
        context,
        sessions.issue_for_key(context.decisions.secrets.sign_in, "session", key_id),
        return_path,
    )


def _start_session(context: PageContext, session_token: str, return_path: str) -> Response:
    """Set the session cookie and redirect to `return_path`, if that is a local path."""
    response = _redirect_to_local_path(context, return_path)
    _set_cookie(context, response, sessions.COOKIE_NAME, session_token)
    return response


def _redirect_to_local_path(context: PageContext, path: str) -> Response:
    return redirect_to(context.build_url(path if _LOCAL_PATH_PATTERN.fullmatch(path) else "/"))


def _set_cookie(
    context: PageContext, response: Response, name: str, value: str, max_age: int | None = None
) -> None:
    response.set_cookie(
        name,
        value,
        max_age=max_age,
        path=context.build_url(""),
        secure=sessions.is_https(context.request),
        httponly=True,
        samesite="lax",
    )


ROUTES = [
    build_route("GET", "/sign-in", show_sign_in_form, None),
    build_route("POST", "/sign-in", sign_in, None),
    build_route("GET", "/sign-on", start_sign_on, None),
    build_route("GET", "/callback", complete_sign_on, None),
    build_route("GET", "/enter", sign_in_with_demo_link, None),
    build_route("GET", "/language/{tag}", switch_language, None),
    build_route("POST", "/sign-out", sign_out, None),
    build_route("POST", "/role", switch_demo_role, Action.DESCRIBE),
    build_route("GET", "/", show_home, Action.DESCRIBE),
    build_route("GET", PROGRAM_PATH, redirect_to_landing_page, Action.DESCRIBE),
]
