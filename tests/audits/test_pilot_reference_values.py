"""The imported pilot's reference values, over HTTP and on the command line."""

import json

import pytest

from tests.support.prerequisites import get_shared_path
from tests.support.processes import ServerProcess, run_cli, run_cli_json


def test_the_imported_pilot_gives_the_reference_values_over_http_and_by_command(sqlite_settings):
    reference = json.loads(get_shared_path("reference/pilot.json").read_text())
    run_cli(sqlite_settings, "apply", get_shared_path("data/pilot.toml"))
    run_cli(sqlite_settings, "import", "pilot", get_shared_path("data/pilot.parquet"))
    key = run_cli(sqlite_settings, "keys", "create", "a1", "--role", "auditor").stdout.strip()
    with ServerProcess(sqlite_settings) as served:

        def get_overall_figures(name, **parameters):
            route, headers = f"/v1/programs/pilot/audits/{name}", {"Authorization": f"Bearer {key}"}
            reply = served.client.get(route, params=parameters, headers=headers)
            return reply.raise_for_status().json()["overall"]

        for target in ("final", "adjustment"):
            causes = get_overall_figures("strong-causes", target=target)["causes"]
            assert sorted(cause["feature"] for cause in causes) == reference["causes"]
        for expected in reference["partitions"]:
            figures = get_overall_figures("confidence-by-overlap", k=expected["k"], l=expected["l"])
            assert figures["effect"]["value"] == pytest.approx(expected["effect"], abs=1e-6)
            assert figures["p_value"] == expected["p_value"]
        fixed = get_overall_figures("strong-causes", **{"lambda": 0.05})

    assert (fixed["lambda"], len(fixed["causes"])) == (0.05, 9)
    by_command = run_cli_json(sqlite_settings, "audit", "pilot", "strong-causes", "--lambda", 0.05)
    assert by_command["overall"] == fixed
