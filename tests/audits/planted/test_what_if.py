"""Planted truths of `what-if`."""

from functools import cache, partial

import numpy as np

from tests.audits.planted.agency import Agency
from tests.audits.planted.harness import Situation, build_situation_test, match_summary_phrases

DIFFERENCE_FIELDS = ("false_negative_share", "false_positive_share", "loss")
THRESHOLD = 0.4
read_verdict = match_summary_phrases(
    better="The model alone would do better", worse="The model alone would do worse"
)


def simulate_trial(
    seed, case_count=3000, unit="case", lottery=0.0, recording_rates=None, grants="low"
):
    """Return an agency with two arms, whose informed counselors override in opposite directions."""
    agency = Agency(seed, case_count, THRESHOLD)
    agency.arm = {
        "case": agency.rng.integers(2, size=case_count),
        "counselor": agency.counselor % 2,
        None: np.zeros(case_count),
    }[unit]
    override_rates = np.where(agency.model == agency.adverse, 0.1, 0.3)
    agency.apply_overrides(
        agency.sample_with_counselor_effect(
            override_rates * np.where(agency.model == agency.arm, 0.4, 1.5)
        )
    )
    if unit:
        agency.set_columns(arm=np.where(agency.arm, "b", "a"), unit=unit)
    denied = agency.final == (grants == "low")
    agency.set_columns(
        lottery_rate=denied * lottery, lottery_won=denied & agency.sample_bernoulli(lottery)
    )
    return agency.record_outcomes(*recording_rates) if recording_rates else agency


def compute_error_differences(model, final, adverse):
    """Return the model's error shares minus the decisions', in the order of `DIFFERENCE_FIELDS`."""
    false_negatives = np.mean(adverse & ~model) - np.mean(adverse & ~final)
    false_positives = np.mean(~adverse & model) - np.mean(~adverse & final)
    return (
        false_negatives,
        false_positives,
        (1 - THRESHOLD) * false_negatives + THRESHOLD * false_positives,
    )


@cache
def compute_true_differences(arm):
    """Return the population differences for `arm`, from a sample with negligible sampling error."""
    agencies = [simulate_trial(seed, 4000) for seed in range(1000, 1150)]
    columns = [
        [column[agency.arm == arm] for column in (agency.model, agency.final, agency.adverse)]
        for agency in agencies
    ]
    return dict(
        zip(
            DIFFERENCE_FIELDS,
            compute_error_differences(*np.concatenate(columns, axis=1)),
            strict=True,
        )
    )


def read_coverage_failure(report):
    loss = next(iter(report.overall.model_alone.values())).loss
    return not loss.low <= compute_true_differences(0)["loss"] <= loss.high or None


def build_coverage_situation(description, observed, grants, **design):
    def simulate(seed):
        agency = simulate_trial(seed, grants=grants, **design)
        return agency.build_log(outcome={"observed": observed}, grants=[grants])

    return Situation(
        "what-if",
        f"{description}: the limits miss",
        simulate,
        read_coverage_failure,
        quick_run_count=3,
    )


def simulate_overrides(seed, if_wrong, if_right, **program):
    agency = Agency(seed, threshold=THRESHOLD)
    agency.apply_overrides(
        agency.sample_with_counselor_effect(
            np.where(agency.model == agency.adverse, if_right, if_wrong)
        )
    )
    if program.get("overrides") == "denials_only":
        agency.final = agency.final & agency.model
    return agency.build_log(**program)


def simulate_break_even(seed):
    agency = Agency(seed, threshold=THRESHOLD)
    near = np.abs(agency.score - THRESHOLD) < 0.05
    agency.adverse = np.where(near, agency.sample_bernoulli(THRESHOLD), agency.adverse)
    return agency.apply_overrides(near & agency.sample_with_counselor_effect(0.5)).build_log()


DENIALS_HIDDEN = {"outcome": {"observed": "granted"}}
simulate_informed_overrides = partial(simulate_overrides, if_wrong=0.4, if_right=0.05)
simulate_random_overrides = partial(simulate_overrides, if_wrong=0.25, if_right=0.25)
build_verdict_situation = partial(Situation, "what-if", read=read_verdict, quick_run_count=3)
SITUATIONS = [
    *(
        build_coverage_situation(
            f"A trial, grants at the {end} end, outcomes seen if {observed}", observed, end
        )
        for observed in ("granted", "denied")
        for end in ("low", "high")
    ),
    build_coverage_situation("A trial that assigns counselors", "granted", "low", unit="counselor"),
    build_coverage_situation("A trial with a 20% lottery", "granted", "high", lottery=0.2),
    build_coverage_situation(
        "A trial with outcomes missing", "granted", "low", recording_rates=(0.7, 0.7)
    ),
    build_coverage_situation("No experiment, grants at the low end", "granted", "low", unit=None),
    build_coverage_situation("No experiment, grants at the high end", "granted", "high", unit=None),
    build_verdict_situation(
        "Counselors correct the model's mistakes", simulate_informed_overrides, truth="worse"
    ),
    build_verdict_situation(
        "The same, with denials hidden and grants protected",
        partial(simulate_informed_overrides, overrides="denials_only", **DENIALS_HIDDEN),
        truth="worse",
    ),
    build_verdict_situation(
        "The same, with denials hidden",
        partial(simulate_informed_overrides, **DENIALS_HIDDEN),
        truth="worse",
        is_large_effect=False,
    ),
    build_verdict_situation(
        "The same, and the decision may change the outcome",
        partial(simulate_informed_overrides, outcome={"observed": "always"}),
    ),
    build_verdict_situation(
        "Counselors override at random", simulate_random_overrides, truth="better"
    ),
    build_verdict_situation(
        "The same, with denials hidden",
        partial(simulate_random_overrides, **DENIALS_HIDDEN),
        truth="better",
        is_large_effect=False,
    ),
    build_verdict_situation("Overrides exactly break even", simulate_break_even),
]
test_truths = build_situation_test(SITUATIONS)
