"""Schemathesis against a running server: no 500, and no response outside the OpenAPI schema."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from finalsay.app.service import open_service
from tests.support.processes import ServerProcess
from tests.support.toy import HIGH, LOW, Api, install_toy_program

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]


def add_valid_examples(api, document):
    """Add valid examples to `document`. Random input alone would never produce a 2xx response."""
    for index in range(24):
        assessment = api.assess(HIGH if index % 2 else LOW, office=f"o{index % 3}")
        api.decide(assessment, "low").raise_for_status()
    outcomes = [{"case_id": f"case-{index}", "outcome": index % 3 == 0} for index in range(20)]
    api.post("/outcomes", {"items": outcomes}).raise_for_status()
    bodies = {
        "assess": api.make_case(),
        "assess_batch": {"items": [api.make_case()]},
        "judge_first": {"level": "high"},
        "decide": {"level": "high", "confidence": 3},
        "promote_model": {"version": "1"},
        "record_outcomes": {"items": outcomes[:1]},
    }
    for methods in document["paths"].values():
        for method, operation in methods.items():
            name = operation["operationId"]
            if name in bodies:
                operation["requestBody"]["content"]["application/json"]["example"] = bodies[name]
            for parameter in operation.get("parameters", []):
                if parameter["in"] == "path":
                    example_values = {
                        "id": ["k1" if name == "get_feedback" else api.assess()["id"]],
                        "case_id": ["case-1" if method == "get" else "case-2"],
                    }.get(parameter["name"], [])
                    parameter["examples"] = {value: {"value": value} for value in example_values}
    return document


def run_schemathesis(settings, directory, *options):
    with open_service(settings, create=True) as service:
        install_toy_program(service)
        with ServerProcess(settings) as server:
            api = Api(service, server.client)
            document = add_valid_examples(api, server.client.get("/openapi.json").json())
            (directory / "openapi.json").write_text(json.dumps(document))
            (directory / "schemathesis.toml").write_text('[parameters]\n"path.program" = "toy"\n')
            process = subprocess.run(
                [
                    *(Path(sys.executable).with_name("schemathesis"), "run", "openapi.json"),
                    *("--url", server.url, "--checks", ",".join(CHECKS), "--seed", "1"),
                    *("--header", f"Authorization: {api.get_headers('admin')['Authorization']}"),
                    *("--request-timeout", "120", "--suppress-health-check", "all", *options),
                ],
                cwd=directory,
                capture_output=True,
                text=True,
                timeout=3000,
            )
            errors = [line for line in server.output.splitlines() if '"level":"error"' in line]
    assert (process.returncode, errors) == (0, []), process.stdout + process.stderr
    print(process.stdout)


def test_generated_requests_get_only_documented_responses(sqlite_settings, tmp_path):
    run_schemathesis(sqlite_settings, tmp_path, "--phases", "examples,fuzzing", "-n", "8")


@pytest.mark.long
def test_many_generated_requests_get_only_documented_responses(settings, tmp_path):
    run_schemathesis(settings, tmp_path, "--phases", "examples,coverage,fuzzing", "-n", "100")


def test_malformed_path_segments_are_rejected_on_both_databases(api):
    """Schemathesis uses one fixed program name, and may not generate these segments."""
    for segment in ("%00", "%ff%fe", "%ed%a0%80", "x" * 5000, "9" * 40, "a-" + "9" * 40):
        for path in (
            segment,
            f"toy/assessments/{segment}",
            f"toy/cases/{segment}",
            f"toy/audits/{segment}",
        ):
            response = api.client.get(f"/v1/programs/{path}", headers=api.get_headers("admin"))
            assert response.status_code in (404, 422), path
