"""Exported pipelines must reproduce their owners' `predict_proba`."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)
from xgboost import XGBClassifier, XGBRegressor

from finalsay.errors import InvalidInput, InvalidModel, InvalidTable
from finalsay.scoring.loading import load_scorer
from finalsay.scoring.upload.column_map import ColumnMap
from finalsay.scoring.upload.import_model import import_model
from finalsay.sklearn import export
from tests.support.models import (
    format_warnings,
    make_loans_program,
    serialize_candidate,
    simulate_loans,
)

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("read_in_process")]

PROGRAM = make_loans_program(
    features={
        "age": {"type": "number"},
        "debt": {"type": "number"},
        "owner": {"type": "boolean"},
        "region": {"type": "category"},
        "grade": {"type": "category", "values": [1, 2, 3, 4]},
    }
)
NUMBERS = ["age", "debt"]


def draw_cases(row_count, seed, rare_regions=("Hermitage", "North", "NA")):
    features, outcome, _ = simulate_loans(row_count, seed)
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({column.name: column.to_numpy() for column in features})
    frame["age"] += rng.random(row_count).round(2)
    frame["grade"] = rng.integers(1, 4, row_count)
    frame.loc[: len(rare_regions) - 1, "region"] = rare_regions
    return frame, outcome | ((frame.grade == 2) & (rng.random(row_count) < 0.3)).to_numpy()


FRAME, OUTCOME = draw_cases(1200, 0)
LATER = draw_cases(400, 1, rare_regions=["Hermitage", "North", "moon", "moon", "NA"])[0]


def build_classifier(**settings):
    return XGBClassifier(n_estimators=25, max_depth=4, n_jobs=1, **settings)


def build_one_hot(**options):
    return OneHotEncoder(**{"handle_unknown": "ignore"} | options)


def build_pipeline(numbers, categories, sparse=False, model=None, **options):
    columns = make_column_transformer(
        (numbers, NUMBERS),
        (categories, ["region", "grade"]),
        sparse_threshold=float(sparse),
        **{"remainder": "passthrough"} | options,
    )
    return make_pipeline(columns, model or build_classifier())


def build_scaled_pipeline():
    return build_pipeline(StandardScaler(), build_one_hot())


def build_imputer(**options):
    return make_pipeline(SimpleImputer(**options), StandardScaler())


PIPELINES = {
    "scaler and dense one-hot": build_scaled_pipeline,
    "sparse one-hot": lambda: build_pipeline("passthrough", build_one_hot(), sparse=True),
    "sparse, scaled before": lambda: build_pipeline(
        StandardScaler(), build_one_hot(drop="first"), sparse=True
    ),
    "sparse, scaled after": lambda: make_pipeline(
        build_pipeline("passthrough", build_one_hot(), sparse=True)[0],
        StandardScaler(with_mean=False),
        build_classifier(),
    ),
    "imputers": lambda: build_pipeline(
        build_imputer(strategy="median", add_indicator=True),
        make_pipeline(SimpleImputer(strategy="most_frequent"), build_one_hot()),
        remainder="drop",
    ),
    "imputer after scaler": lambda: build_pipeline(
        make_pipeline(StandardScaler(), SimpleImputer()), build_one_hot(sparse_output=False)
    ).set_output(transform="pandas"),
    "imputer of -999": lambda: build_pipeline(
        SimpleImputer(strategy="constant", fill_value=-999),
        build_one_hot(),
        model=build_classifier(missing=-999),
    ),
    "pooled rare categories": lambda: build_pipeline(
        "drop", build_one_hot(min_frequency=240, handle_unknown="infrequent_if_exist")
    ),
    "ordinal": lambda: build_pipeline(
        "passthrough", OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    ),
    "every column encoded": lambda: make_pipeline(
        build_one_hot(drop="if_binary"), build_classifier()
    ),
    "columns chosen in other ways": lambda: make_pipeline(
        ColumnTransformer(
            [
                ("slice", StandardScaler(), slice(0, 2)),
                ("text", build_one_hot(), make_column_selector(pattern="region|owner")),
                ("none", StandardScaler(), []),
                ("place", StandardScaler(), [-1]),
            ]
        ),
        "passthrough",
        build_classifier(objective="reg:logistic"),
    ),
    "grid search": lambda: GridSearchCV(
        build_scaled_pipeline(), {"xgbclassifier__max_depth": [2]}, cv=2
    ),
    "sigmoid": lambda: CalibratedClassifierCV(build_scaled_pipeline(), cv=2, ensemble=False),
    "isotonic": lambda: CalibratedClassifierCV(
        FrozenEstimator(build_scaled_pipeline().fit(FRAME[600:], OUTCOME[600:])), method="isotonic"
    ),
    "calibrated last step": lambda: build_pipeline(
        "passthrough",
        build_one_hot(),
        model=CalibratedClassifierCV(build_classifier(), cv=2, ensemble=False),
    ),
}


@pytest.fixture
def export_and_load(tmp_path):
    def host(fitted, sample=FRAME[100:300], program=PROGRAM):
        export(fitted, sample, tmp_path / "model.finalsay")
        candidate = import_model(program, (tmp_path / "model.finalsay").read_bytes())
        return load_scorer(*serialize_candidate(candidate)), candidate

    return host


def assert_scores_like(scorer, expected, frame):
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    rows = [PROGRAM.check_features(dict.fromkeys(PROGRAM.features) | row) for row in records]
    np.testing.assert_allclose([scorer.score(row).probability for row in rows], expected, atol=1e-5)
    np.testing.assert_allclose(scorer.predict(pl.DataFrame(rows)), expected, atol=1e-5)


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_scores_as_for_its_owner_on_other_rows_blanks_and_unseen_included(
    name, export_and_load
):
    fitted = PIPELINES[name]().fit(FRAME, OUTCOME)
    scorer, candidate = export_and_load(fitted)
    later = pd.concat([LATER, FRAME[:400]], ignore_index=True)
    later.loc[10:20, "grade"] = 4
    assert_scores_like(scorer, fitted.predict_proba(later)[:, 1], later)
    assert candidate.card.largest_difference < 1e-5
    assert b"Hermitage" not in repr(serialize_candidate(candidate)).encode()


def test_single_precision_columns_are_scaled_in_single_precision(export_and_load):
    single = FRAME[["age", "debt", "grade"]].astype({"age": "f4", "debt": "f4", "grade": "i2"})
    fitted = make_pipeline(StandardScaler(), build_classifier()).fit(single, OUTCOME)
    assert_scores_like(
        export_and_load(fitted, single[:50])[0], fitted.predict_proba(single)[:, 1], single
    )


@pytest.mark.parametrize(
    "preprocessors", [[], [SimpleImputer(missing_values=-999)]], ids=["bare", "imputed"]
)
def test_a_missing_value_code_and_a_blank_score_alike(preprocessors, export_and_load):
    coded = FRAME[NUMBERS].fillna(-999)
    model = build_classifier() if preprocessors else build_classifier(missing=-999)
    fitted = make_pipeline(*preprocessors, model).fit(coded, OUTCOME)
    features = PROGRAM.to_stored_dict()["features"] | {"debt": {"type": "number", "min": 0}}
    scorer, _ = export_and_load(fitted, coded[:100], make_loans_program(features=features))
    for frame in (coded, FRAME[NUMBERS]):
        assert_scores_like(scorer, fitted.predict_proba(coded)[:, 1], frame)


def test_a_bare_model_keeps_its_own_categories(export_and_load):
    frame = FRAME.replace({"region": {"south": "süd"}}).astype({"region": "category"})
    fitted = build_classifier(enable_categorical=True).fit(frame, OUTCOME)
    assert_scores_like(
        export_and_load(fitted, frame[100:300])[0], fitted.predict_proba(frame)[:, 1], frame
    )


def test_an_early_stopped_model_is_cut_as_its_predict_proba_cuts_it(export_and_load):
    fitted = build_classifier(early_stopping_rounds=10, learning_rate=0.9)
    validation_set = [(FRAME[NUMBERS][600:], OUTCOME[600:])]
    fitted.fit(FRAME[NUMBERS][:600], OUTCOME[:600], eval_set=validation_set, verbose=False)
    assert export_and_load(fitted)[1].card.rounds.startswith(
        f"The first {fitted.best_iteration + 1} of"
    )


def test_a_model_of_several_classes_is_refused(tmp_path):
    with pytest.raises(InvalidModel, match=r'several classes.*source = "caller"'):
        export(build_classifier().fit(FRAME[NUMBERS], FRAME.grade - 1), FRAME, tmp_path / "model")


def test_a_logistic_regressor_fitted_on_an_array_is_accepted(export_and_load):
    fitted = XGBRegressor(objective="reg:logistic", n_estimators=5, n_jobs=1)
    fitted.fit(FRAME[NUMBERS].to_numpy(), OUTCOME)
    scorer, _ = export_and_load(fitted, FRAME[NUMBERS][:100])
    assert_scores_like(scorer, fitted.predict(LATER[NUMBERS]), LATER[NUMBERS])


def test_a_polars_sample_with_outcomes_and_groups_gives_the_cards_figures(export_and_load):
    features, outcome, groups = simulate_loans(600)
    columns = make_column_transformer((build_one_hot(), ["region"]), remainder="passthrough")
    fitted = make_pipeline(columns, build_classifier()).fit(features, outcome)
    sample = features.with_columns(*groups, outcome=pl.Series(outcome), name=pl.lit("private"))
    _, candidate = export_and_load(fitted, sample)
    assert (candidate.card.overall.rows, set(candidate.card.groups["sex"])) == (600, {"f", "m"})
    assert "private" not in repr(serialize_candidate(candidate))


@pytest.mark.parametrize("sparse", [False, True])
def test_inputs_without_a_pipeline_rule_are_averaged_out(sparse, export_and_load):
    """Training had no blank debt, and its encoder would raise an error on a new region."""
    full = FRAME.fillna({"debt": 0})
    fitted = build_pipeline("passthrough", OneHotEncoder(), sparse).fit(full, OUTCOME)
    scorer, _ = export_and_load(fitted, full[100:300])
    case = {"age": 30, "debt": None, "owner": True, "region": "moon", "grade": "2"}
    score = scorer.score(case)
    assert {name for name, _ in score.select_top_factors(6, 6)} == {"age", "owner", "grade"}
    assert [warning.handling for warning in score.warnings] == ["left_out", "left_out"]


def test_an_imputer_does_not_let_an_empty_case_be_scored(export_and_load):
    scorer, _ = export_and_load(PIPELINES["imputers"]().fit(FRAME, OUTCOME))
    case = {"age": None, "debt": None, "region": None, "grade": "2"}
    assert format_warnings(scorer.score(case)) == [
        "age is blank, so the model used its owner's stand-in for a blank."
    ]
    with pytest.raises(InvalidInput, match="2 of the 2"):
        scorer.score(case | {"grade": None})


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (make_pipeline(SimpleImputer(), PCA(1), build_classifier()), "^PCA cannot"),
        (
            make_pipeline(make_column_transformer((MinMaxScaler(), ["age"])), build_classifier()),
            "^MinMax",
        ),
        (
            make_pipeline(FunctionTransformer(np.log1p), build_classifier()),
            "^FunctionTransformer cannot",
        ),
        (make_pipeline(SimpleImputer(), GaussianNB()), "^GaussianNB cannot"),
        (make_pipeline(StandardScaler(), StandardScaler(), build_classifier()), "after another"),
        (CalibratedClassifierCV(build_classifier(), cv=2), "ensemble=False"),
        (XGBRegressor(n_estimators=2), "reg:squarederror"),
    ],
)
def test_an_unsupported_step_is_refused_by_name(estimator, message, tmp_path):
    estimator.fit(FRAME[NUMBERS], OUTCOME)
    with pytest.raises(InvalidModel, match=message) as refusal:
        export(estimator, FRAME[:50], tmp_path / "model")
    assert 'source = "caller"' in refusal.value.message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("sample", "message"),
    [(FRAME[:3], "has 3 rows"), (FRAME[["age"]], "lacks.*debt"), (FRAME.to_numpy(), "data frame")],
)
def test_an_invalid_sample_is_rejected(sample, message, tmp_path):
    with pytest.raises(InvalidTable, match=message):
        export(build_classifier().fit(FRAME[NUMBERS], OUTCOME), sample, tmp_path / "model")


def test_an_exported_file_is_checked_like_any_other(tmp_path):
    export(build_classifier().fit(FRAME[NUMBERS], OUTCOME), FRAME[:50], tmp_path / "model")
    file = (tmp_path / "model").read_bytes()
    content = dict(reversed(json.loads(file).items()))
    for change, message in [
        (
            {"probabilities": [probability + 2e-4 for probability in content["probabilities"]]},
            "unlike its owner",
        ),
        ({"probabilities": [0.5]}, "incomplete"),
        ({"rows": "AAAA"}, "rows are damaged"),
        ({"model": "AAAA"}, "no supported format"),
        ({"finalsay_export": 2}, "this release"),
    ]:
        with pytest.raises(InvalidModel, match=message):
            import_model(PROGRAM, json.dumps(content | change, indent=1).encode())
    with pytest.raises(InvalidModel, match="damaged"):
        import_model(PROGRAM, file[:500])
    with pytest.raises(InvalidInput, match="its own map"):
        import_model(PROGRAM, file, mapping=ColumnMap())
    narrow = make_loans_program(
        features={"age": {"type": "number", "max": 5}, "debt": {"type": "number"}}
    )
    with pytest.raises(InvalidTable, match=r"(?s)The exported sample.*age"):
        import_model(narrow, file)
