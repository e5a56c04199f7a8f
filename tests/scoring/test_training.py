import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.metrics import brier_score_loss, confusion_matrix, roc_auc_score

from finalsay.errors import InvalidInput, InvalidProgram, InvalidTable
from finalsay.program import Feature, read_program
from finalsay.schemas.cards import Card
from finalsay.scoring.card import compute_grant_rate
from finalsay.scoring.loading import create_scorer
from finalsay.scoring.metrics import check_calibration, compute_group_metrics, compute_metrics
from finalsay.scoring.training.targets import Targets
from finalsay.scoring.training.train import train_model, train_on_targets
from finalsay.tabular.labelled import read_labelled
from tests.support.models import make_loans_program, simulate_loans
from tests.support.prerequisites import get_shared_path


@pytest.mark.parametrize(("name", "auc"), [("credit", 0.77), ("parole", 0.72), ("admission", 0.75)])
def test_a_model_of_real_data_ranks_the_last_fifth_well(name, auc):
    program = read_program(get_shared_path(f"data/{name}.toml"))
    table = read_labelled(get_shared_path(f"data/{name}.csv"), program)
    split_index = len(table.outcome) * 4 // 5
    candidate = train_model(
        program,
        table.features[:split_index],
        table.outcome[:split_index],
        table.groups[:split_index],
    )
    scores = create_scorer(candidate.artifact, candidate.layout).predict(
        table.features[split_index:]
    )
    assert roc_auc_score(table.outcome[split_index:], scores) >= auc
    assert candidate.card.calibration.passed
    assert candidate.card.explainer == "tables"


def test_training_is_repeatable_and_reports_progress(trained):
    steps = []
    repeated = train_model(
        make_loans_program(), *simulate_loans(3000), progress=lambda *step: steps.append(step)
    )
    assert repeated == trained
    assert steps == sorted(steps)
    assert steps[-1][0] == steps[-1][1]


def test_an_additive_risk_gets_shallow_trees(trained):
    assert trained.card.depth == 1


def test_an_interaction_gets_deeper_trees():
    features, _, groups = simulate_loans(1000)
    outcome = ((features["age"] > 40) ^ features["owner"]).to_numpy()
    assert train_model(make_loans_program(), features, outcome, groups).card.overall.auc > 0.99


def test_the_card_is_from_rows_that_the_model_never_saw():
    features, outcome, groups = simulate_loans(1000)
    noise = features.with_columns(age=pl.Series(np.random.default_rng(1).random(1000)))
    card = train_model(
        make_loans_program(), noise, np.random.default_rng(2).permutation(outcome), groups
    ).card
    assert (card.rows, card.overall.rows) == (1000, 200)
    assert any("no better than chance" in warning for warning in card.warnings)


def test_a_feature_marked_as_no_input_stays_out():
    features = make_loans_program().to_stored_dict()["features"]
    features["age"]["input"] = False
    candidate = train_model(
        make_loans_program(features=features, groups=[]), *simulate_loans()[:2], pl.DataFrame()
    )
    assert candidate.layout.features == ["debt", "owner", "region"]


def test_training_accepts_special_characters_in_names_and_empty_columns():
    features, outcome, groups = simulate_loans(300)
    names = {"age": 'âge [in "years"] < 70\t\\', "debt": "^.*", "owner": "a*", "region": "count"}
    feature_specs = {
        names[name]: spec
        for name, spec in make_loans_program().to_stored_dict()["features"].items()
    }
    features = features.rename(names).with_columns(empty=pl.lit(None, pl.String))
    program = make_loans_program(features=feature_specs | {"empty": {"type": "category"}})
    candidate = train_model(program, features, outcome, groups)
    assert candidate.card.overall.auc > 0.7
    assert "empty never varies, so the model ignores it." in candidate.card.warnings


@pytest.mark.parametrize(
    ("changes", "rows", "adverse", "error_type", "message"),
    [
        ({}, 0, 0, InvalidTable, "at least 100 rows"),
        ({}, 99, 40, InvalidTable, "at least 100 rows"),
        ({}, 200, 0, InvalidTable, "0 of 200 are adverse"),
        ({}, 200, 195, InvalidTable, "of each outcome"),
        ({"features": {}}, 200, 80, InvalidProgram, "no features"),
        ({"thresholds": []}, 200, 80, InvalidProgram, "no thresholds"),
        ({"features": {"pay": {"type": "number"}}}, 200, 80, InvalidTable, "lacks .* pay"),
    ],
)
def test_an_invalid_table_or_program_is_rejected_with_the_reason(
    changes, rows, adverse, error_type, message
):
    features, _, groups = simulate_loans(200)
    with pytest.raises(error_type, match=message):
        train_model(
            make_loans_program(**changes), features[:rows], np.arange(rows) < adverse, groups[:rows]
        )


@pytest.mark.parametrize("grants", ["low", "high"])
def test_figures_agree_with_scikit_learn(grants):
    rng = np.random.default_rng(0)
    probability = rng.random(500).round(1)
    outcome = rng.random(500) < probability
    metrics = compute_metrics(make_loans_program(grants=[grants]), outcome, probability)
    rates = confusion_matrix(outcome, probability >= 0.3, normalize="true")
    assert metrics.auc == pytest.approx(roc_auc_score(outcome, probability))
    assert metrics.brier == pytest.approx(brier_score_loss(outcome, probability))
    assert metrics.false_positive_rate == pytest.approx(rates[0, 1])
    assert metrics.false_negative_rate == pytest.approx(rates[1, 0])
    assert metrics.grant_rate == np.mean(
        probability < 0.3 if grants == "low" else probability >= 0.3
    )


def test_small_groups_are_suppressed_and_what_cannot_be_computed_is_null():
    group = pl.Series(["few"] * 9 + ["safe"] * 10 + [None] * 20)
    by_group = compute_group_metrics(
        make_loans_program(), np.arange(39) > 30, np.linspace(0, 1, 39), group
    )
    assert "few" not in by_group and by_group["(small groups)"] is None
    assert by_group["safe"].auc is by_group["safe"].false_negative_rate is None
    assert by_group["(missing)"].rows == 20


def test_the_calibration_check_warns_of_inflated_risks_and_seldom_of_true_ones():
    rng = np.random.default_rng(0)

    def run_check(power):
        risk = rng.beta(2, 5, 600)
        return check_calibration(
            compute_metrics(make_loans_program(), rng.random(600) < risk, risk**power)
        )

    assert sum(not run_check(1).passed for _ in range(200)) <= 6
    assert "poorly calibrated" in run_check(0.6).warning


def test_the_baseline_gives_the_grant_rate_under_other_thresholds(trained, model):
    card = Card.model_validate_json(trained.card.model_dump_json())
    scores = model.predict(simulate_loans(3000)[0])
    for line in (0.1, 0.3, 0.6):
        low, high = (make_loans_program(thresholds=[line], grants=[end]) for end in ("low", "high"))
        assert compute_grant_rate(card, low) == pytest.approx(np.mean(scores < line), abs=0.002)
        assert compute_grant_rate(card, high) == pytest.approx(np.mean(scores >= line), abs=0.002)


def test_the_baseline_accounts_for_every_row_and_names_no_rare_value():
    features, outcome, groups = simulate_loans(500)
    features[0, "region"], features[1, "age"] = "abroad", 123456.0
    card = train_model(make_loans_program(), features, outcome, groups).card
    for summary in card.baseline.features.values():
        shares = [*summary.shares, *summary.categories.values(), summary.other, summary.missing]
        assert sum(shares) == pytest.approx(1)
    assert card.baseline.features["debt"].edges == [1, 2.5, 4]
    assert "abroad" not in card.model_dump_json()
    assert max(card.baseline.features["age"].edges) < 70


def test_no_category_of_under_ten_rows_is_stored_with_a_model():
    features, outcome, groups = simulate_loans(500)
    features[list(range(9)), "region"], features[list(range(9, 19)), "region"] = "abroad", "tenfold"
    groups[list(range(9)), "sex"] = "undisclosed"
    for candidate in (
        train_model(make_loans_program(), features, outcome, groups),
        train_on_targets(make_loans_program(), features, Targets.from_labels(outcome)),
    ):
        stored = (
            candidate.artifact.decode()
            + candidate.layout.model_dump_json()
            + candidate.card.model_dump_json()
        )
        assert "abroad" not in stored and "undisclosed" not in stored and "tenfold" in stored
        warnings = (
            create_scorer(candidate.artifact, candidate.layout)
            .score({"age": 30, "owner": True, "region": "abroad"})
            .warnings
        )
        assert any(warning.value == "abroad" for warning in warnings)


def train_late_payment_model(code=-7.0, **feature_options):
    """Train a model whose risk falls with months since a late payment, and is lowest for `code`."""
    rng = np.random.default_rng(0)
    months, never_late = rng.integers(0, 60, 4000).astype(float), rng.random(4000) < 0.4
    age = rng.integers(18, 70, 4000).astype(float)
    outcome = rng.random(4000) < np.where(never_late, 0.05, expit(1 - months / 25))
    months = np.where(never_late, code, months)
    months[:3] = -9
    number = {"type": "number", "min": 0, "max": 100, "special": [code, -9], **feature_options}
    program = make_loans_program(features={"months": number, "age": {"type": "number"}}, groups=[])
    candidate = train_model(
        program, pl.DataFrame({"months": months, "age": age}), outcome, pl.DataFrame()
    )
    return create_scorer(candidate.artifact, candidate.layout)


def predict_risks(model, months):
    return model.predict(pl.DataFrame({"months": months, "age": 40.0}, strict=False))


def test_a_special_code_is_not_treated_as_a_quantity():
    low, high = train_late_payment_model(-7.0), train_late_payment_model(999.0)
    assert (
        predict_risks(low, [-7.0, 0, 30, 100]).tolist()
        == predict_risks(high, [999.0, 0, 30, 100]).tolist()
    )
    score = low.score({"months": -7, "age": 40})
    assert (score.features, score.warnings) == (["months", "age"], [])
    assert score.contributions[0] < -1


def test_a_code_too_rare_to_learn_and_a_blank_contribute_nothing():
    model = train_late_payment_model()
    for value in (-9, None):
        score = model.score({"months": value, "age": 40})
        assert score.contributions[0] == 0 and score.warnings[0].feature == "months"


def test_a_monotone_number_moves_risk_one_way_and_leaves_its_special_code_free():
    months = np.arange(101.0)
    against_trend = train_late_payment_model(monotone="up")
    assert (np.diff(predict_risks(against_trend, months)) >= 0).all()
    model = train_late_payment_model(monotone="down")
    assert (np.diff(predict_risks(model, months)) <= 0).all()
    never, recent, long_ago = predict_risks(model, [-7.0, 2, 55])
    assert never < 0.12 and 0.2 < long_ago < 0.35 and recent > 0.55


def test_a_special_code_passes_the_range_check_and_its_neighbours_do_not(tmp_path):
    number = {"type": "number", "min": 0, "max": 100, "special": [-7]}
    program = make_loans_program(features={"months": number}, groups=[])
    assert program.check_features({"months": -7}) == {"months": -7}
    with pytest.raises(InvalidInput, match=r"0 to 100, or a special code \(-7\)"):
        program.check_features({"months": -6})
    (file := tmp_path / "rows.csv").write_text("months,outcome\n-7,1\n3,0\n")
    assert read_labelled(file, program).features["months"].to_list() == [-7, 3]
    file.write_text("months,outcome\n-6,1\n3,0\n")
    with pytest.raises(InvalidTable, match="special code"):
        read_labelled(file, program)
    with pytest.raises(ValueError, match="only a number"):
        Feature(type="category", monotone="up")
