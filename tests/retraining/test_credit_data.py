"""Retraining on the credit data through the service, with the outcomes of denials withheld."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from finalsay.app.service import open_service
from finalsay.audits.catalog import AUDITS, run_audit
from finalsay.program import read_program
from finalsay.program.spec import Policy
from finalsay.registry.models import register_model
from finalsay.registry.programs import apply_program
from finalsay.retraining.candidates import retrain_model
from finalsay.scoring.loading import create_scorer
from finalsay.scoring.training.train import train_model
from finalsay.settings import Settings
from finalsay.tabular.labelled import LabelledTable, read_labelled
from tests.support.casework import decide_cases
from tests.support.prerequisites import get_shared_path

INITIAL_ROW_COUNT = 6000


def run_scenario(home, seed, case_count, exploration_rate):
    program = read_program(get_shared_path("data/credit.toml"))
    program = program.model_copy(update={"policy": Policy(exploration_rate=exploration_rate)})
    data = read_labelled(get_shared_path("data/credit.csv"), program)
    order = np.random.default_rng(seed).permutation(len(data.outcome))
    first, later = (
        order[:INITIAL_ROW_COUNT],
        order[INITIAL_ROW_COUNT : INITIAL_ROW_COUNT + case_count],
    )
    original = LabelledTable(data.features[first], data.groups[first], data.outcome[first], [])
    features, truth = data.features[later], data.outcome[later]
    with open_service(Settings(home=home), create=True) as service:
        apply_program(service.registry, program, actor="test")
        model = train_model(program, original.features, original.outcome, original.groups)
        register_model(service.registry, "credit", model, actor="test")
        decided = decide_cases(service, "credit", features, truth, seed=seed)
        query = AUDITS["performance"].parse_query({})
        audited = run_audit("performance", service.datasets.read("credit"), query).overall.model.auc
        candidate = retrain_model(service.registry, service.datasets, "credit", original)
    scores = np.array([assessment.advice.probability for assessment in decided])
    granted = np.array([assessment.advice.grant for assessment in decided])
    held_out = slice(case_count - candidate.card.comparison.cases, None)
    candidate_scores = create_scorer(candidate.artifact, candidate.layout).predict(
        features[held_out]
    )
    return {
        "true": roc_auc_score(truth, scores),
        "grants_alone": roc_auc_score(truth[granted], scores[granted]),
        "audited": audited,
        "comparison": candidate.card.comparison,
        "true_difference": roc_auc_score(truth[held_out], candidate_scores)
        - roc_auc_score(truth[held_out], scores[held_out]),
    }


def test_a_3_percent_lottery_recovers_the_auc_that_grants_alone_miss(tmp_path):
    result = run_scenario(tmp_path, seed=1, case_count=10_000, exploration_rate=0.03)
    assert result["audited"].low < result["true"] < result["audited"].high
    assert result["true"] - result["grants_alone"] > 0.1
    difference = result["comparison"].difference
    assert result["comparison"].basis == "lottery"
    assert difference.low < result["true_difference"] < difference.high


def test_no_comparison_is_made_without_labelled_denials(tmp_path):
    result = run_scenario(tmp_path, seed=0, case_count=1500, exploration_rate=0)
    assert result["comparison"].summary.startswith("No honest comparison exists")
    assert result["comparison"].needs_force and result["audited"].value is None


@pytest.mark.long
def test_the_estimate_is_within_003_of_the_truth_on_average(tmp_path):
    runs = [
        run_scenario(tmp_path / str(seed), seed, case_count=24_000, exploration_rate=0.03)
        for seed in range(6)
    ]
    error = np.mean([abs(result["audited"].value - result["true"]) for result in runs])
    naive_error = np.mean([result["true"] - result["grants_alone"] for result in runs])
    print(f"lottery {error:.4f}, grants alone {naive_error:.4f}")
    assert error < 0.03 and 0.1 < naive_error < 0.22
