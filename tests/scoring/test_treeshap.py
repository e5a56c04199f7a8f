"""TreeSHAP against the shap package and against the definition of a Shapley value."""

import json
import math
from itertools import combinations

import numpy as np
import pytest
import shap
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st

from finalsay.errors import InvalidModel
from finalsay.scoring import parity_check
from finalsay.scoring.loading import create_scorer
from finalsay.scoring.treeshap.tables import MEMORY_BUDGET, plan_tables
from tests.support.models import make_numeric_layout, serialize_booster, to_artifact

random_models = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 10_000),
        # Few columns and deep trees repeat a feature on a path.
        "numbers": st.integers(1, 9),
        "categories": st.lists(st.sampled_from([2, 3, 8, 40]), max_size=3),
        "missing": st.sampled_from([0, 0.1, 0.6]),
        "max_depth": st.integers(1, 9),
        # A high gamma leaves stumps and lone leaves.
        "gamma": st.sampled_from([0, 0, 0, 3, 1e6]),
        "grow_policy": st.sampled_from(["depthwise", "lossguide"]),
        "num_parallel_tree": st.integers(1, 2),
    }
)


def train_random_model(
    seed=0, numbers=4, categories=(), missing=0.1, rows=400, trees=4, **settings
):
    rng = np.random.default_rng(seed)
    codes = [rng.integers(count, size=rows) for count in categories]
    table = np.column_stack([rng.normal(size=(rows, numbers)).round(1), *codes])
    outcome = rng.logistic(size=rows) < 2 * np.sin(3 * table).sum(axis=1)
    table = np.where(rng.random(table.shape) < missing, np.nan, table).astype(np.float32)
    types = ["q"] * numbers + ["c"] * len(categories)
    matrix = xgboost.DMatrix(table, outcome, feature_types=types, enable_categorical=True)
    base_settings = {"objective": "binary:logistic", "min_child_weight": 0.1, "nthread": 1}
    booster = xgboost.train(base_settings | settings, matrix, trees)
    cases = table[:30].copy()
    cases[20:][rng.random(cases[20:].shape) < 0.3] = np.nan
    return booster, cases, xgboost.DMatrix(cases, feature_types=types, enable_categorical=True)


def assert_equal_to_shap(booster, cases, matrix, budget=MEMORY_BUDGET):
    model = create_scorer(
        to_artifact(booster), make_numeric_layout(cases.shape[1]), table_budget=budget
    )
    margins, factors = map(np.array, zip(*map(model.explain, cases), strict=True))
    explainer = shap.TreeExplainer(booster)
    np.testing.assert_allclose(factors, explainer.shap_values(matrix), atol=2e-5)
    np.testing.assert_allclose(
        [model.explain_averaged(case)[1] for case in cases], factors, atol=2e-5
    )
    np.testing.assert_allclose(margins, booster.predict(matrix, output_margin=True), atol=2e-5)
    np.testing.assert_allclose(margins, factors.sum(axis=1) + explainer.expected_value, atol=2e-5)
    np.testing.assert_allclose(margins, model.forest.compute_margins(cases), atol=1e-12)
    return model


@pytest.mark.parametrize("examples", [100, pytest.param(3000, marks=pytest.mark.long)])
def test_tables_equal_shap_on_random_models(examples):
    @settings(max_examples=examples, deadline=None, derandomize=True, database=None)
    @given(random_models)
    def check_model(model_options):
        assert assert_equal_to_shap(*train_random_model(**model_options)).explainer == "tables"

    check_model()


@pytest.mark.parametrize(("model_options", "depth"), [({"max_depth": 1}, 1), ({"gamma": 1e6}, 0)])
def test_stumps_and_single_leaf_trees_are_explained(model_options, depth):
    assert assert_equal_to_shap(*train_random_model(**model_options)).forest.depth.max() == depth


def test_nodes_left_behind_by_pruning_are_ignored():
    booster, cases, matrix = train_random_model(tree_method="exact", gamma=2, max_depth=6)
    trees = json.loads(serialize_booster(booster))["learner"]["gradient_booster"]["model"]["trees"]
    assert any(tree["tree_param"]["num_deleted"] != "0" for tree in trees)
    assert_equal_to_shap(booster, cases, matrix)


def test_a_model_beyond_the_memory_budget_is_explained_without_tables():
    booster, cases, matrix = train_random_model(max_depth=6, categories=[8])
    unconstrained = assert_equal_to_shap(booster, cases, matrix)
    size = plan_tables(
        unconstrained.forest, unconstrained.encoder.feature_indices, MEMORY_BUDGET
    ).size_bytes
    assert assert_equal_to_shap(booster, cases, matrix, budget=size).explainer == "tables"
    assert assert_equal_to_shap(booster, cases, matrix, budget=size - 1).explainer == "shap"


@pytest.mark.parametrize("depth", [12, 30])
def test_factors_plus_base_equal_the_margin_for_a_deep_model(depth):
    deep = train_random_model(numbers=12, rows=6000, trees=3, max_depth=depth, min_child_weight=0)
    model = assert_equal_to_shap(*deep)
    assert model.forest.depth.max() >= min(depth, 16)
    assert model.explainer == "tables" or depth > 12


def test_a_tree_too_deep_for_any_table_is_explained_without_one():
    """Alternating outcomes along one column make each split peel off a single value."""
    cases = np.arange(60, dtype=np.float32)[:, None]
    matrix = xgboost.DMatrix(cases, np.arange(60) % 2)
    deep = {"objective": "binary:logistic", "max_depth": 60, "min_child_weight": 0, "lambda": 0}
    model = assert_equal_to_shap(xgboost.train(deep, matrix, 1), cases, matrix)
    assert model.forest.depth.max() > 40
    assert model.explainer == "shap"


@pytest.mark.parametrize("budget", [MEMORY_BUDGET, 0], ids=["tables", "no tables"])
@pytest.mark.parametrize("blank", [set(), {0}, {4}, {1, 3}], ids=str)
def test_factors_are_shapley_values_by_their_definition(blank, budget):
    """A blank input is one that stays unknown in every coalition."""
    booster, cases, _ = train_random_model(numbers=5, missing=0, trees=3, max_depth=5)
    trees = json.loads(serialize_booster(booster))["learner"]["gradient_booster"]["model"]["trees"]
    model = create_scorer(to_artifact(booster), make_numeric_layout(5), table_budget=budget)

    def compute_tree_value(tree, case, coalition, node=0):
        left, right = tree["left_children"][node], tree["right_children"][node]
        column, node_value = tree["split_indices"][node], np.float32(tree["split_conditions"][node])
        if left == -1:
            return float(node_value)
        if column in coalition:
            return compute_tree_value(
                tree, case, coalition, left if case[column] < node_value else right
            )
        cover = tree["sum_hessian"]
        return sum(
            cover[child] / cover[node] * compute_tree_value(tree, case, coalition, child)
            for child in (left, right)
        )

    def compute_expected_margin(case, coalition):
        return model.forest.intercept + sum(
            compute_tree_value(tree, case, {*coalition} - blank) for tree in trees
        )

    for case in cases[:4]:
        shapley = [
            sum(
                (
                    compute_expected_margin(case, {*others, column})
                    - compute_expected_margin(case, others)
                )
                / math.comb(4, size)
                / 5
                for size in range(5)
                for others in combinations({0, 1, 2, 3, 4} - {column}, size)
            )
            for column in range(5)
        ]
        score = model.score(
            {f"x{index}": None if index in blank else case[index] for index in range(5)}
        )
        np.testing.assert_allclose(score.contributions, shapley, atol=1e-6)
        assert all(score.contributions[index] == 0 for index in blank)
        margin = math.log(score.probability / (1 - score.probability))
        assert margin == pytest.approx(compute_expected_margin(case, range(5)), abs=1e-6)
        assert margin == pytest.approx(
            compute_expected_margin(case, []) + score.contributions.sum(), abs=1e-6
        )


def test_a_model_is_refused_if_its_tables_disagree_with_shap(monkeypatch):
    booster, other = train_random_model()[0], train_random_model(seed=1)[0]
    monkeypatch.setattr(
        parity_check,
        "create_scorer",
        lambda _, layout, **__: create_scorer(to_artifact(other), layout),
    )
    with pytest.raises(InvalidModel, match="test rows"):
        parity_check.load_verified_scorer(to_artifact(booster), make_numeric_layout(4))
