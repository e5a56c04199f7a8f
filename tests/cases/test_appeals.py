"""Opening appeals and ruling on them."""

from finalsay.imports.decision_logs import import_log
from finalsay.schemas.entry_kinds import EntryKind
from tests.support.toy import HIGH, LOW


def open_appeal(api, role="frontend", retry=None, case_id="A"):
    return api.post(f"/cases/{case_id}/appeal", {"grounds": "secret grounds"}, role, retry)


def post_ruling(api, level, role="supervisor:s2", retry=None, case_id="A"):
    body = {"level": level, "note": "secret note"}
    return api.post(f"/cases/{case_id}/appeal/ruling", body, role, retry)


def list_appealed_case_ids(api):
    return [item["case_id"] for item in api.get("/appeals", "supervisor").json()["items"]]


def test_an_appeal_requires_a_denial_in_force_and_no_other_open_appeal(api):
    assert open_appeal(api).status_code == 404
    assessment = api.assess(HIGH, case_id="A")
    api.decide(api.assess(LOW, case_id="granted"), "low")
    assert open_appeal(api).json()["code"] == "nothing_to_appeal"
    assert open_appeal(api, case_id="granted").json()["code"] == "nothing_to_appeal"
    api.decide(assessment, "high")
    assert post_ruling(api, "low").json()["code"] == "no_open_appeal"
    assert open_appeal(api).json()["status"] == "open"
    assert open_appeal(api).json()["code"] == "appeal_already_open"
    assert api.get(f"/assessments/{assessment['id']}").json()["under_appeal"]


def test_a_ruling_that_grants_is_in_force_and_is_not_the_counselors_override(api):
    api.install(policy={"overrides": "none"})
    denied = api.decide(api.assess(HIGH, case_id="A/1"), "high").json()
    first = open_appeal(api, retry="r", case_id="A/1").json()
    stale = api.assess(HIGH, case_id="A/1")
    assert list_appealed_case_ids(api) == ["A/1"]
    ruled = post_ruling(api, "low", retry="r", case_id="A/1").json()
    case = api.get("/cases/A/1").json()
    assert (case["decision"], case["appeals"], list_appealed_case_ids(api)) == (
        ruled["decision"],
        [ruled | {"actions": []}],
        [],
    )
    expected = {"granted_by": "appeal", "override": None, "decided_by": "s2", "role": "supervisor"}
    assert ruled["decision"].items() >= expected.items()
    assert case["assessments"][0]["decision"] == denied["decision"] | {"replaced": True}
    assert api.decide(stale, "high", correction="why").json()["code"] == "superseded"
    second_denial = api.decide(api.assess(HIGH, case_id="A/1"), "high", correction="why")
    assert second_denial.json()["code"] == "override_not_allowed"
    assert open_appeal(api, retry="r", case_id="A/1").json() == first
    assert post_ruling(api, "low", retry="r", case_id="A/1").json() == ruled


def test_a_decider_cannot_rule_on_the_appeal_and_rulings_skip_the_lottery(api):
    api.install(policy={"supervisor_exceptions": True, "exploration_rate": 0.999})
    api.decide(api.assess(LOW, case_id="A"), "high", "supervisor:s1", note="Forged papers.")
    open_appeal(api)
    assert {post_ruling(api, "low", f"supervisor:{name}").status_code for name in ("S1", "k1")} == {
        403
    }
    assert post_ruling(api, "high").json()["status"] == "denied"
    open_appeal(api)
    assert {post_ruling(api, "low", f"supervisor:{name}").status_code for name in ("s1", "s2")} == {
        403
    }
    assert post_ruling(api, "low", "supervisor:s3").json()["status"] == "granted"


def test_an_appeal_stays_open_after_a_correction_unless_it_is_a_grant(api):
    denied = api.decide(api.assess(HIGH, case_id="A"), "high").json()
    open_appeal(api)
    corrected = api.decide(denied, "medium", correction="why").json()
    assert list_appealed_case_ids(api) == ["A"]
    api.decide(corrected, "low", correction="why")
    assert (list_appealed_case_ids(api), api.get("/cases/A").json()["appeals"][0]["status"]) == (
        [],
        "lapsed",
    )


def test_an_imported_denial_can_be_appealed(api, tmp_path):
    (log := tmp_path / "log.csv").write_text("case_id,model_level,final_level\nA,high,high\n")
    import_log(api.service.decisions, "toy", log, actor="test")
    assert open_appeal(api).json()["against"]["kind"] == "imported"
    post_ruling(api, "low")
    case = api.get("/cases/A").json()
    assert (case["decision"]["grant"], case["imported"][0]["decision"]["replaced"]) == (True, True)


def test_open_appeals_are_paginated(api):
    for case_id in "ABC":
        api.decide(api.assess(HIGH, case_id=case_id), "high")
        open_appeal(api, case_id=case_id)
    page = api.get("/appeals", limit=2).json()
    next_page = api.get("/appeals", limit=2, after=page["next"]).json()
    assert [item["case_id"] for item in page["items"] + next_page["items"]] == list("ABC")
    assert (page["has_more"], next_page["has_more"]) == (True, False)


def test_erasure_removes_grounds_notes_and_corrections_from_ledger_and_replays(api):
    withdrawn = api.assess(HIGH, case_id="A", counselor=None)
    api.post(
        f"/assessments/{withdrawn['id']}/withdrawal", {"note": "secret note"}, idempotency_key="r"
    )
    api.assess(HIGH, case_id="A", counselor=None)
    assigned = api.post("/cases/A/assignment", {"counselor": "k1"}, idempotency_key="r").json()
    api.decide(api.decide(assigned, "high").json(), "medium", correction="secret correction")
    open_appeal(api, retry="r")
    post_ruling(api, "high", retry="r")
    open_appeal(api)
    api.call("DELETE", "/cases/A", "admin")
    with api.service.ledger.open_repository("toy") as stored:
        assert "secret" not in str(stored.list_by_kinds(list(EntryKind)))
    replies = [
        api.post(
            f"/assessments/{withdrawn['id']}/withdrawal",
            {"note": "secret note"},
            idempotency_key="r",
        ),
        api.post("/cases/A/assignment", {"counselor": "k1"}, idempotency_key="r"),
        open_appeal(api, retry="r"),
        post_ruling(api, "high", retry="r"),
    ]
    assert ({reply.status_code for reply in replies}, list_appealed_case_ids(api)) == ({410}, [])
