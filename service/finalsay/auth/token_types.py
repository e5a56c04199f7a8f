"""Distinguish access tokens from the other JWTs that a provider signs with the same keys."""

import re
from typing import Any

from finalsay.errors import NotAuthenticated

_ID_TOKEN_MESSAGE = "That is an ID token. Send an access token."
# Entra's tokens for applications have no scope, but say how the client authenticated.
_ACCESS_TOKEN_CLAIMS = ("scp", "scope", "azpacr", "appidacr")
_GUID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def require_access_token(
    header: dict[str, Any], claims: dict[str, Any], audience: str, client_id: str | None
) -> None:
    """Raise NotAuthenticated unless a verified token is an access token.

    A declared type decides. Without one, a token whose `audience` may be a client id, as an ID
    token's always is, must have a claim that only access tokens have.
    """
    if declared_type := _get_declared_type(header, claims):
        if declared_type == "id":
            raise NotAuthenticated(_ID_TOKEN_MESSAGE)
        if declared_type not in ("at+jwt", "bearer", "access"):
            raise NotAuthenticated(f"The token's type is {declared_type!r}. Send an access token.")
        return
    has_access_claim = any(claims.get(name) for name in _ACCESS_TOKEN_CLAIMS)
    # Entra's client ids are GUIDs, including those of clients other than the console.
    may_be_client_id = audience in (client_id, claims.get("azp")) or bool(
        _GUID_PATTERN.fullmatch(audience)
    )
    if claims.keys() & {"at_hash", "c_hash"} or (
        "nonce" in claims and (may_be_client_id or not has_access_claim)
    ):
        raise NotAuthenticated(_ID_TOKEN_MESSAGE)
    if may_be_client_id and not has_access_claim:
        raise NotAuthenticated(
            "That may be an ID token, because its audience is a client id. Send an access token "
            "that has the claim 'scp' or 'scope', or the type 'at+jwt'."
        )


def _get_declared_type(header: dict[str, Any], claims: dict[str, Any]) -> str | None:
    """Return the type in the header (RFC 9068), or in Keycloak's or Cognito's claim."""
    for value in (header.get("typ"), claims.get("typ"), claims.get("token_use")):
        token_type = str(value or "jwt").lower().removeprefix("application/")
        if token_type not in ("jwt", "jose"):
            return token_type
    return None
