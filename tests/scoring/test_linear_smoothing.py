"""`train` beside scikit-learn's logistic regression."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from finalsay.scoring.training.targets import Targets
from tests.retraining.feedback_loop import load_dataset, predict_all_rows, train_on_rows
from tests.support.families import build_pipeline


def compute_auc_advantage(name, seed):
    """Return the AUC of `train` less that of logistic regression, both fitted to 3,000 rows."""
    program, table = load_dataset(name)
    order = np.random.default_rng(seed).permutation(len(table.outcome))
    training_rows, test_rows = order[:3000], order[3000:]
    categories = [key for key, feature in program.inputs.items() if feature.type == "category"]
    numbers = [key for key in program.inputs if key not in categories]
    features = table.features.with_columns(pl.col(numbers).cast(pl.Float64))
    baseline = build_pipeline(LogisticRegression(max_iter=1000), numbers, categories)
    baseline.fit(features[training_rows], table.outcome[training_rows])
    scores = predict_all_rows(name, train_on_rows(name, training_rows, table.outcome))
    outcome = table.outcome[test_rows]
    return roc_auc_score(outcome, scores[test_rows]) - roc_auc_score(
        outcome, baseline.predict_proba(features[test_rows])[:, 1]
    )


@pytest.mark.parametrize("name", ["parole", "admission", "credit"])
@pytest.mark.parametrize("seed_count", [1, pytest.param(5, marks=pytest.mark.long)])
def test_logistic_regression_does_not_beat_train_on_3000_rows(name, seed_count):
    advantages = [compute_auc_advantage(name, seed) for seed in range(1, seed_count + 1)]
    print(name, np.round(advantages, 4), f"mean {np.mean(advantages):+.4f}")
    assert np.mean(advantages) > -0.002


def test_only_soft_labels_have_entropy():
    assert Targets.from_labels(np.array([True, False])).compute_entropy() == 0
    soft = Targets.from_labels(np.array([0.5, 1.0]), weights=np.array([3.0, 1.0]))
    assert soft.compute_entropy() == pytest.approx(0.75 * np.log(2))
