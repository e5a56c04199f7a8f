"""Limits on body size, nesting, field length, request rate and key lifetime."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from fastapi.testclient import TestClient

from finalsay.app.service import open_service
from finalsay.auth.rate_limits import MAX_CACHED_CALLERS, RateLimiter
from finalsay.auth.roles import Role
from finalsay.errors import NotAuthenticated
from finalsay.settings import Settings
from tests.console.helpers import ConsoleClient

UNKNOWN_KEY_HEADERS = {"Authorization": "Bearer fs_" + "0" * 48}


def parse_problem(response):
    assert response.headers["content-type"] == "application/problem+json"
    return response.status_code, response.json()["code"]


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    ("path", "limit"), [("/assessments", 1_000_000), ("/assessments/batch", 32_000_000)]
)
def test_body_is_accepted_up_to_its_size_limit(api_with, path, limit, chunked):
    api = api_with()
    body = json.dumps({"items": [api.make_case()]} if "batch" in path else api.make_case()).encode()

    def post(size):
        content = body.ljust(size)
        return api.call("POST", path, content=iter([content]) if chunked else content)

    assert post(limit).status_code == 201
    response = post(limit + 1)
    assert parse_problem(response) == (413, "too_large")
    assert f"{limit:,}" in response.json()["detail"]
    assert response.headers["cache-control"] == "no-store"


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_deep_nesting_is_refused(api_with, opening, closing):
    api = api_with()
    for depth in (201, 100_000):
        body = f'{{"features": {opening * depth}1{closing * depth}}}'
        response = api.call("POST", "/assessments", content=body)
        assert parse_problem(response) == (422, "invalid_input")
        assert "recursion limit" in response.json()["detail"]


def test_batch_is_limited_to_1000_cases(api_with):
    api = api_with()
    cases, position_before = [api.make_case() for _ in range(1001)], api.position
    response = api.post("/assessments/batch", {"items": cases})
    assert (parse_problem(response), api.position) == ((422, "invalid_input"), position_before)
    assert "1000" in response.json()["detail"]
    assert api.post("/assessments/batch", {"items": cases[:1000]}).status_code == 201


def test_names_notes_and_idempotency_keys_have_a_maximum_length(api_with):
    api = api_with()
    assessment = api.assess(case_id="c" * 200)
    for field, response in {
        "case_id": api.post("/assessments", api.make_case(case_id="c" * 201)),
        "groups.sex": api.post("/assessments", api.make_case(groups={"sex": "s" * 201})),
        "note": api.decide(assessment, "high", note="n" * 10_001),
        "Idempotency-Key": api.decide(assessment, "high", idempotency_key="k" * 256),
    }.items():
        assert (response.status_code, response.json()["field"]) == (422, field)
    assert (
        api.decide(assessment, "high", note="n" * 10_000, idempotency_key="k" * 255).status_code
        == 201
    )


def test_failed_sign_ins_are_limited_but_lock_out_no_valid_key(api_with):
    api = api_with(failed_sign_ins_per_minute=3)
    responses = [api.client.get("/v1/programs", headers=UNKNOWN_KEY_HEADERS) for _ in range(5)]
    assert [response.status_code for response in responses] == [401, 401, 401, 429, 429]
    assert parse_problem(responses[-1]) == (429, "rate_limited")
    assert 1 <= int(responses[-1].headers["retry-after"]) <= 20
    assert [api.get("", "counselor:newcomer").status_code for _ in range(5)] == [200] * 5
    other_address_client = TestClient(api.client.app, client=("127.0.0.2", 1))
    assert other_address_client.get("/v1/programs", headers=UNKNOWN_KEY_HEADERS).status_code == 401


def test_the_consoles_sign_in_shares_the_limit_on_failures(api_with):
    api = api_with(failed_sign_ins_per_minute=2)
    valid_key = api.service.keys.create_key("k1", Role.COUNSELOR, actor="test")
    assert api.client.get("/v1/programs", headers=UNKNOWN_KEY_HEADERS).status_code == 401
    responses = [
        api.client.post("/console/sign-in", data={"key": key}, follow_redirects=False)
        for key in ("wrong", "wrong", valid_key)
    ]
    assert [response.status_code for response in responses] == [401, 429, 303]
    assert f"Try again in {responses[1].headers['retry-after']} s" in responses[1].text


def test_rate_limited_session_gets_retry_after(api_with):
    response = ConsoleClient(api_with(requests_per_minute=1), "counselor").get("/open")
    assert response.status_code == 429
    assert f"Try again in {response.headers['retry-after']} s" in response.text


def test_a_key_over_its_rate_is_refused_and_writes_nothing(api_with):
    api = api_with(requests_per_minute=2)
    api.assess(), api.assess()
    position_before, response = api.position, api.post("/assessments", api.make_case())
    assert (parse_problem(response), api.position) == ((429, "rate_limited"), position_before)
    assert 1 <= int(response.headers["retry-after"]) <= 30
    assert api.get("", "frontend:another").status_code == 200


def test_token_bucket_refills_after_retry_delay_and_is_capped():
    now = 0
    limiter = RateLimiter(6, lambda: now)
    assert [limiter.consume_token("a") for _ in range(8)] == [0] * 6 + [10, 10]
    now = 10
    assert [limiter.consume_token("a"), limiter.consume_token("a")] == [0, 10]
    now = 10_000
    assert [limiter.consume_token("a") for _ in range(7)] == [0] * 6 + [10]


def test_the_default_rate_is_far_above_ten_thousand_a_second():
    assert Settings().requests_per_minute / 60 >= 10 * 10_000


def test_rate_limiter_memory_is_bounded():
    limiter = RateLimiter(5)
    for caller in range(3 * MAX_CACHED_CALLERS):
        limiter.consume_token(str(caller))
    assert len(limiter) == MAX_CACHED_CALLERS


def test_key_is_rejected_from_its_expiry_time(sqlite_settings):
    now = datetime(2030, 1, 1, tzinfo=UTC)
    with open_service(sqlite_settings, create=True, clock=lambda: now) as service:
        expiry = now + timedelta(days=1)
        key = service.keys.create_key("temp", Role.AUDITOR, actor="test", expires_at=expiry)
        now = expiry - timedelta(seconds=1)
        identity = service.keys.authenticate(key)
        now = expiry
        with pytest.raises(NotAuthenticated, match="expired"):
            service.keys.authenticate(key)
        with pytest.raises(NotAuthenticated, match="expired"):
            service.keys.get_identity(identity.id)


@pytest.mark.parametrize("item", [b"{}", b"0"])
def test_a_body_of_millions_of_tiny_values_is_refused_before_it_is_parsed(api_with, item):
    body = b'{"items":[' + b",".join([item] * 3_000_000) + b"]}"
    response = api_with().call("POST", "/assessments/batch", "frontend", content=body)
    assert (response.status_code, "2,500,000 values" in response.json()["detail"]) == (413, True)


def test_413_response_has_cors_headers_that_expose_the_cursor(api_with):
    api = api_with(cors_origins="https://desk.example")
    api.client.headers["Origin"] = "https://desk.example"
    response = api.call("POST", "/assessments", "frontend", content=b" " * 1_000_001)
    assert (response.status_code, response.json()["code"]) == (413, "too_large")
    assert response.headers["access-control-allow-origin"] == "https://desk.example"
    assert "X-Next-Cursor" in response.headers["access-control-expose-headers"]


def test_the_problem_schema_is_defined_once(api_with):
    openapi_response = api_with().client.get("/openapi.json")
    assert openapi_response.text.count("Stable; branch on this.") == 1
    assert "code" in openapi_response.json()["components"]["schemas"]["Problem"]["properties"]
