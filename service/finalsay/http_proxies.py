"""Choose the proxy for an outgoing request from the environment.

httpx does this too, but it raises on an IPv6 range in NO_PROXY and ignores IPv4 ranges.
"""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.request import getproxies

import httpx

_ALWAYS_DIRECT = ("localhost", "127.0.0.0/8", "::1")
_DEFAULT_PORTS = {"http": 80, "https": 443}

HTTP_CLIENT_ERRORS = (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, ImportError)
"""What a request can raise, including for an unusable proxy or certificate setting."""


def find_proxy(url: str) -> str | None:
    """Return the URL of the proxy for `url`, or None to connect directly.

    Loopback traffic is never proxied, because it may be plain HTTP.
    """
    target, proxies = httpx.URL(url), getproxies()
    proxy = proxies.get(target.scheme) or proxies.get("all")
    exclusions = [*_ALWAYS_DIRECT, *proxies.get("no", "").lower().replace(",", " ").split()]
    if not proxy or any(_matches_exclusion(target, exclusion) for exclusion in exclusions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def create_http_client(url: str, timeout: float) -> httpx.Client:
    """Return a client for requests to the host of `url`."""
    # With an explicit transport, httpx does not parse the proxy variables.
    return httpx.Client(timeout=timeout, transport=httpx.HTTPTransport(proxy=find_proxy(url)))


def _matches_exclusion(target: httpx.URL, exclusion: str) -> bool:
    """Return whether a NO_PROXY item, which is `*`, a network or a domain, covers `target`."""
    with suppress(ValueError):
        return ip_address(target.host) in ip_network(exclusion, strict=False)
    host = f"[{target.host}]" if ":" in target.host else target.host
    port = target.port or _DEFAULT_PORTS.get(target.scheme)
    domain = exclusion.removeprefix(f"{target.scheme}://").lstrip("*.")
    return exclusion == "*" or any(
        f".{name}".endswith(f".{domain}") for name in (host, f"{host}:{port}")
    )
