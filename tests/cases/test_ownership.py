"""Which cases a counselor or an office-scoped supervisor can access, and how cases change hands."""

import pytest

from finalsay.imports.decision_logs import import_log, retract_import
from finalsay.registry.models import set_suspended
from tests.support.toy import HIGH, LOW, make_features

NORTH_COUNSELOR, SOUTH_COUNSELOR = "counselor:k1:north", "counselor:k2:south"


def post_assessment(api, role, case_id="A"):
    return api.post("/assessments", {"case_id": case_id, "features": make_features()}, role)


def post_assignment(api, role="frontend", case_id="A", retry=None, **body):
    return api.post(f"/cases/{case_id}/assignment", body, role, retry)


def list_case_ids(api, role, **filters):
    return [item["case_id"] for item in api.get("/assessments", role, **filters).json()["items"]]


def test_another_counselors_case_id_gets_the_same_error_in_every_status(api):
    post_assessment(api, NORTH_COUNSELOR, "open")
    api.decide(post_assessment(api, NORTH_COUNSELOR, "decided").json(), "low")
    api.assess(case_id="waiting", counselor=None, office="north")
    position, case_ids = api.position, ("open", "decided", "waiting")
    replies = [post_assessment(api, SOUTH_COUNSELOR, item).json() for item in case_ids]
    replies += [post_assignment(api, SOUTH_COUNSELOR, item).json() for item in case_ids]
    assert replies == [replies[0]] * 6
    assert (replies[0]["code"], api.position, list_case_ids(api, SOUTH_COUNSELOR)) == (
        "case_taken",
        position,
        [],
    )


def test_intake_hides_the_advice_and_draws_the_arm_when_the_counselor_is_known(api):
    arms = {"blind": {"blind_first": True, "members": ["k1"]}, "open": {"members": ["k2"]}}
    api.install(experiment={"unit": "counselor", "arms": arms})
    intake = api.assess(LOW, case_id="A", counselor=None, office="north")
    assert (intake["status"], intake["arm"], intake["advice"]) == ("unassigned", None, None)
    assert api.decide(intake, "high").json()["code"] == "unassigned"
    assert (
        list_case_ids(api, NORTH_COUNSELOR, status="unassigned"),
        list_case_ids(api, SOUTH_COUNSELOR, status="unassigned"),
    ) == (
        ["A"],
        [],
    )
    taken = post_assignment(api, NORTH_COUNSELOR).json()
    assert (taken["arm"], taken["status"], taken["advice"]) == ("blind", "awaiting_initial", None)
    assert list_case_ids(api, "frontend", status="unassigned") == []
    reassigned = post_assignment(api, counselor="k2").json()
    assert (reassigned["arm"], reassigned["office"], reassigned["advice"]["level"]) == (
        "open",
        "south",
        "low",
    )


def test_the_experiment_office_can_be_set_at_intake_or_on_assignment(api):
    api.install(experiment={"unit": "office", "arms": {"a": {"members": ["north"]}, "b": {}}})
    assert api.assess(counselor=None, office="North")["arm"] == "a"
    assert api.assess(case_id="A", counselor=None)["arm"] is None
    assert post_assignment(api, counselor="k1").json()["field"] == "office"
    assert post_assignment(api, "counselor:k1").status_code == 403
    assert post_assignment(api, NORTH_COUNSELOR).json()["arm"] == "a"


def test_a_case_created_during_a_suspension_is_scored_on_assignment(api):
    set_suspended(api.service.registry, "toy", True, actor="test")
    api.assess(LOW, case_id="A", counselor=None)
    set_suspended(api.service.registry, "toy", False, actor="test")
    assert post_assignment(api, counselor="k1").json()["allowed_levels"] == ["low"]


def test_a_handover_revokes_the_previous_counselors_access_to_the_case_state(api):
    first = api.assess(LOW, NORTH_COUNSELOR, case_id="A")
    assert post_assignment(api, NORTH_COUNSELOR, counselor="k2").status_code == 403
    reassigned = post_assignment(
        api, "supervisor", retry="r", counselor="k2", office="south"
    ).json()
    position = api.position
    assert post_assignment(api, "supervisor", counselor="K2").json() == reassigned
    assert api.position == position
    assert api.decide(reassigned, "low", SOUTH_COUNSELOR).status_code == 201
    assert (
        post_assignment(api, "supervisor", retry="r", counselor="k2", office="south").json()
        == reassigned
    )
    previous = api.get(f"/assessments/{first['id']}", NORTH_COUNSELOR).json()
    assert (previous["status"], previous["in_force"]) == ("superseded", None)
    assert api.decide(first, "low", NORTH_COUNSELOR).json()["code"] == "superseded"
    assert post_assessment(api, NORTH_COUNSELOR).json()["code"] == "case_taken"
    assert post_assignment(api, counselor="k1").json()["code"] == "case_already_decided"


def test_a_withdrawal_closes_the_assessment_and_never_lifts_protection(api):
    path = f"/assessments/{api.assess(LOW, NORTH_COUNSELOR, case_id='A')['id']}"
    assert api.post(f"{path}/withdrawal", {"note": " "}, NORTH_COUNSELOR).json()["field"] == "note"
    assert (
        api.post(f"{path}/withdrawal", {"note": "Moved away."}, SOUTH_COUNSELOR).status_code == 404
    )
    withdrawn_assessment = api.post(
        f"{path}/withdrawal", {"note": "Moved away."}, NORTH_COUNSELOR
    ).json()
    assert (withdrawn_assessment["status"], withdrawn_assessment["withdrawal"]["note"]) == (
        "withdrawn",
        "Moved away.",
    )
    assert (
        api.post(f"{path}/withdrawal", {"note": "Moved away."}, NORTH_COUNSELOR).json()
        == withdrawn_assessment
    )
    assert (
        list_case_ids(api, NORTH_COUNSELOR, status="open"),
        list_case_ids(api, NORTH_COUNSELOR, status="withdrawn"),
    ) == ([], ["A"])
    assert api.decide(withdrawn_assessment, "low").json()["code"] == "withdrawn"
    assert api.assess(HIGH, NORTH_COUNSELOR, case_id="A")["allowed_levels"] == ["low"]


def test_withdrawing_a_mistaken_assessment_releases_the_case(api):
    api.decide(post_assessment(api, NORTH_COUNSELOR).json(), "high")
    mistake = api.assess(case_id="A", counselor="k2")
    withdrawn_assessment = api.post(
        f"/assessments/{mistake['id']}/withdrawal", {"note": "Typo."}, SOUTH_COUNSELOR
    ).json()
    assert (
        withdrawn_assessment["in_force"],
        post_assessment(api, SOUTH_COUNSELOR).json()["code"],
    ) == (None, "case_taken")


def test_an_office_scoped_supervisor_cannot_access_other_offices(api):
    north_supervisor = "supervisor:s1:North"
    post_assessment(api, NORTH_COUNSELOR, "near")
    south_assessment = api.decide(post_assessment(api, SOUTH_COUNSELOR, "A").json(), "high").json()
    api.post("/cases/A/appeal", {"grounds": "why"})
    replies = [
        api.get("/cases/A", north_supervisor),
        api.get(f"/assessments/{south_assessment['id']}", north_supervisor),
        api.decide(south_assessment, "low", north_supervisor, correction="why"),
        api.post(
            f"/assessments/{south_assessment['id']}/withdrawal", {"note": "why"}, north_supervisor
        ),
        api.post("/cases/A/appeal", {"grounds": "why"}, north_supervisor),
        api.post("/cases/A/appeal/ruling", {"level": "low", "note": "why"}, north_supervisor),
        post_assignment(api, north_supervisor, counselor="k1"),
    ]
    assert {reply.status_code for reply in replies} == {404}
    assert (
        list_case_ids(api, north_supervisor),
        api.get("/appeals", north_supervisor).json()["items"],
    ) == (["near"], [])
    assert (
        post_assignment(api, north_supervisor, "near", counselor="k2", office="south").status_code
        == 403
    )
    assert (
        post_assignment(api, north_supervisor, "near", counselor="k3").json()["office"] == "north"
    )


def test_a_counselor_pages_through_their_decided_cases_newest_first(api):
    for case_id in "ABC":
        api.decide(post_assessment(api, NORTH_COUNSELOR, case_id).json(), "high")
    post_assessment(api, NORTH_COUNSELOR, "D")
    query = {"status": "decided", "order": "newest", "limit": 2}
    page = api.get("/assessments", NORTH_COUNSELOR, **query).json()
    assert [item["case_id"] for item in page["items"]] == ["C", "B"]
    assert list_case_ids(api, NORTH_COUNSELOR, **query, after=page["next"]) == ["A"]
    assert list_case_ids(api, NORTH_COUNSELOR, case_id=" B ") == ["B"]


def test_office_and_counselor_spellings_resolve_to_one_name_and_arm(api):
    api.install(experiment={"unit": "office", "arms": {"a": {}, "b": {}}})
    items = [api.make_case(counselor=name, office=name) for name in (" o2", "O2", "o2 ")]
    assessments = api.post("/assessments/batch", {"items": items}).json()["items"]
    assessments += [
        api.assess(counselor="O2", office="O2"),
        post_assessment(api, "counselor:O2:O2").json(),
    ]
    assert {(item["counselor"], item["office"], item["arm"]) for item in assessments} == {
        ("o2", "o2", assessments[0]["arm"])
    }
    assert (
        len(list_case_ids(api, "counselor:O2:O2"))
        == len(list_case_ids(api, "auditor", office="O2 "))
        == 5
    )


@pytest.mark.parametrize("route", ["assessment", "assignment"])
def test_a_list_of_offices_refuses_others_and_keeps_an_arm_drawn_before_it(api, route):
    experiment = {"unit": "office", "arms": {"a": {}, "b": {}}}
    first = api.install(experiment=experiment).assess(case_id="A", office="north")
    api.install(experiment=experiment, offices=["North", "South"])
    assert api.get("").json()["offices"] == ["North", "South"]

    def post_with_office(office):
        if route == "assignment":
            return post_assignment(api, counselor="k2", office=office).json()
        return api.post("/assessments", api.make_case(office=office)).json()

    assert "Did you mean 'North'" in post_with_office("Nort")["detail"]
    assessment = post_with_office("NORTH")
    assert (assessment["office"], assessment["arm"]) == ("North", first["arm"])


def test_withdrawing_a_mistyped_case_id_restores_the_imported_cases_owner(api, tmp_path):
    (log := tmp_path / "log.csv").write_text(
        "case_id,counselor,model_level,final_level\nA,k1,high,high\n"
    )
    import_log(api.service.decisions, "toy", log, actor="test")
    mistyped = api.assess(case_id="A", counselor="k2", office="south")
    withdrawn = api.post(
        f"/assessments/{mistyped['id']}/withdrawal", {"note": "Mistyped."}, SOUTH_COUNSELOR
    )
    assert withdrawn.json()["in_force"] is None
    assert post_assessment(api, SOUTH_COUNSELOR).json()["code"] == "case_taken"
    assert post_assessment(api, NORTH_COUNSELOR).json()["in_force"]["kind"] == "imported"


def test_rescoring_a_decided_case_unassigned_does_not_release_it(api):
    colleague = "counselor:k3:north"
    api.decide(post_assessment(api, NORTH_COUNSELOR).json(), "high")
    api.assess(case_id="A", counselor=None, office="north")
    assert list_case_ids(api, colleague, status="unassigned") == []
    assert list_case_ids(api, NORTH_COUNSELOR, status="unassigned") == ["A"]
    for reply in (post_assessment(api, colleague), post_assignment(api, colleague)):
        assert reply.json()["code"] == "case_taken"
    assert post_assignment(api, "supervisor", counselor="k3").json()["counselor"] == "k3"


def test_a_ruling_stays_hidden_from_other_counselors_after_its_import_is_retracted(api, tmp_path):
    (log := tmp_path / "log.csv").write_text("case_id,model_level,final_level\nA,high,high\n")
    imported = import_log(api.service.decisions, "toy", log, actor="test")
    api.post("/cases/A/appeal", {"grounds": "why"})
    api.post("/cases/A/appeal/ruling", {"level": "low", "note": "why"}, "supervisor")
    retract_import(api.service.decisions, "toy", imported.id, actor="test")
    assert post_assessment(api, SOUTH_COUNSELOR).json()["code"] == "case_taken"
