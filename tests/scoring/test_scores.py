import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from finalsay.scoring.encoding import AVERAGED, Encoder
from finalsay.scoring.layout import Layout, ModelColumn, ModelInput
from finalsay.scoring.loading import create_scorer
from finalsay.scoring.scorer import Score
from tests.support.models import make_loans_program, simulate_loans

CASE = {"age": 40, "debt": 0, "owner": True, "region": "north"}


def test_feature_keys_in_reverse_order_give_the_same_score(model):
    assert model.score(dict(reversed(CASE.items()))) == model.score(CASE)


def test_a_case_scores_the_same_alone_and_in_a_frame(model):
    features = simulate_loans(200, seed=1)[0]
    single_scores = [model.score(row) for row in features.to_dicts()]
    shuffled_columns = features.select(reversed(features.columns))
    assert model.predict(shuffled_columns).tolist() == [
        score.probability for score in single_scores
    ]


def test_null_is_not_zero(model):
    assert model.score(CASE | {"debt": None}).probability > model.score(CASE).probability + 0.2


@pytest.mark.parametrize("age", [3.4e38, -3.4e38, 10**30, 5e-324])
def test_the_most_extreme_allowed_numbers_score_without_a_warning(model, age, recwarn):
    case = make_loans_program().check_features(CASE | {"age": age})
    nearest = CASE | {"age": 1000 if age > 1 else 0}
    assert model.score(case) == model.score(nearest)
    assert not recwarn


def test_a_special_code_has_a_column_of_its_own_and_a_rare_one_is_left_out():
    layout = Layout(
        inputs=[ModelInput(feature="late", type="number", special=[-7, -9])],
        columns=[
            ModelColumn(name="late", feature="late"),
            ModelColumn(name="never", feature="late", special=-7),
        ],
    )
    encoder, values = Encoder(layout, averaging=True), [3, -7, -9, None]
    expected = np.float32([[3, 0], [-1e30, 1], [AVERAGED] * 2, [np.nan] * 2])
    np.testing.assert_array_equal(
        [encoder.encode_case({"late": value})[0] for value in values], expected
    )
    np.testing.assert_array_equal(encoder.encode_frame(pl.DataFrame({"late": values})), expected)


def test_top_factors_are_the_strongest_of_each_sign_and_never_zero():
    score = Score(0.5, [], list("abcdef"), np.array([0.1, -0.3, 0.0, 0.7, -0.2, 0.4]))
    assert score.select_top_factors(2, 1) == [("d", 0.7), ("f", 0.4), ("b", -0.3)]
    assert score.select_top_factors(6, 0) == [("d", 0.7), ("f", 0.4), ("a", 0.1)]
    assert score.select_top_factors(0, 6) == [("b", -0.3), ("e", -0.2)]
    assert {type(value) for _, value in score.select_top_factors(3, 3)} == {float}


def test_a_scorer_is_thread_safe(model):
    rows = simulate_loans(2000, seed=2)[0].to_dicts()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(model.score, rows)) == list(map(model.score, rows))


def test_no_rows_give_no_probabilities(model):
    assert model.predict(simulate_loans(10)[0].clear()).shape == (0,)


def test_a_layout_round_trips_through_json(trained, model):
    stored = Layout.model_validate_json(trained.layout.model_dump_json())
    assert create_scorer(trained.artifact, stored).score(CASE) == model.score(CASE)


def test_a_layout_names_what_a_changed_program_lacks(trained):
    features = make_loans_program().to_stored_dict()["features"]
    assert (
        trained.layout.find_incompatibility(
            make_loans_program(features=features | {"x": features["age"]})
        )
        is None
    )
    retyped = make_loans_program(features=features | {"age": features["owner"]})
    assert "'age' to be a number" in trained.layout.find_incompatibility(retyped)
    del features["debt"]
    assert "'debt', which the program lacks" in trained.layout.find_incompatibility(
        make_loans_program(features=features)
    )


def test_serving_imports_neither_xgboost_nor_shap_nor_sklearn(trained):
    script = (
        "import sys; from finalsay.scoring.loading import Layout, create_scorer;"
        "create_scorer(sys.stdin.buffer.read(), Layout.model_validate_json(sys.argv[1]))"
        ".score({'age': 3, 'owner': 1});"
        "print({'xgboost', 'shap', 'sklearn', 'pandas'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, trained.layout.model_dump_json()]
    run = subprocess.run(command, input=trained.artifact, capture_output=True, check=True)
    assert run.stdout.strip() == b"set()"
