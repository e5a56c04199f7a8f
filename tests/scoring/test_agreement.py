"""Verification against check rows, the map keys that fix a mismatch, and its diagnosis."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from scipy import sparse
from scipy.special import expit, logit

from finalsay.errors import InvalidInput, InvalidModel
from finalsay.scoring.loading import load_scorer
from finalsay.scoring.upload.column_map import parse_uploaded_column_map
from finalsay.scoring.upload.import_model import CheckRows, import_model
from tests.support.manual import read_code_blocks
from tests.support.models import (
    make_loans_program,
    serialize_booster,
    serialize_candidate,
    simulate_loans,
    to_dmatrix,
    to_pandas_frame,
    train_booster,
)

pytestmark = pytest.mark.usefixtures("read_in_process")

PROGRAM = make_loans_program()
FEATURES, OUTCOME, _ = simulate_loans()
FRAME = to_pandas_frame(FEATURES)
NUMBERS = FRAME[["age", "debt"]]
SETTINGS = {"objective": "binary:logistic", "max_depth": 3, "nthread": 1}


def build_upload(table=NUMBERS, postprocess=lambda scores: scores, rows=FEATURES, **options):
    """Return a model file and its check rows. `postprocess` transforms the model's output."""
    matrix = xgboost.DMatrix(table, OUTCOME, feature_names=["age", "debt"], **options)
    booster = xgboost.train(SETTINGS, matrix, 15)
    return serialize_booster(booster), CheckRows(
        rows, postprocess(booster.predict(matrix).astype(float))
    )


MAP_SCENARIOS = {
    "scaled": (
        lambda: build_upload(NUMBERS.assign(age=(NUMBERS.age - 43.7) / 15.1)),
        "values of age .* scaled",
        "[features.age]\nscale = { mean = 43.7, sd = 15.1 }",
    ),
    "filled": (
        lambda: build_upload(NUMBERS.fillna(-1)),
        "blank in debt differ",
        "[features.debt]\nfill = -1",
    ),
    "coded": (
        lambda: build_upload(NUMBERS.fillna(-999), rows=FEATURES.fill_null(-999), missing=-999),
        "`missing_code = -999`",
        "missing_code = -999",
    ),
    "sparse": (lambda: build_upload(sparse.csr_matrix(NUMBERS)), "sparse matrix", "sparse = true"),
    "sigmoid": (
        lambda: build_upload(postprocess=lambda scores: expit(5 * scores - 2)),
        "probably calibrated",
        '[calibration]\nmethod = "sigmoid"\nslope = 5\nintercept = -2',
    ),
    "sigmoid of log-odds": (
        lambda: build_upload(postprocess=lambda scores: expit(0.7 * logit(scores))),
        "probably calibrated",
        '[calibration]\nmethod = "sigmoid"\nslope = 0.7\nof = "log_odds"',
    ),
    "isotonic": (
        lambda: build_upload(
            postprocess=lambda scores: np.interp(scores, [0.2, 0.4, 0.6], [0.1, 0.1, 0.9])
        ),
        "probably calibrated",
        '[calibration]\nmethod = "isotonic"\nx = [0.2, 0.4, 0.6]\ny = [0.1, 0.1, 0.9]',
    ),
}


@pytest.mark.parametrize("name", MAP_SCENARIOS)
def test_a_failed_check_names_its_cause_and_the_map_can_state_it(name):
    build, cause, map_text = MAP_SCENARIOS[name]
    file, check = build()
    with pytest.raises(InvalidModel, match=cause):
        import_model(PROGRAM, file, check=check)
    candidate = import_model(
        PROGRAM, file, check=check, mapping=parse_uploaded_column_map(map_text.encode())
    )
    actual = load_scorer(*serialize_candidate(candidate)).predict(check.features)
    np.testing.assert_allclose(actual, check.probabilities, atol=1e-5)


@pytest.mark.parametrize(
    ("postprocess", "cause"),
    [
        (lambda scores: 1 - scores, "target is inverted"),
        (lambda scores: expit(2 - 5 * scores), "target is probably inverted"),
        (np.round, "not from predict"),
        (lambda scores: scores.round(2), "rounded"),
        (np.flip, "another order"),
        (lambda scores: scores * np.linspace(0.5, 1, len(scores)), "this very model"),
    ],
)
def test_a_failed_check_names_a_mistake_in_the_owners_probabilities(postprocess, cause):
    file, check = build_upload(postprocess=postprocess)
    with pytest.raises(InvalidModel, match=cause):
        import_model(PROGRAM, file, check=check)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[features.age]\nscale = { sd = 0 }", "greater than 0"),
        ('[calibration]\nmethod = "sigmoid"\nslope = -1', "greater than 0"),
        ('[calibration]\nmethod = "isotonic"\nx = [0, 1]\ny = [1, 0]', "never fall"),
        ('[calibration]\nmethod = "beta"', "sigmoid"),
    ],
)
def test_a_map_that_would_reverse_or_break_scores_is_refused(text, message):
    with pytest.raises(InvalidInput, match=message):
        parse_uploaded_column_map(text.encode())


def test_the_maps_in_the_manual_are_valid():
    maps = [
        parse_uploaded_column_map(text.encode())
        for text in read_code_blocks("docs/own-model.md", "toml", "The map")
    ]
    assert any(mapping.calibration for mapping in maps)


@pytest.mark.parametrize(
    ("rounds", "trees", "expected_text"),
    [
        ((0, 6), 6, "The first 6 of the model's 41"),
        ((0, 41), 41, "All 41 rounds"),
        (None, 6, "too few"),
    ],
)
def test_check_rows_decide_between_the_best_iteration_and_the_whole_model(
    rounds, trees, expected_text
):
    first = train_booster(FRAME, OUTCOME, trees=6)
    first.best_iteration = 5
    booster = xgboost.train(SETTINGS, to_dmatrix(FRAME, OUTCOME), 35, xgb_model=first)
    expected = rounds and booster.predict(to_dmatrix(FRAME), iteration_range=rounds)
    card = import_model(
        PROGRAM, serialize_booster(booster), check=CheckRows(FEATURES, expected)
    ).card
    assert card.trees == trees
    assert expected_text in card.rounds
    assert (card.rounds in card.warnings) == (rounds is None)


def test_reg_logistic_is_accepted():
    booster = train_booster(FRAME, OUTCOME, objective="reg:logistic")
    check = CheckRows(FEATURES, booster.predict(to_dmatrix(FRAME)))
    assert (
        import_model(PROGRAM, serialize_booster(booster), check=check).card.largest_difference
        < 1e-6
    )


@pytest.mark.parametrize(
    ("file", "expected_text"),
    [
        (pickle.dumps({}), "pickle"),
        (
            serialize_booster(
                train_booster(NUMBERS, OUTCOME, objective="multi:softprob", num_class=3)
            ),
            "classes",
        ),
    ],
    ids=range(2),
)
def test_an_unsupported_model_is_rejected_with_a_hint_to_send_caller_advice(file, expected_text):
    with pytest.raises(InvalidModel, match=f'{expected_text}.*source = "caller"'):
        import_model(PROGRAM, file)


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize("encode", [lambda frame: frame, pd.get_dummies], ids=["native", "one-hot"])
def test_a_rare_category_scores_as_before_but_its_name_is_not_stored(encode, checked):
    program = make_loans_program(
        features=PROGRAM.to_stored_dict()["features"] | {"region": {"type": "category"}}
    )
    region = FEATURES["region"].fill_null("east").scatter(np.flatnonzero(OUTCOME)[:9], "Hermitage")
    features = FEATURES.with_columns(region).select("age", "region")
    frame = encode(to_pandas_frame(features, sorted(region.unique())))
    booster = train_booster(frame, OUTCOME)
    expected = booster.predict(to_dmatrix(frame))
    candidate = import_model(
        program, serialize_booster(booster), check=CheckRows(features) if checked else None
    )
    assert "Hermitage" not in repr(serialize_candidate(candidate))
    assert ("north" in repr(serialize_candidate(candidate))) == checked
    scorer = load_scorer(*serialize_candidate(candidate))
    np.testing.assert_allclose(scorer.predict(features), expected, atol=1e-6)
    score = scorer.score(features.filter(pl.col("region") == "Hermitage").row(0, named=True))
    assert score.contributions[1] > 0
    assert score.warnings == []
