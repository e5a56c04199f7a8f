"""Time exact factors for one row: finalsay's tables against XGBoost's own pred_contribs.

    python tests/benchmarks/factors.py [DEPTH ...]

Both run in turn on one thread, on the same simulated model, with a different row for each call.
XGBoost gets a prebuilt DMatrix; finalsay's time includes encoding and choosing six factors.
The same rows are then scored with null inputs, which the training data never had.
"""

import json
import statistics
import sys
import time

import numpy as np
import xgboost

from finalsay.scoring.families.xgboost.artifact import build_artifact
from finalsay.scoring.layout import Layout, ModelColumn, ModelInput
from finalsay.scoring.loading import create_scorer

NUMBER_COUNT, BOOLEAN_COUNT, TREE_COUNT = 25, 70, 300
CASE_COUNT, ROUND_COUNT = 200, 7


def generate_training_data(row_count=20_000):
    rng = np.random.default_rng(0)
    table = np.hstack(
        [rng.normal(size=(row_count, NUMBER_COUNT)), rng.random((row_count, BOOLEAN_COUNT)) < 0.3]
    )
    margin = table @ rng.normal(scale=0.25, size=table.shape[1]) + table[:, 0] * table[:, 1]
    return table.astype(np.float32), rng.logistic(size=row_count) < margin - margin.mean()


def measure_microseconds(function, arguments):
    """Return the mean CPU microseconds of calling `function` with each of `arguments`."""
    start = time.process_time()
    for argument in arguments:
        function(argument)
    return (time.process_time() - start) / len(arguments) * 1e6


def compare_with_xgboost(depth):
    """Print both timings and the largest difference in contributions, for trees of `depth`."""
    table, outcome = generate_training_data()
    settings = {"objective": "binary:logistic", "max_depth": depth, "eta": 0.05, "nthread": 1}
    booster = xgboost.train(settings, xgboost.DMatrix(table, outcome), TREE_COUNT)
    names = [f"f{index}" for index in range(table.shape[1])]
    layout = Layout(
        inputs=[ModelInput(feature=name, type="number", seen_missing=False) for name in names],
        columns=[ModelColumn(name=name, feature=name) for name in names],
    )
    artifact = build_artifact(json.loads(booster.save_raw("json")))
    model = create_scorer(artifact, layout)
    load_ms = measure_microseconds(lambda _: create_scorer(artifact, layout), range(3)) / 1000

    cases = [dict(zip(names, row, strict=True)) for row in table[:CASE_COUNT].tolist()]
    matrices = [xgboost.DMatrix(row[None], nthread=1) for row in table[:CASE_COUNT]]
    rng = np.random.default_rng(1)
    one_null_cases, half_null_cases = (
        [case | dict.fromkeys(rng.choice(names, count, replace=False)) for case in cases]
        for count in (1, len(names) // 2)
    )
    rounds = [
        (
            measure_microseconds(lambda case: model.score(case).select_top_factors(3, 3), cases),
            measure_microseconds(
                lambda matrix: booster.predict(matrix, pred_contribs=True), matrices
            ),
            measure_microseconds(
                lambda case: model.score(case).select_top_factors(3, 3), one_null_cases
            ),
            measure_microseconds(
                lambda case: model.score(case).select_top_factors(3, 3), half_null_cases
            ),
        )
        for _ in range(ROUND_COUNT)
    ]
    tables_us, xgboost_us, one_null_us, half_null_us = map(
        statistics.median, zip(*rounds, strict=True)
    )
    expected = booster.predict(xgboost.DMatrix(table[:CASE_COUNT]), pred_contribs=True)[:, :-1]
    max_error = np.abs([model.score(case).contributions for case in cases] - expected).max()
    print(
        f"depth {depth}: {tables_us:.0f} µs against {xgboost_us:.0f} µs, "
        f"{xgboost_us / tables_us:.1f} times as fast; largest difference {max_error:.1e}; loads in "
        f"{load_ms:.0f} ms; explainer: {model.explainer}; one input blank {one_null_us:.0f} µs, "
        f"half of them {half_null_us:.0f} µs"
    )


if __name__ == "__main__":
    print(
        f"XGBoost {xgboost.__version__}, {NUMBER_COUNT + BOOLEAN_COUNT} features, {TREE_COUNT} "
        "trees"
    )
    for depth in map(int, sys.argv[1:] or (4, 6)):
        compare_with_xgboost(depth)
