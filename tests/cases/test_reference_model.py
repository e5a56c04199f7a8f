"""Random and scripted histories on two services, compared with the reference model at each step."""

import random
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

import pytest

from finalsay.app.service import open_service
from tests.cases.model_driver import (
    ARMS,
    FRONTEND,
    K1,
    K2,
    K3,
    S1,
    S1_AS_COUNSELOR,
    S2,
    S3,
    TRIGGER_FEATURES,
    Driver,
    format_role,
)
from tests.cases.reference_model import LEVELS, Actor, Rules
from tests.support.toy import Api, create_test_client

COUNSELORS = (K1, K2, K3, S1_AS_COUNSELOR)
SUPERVISORS = (S1, S2, S3)
STEPS_PER_CASE = 12
AUTOMATED = Rules(automatic_levels=("low", "high"), rule_actions=tuple(TRIGGER_FEATURES))


def open_apis(stack, settings):
    """Open two services with separate caches and connections on one database."""
    apis = []
    for _ in range(2):
        service = stack.enter_context(open_service(settings, create=True))
        apis.append(Api(service, stack.enter_context(create_test_client(service))))
    apis[1]._keys = apis[0]._keys
    for counselor in COUNSELORS:
        apis[0].get_headers(format_role(counselor))
    for api in apis:
        api.service.keys.list_keys()
    return apis


@pytest.fixture
def driver(sqlite_settings, tmp_path):
    with ExitStack() as stack:
        yield Driver(open_apis(stack, sqlite_settings), "toy", tmp_path)


def run_random_case(driver, rng, case_id):
    import_id = None
    if rng.random() < 0.25:
        counselor, arm = rng.choice(COUNSELORS), rng.choice(list(ARMS))
        import_id = driver.import_row(case_id, counselor, rng.choice(LEVELS), arm)
    retraction_step = rng.randrange(2 * STEPS_PER_CASE)
    for step in range(STEPS_PER_CASE):
        if import_id and step == retraction_step:
            driver.retract(case_id, import_id)
        run_random_step(driver, rng, case_id)
    if rng.random() < 0.3 and driver.cases[case_id].assessments:
        driver.erase(case_id)


def run_random_step(driver, rng, case_id):
    case, level = driver.cases[case_id], rng.choice(LEVELS)
    counselor, supervisor = rng.choice(COUNSELORS), rng.choice(SUPERVISORS)
    has_assessments, is_denied = (
        bool(case.assessments),
        bool(case.in_force and not case.in_force.grant),
    )
    weights = {
        "assess": 4,
        "intake": 1,
        "change rules": 1.5,
        "toggle suspension": 3 if driver.model.suspended else 0.7,
        "assign": 2 * has_assessments,
        "withdraw": has_assessments,
        "decide": 8 * has_assessments,
        "outcome": has_assessments,
        "appeal": 5 * (is_denied and not case.under_appeal) + 0.3 * has_assessments,
        "rule": 8 * case.under_appeal + 0.3 * has_assessments,
        "approval": 10 * any(item.requested_level for item in case.open) + 0.3 * has_assessments,
    }
    index = -1 if rng.random() < 0.8 else rng.randrange(len(case.assessments) or 1)
    holder_name = case.assessments[index].counselor if has_assessments else None
    holder = next((actor for actor in COUNSELORS if actor.name == holder_name), counselor)
    trigger = rng.choice(
        [None, None, None, "deny", "refer", "require_approval", "require_approval"]
    )
    match rng.choices(list(weights), list(weights.values()))[0]:
        case "assess":
            driver.assess(
                case_id, rng.choice([FRONTEND, counselor]), counselor, level, trigger=trigger
            )
        case "intake":
            assignee, office = rng.choice([None, None, counselor]), rng.choice([None, "o1", "o2"])
            driver.assess(
                case_id, FRONTEND, assignee, level, office=office, is_batch=True, trigger=trigger
            )
        case "change rules":
            overrides = rng.choice(["denials_only", "denials_only", "any", "none"])
            grants, rate = LEVELS[: rng.choice([1, 2])], rng.choice([0, 0.1, 0.6])
            levels = rng.choice([(), ("low",), ("low", "high"), LEVELS])
            actions = rng.choice([(), AUTOMATED.rule_actions, AUTOMATED.rule_actions])
            driver.apply_rules(Rules(overrides, grants, rng.random() < 0.5, rate, levels, actions))
        case "toggle suspension":
            driver.set_suspended(not driver.model.suspended)
        case "assign":
            driver.assign(case_id, rng.choice([FRONTEND, counselor, supervisor]), counselor)
        case "withdraw":
            driver.withdraw(case_id, rng.choice([FRONTEND, holder, counselor]), index)
        case "decide":
            actor = rng.choice([FRONTEND, holder, holder, counselor, supervisor, supervisor])
            driver.decide(case_id, actor, level, index)
        case "approval":
            driver.resolve_approval(case_id, supervisor, rng.random() < 0.5)
        case "outcome":
            driver.record_outcome(case_id, rng.choice([True, False, None]))
        case "appeal":
            driver.appeal(case_id)
        case "rule":
            driver.rule(case_id, supervisor, level)


@pytest.mark.parametrize("program_count", [1, pytest.param(40, marks=pytest.mark.long)])
def test_random_histories_match_the_reference_model(settings, tmp_path, program_count):
    counts = Counter()
    with ExitStack() as stack:
        apis = open_apis(stack, settings)
        for seed in range(program_count):
            driver, rng = Driver(apis, f"p{seed}", tmp_path), random.Random(seed)
            driver.apply_rules(AUTOMATED)
            for number in range(4):
                run_random_case(driver, rng, f"c{number}")
            counts += driver.counts
    assert counts["decide"] and counts["refused decide"], counts
    if program_count > 1:
        operations = (
            "assign",
            "withdraw",
            "rule",
            "retract",
            "erase",
            "confirmation",
            "exception",
            "approval",
        )
        assert all(counts[operation] for operation in operations), counts


def test_a_suspension_seen_by_either_service_does_not_lift_protection(driver):
    driver.assess("A", FRONTEND, K1, "low")
    driver.set_suspended(True)
    driver.decide("A", K1, "high")
    driver.set_suspended(False)
    driver.decide("A", K1, "high")
    driver.set_suspended(True)
    driver.decide("A", S1, "high")
    assert driver.cases["A"].in_force.basis == "confirmation"


def test_a_mistyped_id_gives_no_access_to_a_colleagues_case(driver):
    driver.assess("A", K1, K1, "high")
    driver.assess("A", FRONTEND, K2, "medium")
    driver.decide("A", K2, "high")
    driver.assess("A", K1, K1, "high")
    assert driver.counts["refused assess"] == 1


def test_rescoring_does_not_show_a_colleagues_features(driver):
    driver.assess("A", K1, K1, "high")
    driver.assess("A", FRONTEND, K2, "medium")
    driver.assess("A", K1, K1, "high")
    assert driver.counts["assess"] == 3


def test_a_supervisor_cannot_deny_a_case_that_they_handed_over(driver):
    driver.assess("A", S1_AS_COUNSELOR, S1_AS_COUNSELOR, "low")
    driver.assess("A", S1_AS_COUNSELOR, S1_AS_COUNSELOR, "high")
    driver.assign("A", S1, Actor("counselor", "nobody", "o1"))
    driver.decide("A", S1, "high")
    assert driver.counts["refused decide"] == 1


def test_the_first_denier_cannot_rule_on_the_third_appeal(driver):
    driver.assess("A", FRONTEND, K1, "high")
    driver.decide("A", S1, "high")
    for supervisor in (S2, S3, S1):
        driver.appeal("A")
        driver.rule("A", supervisor, "high")
    assert (driver.counts["rule"], driver.counts["refused rule"]) == (2, 1)


def test_an_overruled_supervisor_cannot_replace_the_ruling(driver):
    driver.assess("A", FRONTEND, K1, "high")
    driver.decide("A", S1, "high")
    driver.appeal("A")
    driver.rule("A", S2, "low")
    driver.decide("A", S1, "high")
    assert driver.cases["A"].in_force.basis == "ruling"


def test_a_correction_is_judged_under_the_current_policy(driver):
    driver.apply_rules(Rules(overrides="any"))
    driver.assess("A", FRONTEND, K1, "low")
    driver.decide("A", K1, "low")
    driver.apply_rules(Rules())
    driver.decide("A", K1, "high")
    assert driver.cases["A"].in_force.grant


def test_the_audit_row_uses_the_grants_that_judged_its_decision(driver):
    driver.apply_rules(Rules(grants=("low", "medium")))
    driver.assess("A", FRONTEND, K1, "high")
    driver.apply_rules(Rules())
    driver.assess("A", FRONTEND, K1, "high")
    driver.decide("A", K1, "medium")
    assert not driver.cases["A"].in_force.grant


@pytest.mark.parametrize("is_ruled", [False, True])
def test_a_retraction_keeps_an_appealed_row(driver, is_ruled):
    import_id = driver.import_row("A", K1, "high", "plain")
    driver.appeal("A")
    if is_ruled:
        driver.rule("A", S2, "low")
    driver.retract("A", import_id)
    assert driver.cases["A"].decisions[0].basis == "imported"


def test_an_office_keeps_the_arm_of_its_imported_rows(driver):
    for counselor in (K1, K2):
        driver.import_row(f"old-{counselor.name}", counselor, "high", "plain")
        driver.assess(f"new-{counselor.name}", FRONTEND, counselor, "high")
    assert driver.arm_by_office == {"o1": "plain", "o2": "plain"}


def test_a_correction_does_not_enter_a_later_lottery(driver):
    driver.assess("A", FRONTEND, K1, "high")
    driver.decide("A", K1, "high")
    driver.apply_rules(Rules(lottery_rate=0.999))
    driver.assess("A", FRONTEND, K1, "high")
    driver.decide("A", K1, "medium")
    assert not driver.cases["A"].in_force.grant


def test_a_correction_after_the_outcome_is_not_scored(driver):
    driver.assess("A", FRONTEND, K1, "high")
    driver.decide("A", K1, "high")
    driver.record_outcome("A", False)
    driver.decide("A", K1, "low")
    feedback = driver.api.get("/counselors/k1/feedback").json()
    assert (feedback["outcomes"], feedback["counselor_right"]) == (1, 0)
    driver.record_outcome("A", None)


def test_a_dissent_waits_through_a_rescoring_and_a_handover(driver):
    driver.assess("A", FRONTEND, K1, "low")
    driver.decide("A", K1, "high")
    driver.assess("A", K1, K1, "low")
    driver.assign("A", S2, K2)
    assert driver.cases["A"].dissenters == ["k1"]
    driver.decide("A", K2, "low")


def test_neither_automation_nor_a_rule_takes_away_a_shown_grant(driver):
    driver.assess("A", FRONTEND, K1, "low")
    driver.apply_rules(AUTOMATED)
    driver.assess("A", FRONTEND, K1, "high")
    driver.assess("A", FRONTEND, K1, "high", trigger="deny")
    driver.assess("A", K1, K1, "low")
    driver.decide("A", K1, "low")
    assert driver.cases["A"].in_force is None
    driver.decide("A", S1, "high")
    assert driver.cases["A"].in_force.basis == "confirmation"


def test_only_an_appeal_or_a_supervisor_undoes_a_rules_denial(driver):
    driver.assess("A", FRONTEND, K1, "high")
    driver.apply_rules(replace(AUTOMATED, lottery_rate=0.999))
    driver.assess("A", FRONTEND, K1, "high", trigger="deny")
    driver.assess("A", K1, K1, "high")
    for level in ("high", "low"):
        driver.decide("A", K1, level)
    assert driver.cases["A"].in_force.basis == "rule"
    driver.appeal("A")
    driver.rule("A", S1, "low")
    assert driver.cases["A"].in_force.grant
