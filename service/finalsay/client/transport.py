"""Send HTTP requests with retries, and raise problem documents as exceptions."""

import json
import random
import re
import string
import time
import uuid
from collections.abc import Iterator, Mapping
from datetime import date
from decimal import Decimal
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from finalsay.errors import FinalsayError, InvalidInput, Unreachable
from finalsay.schemas.problems import Problem

_RETRYABLE_STATUSES = (429, 502, 503, 504)
_MAX_RETRY_DELAY_SECONDS = 30.0


class Transport:
    """An authenticated connection to one finalsay server."""

    def __init__(self, http: httpx.Client, url: str, key: str, retries: int) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise InvalidInput("url must start with http:// or https://.", "url")
        # Validate here, because httpx would include an invalid header value in its error message.
        if not re.fullmatch("[!-~]+", key.strip()):
            raise InvalidInput("key is empty, or holds characters that no key has.", "key")
        self.http = http
        self._url, self._retries = url.rstrip("/"), retries
        self._authorization = f"Bearer {key.strip()}"

    def request_model[M: BaseModel](
        self, response_type: type[M], method: str, path: str, **options: Any
    ) -> M:
        """Send a request and parse its response as `response_type`."""
        return response_type.model_validate_json(self.send_request(method, path, **options).content)

    def send_request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] | None = None,
        body: Mapping[str, Any] | None = None,
        files: Mapping[str, bytes | None] | None = None,
        idempotency_key: str | None = None,
    ) -> httpx.Response:
        """Send a request and return its successful response. None values are omitted.

        A POST without `idempotency_key` gets a random one, which its retries reuse.

        Raises:
            FinalsayError: The subclass that matches the problem document's code.
            Unreachable: If every attempt fails, or the error is not a problem document.
        """
        headers = {"Authorization": self._authorization}
        if method == "POST":
            request_key = idempotency_key or uuid.uuid4().hex
            headers["Idempotency-Key"] = quote(request_key, safe=string.punctuation)
        if body is not None:
            headers["Content-Type"] = "application/json"
        request = self.http.build_request(
            method,
            self._url + path,
            params=_drop_none_values(query or {}),
            content=None
            if body is None
            else json.dumps(_drop_none_values(body), default=_encode_json_value),
            files=_drop_none_values(files) if files else None,
            headers=headers,
        )
        response = self._send_with_retries(request)
        if not response.is_success:
            raise _parse_error(response)
        return response

    def _send_with_retries(self, request: httpx.Request) -> httpx.Response:
        """Retry transport errors and retryable statuses with jittered exponential backoff."""
        attempt = 0
        while True:
            delay_seconds = 0.1 * 2**attempt * random.uniform(0.5, 1.5)
            try:
                response = self.http.send(request)
            except httpx.TransportError as error:
                if attempt == self._retries:
                    message = f"{self._url} did not answer: {error!r}."
                    if request_key := request.headers.get("Idempotency-Key"):
                        message += (
                            f" It may be on record: resend with idempotency_key={request_key!r}."
                        )
                    raise Unreachable(message) from error
            else:
                if response.status_code not in _RETRYABLE_STATUSES or attempt == self._retries:
                    return response
                if (retry_after := response.headers.get("Retry-After", "")).isdigit():
                    delay_seconds = max(delay_seconds, int(retry_after))
            time.sleep(min(delay_seconds, _MAX_RETRY_DELAY_SECONDS))
            attempt += 1


def _drop_none_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _encode_json_value(value: Any) -> Any:
    """Convert a date, Decimal, Pydantic model, pandas row or NumPy scalar for `json.dumps`."""
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_defaults=True)
    # A pandas Series is not a Mapping.
    if hasattr(value, "keys"):
        return dict(value)
    if hasattr(value, "item"):
        return value.item()
    raise TypeError(f"A {type(value).__name__} cannot be sent as JSON.")


def _walk_error_types(base: type[FinalsayError]) -> Iterator[type[FinalsayError]]:
    """Yield `base` and all its subclasses, parents first."""
    yield base
    for subclass in base.__subclasses__():
        yield from _walk_error_types(subclass)


def _parse_error(response: httpx.Response) -> FinalsayError:
    """Return the exception that corresponds to an error `response`."""
    try:
        problem = Problem.model_validate_json(response.content)
    except ValidationError:
        return Unreachable(f"Something other than finalsay answered {response.status_code}.")
    error_type = next(
        (
            error_type
            for error_type in _walk_error_types(FinalsayError)
            if error_type.code == problem.code
        ),
        FinalsayError,
    )
    error = error_type(problem.detail, problem.field)
    error.code, error.status = problem.code, problem.status
    error.errors = [(item["field"], item["detail"]) for item in problem.errors]
    return error
