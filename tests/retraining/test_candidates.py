import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from finalsay.cli import app
from finalsay.errors import Conflict, PromotionRefused
from finalsay.registry.models import promote_model, register_model
from finalsay.registry.programs import apply_program
from finalsay.retraining.candidates import retrain_model
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.scoring.loading import create_scorer
from finalsay.scoring.training.train import train_model
from finalsay.tabular.labelled import LabelledTable, read_labelled
from finalsay.workers.retraining import compare_with_active_model
from tests.support.casework import decide_cases, read_entry_bodies
from tests.support.processes import build_environment, run_cli, run_cli_json
from tests.support.toy import make_toy_program, make_toy_table, train_toy_model

GRANTED = {"observed": "granted"}
LOTTERY = {"exploration_rate": 0.2}


def draw_shifted_cases(row_count, seed=1):
    """Return cases whose risk also depends on x0, which the toy model almost ignores."""
    table, _ = make_toy_table(row_count, seed)
    probability = 0.5 * table["risk"].to_numpy() + 0.5 * (table["x0"].to_numpy() > 0)
    return table, np.random.default_rng(seed + 1000).random(row_count) < probability


def retrain_and_register(site, original=None):
    service = site.service
    candidate = retrain_model(service.registry, service.datasets, "toy", original)
    return register_model(service.registry, "toy", candidate, actor="test"), candidate


def put_model_role(site, model_role, role="admin", **body):
    return site.call("PUT", f"/models/{model_role}", role, json=body)


def upload(site, content, idempotency_key=None):
    return site.call("POST", "/models", "retrainer", idempotency_key, content=content)


def train_numeric_candidate(seed=1):
    table, outcome = draw_shifted_cases(1500, seed)
    inputs = {name: {"type": "number"} for name in ("risk", "x0")}
    return train_model(make_toy_program(features=inputs, groups=[]), table, outcome, pl.DataFrame())


def build_numeric_model_file():
    return train_numeric_candidate().artifact


def test_a_lottery_gives_the_weighted_comparison_and_a_better_candidate_needs_no_force(site):
    table, outcome = draw_shifted_cases(2000)
    site.install(outcome=GRANTED, policy=LOTTERY)
    decided = decide_cases(site.service, "toy", table, outcome)
    version, candidate = retrain_and_register(site)
    comparison = candidate.card.comparison

    later = slice(2000 - comparison.cases, None)
    weight_by_source = {"model": 1, "lottery": 5, None: 0}
    weights = np.array([weight_by_source[assessment.decision.granted_by] for assessment in decided])
    for metrics, model in (
        (comparison.candidate, candidate),
        (comparison.active, train_toy_model()),
    ):
        scores = create_scorer(model.artifact, model.layout).predict(table[later])
        reference = roc_auc_score(outcome[later], scores, sample_weight=weights[later])
        assert metrics.auc.value == pytest.approx(reference)
    assert (comparison.basis, comparison.needs_force) == ("lottery", False)
    retraining = candidate.card.retraining
    assert retraining.labelled_rows == np.count_nonzero(weights) - comparison.labelled
    assert candidate.card.rows == retraining.labelled_rows + retraining.imputed_rows == 2000
    assert retraining.drift_corrected and candidate.card.overall is None

    candidate_grants, active_grants = (
        create_scorer(model.artifact, model.layout).predict(table[later]) < 0.25
        for model in (candidate, train_toy_model())
    )
    is_newly_denied, swap_set = active_grants & ~candidate_grants, comparison.newly_denied
    assert comparison.newly_granted.cases == np.sum(candidate_grants & ~active_grants)
    assert swap_set.cases == swap_set.labelled == is_newly_denied.sum()
    assert swap_set.adverse == outcome[later][is_newly_denied].sum()
    assert sum(swap_set.groups["region"].values()) == swap_set.cases

    promoted = put_model_role(site, "active", version=version).json()
    assert (promoted["active"], promoted["forced"]) == (version, False)
    assert promoted["grant_rate_after"] == comparison.candidate.grant_rate


def test_held_out_cases_are_removed_from_an_export_given_as_the_original_table(site, tmp_path):
    site.install(outcome={"observed": "always"})
    decide_cases(site.service, "toy", *draw_shifted_cases(600))
    headers = site.get_headers("retrainer") | {"Accept": "text/csv"}
    export = site.client.get("/v1/programs/toy/training-data", headers=headers)
    (tmp_path / "rows.csv").write_bytes(export.content)
    program = site.service.registry.load_state("toy").program
    card = retrain_and_register(site, read_labelled(tmp_path / "rows.csv", program))[1].card
    assert card.rows == 2 * 600 - card.comparison.labelled
    assert f"Left out {card.comparison.labelled} rows" in card.comparison.notes[-1]


def test_without_labelled_denials_promotion_needs_force_and_rollback_does_not(site):
    site.install(outcome=GRANTED)
    decide_cases(site.service, "toy", *make_toy_table(1200, seed=1))
    version, candidate = retrain_and_register(site)
    assert candidate.card.comparison.summary.startswith("No honest comparison exists")
    assert candidate.card.comparison.candidate is None
    assert put_model_role(site, "active", version=version).json()["code"] == "promotion_refused"
    assert (
        put_model_role(site, "active", "retrainer", version=version, force=True).status_code == 403
    )
    force_options = {"version": version, "force": True, "reason": "A drill."}
    for body in (force_options, {"version": "1"}, {"version": version}):
        assert put_model_role(site, "active", **body).status_code == 200
    forced = [
        body.get("forced", False)
        for body in read_entry_bodies(site.service, "toy", EntryKind.PROMOTION)
    ]
    assert forced == [False, True, False, False]


def test_overrides_give_no_verdict_on_ranking_and_still_need_force(site):
    table, outcome = draw_shifted_cases(3000)
    draw = np.random.default_rng(0).random(3000)

    def choose(index, advice):
        return "low" if draw[index] < 0.5 * (1.1 - advice.probability) else advice.level

    decide_cases(site.install(outcome=GRANTED).service, "toy", table, outcome, choose)
    comparison = retrain_and_register(site)[1].card.comparison
    later = slice(3000 - comparison.cases, None)
    scores = site.service.registry.get_scorer("toy", "1").predict(table[later])
    truth = roc_auc_score(outcome[later], scores)
    assert abs(comparison.active.auc.value - truth) < 3 * comparison.active.auc.se
    assert (comparison.basis, comparison.needs_force) == ("overrides", True)
    assert comparison.difference is None and comparison.override_auc.value > 0.5
    assert "no verdict" in comparison.summary and "override_auc" in comparison.summary


def test_a_ledger_that_holds_only_grants_gives_no_comparison_either(site):
    table, outcome = draw_shifted_cases(600)
    table = table.with_columns(pl.col("risk") / 20)
    decide_cases(site.install(outcome=GRANTED).service, "toy", table, outcome)
    assert retrain_and_register(site)[1].card.comparison.basis == "none"


@pytest.mark.parametrize(("observed", "kept"), [("granted", "low"), ("denied", "high")])
def test_a_truncated_log_gives_no_unbiased_comparison(site, tmp_path, observed, kept):
    """The log holds one side only, so it has many overrides and no hidden outcome."""
    service = site.install(outcome={"observed": observed}).service
    table, outcome = draw_shifted_cases(900)
    scores = service.registry.get_scorer("toy", "1").predict(table)
    imported_log = table.with_row_index("case_id").with_columns(
        model_probability=scores, final_level=pl.lit(kept), outcome=outcome
    )
    imported_log.write_csv(tmp_path / "book.csv")
    home = {"FINALSAY_HOME": str(service.settings.home)}
    assert (
        CliRunner().invoke(app, ["import", "toy", str(tmp_path / "book.csv")], env=home).exit_code
        == 0
    )
    version, candidate = retrain_and_register(site)
    comparison = candidate.card.comparison
    assert (comparison.unbiased, comparison.grant_rates) == (False, None)
    assert "the imported log holds only" in comparison.summary
    with pytest.raises(PromotionRefused, match="holds only"):
        promote_model(
            service.registry,
            "toy",
            version,
            actor="t",
            comparison=compare_with_active_model(service, "toy", "2"),
        )


def test_a_worse_candidate_is_refused(site):
    decide_cases(site.install().service, "toy", *make_toy_table(400, seed=1))
    table, outcome = make_toy_table(2000, seed=2)
    groups = table.select("region", sex=pl.lit(None, pl.String))
    version, candidate = retrain_and_register(site, LabelledTable(table, groups, ~outcome, []))
    assert candidate.card.comparison.basis == "all_outcomes"
    assert candidate.card.comparison.difference.is_below(0)
    assert "worse than model 1" in put_model_role(site, "active", version=version).json()["detail"]


def test_cases_from_before_the_active_model_or_the_lottery_are_not_compared(site):
    service = site.install(outcome=GRANTED).service
    decide_cases(service, "toy", *draw_shifted_cases(300), prefix="old")
    register_model(service.registry, "toy", train_toy_model(), actor="test")
    decide_cases(service, "toy", *draw_shifted_cases(300, seed=2), prefix="no-lottery")
    site.install(outcome=GRANTED, policy=LOTTERY)
    decide_cases(service, "toy", *draw_shifted_cases(400, seed=3))
    assert compare_with_active_model(service, "toy", "2").cases == 400
    register_model(service.registry, "toy", train_toy_model(), actor="test")
    promote_model(service.registry, "toy", "3", actor="test")
    assert retrain_and_register(site)[1].card.comparison.basis == "none"


def test_a_comparison_with_a_model_that_is_no_longer_active_does_not_count(site):
    decide_cases(site.install().service, "toy", *draw_shifted_cases(600))
    version, candidate = retrain_and_register(site)
    assert not candidate.card.comparison.needs_force
    other = register_model(site.service.registry, "toy", train_toy_model(), actor="test")
    put_model_role(site, "active", version=other)
    assert put_model_role(site, "active", version=version).status_code == 409


def test_retraining_without_labelled_cases_raises_conflict(site):
    with pytest.raises(Conflict, match="no labelled case"):
        retrain_and_register(site.install())


def test_an_upload_after_an_export_is_compared_on_later_cases(site):
    decide_cases(site.install().service, "toy", *draw_shifted_cases(200))
    site.get("/training-data", "retrainer")
    table = draw_shifted_cases(50)[0]
    model = train_numeric_candidate()
    check = table.with_columns(
        probability=create_scorer(model.artifact, model.layout).predict(table)
    )
    files = {"file": model.artifact, "check": check.write_csv()}
    added = site.call("POST", "/models", "retrainer", files=files).json()
    assert (added["status"], added["card"]["baseline"]["rows"]) == ("candidate", 200)
    assert put_model_role(site, "active", version="2").status_code == 409
    decide_cases(site.service, "toy", *draw_shifted_cases(300, seed=2), prefix="later")
    promoted = put_model_role(site, "active", version="2").json()
    assert (promoted["forced"], promoted["comparison"]["cases"]) == (False, 300)


def test_an_upload_is_added_once_per_key_and_is_never_active_by_itself(site):
    apply_program(site.service.registry, make_toy_program(), actor="test")
    model = build_numeric_model_file()
    first = upload(site, model, idempotency_key="night-1")
    replayed = site.call(
        "POST", "/models", "retrainer", "night-1", files={"file": ("m.json", model)}
    )
    assert (first.status_code, replayed.json()) == (201, first.json())
    assert (
        upload(site, model + b" ", idempotency_key="night-1").json()["code"]
        == "idempotency_key_reused"
    )
    assert [item["status"] for item in site.get("/models", "auditor").json()["items"]] == [
        "candidate"
    ]
    assert "never checked" in put_model_role(site, "active", version="1").json()["detail"]


def test_an_upload_accepts_a_column_map(site):
    def send(mapping):
        files = {"file": train_toy_model().artifact, "map": mapping}
        return site.call("POST", "/models", "retrainer", files=files)

    site.install()
    assert send(b"[features").json()["detail"].startswith("map: not valid TOML")
    assert send(b'features.region.categories = ["1", "2", "3"]').status_code == 201


def test_an_invalid_model_file_is_rejected(site):
    site.install()
    for content in (b"", b"\x80\x04pickle", build_numeric_model_file()[:500]):
        assert upload(site, content).json()["code"] == "invalid_model"
    assert site.call("POST", "/models", "retrainer", files={"model": b"{}"}).status_code == 422
    assert upload(site, bytes(101 * 2**20)).status_code == 413
    assert site.call("POST", "/models", "auditor", content=b"{}").status_code == 403
    assert len(site.get("/models", "retrainer").json()["items"]) == 1


def test_the_commands_retrain_shadow_guard_and_list(site, tmp_path):
    decide_cases(site.install(outcome=GRANTED).service, "toy", *make_toy_table(300, seed=1))
    settings, (table, outcome) = site.service.settings, make_toy_table(500)
    table.with_columns(outcome=outcome).write_csv(data := tmp_path / "original.csv")
    output = run_cli(settings, "retrain", "toy", "--data", data).stdout
    assert (
        "No honest comparison exists" in output
        and "were imputed" in output
        and "newly denied" in output
    )
    assert run_cli_json(settings, "models", "shadow", "toy", "2")["shadow"] == "2"
    assert "--force" in run_cli(settings, "models", "promote", "toy", "2", check=False).stderr
    force_options = ("--force", "--reason", "A drill.")
    assert run_cli_json(settings, "models", "promote", "toy", "2", *force_options)["forced"]
    listing = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "finalsay", "models", "list", "toy", "--json"],
        env=build_environment(settings),
        capture_output=True,
        text=True,
    )
    assert [model["status"] for model in json.loads(listing.stdout)] == ["retired", "active"]
    assert "sklearn" not in listing.stderr
