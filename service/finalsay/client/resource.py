"""The base class of the client's method groups."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel

from finalsay.client.transport import Transport


class ProgramResource:
    """Sends requests to paths relative to one program."""

    def __init__(self, transport: Transport, name: str) -> None:
        self._transport = transport
        self._base_path = f"/v1/programs/{quote_segment(name)}"

    def _get[M: BaseModel](self, response_type: type[M], path: str, **query: Any) -> M:
        return self._transport.request_model(
            response_type, "GET", self._base_path + path, query=query
        )

    def _post[M: BaseModel](
        self,
        response_type: type[M],
        path: str,
        body: Mapping[str, Any],
        idempotency_key: str | None,
    ) -> M:
        return self._transport.request_model(
            response_type,
            "POST",
            self._base_path + path,
            body=body,
            idempotency_key=idempotency_key,
        )


def quote_segment(text: str) -> str:
    """Percent-encode `text` as a single path segment, even if it is "a/b" or ".."."""
    return quote(str(text), safe="").replace(".", "%2E")
