"""Protection of grants across rescoring, handovers, suspensions and corrections."""

import pytest

from finalsay.imports.decision_logs import import_log, retract_import
from finalsay.registry.models import set_suspended
from tests.support.toy import HIGH, LOW, MEDIUM, make_toy_program

ALL_LEVELS = ["low", "medium", "high"]
CORRECTION = {"correction": "The payslip was misread."}


def get_result_code(reply):
    """Return the error code of `reply`, or its HTTP status if it has none."""
    return reply.json().get("code", reply.status_code)


def fetch_assessment(api, assessment, role="frontend"):
    return api.get(f"/assessments/{assessment['id']}", role).json()


@pytest.mark.parametrize("overrides", ["denials_only", "none"])
@pytest.mark.parametrize("counselor", ["k1", "k2"])
def test_a_shown_grant_stays_protected_after_rescoring(api, overrides, counselor):
    api.install(policy={"overrides": overrides}).assess(LOW, case_id="A")
    rescored = api.assess(HIGH, case_id="A ", counselor=counselor)
    assert (rescored["protected"], rescored["allowed_levels"]) == (True, ["low"])
    assert get_result_code(api.decide(rescored, "high", note="why")) == "override_not_allowed"
    assert len(fetch_assessment(api, rescored)["dissents"]) == 1
    assert api.decide(rescored, "low").json()["decision"]["grant"]


def test_a_supervisor_confirms_a_rescored_denial_with_a_note_and_no_setting(api):
    api.install(policy={"exploration_rate": 0.999}).assess(LOW, case_id="A")
    api.assess(MEDIUM, case_id="A")
    rescored = fetch_assessment(api, api.assess(HIGH, case_id="A"), "supervisor")
    assert rescored["changes"] == [
        {"feature": "risk", "label": "Known risk", "before": LOW, "after": HIGH}
    ]
    assert rescored["supervisor_levels"]["high"] == "confirmation"
    assert (
        get_result_code(api.decide(rescored, "high", "supervisor:K1", note="why"))
        == "override_not_allowed"
    )
    assert api.decide(rescored, "high", "supervisor").json()["field"] == "note"
    decision = api.decide(rescored, "high", "supervisor", note="Forged papers.").json()["decision"]
    expected = {"grant": False, "exception": False, "supervised": True, "role": "supervisor"}
    assert decision.items() >= expected.items()


def test_a_stale_denial_is_an_exception_once_the_latest_advice_is_a_grant(api):
    stale = api.assess(HIGH, case_id="A")
    api.assess(LOW, case_id="A", counselor="k2")
    assert fetch_assessment(api, stale)["supervisor_levels"] == {"low": "decision"}
    assert (
        get_result_code(api.decide(stale, "high", "supervisor", note="why"))
        == "override_not_allowed"
    )


def test_an_earlier_assessment_does_not_leak_withheld_advice(api):
    api.install(experiment={"unit": "case", "arms": {"blind": {"blind_first": True}}})
    supervisor_levels = []
    for case_id, risk in (("A", LOW), ("B", HIGH)):
        api.assess(LOW, case_id=case_id, initial={"level": "low"})
        earlier = api.assess(HIGH, case_id=case_id, initial={"level": "low"})
        api.assess(risk, case_id=case_id)
        supervisor_levels.append(fetch_assessment(api, earlier)["supervisor_levels"])
    assert supervisor_levels[0] == supervisor_levels[1]


@pytest.mark.parametrize(
    ("reader", "protected"),
    [(None, False), ("auditor", False), ("frontend", True), ("supervisor", True)],
)
def test_a_grant_protects_once_someone_who_decides_has_seen_it(api, reader, protected):
    items = api.post("/assessments/batch", {"items": [api.make_case(LOW, case_id="A")]}).json()[
        "items"
    ]
    if reader:
        assert fetch_assessment(api, items[0], reader)["advice"]["grant"]
    rescored = api.assess(HIGH, case_id="A", initial={"level": "high"})
    assert (rescored["protected"], rescored["initial"]["blind"]) == (
        protected,
        reader != "frontend",
    )


def test_free_rescoring_is_refused_with_its_upgrade_step():
    assert make_toy_program(policy={"rescoring": "supervised"}) == make_toy_program()
    with pytest.raises(ValueError, match=r"removed in 0\.3\.0\. Delete the line"):
        make_toy_program(policy={"rescoring": "free"})


def test_a_grant_in_force_is_protected_whoever_gave_it_and_while_the_model_is_suspended(api):
    api.decide(api.assess(HIGH, case_id="A"), "low")
    set_suspended(api.service.registry, "toy", True, actor="test")
    assert (
        get_result_code(api.decide(api.assess(HIGH, case_id="A"), "high", **CORRECTION))
        == "override_not_allowed"
    )


def test_rescoring_during_a_suspension_does_not_lift_protection_after_resumption(api):
    api.assess(LOW, case_id="A")
    set_suspended(api.service.registry, "toy", True, actor="test")
    unadvised = api.assess(LOW, case_id="A")
    set_suspended(api.service.registry, "toy", False, actor="test")
    assert get_result_code(api.decide(unadvised, "high")) == "override_not_allowed"


def test_an_arm_without_advice_has_no_policy_but_cannot_undo_another_arms_grant(api):
    arms = {"advised": {"members": ["k1"]}, "alone": {"advice": False, "members": ["k2"]}}
    api.install(experiment={"unit": "counselor", "arms": arms})
    api.assess(LOW, case_id="shown")
    api.decide(api.assess(LOW, case_id="own", counselor="k2"), "low")
    api.decide(api.assess(LOW, case_id="granted"), "low")
    for case_id, allowed in (("shown", ["low"]), ("own", ALL_LEVELS), ("granted", ["low"])):
        assert api.assess(LOW, case_id=case_id, counselor="k2")["allowed_levels"] == allowed


def test_a_shown_grant_stays_protected_in_an_arm_without_advice(api):
    arms = {"advised": {"members": ["k1"]}, "alone": {"advice": False, "members": ["k2"]}}
    api.install(experiment={"unit": "counselor", "arms": arms})
    api.assess(LOW, case_id="shown")
    api.post("/assessments/batch", {"items": [api.make_case(LOW, case_id="unseen")]})
    shown, unseen = (
        api.post(f"/cases/{case_id}/assignment", {"counselor": "k2"}).json()
        for case_id in ("shown", "unseen")
    )
    assert (shown["advice"], shown["protected"]) == (None, True)
    assert get_result_code(api.decide(unseen, "high")) == 201
    assert get_result_code(api.decide(shown, "high")) == "override_not_allowed"
    assert api.decide(shown, "high", "supervisor").json()["field"] == "note"
    assert get_result_code(api.decide(shown, "high", "supervisor", note="Forged papers.")) == 201


def test_a_supervisor_is_offered_a_denial_that_only_they_have_seen(api):
    api.assess(LOW, case_id="A")
    nightly = api.post("/assessments/batch", {"items": [api.make_case(HIGH, case_id="A")]}).json()
    rescored = fetch_assessment(api, nightly["items"][0], "supervisor")
    assert rescored["supervisor_levels"]["high"] == "confirmation"
    assert (
        api.decide(rescored, "high", "supervisor", note="why").json()["decision"]["grant"] is False
    )


def test_an_imported_grant_is_in_force_and_protected_until_it_is_retracted(api, tmp_path):
    (log := tmp_path / "log.csv").write_text("case_id,model_level,final_level\nA,high,low\n")
    imported = import_log(api.service.decisions, "toy", log, actor="test")
    assessment = api.assess(HIGH, case_id="A")
    assert (assessment["in_force"]["kind"], assessment["protected"]) == ("imported", True)
    assert get_result_code(api.decide(assessment, "low")) == "case_already_decided"
    retract_import(api.service.decisions, "toy", imported.id, actor="test")
    assert get_result_code(api.decide(assessment, "high")) == 201


def test_a_decision_supersedes_a_colleagues_open_assessment_and_its_dissent(api):
    api.install(policy={"supervisor_exceptions": True})
    stale, other = api.assess(LOW, case_id="A"), api.assess(LOW, case_id="A", counselor="k2")
    api.decide(stale, "high")
    api.decide(other, "low")
    assert get_result_code(api.decide(stale, "high")) == "case_already_decided"
    assert (
        get_result_code(api.decide(stale, "high", "supervisor", note="why", **CORRECTION))
        == "superseded"
    )
    stale = fetch_assessment(api, stale, "counselor:k1")
    assert (stale["status"], stale["in_force"]) == ("superseded", None)


def test_a_correction_requires_a_reason_and_marks_the_old_decision_replaced(api):
    first = api.decide(api.assess(HIGH, case_id="A"), "high").json()
    second = api.assess(LOW, case_id="A")
    assert second["in_force"].items() >= {"level": "high", "assessment": first["id"]}.items()
    position = api.position
    for blank in ({}, {"correction": " "}):
        assert get_result_code(api.decide(second, "low", **blank)) == "case_already_decided"
    assert api.position == position
    corrected = api.decide(second, "low", **CORRECTION).json()["decision"]
    assert (corrected["correction"], corrected["replaced"]) == (CORRECTION["correction"], False)
    replaced = fetch_assessment(api, first)
    assert (replaced["decision"]["replaced"], replaced["in_force"]["grant"]) == (True, True)
    assert get_result_code(api.decide(first, "high", correction="Go back.")) == "already_decided"


def test_a_correction_sent_to_the_decided_assessment_is_made_on_a_copy(api):
    api.install(experiment={"unit": "case", "arms": {"blind": {"blind_first": True}}})
    first = api.decide(api.assess(HIGH, case_id="A", initial={"level": "low"}), "high").json()
    copy = api.decide(first, "low", "counselor:k1", idempotency_key="r", **CORRECTION).json()
    assert copy["id"] != first["id"]
    assert (copy["advice"], copy["in_force"]["assessment"]) == (first["advice"], copy["id"])
    assert (
        api.decide(first, "low", "counselor:k1", idempotency_key="r", **CORRECTION).json() == copy
    )
    position = api.position
    assert api.decide(copy, "high", "supervisor", **CORRECTION).json()["field"] == "note"
    assert api.position == position
    api.assess(MEDIUM, case_id="A")
    assert (
        get_result_code(api.decide(copy, "high", "supervisor", note="why", **CORRECTION))
        == "superseded"
    )


def test_only_a_supervisor_replaces_an_exception_and_the_lottery_never_does(api):
    api.install(policy={"supervisor_exceptions": True, "exploration_rate": 0.999})
    refused = api.decide(api.assess(LOW, case_id="A"), "high", "supervisor", note="Forged papers.")
    assert refused.json()["decision"]["grant"] is False
    rescored = api.assess(LOW, case_id="A")
    assert rescored["allowed_levels"] == []
    assert get_result_code(api.decide(rescored, "low", **CORRECTION)) == "supervisor_required"
    assert api.decide(rescored, "low", "supervisor:s2", **CORRECTION).json()["in_force"]["grant"]


def test_a_repeated_dissent_is_stored_once(api):
    assessment = api.assess(LOW)
    for retry in (None, "a", "a", None):
        reply = api.decide(assessment, "high", idempotency_key=retry, dissent_only=True, note="why")
        assert get_result_code(reply) == "override_not_allowed"
    assert len(fetch_assessment(api, assessment)["dissents"]) == 1


def test_a_blind_first_case_that_was_decided_during_a_suspension_can_be_corrected(api):
    api.install(experiment={"unit": "case", "arms": {"blind": {"blind_first": True}}})
    first = api.assess(HIGH)
    set_suspended(api.service.registry, "toy", True, actor="test")
    api.decide(first, "high")
    set_suspended(api.service.registry, "toy", False, actor="test")
    refused = api.decide(first, "low", **CORRECTION).json()
    [copy] = api.get("/assessments", status="awaiting_initial").json()["items"]
    assert refused["code"] == "initial_required" and copy["id"] in refused["detail"]
    api.post(f"/assessments/{copy['id']}/initial", {"level": "low"})
    assert api.decide(copy, "low", **CORRECTION).json()["in_force"]["grant"]
