"""Planted truths of `reliance`."""

from functools import partial

import numpy as np
import pytest

from tests.audits.planted.agency import UNAFFECTED_OUTCOME, Agency, build_changing_thresholds
from tests.audits.planted.harness import (
    Situation,
    build_situation_test,
    match_summary_phrases,
    read_attention_status,
)
from tests.support.datasets import compute_audit

OBSERVED_IF_GRANTED = {"observed": "granted"}
read_verdict = match_summary_phrases(
    wise="ounselors mostly take correct advice",
    over="ounselors mostly follow the advice",
    under="ounselors mostly keep their own view",
    both="ounselors mostly pass over",
    blind="about as often as correct advice",
    perverse="wrong advice more often",
)
read_protection_verdict = match_summary_phrases(
    saved="saved more than it cost", cost="cost more than it saved"
)


def simulate_leniency(seed):
    """Return a log in which counselors grant 90% of disagreements, regardless of the outcome.

    Denials are mostly wrong and grants mostly right, so the pooled RAIR and RSR are both high.
    """
    agency = Agency(seed, 6000, threshold=0.2, shift=-1.6, spread=0.8).add_initial_judgements(
        0.5, 0.5
    )
    disagrees = agency.columns["initial_level"] != agency.model
    agency.final = np.where(disagrees, ~agency.sample_with_counselor_effect(0.9), agency.model)
    return agency.build_log()


def simulate_appropriate_reliance(seed, **options):
    return Agency(seed, **options).add_initial_judgements(0.7, 0.25)


def simulate_over_reliance(seed):
    agency = Agency(seed).add_initial_judgements(0.97, 0.97, only_denials=True)
    return agency.build_log(overrides="denials_only", outcome=OBSERVED_IF_GRANTED)


def simulate_dissent(seed, if_adverse, if_favorable):
    agency = Agency(seed, threshold=0.4).add_initial_judgements(0.6, 0.6, only_denials=True)
    agency.set_columns(dissent=~agency.model & agency.sample_by_outcome(if_adverse, if_favorable))
    return agency.build_log(overrides="denials_only", outcome=OBSERVED_IF_GRANTED)


def simulate_detention(seed):
    agency = Agency(seed).add_initial_judgements(0.58, 0.4)
    agency.adverse = agency.adverse & ~agency.final
    return agency.build_log(outcome={"observed": "always"})


build_situation = partial(Situation, "reliance")
SITUATIONS = [
    build_situation(
        "Counselors take 70% of correct advice and 25% of wrong",
        lambda seed: simulate_appropriate_reliance(seed).build_log(),
        read_verdict,
        "wise",
    ),
    build_situation(
        "The same, with staff turnover",
        lambda seed: simulate_appropriate_reliance(seed, staff="turnover").build_log(),
        read_verdict,
        "wise",
    ),
    build_situation(
        "The same, with very unequal caseloads",
        lambda seed: simulate_appropriate_reliance(
            seed, case_count=6000, staff="unequal"
        ).build_log(),
        read_verdict,
        "wise",
    ),
    build_situation(
        "The same, with a new threshold",
        lambda seed: simulate_appropriate_reliance(
            seed, threshold=build_changing_thresholds()
        ).build_log(),
        read_verdict,
        "wise",
    ),
    build_situation(
        "The same, and bad outcomes arrive first",
        lambda seed: (
            simulate_appropriate_reliance(seed, case_count=6000).delay_outcomes().build_log()
        ),
        read_verdict,
        "wise",
    ),
    build_situation(
        "The same, with advice that has no probability",
        lambda seed: (
            simulate_appropriate_reliance(seed).set_columns(model_probability=None).build_log()
        ),
        read_verdict,
        "wise",
    ),
    build_situation(
        "The same, with outcomes for 95% of grants and 25% of denials",
        lambda seed: (
            simulate_appropriate_reliance(seed, case_count=6000)
            .record_outcomes(0.95, 0.25)
            .build_log()
        ),
        read_verdict,
        "wise",
    ),
    build_situation(
        "The same, with no outcome for any denial",
        lambda seed: simulate_appropriate_reliance(seed).record_outcomes(0.95, 0).build_log(),
        read_verdict,
        "wise",
        is_large_effect=False,
    ),
    build_situation(
        "The same, with denials hidden and a 10% lottery",
        lambda seed: (
            simulate_appropriate_reliance(seed, case_count=20_000)
            .add_lottery(0.1)
            .build_log(outcome=OBSERVED_IF_GRANTED)
        ),
        read_verdict,
        "wise",
    ),
    build_situation(
        "The same, in a log of granted cases alone",
        lambda seed: simulate_appropriate_reliance(seed).build_truncated_log(),
        read_verdict,
    ),
    build_situation(
        "The same, in 150 decisions",
        lambda seed: simulate_appropriate_reliance(seed, case_count=150).build_log(),
        read_verdict,
        "wise",
        is_large_effect=False,
    ),
    build_situation(
        "Counselors grant 90% of disagreements, blind to the outcome",
        simulate_leniency,
        read_verdict,
        "blind",
    ),
    build_situation(
        "Counselors who guess take 85% of advice, right or wrong",
        lambda seed: Agency(seed, 6000).add_initial_judgements(0.85, 0.85).build_log(),
        match_summary_phrases(more="Relying more", less="Relying less"),
        "more",
    ),
    build_situation(
        "Counselors take 15% of advice, right or wrong",
        lambda seed: Agency(seed).add_initial_judgements(0.15, 0.15).build_log(),
        read_verdict,
        "under",
    ),
    build_situation(
        "Counselors switch 97% of the time, and denials are hidden",
        simulate_over_reliance,
        read_attention_status,
    ),
    build_situation("Detention prevents the outcome", simulate_detention, read_verdict),
    build_situation(
        "Dissent is blind to the outcome",
        lambda seed: simulate_dissent(seed, 0.15, 0.15),
        read_protection_verdict,
        "saved",
    ),
    build_situation(
        "Dissent picks out the grants that end badly",
        lambda seed: simulate_dissent(seed, 0.4, 0.05),
        read_protection_verdict,
        "cost",
    ),
]
test_truths = build_situation_test(SITUATIONS)


def test_outcome_independent_leniency_is_indiscriminate():
    figures = compute_audit("reliance", simulate_leniency(0)).overall
    assert (figures.rair.is_above(0.5), figures.rsr.is_above(0.5)) == (True, True)
    assert figures.quadrant == "indiscriminate"
    assert figures.discernment.value == pytest.approx(0, abs=0.05)


def test_discernment_averages_the_two_directions_of_advice():
    agency = simulate_appropriate_reliance(0)
    disagrees, followed = (
        agency.columns["initial_level"] != agency.model,
        agency.final == agency.model,
    )
    is_model_correct = agency.model == agency.adverse
    expected_by_direction = [
        followed[mask & is_model_correct].mean() - followed[mask & ~is_model_correct].mean()
        for mask in (disagrees & agency.model, disagrees & ~agency.model)
    ]
    assert compute_audit("reliance", agency.build_log()).overall.discernment.value == pytest.approx(
        np.mean(expected_by_direction)
    )


@pytest.mark.parametrize("observed", [UNAFFECTED_OUTCOME, OBSERVED_IF_GRANTED])
def test_uneven_outcome_recording_does_not_bias_rair_or_rsr(observed):
    agency = simulate_appropriate_reliance(0, case_count=100_000).add_lottery(0.5)
    complete_report = compute_audit("reliance", agency.build_log(outcome=observed))
    partial_report = compute_audit(
        "reliance", agency.record_outcomes(0.95, 0.25).build_log(outcome=observed)
    )
    assert partial_report.overall.rair.value == pytest.approx(
        complete_report.overall.rair.value, abs=0.015
    )
    assert partial_report.overall.rsr.value == pytest.approx(
        complete_report.overall.rsr.value, abs=0.015
    )
    assert any("same advice and the same decision" in note for note in partial_report.notes)


def test_truncated_log_has_no_estimates_that_need_denials():
    report = compute_audit("reliance", simulate_appropriate_reliance(0).build_truncated_log())
    for figure in (report.overall.rair, report.overall.switch, report.overall.agreement_final):
        assert (figure.value, figure.bounds) == (None, None)
        assert "only grants" in figure.reason
    assert report.status == "unknown"


def test_truncated_rows_are_excluded_when_complete_rows_exist():
    agency = simulate_appropriate_reliance(0)
    is_truncated = np.arange(agency.case_count) < 2000
    report = compute_audit(
        "reliance",
        agency.set_columns(truncated=is_truncated).build_log(
            keep=~(is_truncated & agency.final), outcome=OBSERVED_IF_GRANTED
        ),
    )
    assert (report.n, report.excluded["truncated"]) == (1000, np.sum(is_truncated & ~agency.final))


def test_summary_starts_with_switch_rate_under_default_policy():
    report = compute_audit("reliance", simulate_over_reliance(0))
    assert f"({report.overall.switch.value:.0%})" in report.summary.split(". ")[0]
    assert "lottery" in report.remedy


def test_dissent_compares_protected_grants_with_and_without_one():
    log = simulate_dissent(0, 0.4, 0.05)
    report, grants = compute_audit("reliance", log), log.rows.filter(model_level=0)
    figures, dissent_outcomes = report.overall.dissent, grants.filter("dissent")["outcome"]
    assert (figures.dissents, figures.adverse) == (len(dissent_outcomes), dissent_outcomes.sum())
    assert figures.without_dissent.value == pytest.approx(
        grants.filter(dissent=False)["outcome"].mean()
    )
    assert figures.loss_difference.value == pytest.approx(dissent_outcomes.mean() - 0.4)
    assert "optional" in report.summary
