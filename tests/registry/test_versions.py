import pytest

from finalsay.auth.roles import Caller, Role
from finalsay.cases.assessments import assess_case
from finalsay.errors import IncompatibleChange, JustChanged
from finalsay.registry.programs import apply_program
from finalsay.schemas.assessments import AssessmentRequest
from tests.support.toy import FEATURES, make_toy_program

WITHOUT_RISK = {name: feature for name, feature in FEATURES.items() if name != "risk"}


def apply_changes(api, **changes):
    return apply_program(api.service.registry, make_toy_program(**changes), actor="test")


def test_only_a_changed_file_makes_a_version(api):
    assert (apply_changes(api).changed, apply_changes(api).version) == (False, 1)
    assert apply_changes(api, thresholds=[0.1, 0.2]).version == 2
    assert api.get("", "auditor").json()["thresholds"] == [0.1, 0.2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"levels": ["low", "middling", "high"]}, "levels must stay"),
        ({"grants": ["high"]}, "other end"),
        ({"features": FEATURES | {"x0": {"type": "category"}}}, "x0 must stay a number"),
        ({"features": WITHOUT_RISK}, "input = false"),
        ({"thresholds": []}, "no thresholds"),
    ],
)
def test_a_change_that_breaks_the_records_or_the_model_is_refused(api, change, message):
    api.assess()
    position = api.position
    with pytest.raises(IncompatibleChange, match=message):
        apply_changes(api, **change)
    assert api.position == position


def test_before_any_case_a_program_may_change_freely(api):
    applied = apply_changes(api, features=WITHOUT_RISK, grants=["high"])
    assert "no longer fits" in applied.notes[0]
    assert api.get("").json()["model"] is None


def test_members_cannot_move_a_unit_out_of_its_arm(api):
    api.install(experiment={"unit": "office", "arms": {"a": {"members": ["o1"]}, "b": {}}})
    api.assess(office="o1")
    with pytest.raises(IncompatibleChange, match="keeps it for good"):
        apply_changes(
            api, experiment={"unit": "office", "arms": {"a": {}, "b": {"members": ["o1"]}}}
        )
    api.install(experiment={"unit": "office", "arms": {"c": {}, "d": {"members": ["o1"]}}})
    assert api.assess(office="o1")["arm"] == "d"


def score_without_committing(api):
    """Install an experiment with the single arm "a", and return the write of a scored case."""
    api.install(experiment={"unit": "office", "arms": {"a": {}}})
    request = AssessmentRequest(**api.make_case(office="o1"))
    return assess_case(api.service.decisions, Caller("desk", Role.FRONTEND), "toy", request)


def test_a_case_scored_before_a_breaking_change_is_not_logged_after_it(api):
    write = score_without_committing(api)
    apply_changes(api, levels=["low", "middling", "high"])
    with pytest.raises(JustChanged):
        api.service.ledger.write(write)
    assert api.assess(office="o1")["program_version"] == 3


def test_a_case_scored_before_its_arm_is_removed_is_logged_under_the_new_version(api):
    write = score_without_committing(api)
    apply_changes(api, experiment={"unit": "office", "arms": {"b": {}}})
    assessment = api.service.ledger.write(write)
    assert (assessment.program_version, assessment.arm) == (3, "b")
    assert api.assess(office="o1")["arm"] == "b"


def test_a_feature_type_from_before_the_first_case_does_not_constrain_later_versions(api):
    apply_changes(api, features=FEATURES | {"extra": {"type": "number", "required": False}})
    retyped = FEATURES | {"extra": {"type": "category", "required": False}}
    apply_changes(api, features=retyped)
    api.assess()
    assert apply_changes(api, features=retyped, reasons=["other"]).changed
