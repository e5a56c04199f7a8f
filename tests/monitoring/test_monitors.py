"""The monitors against simulated years."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from finalsay.errors import InvalidProgram
from finalsay.monitoring.figures import FIGURES
from finalsay.monitoring.monitors import replay_monitors
from finalsay.monitoring.points import aggregate_points
from finalsay.monitoring.series import MonitoredRows, split_series
from finalsay.program import parse_program
from finalsay.program.monitors import FIGURE_RANGES
from tests.monitoring.simulated_logs import (
    CHANGE_WEEK,
    DEFAULT_AGENCY,
    OVERRIDE_MONITOR,
    PLANTED_CHANGES,
    START,
    detect_with_control_chart,
    detect_with_monitors,
    make_linear_change,
    make_step_change,
    measure_detection_delays,
    measure_false_alert_rates,
)
from tests.support.datasets import make_dataset

HALVED = replace(DEFAULT_AGENCY, overrides=make_step_change(0.5))


def count_weeks_since_start(moment):
    return (moment - START).days // 7


def filter_override_signals(signals):
    return [signal for signal in signals if signal.monitor == OVERRIDE_MONITOR]


def replace_columns(log, **columns):
    return replace(log, rows=log.rows.with_columns(**columns), memo={})


@pytest.mark.parametrize("year_count", [60, pytest.param(500, marks=pytest.mark.long)])
def test_false_alert_rate_is_far_below_that_of_a_three_sigma_chart(year_count):
    monitor_rate, control_chart_rate = measure_false_alert_rates(
        DEFAULT_AGENCY, year_count, (detect_with_monitors, detect_with_control_chart)
    )
    assert monitor_rate <= 0.05
    assert control_chart_rate > 0.5


def test_a_halving_is_caught_within_four_weeks_at_the_median():
    assert (
        np.median(measure_detection_delays(HALVED, OVERRIDE_MONITOR, 11, [detect_with_monitors]))
        <= 4
    )


@pytest.mark.parametrize("planted", PLANTED_CHANGES)
def test_each_planted_change_is_caught_before_it_has_lasted_half_a_year(planted):
    assert (
        np.median(measure_detection_delays(*PLANTED_CHANGES[planted], 3, [detect_with_monitors]))
        < 26
    )


def test_an_alert_gives_the_rates_of_its_own_weeks():
    log = HALVED.build_dataset()
    (signal,) = filter_override_signals(replay_monitors(log, log.now))
    denials = log.rows.filter(pl.col("model_level") == 1).with_columns(y=pl.col("final_level") == 0)
    decided_at = pl.col("decided_at")
    assert signal.expected == pytest.approx(denials.filter(decided_at < signal.since)["y"].mean())
    during = denials.filter(decided_at.is_between(signal.since, signal.raised_at, "left"))
    assert signal.observed == pytest.approx(during["y"].mean())
    assert f"fell from {signal.expected:.0%} to {signal.observed:.0%}" in signal.summary
    assert abs(count_weeks_since_start(signal.since) - CHANGE_WEEK) <= 1
    assert signal.ended_at is None


def test_replay_does_not_use_later_weeks():
    log = HALVED.build_dataset()
    (signal,) = filter_override_signals(replay_monitors(log, log.now))
    assert replay_monitors(log, signal.raised_at - timedelta(seconds=1)) == []
    (early,) = replay_monitors(log, signal.raised_at)
    assert early.model_dump(exclude={"summary"}) == signal.model_dump(exclude={"summary"})


def test_change_in_one_office_is_attributed_only_to_that_office():
    agency = replace(
        DEFAULT_AGENCY,
        overrides=make_step_change(0.1),
        seconds=make_step_change(0.1),
        only_office=2,
    )
    actual = {
        (signal.monitor, signal.group) for signal in agency.replay_signals() if not signal.further
    }
    assert actual == {(OVERRIDE_MONITOR, "o2"), ("median_seconds", "o2")}


@pytest.mark.parametrize("seed", range(3))
def test_a_general_change_is_one_alert_and_not_one_for_each_office(seed):
    signals = replace(DEFAULT_AGENCY, seconds=make_step_change(0.1)).replay_signals(seed)
    assert [(signal.monitor, signal.group) for signal in signals] == [("median_seconds", None)]


def test_an_alert_ends_when_the_figure_is_back_and_a_relapse_is_a_new_one():
    def apply_two_drops(weeks):
        return make_step_change(0.3, 15, 25)(weeks) * make_step_change(0.3, 42)(weeks)

    signals = replace(DEFAULT_AGENCY, overrides=apply_two_drops).replay_signals()
    first, second = [signal for signal in signals if signal.monitor == OVERRIDE_MONITOR]
    assert 25 < count_weeks_since_start(first.ended_at) < 32
    assert (second.ended_at, second.direction) == (None, "down")
    assert second.expected > 0.2


def test_one_outlier_week_is_not_an_alert_but_an_outage_is():
    assert replace(DEFAULT_AGENCY, seconds=make_step_change(0.5, 30, 31)).replay_signals() == []
    (outage,) = replace(DEFAULT_AGENCY, blanks=make_step_change(100, 30, 31)).replay_signals()
    assert (outage.monitor, outage.part, count_weeks_since_start(outage.raised_at)) == (
        "blank_inputs",
        "debt",
        31,
    )


def test_inputs_that_go_blank_together_are_one_alert():
    columns = DEFAULT_AGENCY.simulate_columns(0)
    late = (columns["decided_at"] > START + timedelta(weeks=40)).to_numpy()
    for name in ("income", "debt"):
        columns["features"][name] = np.where(late, np.nan, 1)
    (signal,) = replay_monitors(
        make_dataset(DEFAULT_AGENCY.build_dataset().program, **columns), DEFAULT_AGENCY.end
    )
    assert "“income”" in signal.summary
    assert "“debt”" in signal.summary


def test_adverse_outcomes_recorded_first_raise_no_calibration_alert():
    unrecorded = (pl.col("decided_at") > START + timedelta(weeks=44)) & ~pl.col("outcome")
    log = replace_columns(
        DEFAULT_AGENCY.build_dataset(), outcome=pl.when(~unrecorded).then("outcome")
    )
    assert replay_monitors(log, log.now) == []


def test_outcomes_count_in_the_week_that_they_fall_due():
    log = replace_columns(
        replace(DEFAULT_AGENCY, outcomes=make_step_change(3)).build_dataset(),
        horizon_days=pl.lit(70, pl.Int32),
    )
    (signal,) = replay_monitors(log, log.now)
    assert signal.monitor == "calibration"
    assert CHANGE_WEEK + 10 < count_weeks_since_start(signal.raised_at) <= CHANGE_WEEK + 14


def test_reduced_score_spread_is_drift_despite_a_constant_mean():
    risk, late = pl.col("model_probability"), pl.col("decided_at") > START + timedelta(weeks=30)
    compressed = pl.when(late).then(risk.mean() + (risk - risk.mean()) / 4).otherwise(risk)
    log = replace_columns(DEFAULT_AGENCY.build_dataset(), model_probability=compressed)
    assert [(signal.monitor, signal.part) for signal in replay_monitors(log, log.now)] == [
        ("score_drift", "spread")
    ]


@pytest.mark.parametrize(
    "missing_columns",
    [["decided_at"], ["counselor", "office", "seconds", "outcome", "model_probability"]],
)
def test_a_log_is_judged_on_whatever_columns_it_has(missing_columns):
    log = HALVED.build_dataset()
    log = replace_columns(
        log, **{name: pl.lit(None, log.rows[name].dtype) for name in missing_columns}
    )
    assert len(filter_override_signals(replay_monitors(log, log.now))) == (
        0 if "decided_at" in missing_columns else 1
    )


def test_a_declared_limit_alerts_in_the_office_that_passes_it():
    floor = {"name": "floor", "figure": "overrides.denial_override_rate", "min": 0.1}
    agency = replace(DEFAULT_AGENCY, overrides=make_step_change(0.1), only_office=1)
    signals = agency.replay_signals(monitors=[floor | {"by": "office"}, floor | {"name": "all"}])
    (signal,) = [signal for signal in signals if signal.limit]
    assert (signal.monitor, signal.group, signal.expected) == ("floor", "o1", 0.1)
    assert "below the limit of 10%" in signal.summary


def test_a_limit_on_the_median_time_needs_no_earlier_weeks():
    slow = {"name": "slow", "figure": "median_seconds", "max": 30}
    (signal,) = replace(DEFAULT_AGENCY, weeks=3).replay_signals(
        monitors=[slow, slow | {"name": "b", "max": 300}]
    )
    assert signal.monitor == "slow"
    assert 60 < signal.observed < 130


def test_a_declared_monitor_replaces_the_default_of_its_name():
    lenient = {"name": OVERRIDE_MONITOR, "figure": OVERRIDE_MONITOR, "min": 0.01}
    assert filter_override_signals(HALVED.replay_signals(monitors=[lenient])) == []


@pytest.mark.parametrize("figure", FIGURE_RANGES)
def test_every_figure_can_be_declared_with_and_without_limits(figure):
    low, high = FIGURE_RANGES[figure]
    changes = {"name": "changes", "figure": figure, "by": "sex"}
    limits = changes | {"name": "limits", "min": low, "max": high}
    assert replace(DEFAULT_AGENCY, weeks=8).replay_signals(monitors=[changes, limits]) == []


def test_no_chart_point_discloses_a_small_group():
    log = replace(DEFAULT_AGENCY, weekly=40, overrides=make_linear_change(0.2)).build_dataset()
    rare = pl.when(pl.col("position") % 20 == 0).then(pl.lit("female")).otherwise(pl.lit("male"))
    (name,) = [name for name in log.rows.columns if name.endswith("sex")]
    log = replace_columns(log, **{name: rare})
    (series,) = FIGURES["grant_rate"].build_series(MonitoredRows.from_dataset(log, log.now))
    groups = split_series(series, "sex")
    for group in groups.values():
        assert len(aggregate_points(group)) > 3
        for point in aggregate_points(group):
            for weeks in (other_group.week for other_group in groups.values()):
                assert (
                    np.count_nonzero((weeks >= point.first_week) & (weeks <= point.last_week)) >= 10
                )


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('figure = "overide_rate"', "Did you mean 'override_rate'"),
        ('figure = "grant_rate"\nmin = 20', "Write 20% as 0.2"),
        ('figure = "grant_rate"\nmin = 0.5\nmax = 0.4', "min must be below max"),
        ('figure = "grant_rate"\nby = "team"', "not by 'team'"),
        ('figure = "grant_gap"', "needs the program to have groups"),
    ],
)
def test_invalid_monitor_is_refused(entry, message):
    start = 'name = "a"\nlevels = ["l", "h"]\ngrants = ["l"]\noutcome = { observed = "always" }\n'
    with pytest.raises(InvalidProgram, match=message):
        parse_program(f'{start}[[monitors]]\nname = "m"\n{entry}')
