"""Planted truths for `confidence-by-overlap` and `strong-causes`."""

from functools import partial

import numpy as np

from tests.audits.planted.beliefs import BELIEVED, FEATURES, Agency
from tests.audits.planted.harness import Situation, build_situation_test, match_summary_phrases

OVERLAP_MATTERS = "overlap_matters"


def read_verdict(report):
    if report.status == "sound":
        return "no effect"
    return None if report.overall.verdict == "inconclusive" else report.overall.verdict


def read_positive_verdict(report):
    return None if read_verdict(report) == "no effect" else read_verdict(report)


def make_simulator(slope=0.25, change=lambda agency: agency, log=None, **keys):
    def simulate(seed):
        agency = Agency(seed, **keys)
        change(agency)
        return agency.build_log(slope * (agency.overlap - 2), **log or {})

    return simulate


def simulate_low_overlap_penalty(seed):
    agency = Agency(seed, unit="counselor")
    return agency.build_log(-0.7 * (agency.overlap <= 1), with_initial=True)


def simulate_model_change(seed, slope=0, has_version=True):
    agency = Agency(seed, unit="counselor")
    agency.weights[agency.late, :7] = 0.5
    gain = np.where(agency.late, 0.8, 0) + slope * (agency.overlap - 3)
    return agency.build_log(
        gain, with_initial=True, model=np.where(agency.late, "v2", "v1") if has_version else None
    )


def simulate_level_specific_effect(seed, probability=True):
    agency = Agency(seed, unit="counselor")
    # The believed features are large mainly in low-risk cases, so overlap falls with the score.
    agency.values[:, :7] = (
        -np.abs(agency.values[:, :7]) * agency.rng.uniform(0.2, 2.2, (agency.case_count, 1)) + 0.4
    )
    agency.values[:, 7:14] += 0.3
    hidden = {} if probability else {"model_probability": None}
    return agency.build_log(0.8 * (agency.to_level(agency.score) == 2), with_initial=True, **hidden)


def assign_individual_beliefs(agency):
    belief_mask = agency.rng.random((agency.counselor.max() + 1, len(FEATURES))).argsort(axis=1) < 4
    agency.beliefs = 0.7 * belief_mask[agency.counselor]


def keep_three_beliefs(agency):
    agency.beliefs[:, 3:] = 0
    agency.beliefs *= 1.5


def change_thresholds(agency):
    agency.thresholds[agency.late] = [0.2, 0.4]
    agency.values[:, -1] += 2 * agency.time


def override_near_thresholds(agency):
    nearest = np.abs(agency.score[:, None] - agency.thresholds).min(axis=1)
    agency.own_judgement_rate = 0.5 * np.exp(-nearest / 0.04)


def confound_caseloads(agency):
    """One feature marks the caseload of the strict offices."""
    strict = agency.office % 3 == 0
    agency.values[:, -1] += 2 * strict
    agency.bias = agency.bias + 1.5 * strict


def simulate_office_slopes(seed):
    agency = Agency(seed)
    agency.base_confidence = agency.base_confidence + agency.sample_office_effects(0.12) * (
        agency.overlap - 2
    )
    return agency.build_log(with_initial=True)


def simulate_partial_export(seed):
    agency = Agency(seed, cases=8000)
    return agency.build_log(0.25 * (agency.overlap - 2), keep=agency.late | (agency.office < 2))


def remove_beliefs(agency):
    agency.beliefs[:] = 0


def read_causes(report):
    """Return "beliefs" if most true causes are significant, or "wrong" if a false one is."""
    significant = {cause.feature for cause in report.overall.causes if cause.beyond_chance}
    return "wrong" if significant - set(BELIEVED) else "beliefs" if len(significant) >= 4 else None


overlap_situation = partial(Situation, "confidence-by-overlap", quick_run_count=3)
effect_situation = partial(overlap_situation, read=read_verdict, truth=OVERLAP_MATTERS)
null_situation = partial(overlap_situation, read=read_positive_verdict)
causes_situation = partial(
    Situation, "strong-causes", read=read_causes, truth="beliefs", quick_run_count=3
)
adjustment_situation = partial(causes_situation, query={"target": "adjustment"})
UNEQUAL_SIZES = [30, 20, 8, 5, 3, 2, 2, 1]
DENIALS_ONLY = {"program": {"overrides": "denials_only"}}

SITUATIONS = [
    effect_situation(
        "Matching factors raise confidence; counselors override 8% of cases", make_simulator()
    ),
    effect_situation(
        "The same, with blind initial judgements", make_simulator(log={"with_initial": True})
    ),
    effect_situation(
        "The same, and only denials can be overridden", make_simulator(log=DENIALS_ONLY, cases=8000)
    ),
    effect_situation(
        "The same, and counselors have only three beliefs", make_simulator(0.4, keep_three_beliefs)
    ),
    effect_situation(
        "The same, and overrides are mostly close calls",
        make_simulator(change=override_near_thresholds),
    ),
    effect_situation("The same, in six offices", make_simulator(offices=6)),
    effect_situation(
        "The same, in offices up to 30 times each other's size", make_simulator(sizes=UNEQUAL_SIZES)
    ),
    effect_situation("The same, with staff turnover", make_simulator(change=Agency.apply_turnover)),
    effect_situation("The same, with a new threshold", make_simulator(change=change_thresholds)),
    effect_situation("The same, with a new model", partial(simulate_model_change, slope=0.25)),
    effect_situation(
        "The same, in a log that names no model",
        partial(simulate_model_change, slope=0.25, has_version=False),
    ),
    effect_situation(
        "The same, in an export that lacks most offices' first half", simulate_partial_export
    ),
    effect_situation(
        "The same, without a probability", make_simulator(log={"model_probability": None})
    ),
    effect_situation("The same, in four offices", make_simulator(offices=4), is_large_effect=False),
    overlap_situation(
        "Matching factors lower confidence", make_simulator(-0.25), read_verdict, "reversed"
    ),
    overlap_situation(
        "Factors lower confidence at low overlap, and never raise it",
        simulate_low_overlap_penalty,
        match_summary_phrases(raised="raise it", lowered="others lower it"),
        "lowered",
    ),
    overlap_situation(
        "Each counselor has causes of their own, and the effect is real",
        make_simulator(change=assign_individual_beliefs, log={"with_initial": True}),
        match_summary_phrases(
            false="little or no", reversed="less confidence", pooled="fit them poorly"
        ),
        "pooled",
    ),
    null_situation("No effect, in six offices", make_simulator(0, offices=6)),
    null_situation("No effect, with arms by case", make_simulator(0, unit="case")),
    null_situation(
        "No effect, in offices of very unequal size", make_simulator(0, sizes=UNEQUAL_SIZES)
    ),
    null_situation(
        "No effect; a new model has more overlap and a larger flat effect", simulate_model_change
    ),
    null_situation(
        "The same, where the log names no model version",
        partial(simulate_model_change, has_version=False),
    ),
    null_situation("No effect; factors matter only at one level", simulate_level_specific_effect),
    null_situation(
        "The same, without a probability",
        partial(simulate_level_specific_effect, probability=False),
    ),
    null_situation(
        "No effect, and offices differ widely in what makes them sure", simulate_office_slopes
    ),
    adjustment_situation(
        "Seven beliefs; counselors override 8% of cases", make_simulator(cases=6000)
    ),
    adjustment_situation(
        "The same, mostly on close calls",
        make_simulator(change=override_near_thresholds, cases=6000),
    ),
    adjustment_situation(
        "The same, and strict offices have other cases",
        make_simulator(0, confound_caseloads, cases=6000),
    ),
    causes_situation(
        "Seven beliefs in initial judgements; a new threshold, and a feature drifts",
        make_simulator(change=change_thresholds, log={"with_initial": True}),
        query={"target": "initial"},
    ),
    adjustment_situation(
        "Overrides follow no feature", make_simulator(change=remove_beliefs), truth=None
    ),
]

test_truths = build_situation_test(SITUATIONS)
