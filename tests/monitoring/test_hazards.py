"""The monitors under seasons, automatic decisions and scores that stop predicting."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from finalsay.monitoring.monitors import replay_monitors
from tests.monitoring.simulated_logs import CHANGE_WEEK, START, Agency, make_step_change
from tests.support.datasets import make_dataset

YEAR_TWO = START + timedelta(weeks=52)


def apply_wave(week):
    return np.exp(0.6 * np.sin(2 * np.pi * week / 52))


def apply_summer_dip(week):
    return np.where((week % 52 >= 26) & (week % 52 < 36), 0.45, 1.0)


SEASONAL_AGENCY = Agency(weeks=104, risks=apply_wave, overrides=apply_summer_dip)


def list_year_two_signals(agency, seed):
    return [
        signal
        for signal in agency.replay_signals(seed)
        if signal.raised_at > YEAR_TWO + timedelta(weeks=1)
    ]


def replay_with_shuffled_outcomes(seed):
    """Replay a year whose scores stop predicting at `CHANGE_WEEK`, with the same mean outcome."""
    agency = Agency()
    columns = agency.simulate_columns(seed)
    is_late = (columns["decided_at"] >= START + timedelta(weeks=CHANGE_WEEK)).to_numpy()
    indices = np.flatnonzero(is_late & ~columns["model_level"])
    columns["outcome"][indices] = np.random.default_rng(seed).permutation(
        columns["outcome"][indices]
    )
    program = agency.build_program(observed="granted")
    return replay_monitors(make_dataset(program, now=agency.end, **columns), agency.end)


@pytest.mark.parametrize("seed", range(3))
def test_season_raises_no_alert_in_its_second_year(seed):
    assert list_year_two_signals(SEASONAL_AGENCY, seed) == []


def test_real_change_is_found_in_a_seasonal_program():
    fall = make_step_change(0.5, start_week=65)
    agency = replace(SEASONAL_AGENCY, overrides=lambda week: apply_summer_dip(week) * fall(week))
    assert "denial_override_rate" in {signal.monitor for signal in list_year_two_signals(agency, 0)}


@pytest.mark.parametrize("seed", range(2))
def test_scores_that_stop_predicting_raise_an_alert(seed):
    (signal,) = replay_with_shuffled_outcomes(seed)
    assert signal.title == "The model's scores predict outcomes less well"
    assert "retrain" in signal.summary


def test_new_automatic_account_is_no_change_in_counselors():
    agency = Agency()
    columns = agency.simulate_columns(0)
    is_late = (columns["decided_at"] >= START + timedelta(weeks=CHANGE_WEEK)).to_numpy()
    is_automatic = is_late & (np.arange(len(is_late)) % 3 > 0)
    columns |= {
        "automatic": is_automatic,
        "final_level": np.where(is_automatic, columns["model_level"], columns["final_level"]),
        "seconds": np.where(is_automatic, 0.1, columns["seconds"]),
    }
    dataset = make_dataset(agency.build_program(), now=agency.end, **columns)
    monitors = {signal.monitor for signal in replay_monitors(dataset, agency.end)}
    assert monitors.isdisjoint({"denial_override_rate", "median_seconds"})
