"""A running service discards its cached state when the database rolls back."""

import shutil
from contextlib import ExitStack

import pytest

from finalsay.app.service import open_service
from finalsay.auth.roles import Role
from finalsay.cases.assessments import assess_case
from finalsay.errors import StoreUnavailable
from finalsay.integrity.backups import create_backup
from finalsay.progress import ignore_progress
from finalsay.registry.models import promote_model, register_model, set_suspended
from finalsay.schemas.assessments import AssessmentRequest
from finalsay.settings import Settings
from tests.support.casework import FRONTEND
from tests.support.postgres import Postgres, build_multi_host_url, find_free_port
from tests.support.processes import run_cli
from tests.support.toy import (
    HIGH,
    LOW,
    Api,
    create_test_client,
    install_toy_program,
    make_features,
    train_toy_model,
)

ALL_ROWS_QUERY = {"overrides_only": False, "labelled": False}


class Standby:
    """Rolls back by promoting a standby that stopped replicating."""

    def __init__(self, stack, tmp_path):
        self.stack, self.primary = stack, stack.enter_context(Postgres())
        self.port = find_free_port()
        url = build_multi_host_url(self.port, self.primary.port)
        self.settings = Settings(home=tmp_path, database_url=url, audits_in_process=True)

    def take_snapshot(self, service):
        self.standby = self.stack.enter_context(Postgres(primary=self.primary, port=self.port))
        self.standby.stop()

    def roll_back(self):
        self.primary.stop("immediate")
        self.standby.start()
        self.standby.promote()


class Restore:
    """Rolls back by replacing a SQLite home with a restored backup."""

    def __init__(self, stack, tmp_path):
        self.settings = Settings(home=tmp_path / "home", audits_in_process=True)
        self.file = tmp_path / "all.backup"

    def take_snapshot(self, service):
        create_backup(service.ledger.database, self.file, ignore_progress)

    def roll_back(self):
        shutil.rmtree(self.settings.home)
        run_cli(self.settings, "restore", self.file, "--as-it-was")


@pytest.fixture
def stack():
    with ExitStack() as exit_stack:
        yield exit_stack


def start_api(stack, settings):
    service = stack.enter_context(open_service(settings, create=True))
    return Api(service, stack.enter_context(create_test_client(service)))


def fetch_risks_and_levels(api):
    rows = api.get("/training-data", "retrainer", **ALL_ROWS_QUERY).json()["items"]
    return {row["case_id"]: (row["features"]["risk"], row["final_level"]) for row in rows}


@pytest.mark.parametrize("scenario_type", [Standby, Restore])
def test_rollback_invalidates_all_cached_state(scenario_type, stack, tmp_path):
    scenario = scenario_type(stack, tmp_path)
    api = start_api(stack, scenario.settings).install()
    for role in ("frontend", "retrainer", "auditor:leaver"):
        api.get_headers(role)
    first_advice = api.assess(case_id="before")["advice"]
    scenario.take_snapshot(api.service)

    # Write the entries that will be lost, and load them into every in-memory cache.
    assert api.get("", "admin:lost").status_code == 200
    version = register_model(api.service.registry, "toy", train_toy_model(1), actor="test")
    promote_model(api.service.registry, "toy", version, actor="test", force=True, reason="a test")
    api.install(thresholds=[0.1, 0.2])
    for _ in range(5):
        api.decide(api.assess(HIGH, counselor="ANNA"), "low")
    api.get("/assessments", counselor="anna")
    stale_dataset = api.service.datasets.read("toy")
    stale_dataset.features(stale_dataset.rows["position"], ["risk"])
    cursor = api.get("/training-data", "retrainer", **ALL_ROWS_QUERY).json()["next"]
    request = AssessmentRequest(case_id="in flight", counselor="k1", features=make_features())
    in_flight = assess_case(api.service.decisions, FRONTEND, "toy", request)

    # Another replica extends both chains beyond the heads that this process knows.
    scenario.roll_back()
    replica = start_api(stack, scenario.settings)
    replica.service.keys.revoke_key("leaver", actor="test")
    for number in range(3):
        replica.service.keys.create_key(f"new {number}", Role.AUDITOR, actor="test")
    replica.install(thresholds=[0.3, 0.6])
    for number in range(8):
        replica.decide(replica.assess(LOW, case_id=f"new-{number}", counselor="Anna"), "low")

    # The first write detects the rollback. The second fails because it was scored before it.
    for _ in range(2):
        with pytest.raises(StoreUnavailable, match="gone back"):
            api.service.ledger.write(in_flight)
    assert api.get("", "admin:lost").status_code == 401
    assert api.get("", "auditor:leaver").status_code == 401
    assert api.service.registry.get_cached_state("toy").program.thresholds == pytest.approx(
        [0.3, 0.6]
    )
    current_dataset = api.service.datasets.read("toy")
    decided = current_dataset.rows.drop_nulls("final_level")
    assert decided["model_level"].to_list() == decided["final_level"].to_list() == [0] * 8
    assert current_dataset.features(decided["position"], ["risk"])["risk"].to_list() == [LOW] * 8
    with pytest.raises(StoreUnavailable, match="gone back"):
        stale_dataset.features(stale_dataset.rows["position"], ["risk"])
    assert fetch_risks_and_levels(api) == {f"new-{number}": (LOW, "low") for number in range(8)}
    assert api.get("/training-data", "retrainer", after=cursor, **ALL_ROWS_QUERY).status_code == 422
    assessment = api.assess(counselor="anna")
    assert (assessment["counselor"], assessment["advice"]["probability"]) == (
        "Anna",
        first_advice["probability"],
    )
    set_suspended(replica.service.registry, "toy", True, actor="test")
    assert api.service.registry.load_state("toy").suspended


def test_restoring_another_services_backup_replaces_secrets_and_programs(stack, tmp_path):
    scenario = Restore(stack, tmp_path)
    api = start_api(stack, scenario.settings).install()
    api.assess()
    with open_service(Settings(home=tmp_path / "another"), create=True) as another:
        install_toy_program(another, name="other")
        scenario.take_snapshot(another)
        secrets = another.decisions.secrets
    assert api.service.decisions.secrets != secrets
    scenario.roll_back()
    assert api.client.get("/health/ready").status_code == 200
    assert api.service.decisions.secrets == secrets
    assert Api(api.service, api.client).get("").status_code == 404
