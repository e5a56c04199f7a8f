"""Simulated rounds of deciding and retraining on real tables, through the service.

`python -m tests.retraining.feedback_loop [SEED ...]` prints the figures of each run as JSON.
"""

import json
import logging
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from finalsay.app.service import open_service
from finalsay.errors import InvalidTable
from finalsay.program import read_program
from finalsay.program.spec import Policy
from finalsay.registry.guard import list_objections
from finalsay.registry.models import promote_model, register_model
from finalsay.registry.programs import apply_program
from finalsay.retraining.candidates import retrain_model
from finalsay.scoring.loading import create_scorer
from finalsay.scoring.training.train import train_model
from finalsay.settings import Settings
from finalsay.tabular.labelled import read_labelled
from finalsay.workers.retraining import compare_with_active_model
from tests.support.casework import decide_cases
from tests.support.prerequisites import get_shared_path

DATASETS = ("credit", "parole", "admission")
INITIAL_ROW_COUNT = 2000
POPULATION_ROW_COUNT = 8000
ROUND_COUNT = 3
SEEDS = range(1, 6)
OVERRIDE_RATE = 0.1
DRIFTING_FEATURES = {"credit": "AGE", "parole": "prior_arrest_episodes_felony", "admission": "ugpa"}


@dataclass(frozen=True)
class Situation:
    round_size: int = 1000
    exploration_rate: float = 0.0
    private_information: float | None = None
    """How far the true outcome shifts a counselor's signal, in SDs. None is no overrides."""
    has_drift: bool = False


SITUATIONS = {
    "no overrides": Situation(),
    "informed overrides": Situation(private_information=1.0),
    "noisy overrides": Situation(private_information=0.0),
    "lottery": Situation(exploration_rate=0.03),
    "drift": Situation(round_size=3000, exploration_rate=0.03, has_drift=True),
}


@cache
def load_dataset(name):
    program = read_program(get_shared_path(f"data/{name}.toml"))
    return program, read_labelled(get_shared_path(f"data/{name}.csv"), program)


def train_on_rows(name, rows, outcome):
    program, table = load_dataset(name)
    return train_model(program, table.features[rows], outcome[rows], pl.DataFrame())


def predict_all_rows(name, candidate):
    scorer = create_scorer(candidate.artifact, candidate.layout, table_budget=0)
    return scorer.predict(load_dataset(name)[1].features)


@cache
def train_first_model(name, seed):
    """Return the seed's order of the rows, its first model, and that model's scores."""
    outcome = load_dataset(name)[1].outcome
    order = np.random.default_rng(seed).permutation(len(outcome))
    model = train_on_rows(name, order[:INITIAL_ROW_COUNT], outcome)
    return order, model, predict_all_rows(name, model)


@cache
def predict_true_risk(name):
    """Return the scores of a model that is trained on the whole table."""
    outcome = load_dataset(name)[1].outcome
    return predict_all_rows(name, train_on_rows(name, np.arange(len(outcome)), outcome))


def plant_drift(name, rng):
    """Return simulated outcomes whose log-odds move by 1 for each SD of one feature's rank.

    The direction is against the table's own trend in that feature.
    """
    risk = predict_true_risk(name)
    ranks = (
        load_dataset(name)[1].features[DRIFTING_FEATURES[name]].rank().fill_null(strategy="mean")
    )
    shift = ((ranks - ranks.mean()) / ranks.std()).to_numpy()
    shift = shift * -np.sign(np.corrcoef(shift, risk)[0, 1])
    return rng.random(len(shift)) < expit(logit(risk) + shift)


def decide_round(service, name, rows, outcome, situation, rng):
    """Decide the cases `rows`, and return those that were granted."""
    signal = rng.normal(size=len(rows)) + (situation.private_information or 0) * outcome[rows]
    is_favoured = signal < np.quantile(signal, OVERRIDE_RATE)

    def choose_level(index, advice):
        overrides = situation.private_information is not None and is_favoured[index]
        return "low" if overrides else advice.level

    features = load_dataset(name)[1].features[rows]
    decided = decide_cases(
        service,
        name,
        features,
        outcome[rows],
        choose_level,
        f"{rows[0]}-",
        int(rng.integers(2**31)),
    )
    return rows[[assessment.decision.grant for assessment in decided]]


def is_passed_by_guard(service, name, candidate):
    version = register_model(service.registry, name, candidate, actor="test")
    comparison = compare_with_active_model(service, name, version)
    return not list_objections(service.registry.load_state(name), candidate.card, comparison)


def run_rounds(home, name, situation, seed):
    """Retrain and promote, by force if need be, after each round. Return figures on other rows."""
    program, table = load_dataset(name)
    order, first_model, first_scores = train_first_model(name, seed)
    rng, population = np.random.default_rng(seed), order[-POPULATION_ROW_COUNT:]
    outcome = plant_drift(name, rng) if situation.has_drift else table.outcome
    rounds = np.split(order[INITIAL_ROW_COUNT:][: ROUND_COUNT * situation.round_size], ROUND_COUNT)
    denials = population[first_scores[population] >= program.grant_threshold]

    def measure(scores):
        return {
            "auc": roc_auc_score(outcome[population], scores[population]),
            "denial_gap": np.mean(scores[denials] - outcome[denials]),
        }

    result, granted = {"first": measure(first_scores), "rounds": []}, []
    policy = Policy(exploration_rate=situation.exploration_rate)
    with open_service(Settings(home=home), create=True) as service:
        apply_program(service.registry, program.model_copy(update={"policy": policy}), actor="test")
        register_model(service.registry, name, first_model, actor="test", force_reason="Test.")
        for rows in rounds:
            granted.extend(decide_round(service, name, rows, outcome, situation, rng))
            if situation.has_drift and not result["rounds"]:
                rivals = {
                    "better": train_on_rows(name, order[:INITIAL_ROW_COUNT], outcome),
                    "worse": train_on_rows(
                        name, order[:INITIAL_ROW_COUNT], plant_noise(table, rng)
                    ),
                }
                for label, rival in rivals.items():
                    result[label] = measure(predict_all_rows(name, rival))
                    result[label]["passed"] = is_passed_by_guard(service, name, rival)
            candidate = retrain_model(service.registry, service.datasets, name)
            version = register_model(service.registry, name, candidate, actor="test")
            promote_model(service.registry, name, version, actor="test", force=True, reason="Test.")
            corrected = {"corrected": candidate.card.retraining.drift_corrected}
            result["rounds"].append(measure(predict_all_rows(name, candidate)) | corrected)
    references = {"labelled_only": np.array(granted)}
    if situation.has_drift:
        references["every_outcome"] = np.concatenate(rounds)
    for label, rows in references.items():
        try:
            result[label] = measure(predict_all_rows(name, train_on_rows(name, rows, outcome)))
        except InvalidTable:
            result[label] = None
    return result


def plant_noise(table, rng):
    """Return the table's outcomes with 60% of them shuffled."""
    is_shuffled = rng.random(len(table.outcome)) < 0.6
    return np.where(is_shuffled, rng.permutation(table.outcome), table.outcome)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for seed in map(int, sys.argv[1:] or SEEDS):
        for label in SITUATIONS:
            for name in DATASETS:
                with TemporaryDirectory() as directory:
                    figures = run_rounds(Path(directory), name, SITUATIONS[label], seed)
                run = {"data": name, "situation": label, "seed": seed}
                print(json.dumps(run | figures), flush=True)
