"""The guide's figures, on simulated cases whose true rates are known."""

import numpy as np
import pytest

from finalsay.model_guide.features import list_counselor_features
from finalsay.model_guide.outcome_rates import iter_score_bands, select_model_cases
from tests.support.datasets import make_dataset, make_program


def simulate_cases(observed, lottery_rate=0.0):
    """Counselors grant denials that they know to be safe, and those with the irrelevant `myth`."""
    rng, count = np.random.default_rng(0), 40_000
    risk = rng.uniform(0.2, 0.8, count)
    myth, signal, noise = rng.random((3, count)) < 0.5
    outcome = rng.random(count) < risk + 0.2 * (signal - 0.5)
    advice = risk >= 0.5
    denied = advice & (rng.random(count) > 0.3 * myth + 0.3 * ~signal + 0.3 * ~outcome)
    features = {"myth": myth, "signal": signal, "noise": noise}
    dataset = make_dataset(
        make_program(observed, features={name: {"type": "boolean"} for name in features}),
        features=features,
        model="m",
        model_probability=risk,
        model_level=advice.astype(int),
        final_level=denied.astype(int),
        outcome=outcome,
        lottery_rate=denied * lottery_rate,
        lottery_won=denied & (rng.random(count) < lottery_rate),
    )
    return select_model_cases(dataset, "m")


@pytest.mark.parametrize(("observed", "lottery_rate"), [("always", 0), ("granted", 0.3)])
def test_rates_match_the_true_risk(observed, lottery_rate):
    bands = list(iter_score_bands(simulate_cases(observed, lottery_rate)))
    assert [band.observed for band in bands] == pytest.approx([25, 35, 45, 55, 65, 75], abs=3)


def test_no_outcome_is_reported_if_only_grants_have_one():
    rows = simulate_cases("granted")
    assert not list(iter_score_bands(rows))
    assert {feature.outcomes for feature in list_counselor_features(rows)} == {None}


def test_counselor_features_are_compared_with_outcomes_at_equal_score():
    features = list_counselor_features(simulate_cases("always"))
    assert {feature.feature: (feature.counselors, feature.outcomes) for feature in features} == {
        "myth": ("lower", "similar"),
        "signal": ("higher", "higher"),
    }
