"""A rate-limited cache of an OpenID Connect provider's discovery document and signing keys."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any

from finalsay.auth.rate_limits import RateLimiter
from finalsay.errors import NotAuthenticated, StoreUnavailable
from finalsay.http_proxies import HTTP_CLIENT_ERRORS, create_http_client
from finalsay.settings import validate_secure_url

REQUEST_TIMEOUT_SECONDS = 5
MAX_FETCHES_PER_MINUTE = 6
REFRESH_INTERVAL_SECONDS = 300
MAX_KEY_AGE_SECONDS = 3600
"""How long cached keys remain valid while the provider is unreachable."""

type PublicKey = dict[str, Any]
_log = logging.getLogger(__name__)


class ProviderUnavailable(StoreUnavailable):
    """The OIDC provider is unreachable, or its response is malformed."""

    public_message = "The sign-on provider cannot be reached. Try again."


class OidcProvider:
    """The endpoints and signing keys of one issuer."""

    def __init__(self, issuer: str, clock: Callable[[], float] = time.monotonic) -> None:
        self.issuer = issuer
        self._clock = clock
        self._keys: dict[str | None, PublicKey] = {}
        self._metadata: dict[str, Any] = {}
        self._fetched_at = float("-inf")
        self._last_fetch_failed = False
        self._fetch_limiter = RateLimiter(MAX_FETCHES_PER_MINUTE, clock)
        self._fetch_lock = asyncio.Lock()

    @property
    def issuers(self) -> list[str]:
        """The accepted `iss` claims. AD FS declares a separate issuer for its access tokens."""
        return [self.issuer, self._metadata.get("access_token_issuer", self.issuer)]

    async def get_endpoint(self, name: str) -> str:
        """Return the URL under `name` in the discovery document, or raise ProviderUnavailable."""
        async with self._fetch_lock:
            stale = self._clock() - self._fetched_at > REFRESH_INTERVAL_SECONDS
            if stale and not self._fetch_limiter.consume_token(self.issuer):
                await self._refresh_metadata()
        try:
            return validate_secure_url(str(self._metadata[name]))
        except KeyError, ValueError:
            raise ProviderUnavailable(f"The discovery document has no https:// {name}.") from None

    async def get_signing_key(self, key_id: str | None) -> PublicKey:
        """Return the public key `key_id`. An unknown id triggers a fetch, in case of rotation.

        Raises:
            ProviderUnavailable: If the key is not cached and the last fetch failed.
            NotAuthenticated: If the provider does not publish `key_id`.
        """
        # While another task is fetching, accept a key that is only due for a refresh.
        if not self._has_key(
            key_id, MAX_KEY_AGE_SECONDS if self._fetch_lock.locked() else REFRESH_INTERVAL_SECONDS
        ):
            async with self._fetch_lock:
                if not self._has_key(
                    key_id, REFRESH_INTERVAL_SECONDS
                ) and not self._fetch_limiter.consume_token(self.issuer):
                    await self._refresh_metadata()
        if self._has_key(key_id, MAX_KEY_AGE_SECONDS):
            return self._keys[key_id]
        if self._last_fetch_failed:
            raise ProviderUnavailable("A token could not be checked without the provider's keys.")
        raise NotAuthenticated("The token is not signed with one of the provider's keys.")

    def _has_key(self, key_id: str | None, max_age_seconds: float) -> bool:
        return key_id in self._keys and self._clock() - self._fetched_at < max_age_seconds

    async def _refresh_metadata(self) -> None:
        """Fetch the discovery document and keys. On failure, log it and keep the cached values."""
        try:
            self._metadata, self._keys = await asyncio.to_thread(_fetch_metadata, self.issuer)
        except (*HTTP_CLIENT_ERRORS, LookupError, TypeError, AttributeError) as error:
            _log.error("Cannot fetch the keys of FINALSAY_OIDC_ISSUER: %r", error)
            self._last_fetch_failed = True
        else:
            self._fetched_at, self._last_fetch_failed = self._clock(), False


def _fetch_json(url: str) -> Any:
    with create_http_client(url, REQUEST_TIMEOUT_SECONDS) as client:
        return client.get(url).raise_for_status().json()


def _fetch_metadata(issuer: str) -> tuple[dict[str, Any], dict[str | None, PublicKey]]:
    """Return the discovery document, and the signing keys by key id."""
    metadata = _fetch_json(f"{issuer.rstrip('/')}/.well-known/openid-configuration")
    if metadata["issuer"] != issuer:
        raise ValueError(f"discovery issuer is {metadata['issuer']!r}, expected {issuer!r}")
    key_set = _fetch_json(validate_secure_url(metadata["jwks_uri"]))
    signing_keys = [key for key in key_set["keys"] if key.get("use", "sig") == "sig"]
    keys_by_id = {key.get("kid"): key for key in signing_keys}
    # A provider with a single key may omit `kid` from its tokens.
    return metadata, {None: signing_keys[0], **keys_by_id} if len(signing_keys) == 1 else keys_by_id
