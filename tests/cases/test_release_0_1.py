"""A home written by 0.1.0, whose rules let any counselor decide any case again."""

import gzip

from finalsay.app.service import open_service
from finalsay.integrity.verification import verify_ledger
from tests.support.prerequisites import ROOT
from tests.support.processes import run_cli
from tests.support.toy import HIGH, LOW, Api, create_test_client


def test_cases_decided_by_several_counselors_load_and_verify(settings, tmp_path):
    database_bytes = gzip.decompress(
        (ROOT / "tests/fixtures/0.1.0-casework/finalsay.db.gz").read_bytes()
    )
    if settings.database_url:
        (tmp_path / "stored.db").write_bytes(database_bytes)
        run_cli(settings, "restore", tmp_path / "stored.db", "--as-it-was")
    else:
        settings.home.mkdir()
        (settings.home / "finalsay.db").write_bytes(database_bytes)
    with open_service(settings) as service, create_test_client(service) as client:
        api = Api(service, client)
        assert_decisions_in_force(api)
        assert_old_spellings_resolve(api)
        assert not any(verdict.fault for verdict in verify_ledger(service.ledger.database))


def assert_decisions_in_force(api):
    def summarize_case(case_id):
        case = api.get(f"/cases/{case_id}").json()
        return case["decision"]["level"], [
            (
                assessment["counselor"],
                assessment["decision"]["replaced"]
                if assessment["decision"]
                else assessment["status"],
            )
            for assessment in case["assessments"]
        ]

    assert summarize_case("in turn") == ("medium", [("k1", True), ("k2", True), ("k3", False)])
    assert summarize_case("stale") == ("high", [("k1", False), ("k3", "superseded"), ("k2", True)])
    assert api.get("/assessments", status="open").json()["items"] == []
    assert len(api.get("/assessments", status="decided").json()["items"]) == 9
    feed = api.get("/training-data", "retrainer", labelled=False).json()["items"]
    final_levels = {row["case_id"]: row["final_level"] for row in feed}
    assert (len(final_levels), final_levels["in turn"], final_levels["stale"]) == (
        6,
        "medium",
        "high",
    )

    # k1 lost access when a colleague decided the case, so a frontend has to assign it again.
    rescoring = api.make_case(HIGH, case_id="in turn")
    assert api.post("/assessments", rescoring, "counselor:k1:o1").json()["code"] == "case_taken"
    restored = api.assess(HIGH, case_id="in turn", counselor="k1", office="o1")
    assert restored["allowed_levels"] == ["low"]
    assert api.decide(restored, "low", correction="A colleague mistyped.").is_success
    excepted = api.assess(LOW, case_id="exception", office="o1")
    assert api.decide(excepted, "low", correction="why").json()["code"] == "supervisor_required"


def assert_old_spellings_resolve(api):
    for case_id, path, level in (("A-17", "A-17", "high"), ("A-17 ", "A-17%20", "low")):
        case = api.get(f"/cases/{path}").json()
        assert (case["case_id"], case["decision"]["level"]) == (case_id, level)
    assert [api.assess(office=office)["arm"] for office in ("o2", "O2")] == ["a", "b"]
    own_assessments = api.get("/assessments", "counselor:k4:o1", case_id=" padded").json()["items"]
    assert [(assessment["case_id"], assessment["counselor"]) for assessment in own_assessments] == [
        (" padded", "k4 ")
    ]
    assert api.assess(case_id=" padded", office="o1")["in_force"]["level"] == "high"
    assert api.post("/outcomes", {"items": [{"case_id": " padded", "outcome": True}]}).is_success
    assert api.call("DELETE", "/cases/%20padded", "admin").json()["erased"] == 1
