"""The advice that an assessment shows, by level, arm and role."""

from collections import Counter

import pytest

from finalsay.auth.roles import Role
from finalsay.errors import InvalidInput
from tests.support.toy import HIGH, LOW, MEDIUM, make_features


def build_experiment(unit="counselor", **arms):
    return {"unit": unit, "arms": arms}


@pytest.mark.parametrize(("risk", "expected_effect"), [(HIGH, "raises"), (LOW, "lowers")])
def test_lowest_and_highest_levels_show_up_to_six_factors_of_one_sign(api, risk, expected_effect):
    factors = api.assess(risk)["advice"]["factors"]
    assert 1 <= len(factors) <= 6
    assert {factor["effect"] for factor in factors} == {expected_effect}
    magnitudes = [abs(factor["contribution"]) for factor in factors]
    assert magnitudes == sorted(magnitudes, reverse=True)
    assert (factors[0]["label"], factors[0]["value"]) == ("Known risk", risk)


def test_a_middle_level_shows_up_to_three_of_each_sign(api):
    effects = Counter(factor["effect"] for factor in api.assess(MEDIUM)["advice"]["factors"])
    assert effects.keys() == {"raises", "lowers"}
    assert max(effects.values()) == 3


def test_hidden_factors_are_still_stored(api):
    assessment = api.assess(explain=False, case_id="A")
    assert assessment["advice"]["factors"] is None
    assert api.get(f"/assessments/{assessment['id']}").json() == assessment
    assert api.get("/cases/A").json()["assessments"][0]["advice"]["factors"] is None
    audited = api.get("/cases/A", "auditor").json()["assessments"][0]
    assert (audited["advice"]["factors"][0]["feature"], audited["factors_shown"]) == ("risk", False)


def test_blind_first_withholds_advice_until_the_initial_judgement(api):
    api.install(experiment=build_experiment(blind={"blind_first": True}))
    assessment = api.assess(LOW)
    assert (assessment["status"], assessment["advice"]) == ("awaiting_initial", None)
    assert assessment["allowed_levels"] is None
    assert api.decide(assessment, "high").json()["code"] == "initial_required"
    path = f"/assessments/{assessment['id']}/initial"
    judged = api.post(path, {"level": "high", "probability": 0.8}).json()
    assert (judged["advice"]["level"], judged["initial"]["blind"]) == ("low", True)
    assert api.post(path, {"level": "high", "probability": 0.8}).json() == judged
    assert api.post(path, {"level": "low"}).json()["code"] == "initial_already_logged"


def test_a_judgement_made_after_seeing_advice_on_the_case_is_not_blind(api):
    api.install(experiment=build_experiment(blind={"blind_first": True}))
    first = {"case_id": "A", "initial": {"level": "low"}}
    assert api.assess(**first)["initial"]["blind"] is True
    assert api.assess(**first)["initial"]["blind"] is False
    assert api.assess(**first, counselor="k2")["initial"]["blind"] is True


def test_an_arm_without_advice_skips_override_checks_and_reveals_no_advice(api):
    api.install(experiment=build_experiment(alone={"advice": False}), reasons=["data_error"])
    assessment = api.assess(LOW)
    assert (assessment["advice"], assessment["allowed_levels"]) == (None, ["low", "medium", "high"])
    decision = api.decide(assessment, "high", direction="down").json()["decision"]
    assert (decision["direction"], decision["override"], decision["grant"]) == (None, None, False)
    assert api.decide(api.assess(LOW), "low").json()["decision"]["granted_by"] == "counselor"
    audited = api.get(f"/assessments/{assessment['id']}", "auditor").json()
    assert (audited["advice"]["level"], audited["decision"]["direction"]) == ("low", "up")


def test_batch_advice_is_withheld_until_fetched_and_equals_single_case_advice(api):
    items = api.post(
        "/assessments/batch", {"items": [api.make_case(0.3), api.make_case(0.6)]}
    ).json()["items"]
    assert [(item["advice"], item["allowed_levels"]) for item in items] == [(None, None)] * 2
    position = api.position
    assert api.get("/assessments", advice=False).json()["items"] == items
    assert api.get("/assessments", "auditor").json()["items"][0]["advice"]
    assert api.position == position
    fetched = [api.get(f"/assessments/{items[0]['id']}").json() for _ in range(2)]
    assert api.position == position + 1
    assert fetched[0]["advice"] == fetched[1]["advice"] == api.assess(0.3)["advice"]
    late = api.post(f"/assessments/{items[0]['id']}/initial", {"level": "low"}).json()
    early = api.post(f"/assessments/{items[1]['id']}/initial", {"level": "low"}).json()
    assert (late["initial"]["blind"], early["initial"]["blind"]) == (False, True)


def test_a_batch_with_an_invalid_item_writes_nothing_and_names_the_item(api):
    position = api.position
    reply = api.post("/assessments/batch", {"items": [api.make_case(), api.make_case(risk=2)]})
    assert (reply.status_code, reply.json()["field"]) == (422, "items.1.features.risk")
    assert api.position == position


def test_offices_are_drawn_in_balanced_blocks_and_keep_their_arm(api):
    api.install(experiment=build_experiment("office", a={"members": ["fixed"]}, b={}, c={}))
    assert api.post("/assessments", api.make_case()).json()["field"] == "office"
    assert api.assess(office="fixed")["arm"] == "a"
    assigned_arms = [api.assess(office=f"o{index}")["arm"] for index in range(9)]
    assert [sorted(assigned_arms[start : start + 3]) for start in (0, 3, 6)] == [
        ["a", "b", "c"]
    ] * 3
    api.install(experiment=build_experiment("office", a={}, b={}, c={}, d={}))
    assert [api.assess(office=f"o{index}")["arm"] for index in range(9)] == assigned_arms
    assert api.assess(office="fixed")["arm"] == "a"


def test_a_case_keeps_its_arm_when_arms_are_added(api):
    api.install(experiment=build_experiment("case", a={}, b={}))
    assigned_arms = [api.assess(case_id=f"c{index}")["arm"] for index in range(30)]
    api.install(experiment=build_experiment("case", a={}, b={}, c={}))
    assert set(assigned_arms) == {"a", "b"}
    assert [api.assess(case_id=f"c{index}")["arm"] for index in range(30)] == assigned_arms


def test_a_counselors_key_acts_and_sees_only_as_that_counselor(api):
    other_assessment = api.assess(counselor="k2")
    own_assessment = api.post(
        "/assessments", {"case_id": "A", "features": make_features()}, "counselor:k1"
    ).json()
    assert own_assessment["counselor"] == "k1"
    assert (
        api.post("/assessments", api.make_case(counselor="k2"), "counselor:k1").status_code == 403
    )
    assert api.get(f"/assessments/{other_assessment['id']}", "counselor:k1").status_code == 404
    assert api.decide(other_assessment, "high", "counselor:k1").status_code == 404
    assert api.get("/assessments", "counselor:k1").json()["items"] == [own_assessment]
    assert api.get("/counselors/k2/feedback", "counselor:k1").status_code == 403


def test_a_counselor_cannot_move_a_case_to_an_office_in_another_arm(api):
    advised, control = {"members": ["o1", "o2"]}, {"members": ["o3"], "advice": False}
    api.install(experiment=build_experiment("office", advised=advised, alone=control))
    api.assess(LOW, "counselor:k1:o1", case_id="A")
    position = api.position
    for key in ("counselor:k1:o1", "counselor:k1"):
        response = api.post("/assessments", api.make_case(LOW, case_id="A", office="o3"), key)
        assert (response.status_code, response.json()["field"], api.position) == (
            403,
            "office",
            position,
        )
    assert "--office" in response.json()["detail"]
    assert api.assess(LOW, "frontend", case_id="A", office="o3")["arm"] == "alone"


def test_an_office_scoped_key_assesses_only_in_its_office(api):
    api.install(experiment=build_experiment("office", a={}, b={}))
    key = api.service.keys.create_key("k1", Role.COUNSELOR, actor="test", office="o1")
    url, headers = "/v1/programs/toy/assessments", {"Authorization": f"Bearer {key}"}
    replies = [
        api.client.post(url, json=api.make_case(office=office), headers=headers).json()
        for office in (None, "o1", "o2")
    ]
    assert [reply.get("office") for reply in replies] == ["o1", "o1", None]
    assert (replies[2]["status"], replies[2]["field"]) == (403, "office")
    with pytest.raises(InvalidInput, match="Only a counselor's key"):
        api.service.keys.create_key("desk", Role.FRONTEND, actor="test", office="o1")


def test_a_counselor_cannot_bypass_their_arm_with_another_role(api):
    (assessment,) = api.post("/assessments/batch", {"items": [api.make_case()]}).json()["items"]
    assert api.get(f"/assessments/{assessment['id']}", "supervisor:k1").json()["advice"]
    judged = api.post(f"/assessments/{assessment['id']}/initial", {"level": "low"}).json()
    assert judged["initial"]["blind"] is False
    api.install(experiment=build_experiment(alone={"advice": False})).assess(case_id="A")
    assert api.get("/cases/A", "auditor:k1").json()["assessments"][0]["advice"] is None
