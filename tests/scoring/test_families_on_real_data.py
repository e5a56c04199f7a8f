"""Every family against its own library, on three public data sets."""

import numpy as np
import pandas as pd
import pytest

from finalsay.program import read_program
from finalsay.tabular.labelled import read_check_table
from tests.support.families import (
    ESTIMATORS,
    build_pipeline,
    host_estimator,
    measure_factor_error,
    measure_probability_error,
    move_to_thresholds,
)
from tests.support.prerequisites import get_shared_path

pytestmark = [
    pytest.mark.long,
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.usefixtures("read_in_process"),
]


@pytest.fixture(scope="module", params=["credit", "parole", "admission"])
def dataset(request):
    """A program, 4,000 of its rows with a twentieth of the cells blank, and their outcomes."""
    program = read_program(get_shared_path(f"data/{request.param}.toml"))
    table = read_check_table(get_shared_path(f"data/{request.param}.csv"), program)
    rng = np.random.default_rng(0)
    rows = rng.permutation(table.features.height)[:4000]
    frame = pd.DataFrame({name: table.features[name].to_numpy()[rows] for name in program.inputs})
    booleans = [name for name, feature in program.inputs.items() if feature.type == "boolean"]
    frame = frame.astype(dict.fromkeys(booleans, float)).mask(rng.random(frame.shape) < 0.05)
    return program, frame, table.outcome.to_numpy()[rows]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_scores_and_factors_match_outside_the_check_sample(name, dataset, tmp_path):
    program, frame, outcome = dataset
    types = {name: feature.type for name, feature in program.inputs.items()}
    numbers = [name for name in types if types[name] == "number"]
    categories = [name for name in types if types[name] == "category"]
    others = [name for name in types if name not in categories]
    training, sample, later = frame[:3000], frame[3000:3500], frame[3500:].copy()
    later.loc[later.index[::10], categories] = "never seen"
    fitted = build_pipeline(ESTIMATORS[name](20), others, categories).fit(training, outcome[:3000])
    scorer, _ = host_estimator(program, fitted, sample, tmp_path, training=training)

    rows = pd.concat([later, move_to_thresholds(scorer, later, numbers)])
    probability_error = measure_probability_error(scorer, rows, fitted.predict_proba(rows)[:, 1])
    factor_error = measure_factor_error(scorer, fitted, later[:40], training)
    print(f"{program.name}, {name}: scores {probability_error:.0e}, factors {factor_error:.0e}")
    assert probability_error < 1e-4 and factor_error < 1e-5
