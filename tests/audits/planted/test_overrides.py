"""Planted truths of `overrides`."""

from functools import partial

import numpy as np

from tests.audits.planted.agency import Agency, build_changing_thresholds
from tests.audits.planted.harness import (
    Situation,
    build_situation_test,
    match_summary_phrases,
    read_attention_status,
)
from tests.support.datasets import compute_audit, make_dataset

read_pattern = match_summary_phrases(age="where “age” is higher.", other="more often where")
read_spread = match_summary_phrases(wide="differ widely")


def simulate_random_overrides(seed, rate=0.15, counselor_sd=0.3, **options):
    """Return an agency whose counselors override denials at random, at about `rate`."""
    agency = Agency(seed, **options)
    return agency.apply_overrides(
        agency.model & agency.sample_with_counselor_effect(rate, counselor_sd)
    )


def simulate_feature_effect(seed, age_effect):
    agency = Agency(seed)
    features = {
        name: agency.rng.normal(size=agency.case_count)
        for name in ("age", "income", "debt", "rent")
    }
    rate = np.where(features["age"] > 0.5, 0.1 + age_effect, 0.1)
    return agency.apply_overrides(
        agency.model & agency.sample_with_counselor_effect(rate)
    ).build_log(features=features, overrides="denials_only")


def simulate_policy_change(seed):
    agency = Agency(seed, 6000)
    is_overridable = np.arange(agency.case_count) >= 5400
    agency.apply_overrides(
        is_overridable & agency.model & agency.sample_with_counselor_effect(0.15)
    )
    return agency.set_columns(
        overrides=np.where(is_overridable, "denials_only", "none")
    ).build_log()


def simulate_uneven_caseloads(seed):
    """Some counselors get mostly denials, and so have more to override."""
    agency = Agency(seed)
    agency.model = agency.sample_bernoulli(np.where(agency.counselor % 2, 0.95, 0.05))
    return agency.apply_overrides(
        agency.model & agency.sample_with_counselor_effect(0.35, 0.1)
    ).build_log(overrides="denials_only")


def simulate_appeals(seed, reversal_rate):
    agency = simulate_random_overrides(seed)
    appeals = agency.final & agency.sample_bernoulli(0.05)
    return agency.set_columns(
        appealed=appeals, ruled=appeals, reversed=appeals & agency.sample_bernoulli(reversal_rate)
    ).build_log()


def build_denials_only_log(agency):
    return agency.build_log(overrides="denials_only")


build_situation = partial(Situation, "overrides")
SITUATIONS = [
    build_situation(
        "Counselors overturn 15% of denials at random",
        lambda seed: build_denials_only_log(simulate_random_overrides(seed)),
        read_attention_status,
    ),
    build_situation(
        "The same, with staff turnover",
        lambda seed: build_denials_only_log(simulate_random_overrides(seed, staff="turnover")),
        read_attention_status,
    ),
    build_situation(
        "The same, with very unequal caseloads",
        lambda seed: build_denials_only_log(simulate_random_overrides(seed, staff="unequal")),
        read_attention_status,
    ),
    build_situation(
        "The same, with a new threshold",
        lambda seed: build_denials_only_log(
            simulate_random_overrides(seed, threshold=build_changing_thresholds())
        ),
        read_attention_status,
    ),
    build_situation(
        "The same, after months in which no override was allowed",
        simulate_policy_change,
        read_attention_status,
    ),
    build_situation(
        "The same, in a log of granted cases alone",
        lambda seed: simulate_random_overrides(seed).build_truncated_log(),
        read_attention_status,
    ),
    build_situation(
        "Overrides go by no recorded feature",
        partial(simulate_feature_effect, age_effect=0),
        read_pattern,
    ),
    build_situation(
        "Older people's denials are overturned three times as often",
        partial(simulate_feature_effect, age_effect=0.2),
        read_pattern,
        "age",
    ),
    build_situation(
        "Counselors overturn 0.5% of denials",
        lambda seed: build_denials_only_log(simulate_random_overrides(seed, 0.005)),
        match_summary_phrases(never="almost never"),
        "never",
    ),
    build_situation(
        "Counselors overturn 70% of denials",
        lambda seed: build_denials_only_log(simulate_random_overrides(seed, 0.7)),
        match_summary_phrases(most="overturn most"),
        "most",
    ),
    build_situation(
        "Some counselors overturn 5% of denials and others 60%",
        lambda seed: build_denials_only_log(simulate_random_overrides(seed, 0.22, 1.3)),
        read_spread,
        "wide",
    ),
    build_situation(
        "Counselors are alike, but some get mostly denials", simulate_uneven_caseloads, read_spread
    ),
    build_situation(
        "80% of appeals succeed",
        partial(simulate_appeals, reversal_rate=0.8),
        match_summary_phrases(most="Most appeals"),
        "most",
    ),
    build_situation(
        "30% of appeals succeed",
        partial(simulate_appeals, reversal_rate=0.3),
        read_attention_status,
    ),
]
test_truths = build_situation_test(SITUATIONS)


def test_corrections_and_appeals_are_counted_without_advice():
    log = make_dataset(
        model_level=[1, 1, None, 1, 1],
        final_level=1,
        advice=[1, 1, 0, 0, 1],
        correction=[1, 0, 0, 1, 0],
        appealed=[0, 1, 1, 1, 0],
        ruled=[0, 1, 1, 0, 0],
        reversed=[0, 0, 1, 0, 0],
    )
    figures = (report := compute_audit("overrides", log)).overall
    assert (figures.corrections, figures.appeals, figures.reversals) == (2, 3, 1)
    assert (figures.n, figures.override_rate.value, figures.reversal_rate.value) == (3, 0, 0.5)
    assert "3 denials went to appeal" in report.summary
