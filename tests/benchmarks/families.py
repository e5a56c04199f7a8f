"""Time factors for one case in each family against its own library, on the credit data.

    python -m tests.benchmarks.families [NAME ...]

Both run in turn on one thread. The peer gets an encoded row; finalsay's time includes encoding and
choosing six factors.
"""

import statistics
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import pandas as pd
import shap
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from finalsay.errors import InvalidModel
from finalsay.program import read_program
from finalsay.scoring.loading import create_scorer
from tests.benchmarks.factors import measure_microseconds
from tests.support.families import build_lightgbm, host_estimator, list_cases
from tests.support.prerequisites import get_shared_path

TRAINING_ROW_COUNT = 24_000
ESTIMATORS = {
    "lightgbm": build_lightgbm(100),
    "boosting": HistGradientBoostingClassifier(early_stopping=False),
    "pruned": RandomForestClassifier(100, max_depth=8, random_state=0),
    "unpruned": RandomForestClassifier(100, random_state=0),
    "unpruned-500": RandomForestClassifier(500, random_state=0),
    "logistic": LogisticRegression(max_iter=20),
}


def build_peer(estimator, training):
    """Return the function with which the estimator's owner would explain one row."""
    if hasattr(estimator, "booster_"):
        return lambda row: estimator.booster_.predict(row, pred_contrib=True, num_threads=1)
    if isinstance(estimator, LogisticRegression):
        return shap.LinearExplainer(estimator, training.to_numpy()).shap_values
    explainer = shap.TreeExplainer(estimator)
    return lambda row: explainer.shap_values(row, check_additivity=False)


def compare_with_library(name, program, frame, outcome):
    training, held_out = frame[:TRAINING_ROW_COUNT], frame[TRAINING_ROW_COUNT:][:500]
    estimator = ESTIMATORS[name].fit(training, outcome[:TRAINING_ROW_COUNT])
    start = time.process_time()
    try:
        with tempfile.TemporaryDirectory() as directory:
            scorer, candidate = host_estimator(program, estimator, held_out, Path(directory))
    except InvalidModel as error:
        print(f"{name}: refused in {time.process_time() - start:.2f} s: {error}")
        return
    import_seconds = time.process_time() - start
    load_us = measure_microseconds(
        lambda _: create_scorer(candidate.artifact, candidate.layout), [0]
    )
    tracemalloc.start()
    scorer = create_scorer(candidate.artifact, candidate.layout)
    memory_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    sample = held_out[: 3 if scorer.explainer == "shap" else 60]
    cases, rows = list_cases(sample), sample.to_numpy(float)[:, None]
    peer = build_peer(estimator, training)
    rounds = [
        (
            measure_microseconds(lambda case: scorer.score(case).select_top_factors(3, 3), cases),
            measure_microseconds(peer, rows),
        )
        for _ in range(3)
    ]
    own_us, peer_us = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{name}: {own_us:.0f} µs against {peer_us:.0f} µs, {peer_us / own_us:.1f} times as fast; "
        f"{scorer.explainer}, depth {candidate.card.depth}; imports in {import_seconds:.1f} s, "
        f"loads in {load_us / 1e6:.2f} s, holds {memory_bytes / 2**20:.0f} MB"
    )


if __name__ == "__main__":
    credit = read_program(get_shared_path("data/credit.toml"))
    table = pd.read_csv(get_shared_path("data/credit.csv"))
    with threadpool_limits(1):
        for estimator_name in sys.argv[1:] or ESTIMATORS:
            compare_with_library(
                estimator_name, credit, table[list(credit.inputs)], table[credit.outcome.column]
            )
