"""The OpenID Connect authorization code flow, with PKCE (RFC 7636)."""

import logging
import secrets
from contextlib import suppress
from typing import NamedTuple

import httpx
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from finalsay.auth.oidc_provider import REQUEST_TIMEOUT_SECONDS, ProviderUnavailable
from finalsay.auth.roles import Identity
from finalsay.auth.tokens import TokenVerifier
from finalsay.errors import NotAuthenticated
from finalsay.http_proxies import HTTP_CLIENT_ERRORS, find_proxy
from finalsay.settings import Settings

# The error codes of RFC 6749, section 5.2. The rest of the response is never shown or logged.
_HINTS_BY_ERROR_CODE = {
    "invalid_client": "Check FINALSAY_OIDC_CLIENT_ID, and whether its secret is wrong or expired.",
    "unauthorized_client": "The client must be allowed to use the authorization code flow.",
    "unsupported_grant_type": "The provider must support the authorization code flow.",
    "invalid_scope": "Check FINALSAY_OIDC_SCOPES.",
    "invalid_request": "Check the client's registration at the provider.",
    "invalid_grant": "The code has expired or was already used. Sign in again.",
}
_log = logging.getLogger(__name__)


class AuthorizationState(NamedTuple):
    """The one-time values that the browser stores until the provider redirects it back."""

    state: str
    nonce: str
    verifier: str


async def start_authorization(
    settings: Settings, tokens: TokenVerifier, redirect_uri: str
) -> tuple[str, AuthorizationState]:
    """Return the provider URL to redirect the browser to, and the state to store meanwhile."""
    authorization = AuthorizationState(
        *(secrets.token_urlsafe(48) for _ in AuthorizationState._fields)
    )
    endpoint = await tokens.provider.get_endpoint("authorization_endpoint")
    authorization_url = prepare_grant_uri(
        endpoint,
        settings.oidc_client_id,
        "code",
        redirect_uri,
        settings.oidc_scopes,
        authorization.state,
        nonce=authorization.nonce,
        code_challenge=create_s256_code_challenge(authorization.verifier),
        code_challenge_method="S256",
    )
    return authorization_url, authorization


async def exchange_code(
    settings: Settings,
    tokens: TokenVerifier,
    redirect_uri: str,
    authorization: AuthorizationState,
    code: str,
) -> Identity:
    """Exchange an authorization `code` for an ID token, and return its identity.

    Raises:
        NotAuthenticated: If the provider rejects `code` or the ID token is invalid.
        ProviderUnavailable: If the token endpoint is unreachable or its response is malformed.
    """
    secret = settings.oidc_client_secret
    client_auth = ClientAuth(
        settings.oidc_client_id,
        secret.get_secret_value() if secret else None,
        "client_secret_basic" if secret else "none",
    )
    token_url, headers, body = client_auth.prepare(
        "POST",
        await tokens.provider.get_endpoint("token_endpoint"),
        {"Content-Type": "application/x-www-form-urlencoded"},
        prepare_token_request(
            "authorization_code",
            redirect_uri=redirect_uri,
            code=code,
            code_verifier=authorization.verifier,
        ),
    )
    try:
        transport = httpx.AsyncHTTPTransport(proxy=find_proxy(token_url))
        async with httpx.AsyncClient(
            timeout=REQUEST_TIMEOUT_SECONDS, transport=transport
        ) as client:
            response = await client.post(token_url, headers=headers, content=body)
        if response.is_client_error:
            reason = _describe_token_error(response)
            _log.error("The OIDC token endpoint returned %s", reason)
            raise NotAuthenticated(f"The sign-on provider did not confirm who you are: {reason}")
        id_token = str(response.raise_for_status().json()["id_token"])
    except (*HTTP_CLIENT_ERRORS, LookupError, TypeError) as error:
        raise ProviderUnavailable(f"The authorization code exchange failed: {error!r}") from None
    return await tokens.authenticate_id_token(id_token, authorization.nonce)


def _describe_token_error(response: httpx.Response) -> str:
    """Return the OAuth error code of `response` with its remedy, or else the HTTP status."""
    with suppress(ValueError, LookupError, TypeError):
        error_code = response.json()["error"]
        return f"{error_code}. {_HINTS_BY_ERROR_CODE[error_code]}"
    return f"HTTP {response.status_code}."
