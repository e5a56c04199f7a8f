"""Every family's estimators must score and explain as their own libraries do."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from xgboost import XGBClassifier

from finalsay.errors import InvalidModel
from finalsay.scoring.families import limits
from finalsay.scoring.upload.import_model import import_model
from finalsay.sklearn import export
from tests.support.families import (
    ESTIMATORS,
    build_lightgbm,
    build_pipeline,
    host_estimator,
    list_cases,
    measure_factor_error,
    measure_probability_error,
    move_to_thresholds,
    to_categorical,
)
from tests.support.models import make_loans_program, serialize_candidate, simulate_loans

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("read_in_process")]

NUMBERS, CATEGORIES = ["age", "debt"], ["region"]
PROGRAM = make_loans_program(
    features={"age": {"type": "number"}, "debt": {"type": "number"}, "region": {"type": "category"}}
)


def draw_cases(row_count, seed, first_regions):
    features, outcome, _ = simulate_loans(row_count, seed)
    frame = pd.DataFrame({name: features[name].to_numpy() for name in PROGRAM.features})
    frame["age"] += np.random.default_rng(seed).random(row_count).round(2)
    frame.loc[: len(first_regions) - 1, "region"] = first_regions
    return frame, outcome


FRAME, OUTCOME = draw_cases(1200, 0, ["Hermitage"] * 4)
SAMPLE = FRAME[100:200]
LATER = draw_cases(150, 1, ["Hermitage", "moon", "moon"])[0]


@pytest.fixture
def host(tmp_path):
    return lambda fitted, sample=SAMPLE, **options: host_estimator(
        PROGRAM, fitted, sample, tmp_path, **options
    )


def assert_scores_like(scorer, fitted, frame, tolerance=1e-9):
    expected = fitted.predict_proba(frame)[:, 1]
    assert measure_probability_error(scorer, frame, expected) < tolerance


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_pipeline_has_its_owners_scores_and_factors(name, host):
    fitted = build_pipeline(ESTIMATORS[name](), NUMBERS, CATEGORIES).fit(FRAME, OUTCOME)
    scorer, candidate = host(fitted, training=FRAME)
    assert_scores_like(scorer, fitted, LATER)
    assert_scores_like(scorer, fitted, move_to_thresholds(scorer, LATER, NUMBERS))
    assert measure_factor_error(scorer, fitted, LATER[:30], FRAME) < 1e-5
    is_forest = name in ("random forest", "extra trees")
    score = scorer.score(list_cases(LATER)[1])
    assert score.contribution_unit == ("probability" if is_forest else "log_odds")
    assert [(warning.feature, warning.handling) for warning in score.warnings] == [
        ("region", "owner_rule")
    ]
    assert "Hermitage" not in repr(serialize_candidate(candidate))


@pytest.mark.parametrize("name", ["lightgbm", "boosting", "random forest", "extra trees"])
def test_trees_show_which_inputs_were_blank_and_others_are_left_out(name, host):
    fitted = ESTIMATORS[name]().fit(FRAME[NUMBERS], OUTCOME)
    scorer, _ = host(fitted, SAMPLE.dropna())
    assert_scores_like(scorer, fitted, LATER[NUMBERS])
    assert_scores_like(scorer, fitted, move_to_thresholds(scorer, LATER[NUMBERS], NUMBERS))
    assert [model_input.seen_missing for model_input in scorer.layout.inputs] == [False, True]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_blank_without_a_rule_is_left_out_and_named(name, host):
    complete = FRAME[NUMBERS].fillna(5)
    scorer, _ = host(ESTIMATORS[name]().fit(complete, OUTCOME), complete[:100])
    score = scorer.score({"age": 40, "debt": None})
    assert [(warning.feature, warning.handling) for warning in score.warnings] == [
        ("debt", "left_out")
    ]
    assert score.contributions[1] == pytest.approx(0, abs=1e-12)
    extremes = [scorer.score({"age": 40, "debt": debt}).probability for debt in (0, 5)]
    assert extremes[0] < score.probability < extremes[1]


def test_a_linear_model_leaves_out_a_category_that_its_encoder_rejects(host):
    columns = make_column_transformer((OneHotEncoder(), CATEGORIES), (StandardScaler(), ["age"]))
    scorer, _ = host(make_pipeline(columns, LogisticRegression()).fit(FRAME, OUTCOME))
    score = scorer.score({"age": 40, "region": "moon"})
    assert (score.warnings[0].handling, score.contributions[0]) == ("left_out", 0)


def test_a_scaler_supplies_the_training_mean(host):
    fitted = build_pipeline(LogisticRegression(), NUMBERS, []).fit(FRAME, OUTCOME)
    assert measure_factor_error(host(fitted)[0], fitted, LATER, FRAME) < 1e-9


@pytest.mark.parametrize("name", ["lightgbm", "random forest", "logistic"])
def test_zeros_in_a_sparse_matrix_are_not_missing(name, host):
    fitted = build_pipeline(ESTIMATORS[name](), NUMBERS, CATEGORIES, is_sparse=True)
    assert_scores_like(host(fitted.fit(FRAME, OUTCOME))[0], fitted, LATER)


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
@pytest.mark.parametrize("name", ["lightgbm", "random forest", "logistic"])
def test_calibration_is_applied_in_every_unit(name, method, host):
    inner = build_pipeline(ESTIMATORS[name](), NUMBERS, CATEGORIES).fit(FRAME[:600], OUTCOME[:600])
    fitted = CalibratedClassifierCV(FrozenEstimator(inner), method=method)
    assert_scores_like(host(fitted.fit(FRAME[600:], OUTCOME[600:]))[0], fitted, LATER, 1e-7)


def test_a_sigmoid_sees_the_clipped_float32_probability_of_a_saturated_model(host):
    inner = XGBClassifier(n_estimators=150, learning_rate=1, min_child_weight=0, reg_lambda=0.01)
    inner.set_params(n_jobs=1).fit(FRAME[NUMBERS][:300], OUTCOME[:300])
    assert np.abs(inner.predict(LATER[NUMBERS], output_margin=True)).max() > 17
    fitted = CalibratedClassifierCV(FrozenEstimator(inner)).fit(FRAME[NUMBERS][300:], OUTCOME[300:])
    assert_scores_like(host(fitted, FRAME[300:])[0], fitted, LATER[NUMBERS], 1e-5)


@pytest.mark.parametrize("name", ["lightgbm", "boosting"])
def test_native_categories_follow_the_librarys_rule_for_unseen_values(name, host):
    frame, later = to_categorical(FRAME, CATEGORIES), to_categorical(LATER, CATEGORIES)
    fitted = ESTIMATORS[name]().fit(frame, OUTCOME)
    scorer, candidate = host(fitted, frame[100:200])
    assert scorer.structure.category_counts
    assert_scores_like(scorer, fitted, later)
    assert scorer.score(list_cases(later)[1]).warnings[0].handling == "owner_rule"
    assert "Hermitage" not in repr(serialize_candidate(candidate))


@pytest.mark.parametrize("unknown_value", [-1, np.nan])
@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "boosting"])
def test_an_ordinal_encoder_can_feed_a_categorical_column(name, unknown_value, host):
    estimator, options = {
        "xgboost": (
            XGBClassifier(
                n_estimators=8, n_jobs=1, enable_categorical=True, feature_types=["q", "q", "c"]
            ),
            {},
        ),
        "lightgbm": (build_lightgbm(), {"model__categorical_feature": [2]}),
        "boosting": (HistGradientBoostingClassifier(max_iter=8, categorical_features=[2]), {}),
    }[name]
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=unknown_value)
    fitted = make_pipeline(make_column_transformer(("passthrough", NUMBERS), (encoder, CATEGORIES)))
    fitted.steps.append(("model", estimator))
    scorer, _ = host(fitted.fit(FRAME, OUTCOME, **options))
    assert scorer.structure.category_counts
    assert_scores_like(scorer, fitted, LATER, 1e-6)


@pytest.mark.parametrize("output", ["default", "polars"])
def test_a_pipeline_that_was_fitted_on_a_polars_frame_is_exported(output, host):
    # Polars gives an encoder of text and integers one array of objects, which pandas does not.
    frame, later = (
        pl.DataFrame(list_cases(rows)).with_columns(pl.col("age").floordiv(20).cast(int))
        for rows in (FRAME, LATER.assign(age=LATER.age + 15))
    )
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["debt"]),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["region", "age"]),
    ).set_output(transform=output)
    fitted = make_pipeline(columns, XGBClassifier(n_estimators=8, n_jobs=1)).fit(frame, OUTCOME)
    scorer, _ = host(fitted, frame[100:200])
    expected = fitted.predict_proba(later)[:, 1]
    assert measure_probability_error(scorer, later.to_pandas(), expected) < 1e-6


def test_float32_columns_are_rounded_for_a_float64_model(host):
    frame = FRAME[NUMBERS].astype("f4")
    fitted = build_lightgbm().fit(frame, OUTCOME)
    scorer, _ = host(fitted, frame[:100])
    later = move_to_thresholds(scorer, LATER[NUMBERS], NUMBERS)
    expected = fitted.predict_proba(later.astype("f4"))[:, 1]
    assert measure_probability_error(scorer, later, expected) < 1e-9


def test_a_forests_vote_share_is_exact_so_that_it_meets_a_threshold(host):
    frame = pd.DataFrame({"age": np.random.default_rng(0).normal(size=len(OUTCOME))})
    fitted = RandomForestClassifier(10, random_state=0).fit(frame, OUTCOME)
    scorer, _ = host(fitted, frame[:50])
    assert measure_probability_error(scorer, frame, fitted.predict_proba(frame)[:, 1]) == 0


@pytest.mark.parametrize("name", ESTIMATORS)
def test_several_classes_are_refused(name, tmp_path):
    fitted = ESTIMATORS[name](2).fit(FRAME[["age"]], np.arange(len(FRAME)) % 3)
    with pytest.raises(InvalidModel, match=r'several classes.*source = "caller"'):
        export(fitted, SAMPLE, tmp_path / "model")


def test_an_oversized_forest_is_refused_with_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODE_COUNT", 1000)
    fitted = ESTIMATORS["random forest"]().fit(FRAME[NUMBERS], OUTCOME)
    with pytest.raises(InvalidModel, match=r"nodes; the limit is 1,000. Train it with fewer"):
        export(fitted, SAMPLE, tmp_path / "model")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"column": [-1, 0, -1]}, "no tree"),
        ({"column": [1, -1, -1]}, "column that it lacks"),
        ({"column": [10**30, -1, -1]}, "column that it lacks"),
        ({"value": [1.0]}, "incomplete"),
        ({"value": [0, 1e9, 0]}, "absurdly large"),
        ({"cover": [5, 1, 1]}, "do not add up"),
        ({"missing_goes_left": [7, 0, 0]}, "incomplete"),
        ({"category_sets": {"9": [0]}}, "both as a number"),
    ],
)
def test_a_damaged_tree_never_reaches_the_kernels(changes, message):
    tree = {"column": [0, -1, -1], "value": [1, 0, 1], "cover": [2, 1, 1]}
    ensemble = {
        "finalsay_trees": "random_forest",
        "unit": "probability",
        "intercept": 0,
        "is_categorical": [False],
        "learned_missing": [False],
        "trees": [tree | {"missing_goes_left": [0, 0, 0]} | changes],
    }
    with pytest.raises(InvalidModel, match=f"damaged.*{message}"):
        import_model(PROGRAM, json.dumps(ensemble, separators=(",", ":")).encode())
