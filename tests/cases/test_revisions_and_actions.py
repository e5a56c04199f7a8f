"""The `if_revision` precondition, the caller's `actions`, and handovers."""

from tests.support.toy import HIGH, LOW


def test_every_write_is_refused_once_the_case_has_changed(api):
    stale = {"if_revision": api.assess(HIGH, case_id="A", if_revision="new")["revision"]}
    path = f"/assessments/{api.assess(HIGH, case_id='A')['id']}"
    requests = [
        ("/assessments", api.make_case(case_id="A") | stale),
        ("/assessments", api.make_case(case_id="A", if_revision="new")),
        ("/assessments/batch", {"items": [api.make_case(case_id="A") | stale]}),
        (f"{path}/initial", {"level": "low"} | stale),
        (f"{path}/decision", {"level": "low", "confidence": 3} | stale),
        (f"{path}/withdrawal", {"note": "why"} | stale),
        ("/cases/A/assignment", {"counselor": "k2"} | stale),
        ("/cases/A/appeal", {"grounds": "why"} | stale),
        ("/cases/A/appeal/ruling", {"level": "low", "note": "why"} | stale),
    ]
    position = api.position
    codes = [api.post(path, body, "admin").json()["code"] for path, body in requests]
    assert (codes, api.position) == (["case_changed"] * len(requests), position)


def test_a_read_a_dissent_and_a_repeat_do_not_invalidate_a_revision(api):
    assessment = api.assess(LOW, case_id="A")
    revision = {"if_revision": api.get("/cases/A").json()["revision"]}
    assert api.decide(assessment, "high", **revision).json()["code"] == "override_not_allowed"
    assert [api.decide(assessment, "low", **revision).status_code for _ in range(2)] == [201, 201]


def test_actions_follow_the_callers_role_and_part_in_the_case(api):
    assessment = api.assess(HIGH, case_id="A")

    def list_actions(role):
        return api.get(f"/assessments/{assessment['id']}", role).json()["actions"]

    assert list_actions("counselor:k1") == ["decide", "withdraw"]
    assert list_actions("auditor") == []
    api.decide(assessment, "high", "supervisor:s1")
    assert list_actions("frontend") == ["correct", "appeal"]
    api.post("/cases/A/appeal", {"grounds": "why"})
    assert list_actions("supervisor:s1") == ["correct", "supervise", "assign"]
    assert list_actions("supervisor:s2") == ["correct", "supervise", "assign", "rule"]
    api.post("/cases/A/appeal/ruling", {"level": "low", "note": "why"}, "supervisor:s2")
    assert list_actions("supervisor:s1") == []


def test_a_handover_is_its_own_event_and_uses_the_new_counselors_office(api):
    api.assess(HIGH, counselor="k2", office="south")
    api.assess(HIGH, case_id="A", counselor=None, office="north")
    offices = [
        api.post("/cases/A/assignment", {"counselor": name}).json()["office"]
        for name in ("k1", "k2")
    ]
    assert offices == ["north", "south"]
    history = api.get("/cases/A").json()["history"]
    assert [event["kind"] for event in history] == ["assessment", "assignment", "handover"]
