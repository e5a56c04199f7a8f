"""Planted truths for `drivers`, `timing` and `consistency`."""

from functools import partial

import numpy as np

from tests.audits.planted.beliefs import Agency
from tests.audits.planted.harness import Situation, build_situation_test

DENIALS_ONLY = {"overrides": "denials_only"}


def build_override_simulator(change=None, weight=0, **log_options):
    """Return a simulator in which 30% of levels are the counselor's own, with `weight` on `x19`.

    `change` modifies the agency, and may return more columns.
    """

    def simulate(seed):
        agency = Agency(seed, cases=3000)
        agency.beliefs[:], agency.own_judgement_rate = 0, 0.3
        agency.beliefs[:, -1] = weight
        return agency.build_log(**log_options | ((change and change(agency)) or {}))

    return simulate


def override_near_threshold(agency):
    agency.own_judgement_rate = 0.9 * np.exp(-np.abs(agency.score - 0.6) / 0.08)


def change_model(agency):
    agency.weights[agency.late] = agency.weights[0, ::-1] * 1.5
    agency.values[:, 0] += 2 * agency.time
    agency.own_judgement_rate = np.where(agency.late, 0.1, 0.5)
    return {"model": np.where(agency.late, "v2", "v1")}


def change_thresholds(agency):
    agency.thresholds[agency.late] = [0.2, 0.4]
    agency.values[:, 0] += 2 * agency.time


def confound_office_with_cases(agency):
    is_lenient_office = agency.office % 3 == 0
    agency.values[:, 0] += 2 * is_lenient_office
    agency.bias = agency.bias + 1.5 * is_lenient_office


def drop_early_probabilities(agency):
    override_near_threshold(agency)
    return {"model_probability": np.where(agency.time > 0.02, agency.score, np.nan)}


def add_decisive_feature(agency):
    agency.values[:, -1] = agency.rng.random(agency.case_count) < 0.1
    return {"final_level": np.where(agency.values[:, -1] == 1, 2, agency.to_level(agency.score))}


def read_drivers(report):
    """Return "the last" if the summary names only `x19` as a driver, "others" if not, or None."""
    if "differently from the model" not in report.summary:
        return None
    return "the last" if report.summary.count("“x") == report.summary.count("“x19”") else "others"


def build_timing_simulator(change):
    """Return a simulator with decision times of about a minute, and one override in seven cases."""

    def simulate(seed):
        agency = Agency(seed, cases=6000)
        model = agency.to_level(agency.score)
        columns = {
            "seconds": agency.rng.lognormal(4 + agency.sample_counselor_effects(0.4), 0.6),
            "final_level": np.where(
                agency.rng.random(agency.case_count) < 1 / 7, 2 - model // 2, model
            ),
        }
        return agency.build_log(**columns | (change(agency, model, **columns) or {}))

    return simulate


def make_counselor_rush(agency, model, seconds, final_level, since=0, override_count=0):
    is_rushed = (agency.counselor == 3) & (agency.time >= since)
    seconds[is_rushed] = agency.rng.lognormal(0.9, 0.4, is_rushed.sum())
    final_level[is_rushed] = model[is_rushed]
    final_level[np.flatnonzero(is_rushed & (model == 0))[:override_count]] = 2


def rush_protected_grants(agency, model, seconds, final_level):
    """Most advice is a grant that cannot be overridden, and a few counselors never override."""
    agency.thresholds[:] = [0.1, 0.25]
    model = agency.to_level(agency.score)
    final = np.where((model == 2) | (agency.counselor < 4), model, final_level)
    return {
        "seconds": np.where(model == 2, 2, seconds),
        "final_level": final,
        "program": DENIALS_ONLY,
    }


def zero_one_office_times(agency, model, seconds, final_level):
    seconds[agency.office == 0] = 0
    final_level[agency.counselor == 0] = model[agency.counselor == 0]


def use_machine_times(agency, model, seconds, final_level):
    return {"seconds": seconds / 1000, "final_level": model}


def build_consistency_simulator(change=None, noise=0.0, shift=0.0, **log_options):
    """Return a simulator whose levels follow the stated probability, with `noise` and `shift`."""

    def simulate(seed):
        agency = Agency(seed, cases=2000)
        if change:
            change(agency)
        stated_probability = agency.own_score
        final = agency.to_level(
            stated_probability + shift + agency.rng.normal(0, noise, agency.case_count)
        )
        if log_options.get("program") is DENIALS_ONLY:
            final = np.where(agency.to_level(agency.score) == 2, 2, final)
        return agency.build_log(
            final_probability=stated_probability, final_level=final, **log_options
        )

    return simulate


def read_status(report):
    return None if report.status == "unknown" else report.status


build_drivers_situation = partial(Situation, "drivers", read=read_drivers, quick_run_count=3)
build_driven_situation = partial(build_drivers_situation, truth="the last")
build_timing_situation = partial(Situation, "timing", read=read_status, quick_run_count=2)
build_consistency_situation = partial(Situation, "consistency", read=read_status, quick_run_count=2)

SITUATIONS = [
    build_drivers_situation("Overrides follow none of 20 features", build_override_simulator()),
    build_drivers_situation(
        "The same, mostly on close calls", build_override_simulator(override_near_threshold)
    ),
    build_drivers_situation(
        "The same, and a few cases lack a probability",
        build_override_simulator(drop_early_probabilities),
    ),
    build_drivers_situation(
        "The same, without a probability", build_override_simulator(model_probability=None)
    ),
    build_drivers_situation(
        "The same, with a new model and a feature that drifts",
        build_override_simulator(change_model),
    ),
    build_drivers_situation(
        "The same, with a new threshold and a feature that drifts",
        build_override_simulator(change_thresholds),
    ),
    build_drivers_situation(
        "The same, and lenient offices have other cases",
        build_override_simulator(confound_office_with_cases),
    ),
    build_driven_situation(
        "Counselors weigh one feature that the model hardly uses",
        build_override_simulator(weight=1),
    ),
    build_driven_situation(
        "The same, and only denials can be overridden",
        build_override_simulator(weight=1, program=DENIALS_ONLY),
    ),
    build_driven_situation(
        "One feature always leads to a grant", build_override_simulator(add_decisive_feature)
    ),
    build_timing_situation(
        "Nobody rushes", build_timing_simulator(lambda *_, **__: None), truth="sound"
    ),
    build_timing_situation(
        "One counselor takes the advice unread",
        build_timing_simulator(make_counselor_rush),
        truth="attention",
    ),
    build_timing_situation(
        "The same, but for one override",
        build_timing_simulator(partial(make_counselor_rush, override_count=1)),
        truth="attention",
    ),
    build_timing_situation(
        "The same, in the last third of the year",
        build_timing_simulator(partial(make_counselor_rush, since=0.67)),
        truth="attention",
    ),
    build_timing_situation(
        "Only what the policy fixed is confirmed quickly",
        build_timing_simulator(rush_protected_grants),
        truth="sound",
    ),
    build_timing_situation(
        "One office's export has zeros for times",
        build_timing_simulator(zero_one_office_times),
        truth="sound",
    ),
    build_timing_situation("The times are a computer's", build_timing_simulator(use_machine_times)),
    build_consistency_situation(
        "Counselors keep to the threshold", build_consistency_simulator(), truth="sound"
    ),
    build_consistency_situation(
        "The same, with a new threshold",
        build_consistency_simulator(change_thresholds),
        truth="sound",
    ),
    build_consistency_situation(
        "The same, but the policy fixes grants",
        build_consistency_simulator(program=DENIALS_ONLY),
        truth="sound",
    ),
    build_consistency_situation(
        "Counselors keep to a line of their own, and the program has none",
        build_consistency_simulator(program={"thresholds": []}, shift=0.3, line=0.5),
        truth="sound",
    ),
    build_consistency_situation(
        "Counselors keep to another line than the program's",
        build_consistency_simulator(shift=0.2),
        truth="attention",
    ),
    build_consistency_situation(
        "Levels have little to do with stated risks",
        build_consistency_simulator(noise=0.5),
        truth="attention",
    ),
    build_consistency_situation(
        "The log holds only one kind of decision", build_consistency_simulator(truncated=True)
    ),
]

test_truths = build_situation_test(SITUATIONS)
