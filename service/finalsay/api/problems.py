"""Convert exceptions to RFC 9457 problem documents, without echoing submitted values."""

import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import MAX_BODY_SIZE_SCOPE_KEY
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from finalsay import errors
from finalsay.auth.rate_limits import RateLimitExceeded
from finalsay.errors import FinalsayError, InvalidInput, NotAuthenticated, StoreUnavailable
from finalsay.schemas.problems import MEDIA_TYPE, Problem
from finalsay.text import get_validation_message

_log = logging.getLogger(__name__)
_ERROR_TYPES_BY_STATUS = {
    error_type.status: error_type for error_type in (errors.NotFound, errors.MethodNotAllowed)
}
_PLAIN_TEXT_HEADER = (b"content-type", b"text/plain; charset=utf-8")

PROBLEM_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {
        "description": "A problem document; `code` names the situation.",
        "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }
    for status in ("4XX", "5XX")
}


def build_problem_response(
    error: FinalsayError, headers: Mapping[str, str] | None = None
) -> Response:
    """Return the problem document for `error`, with the headers that its status requires."""
    detail, response_headers = error.message, dict(headers or {})
    if isinstance(error, NotAuthenticated):
        response_headers["WWW-Authenticate"] = "Bearer"
    if isinstance(error, RateLimitExceeded):
        response_headers["Retry-After"] = str(error.retry_after)
    if isinstance(error, StoreUnavailable):
        # The message contains host names and file paths, so it is logged and not sent.
        _log.error("%s", error)
        detail, response_headers["Retry-After"] = error.public_message, "1"
    problem = Problem(
        title=HTTPStatus(error.status).phrase,
        status=error.status,
        code=error.code,
        detail=detail,
        field=error.field,
        errors=[{"field": field, "detail": detail} for field, detail in error.errors],
    )
    return Response(problem.model_dump_json(), error.status, response_headers, MEDIA_TYPE)


def convert_validation_errors(details: Sequence[Any], location_offset: int = 0) -> InvalidInput:
    """Return an InvalidInput that describes the first five Pydantic error `details`.

    `location_offset` leading parts of each location are dropped. FastAPI starts each one with
    "query" or "body".
    """
    fields = [
        ".".join(str(part)[:200] for part in detail["loc"][location_offset:])
        for detail in details[:5]
    ]
    messages = [
        f"{field or 'The body'}: {get_validation_message(detail).rstrip('.')}."
        for field, detail in zip(fields, details, strict=False)
    ]
    return InvalidInput(" ".join(messages), fields[0] or None)


def _build_too_large_error(scope: Scope) -> errors.TooLarge:
    return errors.TooLarge(
        f"The body is over the limit of {scope[MAX_BODY_SIZE_SCOPE_KEY]:,} bytes."
    )


def wrap_body_limit_errors(app: ASGIApp) -> ASGIApp:
    """Replace Starlette's plain-text 413 response, which bypasses the exception handlers."""

    async def wrapped_app(scope: Scope, receive: Receive, send: Send) -> None:
        replaced = False

        async def send_or_replace(message: Message) -> None:
            nonlocal replaced
            if message.get("status") == 413 and _PLAIN_TEXT_HEADER in message["headers"]:
                replaced = True
                await build_problem_response(_build_too_large_error(scope))(scope, receive, send)
            elif not replaced:
                await send(message)

        await app(scope, receive, send_or_replace)

    return wrapped_app


def install_problem_handlers(app: FastAPI) -> None:
    """Register the exception handlers, and add the Problem model to the OpenAPI document."""
    for exception_type in (
        FinalsayError,
        RequestValidationError,
        HTTPException,
        ClientDisconnect,
        Exception,
    ):
        app.add_exception_handler(exception_type, handle_exception)
    build_schema = app.openapi

    def build_schema_with_problem() -> dict[str, Any]:
        # As a `response_model`, Problem would be listed with the wrong media type.
        schema = build_schema()
        schema["components"]["schemas"]["Problem"] = Problem.model_json_schema()
        return schema

    app.openapi = build_schema_with_problem  # type: ignore[method-assign]


async def handle_exception(request: Request, exception: Exception) -> Response:
    """Return the problem response for `exception`, and store its code for the request log."""
    error = _convert_exception(exception, request.scope)
    request.scope["finalsay.problem"] = error.code
    return build_problem_response(
        error, exception.headers if isinstance(exception, HTTPException) else None
    )


def _convert_exception(exception: Exception, scope: Scope) -> FinalsayError:
    """Map `exception` to a FinalsayError. An unexpected exception loses its message."""
    match exception:
        case FinalsayError():
            return exception
        case RequestValidationError():
            return convert_validation_errors(exception.errors(), location_offset=1)
        case HTTPException(status_code=413):
            return _build_too_large_error(scope)
        case HTTPException():
            return _ERROR_TYPES_BY_STATUS.get(exception.status_code, InvalidInput)(
                f"{exception.detail.rstrip('.')}."
            )
        case ClientDisconnect():
            return InvalidInput("The connection closed before the body was complete.")
    return FinalsayError("Something went wrong inside the service.")
