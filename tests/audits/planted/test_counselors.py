"""Planted truths of `counselors`. Any planted effect is on counselor 0."""

from functools import partial

import numpy as np
from scipy.special import expit, logit

from tests.audits.planted.agency import Agency, build_changing_thresholds
from tests.audits.planted.harness import Situation, build_situation_test
from tests.support.datasets import NOW


def read_flags(report):
    return {name: figures.flag for name, figures in report.groups.items() if figures.flag} or None


def read_planted_flag(report):
    """Return counselor 0's flag, ignoring the other counselors."""
    return report.groups["0"].flag


def compute_base_override_rates(agency):
    """Return each case's override rate, from 3% far from the threshold to 35% at it."""
    return 0.03 + 0.32 * np.exp(-(((logit(agency.score) - logit(agency.threshold)) / 0.5) ** 2))


def replace_scores(agency, mask, scores):
    agency.score[mask] = scores[mask]
    agency.model = agency.score >= agency.threshold


def simulate_log(
    seed,
    change=None,
    counselor_sd=0.25,
    multiplier=1,
    outlier_count=1,
    case_count=9000,
    program=None,
    **options,
):
    """Return a log in which the first `outlier_count` counselors override `multiplier` times as
    often.

    `change` modifies the agency, and may return a shift in the log-odds of an override.
    """
    agency = Agency(seed, case_count, **options)
    agency.features = None
    shift = change(agency) if change else None
    rate = expit(logit(compute_base_override_rates(agency)) + (0 if shift is None else shift))
    if multiplier != 1:
        agency.counselor_effect[agency.counselor < outlier_count] = 0
        rate = np.where(
            agency.counselor < outlier_count, np.minimum(rate * multiplier, 0.99), rate
        ).clip(min=1e-9)
    agency.apply_overrides(agency.sample_with_counselor_effect(rate, counselor_sd))
    if (program or {}).get("overrides") == "denials_only":
        agency.final = agency.final & agency.model
    return agency.build_log(features=agency.features, **program or {})


def assign_borderline_cases(agency):
    replace_scores(agency, agency.counselor == 0, agency.rng.uniform(0.45, 0.55, agency.case_count))


def assign_easy_cases(agency):
    low_scores = agency.rng.uniform(0.02, 0.2, agency.case_count)
    replace_scores(
        agency,
        agency.counselor == 0,
        np.where(agency.sample_bernoulli(0.5), low_scores, 1 - low_scores),
    )


def assign_mostly_denials(agency):
    replace_scores(
        agency, agency.counselor % 3 == 0, agency.rng.uniform(0.45, 0.8, agency.case_count)
    )


def add_specialist(agency):
    """Add a feature that raises everyone's override rate, and is common in counselor 0's cases."""
    sick = agency.sample_bernoulli(np.where(agency.counselor == 0, 0.9, 0.1))
    agency.features = {
        "sick": sick * 1.0,
        **{name: agency.rng.normal(size=agency.case_count) for name in "abcd"},
    }
    return 2.0 * sick


def add_arm_effect(agency):
    agency.set_columns(arm=np.where(agency.counselor < 4, "b", "a"), unit="counselor")
    return 1.4 * (agency.counselor < 4)


def add_office_effects(agency):
    office = agency.counselor % 6
    agency.set_columns(office=office)
    return np.array([0, -0.7, 0.7, 0.3, -0.3, 1.0])[office]


def add_outlier_office(agency):
    agency.set_columns(office=agency.counselor % 6)
    return -2.0 * (agency.counselor % 6 == 1)


def assign_one_office_per_counselor(agency):
    agency.set_columns(office=agency.counselor)


def add_early_leavers(agency):
    """Make overrides about four times as common in the months that counselors 0 to 2 worked."""
    days = agency.rng.integers(np.where(agency.counselor < 3, 270, 0), 360)
    agency.set_columns(
        decided_at=np.datetime64(NOW.replace(tzinfo=None)) - days.astype("timedelta64[D]")
    )
    return 1.6 * (days >= 270)


def set_counselor_count(size):
    def reassign_cases(agency):
        agency.counselor = agency.rng.integers(size, size=agency.case_count)
        agency.counselor_effect = agency.rng.normal(size=size)[agency.counselor]

    return reassign_cases


def skew_counselor_effects(agency):
    """Apply the counselor effects to the log of the rate, which skews them upwards."""
    rate = compute_base_override_rates(agency)
    shift = logit((rate * np.exp(0.3 * agency.counselor_effect)).clip(max=0.99)) - logit(rate)
    agency.counselor_effect = np.zeros(agency.case_count)
    return shift


def build_null_situation(description, change=None, **options):
    simulate = partial(simulate_log, change=change, **options)
    return Situation("counselors", description, simulate, read_flags, quick_run_count=2)


def build_outlier_situation(description, change=None, multiplier=4, flag="high", **options):
    simulate = partial(simulate_log, change=change, multiplier=multiplier, **options)
    return Situation(
        "counselors", description, simulate, read_planted_flag, flag, quick_run_count=2
    )


DENIALS_ONLY = {"overrides": "denials_only"}
SITUATIONS = [
    build_null_situation("Only ordinary habits differ"),
    build_null_situation("Counselors are all alike", counselor_sd=0),
    build_null_situation("Habits differ widely", counselor_sd=0.7),
    build_null_situation("Habits are skewed towards more overrides", skew_counselor_effects),
    build_null_situation("Ordinary habits, with staff turnover", staff="turnover"),
    build_null_situation("Ordinary habits, with very unequal caseloads", staff="unequal"),
    build_null_situation(
        "Ordinary habits, with a new threshold", threshold=build_changing_thresholds(9000)
    ),
    build_null_situation(
        "Ordinary habits, among six counselors", set_counselor_count(6), case_count=3000
    ),
    build_null_situation("One counselor has only borderline cases", assign_borderline_cases),
    build_null_situation("One counselor has only easy cases", assign_easy_cases),
    build_null_situation(
        "Some get mostly denials, and grants are protected",
        assign_mostly_denials,
        program=DENIALS_ONLY,
    ),
    build_null_situation(
        "One counselor sees the kind of case that everyone overrides", add_specialist
    ),
    build_null_situation("A small arm overrides three times as often", add_arm_effect),
    build_null_situation("Offices differ by design", add_office_effects),
    build_null_situation("One office hardly overrides", add_outlier_office),
    build_null_situation("Three counselors left while overrides were common", add_early_leavers),
    build_outlier_situation("One counselor overrides four times as often"),
    build_outlier_situation("The same, with only easy cases", assign_easy_cases),
    build_outlier_situation("The same, with offices that differ", add_office_effects),
    build_outlier_situation(
        "The same, with an office for each counselor", assign_one_office_per_counselor
    ),
    build_outlier_situation("The same, with 100 decisions each", case_count=3000),
    build_outlier_situation(
        "The same, among six counselors", set_counselor_count(6), case_count=3000
    ),
    build_outlier_situation("The same, with a quarter of all the cases", staff="unequal"),
    build_outlier_situation("The same, and grants are protected", program=DENIALS_ONLY),
    build_outlier_situation("The same, and two others do too", outlier_count=3),
    build_outlier_situation("One counselor never overrides", multiplier=0, flag="low"),
    Situation(
        "counselors",
        "One overrides easy cases four times as often: another is flagged",
        partial(simulate_log, change=assign_easy_cases, multiplier=4),
        lambda report: any(name != "0" for name in read_flags(report) or ()) or None,
        quick_run_count=2,
    ),
]
test_truths = build_situation_test(SITUATIONS)
