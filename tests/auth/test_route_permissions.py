"""Every route against every role. The expected table follows the manual, not the code."""

import pytest
from starlette.routing import Mount

from finalsay.app.service import open_service
from finalsay.auth.roles import Role
from finalsay.settings import Settings
from tests.support.toy import Api, create_test_client, install_toy_program

PROGRAM_PATH = "/v1/programs/{program}"
ROLES = ["counselor", "frontend", "supervisor", "auditor", "retrainer", "monitor", "admin"]
ALL_ROLES = " ".join(ROLES)
AUDITS = [
    "impact",
    *("overrides", "reliance", "performance", "consistency", "timing", "fairness", "arms"),
    "perception",
    *("drivers", "strong-causes", "confidence-by-overlap", "drift", "{name}"),
    *("counselors", "what-if"),
]
EXPECTED_ROLES = {
    "GET /v1/programs": ALL_ROLES,
    f"GET {PROGRAM_PATH}": ALL_ROLES,
    f"PUT {PROGRAM_PATH}/suspension": "admin",
    f"POST {PROGRAM_PATH}/assessments": "frontend counselor admin",
    f"POST {PROGRAM_PATH}/assessments/batch": "frontend admin",
    f"POST {PROGRAM_PATH}/assessments/{{id}}/initial": "frontend counselor admin",
    f"POST {PROGRAM_PATH}/assessments/{{id}}/decision": "frontend counselor supervisor admin",
    f"POST {PROGRAM_PATH}/assessments/{{id}}/approval": "supervisor admin",
    f"GET {PROGRAM_PATH}/queue": "frontend counselor supervisor admin",
    f"POST {PROGRAM_PATH}/assessments/{{id}}/withdrawal": "frontend counselor supervisor admin",
    f"POST {PROGRAM_PATH}/cases/{{case_id}}/assignment": "frontend counselor supervisor admin",
    f"POST {PROGRAM_PATH}/cases/{{case_id}}/appeal": "frontend supervisor admin",
    f"POST {PROGRAM_PATH}/cases/{{case_id}}/appeal/ruling": "supervisor admin",
    f"GET {PROGRAM_PATH}/events": "frontend supervisor auditor admin",
    f"GET {PROGRAM_PATH}/appeals": "frontend supervisor admin",
    f"GET {PROGRAM_PATH}/assessments": "frontend counselor supervisor auditor admin",
    f"GET {PROGRAM_PATH}/assessments/{{id}}": "frontend counselor supervisor auditor admin",
    f"GET {PROGRAM_PATH}/cases/{{case_id}}": "frontend supervisor auditor admin",
    f"GET {PROGRAM_PATH}/cases/{{case_id}}/notice": "frontend counselor supervisor auditor admin",
    f"DELETE {PROGRAM_PATH}/cases/{{case_id}}": "admin",
    f"GET {PROGRAM_PATH}/model-guide": "frontend counselor supervisor auditor admin",
    f"GET {PROGRAM_PATH}/assessments/{{id}}/outcome-rate": (
        "frontend counselor supervisor auditor admin"
    ),
    f"GET {PROGRAM_PATH}/counselors/{{id}}/feedback": "frontend counselor admin",
    f"GET {PROGRAM_PATH}/counselors/{{id}}/survey": "frontend counselor admin",
    f"POST {PROGRAM_PATH}/counselors/{{id}}/survey": "frontend counselor admin",
    f"DELETE {PROGRAM_PATH}/counselors/{{id}}": "admin",
    f"POST {PROGRAM_PATH}/outcomes": "frontend retrainer admin",
    f"GET {PROGRAM_PATH}/audits": "auditor admin",
    **{f"GET {PROGRAM_PATH}/audits/{name}": "auditor admin" for name in AUDITS},
    f"GET {PROGRAM_PATH}/alerts": "auditor admin",
    f"POST {PROGRAM_PATH}/alerts/{{id}}/acknowledgement": "auditor admin",
    f"GET {PROGRAM_PATH}/rows": "auditor admin",
    f"GET {PROGRAM_PATH}/report": "auditor admin",
    f"GET {PROGRAM_PATH}/training-data": "retrainer admin",
    f"GET {PROGRAM_PATH}/models": "retrainer auditor admin",
    f"POST {PROGRAM_PATH}/models": "retrainer admin",
    f"PUT {PROGRAM_PATH}/models/active": "admin",
    f"PUT {PROGRAM_PATH}/models/shadow": "admin",
    "GET /metrics": "monitor admin",
}
PUBLIC_ROUTES = {
    "GET /health/live",
    "GET /health/ready",
    "GET /openapi.json",
    "GET /docs",
    "GET /docs/oauth2-redirect",
    "GET /",
    "GET /console",
}
# The console has its own authentication and its own tests.
MOUNT_PATHS = {"/static-offline-docs", "/console"}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    settings = Settings(home=home, audits_in_process=True, failed_sign_ins_per_minute=1000)
    with open_service(settings, create=True) as service, create_test_client(service) as client:
        install_toy_program(service, name="other")
        yield Api(service, client).install()


@pytest.fixture(scope="module")
def keys(api):
    return {
        (role, program): api.service.keys.create_key(
            "k1", Role(role), actor="test", program=program
        )
        for role in ROLES
        for program in (None, "toy", "other")
    }


def send_request(api, route, key):
    """Send `route` an empty body, so that an authorized request stops at validation."""
    method, template = route.split()
    path = template.format(program="toy", id="k1", case_id="none", name="none")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return api.client.request(method, path, headers=headers)


def test_every_route_and_role_is_in_the_table(api):
    routes = api.client.app.routes
    registered_routes = {
        f"{method} {route.path_format}"
        for route in routes
        if not isinstance(route, Mount)
        for method in route.methods - {"HEAD"}
    }
    assert registered_routes == EXPECTED_ROLES.keys() | PUBLIC_ROUTES
    assert {route.path for route in routes if isinstance(route, Mount)} == MOUNT_PATHS
    assert set(ROLES) == set(Role)


@pytest.mark.parametrize("route", EXPECTED_ROLES)
def test_route_authorizes_only_its_roles(api, keys, route):
    for program in [None] if route == "GET /metrics" else [None, "toy"]:
        statuses = {
            role: send_request(api, route, keys[role, program]).status_code for role in ROLES
        }
        assert set(statuses.values()) <= {200, 403, 404, 422}
        assert {role for role in ROLES if statuses[role] != 403} == set(
            EXPECTED_ROLES[route].split()
        )


@pytest.mark.parametrize(
    "route", [route for route in EXPECTED_ROLES if route != "GET /v1/programs"]
)
def test_key_of_another_program_returns_403_in_every_role(api, keys, route):
    position_before = api.position
    assert {send_request(api, route, keys[role, "other"]).status_code for role in ROLES} == {403}
    assert api.position == position_before


def test_program_scoped_key_lists_only_its_program(api, keys):
    for role in ROLES:
        programs = send_request(api, "GET /v1/programs", keys[role, "other"]).json()["items"]
        assert [program["name"] for program in programs] == ["other"]


@pytest.mark.parametrize("route", EXPECTED_ROLES)
def test_route_returns_401_without_a_known_key(api, route):
    for key in (None, "fs_unknown"):
        response = send_request(api, route, key)
        assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")


@pytest.mark.parametrize("route", sorted(PUBLIC_ROUTES))
def test_public_route_requires_no_key(api, route):
    assert send_request(api, route, None).status_code == 200
