"""The `counselors` audit: row selection, suppression, the case-mix fit and the funnel limits."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression

from finalsay.audits.counselors.case_mix import fit_ridge_logistic
from tests.audits.planted.test_counselors import (
    add_office_effects,
    assign_borderline_cases,
    assign_easy_cases,
    simulate_log,
)
from tests.audits.test_shared_rules import DEGENERATE_LOGS, make_degenerate_log
from tests.support.datasets import compute_audit, make_dataset


def replace_columns(log, **columns):
    return replace(log, rows=log.rows.with_columns(**columns), memo={})


@pytest.fixture(scope="module")
def log():
    return simulate_log(0, add_office_effects, multiplier=4)


def test_ridge_logistic_fit_matches_scikit_learn():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(4, 2000))
    target = rng.logistic(size=2000) < columns[0] - 2 * columns[1]
    reference_fit = LogisticRegression(alpha=2, fit_intercept=False, tol=1e-9).fit(
        columns.T, target
    )
    coefficients, _ = fit_ridge_logistic(columns, target, np.full(4, 2.0))
    assert coefficients == pytest.approx(reference_fit.coef_[0], abs=0.005)


def test_a_ratio_is_observed_over_expected_with_an_exact_interval(log):
    report = compute_audit("counselors", log)
    counselor_rows = log.rows.filter(pl.col("counselor") == "0")
    figures = report.groups["0"]
    assert (figures.n, figures.observed) == (
        counselor_rows.height,
        (counselor_rows["model_level"] != counselor_rows["final_level"]).sum(),
    )
    assert figures.ratio.value == pytest.approx(figures.observed / figures.expected)
    expected_interval = (
        np.array(binomtest(figures.observed, figures.n).proportion_ci())
        * figures.n
        / figures.expected
    )
    assert [figures.ratio.low, figures.ratio.high] == pytest.approx(expected_interval)
    assert (
        f"That counselor overrode the model in {figures.observed} of {figures.n}" in report.summary
    )
    assert "a reason to ask" in report.summary


def test_case_mix_explains_high_rate_and_does_not_mask_outlier():
    borderline_figures = compute_audit(
        "counselors", simulate_log(1, assign_borderline_cases, counselor_sd=0)
    ).groups["0"]
    assert (
        borderline_figures.observed / borderline_figures.n > 0.3
        and borderline_figures.ratio.value == pytest.approx(1, abs=0.2)
    )
    report = compute_audit("counselors", simulate_log(1, assign_easy_cases, multiplier=4))
    outlier, overall = report.groups["0"], report.overall
    assert outlier.observed / outlier.n < 1.3 * overall.observed / overall.n
    assert outlier.flag == "high"


def test_only_flagged_counselors_are_outside_the_funnel_limits():
    report = compute_audit("counselors", simulate_log(0, multiplier=4, staff="unequal"))
    expected_counts, upper_limits = zip(
        *((limit.expected, limit.high) for limit in report.funnel), strict=True
    )
    for figures in report.groups.values():
        assert (
            figures.ratio.value > np.interp(figures.expected, expected_counts, upper_limits)
        ) == (figures.flag == "high")
    assert report.flagged == 1 and upper_limits[0] > upper_limits[-1]


def test_only_free_decisions_count(log):
    row = pl.int_range(pl.len())
    columns = {"by_supervisor": row < 100, "advice": row % 9 > 0}
    log = replace_columns(log, overrides=pl.lit("denials_only"), **columns)
    discretionary_rows = log.rows.filter(
        ~pl.col("by_supervisor"), "advice", pl.col("model_level") == 1
    )
    report = compute_audit("counselors", log)
    assert (report.n, report.overall.observed) == (
        discretionary_rows.height,
        (discretionary_rows["final_level"] == 0).sum(),
    )


def test_counselor_with_under_ten_decisions_is_suppressed_and_excluded_from_total(log):
    row = pl.int_range(pl.len())
    names = pl.when(row < 9).then(pl.lit("new")).when(row < 19).then(pl.lit("ten"))
    final = pl.when(row < 9).then(1 - pl.col("model_level")).otherwise("final_level")
    log = replace_columns(log, counselor=names.otherwise("counselor"), final_level=final)
    report = compute_audit("counselors", log)
    new = report.groups["new"]
    assert (new.suppressed, new.observed, new.expected, new.ratio.value) == (True, *[None] * 3)
    assert report.groups["ten"].expected
    assert report.overall.observed == sum(
        figures.observed or 0 for figures in report.groups.values()
    )
    assert compute_audit("counselors", log, counselor="new").overall.observed is None


def test_counselor_and_office_filters_keep_the_comparison_set(log):
    all_groups = compute_audit("counselors", log).groups
    assert compute_audit("counselors", log, counselor="0").groups == {"0": all_groups["0"]}
    office_groups = compute_audit("counselors", log, office="0").groups
    assert office_groups == {
        name: figures for name, figures in all_groups.items() if int(name) % 6 == 0
    }


def test_renaming_counselors_does_not_change_expected_counts(log):
    renamed_log = replace_columns(log, counselor="p" + pl.col("counselor").str.reverse())
    named, renamed = (compute_audit("counselors", dataset).groups for dataset in (log, renamed_log))
    for name, figures in named.items():
        assert renamed[f"p{name[::-1]}"].expected == pytest.approx(figures.expected, rel=1e-4)


def test_hidden_counselors_are_only_counted():
    report = compute_audit(
        "counselors", simulate_log(0, multiplier=4, program={"privacy": {"counselors": "hidden"}})
    )
    assert (report.flagged, report.groups, report.funnel) == (1, {}, [])
    assert "overrode the model far more than colleagues" in report.summary


def test_truncated_log_has_no_flags(log):
    report = compute_audit(
        "counselors", replace_columns(log, truncated=True, observed=pl.lit("granted"))
    )
    assert report.status == "unknown" and "holds only grants" in report.summary
    assert {(figures.flag, figures.observed) for figures in report.groups.values()} == {
        (None, None)
    }


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize("overrides", [0, 1, 60, 119, 120])
def test_small_log_has_unknown_status(overrides):
    row = np.arange(120)
    log = make_dataset(counselor=row % 12, model_level=0, final_level=row < overrides)
    report = compute_audit("counselors", log)
    assert (report.status, report.flagged) == ("unknown", 0)


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize("kind", DEGENERATE_LOGS)
def test_degenerate_logs_produce_a_valid_report(kind):
    log = make_degenerate_log(kind, "granted")
    counselors = pl.col("counselor") + (pl.col("position") % 3).cast(pl.String)
    report = compute_audit("counselors", replace_columns(log, counselor=counselors), by="sex")
    json.dumps(report.model_dump(), allow_nan=False)
    assert report.n + sum(report.excluded.values()) == log.rows.height
    assert sum(figures.n for figures in report.groups.values()) == report.n
