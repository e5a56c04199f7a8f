"""Signed session, demo link and sign-on tokens, and CSRF checks. No token contains an API key."""

import hmac
import secrets
import time
from typing import Any, Literal

import jwt
from starlette.requests import Request

from finalsay.auth.roles import Identity, Role
from finalsay.auth.session_revocation import is_session_revoked
from finalsay.errors import Forbidden, NotAuthenticated
from finalsay.i18n import N_
from finalsay.service import Service

COOKIE_NAME = "finalsay_session"
LIFETIME_SECONDS = {"session": 8 * 3600, "link": 30 * 60, "sign-on": 10 * 60}

type TokenPurpose = Literal["session", "link", "sign-on"]

_EXPIRED_MESSAGES = {
    "session": N_("It has expired, because a sign-in lasts for a limited time."),
    "link": N_("The link has expired."),
    "sign-on": N_("Signing in took too long."),
}


def issue_for_key(secret: bytes, purpose: TokenPurpose, key_id: str) -> str:
    """Return a token that refers to the API key `key_id`."""
    return _sign_claims(secret, purpose, {"sub": key_id}, time.time() + LIFETIME_SECONDS[purpose])


def issue_for_access_token(secret: bytes, identity: Identity, verified_token: str) -> str:
    """Return a session token that expires with `verified_token`, which cannot be checked again."""
    expires_at = float(jwt.decode(verified_token, options={"verify_signature": False})["exp"])
    return issue_for_identity(secret, identity, expires_at)


def issue_for_identity(secret: bytes, identity: Identity, expires_at: float) -> str:
    """Return a session token that embeds `identity`. `expires_at` is a Unix time."""
    identity_claims: dict[str, Any] = {"name": identity.name, "roles": sorted(identity.roles)}
    identity_claims |= {"program": identity.program, "office": identity.office}
    token_expiry = min(expires_at, time.time() + LIFETIME_SECONDS["session"])
    return _sign_claims(secret, "session", {"sub": identity.id, **identity_claims}, token_expiry)


def issue_for_sign_on(secret: bytes, authorization_state: dict[str, str]) -> str:
    """Return a token that stores the OIDC authorization state until the callback."""
    return _sign_claims(
        secret, "sign-on", authorization_state, time.time() + LIFETIME_SECONDS["sign-on"]
    )


def resolve_identity(claims: dict[str, Any], service: Service) -> Identity:
    """Return a session's identity, or raise NotAuthenticated if the session was revoked.

    An API key is looked up on every request, so that revoking it ends its sessions.
    """
    if is_session_revoked(service.ledger, claims["jti"]):
        raise NotAuthenticated(N_("You have signed out."))
    if "roles" not in claims:
        return service.keys.get_identity(claims["sub"])
    roles = frozenset(map(Role, claims["roles"]))
    return Identity(claims["sub"], claims["name"], roles, claims["program"], claims["office"])


def _sign_claims(
    secret: bytes, purpose: TokenPurpose, claims: dict[str, Any], token_expiry: float
) -> str:
    registered_claims = {"aud": purpose, "exp": int(token_expiry), "jti": secrets.token_urlsafe(12)}
    return jwt.encode(claims | registered_claims, _load_key(secret))


def _load_key(secret: bytes) -> jwt.Key:
    # `Key.load` would reject the rare random secret that resembles an encoded public key.
    return jwt.Key.from_secret(secret, "HS256")


def verify_token(secret: bytes, purpose: TokenPurpose, token: str) -> dict[str, Any]:
    """Return the claims of a `token` issued for `purpose`, or raise NotAuthenticated."""
    try:
        return jwt.decode(token.encode(errors="replace"), _load_key(secret), audience=purpose)
    except jwt.ExpiredSignatureError:
        raise NotAuthenticated(_EXPIRED_MESSAGES[purpose]) from None
    except jwt.InvalidTokenError:
        raise NotAuthenticated(f"The {purpose} is not valid.") from None


def derive_csrf_token(secret: bytes, session_id: str) -> str:
    """Return the CSRF token that binds a form to `session_id`."""
    return hmac.digest(secret, f"form/{session_id}".encode(), "sha256").hex()


def require_csrf_token(expected: str, submitted: str) -> None:
    if not hmac.compare_digest(expected.encode(), submitted.encode(errors="replace")):
        raise Forbidden(
            N_("This form is from another session. Open the page again, and resend it.")
        )


def require_same_origin(request: Request) -> None:
    """Raise Forbidden for a cross-origin POST. This also protects sign-in, which has no session."""
    fetch_site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if fetch_site is not None:
        is_same_origin = fetch_site in ("same-origin", "none")
    else:
        is_same_origin = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not is_same_origin:
        raise Forbidden(N_("This form was sent from another site."))


def is_https(request: Request) -> bool:
    """Return whether the browser uses HTTPS. Origin counts too, since a proxy may terminate TLS."""
    origin = request.headers.get("origin", "")
    return request.scope["scheme"] == "https" or origin.startswith("https://")
