from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost

from finalsay.errors import InvalidInput, InvalidModel
from finalsay.scoring.encoding import Encoder
from finalsay.scoring.families.base import UploadedModel
from finalsay.scoring.loading import create_scorer
from finalsay.scoring.upload.column_map import ColumnMap, read_column_map
from finalsay.scoring.upload.import_model import CheckRows, import_model
from finalsay.scoring.upload.matching import match_columns
from tests.support.models import (
    REGIONS,
    make_loans_program,
    serialize_booster,
    simulate_loans,
    to_dmatrix,
    to_pandas_frame,
    train_booster,
)

pytestmark = pytest.mark.usefixtures("read_in_process")

FIXTURES = Path(__file__).parent / "fixtures"
PROGRAM = make_loans_program()
FEATURES, OUTCOME, GROUPS = simulate_loans()
FRAME = to_pandas_frame(FEATURES)


def build_region_map(**entry):
    return ColumnMap(features={"region": entry})


def import_and_verify(booster, frame, mapping=None, program=PROGRAM, features=FEATURES):
    """Import `booster`, assert that it scores as it does for its owner, and return the scorer."""
    candidate = import_model(
        program, serialize_booster(booster, "ubj"), mapping=mapping, check=CheckRows(features)
    )
    model = create_scorer(candidate.artifact, candidate.layout)
    expected = booster.predict(to_dmatrix(frame))
    np.testing.assert_allclose(model.predict(features), expected, atol=1e-6)
    actual = [score.probability for score in map(model.score, features[:50].to_dicts())]
    np.testing.assert_allclose(actual, expected[:50], atol=1e-6)
    return model


def match_names(names, mapping=None, types=None, program=PROGRAM):
    is_categorical = [column_type == "c" for column_type in types or ["q"] * len(names)]
    loaded = UploadedModel("xgboost", b"", names, is_categorical, [[]] * len(is_categorical))
    return match_columns(program, loaded, mapping or ColumnMap())


@pytest.mark.parametrize("file_format", ["json", "ubj"])
@pytest.mark.parametrize("version", ["2.1.4", "3.0.5", "3.4.1", "3.5.1"])
def test_models_saved_before_and_after_xgboost_3_1_load(version, file_format):
    cases = pl.read_csv(FIXTURES / f"simulated-{version}.csv")
    card = import_model(
        PROGRAM,
        (FIXTURES / f"simulated-{version}.{file_format}").read_bytes(),
        mapping=build_region_map(categories=REGIONS) if version < "3.1" else None,
        check=CheckRows(cases, cases["probability"]),
    ).card
    assert card.largest_difference < 1e-6


@pytest.mark.parametrize(
    ("categories", "message"),
    [(None, "a guess would give wrong scores"), (["west"], "only 1 are named")],
)
def test_categories_are_never_guessed_from_the_programs_values(categories, message):
    model_file = (FIXTURES / "simulated-2.1.4.json").read_bytes()
    with pytest.raises(InvalidModel, match=message):
        import_model(PROGRAM, model_file, mapping=build_region_map(categories=categories))


def test_check_rows_detect_categories_in_the_wrong_order():
    cases = pl.read_csv(FIXTURES / "simulated-2.1.4.csv")
    with pytest.raises(InvalidModel, match="check rows unlike its owner"):
        import_model(
            PROGRAM,
            (FIXTURES / "simulated-2.1.4.json").read_bytes(),
            mapping=build_region_map(categories=sorted(REGIONS)),
            check=CheckRows(cases, cases["probability"].to_numpy()),
        )


def test_columns_and_categories_keep_the_models_own_order():
    frame = FRAME[["region", "owner", "age"]]
    layout = import_and_verify(train_booster(frame, OUTCOME), frame).layout
    assert layout.features == ["region", "owner", "age"]
    assert layout.inputs[0].categories == REGIONS


def test_whole_number_categories_match_the_programs_codes():
    codes = {"west": 7, "north": 300, "south": 2, "east": 5}
    frame = FRAME.assign(region=FRAME.region.cat.rename_categories(codes))
    program = make_loans_program(
        features=PROGRAM.to_stored_dict()["features"] | {"region": {"type": "category"}}
    )
    features = FEATURES.with_columns(pl.col("region").replace_strict(codes).cast(pl.String))
    model = import_and_verify(train_booster(frame, OUTCOME), frame, None, program, features)
    assert model.layout.inputs[3].categories == ["7", "300", "2", "5"]


def test_non_ascii_categories_must_come_from_the_map():
    frame = FRAME.assign(region=FRAME.region.cat.rename_categories({"south": "süd"}))
    booster = train_booster(frame, OUTCOME)
    with pytest.raises(InvalidModel, match="--map"):
        import_model(PROGRAM, serialize_booster(booster))
    features = FEATURES.with_columns(pl.col("region").replace("south", "süd"))
    import_and_verify(
        booster,
        frame,
        build_region_map(categories=list(frame.region.cat.categories)),
        features=features,
    )


def test_an_early_stopped_models_score_and_factors_use_the_same_trees():
    booster = xgboost.train(
        {"objective": "binary:logistic", "eta": 0.8, "num_parallel_tree": 2, "nthread": 1},
        to_dmatrix(FRAME[:700], OUTCOME[:700]),
        100,
        evals=[(to_dmatrix(FRAME[700:], OUTCOME[700:]), "stop")],
        early_stopping_rounds=20,
        verbose_eval=False,
    )
    candidate = import_model(PROGRAM, serialize_booster(booster), check=CheckRows(FEATURES))
    scores = list(
        map(create_scorer(candidate.artifact, candidate.layout).score, FEATURES[:50].to_dicts())
    )
    matrix, best = to_dmatrix(FRAME[:50]), (0, booster.best_iteration + 1)
    truncated_scores = booster.predict(matrix, iteration_range=best)
    assert np.abs(truncated_scores - booster.predict(matrix)).max() > 0.1
    np.testing.assert_allclose([score.probability for score in scores], truncated_scores, atol=1e-6)
    factors = booster.predict(matrix, iteration_range=best, pred_contribs=True)[:, :-1]
    np.testing.assert_allclose([score.contributions for score in scores], factors, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"dummy_na": True}])
def test_a_one_hot_group_appears_as_one_factor(options):
    frame = pd.get_dummies(FRAME, **options)
    booster = train_booster(frame, OUTCOME)
    score = import_and_verify(booster, frame).score(FEATURES.row(0, named=True))
    by_column = booster.predict(to_dmatrix(frame[:1]), pred_contribs=True)[0]
    assert score.features == ["age", "debt", "owner", "region"]
    assert score.contributions[3] == pytest.approx(by_column[3:-1].sum(), abs=1e-5)


def test_a_map_names_bare_columns_and_their_codes():
    codes = {"west": 10, "north": 40, "south": 20, "east": 30}
    matrix = np.column_stack([FRAME.region.map(codes).astype(float), FRAME.age])
    mapping = ColumnMap(
        columns=["zone", "age"], features={"region": {"column": "zone", "codes": codes}}
    )
    assert import_and_verify(train_booster(matrix, OUTCOME), matrix, mapping).layout.features == [
        "region",
        "age",
    ]


def test_numeric_categories_are_fed_as_their_own_numbers():
    program = make_loans_program(features={"region": {"type": "category", "values": [9, -2, 4]}})
    encoder = Encoder(match_names(["region"], build_region_map(numeric=True), program=program))
    assert [encoder.encode_case({"region": code})[0].item() for code in ("-2", "9")] == [-2, 9]


def test_a_dropped_first_category_is_all_zeros_without_a_warning():
    encoder = Encoder(match_names([f"region_{region}" for region in REGIONS]))
    row, blank, unseen = encoder.encode_case({"region": "abroad"})
    assert (row.tolist(), blank, unseen) == ([0, 0, 0, 0], [], [])


def test_a_map_can_leave_one_hot_columns_missing():
    mapping = build_region_map(
        one_hot={"n": "north", "s": "south"}, reference="west", missing="missing"
    )
    encoder = Encoder(match_names(["s", "age", "n"], mapping))
    rows = [
        encoder.encode_case({"age": 5, "region": region})[0] for region in ("north", "west", None)
    ]
    np.testing.assert_array_equal(rows, [[0, 5, 1], [0, 5, 0], [np.nan, 5, np.nan]])


@pytest.mark.parametrize(
    ("names", "types", "mapping", "message"),
    [
        ([], ["q"], None, "have no names"),
        ([], ["q"], ColumnMap(columns=["age", "debt"]), "lists 2 columns"),
        (["Age"], None, None, "Did you mean 'age'"),
        (["age", "age"], None, None, "2 columns named"),
        (["age"], ["c"], None, "as a category"),
        (["region"], None, None, "numeric = true"),
        (["region"], None, build_region_map(numeric=True), "numerals"),
        (
            ["region"],
            ["c"],
            build_region_map(categories=["a", "b"]),
            "None of the model's categories",
        ),
        (["region_moon"], None, None, "not a feature"),
        (["age"], None, build_region_map(column="zone"), "no column 'zone'"),
        (["age"], None, ColumnMap(features={"regio": {}}), "Did you mean 'region'"),
        (
            ["x"],
            None,
            ColumnMap(features={name: {"column": "x"} for name in ("age", "debt")}),
            "twice",
        ),
    ],
)
def test_columns_that_do_not_match_are_refused_with_the_fix(names, types, mapping, message):
    with pytest.raises(InvalidModel, match=message):
        match_names(names, mapping, types)


def test_check_data_gives_the_baseline_and_figures_where_outcomes_are_known():
    file = serialize_booster(train_booster(FRAME, OUTCOME, scale_pos_weight=8))
    outcomes = pl.Series([None] * 100 + OUTCOME[100:].tolist())
    card = import_model(PROGRAM, file, check=CheckRows(FEATURES, None, outcomes, GROUPS)).card
    assert (card.source, card.baseline.rows, card.overall.rows) == ("uploaded", 1500, 1400)
    assert sum(group.rows for group in card.groups["sex"].values()) == 1400
    assert card.calibration.passed is False
    assert card.calibration.warning in card.warnings


def test_a_model_with_an_inverted_target_gets_a_warning():
    file = serialize_booster(train_booster(FRAME, ~OUTCOME))
    card = import_model(PROGRAM, file, check=CheckRows(FEATURES, outcomes=OUTCOME)).card
    assert any("wrong way round" in warning for warning in card.warnings)


def test_a_dummy_of_a_boolean_is_refused_with_the_fix():
    with pytest.raises(InvalidModel, match=r"'owner'.*type = \"category\""):
        match_names(["age", "owner_no"])


def test_a_map_reads_from_toml_or_json(tmp_path):
    (tmp_path / "m.toml").write_text("[features.region]\ncategories = [2, 1]")
    (tmp_path / "m.json").write_text('{"features": {"region": {"categories": ["2", "1"]}}}')
    for name in ("m.toml", "m.json"):
        assert read_column_map(tmp_path / name) == build_region_map(categories=["2", "1"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.yaml", "", "end in .toml or .json"),
        ("m.toml", "[features", "not valid TOML"),
        ("m.json", "[" * 5000, "not valid JSON"),
        ("m.json", "[]", "dictionary"),
        ("m.toml", "[features.a]\ncategorys = []", "Did you mean 'categories'"),
        ("m.toml", "[features.a]\ncategories = [1, 1]", "more than once"),
        ("m.toml", "[features.a]\ncategories = [1]\nnumeric = true", "only one of"),
    ],
    ids=range(7),
)
def test_a_faulty_map_is_refused_by_name(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InvalidInput, match=message):
        read_column_map(tmp_path / name)
