"""Migrations, file permissions, and backups across database backends."""

import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from finalsay.app.service import open_service
from finalsay.errors import Conflict
from finalsay.settings import Settings
from tests.support.prerequisites import ROOT
from tests.support.processes import build_environment, run_cli, run_cli_json
from tests.support.toy import Api, create_test_client


def test_migrations_match_table_definitions(service, settings):
    command = [sys.executable, "-m", "alembic", "check"]
    process = subprocess.run(
        command, cwd=ROOT, env=build_environment(settings), capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr


def test_concurrent_first_starts_initialize_the_database_once(settings):
    def create_key(number):
        return run_cli(settings, "keys", "create", f"k{number}", "--role", "admin").stdout

    with ThreadPoolExecutor(3) as executor:
        assert len(set(executor.map(create_key, range(3)))) == 3
    (chain,) = run_cli_json(settings, "verify")["chains"]
    secrets_and_keys = 4 + 3
    assert chain["position"] == secrets_and_keys


def test_a_database_newer_than_the_code_is_refused(service, settings):
    with service.ledger.database.open_transaction() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Conflict, match="newer than this release"):
        open_service(settings)


def test_home_has_owner_only_permissions(sqlite_settings):
    with open_service(sqlite_settings, create=True):
        paths = [sqlite_settings.home, *sqlite_settings.home.iterdir()]
        assert [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_a_backup_made_under_load_restores_into_the_other_database(
    api, settings, postgres, tmp_path
):
    assessment = api.assess(case_id="A")
    api.decide(assessment, "low", note="kept")
    backup_path = tmp_path / "all.backup"
    with ThreadPoolExecutor(1) as executor:
        backup_future = executor.submit(run_cli, settings, "backup", "--out", backup_path)
        for _ in range(2000):
            if not backup_future.done():
                api.assess()
        backup_future.result()
    assert stat.S_IMODE(backup_path.stat().st_mode) == 0o600
    assert "exists" in run_cli(settings, "backup", "--out", backup_path, check=False).stderr
    assert (
        "not empty" in run_cli(settings, "restore", backup_path, "--as-it-was", check=False).stderr
    )

    url = None if settings.database_url else postgres.create_database()
    other_settings = Settings(home=tmp_path / "other", database_url=url)
    run_cli(other_settings, "restore", backup_path, "--as-it-was")
    assert run_cli_json(other_settings, "verify")["ok"]
    with open_service(other_settings) as service, create_test_client(service) as client:
        path = f"/v1/programs/toy/assessments/{assessment['id']}"
        assert (
            client.get(path, headers=api.get_headers("frontend")).json()["decision"]["note"]
            == "kept"
        )
        assert Api(service, client).assess()["advice"] == assessment["advice"]
