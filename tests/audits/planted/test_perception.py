"""Planted truths for `perception`."""

import numpy as np

from tests.audits.planted.agency import UNAFFECTED_OUTCOME, Agency
from tests.audits.planted.harness import (
    Situation,
    build_situation_test,
    match_summary_phrases,
    read_attention_status,
)
from tests.support.staff import attach_staff_records, subtract_days_from_now

GRANTED = {"outcome": {"observed": "granted"}}
WAVES = np.array([270, 180, 90, 0])


def make_simulator(accuracy=0.0, change=0.0, alter=None, staff="steady", n=6000, **program):
    """Return a simulator of quarterly answers, biased by `accuracy` and `change` plus noise."""

    def simulate(seed):
        agency = Agency(seed, case_count=n, staff=staff).add_initial_judgements(0.6, 0.5)
        days = agency.rng.integers(1, 360, agency.case_count)
        agency.set_columns(decided_at=subtract_days_from_now(days))
        is_correct, moved = (
            agency.final == agency.adverse,
            agency.final != agency.columns["initial_level"],
        )
        if alter:
            alter(agency)
        periods, period = np.unique(
            agency.counselor * 4 + (3 - (days - 1) // 90), return_inverse=True
        )
        counselor_ids = periods // 4

        def sample_beliefs(truth, error):
            """Return beliefs halfway between each counselor's record and the mean, offset by
            `error`.
            """
            record = np.bincount(period, truth) / np.bincount(period)
            noise = agency.rng.normal(0, 0.04, counselor_ids.max() + 1)[
                counselor_ids
            ] + agency.rng.normal(0, 0.03, len(counselor_ids))
            return ((record + truth.mean()) / 2 + error + noise).clip(0, 1)

        return attach_staff_records(
            agency.build_log(**{"outcome": UNAFFECTED_OUTCOME} | program),
            who=counselor_ids,
            answered_at=subtract_days_from_now(WAVES[periods % 4] + 0.5),
            own_accuracy=sample_beliefs(is_correct, accuracy),
            changed=sample_beliefs(moved, change),
        )

    return simulate


def prevent_outcomes(agency):
    agency.set_columns(outcome=agency.adverse & ~(agency.final & agency.sample_bernoulli(0.6)))


def drop_half_of_initial_judgements(agency):
    agency.set_columns(
        initial_level=np.where(agency.counselor % 2, agency.columns["initial_level"], np.nan)
    )


def add_lottery(agency):
    agency.add_lottery(0.1)


read_verdict = match_summary_phrases(
    over="overrate", under="underrate", less="less than they", more="more than they"
)


def make_situation(planted, simulator, truth=None, read=read_verdict, **options):
    return Situation("perception", planted, simulator, read, truth, quick_run_count=3, **options)


SITUATIONS = [
    make_situation("Beliefs are right on average", make_simulator()),
    make_situation("The same, with staff turnover", make_simulator(staff="turnover")),
    make_situation(
        "The same, and the first page stays quiet", make_simulator(), read=read_attention_status
    ),
    make_situation("The same, with no outcome after a denial", make_simulator(**GRANTED)),
    make_situation("The same, with a lottery of 10%", make_simulator(alter=add_lottery, **GRANTED)),
    make_situation(
        "The same, with outcomes for 95% of grants and 25% of denials",
        make_simulator(alter=lambda agency: agency.record_outcomes(0.95, 0.25)),
    ),
    make_situation(
        "The same, and a denial prevents the outcome",
        make_simulator(alter=prevent_outcomes, outcome={"observed": "always"}),
    ),
    make_situation(
        "The same, and only half of the staff judge first",
        make_simulator(alter=drop_half_of_initial_judgements),
    ),
    make_situation("Counselors overrate their accuracy by 10 points", make_simulator(0.1), "over"),
    make_situation(
        "They underrate it by 10 points, with turnover",
        make_simulator(-0.1, staff="turnover"),
        "under",
    ),
    make_situation(
        "They overrate it by 15 points, with a lottery of 10%",
        make_simulator(0.15, alter=add_lottery, **GRANTED),
        "over",
    ),
    make_situation(
        "They overrate the advice's pull by 15 points", make_simulator(change=0.15), "less"
    ),
    make_situation("They underrate it by 10 points", make_simulator(change=-0.1), "more"),
]

test_truths = build_situation_test(SITUATIONS)
