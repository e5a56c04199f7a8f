"""Console sessions, page permissions, CSRF protection and error pages."""

import time

import jwt
import pytest
from fastapi.testclient import TestClient

from finalsay.app.service import open_service
from finalsay.app.web import create_app
from finalsay.auth.roles import Role
from finalsay.auth.session_revocation import revoke_session
from finalsay.console import (
    alerts,
    assessments,
    audits,
    case_entry,
    case_lists,
    case_records,
    drafts,
    feedback,
    login,
    questionnaire,
    sessions,
)
from finalsay.console.application import build_demo_link
from finalsay.settings import Settings
from tests.auth.provider import AUDIENCE, IDENTITY_ROLE_MAP, LocalProvider
from tests.console.helpers import ConsoleClient, extract_text, get_api_key, on_both_databases
from tests.support.processes import run_cli
from tests.support.toy import Api, create_test_client, install_toy_program

DECIDERS = {"counselor", "frontend", "supervisor", "admin"}
ASSESSORS = {"counselor", "frontend", "admin"}
AUDITORS = {"auditor", "admin"}
EXPECTED_ROLES = {
    "GET /open": DECIDERS,
    "GET /unassigned": DECIDERS,
    "POST /unassigned": DECIDERS,
    "GET /decided": DECIDERS,
    "GET /appeals": {"frontend", "supervisor", "admin"},
    "POST /case/appeal": {"frontend", "supervisor", "admin"},
    "POST /case/ruling": {"supervisor", "admin"},
    "GET /assessments/{id}/correct": ASSESSORS,
    "POST /assessments/{id}/correct": ASSESSORS,
    "POST /assessments/{id}/assignment": DECIDERS,
    "POST /assessments/{id}/withdrawal": DECIDERS,
    "GET /next": DECIDERS,
    "POST /assessments/{id}/approval": {"supervisor", "admin"},
    "GET /dissents": {"supervisor", "admin"},
    "GET /new": ASSESSORS,
    "POST /new": ASSESSORS,
    "GET /assessments/{id}": DECIDERS,
    "POST /assessments/{id}/initial": ASSESSORS,
    "POST /assessments/{id}/decision": DECIDERS,
    "GET /case": {"frontend", "supervisor", "auditor", "admin"},
    "GET /notice": DECIDERS | AUDITORS,
    "GET /feedback": ASSESSORS,
    "GET /survey": {"counselor"},
    "POST /survey": {"counselor"},
    "POST /alerts/{id}/acknowledgement": AUDITORS,
    "GET /audits": AUDITORS,
    "GET /rows": AUDITORS,
    "GET /report": AUDITORS,
    "GET /audits/{audit}": AUDITORS,
    "GET /audits/{audit}/finding": AUDITORS,
    "GET /audits/{audit}/tables/{key}.csv": AUDITORS,
    "GET /audits/{audit}/figures/{key}": AUDITORS,
    "GET ": DECIDERS | AUDITORS,
}
PROGRAM_INDEPENDENT_ROUTES = {
    "GET /sign-in",
    "GET /language/{tag}",
    "POST /sign-in",
    "GET /sign-on",
    "GET /callback",
    "GET /enter",
    "POST /sign-out",
    "POST /role",
    "GET /",
}


def is_signed_in(console):
    return console.get("/open").url.path != "/console/sign-in"


def test_every_page_has_a_row_in_the_table_of_roles():
    routes = [
        route
        for module in (
            alerts,
            audits,
            case_entry,
            case_lists,
            assessments,
            login,
            questionnaire,
            case_records,
            feedback,
        )
        for route in module.ROUTES
    ]
    registered_routes = {
        f"{method} {route.path.removeprefix('/programs/{program}')}"
        for route in routes
        for method in route.methods - {"HEAD"}
    }
    assert registered_routes == EXPECTED_ROLES.keys() | PROGRAM_INDEPENDENT_ROUTES


def test_page_authorizes_only_its_roles(api):
    install_toy_program(api.service, name="other")
    other_program_console, anonymous_console = ConsoleClient(api), ConsoleClient(api)
    other_program_console.sign_in(
        api.service.keys.create_key("x", Role.ADMIN, actor="test", program="other")
    )
    consoles = {role: ConsoleClient(api, role) for role in Role}

    def request_status(console, route):
        method, _, path = route.partition(" ")
        url = console.build_url(path.format(id="ab-1", audit="timing", key="none"))
        cookie = console.client.cookies.get(sessions.COOKIE_NAME)
        secret = api.service.decisions.secrets.sign_in
        token = cookie and sessions.derive_csrf_token(
            secret, sessions.verify_token(secret, "session", cookie)["jti"]
        )
        response = console.client.request(method, url, data={"token": token or ""})
        return 401 if "Your key" in response.text else response.status_code

    for route, roles in EXPECTED_ROLES.items():
        statuses = {role: request_status(console, route) for role, console in consoles.items()}
        assert {role for role, code in statuses.items() if code != 403} == roles, route
        assert max(statuses.values()) < 500, route
        assert (
            request_status(other_program_console, route),
            request_status(anonymous_console, route),
        ) == (403, 401), route


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_session_cookie_has_security_attributes_and_no_api_key(api, scheme):
    key = get_api_key(api, "counselor")
    cookie = (
        ConsoleClient(api, base_url=f"{scheme}://testserver").sign_in(key).headers["set-cookie"]
    )
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and "Path=/console" in cookie
    assert ("Secure" in cookie) == (scheme == "https")
    claims = jwt.decode(cookie.split(";")[0].split("=")[1], options={"verify_signature": False})
    assert claims.keys() == {"sub", "aud", "exp", "jti"}
    assert claims["sub"] not in key


def test_wrong_key_is_not_echoed_and_failures_are_rate_limited(settings):
    # The bucket refills one token per minute, so even a slow machine exhausts it.
    strict = settings.model_copy(update={"failed_sign_ins_per_minute": 1})
    with open_service(strict, create=True) as service, create_test_client(service) as client:
        responses = [ConsoleClient(Api(service, client)).sign_in("fs_wrong") for _ in range(2)]
    assert (responses[0].status_code, responses[-1].status_code) == (401, 429)
    assert "not known" in responses[0].text and "fs_wrong" not in responses[0].text
    assert all("set-cookie" not in response.headers for response in responses)


def test_a_session_ends_with_its_key_or_by_signing_out(api):
    revoked, signed_out = ConsoleClient(api, "counselor:k1"), ConsoleClient(api, "counselor:k2")
    assert is_signed_in(revoked) and is_signed_in(signed_out)
    api.service.keys.revoke_key("k1", actor="test")
    signed_out.submit_form(signed_out.get("/open"), "/sign-out", {})
    assert not is_signed_in(revoked) and not is_signed_in(signed_out)


@on_both_databases
def test_signing_out_ends_a_copied_cookie_on_another_replica_and_no_other_session(api, settings):
    signed_out, other_session = (
        ConsoleClient(api, "counselor:k1"),
        ConsoleClient(api, "counselor:k1"),
    )
    cookie = signed_out.client.cookies[sessions.COOKIE_NAME]
    with open_service(settings) as replica, create_test_client(replica) as client:
        copy = ConsoleClient(Api(replica, client))
        copy.client.cookies.set(sessions.COOKIE_NAME, cookie)
        form = copy.get("/new")
        assert is_signed_in(copy)
        signed_out.submit_form(signed_out.get("/open"), "/sign-out", {})
        assert not is_signed_in(copy) and is_signed_in(other_session)
        assert copy.submit_form(form, "/new", {"case_id": "c"}).status_code == 401


def test_two_sign_outs_of_one_session_leave_one_entry_that_verifies(service, settings):
    position_before = service.ledger.read_head("_service")[0]
    for _ in range(2):
        revoke_session(service.ledger, "same", actor="k1")
    assert service.ledger.read_head("_service")[0] == position_before + 1
    run_cli(settings, "verify")


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("body", [b"key=" + b"x" * 1_000_000, b"a=&" * 3000], ids=["long", "many"])
def test_an_oversize_form_is_refused_with_a_page(api, body, chunked):
    response = api.client.post("/console/sign-in", content=iter([body]) if chunked else body)
    assert response.status_code == 413 and "<h1>The form is too long</h1>" in response.text


def test_expired_forged_or_wrong_purpose_token_is_not_a_session(api):
    secret = api.service.decisions.secrets.sign_in
    key_id = api.service.keys.authenticate(get_api_key(api, "admin")).id
    expired = jwt.encode(
        {"sub": key_id, "aud": "session", "jti": "x", "exp": 1}, jwt.Key.from_secret(secret)
    )
    invalid_tokens = [expired, sessions.issue_for_key(b"x" * 32, "session", key_id), "a.b.c"]
    for cookie in [*invalid_tokens, sessions.issue_for_key(secret, "link", key_id)]:
        console = ConsoleClient(api)
        console.client.cookies.set(sessions.COOKIE_NAME, cookie)
        assert not is_signed_in(console)


def test_sign_in_redirects_only_to_a_local_return_path(api):
    console = ConsoleClient(api)
    sign_in_page = console.get("/case", case_id="a b&c")
    assert (
        console.submit_form(
            sign_in_page, "/sign-in", {"key": get_api_key(api, "auditor")}
        ).url.params["case_id"]
        == "a b&c"
    )
    for return_path in (
        "//example.invalid",
        "https://example.invalid",
        "/\\example.invalid",
        "/a\r\nb: c",
    ):
        assert (
            console.sign_in(get_api_key(api, "auditor"), then=return_path).headers["location"]
            == "/console/"
        )


@pytest.mark.parametrize(
    "headers",
    [{"Sec-Fetch-Site": "cross-site"}, {"Sec-Fetch-Site": "same-site"}, {"Origin": "null"}],
)
def test_a_post_from_another_site_is_refused(api, headers):
    console = ConsoleClient(api, "counselor:k1")
    page, position_before = console.get("/new"), api.position
    assert console.submit_form(page, "/new", {"case_id": "c"}, headers=headers).status_code == 403
    assert ConsoleClient(api).sign_in(console.key, headers).status_code == 403
    assert api.position == position_before


def test_a_form_from_another_session_is_refused(api):
    first_session, second_session = (
        ConsoleClient(api, "counselor:k1"),
        ConsoleClient(api, "counselor:k1"),
    )
    page, position_before = first_session.get("/new"), api.position
    assert second_session.submit_form(page, "/new", {"case_id": "c"}).status_code == 403
    assert (
        first_session.submit_form(page, "/new", {"case_id": "c", "token": "é"}).status_code == 403
    )
    assert api.position == position_before


def test_disconnect_during_form_upload_returns_422(api):
    async def run_with_disconnect(scope, _, send):
        async def disconnect():
            return {"type": "http.disconnect"}

        await api.client.app(scope, disconnect, send)

    assert (
        TestClient(run_with_disconnect).post("/console/sign-in", data={"key": "k"}).status_code
        == 422
    )


def test_pages_and_errors_are_html_under_a_strict_policy_and_are_not_stored(api):
    console = ConsoleClient(api, "admin")
    paths = {
        "/open": 200,
        "/open?after=x": 422,
        "/open?unknown=1": 422,
        "/case?case_id=%00": 422,
        "/feedback?counselor=k&after=-1": 422,
        "/assessments/x": 404,
        "/audits/x": 404,
        "/console/programs/x%00/open": 404,
        "/console/nothing": 404,
        "/console/sign-out": 405,
    }
    for path, status in paths.items():
        response = console.get(path)
        assert (response.status_code, response.text.lstrip()[:15]) == (status, "<!doctype html>"), (
            path
        )
        assert response.headers["cache-control"] == "no-store"
        policy = response.headers["content-security-policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy


def test_demo_links_and_changes_of_role_work_only_in_the_demo(api):
    service = api.service
    ids = {
        role: service.keys.authenticate(get_api_key(api, role)).id
        for role in ("counselor", "auditor")
    }
    link = build_demo_link("", service.decisions.secrets.sign_in, ids["counselor"])
    assert ConsoleClient(api).get(link).status_code == 404
    console = ConsoleClient(api, "counselor")
    token = console.get("/new").text.split('name="token" value="')[1].split('"')[0]
    change = {"token": token, "step": "auditor /"}
    assert console.client.post("/console/role", data=change).status_code == 404

    with TestClient(create_app(service, ids)) as client:
        console = ConsoleClient(Api(service, client))
        assert console.get(link + "x").status_code == 401
        tour = console.get(link)
        assert "What to try" in tour.text and get_api_key(api, "counselor") not in link
        audits = console.submit_form(tour, "/role", {"step": "auditor /programs/toy/audits"})
        assert "What the audits find" in audits.text


def test_a_providers_token_opens_a_session_that_ends_when_it_does(settings):
    with LocalProvider() as provider:
        sign_on = {
            "oidc_issuer": provider.issuer,
            "oidc_audience": AUDIENCE,
            "oidc_role_map": IDENTITY_ROLE_MAP,
        }
        changed = Settings(**{**settings.model_dump(), **sign_on})
        with open_service(changed, create=True) as service, create_test_client(service) as client:
            console, expires_at = (
                ConsoleClient(Api(service, client).install()),
                int(time.time()) + 300,
            )
            console.sign_in(provider.issue_token(exp=expires_at))
            assert "k1 counselor" in extract_text(console.get("/open"))
            assert console.get("/audits").status_code == 403
            cookie = console.client.cookies[sessions.COOKIE_NAME]
            assert (
                sessions.verify_token(service.decisions.secrets.sign_in, "session", cookie)["exp"]
                == expires_at
            )


def test_an_ended_session_says_why_and_signing_in_returns_to_the_forms_page(api):
    console = ConsoleClient(api, "counselor:k1")
    form = console.get("/new")
    api.service.keys.revoke_key("k1", actor="test")
    assert "Your session has ended. The key was revoked." in extract_text(console.get("/open"))
    headers = {"Referer": str(form.url), "Accept": "text/html"}
    sign_in_page = console.submit_form(form, "/new", {"case_id": "c"}, headers=headers)
    assert (sign_in_page.status_code, sign_in_page.request.method) == (401, "GET")
    assert "revoked" in sign_in_page.text and "Your form was not recorded" in sign_in_page.text
    assert (
        console.submit_form(sign_in_page, "/sign-in", {"key": get_api_key(api, "counselor:k2")}).url
        == form.url
    )

    expired_console, secret = ConsoleClient(api), api.service.decisions.secrets.sign_in
    assert "has ended" not in expired_console.get("/open").text
    expired = jwt.encode(
        {"sub": "x", "aud": "session", "jti": "x", "exp": 1}, jwt.Key.from_secret(secret)
    )
    expired_console.client.cookies.set(sessions.COOKIE_NAME, expired)
    assert "lasts for a limited time" in expired_console.get("/open").text


def test_wrong_key_redirects_with_a_draft_that_omits_the_key(api):
    console = ConsoleClient(api)
    response = console.sign_in("fs_wrong", {"Accept": "text/html"}, then="/programs/toy/new")
    draft_cookie, secret = (
        response.cookies[drafts.COOKIE_NAME],
        api.service.decisions.secrets.sign_in,
    )
    assert drafts.decode_draft(secret, "/console/sign-in", draft_cookie).form == {
        "then": "/programs/toy/new"
    }
    assert drafts.decode_draft(secret, "/console/other", draft_cookie) is None
    restored = console.get(response.headers["location"])
    assert restored.status_code == 401 and "not known" in restored.text
    assert console.get("/console/sign-in").status_code == 200


def test_a_tab_from_an_earlier_session_signs_out_but_another_site_cannot(api):
    console = ConsoleClient(api, "counselor:k1")
    older_tab = console.get("/open")
    console.sign_in(console.key)
    cross_site = {"Sec-Fetch-Site": "cross-site"}
    assert console.submit_form(older_tab, "/sign-out", {}, headers=cross_site).status_code == 403
    assert is_signed_in(console)
    console.submit_form(older_tab, "/sign-out", {})
    assert not is_signed_in(console)
