"""Power planning: designs, variance estimates, required sizes and lotteries."""

import numpy as np
import pytest
from statsmodels.stats.power import TTestIndPower

from finalsay.experiments.planning import plan as planning
from finalsay.experiments.planning.design import PlanRequest, build_design
from finalsay.experiments.planning.lottery import plan_reliance
from finalsay.experiments.planning.simulator import Simulator, compute_min_p_value
from finalsay.experiments.planning.variation import estimate_variation, select_recent_rows
from finalsay.registry.state import ProgramState
from tests.audits.planted import agency as loans
from tests.audits.planted.beliefs import ARMS, Agency
from tests.support.datasets import compute_audit, make_dataset, make_program


@pytest.fixture(autouse=True)
def few_trials(monkeypatch):
    monkeypatch.setattr(planning, "TRIAL_COUNT", 200)
    monkeypatch.setattr(planning, "_CURVE_TRIAL_COUNT", 40)


def make_state(log):
    return ProgramState(version=1, versions={1: log.program})


def make_empty_log(unit="office", arms=ARMS, **program_keys):
    return make_dataset(make_program(experiment={"unit": unit, "arms": arms}, **program_keys))


def run_plan(log, **options):
    return planning.plan_trial(make_state(log), log, PlanRequest(**options))


def build_design_and_variation(log, **options):
    design, _ = build_design(make_state(log), request := PlanRequest(**options))
    return design, estimate_variation(select_recent_rows(log), None, design, request)


@pytest.mark.parametrize(
    ("units", "strata", "assignment_count"),
    [(4, 1, 6), (6, 1, 20), (7, 1, 35), (6, 3, 8), (100, 1, 20_000)],
)
def test_min_p_value_is_one_over_the_assignment_count(units, strata, assignment_count):
    design, _ = build_design_and_variation(
        make_empty_log(), units=units, strata=strata, cases=1000, effect=0.2
    )
    assert compute_min_p_value(design) == 1 / assignment_count


def test_four_offices_have_zero_power_and_the_plan_gives_the_required_size():
    plan = run_plan(make_empty_log(), units=4, cases=800, effect=1)
    assert (plan.power, plan.cases_needed) == (0, None) and "only 6 ways" in plan.summary
    assert plan.needed.units in (6, 8) and plan.needed.cases == 200 * plan.needed.units
    assert {basis.source for basis in plan.basis.values()} == {"assumed"}


@pytest.mark.parametrize("measure", ["overlap", "grant_rate"])
def test_false_positive_rate_is_low_without_an_effect(measure):
    assert run_plan(make_empty_log(), units=12, cases=1200, effect=0, measure=measure).power <= 0.07


@pytest.mark.parametrize("cases", [400, 1_000_000])
@pytest.mark.parametrize(("measure", "sd"), [("confidence", 0.85), ("grant_rate", 0.5)])
def test_power_for_single_cases_agrees_with_statsmodels(measure, sd, cases):
    effect = 6 * sd / cases**0.5
    design, variation = build_design_and_variation(
        make_empty_log("case"), cases=cases, effect=effect, measure=measure
    )
    reference_power = TTestIndPower().power(
        effect / sd, cases / 2, alpha=0.03 / variation.test_count
    )
    assert Simulator(variation, None, 0).estimate_power(design, 500).power == pytest.approx(
        reference_power, abs=0.07
    )


def test_the_size_that_the_plan_asks_for_reaches_about_80_percent(monkeypatch):
    monkeypatch.setattr(planning, "_CURVE_TRIAL_COUNT", 150)
    options = {"effect": -0.3, "measure": "confidence"}
    needed = run_plan(make_empty_log(), units=10, cases=300, **options).needed
    design, variation = build_design_and_variation(
        make_empty_log(), units=needed.units, cases=needed.cases, **options
    )
    assert Simulator(variation, None, 1).estimate_power(design, 500).power == pytest.approx(
        0.8, abs=0.08
    )


@pytest.mark.parametrize("spread", [0.1, 0.4])
def test_office_spread_is_estimated_from_history_net_of_arm_effects(spread):
    agency = Agency(0, 8000, offices=80)
    agency.base_confidence = 2.7 + agency.sample_office_effects(spread)
    _, variation = build_design_and_variation(
        agency.build_log(0.6), units=8, cases=800, effect=0.2, measure="confidence"
    )
    spread_basis = variation.basis["spread"]
    assert spread_basis.source == "history" and spread_basis.value == pytest.approx(
        spread, rel=0.25
    )


def simulate_loan_log(seed, cases, lottery):
    agency = loans.Agency(seed, cases).add_initial_judgements(0.5, 0.5).add_lottery(lottery)
    return agency.build_log(outcome={"observed": "granted"})


def test_the_planned_lottery_gives_reliance_a_value_about_four_times_in_five():
    history = simulate_loan_log(100, 10_000, 0)
    design, _ = build_design_and_variation(history, units=10, cases=1500, effect=0.2)
    plan = plan_reliance(select_recent_rows(history), design, monthly_case_count=100)
    chosen = next(option for option in plan.options if option.rate == plan.lottery_rate)
    assert (chosen.rate, plan.months) == (0.1, -(-chosen.cases // 100))
    logs = (simulate_loan_log(seed, chosen.cases, chosen.rate) for seed in range(60))
    identified_share = np.mean(
        [compute_audit("reliance", log).overall.rair.value is not None for log in logs]
    )
    assert identified_share == pytest.approx(0.8, abs=0.13)


@pytest.mark.parametrize(
    ("program_keys", "rate", "expected_text"),
    [
        ({"observed": "always", "horizon_days": 180}, 0, "6 months. It also needs"),
        ({"observed": "denied"}, None, "bounds only"),
        ({"observed": "granted", "overrides": "none"}, None, "no overrides"),
        ({"observed": "granted"}, 0.3, "more than this trial has"),
    ],
)
def test_plan_reports_an_unnecessary_or_insufficient_lottery(program_keys, rate, expected_text):
    design, _ = build_design_and_variation(
        log := make_empty_log(**program_keys), units=10, cases=100, effect=0.2
    )
    plan = plan_reliance(select_recent_rows(log), design, None)
    assert plan.lottery_rate == rate and expected_text in plan.summary
