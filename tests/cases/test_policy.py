"""The override policy, supervisors' exceptions and the lottery."""

import pytest

from tests.support.toy import HIGH, LOW, MEDIUM


def test_a_denial_can_be_overridden(api):
    assessment = api.assess(HIGH)
    assert assessment["allowed_levels"] == ["low", "medium", "high"]
    reply = api.decide(assessment, "low", direction="down")
    assert reply.status_code == 201
    assert reply.json()["status"] == "decided"
    expected = {"direction": "down", "override": True, "grant": True, "granted_by": "override"}
    assert reply.json()["decision"].items() >= expected.items()


def test_overriding_a_grant_is_refused_and_logged_as_dissent(api):
    assessment = api.assess(LOW, case_id="A-17")
    assert assessment["allowed_levels"] == ["low"]
    reply = api.decide(assessment, "high", note="I doubt it")
    assert (reply.status_code, reply.json()["code"]) == (409, "override_not_allowed")
    assert reply.headers["content-type"] == "application/problem+json"
    case = api.get("/cases/A-17", "auditor").json()
    assert case["decision"] is None
    assert case["assessments"][0]["status"] == "awaiting_decision"
    assert case["assessments"][0]["dissents"][0]["note"] == "I doubt it"
    assert api.decide(assessment, "low").json()["decision"]["granted_by"] == "model"


def test_grants_at_the_high_risk_end_are_protected(api):
    api.install(name="support", grants=["medium", "high"])
    assessment = api.assess(HIGH)
    assert api.decide(assessment, "low").status_code == 409
    assert api.decide(assessment, "medium").json()["decision"]["granted_by"] == "model"


@pytest.mark.parametrize(("overrides", "status"), [("any", 201), ("none", 409)])
def test_policies_any_and_none_treat_grants_and_denials_equally(api, overrides, status):
    api.install(policy={"overrides": overrides})
    assert api.decide(api.assess(LOW), "high").status_code == status
    assert api.decide(api.assess(HIGH), "low").status_code == status


def test_an_exception_requires_an_independent_supervisor_and_a_note(api):
    assert api.decide(api.assess(LOW), "high", "supervisor:s1", note="fraud").status_code == 409
    api.install(policy={"supervisor_exceptions": True})
    assessment = api.assess(LOW)
    assert api.decide(assessment, "high", "frontend", note="fraud").status_code == 409
    assert api.decide(assessment, "high", "supervisor:k1", note="fraud").status_code == 409
    assert api.decide(assessment, "high", "supervisor:s1", note=" ").json()["field"] == "note"
    decision = api.decide(assessment, "high", "supervisor:s1", note="fraud").json()["decision"]
    assert (decision["exception"], decision["decided_by"], decision["grant"]) == (True, "s1", False)


def test_an_assessment_is_decided_under_the_version_it_was_made_with(api):
    earlier = api.assess(LOW)
    api.install(policy={"overrides": "any"})
    assert api.decide(earlier, "high").status_code == 409
    assert api.decide(api.assess(LOW), "high").status_code == 201


def test_a_direction_that_contradicts_the_levels_is_refused(api):
    reply = api.decide(api.assess(MEDIUM), "high", direction="down")
    assert (reply.status_code, reply.json()["field"]) == (422, "direction")


def test_an_override_requires_one_of_the_configured_reasons(api):
    api.install(reasons=["new_information"])
    assessment = api.assess(HIGH)
    assert api.decide(assessment, "low").json()["field"] == "reason"
    assert api.decide(assessment, "low", reason="whim").json()["field"] == "reason"
    assert api.decide(assessment, "low", reason="new_information").status_code == 201
    assert api.decide(api.assess(HIGH), "high").status_code == 201


def test_a_repeated_decision_is_a_no_op_and_a_different_one_is_rejected(api):
    assessment = api.assess(HIGH)
    first, position = api.decide(assessment, "high").json(), api.position
    assert api.decide(assessment, "high").json() == first
    assert api.decide(assessment, "low").json()["code"] == "already_decided"
    assert api.position == position


def test_scoring_again_supersedes_only_that_counselors_open_assessment(api):
    first = api.assess(HIGH, case_id="A")
    other = api.assess(HIGH, case_id="A", counselor="k2")
    second = api.assess(LOW, case_id="A")
    assert api.get(f"/assessments/{first['id']}").json()["status"] == "superseded"
    assert api.decide(first, "high").json()["code"] == "superseded"
    assert api.get(f"/assessments/{other['id']}").json()["status"] == "awaiting_decision"
    assert api.decide(second, "low").status_code == 201
    case = api.get("/cases/A").json()
    assert (case["decided_in"], case["decision"]["level"]) == (second["id"], "low")


def test_the_lottery_grants_some_denials_and_cannot_be_redrawn(api):
    api.install(policy={"exploration_rate": 0.5})

    def deny_cases():
        assessments = (api.assess(HIGH, case_id=f"c{index}") for index in range(40))
        return [
            api.decide(assessment, "high", correction="again").json() for assessment in assessments
        ]

    first = [
        (assessment["decision"]["granted_by"], assessment["decision"]["grant"])
        for assessment in deny_cases()
    ]
    assert set(first) == {("lottery", True), (None, False)}
    for (_, won), second_reply in zip(first, deny_cases(), strict=True):
        assert (
            second_reply["code"] == "override_not_allowed"
            if won
            else not second_reply["decision"]["grant"]
        )


def test_a_dissent_only_request_never_decides(api):
    granted = api.install(policy={"supervisor_exceptions": True}).assess(LOW)
    dissent = {"dissent_only": True, "note": "why"}
    replies = [api.decide(granted, "high", role, **dissent) for role in ("frontend", "supervisor")]
    replies.append(api.decide(granted, "low", **dissent))
    codes = [reply.json()["code"] for reply in replies]
    assert codes == ["override_not_allowed"] * 2 + ["conflict"]
    stored_assessment = api.get(f"/assessments/{granted['id']}").json()
    assert (stored_assessment["decision"], len(stored_assessment["dissents"])) == (None, 2)


def test_a_suspended_model_leaves_counselors_to_decide_without_advice(api):
    earlier = api.assess(HIGH)
    assert api.call("PUT", "/suspension", "admin", json={"suspended": True}).json()["suspended"]
    for assessment in (api.assess(LOW), api.get(f"/assessments/{earlier['id']}").json()):
        assert assessment["advice"] is None
        assert assessment["allowed_levels"] == ["low", "medium", "high"]
        assert api.decide(assessment, "high").json()["decision"]["override"] is None
    api.call("PUT", "/suspension", "admin", json={"suspended": False})
    assert api.assess(LOW)["advice"]["level"] == "low"
    assert api.service.datasets.read("toy").rows["advice"].to_list() == [False, False]
