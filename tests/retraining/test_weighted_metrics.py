"""Simulated coverage of the confidence intervals in a model comparison."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from finalsay.retraining.evaluation_set import EvaluationSet, build_evaluation_set
from finalsay.retraining.weighted_metrics import WeightedMetrics


def draw_population(rng, size):
    shared_signal, extra_signal = rng.normal(size=(2, size))
    adverse = rng.random(size) < expit(shared_signal + 0.7 * extra_signal - 1)
    return expit(shared_signal - 1), expit(0.8 * shared_signal + 0.7 * extra_signal - 1), adverse


def draw_cases(rng, basis, size):
    active_scores, candidate_scores, adverse = draw_population(rng, size)
    grant = active_scores < 0.27
    rate = 0.03 if basis == "lottery" else 0.0
    label_probability = {
        "lottery": rate,
        "overrides": 0.25 * (1 - active_scores),
        "all_outcomes": 1,
    }[basis]
    is_observed = grant | (rng.random(size) < label_probability)
    return pl.DataFrame(
        {
            "model_probability": active_scores,
            "new": candidate_scores,
            "model_grant": grant,
            "hidden": ~is_observed,
            "y": adverse,
        }
    ).with_columns(
        outcome=pl.when(~pl.col("hidden")).then("y"),
        model_level=(~grant).astype(int),
        observed=pl.lit("granted"),
        imported=False,
        exploration_rate=rate,
        denial_observation_rate=np.where(grant, 0, rate),
        label_probability=np.where(grant, 1, rate or 1),
    )


def test_the_outcomes_needed_give_80_percent_power():
    def draw_metrics(rng, size):
        outcome = rng.random(size) < 0.4
        signal = outcome + rng.normal(size=size)
        cases = pl.DataFrame({"outcome": outcome}).with_columns(weight=1.0)
        metrics = WeightedMetrics(EvaluationSet("all_outcomes", cases, 0))
        noisy_signal = signal + 0.3 * rng.normal(size=size)
        return metrics, metrics.estimate_auc_difference(signal, noisy_signal)

    rng = np.random.default_rng(0)
    truth = draw_metrics(rng, 100_000)[1].value
    metrics, difference = draw_metrics(rng, 200)
    undecided = difference.model_copy(update={"value": truth, "significant": False})
    size = 200 + metrics.estimate_outcomes_needed(undecided)
    power = np.mean([draw_metrics(rng, size)[1].is_above(0) for _ in range(100)])
    assert 0.65 < power < 0.92


@pytest.mark.parametrize(
    ("basis", "size"), [("all_outcomes", 400), ("lottery", 2500), ("overrides", 1500)]
)
def test_intervals_cover_the_population_auc_and_difference(basis, size):
    rng = np.random.default_rng(0)
    active_scores, candidate_scores, adverse = draw_population(rng, 400_000)
    true_auc = roc_auc_score(adverse, active_scores)
    true_difference = roc_auc_score(adverse, candidate_scores) - true_auc
    covered, errors = [], []
    for _ in range(400):
        evaluation_set = build_evaluation_set(draw_cases(rng, basis, size))
        if evaluation_set.basis == basis:
            candidate_scores, active_scores = (
                evaluation_set.labelled[name].to_numpy() for name in ("new", "model_probability")
            )
            auc, difference = (
                WeightedMetrics(evaluation_set).estimate_auc(active_scores),
                WeightedMetrics(evaluation_set).estimate_auc_difference(
                    candidate_scores, active_scores
                ),
            )
            covered.append(
                (auc.low < true_auc < auc.high, difference.low < true_difference < difference.high)
            )
            errors.append((auc.value - true_auc, difference.value - true_difference))
    print(basis, len(covered), np.mean(covered, axis=0), np.mean(errors, axis=0))
    assert len(covered) > 390
    assert min(np.mean(covered, axis=0)) >= 0.93
    assert np.abs(np.mean(errors, axis=0)).max() < 0.01
