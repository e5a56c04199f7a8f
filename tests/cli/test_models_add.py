"""Tests of `finalsay models add`."""

import polars as pl

from tests.support.models import serialize_booster, simulate_loans, train_booster
from tests.support.processes import run_cli, run_cli_json

PROGRAM = """
name = "loans"
levels = ["low", "high"]
thresholds = [0.3]
grants = ["low"]
[outcome]
observed = "granted"
[features]
age = { type = "number" }
"""


def test_check_data_may_lack_some_outcomes(sqlite_settings, tmp_path):
    features, outcome, _ = simulate_loans(300)
    booster = train_booster(features.select("age").to_numpy(), outcome)
    booster.feature_names = ["age"]
    (tmp_path / "loans.toml").write_text(PROGRAM)
    (tmp_path / "model.json").write_bytes(serialize_booster(booster))
    partial_outcome = pl.Series([None] * 100 + outcome[100:].tolist())
    features.select("age", outcome=partial_outcome).write_csv(tmp_path / "check.csv")
    run_cli(sqlite_settings, "apply", tmp_path / "loans.toml")
    arguments = [
        "models",
        "add",
        "loans",
        tmp_path / "model.json",
        "--check",
        tmp_path / "check.csv",
    ]
    card = run_cli_json(sqlite_settings, *arguments, "--force", "--reason", "A test.")["card"]
    assert (card["baseline"]["rows"], card["overall"]["rows"]) == (300, 200)
    assert card["overall"]["outcome_rate"] == outcome[100:].mean()
