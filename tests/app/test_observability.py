"""Request ids, default headers, CORS and the omission of personal data from logs."""

import gc
import json
import logging
import sys

import pytest
from fastapi.testclient import TestClient

from finalsay.api.routing import RequestContext
from finalsay.app.logs import JsonFormatter
from finalsay.app.web import create_app
from finalsay.cases import assessments

PRIVATE_VALUE = "-".join(["private", "value"])


def test_every_response_has_default_headers_and_a_unique_request_id(api_with):
    api = api_with()
    responses = [
        api.post("/assessments", api.make_case()),
        api.post("/assessments", {}),
        api.get("/nowhere"),
        api.client.get("/v1/programs"),
    ]
    assert [response.status_code for response in responses] == [201, 422, 404, 401]
    assert {response.headers["cache-control"] for response in responses} == {"no-store"}
    assert {response.headers["x-content-type-options"] for response in responses} == {"nosniff"}
    assert len({response.headers["x-request-id"] for response in responses}) == 4


def test_a_proxys_request_id_is_kept_only_if_it_cannot_be_a_name(api_with):
    client = api_with().client
    for request_id, is_accepted in [("0af7651916cd43dd8448eb211c80319c", True), ("case-17", False)]:
        response = client.get("/health/live", headers={"X-Request-ID": request_id})
        assert (response.headers["x-request-id"] == request_id) is is_accepted


def test_unhandled_exception_returns_a_logged_500_with_default_headers(
    api_with, monkeypatch, caplog, capfd
):
    def raise_error(*_):
        raise ValueError(PRIVATE_VALUE)

    api = api_with()
    caplog.set_level(logging.INFO, "finalsay")
    monkeypatch.setattr(assessments, "assess_case", raise_error)
    with TestClient(create_app(api.service), raise_server_exceptions=False) as api.client:
        response = api.post("/assessments", api.make_case())
    assert (response.status_code, response.headers["cache-control"]) == (500, "no-store")
    assert PRIVATE_VALUE not in response.text
    line = json.loads(capfd.readouterr().err)
    assert (line["request_id"], line["code"]) == (
        response.headers["x-request-id"],
        "internal_error",
    )


@pytest.mark.parametrize(
    ("logger", "message", "arguments"),
    [
        ("uvicorn.error", "Exception in ASGI application\n", ()),
        ("uvicorn.error", "Returned %s.", (PRIVATE_VALUE,)),
        ("asyncio", f"Exception in callback work({PRIVATE_VALUE})", ()),
        ("py.warnings", f"file.py:1: UserWarning: {PRIVATE_VALUE}\n", ()),
    ],
)
def test_logged_exception_has_frames_but_no_values(logger, message, arguments):
    try:
        raise ValueError(PRIVATE_VALUE) from KeyError(PRIVATE_VALUE)
    except ValueError:
        record = logging.LogRecord(logger, logging.ERROR, "", 1, message, arguments, sys.exc_info())
    line = JsonFormatter().format(record)
    assert PRIVATE_VALUE not in line
    exception = json.loads(line)["exception"]
    assert (exception["type"], exception["cause"]) == ("ValueError", "KeyError")
    assert __file__ in exception["frames"][0]


def test_cors_allows_only_configured_origins(api_with):
    def is_origin_allowed(api, origin):
        response = api.client.get("/health/live", headers={"Origin": origin})
        return "access-control-allow-origin" in response.headers

    assert not is_origin_allowed(api_with(), "https://desk.example")
    api = api_with(cors_origins="https://desk.example")
    assert is_origin_allowed(api, "https://desk.example")
    assert not is_origin_allowed(api, "https://other.example")


def test_request_context_is_not_in_a_reference_cycle(api):
    def count_contexts():
        return sum(type(instance) is RequestContext for instance in gc.get_objects())

    gc.disable()
    try:
        count_before = count_contexts()
        for _ in range(10):
            api.decide(api.assess(), "high")
        assert count_contexts() - count_before < 5
    finally:
        gc.enable()
