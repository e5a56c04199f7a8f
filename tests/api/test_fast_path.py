"""The fast path rejects unsupported routes at startup, and otherwise behaves like FastAPI."""

import json
from typing import Annotated

import pytest
from fastapi import (
    BackgroundTasks,
    Body,
    Cookie,
    Depends,
    FastAPI,
    Header,
    Path,
    Request,
    Response,
)
from fastapi import routing as fastapi_routing
from fastapi.responses import HTMLResponse
from fastapi.testclient import TestClient
from pydantic import BaseModel

from finalsay.api.fast_path import build_stack_with_fast_path, fast_path
from finalsay.api.problems import install_problem_handlers
from finalsay.api.routing import InjectedContext, allow, create_guarded_router
from finalsay.auth.roles import Action
from finalsay.errors import NotFound


class Note(BaseModel):
    text: str


class SignedNote(Note):
    author: str


def raise_not_found():
    raise NotFound("The dependency ran.")


def build_app(endpoint, path="/notes/{id}", *, fast=True, router_dependencies=(), **options):
    router = create_guarded_router("Notes")
    router.dependencies += router_dependencies
    endpoint = allow(Action.ASSESS)(fast_path(endpoint) if fast else endpoint)
    router.add_api_route(path, endpoint, **{"methods": ["POST"], **options})
    app = FastAPI(routes=router.routes)
    install_problem_handlers(app)
    return app


def build_echo_endpoint():
    async def endpoint(context: InjectedContext, id: str, body: Note) -> Note:
        return SignedNote(text=f"{id} {body.text}", author="private")

    return endpoint


@pytest.fixture
def serve(api_with):
    """A function that serves an application on top of the toy program's server."""
    api = api_with()

    def start(app):
        app.state.server = api.client.app.state.server
        app.middleware_stack = build_stack_with_fast_path(app)
        api.client = TestClient(app)
        return api

    return start


@pytest.fixture
def solved_routes(monkeypatch):
    """The names of the routes whose dependencies FastAPI solved."""
    names, solve = [], fastapi_routing.solve_dependencies

    def record_and_solve(*, dependant, **options):
        if dependant.path:
            names.append(dependant.call.__name__)
        return solve(dependant=dependant, **options)

    monkeypatch.setattr(fastapi_routing, "solve_dependencies", record_and_solve)
    return names


def test_only_assessing_and_deciding_take_the_fast_path(api_with, solved_routes):
    api = api_with()
    assert api.decide(api.assess(case_id="A"), "high").status_code == 201
    assert solved_routes == []
    assert api.post("/assessments/batch", {"items": [api.make_case()]}).status_code == 201
    assert solved_routes == ["assess_batch"]
    fast_routes = {
        route.name
        for route in api.client.app.routes
        if hasattr(getattr(route, "endpoint", None), "fast_path")
    }
    assert fast_routes == {"assess", "decide"}


@pytest.mark.parametrize(
    "hint",
    [
        bool,
        str,
        Note,
        Annotated[str, Header()],
        Annotated[str, Cookie()],
        Annotated[None, Depends(raise_not_found)],
        Request,
        Response,
        BackgroundTasks,
    ],
)
def test_unsupported_parameter_fails_at_startup(hint):
    async def endpoint(context: InjectedContext, body: Note, extra: hint) -> Note: ...

    with pytest.raises(TypeError, match=r"`extra`.*Remove @fast_path from `endpoint`"):
        build_stack_with_fast_path(build_app(endpoint))


async def take_typed_id(context: InjectedContext, id: int, body: Note) -> Note: ...
async def take_bounded_id(
    context: InjectedContext, id: Annotated[str, Path(max_length=3)], body: Note
) -> Note: ...
async def take_id_bounded_by_default(
    context: InjectedContext, body: Note, id: str = Path(max_length=3)
) -> Note: ...
async def take_embedded_body(
    context: InjectedContext, body: Annotated[Note, Body(embed=True)]
) -> Note: ...
async def take_other_context(
    context: Annotated[None, Depends(raise_not_found)], body: Note
) -> Note: ...
async def take_no_body(context: InjectedContext) -> Note: ...
async def return_raw_response(context: InjectedContext, body: Note) -> Response: ...
def run_synchronously(context: InjectedContext, body: Note) -> Note: ...


@pytest.mark.parametrize(
    ("endpoint", "options", "expected_message"),
    [
        (take_typed_id, {}, "`id`"),
        (take_bounded_id, {}, "`id`"),
        (take_id_bounded_by_default, {}, "`id`"),
        (take_embedded_body, {}, "`body`"),
        (take_other_context, {}, "`context`"),
        (take_no_body, {}, "without `context` and `body`"),
        (return_raw_response, {}, "not a model"),
        (run_synchronously, {}, "not async"),
        (build_echo_endpoint(), {"path": "/notes/{id:int}"}, "converter"),
        (build_echo_endpoint(), {"dependencies": [Depends(raise_not_found)]}, "`dependencies`"),
        (
            build_echo_endpoint(),
            {"router_dependencies": [Depends(raise_not_found)]},
            "`dependencies`",
        ),
        (build_echo_endpoint(), {"methods": ["PUT"]}, "`methods`"),
        (build_echo_endpoint(), {"max_body_size": 10}, "`max_body_size`"),
        (build_echo_endpoint(), {"response_class": HTMLResponse}, "`response_class`"),
        (build_echo_endpoint(), {"response_model": SignedNote}, "`response_model`"),
        (build_echo_endpoint(), {"response_model_exclude": {"text"}}, "`response_model_exclude`"),
    ],
)
def test_unsupported_route_fails_at_startup(endpoint, options, expected_message):
    with pytest.raises(TypeError, match=expected_message):
        build_stack_with_fast_path(build_app(endpoint, **options))


def test_the_applications_own_dependencies_and_handlers_are_refused_at_start_up():
    app = build_app(build_echo_endpoint())
    app.router.dependencies.append(Depends(raise_not_found))
    app.add_exception_handler(KeyError, lambda *_: Response())
    with pytest.raises(TypeError, match=r"application's `dependencies`.*KeyError"):
        build_stack_with_fast_path(app)


def test_added_middleware_runs_once_before_the_fast_path(serve, solved_routes):
    app, middleware_calls = build_app(build_echo_endpoint()), []

    @app.middleware("http")
    async def check_request(request, call_next):
        middleware_calls.append(request.url.path[-1])
        return (
            Response(status_code=403) if middleware_calls[-1] == "2" else await call_next(request)
        )

    api = serve(app)
    statuses = [api.post(f"/notes/{id}", {"text": "a"}).status_code for id in (1, 2)]
    assert (statuses, middleware_calls, solved_routes) == ([200, 403], ["1", "2"], [])


def test_a_dependency_given_when_a_router_is_included_runs(serve):
    router, app = create_guarded_router("Notes"), FastAPI()
    router.post("/notes/{id}")(allow(Action.ASSESS)(fast_path(build_echo_endpoint())))
    app.include_router(router, dependencies=[Depends(raise_not_found)])
    install_problem_handlers(app)
    assert serve(app).post("/notes/1", {"text": "a"}).json()["detail"] == "The dependency ran."


def test_fast_path_responses_have_cors_headers(api_with, solved_routes):
    api = api_with(cors_origins="https://desk.example")
    api.client.headers["Origin"] = "https://desk.example"
    for body, status in [(api.make_case(), 201), ({}, 422)]:
        response = api.post("/assessments", body)
        assert response.status_code == status
        assert response.headers["access-control-allow-origin"] == "https://desk.example"
    assert solved_routes == []


def test_an_ordinary_route_gets_its_query_headers_and_dependencies(serve):
    async def endpoint(
        context: InjectedContext,
        body: Note,
        office: Annotated[str, Header()],
        stamp: Annotated[str, Depends(lambda: "stamped")],
        dry_run: bool = False,
    ) -> Note:
        return Note(text=f"{body.text} {office} {stamp} {dry_run}")

    api = serve(build_app(endpoint, fast=False))
    api.client.headers["Office"] = "north"
    assert api.post("/notes/1?dry_run=true", {"text": "a"}).json()["text"] == "a north stamped True"
    assert api.post("/notes/1?dry_run=maybe", {"text": "a"}).json()["field"] == "dry_run"


def test_an_optional_body_may_be_left_out(serve):
    async def endpoint(context: InjectedContext, body: Note | None = None) -> Note:
        return body or Note(text="none")

    api = serve(build_app(endpoint, fast=False))
    assert api.call("POST", "/notes/1").json() == {"text": "none"}
    assert api.post("/notes/1", {"text": "a"}).json() == {"text": "a"}


@pytest.mark.parametrize("media_type", [None, "application/json", "text/plain"])
def test_fast_and_ordinary_paths_return_identical_responses(serve, solved_routes, media_type):
    bodies = [b"", b"null", b"[]", b"{", b"\xff", b'{"text": 1}', b'{"text": "\\ud800"}']
    bodies += [b'{"text": %b}' % (b"[" * 100_000), json.dumps({"text": "é"}).encode()]

    def collect_responses(fast):
        api = serve(build_app(build_echo_endpoint(), fast=fast))
        api.client.headers.update({"Content-Type": media_type} if media_type else {})
        responses = [api.call("POST", "/notes/1", content=body) for body in bodies]
        return [
            (response.status_code, response.headers["content-type"], response.json())
            for response in responses
        ]

    fast = collect_responses(fast=True)
    assert solved_routes == []
    assert collect_responses(fast=False) == fast
    assert solved_routes == ["endpoint"]
    assert [status for status, _, _ in fast] == [422] * 8 + [200]
    assert fast[-1][2] == {"text": "1 é"}


@pytest.mark.parametrize("fast", [True, False])
def test_caller_is_authorized_before_the_body_is_read(serve, monkeypatch, fast):
    api = serve(build_app(build_echo_endpoint(), fast=fast))
    monkeypatch.setattr(Request, "stream", lambda _: pytest.fail("The body was read."))
    assert api.client.post("/v1/programs/toy/notes/1", content="{").status_code == 401
    assert api.call("POST", "/notes/1", "auditor", content="{").status_code == 403
