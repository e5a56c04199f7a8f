"""A typed HTTP client that imports no server or model library.

Errors are raised as the `finalsay.errors` class that matches the problem document's `code`.
"""

from typing import Self

import httpx

from finalsay.client.feeds import Events, TrainingData
from finalsay.client.program import ProgramClient
from finalsay.client.transport import Transport
from finalsay.http_proxies import create_http_client
from finalsay.schemas.programs import ProgramInfo, ProgramList

__all__ = ["Client", "Events", "ProgramClient", "TrainingData"]


class Client:
    """A thread-safe connection. Every write carries an idempotency key, so retries are safe."""

    def __init__(
        self,
        url: str,
        key: str,
        *,
        timeout: float = 60,
        retries: int = 7,
        http: httpx.Client | None = None,
    ) -> None:
        """Connect to the service at `url` with an API key or access token.

        Args:
            timeout: Seconds to wait for each attempt.
            retries: The default waits about 13 seconds in total, which outlasts a restart.
            http: Your own httpx client, for proxies or certificates.
        """
        self._transport = Transport(http or create_http_client(url, timeout), url, key, retries)

    def programs(self) -> list[ProgramInfo]:
        """Return the programs that the key may access."""
        return self._transport.request_model(ProgramList, "GET", "/v1/programs").items

    def program(self, name: str) -> ProgramClient:
        """Return the client for the program `name`, without sending a request."""
        return ProgramClient(self._transport, name)

    def close(self) -> None:
        """Close the connections. Leaving a `with` block does the same."""
        self._transport.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
