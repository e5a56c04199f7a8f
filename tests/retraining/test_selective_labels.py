"""Retraining on simulated cases whose true risk is known."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from finalsay.registry.models import promote_model, register_model
from finalsay.retraining.candidates import retrain_model
from finalsay.scoring.loading import create_scorer
from finalsay.scoring.training.selective_labels import fit_offset
from finalsay.scoring.training.targets import Targets
from finalsay.scoring.training.train import train_on_targets
from finalsay.tabular.labelled import LabelledTable
from tests.retraining import feedback_loop
from tests.support.casework import decide_cases
from tests.support.families import ESTIMATORS, build_pipeline, host_estimator
from tests.support.toy import NOISE, make_toy_program, make_toy_table


def test_the_offset_equals_a_logistic_regressions_intercept_and_is_always_finite():
    rng = np.random.default_rng(0)
    margins = rng.normal(size=2000)
    outcome = (rng.random(2000) < expit(margins - 1)).astype(float)
    reference = sm.GLM(outcome, np.ones(2000), sm.families.Binomial(), offset=margins).fit()
    assert fit_offset(outcome, margins) == pytest.approx(reference.params[0], abs=0.002)
    assert -5 < fit_offset(np.zeros(5), np.zeros(5)) < 0


@pytest.mark.parametrize(
    ("observed", "has_table"),
    [("granted", False), ("granted", True), ("denied", False), ("always", False)],
)
def test_informed_overrides_do_not_bias_the_retrained_model(site, observed, has_table):
    table, outcome = make_toy_table(900, seed=1)
    knows_outcome = np.random.default_rng(0).random(900) < 0.4

    def choose_level(index, advice):
        """Move a case to the side that reveals its outcome, if that outcome calls for it."""
        if knows_outcome[index] and outcome[index] == (observed == "denied"):
            return "high" if outcome[index] else "low"
        return advice.level

    service = site.install(
        thresholds=[0.5, 0.75], outcome={"observed": observed}, policy={"overrides": "any"}
    ).service
    decide_cases(service, "toy", table, outcome, choose_level)
    features, labels = make_toy_table()
    original = LabelledTable(features, features.select("region"), labels, []) if has_table else None
    candidate = retrain_model(service.registry, service.datasets, "toy", original)

    population, truth = make_toy_table(8000, seed=2)
    first = service.registry.get_scorer("toy", "1").predict(population)
    scores = create_scorer(candidate.artifact, candidate.layout).predict(population)
    assert roc_auc_score(truth, scores) > roc_auc_score(truth, first) - 0.005
    is_hidden = (first >= 0.5) == (observed != "denied")
    assert abs(np.mean((scores - truth)[is_hidden])) < 0.03
    offset = candidate.card.retraining.override_offset
    assert offset is None if observed == "always" else (offset > 1) == (observed == "denied")


@pytest.mark.parametrize("family", ["lightgbm", "random forest", "logistic"])
def test_retraining_from_an_active_model_of_another_family_keeps_its_accuracy(
    site, tmp_path, family
):
    service = site.install(outcome={"observed": "granted"}).service
    features, labels = make_toy_table()
    pipeline = build_pipeline(ESTIMATORS[family](), ["risk", *NOISE], ["region"])
    pipeline.fit(features := features.drop("employed"), labels)
    program = service.registry.load_state("toy").program
    options = {"training": features} if family == "logistic" else {}
    active, uploaded = host_estimator(program, pipeline, features[:300], tmp_path, **options)
    version = register_model(service.registry, "toy", uploaded, actor="test")
    promote_model(service.registry, "toy", version, actor="test", force=True, reason="Test.")
    decide_cases(service, "toy", *make_toy_table(900, seed=1))
    candidate = retrain_model(service.registry, service.datasets, "toy")

    population, truth = make_toy_table(8000, seed=2)
    first = active.predict(population)
    scores = create_scorer(candidate.artifact, candidate.layout).predict(population)
    assert candidate.card.comparison.against == version
    assert candidate.card.retraining.prior_weight == 3
    assert roc_auc_score(truth, scores) > roc_auc_score(truth, first) - 0.005
    assert abs(np.mean((scores - truth)[first >= program.grant_threshold])) < 0.03


def test_retraining_keeps_an_interaction_that_only_imputed_labels_show():
    features = make_toy_table(1000)[0]
    margins = features.select(pl.col("risk") + 0.2 * pl.col("x0").sign() * pl.col("x1").sign())
    labels = expit(margins.to_series().to_numpy())
    candidate = train_on_targets(make_toy_program(), features, Targets.from_labels(labels))
    scores = create_scorer(candidate.artifact, candidate.layout).predict(features)
    assert np.mean(np.abs(scores - labels)) < 0.02


@pytest.mark.long
@pytest.mark.parametrize("name", feedback_loop.DATASETS)
def test_three_rounds_of_informed_overrides_keep_the_risk_of_denials(tmp_path, name):
    situation = feedback_loop.SITUATIONS["informed overrides"]
    result = feedback_loop.run_rounds(tmp_path, name, situation, seed=0)
    assert abs(result["rounds"][-1]["denial_gap"]) < 0.03
    assert result["rounds"][-1]["auc"] > result["labelled_only"]["auc"] + 0.02
