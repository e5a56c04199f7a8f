"""The grouped multinomial lasso, against glmnet and scikit-learn."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

from finalsay.errors import TooLarge
from finalsay.stats import design_matrix
from finalsay.stats.design_matrix import build_design_matrix
from finalsay.stats.lasso import LassoProblem
from finalsay.stats.lasso_path import (
    FOLD_COUNT,
    compute_noise_penalty,
    minimize_cv_deviance,
    select_at_penalty,
    select_first_features,
)
from tests.support.prerequisites import get_shared_path


def list_column_features(design):
    return [column.feature for column in design.columns]


@pytest.fixture(scope="module")
def pilot():
    table = pl.read_parquet(get_shared_path("data/pilot.parquet"))
    order = {"low": 0, "medium": 1, "high": 2}
    final, model = (
        table[name].replace_strict(order).to_numpy() for name in ("final_level", "model_level")
    )
    design = build_design_matrix(table.select(pl.col(r"^[nb]\d\d$")))
    adjustment = np.sign(final - model) + 1
    return design, {
        "final": (final, 3),
        "adjustment": (adjustment, 3, model),
        "adjustment_plain": (adjustment, 3),
    }


def load_reference():
    return json.loads(get_shared_path("reference/pilot.json").read_text())


@pytest.mark.parametrize("target", ["final", "adjustment", "adjustment_plain"])
@pytest.mark.parametrize("penalty", [0.05, 0.02, 0.005])
def test_coefficients_match_glmnet(pilot, target, penalty):
    design, targets = pilot
    expected = np.zeros((3, len(design.columns)))
    for row in pl.read_csv(get_shared_path("reference/pilot-lasso.csv")).rows():
        if row[:2] == (target, penalty):
            expected[:, list_column_features(design).index(row[2])] = row[3:]
    fit = select_at_penalty(
        LassoProblem(design.values, *targets[target]), list_column_features(design), penalty
    ).fit
    scales = [column.scale for column in design.columns]
    assert fit.coefficients[0, :, : len(scales)] / scales == pytest.approx(expected, abs=1e-3)


def test_ten_folds_end_within_one_step_of_glmnets_penalty(pilot):
    # The deviances at the two penalties are 4e-6 apart. glmnet's default stopping rule leaves its
    # own 1e-4 too high, which is enough to tip it to the smaller penalty.
    design, targets = pilot
    expected = load_reference()["sparsity_final_all_counselors"]
    fit = minimize_cv_deviance(
        LassoProblem(design.values, *targets["final"], fold_count=FOLD_COUNT)
    )
    assert fit.deviance == pytest.approx(expected["deviance"], abs=2e-4)
    assert fit.penalty == pytest.approx(expected["lambda"], rel=0.1)


def test_glmnets_chosen_penalty_keeps_as_many_columns_as_it_does(pilot):
    design, targets = pilot
    expected = load_reference()["sparsity_final_all_counselors"]
    selection = select_at_penalty(
        LassoProblem(design.values, *targets["final"]),
        list_column_features(design),
        expected["lambda"],
    )
    assert len(selection.entry_penalties) == expected["columns"]


def generate_noise_features(row_count=1500, seed=0):
    rng = np.random.default_rng(seed)
    features = pl.DataFrame({f"x{i}": rng.normal(size=row_count) for i in range(6)})
    return rng, features


def test_two_class_fit_matches_scikit_learn():
    rng, features = generate_noise_features()
    classes = (features["x0"] - features["x1"] / 2 + rng.logistic(size=1500) > 1).to_numpy()
    design = build_design_matrix(features)
    fit = select_at_penalty(
        LassoProblem(design.values, classes.astype(int), 2), list_column_features(design), 0.02
    ).fit
    # The two classes take -b/2 and b/2, whose norm is |b| / sqrt(2).
    sklearn_model = LogisticRegression(
        alpha=0.02 * 1500 / 2**0.5, l1_ratio=1, solver="saga", tol=1e-9
    )
    sklearn_model.set_params(max_iter=5000, random_state=0).fit(
        design.values.T.astype(float), classes
    )
    assert np.diff(fit.coefficients[0, :, :6], axis=0) == pytest.approx(
        sklearn_model.coef_, abs=1e-4
    )


def test_a_fold_is_fitted_without_its_rows():
    rng, features = generate_noise_features()
    classes = np.digitize(features["x0"] + rng.normal(size=1500), [-1, 1])
    design = build_design_matrix(features)
    cross_validated = select_at_penalty(
        LassoProblem(design.values, classes, 3, fold_count=FOLD_COUNT),
        list_column_features(design),
        0.01,
    )
    training_rows = np.arange(1500) % FOLD_COUNT != 3
    single_fit = select_at_penalty(
        LassoProblem(design.values[:, training_rows], classes[training_rows], 3),
        list_column_features(design),
        0.01,
    )
    expected = pytest.approx(single_fit.fit.coefficients[0, :, :6], abs=1e-4)
    assert cross_validated.fit.coefficients[4, :, :6] == expected


def test_category_and_missing_indicator_are_selected_despite_constants_and_absent_class():
    rng, features = generate_noise_features()
    town = rng.choice(["a", "b", "c"], 1500)
    unknown = rng.random(1500) < 0.3
    features = features.with_columns(
        town=pl.Series(town),
        income=pl.Series(np.where(unknown, np.nan, rng.normal(size=1500))).fill_nan(None),
        same=pl.lit(0.1),
        word=pl.lit("x"),
        never=pl.lit(None, pl.Float64),
    )
    classes = 2 * (3 * (town == "b") + 2 * unknown + rng.logistic(size=1500) > 2)
    design = build_design_matrix(features)
    selection = select_first_features(
        LassoProblem(design.values, classes, 3), list_column_features(design), 2
    )
    assert list(selection.entry_penalties) == ["town", "income"]
    assert not {"same", "word", "never"} & set(list_column_features(design))
    assert selection.fit.coefficients[0, 1] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("count", [1, 2, 3, 6, 9])
def test_path_stops_at_requested_count_when_features_enter_together(count):
    rng, features = generate_noise_features()
    classes = np.digitize(features.sum_horizontal() + rng.normal(size=1500), [-1, 1])
    design = build_design_matrix(features)
    problem = LassoProblem(design.values, classes, 3)
    selection = select_first_features(problem, list_column_features(design), count)
    assert len(selection.entry_penalties) == min(count, 6)
    assert np.count_nonzero(problem.compute_column_norms(selection.fit.coefficients)) == min(
        count, 6
    )


def test_one_class_has_no_causes():
    design = build_design_matrix(generate_noise_features()[1])
    problem = LassoProblem(design.values, np.ones(1500, int), 3)
    assert select_first_features(problem, list_column_features(design), 7).entry_penalties == {}


def test_noise_rarely_enters_above_the_noise_penalty():
    false_positive_count = 0
    for seed in range(200):
        rng, features = generate_noise_features(400, seed)
        design = build_design_matrix(features)
        problem = LassoProblem(design.values, rng.choice(3, 400, p=[0.3, 0.4, 0.3]), 3)
        entered = select_first_features(problem, list_column_features(design), 1).entry_penalties
        false_positive_count += max(entered.values()) > compute_noise_penalty(problem)
    assert false_positive_count <= 14


def test_oversized_design_matrix_raises_too_large_with_a_hint(monkeypatch):
    monkeypatch.setattr(design_matrix, "MAX_CELL_COUNT", 1000)
    with pytest.raises(TooLarge, match="Narrow the rows"):
        build_design_matrix(generate_noise_features()[1])
