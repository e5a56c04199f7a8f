"""Files that earlier releases stored open whole in this release."""

import gzip
import json

import pytest

from finalsay.app.service import open_service
from tests.fixtures.make_home import collect_answers
from tests.support.prerequisites import ROOT
from tests.support.processes import run_cli, run_cli_json
from tests.support.toy import HIGH, LOW, Api, create_test_client, make_features

FIXTURES = ROOT / "tests/fixtures"
RELEASES = [path.parent for path in sorted(FIXTURES.glob("*/answers.json"))]
RELEASE_0_2 = FIXTURES / "0.2.0"


def decompress(source, destination):
    destination.parent.mkdir(exist_ok=True)
    destination.write_bytes(gzip.decompress(source.read_bytes()))
    return destination


def load_database(release, settings, tmp_path):
    """Make the release's database the one that `settings` names."""
    if settings.database_url:
        database_path = decompress(release / "finalsay.db.gz", tmp_path / "stored.db")
        run_cli(settings, "restore", database_path, "--as-it-was")
    else:
        decompress(release / "finalsay.db.gz", settings.home / "finalsay.db")


def assert_answers_match(release, settings):
    expected = json.loads((release / "answers.json").read_text())
    with open_service(settings) as service, create_test_client(service) as client:
        assert collect_answers(Api(service, client)) == expected
    run_cli(settings, "verify", "--checkpoint", release / "checkpoint.json")


@pytest.mark.parametrize("release", RELEASES, ids=lambda directory: directory.name)
def test_database_of_each_release_opens_and_verifies(release, settings, tmp_path):
    load_database(release, settings, tmp_path)
    assert_answers_match(release, settings)


def test_backup_of_release_0_2_restores_with_its_checkpoint(settings, tmp_path):
    backup_path = decompress(RELEASE_0_2 / "backup.db.gz", tmp_path / "backup.db")
    run_cli(settings, "restore", backup_path, "--checkpoint", RELEASE_0_2 / "checkpoint.json")
    assert_answers_match(RELEASE_0_2, settings)


def test_input_warnings_of_release_0_2_keep_their_text(sqlite_settings, tmp_path):
    load_database(RELEASE_0_2, sqlite_settings, tmp_path)
    expected = json.loads((RELEASE_0_2 / "scores.json").read_text())["warnings"]
    with open_service(sqlite_settings) as service, create_test_client(service) as client:
        case = Api(service, client).get("/cases/warned", "auditor").json()
    assert case["assessments"][0]["warnings"] == expected


def test_export_file_of_release_0_2_gives_its_owners_probabilities(sqlite_settings):
    expected = json.loads((RELEASE_0_2 / "scores.json").read_text())["export_probabilities"]
    with (
        open_service(sqlite_settings, create=True) as service,
        create_test_client(service) as client,
    ):
        api = Api(service, client).install()
        added = run_cli_json(sqlite_settings, "models", "add", "toy", RELEASE_0_2 / "export.json")
        promotion = {"version": added["version"], "force": True, "reason": "test"}
        assert api.call("PUT", "/models/active", "admin", json=promotion).is_success
        assessments = [api.assess(features=make_features(risk)) for risk in (LOW, HIGH)]
    probabilities = [assessment["advice"]["probability"] for assessment in assessments]
    assert probabilities == pytest.approx(expected, abs=1e-5)
