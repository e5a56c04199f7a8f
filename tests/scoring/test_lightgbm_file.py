"""LightGBM's text files must score as LightGBM does, or be refused."""

import json
import re

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest

from finalsay.errors import InvalidModel
from finalsay.scoring.loading import load_scorer
from finalsay.scoring.upload.import_model import CheckRows, import_model
from tests.support.families import (
    build_lightgbm,
    list_cases,
    measure_factor_error,
    measure_probability_error,
    move_to_thresholds,
)
from tests.support.models import (
    make_loans_program,
    serialize_candidate,
    simulate_loans,
    to_pandas_frame,
)

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("read_in_process")]

PROGRAM = make_loans_program()
FEATURES, OUTCOME, _ = simulate_loans()
FRAME = to_pandas_frame(FEATURES).assign(age=lambda frame: frame.age - 40)
NUMBERS = ["age", "debt"]


def train_booster(frame=FRAME, outcome=OUTCOME, categorical="auto", **settings):
    defaults = {"objective": "binary", "verbose": -1, "num_threads": 1, "min_data_per_group": 20}
    dataset = lightgbm.Dataset(frame, outcome, categorical_feature=categorical)
    return lightgbm.train(defaults | settings, dataset, 8)


def host_booster(booster, frame=FRAME, program=PROGRAM):
    check = CheckRows(pl.DataFrame(list_cases(frame[:100])), booster.predict(frame[:100]))
    candidate = import_model(program, booster.model_to_string().encode(), check=check)
    return load_scorer(*serialize_candidate(candidate))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"zero_as_missing": True},
        {"use_missing": False},
        {"sigmoid": 0.7},
        {"objective": "cross_entropy"},
        {"boosting": "dart", "drop_rate": 0.5},
        {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.7},
        {"data_sample_strategy": "goss", "learning_rate": 0.5, "is_unbalance": True},
        {"max_cat_to_onehot": 1},
        {"min_data_in_leaf": 1000},
    ],
    ids=str,
)
def test_scores_match_on_blanks_zeros_and_thresholds(settings):
    booster = train_booster(**settings)
    scorer = host_booster(booster)
    for frame in (FRAME[200:400], move_to_thresholds(scorer, FRAME[200:400], NUMBERS)):
        assert measure_probability_error(scorer, frame, booster.predict(frame)) < 1e-9


@pytest.mark.parametrize("zero_as_missing", [False, True])
def test_factors_match_pred_contrib(zero_as_missing):
    fitted = build_lightgbm(zero_as_missing=zero_as_missing).fit(FRAME, OUTCOME)
    assert measure_factor_error(host_booster(fitted.booster_), fitted, FRAME[:100], FRAME) < 1e-5


def test_values_that_float32_cannot_distinguish_take_different_branches():
    frame = pd.DataFrame({"debt": 2.0**30 + OUTCOME})
    booster = train_booster(frame)
    assert (
        measure_probability_error(host_booster(booster, frame), frame, booster.predict(frame))
        < 1e-9
    )


def test_integer_categories_and_names_with_spaces_need_no_map():
    codes = np.random.default_rng(0).choice([1, 5, 40, 70], len(OUTCOME))
    frame = pd.DataFrame({"job code": codes})
    program = make_loans_program(
        features={"job code": {"type": "category", "values": [1, 5, 40, 70, 99]}}
    )
    booster = train_booster(frame, OUTCOME | (codes > 30), categorical=[0])
    scorer, later = host_booster(booster, frame, program), frame[:50].replace(5, 99)
    assert measure_probability_error(scorer, later.astype(str), booster.predict(later)) < 1e-9


def test_an_ordered_category_is_never_guessed():
    frame = FRAME.assign(region=FRAME.region.cat.as_ordered())
    with pytest.raises(InvalidModel, match="which category of 'region'"):
        host_booster(train_booster(frame), frame)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective": "multiclass", "num_class": 3}, "several classes"),
        ({"objective": "regression"}, "objective is regression"),
        ({"linear_tree": True}, "linear trees"),
        ({"objective": lambda scores, _: (scores - OUTCOME, np.ones(len(scores)))}, "is custom"),
    ],
)
def test_an_unsupported_model_is_refused_by_name(settings, message):
    with pytest.raises(InvalidModel, match=f'{message}.*source = "caller"'):
        import_model(PROGRAM, train_booster(**settings).model_to_string().encode())


def test_a_json_dump_is_refused_with_the_call_to_use():
    with pytest.raises(InvalidModel, match=r"dump_model.*save_model"):
        import_model(PROGRAM, json.dumps(train_booster().dump_model()).encode())


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r"(?s)Tree=5.*", ""),
        (r"(?s)Tree=5.*Tree=6", "Tree=6"),
        (r"left_child=-?\d+", "left_child=0"),
        (r"right_child=-?\d+", "right_child=999"),
        (r"right_child=-?\d+", "right_child=-999"),
        (r"split_feature=\d+", "split_feature=99"),
        (r"split_feature=\d+", "split_feature=-5"),
        (r"leaf_value=\S+", "leaf_value=nan"),
        (r"\nthreshold=\S+", "\nthreshold=x"),
        (r"leaf_count=\d+", "leaf_count=99999"),
        (r"num_leaves=\d+", "num_leaves=3"),
        (r"cat_boundaries=0", "cat_boundaries=0 0 0"),
    ],
)
def test_a_damaged_file_is_refused(pattern, replacement):
    text = re.sub(pattern, replacement, train_booster().model_to_string(), count=1)
    with pytest.raises(InvalidModel, match="damaged"):
        import_model(PROGRAM, text.encode())


def test_windows_line_endings_are_read():
    text = train_booster().model_to_string()
    original, converted = (
        import_model(PROGRAM, text.replace("\n", ending).encode()) for ending in ("\n", "\r\n")
    )
    assert original.artifact == converted.artifact and original.card.family == "lightgbm"
