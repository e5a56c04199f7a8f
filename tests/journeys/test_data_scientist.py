"""Run the guides to training, uploading and serving a model."""

import shlex
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
import xgboost

from finalsay.client import Client
from finalsay.errors import InvalidInput
from tests.journeys.tables import CREDIT_PROGRAM, generate_loans, save_as_spreadsheet
from tests.support.manual import read_code_blocks

INPUTS = ["age", "debt", "sex", "region"]


def export_xgboost_model():
    """Save an XGBoost model and its check rows as the guide does, and return those rows.

    The model reads `sex` as a number, although the drafted program declares a category.
    """
    table = generate_loans(seed=1)
    frame = pd.DataFrame(table[INPUTS].to_dict(as_series=False)).astype({"region": "category"})
    # Keep the grant rate near the trained model's, so that the promotion guard passes.
    settings = {"n_estimators": 60, "max_depth": 1}
    model = xgboost.XGBClassifier(**settings, enable_categorical=True, n_jobs=1)
    model.fit(frame[:400], table["defaulted"][:400] == "yes")
    (script,) = read_code_blocks("docs/own-model.md", "python", "A model on its own")
    exec(script, {"model": model, "held_out": frame[400:]})
    return pl.read_csv("sample.csv")


def test_readme_steps_reach_a_decision_with_an_uploaded_model(terminal):
    save_as_spreadsheet(generate_loans(), Path("loans.csv"))
    drafted, _, trained, key = terminal.run_section("README.md", "With your own data")
    assert "Left out 'id'" in drafted
    assert "Model 1 is active" in trained

    case = export_xgboost_model().row(0, named=True)
    added = terminal.run_json("models", "add", "loans", "model.json", "--check", "sample.csv")
    assert added["status"] == "candidate"
    terminal.run("models", "promote", "loans", "2")
    with terminal.start_server() as server, Client(server.url, key.strip()) as client:
        form = {"key": key.strip()}
        page = server.client.post("/console/sign-in", data=form, follow_redirects=True)
        assert "New case" in page.text
        program = client.program("loans")
        assessment = program.assess("A-1", {name: case[name] for name in INPUTS}, counselor="k1")
        assert assessment.advice.probability == pytest.approx(case["probability"], abs=1e-6)
        assert program.decide(assessment, "low", confidence=4).decision.grant


def test_models_guide_registers_and_promotes_a_second_model(terminal):
    generate_loans().write_csv("loans.csv")
    terminal.run_section("docs/files.md", "Drafting a program")
    terminal.run("apply", "loans.toml")
    export_xgboost_model()
    *_, promoted = terminal.run_section("docs/models.md", "Models")
    assert promoted.startswith("Model 2 is active.")
    assert terminal.run_json("models", "list", "loans")[1]["card"]["largest_difference"] < 1e-6


def test_exported_pipeline_scores_match_scikit_learn(terminal):
    Path("loans.toml").write_text(CREDIT_PROGRAM.replace('"credit"', '"loans"'))
    terminal.run("apply", "loans.toml")
    table = pd.DataFrame(generate_loans(1200).to_dict(as_series=False))
    table.loc[::7, "debt"] = None
    table.to_csv("loans.csv", index=False)
    (script,) = read_code_blocks("docs/own-model.md", "python", "A scikit-learn pipeline")
    exec(script, namespace := {})
    (added,) = terminal.run_section("docs/own-model.md", "A scikit-learn pipeline")
    assert "Model 1 is active" in added

    keys = {
        role: terminal.run("keys", "create", role, "--role", role).strip()
        for role in ("frontend", "retrainer")
    }
    case = {"age": 30, "debt": None, "sex": 1, "region": "east"}
    expected = namespace["pipeline"].predict_proba(pd.DataFrame([case]).astype({"debt": float}))[
        0, 1
    ]
    with terminal.start_server() as server:
        with Client(server.url, keys["retrainer"]) as client:
            card = client.program("loans").upload_model(Path("loans.finalsay").read_bytes()).card
        assert card.largest_difference < 1e-6
        assert card.overall.auc > 0.7
        with Client(server.url, keys["frontend"]) as client:
            program = client.program("loans")
            assessment = program.assess("A-1", case, counselor="k1")
            assert assessment.advice.probability == pytest.approx(expected, abs=1e-6)
            assert "'east' as region" in assessment.warnings[0]
            with pytest.raises(InvalidInput, match="Too many details are blank"):
                program.assess("A-2", dict.fromkeys(case), counselor="k1")


def test_commands_printed_by_init_run_unedited(terminal):
    generate_loans().write_csv("my loans.csv")
    answers = ["--outcome", "defaulted", "--grants", "low", "--observed", "granted"]
    output = terminal.run("init", "my loans.csv", *answers, "--encoding", "cp1250")
    apply, train = map(shlex.split, output.splitlines()[-2:])
    assert train[-1] == "--encoding=cp1250"
    terminal.run_line(apply)
    assert "Model 1 is active" in terminal.run_line(train)
