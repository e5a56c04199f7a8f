"""Erasure and purging remove personal data from the database and its files."""

import random
import resource
import signal
import subprocess
import sys
import uuid
from datetime import timedelta

import pytest
import sqlalchemy as sa

from finalsay.db.tables import entries
from finalsay.integrity.verification import verify_ledger
from finalsay.ledger.entry import compute_case_key
from finalsay.retention import purge_expired_cases
from tests.support.processes import ServerProcess, build_environment, run_cli, run_cli_json
from tests.support.toy import HIGH, make_features


def test_erasure_removes_personal_data_and_keeps_levels_in_audits(api):
    case = {
        "case_id": "A-17",
        "groups": {"sex": "secret-group"},
        "features": make_features(x0=0.123456),
    }
    assessment = api.assess(**case)
    api.decide(assessment, "low", note="secret-note", reason="secret-reason")
    api.decide(api.assess(HIGH, case_id="other"), "high")
    api.post("/outcomes", {"items": [{"case_id": "A-17", "outcome": True}]})
    before = api.service.datasets.read("toy")
    assert before.features(before.rows["position"], ["x0"])["x0"].to_list() == [0.123456, 0.1]

    assert api.call("DELETE", "/cases/A-17", "admin").json()["erased"] == 1

    with api.service.ledger.database.open_connection() as connection:
        stored = str(connection.execute(sa.select(entries)).all())
    assert not [marker for marker in ("A-17", "secret-", "0.123456") if marker in stored]
    assert api.get("/cases/A-17").status_code == 404
    assert api.get(f"/assessments/{assessment['id']}").status_code == 410
    assert [item["case_id"] for item in api.get("/assessments").json()["items"]] == ["other"]
    for dataset in (
        api.service.datasets.read("toy"),
        api.service.datasets.read("toy", before.as_of),
    ):
        row = dataset.rows.row(0, named=True)
        assert (row["erased"], row["final_level"], row["outcome"]) == (True, 0, True)
        assert (row["group:sex"], row["factors"], row["reason"]) == (None, None, None)
        assert dataset.features(dataset.rows["position"], ["x0"])["x0"].to_list() == [None, 0.1]
    assert not any(result.fault for result in verify_ledger(api.service.ledger.database))


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_after_erasure_the_id_and_notes_are_in_no_file_of_the_home(api, settings):
    rng = random.Random(0)
    ids = [f"case-{uuid.UUID(int=rng.getrandbits(128))}" for _ in range(1500)]
    for start in (0, 500, 1000):
        items = [api.make_case(case_id=case_id) for case_id in ids[start : start + 500]]
        assessments = api.post("/assessments/batch", {"items": items}).json()["items"]
        for assessment in assessments[::10]:
            api.decide(assessment, "low", note=f"{assessment['case_id']} " * rng.choice([1, 200]))
    erased = rng.sample(ids[::10], 60) + rng.sample(ids[1::10], 60)
    for case_id in erased[1:]:
        assert api.call("DELETE", f"/cases/{case_id}", "admin").json()["old_pages_cleared"]
    assert "--yes" in run_cli(settings, "erase", "toy", erased[0], check=False, input="").stderr
    run_cli(settings, "erase", "toy", erased[0], "--yes")
    file_contents = b"".join(file.read_bytes() for file in settings.home.rglob("*.*"))
    assert [case_id for case_id in erased if case_id.encode() in file_contents] == []
    assert ids[2].encode() in file_contents


def test_purge_erases_cases_with_no_activity_within_the_retention(api, settings):
    ledger = api.service.ledger
    today = ledger.clock()
    ledger.clock = lambda: today - timedelta(days=101)
    api.install(name="old", retention_days=100)
    for case_id in ("old", "reopened", "reopened meanwhile"):
        api.assess(case_id=case_id)
    ledger.clock = lambda: today
    api.assess(case_id="reopened")
    api.post("/outcomes", {"items": [{"case_id": "old", "outcome": True}]})
    assert run_cli_json(settings, "purge", "--dry-run")["programs"][0]["erased"] == 2
    projection = api.service.datasets.refresh_projection("old")
    api.assess(case_id="reopened meanwhile")
    assert purge_expired_cases(ledger, projection, actor="test") == 1
    assert run_cli_json(settings, "purge")["programs"][0]["erased"] == 0
    remaining_ids = {item["case_id"] for item in api.get("/assessments").json()["items"]}
    assert remaining_ids == {"reopened", "reopened meanwhile"}


def test_decision_under_backdated_clock_is_neither_due_nor_purged(api, settings):
    api.install(retention_days=100, outcome={"observed": "always", "horizon_days": 30})
    ledger = api.service.ledger
    today = ledger.clock()
    ledger.clock = lambda: today - timedelta(days=3650)
    api.decide(api.assess(case_id="new"), "high")
    ledger.clock = lambda: today
    api.post("/outcomes", {"items": [{"case_id": "new", "outcome": True}]})
    (row,) = api.get("/training-data", "retrainer", overrides_only=False, labelled=False).json()[
        "items"
    ]
    assert row["outcome"] is None
    assert run_cli_json(settings, "purge")["programs"][0]["erased"] == 0


@pytest.mark.parametrize("settings", ["postgresql"], indirect=True)
def test_postgresql_erasure_clears_statistics_and_reports_uncleared_pages(api, settings, postgres):
    database = api.service.ledger.database.engine.url.database
    for case_id in ("secret-id", "secret-id", "other"):
        assessment = api.assess(
            case_id=case_id, features=make_features(x0=0.123456 * (case_id != "other"))
        )
        if case_id == "other":
            api.decide(assessment, "low")
    api.decide(api.assess(case_id="secret-id"), "low", note="secret-note")
    postgres.execute("ANALYZE", database)
    assert api.call("DELETE", "/cases/secret-id", "admin").json()["old_pages_cleared"] is False
    statistics = str(
        postgres.execute("SELECT s::text FROM pg_stats s WHERE tablename = 'entries'", database)
    )
    assert "assessment" in statistics
    assert not [
        marker
        for marker in ("secret-", "0.123456", compute_case_key("secret-id"))
        if marker in statistics
    ]
    assert "write-ahead log" in run_cli(settings, "erase", "toy", "other", "--yes").stderr


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_delete_reports_success_when_wal_truncation_fails(api_with):
    api = api_with()
    settings, admin = api.service.settings, api.get_headers("admin")
    api.post("/assessments/batch", {"items": [api.make_case() for _ in range(1000)]})
    api.decide(api.assess(case_id="A"), "low", note="secret-note")
    assert api.service.ledger.database.purge_stale_pages()
    with ServerProcess(settings) as server:
        # The log has room for the erasure, but the database's later pages cannot be written.
        unlimited = resource.RLIM_INFINITY
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (400_000, unlimited))
        response = server.client.delete("/v1/programs/toy/cases/A", headers=admin)
    assert (response.status_code, response.json()) == (
        200,
        {"erased": 1, "old_pages_cleared": False, "access_log_mentions": 0},
    )
    run_cli(settings, "purge")
    assert not [file for file in settings.home.rglob("*.*") if b"secret-note" in file.read_bytes()]


# Runs the CLI, and sends it SIGTERM once its temporary copy of the data is complete.
SIGTERM_AFTER_COPY_SCRIPT = """
import os, signal
from finalsay.cli import main
from finalsay.integrity import backups

def send_sigterm(*_):
    os.kill(os.getpid(), signal.SIGTERM)

os.fsync = backups.verify_ledger = send_sigterm
main()
"""


def test_sigterm_leaves_no_temporary_directory(api_with, tmp_path):
    api = api_with()
    api.decide(api.assess(), "low")
    settings, work_directory = api.service.settings, tmp_path / "work"
    work_directory.mkdir()
    run_cli(settings, "backup", "--out", tmp_path / "all.backup")
    for command in ("backup", "export toy --out rows.csv", "restore ../all.backup --as-it-was"):
        process = subprocess.run(
            [sys.executable, "-c", SIGTERM_AFTER_COPY_SCRIPT, *command.split()],
            env=build_environment(settings, TMPDIR=str(work_directory)),
            cwd=work_directory,
        )
        assert process.returncode == 128 + signal.SIGTERM
        assert list(work_directory.iterdir()) == []
