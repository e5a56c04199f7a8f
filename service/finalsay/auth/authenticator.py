"""Authenticate API keys and bearer tokens, subject to rate limits."""

import asyncio
from contextlib import nullcontext

from finalsay.auth.keys import KEY_PREFIX, KeyRepository
from finalsay.auth.oidc_provider import OidcProvider
from finalsay.auth.rate_limits import RateLimiter, RateLimitExceeded
from finalsay.auth.roles import Identity
from finalsay.auth.tokens import TokenVerifier
from finalsay.errors import NotAuthenticated
from finalsay.settings import Settings


class Authenticator:
    """Resolves credentials to identities and enforces the failure and request rate limits.

    Failed attempts never lock out a valid key, since a whole office may share one IP address. Keys
    are too long to guess, so the failure limit only bounds the work that failures cause: the
    database lookups of addresses that exceed it are serialized.
    """

    def __init__(self, keys: KeyRepository, settings: Settings) -> None:
        self._keys = keys
        issuer = settings.oidc_issuer
        self.tokens = TokenVerifier(settings, OidcProvider(issuer)) if issuer else None
        self._failure_limiter = RateLimiter(settings.failed_sign_ins_per_minute)
        self._request_limiter = RateLimiter(settings.requests_per_minute)
        self._throttled_lookup_lock = asyncio.Lock()

    async def authenticate(self, credential: str, client_address: str) -> Identity:
        """Return the identity of an API key or access token, and count the request.

        Raises:
            NotAuthenticated: If `credential` is unknown, expired or revoked.
            RateLimitExceeded: If `client_address` or the identity exceeds its rate limit.
        """
        try:
            if self.tokens and not credential.startswith(KEY_PREFIX):
                tokens = self.tokens
                identity = tokens.authenticate_from_cache(credential) or await tokens.authenticate(
                    credential
                )
            else:
                identity = self._keys.authenticate_from_cache(
                    credential
                ) or await self._authenticate_from_database(credential, client_address)
        except NotAuthenticated as error:
            if retry_after := self._failure_limiter.consume_token(client_address):
                raise RateLimitExceeded(
                    f"{error} Too many sign-ins have failed.", retry_after
                ) from None
            raise
        return self.enforce_request_limit(identity)

    async def _authenticate_from_database(self, key: str, client_address: str) -> Identity:
        """Look up `key` in a thread, one lookup at a time for addresses over the failure limit."""
        async with (
            self._throttled_lookup_lock
            if self._failure_limiter.is_exhausted(client_address)
            else nullcontext()
        ):
            return await asyncio.to_thread(self._keys.authenticate, key)

    def enforce_request_limit(self, identity: Identity) -> Identity:
        """Count one request and return `identity`, or raise RateLimitExceeded."""
        if retry_after := self._request_limiter.consume_token(identity.id):
            limit = self._request_limiter.per_minute
            raise RateLimitExceeded(f"A key may make {limit:,} requests a minute.", retry_after)
        return identity
