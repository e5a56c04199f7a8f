"""OIDC bearer tokens: verification, claim mapping and the signing key cache."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl, urlsplit

import jwt
import pytest

from finalsay.auth import oidc_provider as oidc_module
from finalsay.console import sessions
from finalsay.errors import InvalidInput, NotAuthenticated
from tests.auth.provider import AUDIENCE, IDENTITY_ROLE_MAP, KEY_GENERATORS, LocalProvider

GUID = "6e74172b-be56-4843-9ff4-e66a39bb12e3"


@pytest.fixture
def provider():
    with LocalProvider() as local_provider:
        yield local_provider


@pytest.fixture
def sign_on(api_with, provider):
    defaults = {
        "oidc_issuer": provider.issuer,
        "oidc_audience": AUDIENCE,
        "oidc_role_map": IDENTITY_ROLE_MAP,
    }
    return lambda **overrides: api_with(**defaults | overrides, failed_sign_ins_per_minute=1000)


def get_with_token(api, token, path="/toy"):
    return api.client.get(f"/v1/programs{path}", headers={"Authorization": f"Bearer {token}"})


def assess_with_token(api, token, counselor="k1"):
    headers = {"Authorization": f"Bearer {token}"}
    body = api.make_case(counselor=counselor)
    return api.client.post("/v1/programs/toy/assessments", headers=headers, json=body)


def test_tokens_are_refused_unless_a_provider_is_configured(api_with, provider):
    assert get_with_token(api_with(), provider.issue_token()).status_code == 401
    assert provider.fetch_count == 0


@pytest.mark.parametrize("algorithm", KEY_GENERATORS)
def test_token_authenticates_its_subject_alongside_api_keys(sign_on, provider, algorithm):
    provider.add_key("other", algorithm)
    api, token = sign_on(), provider.issue_token("other", aud=["mail", AUDIENCE])
    assert assess_with_token(api, token).status_code == 201
    assert assess_with_token(api, token, counselor="k2").status_code == 403
    assert api.get("").status_code == 200


def test_a_token_with_a_wrong_or_absent_claim_is_refused(sign_on, provider):
    api, now = sign_on(), time.time()
    for claims_override, expected_message in [
        ({"iss": f"{provider.issuer}/other"}, "issuer"),
        ({"aud": "mail"}, "audience"),
        ({"exp": now - 2}, "expired"),
        ({"exp": now - 600}, "expired"),
        ({"nbf": now + 600}, "not valid yet"),
        ({"exp": "soon"}, "not valid"),
        ({"exp": 10**400}, "not valid"),
        ({"sub": "line\nbreak"}, "'sub'"),
        *(({name: None}, "needs the claims") for name in ("iss", "aud", "exp", "sub")),
    ]:
        response = get_with_token(api, provider.issue_token(**claims_override))
        assert (response.status_code, expected_message in response.json()["detail"]) == (
            401,
            True,
        ), claims_override


def test_only_the_providers_asymmetric_signature_is_accepted(sign_on, provider):
    api, claims, header = sign_on(), provider.build_claims(), {"kid": "first"}
    encoded_header, _, signature = provider.issue_token().split(".")
    for token in [
        jwt.encode(claims, None, "none", header),
        jwt.encode(
            claims, jwt.Key.from_secret(provider.list_public_keys()[0]["x"]), headers=header
        ),
        *(
            jwt.encode(claims, jwt.Key.load(generate_key(), algorithm), headers=header)
            for algorithm, generate_key in KEY_GENERATORS.items()
        ),
        f"{encoded_header}.{provider.issue_token(roles=['admin']).split('.')[1]}.{signature}",
        provider.issue_token(padding="x" * 16_000),
        "a.b.c",
        "plain",
    ]:
        assert get_with_token(api, token).status_code == 401


def test_with_a_map_only_the_mapped_values_give_roles(sign_on, provider):
    api = sign_on(
        oidc_roles_claim="realm.groups",
        oidc_role_map="Case workers=counselor,ou=audit=auditor",
        oidc_name_claim="staff_id",
    )

    def issue_token(groups):
        return provider.issue_token(sub="u-1", staff_id="k1", realm={"groups": groups})

    assert assess_with_token(api, issue_token(["Case workers", {"odd": 1}])).status_code == 201
    assert assess_with_token(api, issue_token("Case workers")).status_code == 201
    assert assess_with_token(api, issue_token("ou=audit")).status_code == 403
    assert get_with_token(api, issue_token("ou=audit")).status_code == 200
    assert get_with_token(api, issue_token(["admin", "counselor"])).status_code == 403
    assert get_with_token(api, issue_token(None)).status_code == 403


@pytest.mark.parametrize("role_map", [None, "staff=boss", "staff=boss,audit=auditor", "CN=staff"])
def test_missing_or_invalid_role_map_fails_at_startup(sign_on, role_map):
    with pytest.raises(InvalidInput, match="FINALSAY_OIDC_ROLE_MAP"):
        sign_on(oidc_role_map=role_map)


@pytest.mark.parametrize(("claim", "status"), [("groups", 403), ("scope", 200), ("scp", 200)])
def test_string_claim_is_split_on_spaces_only_for_scopes(sign_on, provider, claim, status):
    api = sign_on(oidc_roles_claim=claim, oidc_role_map="Administrators=admin")
    assert (
        get_with_token(api, provider.issue_token(**{claim: "Printer Administrators"})).status_code
        == status
    )


@pytest.mark.parametrize("group", ["CN=Staff,OU=admin,DC=agency", "Loans, North"])
def test_group_may_contain_commas_and_claim_key_may_contain_dots(sign_on, provider, group):
    api = sign_on(
        oidc_roles_claim="resource_access.app.agency.roles",
        oidc_role_map=f"audit=auditor, {group}=counselor",
    )
    token = provider.issue_token(resource_access={"app": {}, "app.agency": {"roles": [group]}})
    assert assess_with_token(api, token).status_code == 201


def test_an_id_token_is_not_an_access_token(sign_on, provider):
    api = sign_on()
    for id_token_claims in ({"nonce": "n"}, {"at_hash": "h"}, {"typ": "ID"}, {"token_use": "id"}):
        assert (
            "ID token"
            in get_with_token(api, provider.issue_token(**id_token_claims)).json()["detail"]
        )
    assert get_with_token(api, provider.issue_token(nonce="n", typ="Bearer")).status_code == 200


@pytest.mark.parametrize(
    ("audience", "client_id"), [(AUDIENCE, AUDIENCE), (GUID, GUID), (GUID, None)]
)
def test_token_for_a_client_id_must_show_that_it_is_an_access_token(
    sign_on, provider, audience, client_id
):
    api = sign_on(oidc_audience=audience, oidc_client_id=client_id)
    for claims, expected_status in [
        ({}, 401),
        ({"scp": ""}, 401),
        ({"scp": "decide", "nonce": "n"}, 401),
        ({"scp": "decide", "typ": "Refresh"}, 401),
        ({"scp": "decide", "header": {"typ": "logout+jwt"}}, 401),
        ({"scp": "decide"}, 200),
        ({"scope": "decide"}, 200),
        ({"azpacr": "1"}, 200),
        ({"token_use": "access"}, 200),
        ({"nonce": "n", "header": {"typ": "at+jwt"}}, 200),
        ({"nonce": "n", "header": {"typ": "application/at+JWT"}}, 200),
    ]:
        response = get_with_token(api, provider.issue_token(aud=audience, **claims))
        assert response.status_code == expected_status, claims


def start_sign_on(api, return_path=""):
    """Return the query of the redirect to the provider."""
    response = api.client.get(f"/console/sign-on?then={return_path}", follow_redirects=False)
    return dict(parse_qsl(urlsplit(response.headers["location"]).query))


def call_back(api, authorization, **options):
    parameters = {"code": "c", "state": authorization["state"]}
    return api.client.get("/console/callback", params=parameters, **options)


def complete_sign_on(api, provider, authorization, **claims):
    id_token = provider.issue_token(aud="console", nonce=authorization["nonce"], **claims)
    provider.token_response = 200, {"id_token": id_token}
    return call_back(api, authorization, follow_redirects=False)


@pytest.mark.parametrize(
    ("name_claim", "id_claims", "access_claims"),
    [
        pytest.param("uid,sub", {"sub": "u1"}, {"sub": "k@example.org", "uid": "u1"}, id="okta"),
        pytest.param("oid", {"sub": "a", "oid": "u1"}, {"sub": "b", "oid": "u1"}, id="entra"),
        pytest.param("sub", {"sub": "u1"}, {"sub": "u1"}, id="keycloak"),
    ],
)
def test_documented_name_claim_gives_one_counselor_for_both_tokens(
    sign_on, provider, name_claim, id_claims, access_claims
):
    api = sign_on(oidc_client_id="console", oidc_name_claim=name_claim)
    cookies = complete_sign_on(api, provider, start_sign_on(api), **id_claims).cookies
    secret = api.service.decisions.secrets.sign_in
    assert sessions.verify_token(secret, "session", cookies[sessions.COOKIE_NAME])["name"] == "u1"
    assert assess_with_token(api, provider.issue_token(**access_claims), "u1").status_code == 201


@pytest.mark.parametrize("claims", [{"_claim_names": {"groups": "src1"}}, {"hasgroups": True}])
def test_group_overage_is_reported_only_if_roles_come_from_groups(sign_on, provider, claims):
    token = provider.issue_token(**claims)
    assert "overage" in get_with_token(sign_on(oidc_roles_claim="groups"), token).json()["detail"]
    assert get_with_token(sign_on(), token).status_code == 200


def test_token_endpoint_error_is_reported_by_its_code(sign_on, provider, caplog):
    api = sign_on(oidc_client_id="console")
    for reply, expected in [({"error": "invalid_client"}, "invalid_client"), ([], "HTTP 401")]:
        provider.token_response = 401, reply
        assert expected in call_back(api, start_sign_on(api)).text
        assert expected in caplog.text


def test_concurrent_sign_ons_each_complete_and_their_cookies_are_bounded(sign_on, provider):
    api = sign_on(oidc_client_id="console")
    authorizations = {f"/tab{index}": start_sign_on(api, f"/tab{index}") for index in range(2)}
    for path, authorization in authorizations.items():
        response = complete_sign_on(api, provider, authorization)
        assert response.headers["location"] == f"/console{path}"
    for _ in range(9):
        start_sign_on(api)
    assert sum("sign_on" in name for name in api.client.cookies) == 5


def test_sign_on_works_with_an_ipv6_range_in_no_proxy(sign_on, provider, monkeypatch):
    api = sign_on(oidc_client_id="console")
    monkeypatch.setenv("no_proxy", "fd00::/8")
    assert sessions.COOKIE_NAME in complete_sign_on(api, provider, start_sign_on(api)).cookies


def test_access_tokens_may_name_the_issuer_that_the_provider_states_for_them(sign_on, provider):
    provider.discovery["access_token_issuer"] = other = "urn:agency:trust"
    assert get_with_token(sign_on(), provider.issue_token(iss=other)).status_code == 200


def test_a_program_claim_is_required_and_binds_the_token(sign_on, provider):
    api = sign_on(oidc_program_claim="program")
    statuses = [
        get_with_token(api, provider.issue_token(program=program)).status_code
        for program in ("toy", "*", "other", None, "", ["toy"])
    ]
    assert statuses == [200, 200, 403, 401, 401, 401]


def test_an_office_claim_is_required_of_counselors_and_binds_them(sign_on, provider):
    api = sign_on(oidc_office_claim="unit")
    assert assess_with_token(api, provider.issue_token(unit="o4")).json()["office"] == "o4"
    assert get_with_token(api, provider.issue_token()).status_code == 401
    assert get_with_token(api, provider.issue_token(roles=["auditor"])).status_code == 200


def test_a_token_is_verified_once_and_still_expires(sign_on, provider, monkeypatch):
    api, decoded, decode = sign_on(), [], jwt.decode
    monkeypatch.setattr(jwt, "decode", lambda *a, **k: decoded.append(1) or decode(*a, **k))
    token = provider.issue_token(exp=(expiry := time.time() + 3))
    assert [get_with_token(api, token, "").status_code for _ in range(3)] == [200] * 3
    assert len(decoded) == 1
    time.sleep(max(0, expiry - time.time()))
    assert get_with_token(api, token).status_code == 401


def test_rotated_key_is_fetched_immediately_and_fetches_are_rate_limited(sign_on, provider):
    api = sign_on()
    assert get_with_token(api, provider.issue_token()).status_code == 200
    provider.add_key("second")
    assert get_with_token(api, provider.issue_token("second")).status_code == 200
    unknown_key = KEY_GENERATORS["ES256"]()
    for number in range(60):
        token = jwt.encode(
            provider.build_claims(),
            jwt.Key.load(unknown_key, "ES256"),
            headers={"kid": str(number)},
        )
        assert get_with_token(api, token).status_code == 401
    assert provider.fetch_count <= oidc_module.MAX_FETCHES_PER_MINUTE + 1
    assert get_with_token(api, provider.issue_token("second", sub="k2")).status_code == 200


def test_slow_provider_does_not_block_api_key_requests(sign_on, provider):
    api = sign_on()
    provider.may_respond.clear()
    with ThreadPoolExecutor(1) as pool:
        pending_request = pool.submit(get_with_token, api, provider.issue_token())
        assert provider.request_received.wait(10)
        api.assess()
        assert not pending_request.done()
        provider.may_respond.set()
        assert pending_request.result().status_code == 200


@pytest.mark.parametrize("failure_mode", ["down", "another issuer", "no keys"])
def test_failing_provider_returns_503_and_fetches_are_rate_limited(sign_on, provider, failure_mode):
    provider.down = failure_mode == "down"
    provider.discovery |= {"another issuer": {"issuer": "other"}, "no keys": {"jwks_uri": 5}}.get(
        failure_mode, {}
    )
    api = sign_on()
    responses = [get_with_token(api, provider.issue_token()) for _ in range(20)]
    assert {response.status_code for response in responses} == {503}
    assert "sign-on provider" in responses[-1].json()["detail"]
    assert provider.fetch_count <= oidc_module.MAX_FETCHES_PER_MINUTE + 1


def test_cached_keys_survive_a_short_outage_but_not_removal(provider):
    now = 0
    keys = oidc_module.OidcProvider(provider.issuer, lambda: now)

    async def run_scenario():
        nonlocal now
        assert await keys.get_signing_key("first") == await keys.get_signing_key(None)
        provider.down, now = True, oidc_module.REFRESH_INTERVAL_SECONDS + 1
        assert await keys.get_signing_key("first")
        now = oidc_module.MAX_KEY_AGE_SECONDS + 1
        with pytest.raises(oidc_module.ProviderUnavailable):
            await keys.get_signing_key("first")
        provider.down = False
        assert await keys.get_signing_key("first")
        provider.keys.clear()
        now += oidc_module.REFRESH_INTERVAL_SECONDS + 1
        with pytest.raises(NotAuthenticated):
            await keys.get_signing_key("first")

    asyncio.run(run_scenario())
