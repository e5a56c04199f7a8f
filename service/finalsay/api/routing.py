"""Deny-by-default routing: every route declares the action that it requires.

    @router.get("/models")
    @allow(Action.READ_MODELS)
    async def list_models(context: InjectedContext) -> ModelList: ...

The caller is authorized before the body is read. The parameter named `body` is parsed as JSON,
regardless of Content-Type, by Pydantic's parser, which limits nesting depth.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any, NamedTuple, get_type_hints

from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import BaseModel, TypeAdapter, ValidationError
from starlette.datastructures import MutableHeaders

from finalsay.api.problems import PROBLEM_RESPONSES, convert_validation_errors
from finalsay.auth.roles import ALLOWED_ROLES, Action, Caller, Identity
from finalsay.cases.context import UseCase
from finalsay.cases.idempotency import IdempotencyKey
from finalsay.errors import NotAuthenticated, TooLarge
from finalsay.ledger.store import Write
from finalsay.service import Service
from finalsay.workers.audit_worker import current_request
from finalsay.workers.server import Server

type Endpoint = Callable[..., Awaitable[Any]]
type Handler = Callable[[Request], Coroutine[Any, Any, Response]]

PROGRAM_PATH = "/v1/programs/{program}"
MAX_BODY_BYTES = 1_000_000
MAX_BATCH_BODY_BYTES = 32_000_000
MAX_JSON_CONTAINERS = 100_000
MAX_JSON_VALUES = 2_500_000

_SCORING_ACTIONS = (Action.ASSESS, Action.ASSESS_BATCH, Action.DECIDE, Action.ASSIGN)
_IDEMPOTENCY_KEY_PARAMETER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Sent again with the same body, it gives the first reply and writes nothing.",
    "schema": {"type": "string", "minLength": 1, "maxLength": 255},
}
_PROGRAM_PARAMETER = {
    "name": "program",
    "in": "path",
    "required": True,
    "schema": {"type": "string"},
}


class RequestContext(NamedTuple):
    """The authorized caller and target of a request, stored in its ASGI scope.

    It must not reference the request: collecting the reference cycles would pause the server.
    """

    server: Server
    identity: Identity
    caller: Caller
    program: str
    path: str
    idempotency_key: str | None

    @property
    def service(self) -> Service:
        return self.server.service

    def build_idempotency_key(self, body: BaseModel) -> IdempotencyKey:
        return IdempotencyKey.from_request(self.idempotency_key, self.caller, self.path, body)

    async def run_query[**P, T](
        self, use_case: UseCase[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a blocking `use_case` in a thread, for this caller and program."""
        return await asyncio.to_thread(
            use_case, self.service.decisions, self.caller, self.program, *args, **kwargs
        )

    async def commit[**P, T](
        self, use_case: UseCase[P, Write[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Commit the write that `use_case` builds for this caller and program."""
        write = use_case(self.service.decisions, self.caller, self.program, *args, **kwargs)
        return await self.server.commits.write(write)


async def _get_request_context(
    request: Request, _: Annotated[Any, Depends(HTTPBearer(auto_error=False))]
) -> RequestContext:
    """Return the stored context. The unused dependency adds the bearer scheme to OpenAPI."""
    context: RequestContext = request.scope["finalsay.context"]
    return context


InjectedContext = Annotated[RequestContext, Depends(_get_request_context)]


def allow[F: Endpoint](action: Action) -> Callable[[F], F]:
    """Return a decorator that declares the `action` that an endpoint requires."""

    def mark_endpoint(endpoint: F) -> F:
        endpoint.__dict__["action"] = action
        return endpoint

    return mark_endpoint


class _ParsedRequest(Request):
    """Supplies FastAPI with the validated body, so that it does not parse the JSON again."""

    parsed_body: Any

    async def json(self) -> Any:
        return self.parsed_body


class GuardedRoute(APIRoute):
    """A route that authorizes the caller before it reads the request body."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        self.action: Action = endpoint.__dict__["action"]
        body_type = get_type_hints(endpoint).get("body")
        self._body_adapter: TypeAdapter[Any] | None = body_type and TypeAdapter(body_type)
        parameters: list[dict[str, Any]] = [_PROGRAM_PARAMETER] if "{program}" in path else []
        if "POST" in options["methods"]:
            parameters.append(_IDEMPOTENCY_KEY_PARAMETER)
        roles = [str(role) for role in ALLOWED_ROLES[self.action]]
        options["openapi_extra"] = {
            "parameters": parameters,
            "x-roles": roles,
            **(options["openapi_extra"] or {}),
        }
        super().__init__(path, endpoint, **options)
        self.description = f"{self.description}\n\nRoles: {', '.join(roles)}.".strip()

    def get_route_handler(self) -> Handler:
        default_handler = super().get_route_handler()

        async def handle_request(request: Request) -> Response:
            await self.authorize_request(request)
            current_request.set(request)
            if self._body_adapter and self.body_field:
                request = _ParsedRequest(request.scope, request.receive)
                if (raw_body := await request.body()) or self.body_field.field_info.is_required():
                    request.parsed_body = self.parse_body(raw_body)
                    MutableHeaders(scope=request.scope)["content-type"] = "application/json"
            return await default_handler(request)

        return handle_request

    async def authorize_request(self, request: Request) -> RequestContext:
        """Authenticate and authorize the caller, load the program and store the context."""
        # Read the scope directly: Starlette's wrappers cost more than authenticating the key.
        scope = request.scope
        server: Server = scope["app"].state["server"]
        headers, (client_address, _) = dict(scope["headers"]), scope.get("client") or ("", 0)
        scheme, _, credential = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        if scheme.lower() != "bearer" or not credential.strip():
            raise NotAuthenticated("Send a key in the header `Authorization: Bearer KEY`.")
        identity = await server.authenticator.authenticate(credential.strip(), client_address)
        program = scope["path_params"].get("program")
        caller = identity.authorize(self.action, program)
        if program and self.action in _SCORING_ACTIONS:
            await server.ensure_program_loaded(program)
        elif program:
            await asyncio.to_thread(server.service.registry.load_state, program)
        raw_idempotency_key = headers.get(b"idempotency-key")
        idempotency_key = (
            None if raw_idempotency_key is None else raw_idempotency_key.decode("latin-1")
        )
        context = RequestContext(
            server, identity, caller, program or "", scope["path"], idempotency_key
        )
        scope["finalsay.context"] = context
        return context

    def parse_body(self, raw_body: bytes) -> Any:
        """Validate `raw_body` as the endpoint's `body` type, or raise InvalidInput."""
        assert self._body_adapter
        if len(raw_body) > MAX_BODY_BYTES:
            _check_json_complexity(raw_body)
        try:
            return self._body_adapter.validate_json(raw_body)
        except ValidationError as error:
            raise convert_validation_errors(
                error.errors(include_url=False, include_input=False)
            ) from None


def _check_json_complexity(raw_body: bytes) -> None:
    """Raise TooLarge for too many JSON values, each of which takes far more memory than bytes."""
    if (
        raw_body.count(b"{") + raw_body.count(b"[") > MAX_JSON_CONTAINERS
        or raw_body.count(b",") > MAX_JSON_VALUES
    ):
        raise TooLarge(
            f"A body has at most {MAX_JSON_CONTAINERS:,} objects and lists, and "
            f"{MAX_JSON_VALUES:,} values."
        )


def create_guarded_router(tag: str, prefix: str = PROGRAM_PATH) -> APIRouter:
    """Return a router of GuardedRoutes whose operation ids are their function names."""
    return APIRouter(
        prefix=prefix,
        tags=[tag],
        route_class=GuardedRoute,
        responses=PROBLEM_RESPONSES,
        generate_unique_id_function=lambda route: route.name,
    )
