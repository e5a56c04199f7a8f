"""The `impact` audit, on simulated offices."""

from dataclasses import replace
from datetime import timedelta

import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf

from finalsay.audits.core.staff_privacy import apply_staff_privacy
from finalsay.audits.presentation.audit_run import AuditRun
from finalsay.audits.presentation.layout import iter_chart_specs
from finalsay.auth.staff_privacy import StaffPrivacy
from finalsay.errors import InvalidInput
from tests.audits.planted.test_impact import CAUSES, START, simulate_offices
from tests.support.datasets import compute_audit, make_program


def replace_interventions(dataset, *interventions, **keys):
    entries = [{"name": "course", "since": START} | entry for entry in interventions]
    return replace(dataset, program=make_program(interventions=entries, **keys), memo={})


def test_estimate_matches_statsmodels():
    dataset = simulate_offices(0, treated=(0, 1, 2, 3), recovery=1)
    days = (pl.col("decided_at").dt.date() - START).dt.total_days()
    table = dataset.rows.filter((days >= 0) | days.is_between(-105, -36)).select(
        "office",
        "confidence",
        override_rate=(pl.col("final_level") != pl.col("model_level")).cast(float),
        after=(days >= 0).cast(float),
        treated=((days >= 0) & pl.col("office").is_in(["o0", "o1", "o2", "o3"])).cast(float),
    )
    effects = compute_audit("impact", dataset).overall.effects
    for name in ("override_rate", "confidence"):
        fit = smf.ols(
            f"{name} ~ C(office) + after + treated", pd.DataFrame(table.to_dict(as_series=False))
        ).fit()
        assert getattr(effects, name).value == pytest.approx(fit.params["treated"])


def test_recovers_simulated_change_in_confirmation_bias():
    dataset = simulate_offices(0, treated=(0, 1, 2), bias_after=0.2, weekly_cases=60)
    effect = compute_audit("impact", dataset, causes=CAUSES).overall.effects.overlap_effect
    assert effect.stated
    assert effect.value == pytest.approx(0.2 - 0.8, abs=0.1)


def test_change_without_untreated_units_is_not_attributed():
    report = compute_audit("impact", replace_interventions(simulate_offices(0, shift=-1), {}))
    effect = report.overall.effects.override_rate
    assert (report.status, effect.value) == ("unknown", None)
    assert effect.treated_change < -0.1
    assert "cannot be attributed" in report.summary


def test_earlier_trend_is_reported_and_not_credited():
    report = compute_audit("impact", simulate_offices(0, earlier_trend=0.4, weekly_cases=100))
    assert not report.overall.effects.override_rate.stated
    assert "not parallel" in report.summary


def test_concurrent_interventions():
    dataset = simulate_offices(0, recovery=3, weekly_cases=100)
    memo = {"name": "memo", "since": START + timedelta(weeks=1)}
    elsewhere = replace_interventions(dataset, {"offices": ["O0"]}, memo | {"offices": ["o1"]})
    report = compute_audit("impact", elsewhere, intervention="course")
    assert (report.status, report.overall.other_units) == ("sound", 10)
    together = replace_interventions(dataset, {"offices": ["o0"]}, memo | {"offices": ["o0"]})
    assert "cannot be separated" in compute_audit("impact", together, intervention="course").summary
    with pytest.raises(InvalidInput, match="no intervention 'cours'"):
        compute_audit("impact", together, intervention="cours")


@pytest.mark.parametrize("member_count", [1, 5])
def test_concealed_counselors_are_reported_only_in_groups(member_count):
    dataset = simulate_offices(0, treated=range(5), recovery=3)
    dataset = replace(dataset, rows=dataset.rows.with_columns(counselor="office"))
    members = [f"O{index}" for index in range(member_count)]
    dataset = replace_interventions(dataset, {"counselors": members})
    report = compute_audit("impact", apply_staff_privacy(dataset, StaffPrivacy("hidden", b"key")))
    assert report.status == ("sound" if member_count == 5 else "not_applicable")


def test_arms_omit_imported_rows_whose_display_changed():
    dataset = simulate_offices(0)
    arm = pl.when(pl.col("office") < "o4").then(pl.lit("a")).otherwise(pl.lit("b"))
    rows = dataset.rows.with_columns(arm=arm, imported=True, unit=pl.lit("office"))
    dataset = replace_interventions(
        replace(dataset, rows=rows),
        {"offices": ["o0"], "blind_first": True},
        {"name": "memo", "offices": ["o5"]},
        experiment={"unit": "office", "arms": {"a": {}, "b": {"explain": False}}},
    )
    expected = rows.filter(pl.col("decided_at").dt.date() >= START, office="o0").height
    assert compute_audit("arms", dataset).excluded["display_changed"] == expected


@pytest.mark.parametrize(("name", "parameters"), [("impact", {}), ("timing", {"by": "month"})])
def test_charts_over_time_mark_interventions(name, parameters):
    spec = next(iter_chart_specs(AuditRun(name, simulate_offices(0), parameters)))
    chart, note = spec.build_chart()
    assert chart["layer"][-1]["data"]["values"] == [{"x": str(START)}]
    assert f"course on {START}" in note
