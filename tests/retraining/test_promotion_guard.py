"""The promotion guard applies to trained, retrained and uploaded models alike."""

import json

import numpy as np
import polars as pl
import pytest
import xgboost
from scipy.special import expit, logit
from typer.testing import CliRunner

from finalsay.cli import app
from finalsay.client import Client
from finalsay.errors import Conflict, InvalidInput, InvalidTable, PromotionRefused
from finalsay.registry.models import describe_model, needs_comparison, promote_model, register_model
from finalsay.registry.programs import apply_program
from finalsay.retraining.evaluation_set import EvaluationSet
from finalsay.retraining.weighted_metrics import WeightedMetrics
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.scoring.training.train import train_model
from finalsay.workers.retraining import (
    ModelUpload,
    attach_comparison,
    build_uploaded_candidate,
    compare_with_active_model,
)
from tests.support.casework import decide_cases, read_entry_bodies
from tests.support.toy import make_toy_program, make_toy_table


def build_upload(target=lambda table, outcome: outcome, inputs=("risk",), rows=1500, **settings):
    """Return an XGBoost model file and its check rows as CSV."""
    table, outcome = make_toy_table(6000, seed=7)
    settings = {"objective": "binary:logistic", "max_depth": 2, "nthread": 1} | settings

    def build_matrix(frame, label=None):
        return xgboost.DMatrix(frame.select(inputs).to_numpy(), label, feature_names=list(inputs))

    booster = xgboost.train(settings, build_matrix(table, target(table, outcome)), 20)
    check, check_outcomes = make_toy_table(rows, seed=8)
    sex = pl.Series(["only one", *np.resize(["f", "m"], rows - 1)])
    check = check.with_columns(
        probability=booster.predict(build_matrix(check)), outcome=check_outcomes, sex=sex
    )
    return bytes(booster.save_raw("json")), check.write_csv().encode()


def upload_model(site, file, check=None):
    candidate = build_uploaded_candidate(site.service, "toy", ModelUpload(file, None, check))
    registry = site.service.registry
    version = register_model(registry, "toy", candidate, actor="test")
    return describe_model(registry.load_state("toy"), version)


def try_promote(site, version, **body):
    """Promote `version`, and return the promotion or the message of its refusal."""
    registry = site.service.registry
    is_guarded = needs_comparison(registry.load_state("toy"), version)
    comparison = compare_with_active_model(site.service, "toy", version) if is_guarded else None
    try:
        return promote_model(registry, "toy", version, actor="test", comparison=comparison, **body)
    except PromotionRefused as refusal:
        return str(refusal)


@pytest.fixture
def site_without_model(site):
    apply_program(site.service.registry, make_toy_program(), actor="test")
    return site


@pytest.mark.parametrize(
    ("model_options", "checked", "expected_text"),
    [
        ({}, False, "never checked"),
        ({"target": lambda table, outcome: ~outcome}, True, "wrong way round"),
        ({"target": lambda table, outcome: 0.5 + outcome / 2}, True, "grants nobody"),
        ({"target": lambda table, outcome: outcome / 10}, True, "grants everybody"),
    ],
)
def test_a_faulty_first_model_is_promoted_only_by_force_with_a_reason(
    site_without_model, model_options, checked, expected_text
):
    file, check = build_upload(**model_options)
    model = upload_model(site_without_model, file, check if checked else None)
    assert model.status == "candidate" and [
        expected_text in objection for objection in model.objections
    ] == [True]
    for body in ({}, {"force": True}, {"force": True, "reason": " "}, {"reason": "why"}):
        refusal = try_promote(site_without_model, "1", **body)
        assert expected_text in refusal and "--force --reason" in refusal
    assert try_promote(site_without_model, "1", force=True, reason="A drill.").forced
    (entry,) = read_entry_bodies(site_without_model.service, "toy", EntryKind.PROMOTION)
    assert (entry["reason"], entry["objections"]) == ("A drill.", model.objections)
    assert (
        site_without_model.get("/models", "auditor").json()["items"][0]["forced_because"]
        == "A drill."
    )


def test_a_valid_first_model_becomes_active_and_an_identical_one_passes_the_guard(
    site_without_model,
):
    assert upload_model(site_without_model, *build_upload()).status == "active"
    assert upload_model(site_without_model, *build_upload()).objections == []
    assert try_promote(site_without_model, "2").forced is False


def test_an_auc_under_one_half_by_chance_is_no_objection(site_without_model):
    file, check = build_upload(rows=60)
    rows = pl.read_csv(check)
    model = upload_model(
        site_without_model, file, rows.with_columns(outcome=rows["x1"] > 0).write_csv().encode()
    )
    assert abs(model.card.overall.auc - 0.5) < 0.15 and model.status == "active"


def halve_low_risks(table, outcome):
    risk = table["risk"].to_numpy()
    return np.where(risk < 0.45, risk / 2, risk)


def inflate_high_risks(table, outcome):
    risk = table["risk"].to_numpy()
    return np.where(risk > 0.3, 0.7 + 0.3 * risk, risk)


@pytest.mark.parametrize(
    ("model_options", "expected_text"),
    [
        ({"inputs": ("x0",)}, "ranks cases worse than model 1"),
        ({"target": inflate_high_risks}, "clearly worse calibrated than model 1"),
        ({"target": halve_low_risks}, "more than 10 points"),
    ],
)
def test_a_candidate_is_compared_with_the_active_model_on_its_check_rows(
    site, model_options, expected_text
):
    comparison = upload_model(site.install(), *build_upload(**model_options)).card.comparison
    assert (comparison.basis, comparison.cases, comparison.needs_force) == ("own_rows", 1500, True)
    assert expected_text in try_promote(site, "2")
    assert try_promote(site, "2", force=True, reason="A drill.").forced
    assert try_promote(site, "1").forced is False


def test_a_trained_model_is_compared_with_the_active_one_on_its_held_out_rows(site):
    table, outcome = make_toy_table(1500, seed=3)
    program = make_toy_program(groups=[], features={"x0": {"type": "number"}})
    candidate = attach_comparison(
        site.install().service, "toy", train_model(program, table, outcome, pl.DataFrame())
    )
    assert candidate.cases is None and candidate.card.comparison.cases == 300
    register_model(site.service.registry, "toy", candidate, actor="test")
    with pytest.raises(PromotionRefused, match="ranks cases worse"):
        promote_model(site.service.registry, "toy", "2", actor="test")


def test_a_model_trained_on_the_active_models_table_is_compared_on_rows_neither_learned(
    site, tmp_path
):
    (table, outcome), path = make_toy_table(1500), tmp_path / "table.csv"
    apply_program(site.service.registry, make_toy_program(), actor="test")

    def train_on_first_rows(row_count, *options):
        table.with_columns(outcome=outcome).head(row_count).write_csv(path)
        return json.loads(site.invoke("train", "toy", path, "--json", *options).stdout)["card"]

    first, repeated = train_on_first_rows(1000), train_on_first_rows(1000)
    assert repeated["comparison"]["difference"]["value"] == 0
    assert repeated["comparison"]["active"]["auc"]["value"] == pytest.approx(
        first["overall"]["auc"]
    )
    assert 100 < train_on_first_rows(1500, "--seed", 1)["comparison"]["cases"] < 200


def test_the_comparison_shows_each_group_and_the_entry_names_no_rare_one(site):
    file, check = build_upload(target=halve_low_risks)
    groups = upload_model(site.install(), file, check).card.comparison.groups
    women = pl.read_csv(check).filter(sex="f")
    assert groups["sex"]["f"].grant_rates.candidate == (women["probability"] < 0.25).mean()
    assert list(groups["sex"]) == ["f", "m"] and groups["region"]["2"].active_auc > 0.7
    assert "only one" not in str(read_entry_bodies(site.service, "toy", EntryKind.MODEL))


def test_grant_rates_use_current_cases_and_thresholds(site):
    upload_model(site.install(), *build_upload(target=halve_low_risks))
    table = make_toy_table(250, seed=4)[0]
    decide_cases(site.service, "toy", table)
    assert compare_with_active_model(site.service, "toy", "2").grant_rates.exceeds_max_shift
    site.install(thresholds=[0.6, 0.8])
    rates = compare_with_active_model(site.service, "toy", "2").grant_rates
    scores = site.service.registry.get_scorer("toy", "2").predict(table)
    assert (rates.cases, rates.candidate, rates.exceeds_max_shift) == (
        250,
        np.mean(scores < 0.6),
        False,
    )


def test_the_groups_grant_rates_come_from_the_same_cases_as_the_whole(site):
    upload_model(site.install(), *build_upload(target=halve_low_risks))
    decide_cases(site.service, "toy", make_toy_table(250, seed=4)[0])
    comparison = compare_with_active_model(site.service, "toy", "2")
    regions = comparison.groups["region"].values()
    assert (
        sum(region.grant_rates.cases for region in regions) == comparison.grant_rates.cases == 250
    )
    assert all(region.active_auc > 0.7 for region in regions)


def test_ledger_cases_give_the_auc_when_check_rows_have_no_outcomes(site):
    decide_cases(site.install().service, "toy", *make_toy_table(300, seed=4))
    file, check = build_upload(inputs=("x0",))
    model = upload_model(site, file, pl.read_csv(check).drop("outcome").write_csv().encode())
    assert model.card.comparison.basis == "all_outcomes" and model.card.comparison.ranks_worse


def test_promoting_another_model_in_between_does_not_clear_a_candidate(site):
    upload_model(site.install(), *build_upload(target=inflate_high_risks))
    upload_model(site, *build_upload())
    try_promote(site, "3", force=True, reason="A drill.")
    assert "worse calibrated than model 1" in try_promote(site, "2")


def test_calibration_difference_has_few_false_positives_and_detects_a_shift():
    rng = np.random.default_rng(0)

    def is_worse_calibrated(row_count, shift):
        first_signal, second_signal = rng.normal(size=(2, row_count))
        truth = expit(first_signal + second_signal - 1)
        # The mean of the truth over what a model cannot see, so each is calibrated.
        hidden = np.linspace(-4, 4, 41)
        density = np.exp(-(hidden**2) / 2)
        active_scores, candidate_scores = (
            expit(signal[:, None] + hidden - 1) @ density / density.sum()
            for signal in (first_signal, second_signal)
        )
        cases = pl.DataFrame({"outcome": rng.random(row_count) < truth, "weight": 1.0})
        metrics = WeightedMetrics(EvaluationSet("own_rows", cases, 0))
        return metrics.estimate_calibration_difference(
            expit(logit(candidate_scores) + shift), active_scores
        ).is_above(0)

    assert sum(is_worse_calibrated(row_count, 0) for row_count in [100, 1000] * 100) <= 10
    assert sum(is_worse_calibrated(1000, 0.7) for _ in range(50)) >= 40


def test_the_client_uploads_check_rows_and_promotes(site_without_model):
    def connect_as(role):
        key = site_without_model.get_headers(role)["Authorization"].removeprefix("Bearer ")
        return Client("http://testserver", key, http=site_without_model.client).program("toy")

    file, check = build_upload()
    with pytest.raises(InvalidTable, match=r"^check\b.*risk"):
        connect_as("retrainer").upload_model(file, check=check.replace(b"risk", b"other", 1))
    connect_as("retrainer").upload_model(file)
    assert connect_as("retrainer").upload_model(file, check=check).card.largest_difference < 1e-5
    assert not connect_as("admin").promote_model("2").forced
    with pytest.raises(PromotionRefused, match="never checked"):
        connect_as("admin").promote_model("1")
    assert connect_as("admin").promote_model("1", force=True, reason="A drill.").forced


def run_command(site, *arguments):
    variables = {"FINALSAY_HOME": str(site.service.settings.home)}
    return CliRunner().invoke(app, list(map(str, arguments)), env=variables, catch_exceptions=False)


def test_the_cli_leaves_a_refused_first_model_inactive_and_prints_the_force_command(
    site_without_model, tmp_path
):
    (file := tmp_path / "model.json").write_bytes(build_upload()[0])
    result = run_command(site_without_model, "models", "add", "toy", file)
    assert "is not active" in result.stdout and "promote toy 1 --force --reason" in result.stderr
    assert result.exit_code == 3
    with pytest.raises(InvalidInput, match="together"):
        run_command(site_without_model, "models", "add", "toy", file, "--force")
    result = run_command(
        site_without_model, "models", "add", "toy", file, "--force", "--reason", "A drill."
    )
    assert "Model 2 is active, by force" in result.stdout and result.exit_code == 0
    assert run_command(site_without_model, "models", "add", "toy", file).exit_code == 0


def test_a_model_trained_on_an_export_has_learned_from_the_ledger(site, tmp_path):
    decide_cases(site.install().service, "toy", *make_toy_table(300, seed=4))
    run_command(site, "export", "toy", "--out", tmp_path / "rows.parquet")
    result = run_command(site, "train", "toy", tmp_path / "rows.parquet")
    assert "needs an unbiased comparison" in result.stderr


def test_a_program_that_takes_advice_from_its_caller_takes_no_upload(site):
    apply_program(site.service.registry, make_toy_program(model={"source": "caller"}), actor="test")
    with pytest.raises(Conflict, match="advice from the caller"):
        upload_model(site, *build_upload())
