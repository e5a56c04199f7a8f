"""Automatic decisions, rules, approvals and the work queue, over HTTP."""

import io

import polars as pl
import pytest

from tests.support.toy import HIGH, LOW, MEDIUM, make_features

DENY = {"name": "flag", "when": {"x1": {"gt": 5}}, "action": "deny", "reason": "It is flagged."}
APPROVAL = {"name": "large", "when": {"x2": {"ge": 5}}, "action": "require_approval"}
SETTINGS = {
    "automation": {"levels": ["low", "high"], "review_rate": 0},
    "rules": [APPROVAL, DENY],
    "wording": {"appeal": "Write to us."},
}


@pytest.fixture
def lender(api):
    return api.install(**SETTINGS)


def read_rows(api):
    return pl.read_parquet(io.BytesIO(api.get("/rows", "auditor", format="parquet").content))


def resolve_approval(api, assessment, approved, role="supervisor:s1"):
    body = {"approved": approved, "note": "Checked."}
    return api.post(f"/assessments/{assessment['id']}/approval", body, role)


def list_queue(api, role="frontend", **filters):
    return [item["case_id"] for item in api.get("/queue", role, **filters).json()["items"]]


@pytest.mark.parametrize("counselor", [None, "k1"])
def test_an_automatic_level_is_decided_once_and_by_no_person(lender, counselor):
    body = lender.make_case(LOW, counselor=counselor)
    first, retry = (lender.post("/assessments", body, idempotency_key="a").json() for _ in "12")
    assert first == retry and first["status"] == "decided" and first["advice"]["level"] == "low"
    expected = {"basis": "automatic", "role": "system", "confidence": None, "decided_by": None}
    assert expected.items() <= first["decision"].items()
    assert lender.post("/assessments", body).json()["referral"] == "decided"
    assert [event["type"] for event in lender.get("/events").json()["items"]].count("decision") == 1
    assert read_rows(lender).select("counselor", "automatic", "advice").rows() == [
        (None, True, True)
    ]


def test_feedback_omits_decisions_that_no_person_made(lender):
    lender.assess(LOW)
    lender.assess(features=make_features(LOW, x1=9))
    lender.decide(lender.assess(MEDIUM), "medium")
    assert lender.get("/counselors/k1/feedback").json()["decisions"] == 1


def test_a_batch_decides_each_case_once(lender):
    items = [lender.make_case(risk, case_id="A", counselor=None) for risk in (LOW, HIGH)]
    for expected in (["decided", "unassigned"], ["superseded", "unassigned"]):
        reply = lender.post("/assessments/batch", {"items": items}).json()["items"]
        assert [item["status"] for item in reply] == expected
        assert reply[-1]["in_force"]["grant"]


def test_only_a_supervisor_replaces_a_rules_denial(api):
    api.install(**SETTINGS, policy={"exploration_rate": 0.999})
    denied = api.assess(features=make_features(LOW, x1=9, x2=9))
    assert (denied["decision"]["rule"], denied["decision"]["grant"]) == ("flag", False)
    assert (denied["advice"], denied["protected"]) == (None, False)
    assert "It is flagged." in api.get(f"/cases/{denied['case_id']}/notice").json()["text"]
    assert api.get("/training-data", "retrainer", labelled=False).json()["items"] == []
    rescored = api.assess(LOW, case_id=denied["case_id"])
    assert api.decide(rescored, "low", correction="Typo.").json()["code"] == "supervisor_required"
    assert api.decide(rescored, "low", "supervisor:s1", correction="Typo.").status_code == 201
    assert read_rows(api).select("basis", "final_grant").rows() == [("supervisor", True)]


@pytest.mark.parametrize("counselor", [None, "k1"])
def test_a_deny_rule_sends_a_granted_case_to_a_supervisor(lender, counselor):
    lender.assess(LOW, case_id="A", counselor=counselor)
    flagged = lender.assess(case_id="A", counselor=counselor, features=make_features(LOW, x1=9))
    assert (flagged["referral"], flagged["in_force"]["grant"]) == ("deny_rule", True)
    assert list_queue(lender, waits_for="supervisor") == ["A"]
    reply = lender.decide(flagged, "high", "supervisor:s1", correction="Fraud.", note="Checked.")
    assert reply.json()["decision"]["basis"] == "confirmation"
    assert list_queue(lender) == []
    assert read_rows(lender).select("counselor", "automatic").rows() == [(counselor, False)]


def test_a_rule_denial_that_is_scored_again_waits_for_a_supervisor(lender):
    lender.assess(case_id="A", counselor=None, features=make_features(LOW, x1=9))
    rescored = lender.assess(LOW, case_id="A", counselor=None)
    assert list_queue(lender, waits_for="supervisor") == ["A"]
    reply = lender.decide(rescored, "low", "supervisor:s1", correction="Typo.")
    assert reply.json()["decision"]["grant"]


@pytest.mark.parametrize("blind_first", [False, True])
def test_only_a_supervisors_correction_reopens_a_rule_denial(api, blind_first):
    experiment = {"unit": "case", "arms": {"only": {"blind_first": blind_first}}}
    api.install(rules=[DENY], experiment=experiment)
    denied = api.assess(features=make_features(LOW, x1=9))
    position = api.position
    assert api.decide(denied, "low", correction="Typo.").json()["code"] == "supervisor_required"
    assert api.position == position
    assert api.decide(denied, "low", "supervisor:s1", correction="Typo.").status_code == 201


def test_an_automatic_grant_is_denied_only_as_an_exception(lender):
    granted = lender.assess(LOW, counselor=None)
    reply = lender.decide(granted, "high", "supervisor:s1", correction="Doubt.", note="Checked.")
    assert reply.json()["code"] == "override_not_allowed"


@pytest.mark.parametrize("is_automatic", [False, True])
@pytest.mark.parametrize(("risk", "expected_move"), [(LOW, None), (HIGH, "confirmation")])
def test_a_rescored_grant_is_protected_whoever_made_it(api, is_automatic, risk, expected_move):
    api.install(**SETTINGS if is_automatic else {})
    granted = api.assess(LOW, case_id="A", counselor=None if is_automatic else "k1")
    if not is_automatic:
        api.decide(granted, "low").raise_for_status()
    rescored = api.assess(risk, case_id="A", counselor=None)
    reply = api.decide(rescored, "high", "supervisor:s1", correction="Doubt.", note="Checked.")
    assert reply.json()["code"] == "unassigned"
    assigned = api.post("/cases/A/assignment", {"counselor": "k2"}).json()
    assert assigned["supervisor_levels"].get("high") == expected_move


def test_an_automatic_grant_counts_as_the_latest_advice_shown(lender):
    lender.assess(LOW, case_id="A", counselor=None)
    lender.call("PUT", "/suspension", "admin", json={"suspended": True}).raise_for_status()
    unscored = lender.assess(LOW, case_id="A")
    lender.call("PUT", "/suspension", "admin", json={"suspended": False}).raise_for_status()
    reply = lender.decide(unscored, "high", "supervisor:s1", correction="Doubt.", note="Checked.")
    assert reply.json()["code"] == "override_not_allowed"


def test_a_rescored_ruling_waits_for_a_supervisor_and_stays_protected(api):
    api.install(policy={"supervisor_exceptions": True})
    api.decide(api.assess(LOW, case_id="A"), "high", "supervisor:s1", note="Checked.")
    api.post("/cases/A/appeal", {"grounds": "Wrong."}).raise_for_status()
    ruling = {"level": "low", "note": "Upheld."}
    api.post("/cases/A/appeal/ruling", ruling, "supervisor:s2").raise_for_status()
    rescored = api.assess(LOW, case_id="A", counselor=None)
    assert list_queue(api, waits_for="supervisor") == ["A"]
    correction = {"correction": "Doubt.", "note": "Checked."}
    assert (
        api.decide(rescored, "high", "supervisor:s3", **correction).json()["code"] == "unassigned"
    )
    assigned = api.post("/cases/A/assignment", {"counselor": "k1"}).raise_for_status().json()
    reply = api.decide(assigned, "high", "supervisor:s3", **correction)
    assert reply.json()["decision"]["basis"] == "exception"


def test_a_reassigned_rule_denial_waits_for_a_supervisor(lender):
    lender.assess(case_id="A", counselor=None, features=make_features(LOW, x1=9))
    lender.post("/cases/A/assignment", {"counselor": "k1"}, "supervisor:s1").raise_for_status()
    lender.assess(MEDIUM, case_id="B")
    for role in ("frontend", "counselor:k1"):
        assert list_queue(lender, role, waits_for="supervisor") == ["A"]
        assert list_queue(lender, role, waits_for="counselor") == ["B"]


@pytest.mark.parametrize("public_reason", [None, "We checked the flag."])
def test_the_notice_gives_the_reason_of_a_rule_that_a_supervisor_enforced(lender, public_reason):
    lender.assess(LOW, case_id="A")
    flagged = lender.assess(case_id="A", features=make_features(HIGH, x1=9))
    texts = {"correction": "Fraud.", "note": "Checked.", "public_reason": public_reason}
    lender.decide(flagged, "high", "supervisor:s1", **texts).raise_for_status()
    lender.install(rules=[])
    notice = lender.get("/cases/A/notice").json()
    assert notice["reasons"] and notice["text"].count(DENY["reason"]) == 1
    assert notice["public_reason"] == (public_reason or DENY["reason"])
    assert notice["public_reason"] in notice["text"]


def test_the_correction_of_an_automatic_decision_keeps_its_advice(lender):
    denied = lender.assess(HIGH, case_id="A", counselor=None)
    reply = lender.decide(denied, "low", "supervisor:s1", correction="Reviewed.")
    assert reply.json()["decision"]["granted_by"] == "override"
    text = lender.get("/cases/A/notice").json()["text"]
    assert "model advised a denial" in text and "suspended" not in text
    assert read_rows(lender).select("basis", "final_grant").rows() == [("supervisor", True)]


def test_a_deny_rule_does_not_confirm_a_grant_that_was_never_advised(api):
    api.install(rules=[DENY], policy={"overrides": "none"})
    api.decide(api.assess(HIGH, case_id="A"), "high").raise_for_status()
    flagged = api.assess(case_id="A", features=make_features(HIGH, x1=9))
    assert flagged["supervisor_levels"] == {"high": "decision"}


def test_a_colleagues_dissent_does_not_reveal_withheld_advice(api):
    api.install(experiment={"unit": "case", "arms": {"blind": {"blind_first": True}}})
    assessment = api.assess(LOW, case_id="A", initial={"level": "high"})
    assert api.decide(assessment, "high").json()["code"] == "override_not_allowed"
    api.post("/cases/A/assignment", {"counselor": "k2"}).raise_for_status()
    assert list_queue(api, "supervisor:s1", waits_for="supervisor") == ["A"]
    assert list_queue(api, "counselor:k2", waits_for="counselor") == ["A"]
    assert (
        api.get("/assessments", "counselor:k2", status="open", dissent=True).json()["items"] == []
    )


def test_a_blank_refers_the_case_and_does_not_avoid_approval(lender):
    assessment = lender.assess(features=make_features(HIGH, x1=None, x2=None))
    assert (assessment["referral"], assessment["rules"]) == ("blank", ["large", "flag"])
    assert lender.decide(assessment, "low").json()["code"] == "approval_required"


@pytest.mark.parametrize(
    ("approved", "expected"),
    [(True, ("low", "counselor", "k1", "s1")), (False, ("high", "supervisor", "s1", None))],
)
def test_a_supervisor_resolves_an_override_that_needs_approval(lender, approved, expected):
    assessment = lender.assess(features=make_features(HIGH, x2=9))
    assert resolve_approval(lender, assessment, approved).json()["code"] == "no_approval_request"
    for key in ("a", "a", "b", "b"):
        reply = lender.decide(assessment, "low", idempotency_key=key)
        assert reply.json()["code"] == "approval_required"
    assert list_queue(lender, waits_for="supervisor") == [assessment["case_id"]]
    assert resolve_approval(lender, assessment, approved, "frontend").status_code == 403
    assert resolve_approval(lender, assessment, approved, "supervisor:k1").status_code == 403
    decision = resolve_approval(lender, assessment, approved).json()["decision"]
    assert (
        tuple(decision[key] for key in ("level", "basis", "decided_by", "approved_by")) == expected
    )
    assert resolve_approval(lender, assessment, approved).status_code == 409


def test_a_counselor_can_override_an_automatic_denial(lender):
    lender.assess(HIGH, case_id="A", counselor=None)
    assigned = lender.post("/cases/A/assignment", {"counselor": "k1"}).json()
    reply = lender.decide(assigned, "low", "counselor:k1", correction="Reviewed.")
    assert reply.json()["decision"]["granted_by"] == "override"
    assert read_rows(lender).select("counselor", "final_grant").rows() == [("k1", True)]


def test_the_lottery_applies_to_an_automatic_denial(api):
    api.install(**SETTINGS, policy={"exploration_rate": 0.999999})
    assert api.assess(HIGH)["decision"]["granted_by"] == "lottery"


def test_a_warning_or_a_suspension_prevents_an_automatic_denial(lender):
    assert lender.assess(features=make_features(HIGH, region="never_seen"))["referral"] == "warning"
    lender.call("PUT", "/suspension", "admin", json={"suspended": True}).raise_for_status()
    assert lender.assess(LOW)["referral"] == "suspended"
    assert lender.assess(features=make_features(LOW, x1=9))["decision"]["basis"] == "rule"


def test_only_an_auditor_can_tell_a_sampled_case(api):
    experiment = {"unit": "case", "arms": {"blind": {"blind_first": True}}}
    api.install(automation={"levels": ["low"], "review_rate": 1}, experiment=experiment)
    for risk, expected in ((LOW, "sample"), (MEDIUM, "level")):
        assessment = api.assess(risk)
        path = f"/assessments/{assessment['id']}"
        judged = api.post(f"{path}/initial", {"level": "low"}).json()
        assert (assessment["referral"], judged["referral"]) == ("review", "review")
        assert judged["initial"]["blind"] is False
        assert api.get(path, "auditor").json()["referral"] == expected


def test_an_arm_without_advice_is_not_automated(api):
    experiment = {"unit": "case", "arms": {"control": {"advice": False}}}
    api.install(automation={"levels": ["low"], "review_rate": 0}, experiment=experiment)
    assert api.assess(LOW, counselor=None)["referral"] == "arm"


def test_the_queue_pages_without_showing_advice(lender):
    counselors = {"A": None, "B": "k1", "C": "k2"}
    items = [
        lender.make_case(MEDIUM, case_id=key, counselor=name) for key, name in counselors.items()
    ]
    lender.post("/assessments/batch", {"items": [*items, lender.make_case(LOW)]})
    position, page = lender.position, lender.get("/queue", limit=2).json()
    assert list_queue(lender, after=page["next"]) == ["C"]
    assert list_queue(lender, "counselor:k1") == ["A", "B"]
    assert lender.position == position
    lender.post("/cases/A/assignment", {"counselor": "k1"})
    assigned = lender.get("/queue").json()["items"][-1]
    assert assigned["waiting_since"] == page["items"][0]["waiting_since"]
    assert assigned["age_seconds"] >= page["items"][0]["age_seconds"]
