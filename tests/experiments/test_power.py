"""Planned power against the real audit's detection rate. Run with -s to print the figures."""

import numpy as np
import pytest

from finalsay.app.service import open_service
from finalsay.audits.core.findings import is_clear
from finalsay.experiments.planning.design import PlanRequest
from finalsay.experiments.planning.plan import plan_trial
from tests.audits.planted.beliefs import BELIEVED, Agency
from tests.experiments.trial_runner import run_trial
from tests.support.datasets import compute_audit

TRIAL_COUNT = 100


def plant_overlap_effect(agency, enabled=True):
    return agency.build_log(enabled * 0.17 * (agency.overlap - 2), with_initial=True)


def plant_confidence_effect(agency, enabled=True):
    return agency.build_log(enabled * 0.5, with_initial=True)


def plant_grant_effect(agency, enabled=True):
    agency.own_judgement_rate, agency.bias = 0.6, agency.bias + enabled * 1.1 * agency.shown
    return agency.build_log(with_initial=True)


def measure_true_effect(measure, plant):
    """Return the measure's difference in one very large agency with and without the effect."""
    logs = [plant(Agency(0, 60_000, offices=100), enabled) for enabled in (True, False)]
    if measure == "overlap":
        reports = (
            compute_audit("confidence-by-overlap", log, causes=",".join(BELIEVED)) for log in logs
        )
        planted, baseline = (report.overall.adjusted_effect.value for report in reports)
    else:
        planted, baseline = (
            getattr(compute_audit("arms", log).overall, measure).value for log in logs
        )
    return planted - baseline


def is_detected(measure, log):
    if measure == "overlap":
        return compute_audit("confidence-by-overlap", log).overall.verdict == "overlap_matters"
    difference = getattr(compute_audit("arms", log).overall, measure)
    return is_clear(difference) and difference.value > 0


@pytest.mark.long
@pytest.mark.parametrize(
    ("measure", "plant", "unit", "offices", "strata", "cases"),
    [
        ("overlap", plant_overlap_effect, "office", 10, 1, 700),
        ("confidence", plant_confidence_effect, "office", 12, 3, 300),
        ("grant_rate", plant_grant_effect, "counselor", 5, 1, 400),
    ],
    ids=["overlap", "confidence", "grant_rate"],
)
def test_the_plans_power_is_within_ten_points_of_the_real_audits(
    sqlite_settings, tmp_path, measure, plant, unit, offices, strata, cases
):
    units = offices * (4 if unit == "counselor" else 1)
    request = PlanRequest(cases, measure_true_effect(measure, plant), units, measure, strata)
    with open_service(sqlite_settings, create=True) as service:
        past_agency = Agency(TRIAL_COUNT, 6000, offices=40 if unit == "office" else 10, unit=unit)
        history = run_trial(
            service, "past", past_agency, lambda agency: plant(agency, False), tmp_path
        )
        plan = plan_trial(service.registry.load_state("past"), history, request)
        agencies = (Agency(seed, cases, offices, unit=unit) for seed in range(TRIAL_COUNT))
        detection_rate = np.mean(
            [
                is_detected(
                    measure, run_trial(service, f"t{index}", agency, plant, tmp_path, strata)
                )
                for index, agency in enumerate(agencies)
            ]
        )
    print(
        f"{measure}: effect {request.effect:.3f}, planned {plan.power:.2f}, found "
        f"{detection_rate:.2f}"
    )
    assert 0.2 < detection_rate < 0.9, "a design that always or never succeeds would test little"
    assert plan.power == pytest.approx(detection_rate, abs=0.1)
