"""Interventions, display settings and closed arms, through the API."""

import pytest
from pydantic import ValidationError

from tests.support.toy import HIGH, NOISE, make_features, make_toy_program

ARMS = {
    "plain": {"explain": False, "members": ["north"]},
    "explained": {"members": ["south", "west"]},
    "hidden": {"advice": False, "members": ["east"], "closed": True},
}
EXPERIMENT = {"unit": "office", "arms": ARMS}


def install(api, *interventions):
    entries = [{"name": f"i{index}"} | entry for index, entry in enumerate(interventions)]
    api.install(experiment=EXPERIMENT, interventions=entries)


def test_intervention_overrides_display_and_keeps_arm(api):
    install(api)
    api.decide(api.assess(office="north"), "high")
    install(api, {"offices": ["North", "east"], "blind_first": True, "explain": True})
    assessment = api.assess(office="north")
    assert (assessment["arm"], assessment["advice"]) == ("plain", None)
    advised = api.post(f"/assessments/{assessment['id']}/initial", {"level": "low"}).json()
    assert advised["advice"]["factors"]
    api.decide(assessment, "high")
    hidden = api.assess(office="east")
    assert (hidden["status"], hidden["advice"]) == ("awaiting_decision", None)
    assert api.assess(office="south")["advice"]
    rows = api.service.datasets.read("toy").rows
    assert rows.select("explains", "display_changed").rows() == [(False, False), (True, True)]
    assert api.get("/audits/arms", "auditor").json()["excluded"]["display_changed"] == 1
    impact = api.get("/audits/impact", "auditor").json()
    assert (impact["intervention"], impact["status"]) == ("i0", "unknown")


@pytest.mark.parametrize("dates", [{"since": "2999-01-01"}, {"until": "2001-01-01"}])
def test_intervention_applies_only_within_its_dates(api, dates):
    install(api, {"blind_first": True} | dates)
    assert api.assess(office="south")["advice"]


def test_balanced_factors_follow_the_holder(api):
    install(api, {"offices": ["south"], "explain": "balanced"})

    def list_effects(assessment):
        return [factor["effect"] for factor in assessment["advice"]["factors"]]

    balanced = api.assess(HIGH, office="south")
    assert list_effects(balanced).count("raises") <= 3
    assert "lowers" in list_effects(balanced)
    body = {"counselor": "k2", "office": "west"}
    moved = api.post(f"/cases/{balanced['case_id']}/assignment", body, "admin").json()
    assert set(list_effects(api.get(f"/assessments/{moved['id']}").json())) == {"raises"}


def test_balanced_factors_do_not_shorten_the_notice(api):
    install(api, {"offices": ["south"], "explain": "balanced"})

    def list_reasons(office):
        assessment = api.assess(office=office, features=make_features(**dict.fromkeys(NOISE, 2)))
        api.decide(assessment, "high").raise_for_status()
        return api.get(f"/cases/{assessment['case_id']}/notice").json()["reasons"]

    expected = list_reasons("west")
    assert len(expected) == 4
    assert list_reasons("south") == expected


def test_closed_arm_receives_no_other_office(api):
    install(api)
    assert {api.assess(office=f"new{index}")["arm"] for index in range(6)} == {"plain", "explained"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"interventions": [{"name": "a", "advice": False}]}, "cannot set advice"),
        ({"interventions": [{"name": "a"}, {"name": "a"}]}, "more than once"),
        ({"interventions": [{"name": "a", "offices": ["x"], "counselors": ["y"]}]}, "not both"),
        ({"interventions": [{"name": "a", "offices": ["x"]}], "offices": ["y"]}, "not in offices"),
        ({"experiment": {"unit": "office", "arms": {"a": {"closed": True}}}}, "needs members"),
        ({"experiment": {"unit": "office", "arms": {"a": ARMS["hidden"]}}}, "every arm is closed"),
    ],
)
def test_invalid_declarations(changes, message):
    with pytest.raises(ValidationError, match=message):
        make_toy_program(**changes)


def test_guide_is_refused_where_advice_or_factors_may_be_hidden(api):
    install(api, {"offices": ["west"], "explain": False})
    for office, expected in {
        "south": 200,
        "north": 403,
        "east": 403,
        "west": 403,
        "x": 403,
    }.items():
        assert api.get("/model-guide", office=office).status_code == expected
        reply = api.get("/model-guide", f"counselor:k-{office}:{office}", office="south")
        assert reply.status_code == expected
    assert api.get("/model-guide").status_code == 403


def test_outcome_rate_needs_visible_advice(api):
    install(api, {"outcome_rates": True}, {"offices": ["west"], "blind_first": True})
    past = [api.assess(office="south") for _ in range(50)]
    for assessment in past:
        api.decide(assessment, "high")
    items = [
        {"case_id": assessment["case_id"], "outcome": index < 40}
        for index, assessment in enumerate(past)
    ]
    assert api.post("/outcomes", {"items": items}).is_success

    def get_similar_cases(office):
        path = f"/assessments/{api.assess(office=office)['id']}/outcome-rate"
        return api.get(path).json()["similar_cases"]

    assert get_similar_cases("south")["observed"] == 80
    assert get_similar_cases("east") is None
    assert get_similar_cases("west") is None
