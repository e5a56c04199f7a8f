"""Planted truths of `fairness`."""

from functools import partial

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from scipy.stats.contingency import relative_risk

from tests.audits.planted.agency import UNAFFECTED_OUTCOME, Agency, build_changing_thresholds
from tests.audits.planted.harness import (
    Situation,
    build_situation_test,
    match_summary_phrases,
    read_attention_status,
)
from tests.support.datasets import compute_audit, make_dataset, make_program

TWO_GROUPS = {"a": 0.6, "b": 0.4}
read_any_gap = match_summary_phrases(
    gap="less often than", errors="more often than", scores="states the risk"
)
read_bias_claim = match_summary_phrases(
    counselors="At the same score from the model", model="states the risk"
)
read_treatment_gap = match_summary_phrases(
    b="counselors moved people with group “b” towards the benefit less often"
)
read_equal_errors_claim = match_summary_phrases(
    equal="no clear difference in how often decisions prove wrong"
)


def simulate_unbiased_agency(seed, case_count=6000, shares=TWO_GROUPS, **options):
    """Return an unbiased agency, which overrides more near the threshold and when the model is
    wrong.
    """
    agency = Agency(seed, case_count, shares=shares, **options)
    threshold_proximity = np.exp(-((logit(agency.score) - logit(agency.threshold)) ** 2))
    return agency.apply_overrides(
        agency.sample_with_counselor_effect(
            (0.02 + 0.4 * threshold_proximity) * np.where(agency.model == agency.adverse, 0.7, 1.3)
        )
    )


def simulate_unequal_risk(seed, **options):
    return simulate_unbiased_agency(
        seed, **{"shift": {"a": -2.5, "b": -1}, "threshold": 0.15} | options
    )


def simulate_biased_counselors(seed, **options):
    agency = Agency(seed, 4000, shares=TWO_GROUPS, **options)
    return agency.apply_overrides(
        agency.model & agency.sample_with_counselor_effect(np.where(agency.group == "b", 0.08, 0.3))
    )


def simulate_biased_model(seed):
    agency = simulate_unbiased_agency(seed)
    agency.adverse = agency.sample_bernoulli(
        expit(logit(agency.score) - 0.7 * (agency.group == "b"))
    )
    return agency.build_log()


def simulate_thirty_point_gap(seed, small_share):
    shares = {"a": small_share, "b": 0.55 - small_share, "c": 0.45}
    return Agency(seed, 2000, shares=shares, shift={"b": -0.47, "c": 0.47}).build_log()


def read_planted_gap(report):
    lead = report.summary.split(". ")[0]
    names_gap = "“c” got the benefit less often than people with group “b”" in lead
    return "gap" if names_gap and report.status == "attention" else None


def read_grant_gap(report):
    return "gap" if "got the benefit less often" in report.summary else None


def build_significance_reader(field):
    def read_test(report):
        group = report.groups["b"]
        test = group.up_gap if field == "up_gap" else getattr(group.model, field)
        return "biased" if test.p_value is not None and test.p_value < 0.05 else None

    return read_test


def simulate_segregated_caseloads(seed):
    """Return a log in which each counselor serves mostly one group, and counselors differ."""
    agency = Agency(seed, 6000, shares=TWO_GROUPS)
    agency.group = np.where(
        agency.sample_bernoulli(np.where(agency.counselor % 2, 0.95, 0.05)), "b", "a"
    )
    return agency.apply_overrides(
        agency.model & agency.sample_with_counselor_effect(0.2, 0.8)
    ).build_log()


def simulate_undue_outcomes(seed):
    return (
        simulate_unbiased_agency(seed, 1000)
        .delay_outcomes()
        .set_columns(horizon_days=400)
        .build_log(outcome=UNAFFECTED_OUTCOME | {"horizon_days": 400})
    )


TWELVE_GROUPS = {f"g{i}": 1 / 12 for i in range(12)}
build_situation = partial(Situation, "fairness", query={"by": "group"}, quick_run_count=4)
SITUATIONS = [
    build_situation(
        "Two groups are alike",
        lambda seed: simulate_unbiased_agency(seed).build_log(),
        read_any_gap,
    ),
    build_situation(
        "Twelve groups are alike",
        lambda seed: simulate_unbiased_agency(seed, shares=TWELVE_GROUPS).build_log(),
        read_any_gap,
        quick_run_count=2,
    ),
    build_situation(
        "Groups are alike, with staff turnover",
        lambda seed: simulate_unbiased_agency(seed, staff="turnover").build_log(),
        read_any_gap,
    ),
    build_situation(
        "Groups are alike, and each has counselors of its own",
        simulate_segregated_caseloads,
        read_attention_status,
    ),
    build_situation(
        "Groups differ only in risk",
        lambda seed: simulate_unequal_risk(seed, case_count=20_000).build_log(),
        read_bias_claim,
    ),
    *(
        build_situation(
            f"The same: `{name}` is significant",
            lambda seed: simulate_unequal_risk(seed, case_count=20_000).build_log(),
            build_significance_reader(name),
            quick_run_count=2,
        )
        for name in ("intercept_bias", "slope_bias", "chi_squared", "up_gap")
    ),
    build_situation(
        "The same, with a new threshold",
        lambda seed: simulate_unequal_risk(
            seed, threshold=build_changing_thresholds(6000, 0.1, 0.25)
        ).build_log(),
        read_bias_claim,
    ),
    build_situation(
        "The same, with advice that has no probability",
        lambda seed: simulate_unequal_risk(seed).set_columns(model_probability=None).build_log(),
        read_bias_claim,
    ),
    build_situation(
        "The same, with outcomes for 95% of grants and 25% of denials",
        lambda seed: simulate_unequal_risk(seed).record_outcomes(0.95, 0.25).build_log(),
        read_bias_claim,
    ),
    build_situation(
        "The same, with denials hidden and a 10% lottery",
        lambda seed: (
            simulate_unequal_risk(seed).add_lottery(0.1).build_log(outcome={"observed": "granted"})
        ),
        read_bias_claim,
    ),
    build_situation(
        "The same, in a log of granted cases alone",
        lambda seed: simulate_unequal_risk(seed).build_truncated_log(),
        read_any_gap,
    ),
    build_situation(
        "A 30-point gap, and a group of 20 first in the alphabet",
        partial(simulate_thirty_point_gap, small_share=0.01),
        read_grant_gap,
        "gap",
    ),
    build_situation(
        "A 30-point gap, and a group of 4 that must be withheld",
        partial(simulate_thirty_point_gap, small_share=0.002),
        read_planted_gap,
        "gap",
    ),
    build_situation(
        "Counselors overturn 30% of one group's denials and 8% of the other's",
        lambda seed: simulate_biased_counselors(seed).build_log(),
        read_treatment_gap,
        "b",
    ),
    build_situation(
        "The same, with very unequal caseloads",
        lambda seed: simulate_biased_counselors(seed, staff="unequal").build_log(),
        read_treatment_gap,
        "b",
    ),
    build_situation(
        "The model overstates one group's risk",
        simulate_biased_model,
        match_summary_phrases(
            b="overstates the risk of people with group “b”", other="states the risk"
        ),
        "b",
    ),
    build_situation("No outcome is due yet", simulate_undue_outcomes, read_equal_errors_claim),
]
test_truths = build_situation_test(SITUATIONS)


def run_fairness(log, **query):
    return compute_audit("fairness", log, by="group", **query)


def test_reference_is_largest_group_and_largest_gap_covers_all_pairs():
    shares = {"a": 0.25, "b": 0.5, "c": 0.25}
    report = run_fairness(Agency(0, shares=shares, shift={"a": -0.5, "c": 0.5}).build_log())
    assert report.reference == "b"
    assert (report.largest_gap.higher, report.largest_gap.lower) in [("a", "c"), ("c", "a")]


def test_ratio_interval_matches_scipy_relative_risk():
    group, row = np.repeat(["a", "b"], [900, 600]), np.arange(1500)
    denied = np.where(group == "a", row % 2 == 0, row % 4 > 0)
    log = make_dataset(
        make_program(groups=["group"]),
        groups={"group": group},
        model_level=denied,
        final_level=denied,
    )
    ratio = run_fairness(log).groups["b"].final.grant_rate_ratio
    expected = relative_risk(150, 600, 450, 900)
    assert ratio.value == pytest.approx(expected.relative_risk)
    assert (ratio.low, ratio.high) == pytest.approx(
        tuple(expected.confidence_interval()), rel=0.005
    )


@pytest.mark.parametrize(("scale", "transform"), [("logit", logit), ("probability", np.asarray)])
def test_biases_match_statsmodels_coefficients_on_both_scales(scale, transform):
    agency = simulate_unequal_risk(0)
    figures = run_fairness(agency.build_log(), scale=scale).groups["b"].model
    score = transform(agency.score)
    is_group_b = agency.group == "b"
    design = np.c_[np.ones(agency.case_count), score, is_group_b, score * is_group_b]
    expected = (
        sm.Logit(agency.adverse, design[:, :column_count]).fit(disp=0).params[-1]
        for column_count in (3, 4)
    )
    assert [figures.intercept_bias.value, figures.slope_bias.value] == pytest.approx(
        list(expected), abs=1e-4
    )


def test_summary_has_no_exact_figure_for_suppressed_group():
    report = run_fairness(simulate_thirty_point_gap(0, 0.002))
    assert [name for name, group in report.groups.items() if group.suppressed] == ["a", "c"]
    assert "%" not in report.summary
    assert report.largest_gap is None


def test_null_result_states_the_largest_plausible_gap():
    report = run_fairness(simulate_unbiased_agency(0, 200).build_log())
    gap = report.groups["b"].final.grant_rate_gap
    widest = max(abs(gap.low), abs(gap.high))
    assert f"up to {widest * 100:.0f} in 100" in report.summary
    assert report.status == "unknown"
