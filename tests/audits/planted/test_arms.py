"""Planted truths for `arms`."""

from functools import partial

import numpy as np

from tests.audits.planted.beliefs import ARMS, Agency
from tests.audits.planted.harness import Situation, build_situation_test, match_summary_phrases

UNAFFECTED = {"observed": "always", "affected_by_decision": False}
LOANS = {"grants": ["low"], "outcome": {"observed": "granted"}}


def read_any_difference(report):
    return "differ" if "Compared with" in report.summary else None


def make_simulator(change=lambda agency: agency, log=None, **keys):
    def simulate(seed):
        agency = Agency(seed, **{"cases": 3000} | keys)
        change(agency)
        return agency.build_log(**log or {})

    return simulate


def simulate_three_arms(seed, late=False):
    agency = Agency(seed, cases=3000, unit="case")
    arm = np.where(agency.shown, "explained", "control")
    third = (agency.rng.random(agency.case_count) < 1 / 3) & (agency.late | (not late))
    agency.thresholds[agency.late & late] = [0.2, 0.4]
    experiment = {"unit": "case", "arms": ARMS | {"third": {}}}
    return agency.build_log(arm=np.where(third, "third", arm), program={"experiment": experiment})


def change_arm_shares(agency):
    agency.shown = agency.rng.random(agency.case_count) < np.where(agency.late, 0.8, 0.2)
    agency.thresholds[agency.late] = [0.2, 0.4]


def increase_treated_agreement(agency):
    agency.own_judgement_rate = np.where(agency.shown, 0.1, 0.7)


def simulate_worse_arm(seed, program):
    """Counselors who see the factors mostly go by their own, poorer, judgement."""
    agency = Agency(seed, cases=8000, unit="counselor")
    agency.own_judgement_rate, agency.beliefs = np.where(agency.shown, 0.9, 0.1), agency.beliefs * 0
    return agency.build_log(program=program)


def simulate_missing_outcomes(seed):
    """The arm only grants more, at random, and outcomes of denials are seldom on record."""
    agency = Agency(seed, cases=6000, unit="case")
    final = np.where(
        agency.shown & (agency.rng.random(agency.case_count) < 0.4),
        2,
        agency.to_level(agency.score),
    )
    outcome = (agency.rng.random(agency.case_count) < agency.score).astype(float)
    outcome[agency.rng.random(agency.case_count) > np.where(final == 2, 0.95, 0.25)] = np.nan
    return agency.build_log(final_level=final, outcome=outcome)


def simulate_preventive_support(seed):
    """The arm gives more support, which prevents the outcome and so looks like a needless flag."""
    agency = Agency(seed, cases=6000, unit="case")
    final = np.where(agency.shown & (agency.score > 0.3), 2, agency.to_level(agency.score))
    risk = agency.score * np.where(final == 2, 0.3, 1)
    return agency.build_log(final_level=final, outcome=agency.rng.random(agency.case_count) < risk)


def simulate_undue_outcomes(seed):
    outcome = {"observed": "always", "horizon_days": 400}
    return Agency(seed, cases=3000, unit="case").build_log(program={"outcome": outcome})


def simulate_truncated_log(seed):
    agency = Agency(seed, unit="case")
    final = np.where(
        agency.shown & (agency.rng.random(agency.case_count) < 0.3),
        1,
        agency.to_level(agency.score),
    )
    return agency.build_log(program=LOANS, final_level=final, keep=final == 0, truncated=True)


arms_situation = partial(Situation, "arms", quick_run_count=4)
null_situation = partial(arms_situation, read=read_any_difference)
read_mistakes = match_summary_phrases(more="makes more mistakes", fewer="makes fewer mistakes")
read_agreement = match_summary_phrases(more="agrees with the model in")

SITUATIONS = [
    null_situation("Arms by case do not differ", make_simulator(unit="case")),
    null_situation("Three arms do not differ", simulate_three_arms),
    null_situation("Arms do not differ, in six offices", make_simulator(offices=6)),
    null_situation(
        "The same, in offices of very unequal size",
        make_simulator(sizes=[30, 20, 8, 5, 3, 2, 2, 1]),
    ),
    null_situation(
        "The same, with staff turnover", make_simulator(Agency.apply_turnover, unit="counselor")
    ),
    null_situation(
        "The same, with outcomes seen only for grants", make_simulator(log={"program": LOANS})
    ),
    null_situation(
        "The same; one arm joined late, with a new threshold",
        partial(simulate_three_arms, late=True),
    ),
    null_situation(
        "The same; the arms' shares changed, with a new threshold",
        make_simulator(change_arm_shares, unit="case"),
    ),
    arms_situation(
        "An arm follows the model far more",
        make_simulator(increase_treated_agreement, unit="counselor"),
        read_agreement,
        "more",
    ),
    arms_situation(
        "The same, in six offices",
        make_simulator(increase_treated_agreement, offices=6),
        read_agreement,
        "more",
    ),
    arms_situation(
        "An arm decides worse",
        partial(simulate_worse_arm, program={"outcome": UNAFFECTED}),
        read_mistakes,
        "more",
    ),
    arms_situation(
        "The same, with outcomes seen only for grants",
        partial(simulate_worse_arm, program=LOANS),
        read_mistakes,
        "more",
    ),
    arms_situation(
        "An arm grants more, to no effect; outcomes are on record mostly for grants",
        simulate_missing_outcomes,
        match_summary_phrases(changed="that end in"),
    ),
    arms_situation(
        "An arm gives more support, which prevents the outcome",
        simulate_preventive_support,
        match_summary_phrases(blamed="more mistakes", helped="fewer cases in 100 that end in"),
        "helped",
    ),
    arms_situation(
        "No outcome is due yet",
        simulate_undue_outcomes,
        match_summary_phrases(equal="difference in how many", unknown="no outcome is due yet"),
        "unknown",
    ),
    arms_situation(
        "The log holds only granted cases",
        simulate_truncated_log,
        match_summary_phrases(
            differ="Compared with", equal="no clear", truncated="holds only grants"
        ),
        "truncated",
    ),
]

test_truths = build_situation_test(SITUATIONS)
