"""A restore reapplies the removals that a checkpoint lists."""

import pytest

from finalsay.app.service import open_service
from finalsay.errors import InvalidInput
from finalsay.integrity.backups import create_backup, open_backup
from finalsay.integrity.checkpoints import Checkpoint, create_checkpoint
from finalsay.integrity.verification import verify_ledger
from finalsay.ledger.store import utc_now
from finalsay.progress import ignore_progress
from finalsay.registry.models import set_suspended
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.settings import Settings
from finalsay.staff.erasure import erase_counselor
from tests.support.prerequisites import ROOT
from tests.support.processes import run_cli
from tests.support.toy import Api, create_test_client


def create_service_checkpoint(service):
    return create_checkpoint(service.ledger.database, service.settings, utc_now())


def test_restore_reapplies_checkpoint_removals(api_with, settings, tmp_path):
    api = api_with(home=tmp_path / "first")
    service, backup_path, checkpoint_path = (
        api.service,
        tmp_path / "all.backup",
        tmp_path / "checkpoint.json",
    )
    for case_id in ("kept", "erased before", "erased after"):
        api.decide(api.assess(case_id=case_id), "low", note=f"note of {case_id}")
    api.call("DELETE", "/cases/erased before", "admin:leaver")
    with service.ledger.open_transaction("toy") as transaction:
        traits = {"case_ref": "t1", "counselor": "k1", "details": '{"note":"erased after"}'}
        transaction.append_record(EntryKind.TRAITS, {"by": "test"}, **traits)
    create_backup(service.ledger.database, backup_path, ignore_progress)
    erase_counselor(service.ledger, "toy", "k1", actor="test")
    api.assess(case_id="later")
    for case_id in ("erased after", "later"):
        api.call("DELETE", f"/cases/{case_id}", "admin:later")
    for name in ("leaver", "later"):
        service.keys.revoke_key(name, actor="test")
    for program in ("toy", api.install(name="later").program):
        set_suspended(service.registry, program, True, actor="test")
    checkpoint_path.write_text(create_service_checkpoint(service).model_dump_json())

    refused = run_cli(settings, "restore", backup_path, check=False)
    assert refused.returncode and "--as-it-was" in refused.stderr and "keys work" in refused.stderr
    assert not settings.home.exists()
    stderr = run_cli(settings, "restore", backup_path, "--checkpoint", checkpoint_path).stderr
    assert "2 erasures, 1 revocation and 1 suspension" in stderr

    with open_service(settings) as restored, create_test_client(restored) as client:
        restored_api = Api(restored, client)
        assert [item["case_id"] for item in restored_api.get("/assessments").json()["items"]] == [
            "kept"
        ]
        assert (
            client.get("/v1/programs", headers=api.get_headers("admin:leaver")).status_code == 401
        )
        assert client.get("/v1/programs", headers=api.get_headers("frontend")).status_code == 200
        assert restored_api.assess()["advice"] is None
        assert not any(result.fault for result in verify_ledger(restored.ledger.database))
    assert not [path for path in settings.home.rglob("*.*") if b"erased after" in path.read_bytes()]


def test_a_checkpoint_older_than_the_backup_changes_nothing(api_with, tmp_path):
    service, backup_path = api_with().service, tmp_path / "all.backup"
    set_suspended(service.registry, "toy", True, actor="test")
    older = create_service_checkpoint(service)
    set_suspended(service.registry, "toy", False, actor="test")
    create_backup(service.ledger.database, backup_path, ignore_progress)
    format_1_json = (ROOT / "tests/fixtures/0.1.0/checkpoint.json").read_text()
    with open_backup(backup_path, ignore_progress) as backup:
        assert backup.reapply_removals(older, "test").suspended == []
        with pytest.raises(InvalidInput, match="lists no erasures"):
            backup.reapply_removals(Checkpoint.model_validate_json(format_1_json), "test")


def test_restore_rejects_checkpoint_with_erasure_removed(api_with, tmp_path):
    api = api_with()
    api.assess(case_id="A")
    create_backup(api.service.ledger.database, tmp_path / "all.backup", ignore_progress)
    api.call("DELETE", "/cases/A", "admin")
    edited = create_service_checkpoint(api.service)
    edited.removals.erased.clear()
    (tmp_path / "edited.json").write_text(edited.model_dump_json())
    other_settings = Settings(home=tmp_path / "other")
    arguments = ("restore", "all.backup", "--checkpoint", "edited.json")
    assert "signature" in run_cli(other_settings, *arguments, check=False, cwd=tmp_path).stderr
    assert not other_settings.home.exists()
