"""Blank inputs: one that the model never saw missing is averaged out of the score."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from finalsay.errors import InvalidInput
from finalsay.program.parser import read_program
from finalsay.scoring.loading import create_scorer, load_scorer
from finalsay.scoring.training.targets import Targets
from finalsay.scoring.training.train import train_model, train_on_targets
from finalsay.scoring.upload.column_map import ColumnMap
from finalsay.scoring.upload.import_model import CheckRows, import_model
from finalsay.tabular.labelled import read_labelled
from tests.support.models import (
    format_warnings,
    make_loans_program,
    make_numeric_layout,
    serialize_booster,
    serialize_candidate,
    simulate_loans,
    to_artifact,
    to_dmatrix,
    to_pandas_frame,
    train_booster,
)
from tests.support.prerequisites import get_shared_path
from tests.support.toy import NOISE, make_features

pytestmark = pytest.mark.usefixtures("read_in_process")

PROGRAM = make_loans_program()
FEATURES, OUTCOME, _ = simulate_loans()
CASE = {"age": 40, "debt": 0, "owner": True, "region": "north"}


def import_booster(frame, check=None, program=PROGRAM, mapping=None):
    file = serialize_booster(train_booster(frame, OUTCOME))
    check = None if check is None else CheckRows(check)
    return import_model(program, file, check=check, mapping=mapping)


def list_averaged_inputs(scorer):
    return {
        model_input.feature for model_input in scorer.layout.inputs if model_input.averages_blanks
    }


def serialize_as_0_1_0(candidate):
    artifact, layout, card = serialize_candidate(candidate)
    legacy_keys = ("feature", "type", "categories", "codes", "missing_as_zeros")
    inputs = [{key: model_input[key] for key in legacy_keys} for model_input in layout["inputs"]]
    return artifact, {"inputs": inputs, "columns": layout["columns"]}, card


def test_a_blank_that_training_never_had_is_no_factor_and_is_named(model):
    score = model.score(CASE | {"age": None})
    young, old = (model.score(CASE | {"age": age}).probability for age in (25, 62))
    assert old < score.probability < young
    assert "age" not in dict(score.select_top_factors(6, 6))
    assert format_warnings(score) == [
        "age is blank. The model has never seen it blank, so the score leaves it out: it neither "
        "raises nor lowers the risk."
    ]


def test_a_blank_that_training_had_keeps_its_learned_branch(model):
    score = model.score(CASE | {"debt": None})
    assert dict(score.select_top_factors(6, 6))["debt"] > 1
    assert score.warnings == []


def test_an_unseen_category_is_left_out_even_where_a_blank_was_learned(model):
    unseen, blank = (model.score(CASE | {"region": value}) for value in ("abroad", None))
    assert unseen.contributions[3] == 0 != blank.contributions[3]
    assert format_warnings(unseen) == [
        "The model does not know 'abroad' as region, so the score leaves it out: it neither "
        "raises nor lowers the risk."
    ]


@pytest.mark.parametrize("budget", [0, 2**20])
def test_batch_prediction_equals_single_case_scoring(trained, budget):
    model = create_scorer(trained.artifact, trained.layout, table_budget=budget)
    cases = [CASE, CASE | {"age": None}, CASE | {"owner": None, "region": "abroad"}, CASE]
    single_scores = [model.score(case).probability for case in cases]
    np.testing.assert_allclose(model.predict(pl.DataFrame(cases)), single_scores, atol=1e-12)


def test_a_case_with_over_half_of_the_never_missing_inputs_blank_is_refused(model):
    assert model.score({"age": 40}).probability
    with pytest.raises(InvalidInput, match=r"2 of the 2.*at least 1.*age and owner") as refusal:
        model.score({"debt": 0, "region": "north"})
    assert refusal.value.field == "features"
    assert 0 < model.predict(FEATURES.clear(1)).item() < 1


def test_an_assessment_names_a_blank_by_its_label_and_a_batch_names_the_empty_case(api):
    assessment = api.assess(features=make_features(None))
    assert assessment["warnings"][0].startswith("Known risk (risk) is blank.")
    assert 0.4 < assessment["advice"]["probability"] < 0.6
    assert "risk" not in [factor["feature"] for factor in assessment["advice"]["factors"]]
    empty, position = api.make_case(features=make_features(**dict.fromkeys(NOISE))), api.position
    assert api.post("/assessments", empty).status_code == 422
    refusal = api.post("/assessments/batch", {"items": [api.make_case(), empty, api.make_case()]})
    assert (refusal.status_code, refusal.json()["field"]) == (422, "items.1.features")
    assert api.position == position


def test_all_one_hot_columns_of_a_blank_input_are_left_out():
    full = FEATURES.with_columns(pl.col("region").fill_null("east"))
    scorer = load_scorer(
        *serialize_candidate(import_booster(pd.get_dummies(to_pandas_frame(full)), full))
    )
    for region in (None, "moon"):
        assert scorer.score(CASE | {"region": region}).contributions[3] == 0
    blanked = scorer.predict(full.with_columns(region=None))
    assert blanked.mean() == pytest.approx(scorer.predict(full).mean(), abs=0.01)


@pytest.mark.parametrize("store", [serialize_candidate, serialize_as_0_1_0])
def test_a_dropped_one_hot_category_is_not_mistaken_for_an_unseen_one(store):
    program_features = PROGRAM.to_stored_dict()["features"] | {"region": {"type": "category"}}
    frame = pd.get_dummies(to_pandas_frame(FEATURES), drop_first=True)
    artifact, layout, card = store(
        import_booster(frame, FEATURES, make_loans_program(features=program_features))
    )
    if store is serialize_as_0_1_0:
        layout["inputs"][3]["categories"].remove("west")
    expected = train_booster(frame, OUTCOME).predict(to_dmatrix(frame))
    actual = load_scorer(artifact, layout, card).predict(FEATURES)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_a_model_stored_by_0_1_0_infers_blanks_from_its_baseline():
    """The trees never met a blank age, but the check data did."""
    check = FEATURES.with_columns(FEATURES["age"].clone().scatter(0, None))
    artifact, layout, card = serialize_as_0_1_0(import_booster(to_pandas_frame(FEATURES), check))
    assert list_averaged_inputs(load_scorer(artifact, layout, card)) == {"owner"}
    # Without rows of its own, its baseline came from the program's cases.
    for other in ({"baseline": None}, {"rows": None}):
        assert {"age", "owner"} <= list_averaged_inputs(load_scorer(artifact, layout, card | other))


@pytest.mark.parametrize("method", ["hist", "approx", "exact"])
def test_without_data_the_trees_show_which_numbers_were_missing(method):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(1000, 4))
    outcome = rng.logistic(size=1000) < table.sum(axis=1)
    table[:200, 2] = np.nan
    booster = train_booster(table, outcome, tree_method=method)
    assert list_averaged_inputs(create_scorer(to_artifact(booster), make_numeric_layout(4))) == {
        "x0",
        "x1",
        "x3",
    }


@pytest.mark.parametrize("blanks", [False, True])
def test_without_data_the_trees_show_which_categories_were_missing(blanks):
    frame = to_pandas_frame(FEATURES if blanks else FEATURES.fill_null("east"))
    candidate = import_booster(frame[["age", "region"]])
    assert ("region" in list_averaged_inputs(candidate)) != blanks
    assert any("no sign of missing values in age" in warning for warning in candidate.card.warnings)


def test_a_split_of_blanks_from_all_values_shows_that_they_were_learned():
    debt = FEATURES.select("debt").to_numpy()
    model = create_scorer(
        to_artifact(train_booster(debt, OUTCOME, max_depth=1)), make_numeric_layout(1)
    )
    assert not model.forest.missing_goes_left[model.forest.is_split].any()
    assert list_averaged_inputs(model) == set()


def test_a_map_can_say_that_an_input_was_missing_in_training():
    mapping = ColumnMap(features={"age": {"missing_in_training": True}})
    assert "age" not in list_averaged_inputs(
        import_booster(to_pandas_frame(FEATURES), mapping=mapping)
    )


@pytest.mark.parametrize("name", ["credit", "parole", "admission"])
def test_blanking_any_one_input_moves_mean_risk_by_under_two_points(name):
    program = read_program(get_shared_path(f"data/{name}.toml"))
    table = read_labelled(get_shared_path(f"data/{name}.csv"), program)
    # The files are not in random order, and blanking would also remove a shift between slices.
    order = np.random.default_rng(0).permutation(len(table.outcome))
    features, outcome = table.features[order], table.outcome[order]
    candidate = train_model(program, features[:3000], outcome[:3000], pl.DataFrame())
    scorer, later = load_scorer(*serialize_candidate(candidate)), features[3000:5000]
    mean_risk = scorer.predict(later).mean()
    risk_shifts = {
        feature: abs(
            scorer.predict(later.with_columns(pl.lit(None).alias(feature))).mean() - mean_risk
        )
        for feature in list_averaged_inputs(scorer)
    }
    assert len(risk_shifts) > 1
    assert max(risk_shifts.values()) < 0.02, risk_shifts


@pytest.mark.parametrize("on_all", [False, True])
@pytest.mark.parametrize("is_informative", [False, True])
def test_rare_blanks_keep_their_branch_only_if_their_outcomes_support_it(is_informative, on_all):
    rng = np.random.default_rng(0)
    debt = rng.normal(size=3000)
    outcome = rng.logistic(size=3000) < 2 * debt - 2
    blank_count = 40 if is_informative else 5
    debt[:blank_count], outcome[:blank_count] = np.nan, True
    table = pl.DataFrame({"debt": debt, "age": rng.normal(size=3000)}, nan_to_null=True)
    program = make_loans_program(
        features={name: {"type": "number"} for name in table.columns}, groups=[]
    )
    if on_all:
        candidate = train_on_targets(program, table, Targets.from_labels(outcome))
    else:
        candidate = train_model(program, table, outcome, pl.DataFrame())
    score = load_scorer(*serialize_candidate(candidate)).score({"age": 0})
    assert (
        any("too few to learn from" in warning for warning in candidate.card.warnings)
        != is_informative
    )
    if is_informative:
        assert score.probability > 0.7 and not score.warnings
    else:
        assert score.probability < 0.25 and "seldom seen it blank" in format_warnings(score)[0]
