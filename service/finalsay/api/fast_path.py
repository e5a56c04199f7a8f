"""Serve the busiest routes without FastAPI's router and dependency solver.

Those two cost more than scoring a case. A route opts in with `@fast_path` and also remains an
ordinary route, which handles bodies that are chunked or exceed the size limit.
"""

import inspect
from collections.abc import Iterator
from typing import Any, get_type_hints

from fastapi import FastAPI, Request, Response
from fastapi.datastructures import DefaultPlaceholder
from fastapi.exceptions import WebSocketRequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from finalsay.api.problems import handle_exception
from finalsay.api.routing import MAX_BODY_BYTES, Endpoint, GuardedRoute, InjectedContext
from finalsay.errors import FinalsayError
from finalsay.text import format_list

_REQUIRED_OPTIONS: dict[str, Any] = {
    "methods": {"POST"},
    "dependencies": [],
    "max_body_size": None,
    "response_model_include": None,
    "response_model_exclude": None,
    "response_model_by_alias": True,
    "response_model_exclude_unset": False,
    "response_model_exclude_defaults": False,
    "response_model_exclude_none": False,
}


def fast_path[F: Endpoint](endpoint: F) -> F:
    """Mark a POST endpoint that takes only `context`, a JSON `body` and `str` path parameters."""
    endpoint.__dict__["fast_path"] = True
    return endpoint


def build_stack_with_fast_path(app: FastAPI) -> ASGIApp:
    """Build the middleware stack of `app` with the fast path inside any added middleware.

    Raises:
        TypeError: If a marked route uses a feature that the fast path would ignore.
    """
    routes = []
    for route in app.routes:
        if isinstance(route, APIRoute) and hasattr(route.endpoint, "fast_path"):
            if unsupported := [
                *_find_unsupported_route_features(route),
                *_find_unsupported_app_features(app),
            ]:
                raise TypeError(
                    f"The fast path cannot honour {format_list(unsupported)}. "
                    f"Remove @fast_path from `{route.name}`."
                )
            routes.append(route)
    if not app.user_middleware:
        return _FastPathMiddleware(app.build_middleware_stack(), routes)
    # The last middleware is the innermost, so all added middleware runs first.
    app.user_middleware.append(Middleware(_FastPathMiddleware, routes))
    return app.build_middleware_stack()


def _find_unsupported_route_features(route: APIRoute) -> Iterator[str]:
    """Yield a description of each feature of `route` that the fast path does not implement."""
    hints = get_type_hints(route.endpoint, include_extras=True)
    parameters = inspect.signature(route.endpoint).parameters
    for name, parameter in parameters.items():
        is_supported = (
            (name == "context" and hints.get(name) == InjectedContext)
            or (name == "body" and _is_model(hints.get(name)))
            or (name in route.param_convertors and hints.get(name) is str)
        )
        if not is_supported or parameter.default is not parameter.empty:
            yield f"the parameter `{name}`"
    for option, expected in _REQUIRED_OPTIONS.items():
        if getattr(route, option) != expected:
            yield f"the option `{option}`"
    requirements = {
        "a route outside `guarded_router`": isinstance(route, GuardedRoute),
        "a function that is not async": inspect.iscoroutinefunction(route.endpoint),
        "a function without `context` and `body`": {"context", "body"} <= parameters.keys(),
        "a converter in the path": route.path == route.path_format,
        "the option `response_class`": isinstance(route.response_class, DefaultPlaceholder),
        "the option `response_model`": route.response_model in (None, hints.get("return")),
        "a reply that is not a model": _is_model(route.response_model),
    }
    yield from (description for description, is_met in requirements.items() if not is_met)


def _find_unsupported_app_features(app: FastAPI) -> Iterator[str]:
    """Yield a description of each application-wide setting that the fast path would bypass."""
    if app.router.dependencies:
        yield "the application's `dependencies`"
    for exception_type, handler in app.exception_handlers.items():
        if (
            handler is not handle_exception
            and exception_type is not WebSocketRequestValidationError
        ):
            yield f"the exception handler for {exception_type}"


def _is_model(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, BaseModel)


class _FastPathMiddleware:
    """Dispatches matching POST requests directly to their endpoints."""

    def __init__(self, app: ASGIApp, routes: list[Any]) -> None:
        self._app, self._routes = app, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and _is_within_limit(scope):
            for route in self._routes:
                if match := route.path_regex.match(scope["path"]):
                    scope["route"], scope["path_params"] = route, match.groupdict()
                    request = Request(scope, receive)
                    try:
                        response = await _call_endpoint(route, request)
                    except Exception as error:
                        await (await handle_exception(request, error))(scope, receive, send)
                        if isinstance(error, FinalsayError | HTTPException | ClientDisconnect):
                            return
                        raise
                    await response(scope, receive, send)
                    return
        await self._app(scope, receive, send)


async def _call_endpoint(route: GuardedRoute, request: Request) -> Response:
    """Authorize the request, parse its body, call the endpoint and serialize the result."""
    context = await route.authorize_request(request)
    body = route.parse_body(await request.body())
    path_parameters = {
        field.name: request.path_params[field.name] for field in route.dependant.path_params
    }
    result = await route.endpoint(context=context, body=body, **path_parameters)
    # As in FastAPI, the declared model decides which fields are sent, even for a subclass.
    content = route.response_model.__pydantic_serializer__.to_json(result, by_alias=True)
    return Response(content, route.status_code or 200, None, "application/json")


def _is_within_limit(scope: Scope) -> bool:
    """Return whether the request declares a Content-Length of at most MAX_BODY_BYTES."""
    headers = dict(scope["headers"])
    length = headers.get(b"content-length", b"")
    return (
        length.isdigit() and int(length) <= MAX_BODY_BYTES and b"transfer-encoding" not in headers
    )
