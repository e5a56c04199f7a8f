"""Trends in reports that are split by time."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.stats import linregress

from finalsay.stats.trends import fit_trend
from tests.audits.planted.test_drift import build_simulator
from tests.monitoring.simulated_logs import DEFAULT_AGENCY, make_linear_change, make_step_change
from tests.support.datasets import compute_audit

SMALL_AGENCY = replace(DEFAULT_AGENCY, weekly=150)
DECLINING_AGENCY = replace(
    SMALL_AGENCY, overrides=make_linear_change(0.2, 0, 52), seconds=make_linear_change(0.09, 0, 52)
)


@pytest.mark.parametrize("by", ["week", "month", "quarter"])
@pytest.mark.parametrize(
    ("name", "figure", "expected_start"),
    [
        ("overrides", "denial_override_rate", "The share of the model's denials"),
        ("timing", "median_seconds", "The typical time"),
    ],
)
def test_summary_starts_with_a_gradual_decline(name, figure, expected_start, by):
    report = compute_audit(name, DECLINING_AGENCY.build_dataset(), by=by)
    assert report.trend[figure].direction == "falling"
    assert report.summary.startswith(expected_start)
    assert " fell from " in report.summary.split(". ")[0]


def test_step_change_is_dated_correctly():
    report = compute_audit(
        "timing", replace(SMALL_AGENCY, seconds=make_step_change(0.3)).build_dataset(), by="week"
    )
    assert report.trend["median_seconds"].later_from == "2025-07-07"
    assert report.status == "attention"


@pytest.mark.parametrize("year_count", [20, pytest.param(200, marks=pytest.mark.long)])
@pytest.mark.parametrize("by", ["week", "month", "quarter"])
def test_false_trend_rate_in_stable_years_is_at_most_five_percent(by, year_count):
    reports = (
        compute_audit("timing", SMALL_AGENCY.build_dataset(seed), by=by)
        for seed in range(year_count)
    )
    has_trend = [
        any(trend.direction != "unclear" for trend in report.trend.values()) for report in reports
    ]
    assert np.mean(has_trend) <= 0.05


@pytest.mark.parametrize("name", ["reliance", "performance", "fairness", "consistency", "drivers"])
def test_any_audit_split_by_time_has_a_trend_and_no_other_does(name):
    log = replace(SMALL_AGENCY, weeks=20).build_dataset()
    assert compute_audit(name, log, by="month").trend is not None
    assert "trend" not in compute_audit(name, log, by="sex").model_dump()


def test_a_straight_line_has_the_p_value_of_least_squares_doubled():
    values = np.arange(20) + np.random.default_rng(1).normal(0, 1, 20)
    actual = fit_trend(
        values, np.full(20, 50.0), np.zeros(20), overall_standard_error=0, turnover=0
    )
    assert actual.p_value == pytest.approx(
        2 * linregress(np.arange(20), values).pvalue, rel=1e-6, abs=0
    )


def test_drift_leads_with_the_drift_that_it_found_and_not_with_a_change_in_overrides():
    log = build_simulator(income=pl.col("income") * 3)(0)
    early = pl.col("decided_at").dt.month().le(6) & (pl.col("position") % 3 == 0)
    moved = pl.when(early).then(1 - pl.col("model_level")).otherwise("final_level")
    rows = log.rows.with_columns(final_level=moved.cast(log.rows["final_level"].dtype))
    report = compute_audit("drift", replace(log, rows=rows, memo={}), by="month")
    first, *_, last = report.summary.split(". ")
    assert "in income" in first
    assert "changed the model's level fell" in last
