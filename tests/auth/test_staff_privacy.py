"""No counselor's name reaches an auditor of a program with pseudonyms or hidden staff."""

import html
import io
import json
import re
import zipfile
from base64 import b64decode
from functools import partial
from itertools import product
from urllib.parse import quote, urlsplit

import numpy as np
import polars as pl
import pytest
from starlette.routing import Mount, Route

from finalsay.api.routing import GuardedRoute
from finalsay.app.service import open_service
from finalsay.audits.catalog import AUDITS
from finalsay.auth.access_log import list_access_records
from finalsay.auth.roles import ALLOWED_ROLES, Role
from finalsay.auth.staff_privacy import StaffPrivacy
from finalsay.errors import InvalidInput
from finalsay.imports.decision_logs import import_log
from finalsay.integrity.verification import verify_ledger
from finalsay.ledger.verification import require_valid_chains
from finalsay.program import parse_program
from finalsay.settings import Settings
from finalsay.workers.monitor_checks import run_monitors
from tests.console.helpers import ConsoleClient
from tests.support.processes import run_cli, run_cli_json
from tests.support.toy import HIGH, LOW, NOISE, Api, create_test_client

STAFF = [f"Zq{letter}name" for letter in "abcdefghijkl"]
FAST_COUNSELOR, NEW_COUNSELOR, IDLE_COUNSELOR = STAFF[0], STAFF[-2], STAFF[-1]
NAME_PATTERN = re.compile("zq[a-l]name", re.IGNORECASE)
PSEUDONYM_PATTERN = re.compile("staff-[a-z]{5}-[a-z]{5}")
ARMS = {"plain": {"explain": False, "members": STAFF[::2]}, "factors": {"members": STAFF[1::2]}}
PROGRAM = {
    "policy": {"supervisor_exceptions": True},
    "experiment": {"unit": "counselor", "arms": ARMS},
    "monitors": [{"name": "slow down", "figure": "median_seconds", "min": 5, "by": "counselor"}],
}


def write_simulated_log(path, row_count=600):
    """Write a simulated log in which one counselor copies the advice and one has four decisions."""
    rng = np.random.default_rng(0)
    counselor_indices = np.append(np.arange(row_count - 4) % 10, [10] * 4)
    model, initial = rng.random((2, row_count))
    final = np.where(counselor_indices == 0, model, (model + initial) / 2)
    days = np.datetime64("2024-01-01") + np.arange(row_count) // 10
    columns = {
        "case_id": [f"past-{index}" for index in range(row_count)],
        "counselor": np.array(STAFF)[counselor_indices],
        "office": [f"o{index % 3}" for index in counselor_indices],
        "arm": np.array(list(ARMS))[counselor_indices % 2],
        "model_probability": model,
        "initial_probability": initial,
        "final_probability": final,
        "confidence": rng.integers(1, 6, row_count),
        "factors": rng.choice(["risk|x0", "x1", "x2|x3"], row_count),
        "seconds": np.where(counselor_indices == 0, 2, rng.uniform(20, 90, row_count)),
        "decided_at": days.astype(str),
        "outcome": rng.random(row_count) < final,
        "sex": rng.choice(["female", "male"], row_count),
        "risk": initial,
        "region": rng.choice(["1", "2"], row_count),
        "employed": rng.random(row_count) < 0.5,
        **{name: rng.normal(size=row_count) for name in NOISE},
    }
    pl.DataFrame(columns).write_csv(path)
    return path


def record_case_actions(api):
    """Perform every action that records a name on a case, and return the assessment ids."""
    first_name, second_name = STAFF[1:3]
    counselor_role, supervisor_role = f"counselor:{first_name.upper()}", f"supervisor:{STAFF[3]}"
    note = f"As agreed with {second_name.lower()}."

    def assess(case_id, risk):
        return api.assess(risk, counselor_role, case_id=case_id, counselor=first_name)

    refused = assess("refused", LOW)
    assert api.decide(refused, "high", counselor_role, note=note).status_code == 409
    api.decide(refused, "high", supervisor_role, note=note).raise_for_status()
    appealed = assess("appealed", HIGH)
    api.decide(appealed, "high", counselor_role).raise_for_status()
    api.decide(appealed, "medium", counselor_role, correction=note).raise_for_status()
    api.post("/cases/appealed/appeal", {"grounds": note}, supervisor_role).raise_for_status()
    ruling = {"level": "low", "note": note}
    api.post("/cases/appealed/appeal/ruling", ruling, supervisor_role).raise_for_status()
    reassigned = assess("handed", HIGH)
    assigned = api.post(
        "/cases/handed/assignment", {"counselor": second_name}, supervisor_role
    ).json()
    path = f"/assessments/{assigned['id']}/withdrawal"
    api.post(path, {"note": note}, f"counselor:{second_name}").raise_for_status()
    return [assessment["id"] for assessment in (refused, appealed, reassigned, assigned)]


@pytest.fixture(scope="module")
def agency(tmp_path_factory):
    """A program whose cases and alerts were recorded while staff names were visible."""
    directory = tmp_path_factory.mktemp("agency")
    settings = Settings(home=directory / "home", audits_in_process=True)
    with open_service(settings, create=True) as service, create_test_client(service) as client:
        api = Api(service, client).install(**PROGRAM)
        import_log(
            service.decisions, "toy", write_simulated_log(directory / "past.csv"), actor="test"
        )
        api.assessments = record_case_actions(api)
        alerts = run_monitors(service, "toy", "test")
        (alert,) = (candidate for candidate in alerts if candidate.group == FAST_COUNSELOR)
        note = {"note": f"Spoke to {FAST_COUNSELOR}."}
        api.post(f"/alerts/{alert.id}/acknowledgement", note, "admin").raise_for_status()
        api.alert = alert.id
        api.named_position = api.position
        yield api


def set_privacy(api, setting):
    return api.install(**PROGRAM, privacy={"counselors": setting})


def mask_name(api, name):
    program = api.service.registry.load_state("toy").program
    return StaffPrivacy.from_program(api.service.decisions.secrets, program).mask_name(name)


def decode_response(response):
    """Return a response's headers and text, with Parquet, xlsx and base64 content decoded."""
    content, content_type = response.content, response.headers.get("content-type", "")
    if "parquet" in content_type:
        content = pl.read_parquet(content).write_csv().encode()
    elif "spreadsheetml" in content_type:
        with zipfile.ZipFile(io.BytesIO(content)) as workbook:
            content = b"".join(map(workbook.read, workbook.namelist()))
    text = html.unescape(content.decode(errors="replace"))
    encoded_files = re.findall(r";base64,([A-Za-z0-9+/=]+)", text)
    files = (b64decode(encoded).decode(errors="replace") for encoded in encoded_files)
    return "\n".join([str(response.headers.raw), text, *files])


def list_get_routes(routes, prefix=""):
    for route in routes:
        if isinstance(route, Mount):
            yield from list_get_routes(route.routes, prefix + route.path)
        elif isinstance(route, Route) and "GET" in route.methods:
            yield prefix + route.path_format, route


class RouteCrawler:
    """Requests every GET route as an auditor, and collects the response texts."""

    def __init__(self, api):
        self.api, self.console = api, ConsoleClient(api, "auditor")
        self.headers, self.texts, self.covered_routes = api.get_headers("auditor"), {}, set()
        self.routes = dict(list_get_routes(api.client.app.routes))
        self.values = {
            "program": ["toy"],
            "id": [*api.assessments, api.alert],
            "case_id": ["refused", "appealed", "handed", "past-0"],
            "audit": list(AUDITS),
            "name": ["unknown"],
            "key": [],
            "tag": ["en"],
        }

    def get(self, template, url, query=None):
        response = self.console.client.get(url, params=query, headers=self.headers)
        assert response.status_code < 500, response.url
        self.texts[str(response.url)] = decode_response(response)
        if response.status_code in (200, 403):
            self.covered_routes.add(template)
        return response

    def build_queries(self, template):
        at_named_position = {"as_of": self.api.named_position}
        counselor_filter = {"counselor": mask_name(self.api, FAST_COUNSELOR)}
        if template.endswith("/report"):
            return [at_named_position]
        if template.endswith("/rows"):
            return [
                counselor_filter,
                *({"format": form, **at_named_position} for form in ("csv", "parquet", "xlsx")),
            ]
        if template.startswith("/console") and template.endswith(("/case", "/notice")):
            return [{"case_id": case_id} for case_id in self.values["case_id"]]
        if template.endswith("/assessments"):
            return [{}, {"counselor": mask_name(self.api, STAFF[1])}]
        if "/audits" not in template:
            return [{}]
        split = [{"by": "counselor", **at_named_position}, {"by": "office"}]
        if template.startswith("/console"):
            return (
                split[:1]
                if mask_name(self.api, FAST_COUNSELOR) != "(hidden)"
                else [at_named_position, split[0]]
            )
        mistyped = [{"counselor": name[:-1]} for name in (FAST_COUNSELOR, IDLE_COUNSELOR)]
        audit_parameters = {"sparsity": True} if template.endswith("strong-causes") else {}
        audit_parameters |= (
            {"by": "counselor", "reference": "Zq"} if template.endswith("fairness") else {}
        )
        return [at_named_position | audit_parameters, *split, counselor_filter, *mistyped]

    def run(self, only=""):
        for template, route in self.routes.items():
            names = list(route.param_convertors)
            for values in product(*(self.values[name] for name in names)):
                url = template.format(**dict(zip(names, map(quote, values), strict=True)))
                for query in self.build_queries(template) if only in template else ():
                    self.get(template, url, query)
        acknowledged = self.api.post(f"/alerts/{self.api.alert}/acknowledgement", {}, "auditor")
        self.texts["acknowledgement"] = acknowledged.raise_for_status().text
        # The keys of tables and charts are only discoverable from the pages' links.
        links = re.findall(r'(?:href|data-fill)="(/console/[^"]+)"', "".join(self.texts.values()))
        for path, link in {urlsplit(link).path: link for link in links}.items():
            for template, route in self.routes.items():
                if "{key}" in template and route.path_regex.match(path.removeprefix("/console")):
                    self.get(template, link)
        return self

    def find_urls_matching(self, pattern):
        return [url for url, text in self.texts.items() if pattern.search(text)]


@pytest.mark.parametrize("setting", ["pseudonyms", "hidden"])
def test_no_route_page_or_file_that_an_auditor_reaches_names_a_counselor(agency, setting):
    crawler = RouteCrawler(set_privacy(agency, setting)).run()
    assert crawler.find_urls_matching(NAME_PATTERN) == []
    assert bool(crawler.find_urls_matching(PSEUDONYM_PATTERN)) == (setting == "pseudonyms")
    # Every route returned 200 or 403, except the unknown audit and the sign-in routes.
    uncovered = {path.rpartition("/")[2] for path in crawler.routes.keys() - crawler.covered_routes}
    assert uncovered <= {"{name}", "enter", "sign-on", "callback"}


def test_crawler_covers_every_write_route_of_auditors(agency):
    routes = [route for route in agency.client.app.routes if isinstance(route, GuardedRoute)]
    auditor_routes = [route for route in routes if Role.AUDITOR in ALLOWED_ROLES[route.action]]
    assert [route.name for route in auditor_routes if route.methods != {"GET"}] == [
        "acknowledge_alert"
    ]


def test_crawler_finds_names_when_privacy_is_off(agency):
    urls = " ".join(
        RouteCrawler(set_privacy(agency, "named")).run(only="/v1/").find_urls_matching(NAME_PATTERN)
    )
    for url_fragment in (
        "/timing",
        "/cases/",
        "/assessments/",
        "/alerts",
        "/report",
        "=xlsx",
        "=parquet",
    ):
        assert url_fragment in urls


def test_audit_commands_mask_names_and_appear_in_the_access_log(agency, tmp_path):
    settings = set_privacy(agency, "pseudonyms").service.settings
    previous_count = len(list_access_records(agency.service.ledger, "toy"))
    timing = run_cli(settings, "audit", "toy", "timing", "--by", "counselor").stdout
    run_cli(settings, "rows", "toy", "--out", tmp_path / "rows.csv", "--office", "o0")
    alerts = run_cli(settings, "check", "toy", "--json", check=False).stdout
    for text in (timing, alerts, (tmp_path / "rows.csv").read_text()):
        assert mask_name(agency, FAST_COUNSELOR) in text
        assert not NAME_PATTERN.search(text)
    audit, rows, check = run_cli_json(settings, "access-log", "toy")[
        previous_count : previous_count + 3
    ]
    assert (check["what"], check["parameters"]) == ("alerts", {"by": "counselor"})
    assert (audit["what"], audit["parameters"]) == ("audit timing", {"by": "counselor"})
    assert (rows["what"], rows["parameters"]["office"]) == ("rows", "o0")
    assert rows["by"].startswith("cli")


def test_real_and_unknown_names_get_the_same_error(agency):
    for setting, path in product(
        ("pseudonyms", "hidden"), ("/audits/overrides", "/rows", "/assessments")
    ):
        set_privacy(agency, setting)
        responses = [
            agency.get(path, "auditor", counselor=name)
            for name in (FAST_COUNSELOR, IDLE_COUNSELOR, "Nobody")
        ]
        assert {response.status_code for response in responses} == {422}
        assert len({response.json()["detail"] for response in responses}) == 1


def test_hidden_counselors_cannot_be_reached_by_an_earlier_pseudonym(agency):
    pseudonym = mask_name(set_privacy(agency, "pseudonyms"), STAFF[1])
    set_privacy(agency, "hidden")
    for path in ("/audits/overrides", "/rows", "/assessments"):
        assert agency.get(path, "auditor", counselor=pseudonym).status_code == 422
    timing = agency.get("/audits/timing", "auditor").json()
    assert "1 of 11 counselors" in timing["summary"]
    assert timing["overall"]["rushing_counselors"] == []


def test_a_counselor_has_one_pseudonym_everywhere_and_it_works_as_a_filter(agency):
    case = set_privacy(agency, "pseudonyms").get("/cases/appealed", "auditor").json()
    first = case["assessments"][0]
    pseudonym = first["counselor"]
    assert case["history"][0]["by"] == first["decision"]["decided_by"] == pseudonym
    assert case["decision"]["note"] == "As agreed with [name]."
    items = agency.get("/assessments", "auditor", counselor=pseudonym).json()["items"]
    assert {item["case_id"] for item in items} == {"refused", "appealed", "handed"}
    rows = pl.read_csv(agency.get("/rows", "auditor", counselor=pseudonym).content)
    assert {"appealed", "past-1"} <= set(rows["case_id"])
    assert agency.get("/cases/appealed", "supervisor").json()["history"][0]["counselor"] == STAFF[1]


def test_pseudonyms_are_independent_of_name_order_program_and_store(agency):
    groups = set_privacy(agency, "pseudonyms").get("/audits/overrides", "auditor", by="counselor")
    in_order_of_names = [mask_name(agency, name) for name in STAFF[:-1]]
    assert list(groups.json()["groups"]) == sorted(in_order_of_names) != in_order_of_names
    program, secrets = agency.service.registry.load_state("toy").program, agency.service.decisions
    other = StaffPrivacy.from_program(secrets.secrets, program.model_copy(update={"name": "other"}))
    other_store_privacy = StaffPrivacy.from_program(
        type(secrets.secrets)(*[b"another"] * 4), program
    )
    assert (
        len(
            {
                mask_name(agency, FAST_COUNSELOR),
                other.mask_name(FAST_COUNSELOR),
                other_store_privacy.mask_name(FAST_COUNSELOR),
            }
        )
        == 3
    )


@pytest.mark.parametrize("name", AUDITS)
def test_no_figure_or_interval_changes_with_the_setting(agency, name):
    def fetch_report(setting):
        query = {"by": "sex", "as_of": agency.named_position}
        response = set_privacy(agency, setting).get(f"/audits/{name}", "auditor", **query)
        return response.raise_for_status().text

    named, masked = fetch_report("named"), fetch_report("pseudonyms")
    for counselor in STAFF:
        masked = masked.replace(mask_name(agency, counselor), counselor)
    # Pseudonyms sort differently, and a floating-point sum depends on its order.
    parse_approximate = partial(
        json.loads, parse_float=lambda text: pytest.approx(float(text), rel=1e-9)
    )
    assert json.loads(masked) == parse_approximate(named)


def collect_values(node):
    """Yield every estimate's `value` in a JSON report."""
    if isinstance(node, dict):
        yield from [node["value"]] if "value" in node else ()
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from collect_values(child)


def test_a_counselors_figures_are_withheld_under_ten_decisions(agency):
    set_privacy(agency, "named")
    groups = agency.get("/audits/overrides", "auditor", by="counselor").json()["groups"]
    withheld = [name for name, figures in groups.items() if figures.get("suppressed")]
    assert NEW_COUNSELOR in withheld
    assert len(withheld) == 2
    weeks = agency.get("/audits/timing", "auditor", counselor=FAST_COUNSELOR, by="week").json()
    assert all(figures["suppressed"] for figures in weeks["groups"].values())
    assert weeks["overall"]["median_seconds"]["value"] == 2
    for name in AUDITS:
        response = agency.get(f"/audits/{name}", "auditor", counselor=NEW_COUNSELOR, by="office")
        assert set(collect_values(response.raise_for_status().json())) <= {None}, name
        if response.json()["excluded"].get("withheld"):
            assert response.json()["overall"]["suppressed"], name
    filtered_report = agency.get("/audits/overrides", "auditor", counselor=NEW_COUNSELOR).json()
    assert filtered_report["overall"]["suppressed"]
    page = ConsoleClient(agency, "auditor").get("/audits/overrides", counselor=NEW_COUNSELOR)
    assert "4 withheld" in page.text


def test_per_counselor_access_is_logged_without_advancing_as_of(agency):
    ledger, console = (
        set_privacy(agency, "named").service.ledger,
        ConsoleClient(agency, "auditor:ada"),
    )
    position, previous_count = agency.position, len(list_access_records(ledger, "toy"))
    for path, query in [
        ("/audits/overrides", {"by": "office"}),
        ("/audits/overrides", {"counselor": "Nobody"}),
        ("/audits/overrides", {"by": "sex,counselor"}),
        ("/audits/timing", {}),
        ("/assessments", {"counselor": FAST_COUNSELOR}),
        ("/rows", {}),
    ]:
        agency.get(path, "auditor:ada", **query)
    console.get("/audits")
    console.get("/audits/consistency")
    console.get("/audits/consistency", counselor=FAST_COUNSELOR)
    assert [
        (record.by, record.what, record.parameters)
        for record in list_access_records(ledger, "toy")[previous_count:]
    ] == [
        ("ada", "audit overrides", {"by": "sex,counselor"}),
        ("ada", "audit timing", {}),
        ("ada", "assessments", {"counselor": FAST_COUNSELOR}),
        ("ada", "rows", {"as_of": str(position), "format": "csv"}),
        ("ada", "alerts", {"by": "counselor"}),
        ("ada", "audit consistency", {"counselor": FAST_COUNSELOR}),
    ]
    assert agency.position == position
    require_valid_chains(verify_ledger(ledger.database))


def test_a_counselor_who_starts_later_is_masked_at_once_on_either_database(api):
    api.install(privacy={"counselors": "pseudonyms"})
    for name in STAFF[:2]:
        assessment = api.assess(counselor=name)
        api.decide(assessment, "high", note=f"Seen by {name}").raise_for_status()
        for path in (f"/cases/{assessment['case_id']}", "/assessments", "/rows"):
            text = api.get(path, "auditor").text
            assert mask_name(api, name) in text
            assert not NAME_PATTERN.search(text)
    assert [record.what for record in list_access_records(api.service.ledger, "toy")] == [
        "assessments",
        "rows",
    ] * 2


def test_a_feature_that_is_the_counselors_column_is_refused_with_privacy():
    program = """
        name = "court"
        levels = ["low", "high"]
        grants = ["low"]
        groups = ["judge"]
        outcome = { observed = "always" }
        import = { counselor = "judge" }
    """
    assert parse_program(program)
    with pytest.raises(InvalidInput, match="'judge' holds the counselor's name"):
        parse_program(program + 'privacy = { counselors = "hidden" }')
