"""Planted truths with unequal offices, automatic accounts, appeals or missing scores."""

from functools import partial

import numpy as np
import pytest
import statsmodels.api as sm

from finalsay.stats.clusters import Clusters
from finalsay.stats.fixed_effects import compute_within_difference
from tests.audits.planted.agency import Agency
from tests.audits.planted.harness import (
    Situation,
    build_situation_test,
    match_summary_phrases,
    read_attention_status,
)
from tests.support.datasets import compute_audit

TWO_GROUPS = {"a": 0.6, "b": 0.4}
read_blame = match_summary_phrases(
    against_b="counselors moved people with group “b” towards the benefit less often",
    against_b_as_reference="counselors moved people with group “a” towards the benefit more often",
    other="counselors moved",
)


def read_treatment(report):
    statement = read_blame(report)
    return "against_b" if statement == "against_b_as_reference" else statement


def overturn_denials(agency, rate):
    return agency.apply_overrides(agency.model & agency.sample_with_counselor_effect(rate))


def simulate_biased_agency(seed, rate_a=0.35, rate_b=0.1, case_count=4000, **options):
    agency = Agency(seed, case_count, shares=TWO_GROUPS, **options)
    return overturn_denials(agency, np.where(agency.group == "b", rate_b, rate_a))


def simulate_unequal_offices(seed, b_share_if_lenient, b_factor):
    """Return a log in which half of the offices overturn 50% of denials and the others 10%."""
    agency = Agency(seed, 6000, shares=TWO_GROUPS)
    office = agency.counselor % 6
    is_lenient = office < 3
    is_b = agency.sample_bernoulli(np.where(is_lenient, b_share_if_lenient, 1 - b_share_if_lenient))
    agency.group = np.where(is_b, "b", "a")
    rate = np.where(is_lenient, 0.5, 0.1) * np.where(is_b, b_factor, 1)
    return overturn_denials(agency, rate).set_columns(office=office).build_log()


def simulate_changing_case_mix(seed):
    """Return an unbiased log in which group b's share rises while overrides fall."""
    agency = Agency(seed, 6000, shares=TWO_GROUPS)
    progress = np.linspace(0, 1, agency.case_count)
    agency.group = np.where(agency.sample_bernoulli(0.1 + 0.7 * progress), "b", "a")
    dates = np.datetime64("2025-01-01", "us") + (360 * progress).astype("timedelta64[D]")
    return overturn_denials(agency, 0.45 - 0.4 * progress).set_columns(decided_at=dates).build_log()


def simulate_missing_scores(seed, missing_share):
    agency = simulate_biased_agency(seed)
    scores = np.where(agency.sample_bernoulli(missing_share), np.nan, agency.score)
    return agency.set_columns(model_probability=scores).build_log()


def simulate_relabelled_denials(seed):
    """Return a three-level log in which group b's "high" often becomes "medium", still a denial."""
    agency = Agency(seed, 4000, shares=TWO_GROUPS)
    model = np.digitize(agency.score, [0.5, 0.7])
    final = model - ((model == 2) & (agency.group == "b") & agency.sample_bernoulli(0.6))
    final = np.where(agency.sample_with_counselor_effect(0.15), 0, final)
    agency.set_columns(model_level=model, final_level=final)
    return agency.build_log(levels=["low", "medium", "high"], thresholds=[0.5, 0.7])


def simulate_unequal_appeals(seed):
    agency = overturn_denials(Agency(seed, 4000, shares=TWO_GROUPS), 0.15)
    appealed = agency.final & agency.sample_bernoulli(np.where(agency.group == "a", 0.6, 0.05))
    upheld = appealed & agency.sample_bernoulli(0.45)
    return agency.set_columns(appealed=appealed, ruled=appealed, reversed=upheld).build_log()


def read_appeal_gap(report):
    is_stated = "appeals gave the benefit to people with group “a” more often" in report.summary
    return read_blame(report) or ("appeals" if is_stated and report.status == "attention" else None)


def simulate_batch_account(seed, share=0.93, overrides=False, **columns):
    """Return a log in which `SYSTEM` has `share` of the rows, and people override 22%."""
    agency = Agency(seed, 9000, shares=TWO_GROUPS)
    is_system = agency.sample_bernoulli(share)
    agency.apply_overrides(agency.sample_bernoulli(np.where(is_system, 0.02 * overrides, 0.22)))
    counselor = np.where(is_system, "SYSTEM", (agency.counselor % 10).astype(str))
    columns = {name: build(is_system) for name, build in columns.items()}
    return agency.set_columns(counselor=counselor, **columns).build_log()


def simulate_passive_office(seed, rate=0.0):
    """Return a log in which office 0 overrides at `rate`, and eleven others 17% to 24%."""
    agency = Agency(seed, 5600, threshold=0.75)
    counselor = agency.rng.integers(48, size=agency.case_count)
    office = counselor % 12
    rates = np.where(office == 0, rate, np.linspace(0.17, 0.24, 12)[office])
    agency.apply_overrides(agency.sample_bernoulli(rates))
    return agency.set_columns(counselor=counselor, office=office).build_log()


def simulate_rescoring(seed, to_grant_rate, to_denial_rate):
    agency = Agency(seed, 3000, shares=TWO_GROUPS)
    rescored = agency.sample_bernoulli(np.where(agency.model, to_grant_rate, to_denial_rate))
    agency.apply_overrides(rescored | agency.sample_bernoulli(0.1))
    return agency.set_columns(
        advice_changed=rescored,
        rescored_denial=rescored & agency.model,
        rescored_grant=rescored & ~agency.model,
    ).build_log()


fairness = partial(Situation, "fairness", query={"by": "group"}, quick_run_count=3)
overrides = partial(Situation, "overrides", quick_run_count=3)
SITUATIONS = [
    fairness(
        "Every counselor is harder on a group that is mostly in lenient offices",
        partial(simulate_unequal_offices, b_share_if_lenient=0.8, b_factor=0.5),
        read_treatment,
        "against_b",
    ),
    fairness(
        "No bias, and one group is mostly in strict offices",
        partial(simulate_unequal_offices, b_share_if_lenient=0.2, b_factor=1),
        read_treatment,
    ),
    fairness(
        "No bias, and one group grows while overrides fall",
        simulate_changing_case_mix,
        read_treatment,
    ),
    Situation(
        "drivers",
        "No bias, and one group grows while overrides fall",
        simulate_changing_case_mix,
        match_summary_phrases(blame="Counselors weigh"),
        quick_run_count=2,
    ),
    *(
        fairness(
            f"Counselors overturn 35% against 10%, and {share:.0%} of scores are missing",
            partial(simulate_missing_scores, missing_share=share),
            lambda report: read_attention_status(report) and read_treatment(report),
            "against_b",
        )
        for share in (0.15, 1)
    ),
    fairness(
        "The model denies 5%, and counselors overturn 45% against 15%",
        lambda seed: simulate_biased_agency(seed, 0.45, 0.15, 8000, threshold=0.88).build_log(),
        read_treatment,
        "against_b",
    ),
    fairness(
        "One group's denials are moved to another level that is still a denial",
        simulate_relabelled_denials,
        read_treatment,
    ),
    fairness("One group appeals far more", simulate_unequal_appeals, read_appeal_gap, "appeals"),
    Situation(
        "counselors",
        "People are alike, and a batch account has 93% of the rows",
        simulate_batch_account,
        read_attention_status,
        quick_run_count=2,
    ),
    *(
        overrides(
            f"One office of twelve overrides {rate:.0%}, {scope}",
            partial(simulate_passive_office, rate=rate),
            read_attention_status,
            truth,
            query=query,
        )
        for rate, truth in ((0, "attention"), (0.2, None))
        for scope, query in (("by office", {"by": "office"}), ("filtered", {"office": "0"}))
    ),
    overrides(
        "Edited inputs turn 8% of denials into grants",
        partial(simulate_rescoring, to_grant_rate=0.08, to_denial_rate=0.005),
        match_summary_phrases(edits="scored again"),
        "edits",
    ),
    overrides(
        "Corrected inputs change 5% of advice in each direction",
        partial(simulate_rescoring, to_grant_rate=0.05, to_denial_rate=0.05),
        read_attention_status,
    ),
]
test_truths = build_situation_test(SITUATIONS)


def test_within_difference_matches_statsmodels_with_dummies():
    rng = np.random.default_rng(0)
    first, second = rng.integers(8, size=(2, 600))
    in_group, flags = rng.random(600) < 0.1 + first / 10, rng.random(600) < 0.1 + second / 12
    design = np.c_[in_group, np.eye(8)[first], np.eye(8)[second][:, 1:]]
    expected = sm.OLS(flags.astype(float), design).fit(cov_type="HC1")
    actual = compute_within_difference(flags, in_group, [first, second], Clusters())
    assert actual.value == pytest.approx(expected.params[0], abs=1e-6)
    assert actual.se == pytest.approx(expected.bse[0], rel=0.05)


def test_gap_between_offices_is_reported_as_that():
    report = compute_audit("fairness", simulate_unequal_offices(0, 0.2, 1), by="group")
    assert "That gap lies between the offices" in report.summary


def test_gap_without_scores_mentions_risk_within_a_level():
    report = compute_audit("fairness", simulate_missing_scores(0, 1), by="group")
    assert "risk within a level could explain part" in report.summary


def test_benefit_rate_counts_lottery_grants_and_upheld_appeals():
    agency = simulate_biased_agency(0).add_lottery(0.2)
    upheld = agency.final & agency.sample_bernoulli(0.1)
    received = (~agency.final | agency.columns["lottery_won"] | upheld)[agency.group == "b"]
    report = compute_audit("fairness", agency.set_columns(reversed=upheld).build_log(), by="group")
    assert report.groups["b"].benefit_rate.value == pytest.approx(received.mean())
    assert f"{received.sum():,} of {len(received):,} cases" in report.summary


@pytest.mark.parametrize(
    ("options", "is_named"),
    [
        ({}, True),
        ({"share": 0.2, "seconds": lambda is_system: np.where(is_system, 0.05, 60)}, True),
        ({"overrides": True, "automatic": lambda is_system: is_system}, False),
    ],
    ids=["by caseload", "by speed", "marked"],
)
def test_automatic_decisions_stay_out_of_the_override_rate(options, is_named):
    report = compute_audit("overrides", simulate_batch_account(0, **options))
    assert report.overall.override_rate.value == pytest.approx(0.22, abs=0.04)
    assert report.n + report.excluded["automatic"] == 9000
    assert any("SYSTEM" in note for note in report.notes) == is_named


def test_person_who_never_overrides_is_still_flagged():
    report = compute_audit("counselors", simulate_batch_account(0, share=0.2))
    assert "automatic" not in report.excluded
    assert report.groups["SYSTEM"].flag == "low"


@pytest.mark.parametrize("overrides", [False, True])
def test_dominant_account_leaves_a_useful_interval(overrides):
    report = compute_audit("fairness", simulate_batch_account(0, 0.85, overrides), by="group")
    for rate in (report.overall.final.grant_rate, report.overall.model.grant_rate):
        assert rate.high - rate.low < 0.05
