"""The outermost middleware: request ids, default response headers, metrics and request logs."""

import logging
import re
from http import HTTPMethod
from random import getrandbits
from time import perf_counter

from starlette.routing import Mount
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from finalsay.api import metrics
from finalsay.app.logs import REQUEST_LOGGER, current_request_id, log_request

_HTTP_METHODS = frozenset(method.value for method in HTTPMethod)
# A proxy's request id is accepted only if it is hexadecimal, since other text could name a person.
_PROXY_REQUEST_ID_PATTERN = re.compile(rb"[0-9a-fA-F-]{32,36}")
_NO_STORE = (b"cache-control", b"no-store")
_NO_SNIFF = (b"x-content-type-options", b"nosniff")


class ObservabilityMiddleware:
    """Assigns each HTTP request an id, and records its status and duration."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start_time, status = perf_counter(), 500
        assigned_id = _resolve_request_id(scope)
        # Not reset: uvicorn logs an exception after this returns, still in the request's task.
        current_request_id.set(assigned_id)

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], message.get("headers", ())
                existing_headers = dict(headers)
                message["headers"] = [
                    *headers,
                    (b"x-request-id", assigned_id.encode()),
                    *[pair for pair in (_NO_STORE, _NO_SNIFF) if pair[0] not in existing_headers],
                ]
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        finally:
            self._record_request(scope, assigned_id, status, perf_counter() - start_time)

    def _record_request(self, scope: Scope, assigned_id: str, status: int, seconds: float) -> None:
        method = scope["method"] if scope["method"] in _HTTP_METHODS else "OTHER"
        route = _get_route_template(scope)
        metrics.record_request(method, route, status, seconds)
        if REQUEST_LOGGER.isEnabledFor(logging.INFO):
            context = scope.get("finalsay.context")
            log_request(
                request_id=assigned_id,
                method=method,
                route=route,
                status=status,
                code=scope.get("finalsay.problem"),
                ms=int(seconds * 100_000) / 100,
                program=context and (context.program or None),
                role=context and context.caller.role,
            )


def _get_route_template(scope: Scope) -> str:
    """Return the matched route's path template, prefixed with its fixed mount point."""
    route = scope.get("route")
    if route is None:
        return "unmatched"
    return f"{scope.get('root_path', '')}{'/*' if isinstance(route, Mount) else route.path}"


def _resolve_request_id(scope: Scope) -> str:
    """Return the proxy's X-Request-ID if it is acceptable, or else a random id."""
    for name, value in scope["headers"]:
        if name == b"x-request-id" and _PROXY_REQUEST_ID_PATTERN.fullmatch(value):
            return str(value, "ascii")
    return f"{getrandbits(128):032x}"
