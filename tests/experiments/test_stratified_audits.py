"""The audits' effect and balance tests are stratified like the randomization."""

import numpy as np
import pytest

from finalsay.experiments.randomization import randomize_within_strata
from tests.audits.planted.beliefs import BELIEVED, Agency
from tests.support.datasets import compute_audit, make_dataset, make_program

ARMS = {"unit": "office", "arms": {"control": {"explain": False}, "explained": {}}}


def simulate_trial(
    seed, effect=0.0, offices=12, stratum_size=2, size_sigma=0.3, score=0.0, recorded=True
):
    """Simulate a log in which strata differ far more than the offices within them."""
    rng = np.random.default_rng(seed)
    strata = np.arange(offices) // stratum_size
    treated, shares = randomize_within_strata(rng, strata, 2), rng.lognormal(0, size_sigma, offices)
    office = rng.choice(offices, 3000, p=shares / shares.sum())
    base_rates = np.linspace(0.15, 0.7, strata.max() + 1)[strata] + rng.normal(0, 0.04, offices)
    return make_dataset(
        make_program(experiment=ARMS),
        office=office,
        stratum=strata[office] if recorded else None,
        randomised=True,
        arm=np.array(list(ARMS["arms"]))[treated][office],
        model_level=rng.random(3000) < 0.5,
        model_probability=(base_rates + score * treated)[office] + rng.normal(0, 0.03, 3000),
        final_level=rng.random(3000) > (base_rates + effect * treated)[office],
    )


def test_stratified_analysis_detects_an_effect_masked_by_strata():
    within, across = (
        compute_audit("arms", simulate_trial(0, 0.2, recorded=recorded))
        for recorded in (True, False)
    )
    assert within.overall.grant_rate.significant and not across.overall.grant_rate.significant
    assert within.overall.grant_rate.value == pytest.approx(0.2, abs=0.06)
    assert any("stratum" in note for note in within.notes)


def test_covariate_imbalance_within_strata_is_detected():
    within, across = (
        compute_audit("arms", simulate_trial(0, score=0.2, recorded=recorded))
        for recorded in (True, False)
    )
    assert within.overall.n == across.overall.n
    assert within.groups["explained"].balance[0].difference.significant
    assert not across.groups["explained"].balance[0].difference.significant


@pytest.mark.long
@pytest.mark.parametrize(
    "design",
    [
        {},
        {"size_sigma": 1.0},
        {"stratum_size": 3, "size_sigma": 0.7},
        {"offices": 8, "stratum_size": 4},
    ],
    ids=str,
)
def test_stratified_intervals_have_95_percent_coverage(design):
    estimates = [
        compute_audit("arms", simulate_trial(seed, **design)).overall.grant_rate
        for seed in range(200)
    ]
    assert np.mean([estimate.above(0) or estimate.below(0) for estimate in estimates]) <= 0.065


@pytest.mark.parametrize(("offices", "assignment_count"), [(6, 8), (10, 32)])
def test_overlap_test_permutes_offices_only_within_pairs(offices, assignment_count):
    agency = Agency(0, offices=offices)
    agency.shown = agency.office % 2 == 0
    log = agency.build_log(0.4 * (agency.overlap - 2), stratum=agency.office // 2)
    report = compute_audit("confidence-by-overlap", log, causes=",".join(BELIEVED))
    assert report.overall.smallest_p == report.overall.p_value == 1 / assignment_count
    assert report.overall.unadjusted_p_value == 1 / assignment_count
    assert report.overall.verdict == (
        "overlap_matters" if assignment_count > 20 else "inconclusive"
    )
    assert assignment_count > 20 or "five pairs" in report.remedy
