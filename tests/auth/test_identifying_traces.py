"""Case ids in the access log, and what an imported file reveals about its counselors."""

import io

import polars as pl
import pytest

from finalsay.auth.access_log import MASKED_CASE_ID, list_access_records, log_access
from finalsay.imports.decision_logs import import_log
from finalsay.ledger.entry import SERVICE_CHAIN
from tests.support.casework import read_entry_bodies


def test_the_access_log_names_a_case_by_its_reference(api_with):
    api = api_with()
    assessment = api.assess(case_id="secret-id")
    api.get("/assessments", "auditor", case_id="secret-id")
    [body] = read_entry_bodies(api.service, SERVICE_CHAIN, "access")
    assert body["parameters"] == {"case_ref": assessment["id"].split("-")[0]}
    assert api.call("DELETE", "/cases/secret-id", "admin").json()["access_log_mentions"] == 0


def test_an_id_that_an_earlier_release_logged_is_masked_and_reported(api_with):
    api = api_with()
    api.assess(case_id="secret-id")
    api.service.ledger.write(log_access("a", "toy", "assessments", {"case_id": "secret-id"}))
    [record] = list_access_records(api.service.ledger, "toy")
    assert record.parameters == {"case_id": MASKED_CASE_ID}
    assert api.call("DELETE", "/cases/secret-id", "admin").json()["access_log_mentions"] == 1


@pytest.mark.parametrize("setting", ["pseudonyms", "hidden"])
def test_rows_hide_names_in_reasons_and_the_files_order(api_with, tmp_path, setting):
    api = api_with().install(privacy={"counselors": setting})
    log = pl.DataFrame({"index": range(60)}).select(
        case_id=pl.format("c{}", "index"),
        counselor=pl.format("worker{}", pl.col("index") // 20),
        model_level=pl.lit("high"),
        final_level=pl.lit("low"),
        reason=pl.lit("Agreed with WORKER1"),
        sex=pl.format("s{}", pl.col("index") // 30),
        risk=pl.col("index") / 100,
    )
    log.write_csv(tmp_path / "log.csv")
    import_log(api.service.decisions, "toy", tmp_path / "log.csv", actor="test")
    rows = pl.read_csv(io.BytesIO(api.get("/rows", "auditor").content))
    assert set(rows["reason"]) == {"Agreed with [name]"}
    assert "worker1" not in api.get("/audits/overrides", "auditor").text.lower()
    for ordered_rows in (rows, rows.sort("position"), rows.sort("case")):
        assert not ordered_rows["risk"].is_sorted()
    restored = rows.sort("risk")
    assert restored["case_id"].equals(log["case_id"])
    assert restored["sex_group"].to_list() == log["sex"].to_list()
