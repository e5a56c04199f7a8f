"""Tests of a running `finalsay demo` process."""

import json
import re
import shlex
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from finalsay.audits.catalog import AUDITS
from finalsay.auth.roles import Role
from finalsay.settings import Settings
from tests.support.prerequisites import skip_missing
from tests.support.processes import COMMAND, build_environment, run_cli, run_cli_json

PROGRAMS = ["jobseekers", "credit"]


@contextmanager
def run_demo(user_home):
    """Yield the demo process and its banner, under invalid user settings that it must ignore."""
    variables = build_environment(Settings(home=user_home), FINALSAY_DATABASE_URL="not-a-database")
    with subprocess.Popen(
        [*COMMAND, "demo", "--port", "0"], env=variables, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            banner = ""
            while "Ctrl+C" not in banner:
                banner += (line := process.stdout.readline())
                assert line, "the demo ended"
            yield process, banner
        finally:
            process.terminate()


def parse_home(banner):
    return Path(re.search(r"FINALSAY_HOME=(\S+)", banner)[1])


@pytest.fixture(scope="module")
def banner(tmp_path_factory):
    user_home = tmp_path_factory.mktemp("user") / "home"
    with run_demo(user_home) as (_, banner):
        yield banner
    assert not user_home.exists()
    assert not parse_home(banner).exists()


def get_json(banner, role, route, **parameters):
    url = re.search(r"http://[\d.:]+", banner)[0]
    key = re.search(rf"^  {role} +(\S+)$", banner, re.MULTILINE)[1]
    reply = httpx.get(
        f"{url}/v1/programs{route}",
        params=parameters,
        headers={"Authorization": f"Bearer {key}"},
        timeout=120,
        trust_env=False,
    )
    return reply.raise_for_status().json()


def test_the_printed_curl_commands_work(banner):
    if not shutil.which("curl"):
        skip_missing("curl")
    assessment, audit = (
        json.loads(subprocess.check_output([*shlex.split(command), "--noproxy", "*"]))
        for command in re.findall(r"curl .*", banner)
    )
    assert len(assessment["advice"]["factors"]) >= 3
    assert audit["overall"]["p_value"] == 0.05


@pytest.mark.parametrize("role", Role)
@pytest.mark.parametrize("program", PROGRAMS)
def test_every_role_can_read_the_simulation_disclaimer(banner, role, program):
    assert get_json(banner, role, f"/{program}")["description"].startswith("Simulated")


@pytest.mark.parametrize("program", PROGRAMS)
def test_open_cases_and_pending_dissents_exist(banner, program):
    def list_assessments(role, status):
        return get_json(banner, role, f"/{program}/assessments", status=status, advice=False)[
            "items"
        ]

    initial_status = "awaiting_initial" if program == "credit" else "awaiting_decision"
    assert len(list_assessments("counselor", initial_status)) >= 3
    assert any(
        assessment["dissents"] for assessment in list_assessments("supervisor", "awaiting_decision")
    )


def test_demo_counselor_has_an_open_grant_and_denial(banner):
    waiting = get_json(banner, "counselor", "/jobseekers/assessments", status="awaiting_decision")
    advised = [
        assessment["advice"]
        for assessment in waiting["items"]
        if assessment["case_id"].startswith("J-")
    ]
    assert {advice["grant"] for advice in advised} == {True, False}


@pytest.mark.parametrize("name", AUDITS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_every_audit_has_enough_rows(banner, program, name):
    by = {"by": "sex"} if name == "fairness" else {}
    min_row_count = 200 if AUDITS[name].row_noun == "decision" else 20
    assert get_json(banner, "auditor", f"/{program}/audits/{name}", **by)["n"] > min_row_count


def test_only_the_drifting_office_had_alerts(banner):
    actual = {
        (program, alert["monitor"], alert["group"], alert["status"])
        for program in PROGRAMS
        for alert in get_json(banner, "auditor", f"/{program}/alerts")["items"]
    }
    monitors = ("denial_override_rate", "median_seconds")
    assert actual == {("jobseekers", monitor, "o6", "closed") for monitor in monitors}


def test_the_drifting_office_recovers_after_its_intervention(banner):
    report = get_json(banner, "auditor", "/jobseekers/audits/impact")
    assert (report["intervention"], report["status"]) == ("o6-blind-first", "sound")
    assert "raised the typical time to decide" in report["summary"]


def test_ledger_verifies_and_spans_twelve_months(banner):
    demo = Settings(home=parse_home(banner))
    run_cli(demo, "verify")
    report = run_cli_json(demo, "audit", "credit", "overrides", "--by", "month")
    assert len(report["groups"]) >= 12


def test_occupied_port_error_suggests_port_option(sqlite_settings):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = run_cli(sqlite_settings, "demo", "--port", listener.getsockname()[1], check=False)
    assert result.returncode == 1
    assert "Choose another with --port" in result.stderr


@pytest.mark.long
def test_ctrl_c_removes_the_home(tmp_path):
    with run_demo(tmp_path / "home") as (process, banner):
        get_json(banner, "admin", "")
        process.send_signal(signal.SIGINT)
        process.wait(60)
    assert not parse_home(banner).exists()


@pytest.mark.parametrize("program", PROGRAMS)
def test_every_scripted_scenario_is_present(banner, program):
    def list_items(role, route, **query):
        return get_json(banner, role, f"/{program}/{route}", **query)["items"]

    assert len(list_items("supervisor", "appeals")) == 2
    assert len(list_items("counselor", "assessments", status="unassigned")) == 3
    assessments = list_items("counselor", "assessments", order="newest", advice=False)
    rulings = [
        assessment["in_force"]["grant"]
        for assessment in assessments
        if (assessment["in_force"] or {}).get("kind") == "ruling"
    ]
    assert sorted(rulings) == [False, True, True]
    assert sum(bool(assessment["withdrawal"]) for assessment in assessments) == 2
    assert (
        sum(bool((assessment["decision"] or {}).get("correction")) for assessment in assessments)
        == 2
    )
    assert {assessment["office"] for assessment in assessments} == {"o2"}


def test_only_one_counselor_is_flagged(banner):
    def list_flagged_counselors(program):
        groups = get_json(banner, "auditor", f"/{program}/audits/counselors")["groups"]
        return {name for name, group in groups.items() if group["flag"]}

    assert list_flagged_counselors("jobseekers") == {"k20"} >= list_flagged_counselors("credit")
