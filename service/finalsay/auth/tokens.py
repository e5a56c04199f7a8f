"""Verify JSON Web Tokens issued by the configured OpenID Connect provider."""

import asyncio
import time
from collections import OrderedDict
from typing import Any

import jwt

from finalsay.auth.keys import hash_credential, is_valid_name
from finalsay.auth.oidc_provider import OidcProvider
from finalsay.auth.rate_limits import MAX_CACHED_CALLERS
from finalsay.auth.role_map import parse_role_map
from finalsay.auth.roles import Identity, Role
from finalsay.auth.token_types import require_access_token
from finalsay.errors import NotAuthenticated
from finalsay.settings import Settings

MAX_TOKEN_LENGTH = 16_000
CACHE_TTL_SECONDS = 60
ALL_PROGRAMS = "*"
_CLOCK_SKEW_SECONDS = 60
# Only these claims are space-delimited lists. In others, a space is part of a group name.
_SCOPE_CLAIMS = ("scope", "scp")
# Asymmetric algorithms only: anyone who can verify an HMAC signature can also forge one.
_ALGORITHMS = (
    *(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
)
_EXPIRED_MESSAGE = "The token has expired."
_ERROR_MESSAGES: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: _EXPIRED_MESSAGE,
    jwt.ImmatureSignatureError: "The token is not valid yet.",
    jwt.InvalidAudienceError: "The token is meant for another audience.",
    jwt.InvalidIssuerError: "The token comes from another issuer.",
    jwt.MissingRequiredClaimError: "The token needs the claims iss, aud, exp and sub.",
}


class TokenVerifier:
    """Verifies tokens and maps their claims to identities, with a short-lived cache."""

    def __init__(self, settings: Settings, provider: OidcProvider) -> None:
        self._settings, self.provider = settings, provider
        self._role_map = parse_role_map(settings)
        self._identity_cache: OrderedDict[str, tuple[Identity, float]] = OrderedDict()

    def authenticate_from_cache(self, token: str) -> Identity | None:
        """Return the identity of a recently verified `token`, or None on a cache miss."""
        identity, cached_until = self._identity_cache.get(hash_credential(token), (None, 0))
        return identity if time.time() < cached_until else None

    async def authenticate(self, token: str) -> Identity:
        """Verify an access token and cache its identity, or raise NotAuthenticated."""
        audience, client_id = self._settings.oidc_audience or "", self._settings.oidc_client_id
        claims = await self._verify_token(token, audience)
        require_access_token(jwt.get_unverified_header(token), claims, audience, client_id)
        identity = self._build_identity(claims)
        cached_until = min(float(claims["exp"]), time.time() + CACHE_TTL_SECONDS)
        self._identity_cache[hash_credential(token)] = (identity, cached_until)
        if len(self._identity_cache) > MAX_CACHED_CALLERS:
            self._identity_cache.popitem(last=False)
        return identity

    async def authenticate_id_token(self, token: str, nonce: str) -> Identity:
        """Verify the ID token of the console sign-on that sent `nonce`, and return its identity."""
        client_id = self._settings.oidc_client_id
        claims = await self._verify_token(token, client_id)
        if claims.get("nonce") != nonce or claims.get("azp", client_id) != client_id:
            raise NotAuthenticated("The token is from another sign-in.")
        return self._build_identity(claims)

    async def _verify_token(self, token: str, audience: str | None) -> dict[str, Any]:
        """Check the signature, issuer, audience and validity period, and return the claims."""
        if len(token) > MAX_TOKEN_LENGTH:
            raise NotAuthenticated(f"A token has at most {MAX_TOKEN_LENGTH:,} characters.")
        try:
            header = jwt.get_unverified_header(token)
            if header.get("alg") not in _ALGORITHMS:
                raise NotAuthenticated(f"A token is signed with one of {', '.join(_ALGORITHMS)}.")
            key = await self.provider.get_signing_key(header.get("kid"))
            claims = await asyncio.to_thread(
                jwt.decode,
                token,
                jwt.PyJWK(key, key.get("alg", header["alg"])),
                _ALGORITHMS,
                options={"require": ["iss", "aud", "exp", "sub"]},
                audience=audience,
                issuer=self.provider.issuers,
                leeway=_CLOCK_SKEW_SECONDS,
            )
            expires_at = float(claims["exp"])
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError) as error:
            message = _ERROR_MESSAGES.get(type(error), "The token is not valid.")
            raise NotAuthenticated(message) from None
        # Clock skew is tolerated for `nbf` and `iat`, but not for `exp`.
        if expires_at <= time.time():
            raise NotAuthenticated(_EXPIRED_MESSAGE)
        return claims

    def _build_identity(self, claims: dict[str, Any]) -> Identity:
        """Map verified claims to a name, roles, program and office."""
        settings = self._settings
        roles_claim = _find_claim(claims, settings.oidc_roles_claim)
        if roles_claim is None and _has_overage(claims, settings.oidc_roles_claim):
            raise NotAuthenticated(
                f"The provider left the claim '{settings.oidc_roles_claim}' out of the token, "
                "because the account has too many groups (group overage). Have it send app roles, "
                "or only the groups that are assigned to the application."
            )
        name_claims = [name.strip() for name in settings.oidc_name_claim.split(",")]
        name_claim = next(
            (name for name in name_claims if _find_claim(claims, name) is not None), name_claims[0]
        )
        values = roles_claim if isinstance(roles_claim, list) else [roles_claim]
        if isinstance(roles_claim, str) and settings.oidc_roles_claim in _SCOPE_CLAIMS:
            values = roles_claim.split()
        program_claim = settings.oidc_program_claim
        program = _require_string_claim(claims, program_claim) if program_claim else ALL_PROGRAMS
        roles = frozenset(role for value, role in self._role_map if value in values)
        office_claim = settings.oidc_office_claim if Role.COUNSELOR in roles else None
        return Identity(
            f"token-{hash_credential(claims['sub'])[:12]}",
            _require_string_claim(claims, name_claim),
            roles,
            None if program == ALL_PROGRAMS else program,
            _require_string_claim(claims, office_claim) if office_claim else None,
        )


def _has_overage(claims: dict[str, Any], name: str) -> bool:
    """Return whether Entra replaced the claim `name` with a reference to its directory."""
    return _find_claim(claims.get("_claim_names"), name) is not None or (
        name == "groups" and bool(claims.get("hasgroups"))
    )


def _find_claim(claims: Any, name: str) -> Any:
    """Return the claim at the dotted path `name`, or None. A key may itself contain dots."""
    if not isinstance(claims, dict):
        return None
    nested_values = (
        _find_claim(claims[parent_key], name[len(parent_key) + 1 :])
        for parent_key in claims
        if name.startswith(f"{parent_key}.")
    )
    return claims[name] if name in claims else next(filter(None, nested_values), None)


def _require_string_claim(claims: dict[str, Any], name: str) -> str:
    value = _find_claim(claims, name)
    if not (isinstance(value, str) and is_valid_name(value)):
        raise NotAuthenticated(f"The token needs the claim '{name}', as a short text.")
    return value
