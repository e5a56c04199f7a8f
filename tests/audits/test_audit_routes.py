"""Real logs through `finalsay import` and the API, against their reference values."""

import json
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest

from finalsay.app.service import open_service
from finalsay.audits.catalog import AUDITS
from finalsay.settings import Settings
from tests.support.prerequisites import get_shared_path
from tests.support.processes import run_cli, run_cli_json
from tests.support.toy import Api, create_test_client, make_features


@contextmanager
def open_api(settings, program):
    with open_service(settings, create=True) as service, create_test_client(service) as client:
        yield Api(service, client, program)


def import_and_open_api(directory, program_file, table):
    settings = Settings(home=directory / "home", audits_in_process=True)
    run_cli(settings, "apply", program_file)
    run_cli(settings, "import", program_file.stem, table)
    return open_api(settings, program_file.stem)


def get_audit(api, name, **parameters):
    reply = api.get(f"/audits/{name}", "auditor", **parameters)
    assert reply.status_code == 200, reply.text
    return reply.json()


def assert_matches(actual, expected):
    for name, expected_value in expected.items():
        value = actual[name.removesuffix("_n")]
        if isinstance(value, dict):
            value = value["n" if name.endswith("_n") else "value"]
        assert value == pytest.approx(expected_value, abs=2e-6), name


@pytest.fixture(scope="module")
def rearrest(tmp_path_factory):
    files = get_shared_path("data/rearrest.toml"), get_shared_path("data/rearrest.csv")
    with import_and_open_api(tmp_path_factory.mktemp("rearrest"), *files) as api:
        yield api


def test_rearrest_log_matches_every_reference_value(rearrest):
    reference = json.loads(get_shared_path("reference/rearrest.json").read_text())
    performance = get_audit(rearrest, "performance", by="race")
    for arm, group in get_audit(rearrest, "reliance", by="arm")["groups"].items():
        assert_matches(group, reference["reliance"].pop(arm))
    assert not reference["reliance"]
    for judge, expected in reference["performance"].items():
        assert_matches(performance["overall"][judge], expected)
    for race, expected in reference["performance_final_by_race"].items():
        assert_matches(performance["groups"][race]["final"], expected)
    assert_matches(get_audit(rearrest, "consistency")["overall"], reference["consistency"])
    medians = {
        arm: group["median_seconds"]
        for arm, group in get_audit(rearrest, "timing", by="arm")["groups"].items()
    }
    assert_matches(medians, reference["timing_median_seconds_final"])
    white = get_audit(rearrest, "fairness", by="race", reference="Black", scale="probability")[
        "groups"
    ]["White"]["final"]
    biases = reference["calibration_by_race_final"]
    assert_matches(white, {name.removesuffix("_white"): value for name, value in biases.items()})


def test_cli_matches_the_api_and_prints_a_table(rearrest):
    settings = rearrest.service.settings
    report = get_audit(rearrest, "reliance", by="arm", min_seconds=2)
    options = ["--by", "arm", "--min-seconds", "2"]
    assert run_cli_json(settings, "audit", "rearrest", "reliance", *options) == report
    table = run_cli(settings, "audit", "rearrest", "reliance", "--by=arm").stdout
    assert "0.156 to 0.219" in table
    assert "no initial judgements" in table
    refused = run_cli(settings, "audit", "rearrest", "reliance", "--sparsity", check=False)
    assert refused.returncode
    assert "no such parameter" in refused.stderr


def test_each_audit_is_listed_and_typed_and_refuses_bad_requests(rearrest):
    listed = rearrest.get("/audits", "auditor").json()["items"]
    assert [item["name"] for item in listed] == list(AUDITS)
    paths = rearrest.client.get("/openapi.json").json()["paths"]
    for name, audit in AUDITS.items():
        route = paths[f"/v1/programs/{{program}}/audits/{name}"]["get"]
        assert audit.response.__name__ in json.dumps(route["responses"]["200"])
        assert {parameter["name"] for parameter in route["parameters"]} == {
            "program",
            *audit.parameters,
        }
    assert rearrest.get("/audits/relience", "auditor").status_code == 404
    assert rearrest.get("/audits/reliance", "frontend").status_code == 403
    for invalid_query in ({"by": "sex"}, {"k": 1}, {"since": "soon"}, {"as_of": 10**9}):
        assert rearrest.get("/audits/reliance", "auditor", **invalid_query).status_code == 422


def test_a_server_starts_without_the_libraries_of_its_audit_process():
    code = "import sys, finalsay.app.web; print({'polars', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_arm_contrast_matches_the_bail_trial(tmp_path):
    with import_and_open_api(
        tmp_path, get_shared_path("data/bail.toml"), get_shared_path("data/bail.csv")
    ) as api:
        arm = get_audit(api, "arms")["groups"]["1"]
    for name, value in {
        "agreement_final": 0.0564,
        "false_negative_share": 0.0190,
        "false_positive_share": 0.0230,
        "loss": 0.0210,
    }.items():
        assert arm[name]["value"] == pytest.approx(value, abs=5e-5)
    assert arm["agreement_final"]["se"] == pytest.approx(0.0205, abs=5e-5)
    assert 2 * arm["loss"]["se"] == pytest.approx(0.0364, abs=5e-5)


def test_hidden_outcomes_give_bounds_and_no_value(tmp_path):
    program, table = tmp_path / "rearrest.toml", tmp_path / "log.csv"
    program.write_text(
        get_shared_path("data/rearrest.toml").read_text().replace('"always"', '"granted"')
    )
    rows = pl.read_csv(get_shared_path("data/rearrest.csv"), infer_schema=False)
    rows.filter(setting="No anchor", qb_r="1", qb_h="0").write_csv(table)
    with import_and_open_api(tmp_path, program, table) as api:
        actual = get_audit(api, "reliance")["overall"]
    assert (actual["rair"]["value"], actual["rsr"]["value"]) == (None, None)
    assert actual["rair"]["bounds"] == pytest.approx([0, 0.6119], abs=5e-5)
    assert actual["rsr"]["bounds"] == pytest.approx([0.2722, 1], abs=5e-5)
    assert actual["quadrant"] == "inconclusive"


@pytest.mark.parametrize(
    ("policy", "scope", "rair"),
    [('overrides = "denials_only"', "model_denials", 0.524), ("", "all", 0.185)],
)
def test_imported_rows_are_free_unless_the_file_states_a_policy(tmp_path, policy, scope, rair):
    program = tmp_path / "rearrest.toml"
    text = get_shared_path("data/rearrest.toml").read_text()
    program.write_text(text.replace('overrides = "any"', policy))
    with import_and_open_api(tmp_path, program, get_shared_path("data/rearrest.csv")) as api:
        actual = get_audit(api, "reliance")
    assert actual["scope"] == scope
    assert actual["overall"]["rair"]["value"] == pytest.approx(rair, abs=5e-4)


def test_decisions_over_http_and_from_a_file_give_the_same_audits(sqlite_settings, tmp_path):
    rng, rows = np.random.default_rng(0), []
    arms = {"unit": "counselor", "arms": {"blind": {"blind_first": True}}}
    keys = {"policy": {"overrides": "any"}, "experiment": arms}
    with open_api(sqlite_settings, "toy") as api:
        api.install(**keys)
        for number in range(90):
            initial_level, final_level = rng.choice(["low", "medium", "high"], 2).tolist()
            before, after, risk, seconds = rng.random(4).round(2).tolist()
            sex, counselor = "fm"[number % 2], f"k{number % 5}"
            assessment = api.assess(risk, counselor=counselor, groups={"sex": sex})
            initial = {"level": initial_level, "probability": before}
            advice = api.post(f"/assessments/{assessment['id']}/initial", initial).json()["advice"]
            response = api.decide(assessment, final_level, probability=after, seconds=20 * seconds)
            decided_at = response.raise_for_status().json()["decision"]["decided_at"]
            outcome = {"case_id": assessment["case_id"], "outcome": bool(rng.random() < risk)}
            assert api.post("/outcomes", {"items": [outcome]}).is_success
            rows.append(
                outcome
                | make_features(risk)
                | {"counselor": counselor, "arm": "blind", "sex": sex}
                | {"model_level": advice["level"], "model_probability": advice["probability"]}
                | {"initial_level": initial_level, "initial_probability": before}
                | {"final_level": final_level, "final_probability": after}
                | {"confidence": 4, "seconds": 20 * seconds, "decided_at": decided_at}
            )
        names = ["overrides", "reliance", "performance", "consistency", "timing", "fairness"]
        live = [get_audit(api, name, by="sex") for name in [*names, "drivers"]]
        api.install(name="copy", **keys)
        pl.DataFrame(rows).write_csv(tmp_path / "log.csv")
        run_cli(sqlite_settings, "import", "copy", tmp_path / "log.csv")
        for report in live:
            copy = get_audit(api, report["audit"], by="sex")
            assert round_floats(copy | {"as_of": 0}) == round_floats(report | {"as_of": 0})


def round_floats(report):
    return json.loads(json.dumps(report), parse_float=lambda text: round(float(text), 5))
