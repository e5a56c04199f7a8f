"""Person and weight columns, from `init` to the card, on simulated tables."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

from finalsay.errors import InvalidTable
from finalsay.program import read_program
from finalsay.scoring.metrics import SamplingDesign, compute_metrics
from finalsay.tabular.labelled import read_labelled
from tests.support.toy import make_toy_program


def draft_and_train(site, tmp_path, table, *, keep_section):
    data, program = tmp_path / "sample.csv", tmp_path / "sample.toml"
    table.write_csv(data)
    options = ("--outcome", "bad", "--grants", "low", "--observed", "always", "--out", program)
    site.invoke("init", data, *options)
    training = read_program(program).training
    if not keep_section:
        program.write_text(program.read_text().partition("[training]")[0])
    site.invoke("apply", program)
    result = site.invoke("train", "sample", data, "--json")
    assert ("under [training]" in result.stderr) != keep_section
    return training, json.loads(result.stdout)["card"]


@pytest.mark.parametrize("keep_section", [True, False])
def test_repeated_persons_do_not_make_noise_look_predictive(site, tmp_path, keep_section):
    rng = np.random.default_rng(0)
    persons = pl.DataFrame(
        {"customerId": rng.permutation(400), "a": rng.random(400), "b": rng.random(400)}
    ).with_columns(bad=rng.random(400) < 0.4)
    table = pl.concat([persons] * 5).sample(fraction=1, shuffle=True, seed=0)
    training, card = draft_and_train(site, tmp_path, table, keep_section=keep_section)
    assert training.person_column == "customerId" and card["features"] == ["a", "b"]
    low, high = card["overall"]["auc_interval"]
    assert low < 0.5 < high and card["overall"]["effective_rows"] == 80


def test_weights_undo_the_undersampling_of_good_outcomes(site, tmp_path):
    rng = np.random.default_rng(0)
    debt = rng.random(8000)
    population = pl.DataFrame({"debt": debt, "bad": rng.random(8000) < 0.2 * debt})
    table = population.filter(pl.col("bad") | (rng.random(8000) < 0.2)).with_columns(
        sampling_weight=pl.when("bad").then(1).otherwise(5)
    )
    training, card = draft_and_train(site, tmp_path, table, keep_section=True)
    assert training.weight_column == "sampling_weight" and card["calibration"]["passed"]
    assert site.service.registry.load_state("sample").program.grant_threshold < 0.15
    scores = site.service.registry.get_scorer("sample", "1").predict(population)
    for rate in (scores.mean(), card["overall"]["outcome_rate"]):
        assert rate == pytest.approx(0.1, abs=0.01)


def test_weighted_figures_equal_scikit_learns():
    rng = np.random.default_rng(0)
    scores, weights = rng.random(500), rng.exponential(size=500)
    outcome = rng.random(500) < scores
    figures = compute_metrics(make_toy_program(), outcome, scores, SamplingDesign(weights))
    assert figures.auc == pytest.approx(roc_auc_score(outcome, scores, sample_weight=weights))
    assert figures.brier == pytest.approx(brier_score_loss(outcome, scores, sample_weight=weights))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,outcome,w\n1,0,2\n1,1,-1\n", "'w'"),
        ("x,outcome,w\n1,0,2\n1,1,\n", "'w'"),
        ("x,outcome\n1,0\n", r"\[training\]"),
    ],
)
def test_a_negative_blank_or_absent_weight_is_refused(tmp_path, text, message):
    program = make_toy_program(
        groups=[], features={"x": {"type": "number"}}, training={"weight_column": "w"}
    )
    (path := tmp_path / "table.csv").write_text(text)
    with pytest.raises(InvalidTable, match=message):
        read_labelled(path, program)
