"""Run the retraining guide: manual retraining, and a nightly job that polls the feed."""

import shlex
import sys

import polars as pl

from finalsay.app.service import open_service
from tests.journeys.tables import generate_loans
from tests.support.casework import decide_cases
from tests.support.manual import read_commands

GUIDE = "docs/retraining.md"


def test_a_candidate_is_compared_shadowed_promoted_and_rolled_back(terminal, credit):
    retrain, shadow, drift, promote, roll_back = read_commands(GUIDE, "Retraining")
    assert "Model 2 is registered" in terminal.run_line(retrain)
    terminal.run_line(shadow)
    assert "shadow.same_level" in terminal.run_line(drift)
    # With no overridden denials and no lottery, there is no unbiased comparison.
    result = terminal.run_unchecked(*promote[1:])
    assert result.returncode == 1
    assert "--force" in result.stderr
    terminal.run_line([*promote, "--force", "--reason", "A drill."])
    assert terminal.run_line(roll_back).startswith("Model 1 is active.")


def test_logged_scores_are_replayed_and_the_model_is_exported(terminal, credit):
    replay, _, export = read_commands(GUIDE, "Reproducing a score")
    assert "matches the log" in terminal.run_line(replay)
    assert "Wrote model 1" in terminal.run_line(export)


def test_the_nightly_job_uploads_a_candidate_whenever_the_rows_change(terminal, credit):
    unusual_cases = generate_loans(8, seed=2).cast({"sex": str}).drop("id", "defaulted")
    unusual_cases = unusual_cases.with_columns(
        region=pl.Series(["atlantis"] * 6 + [None] * 2), age=20, debt=0.1
    )
    with open_service() as service:
        decide_cases(service, "credit", unusual_cases, [True] * 8, prefix="odd-")
    key = terminal.run("keys", "create", "nightly", "--role", "retrainer").strip()
    terminal.save_code_block("nightly.py", GUIDE, "python")
    export, curl = read_commands(GUIDE, "The training feed")
    terminal.run_line(export)
    rows = pl.read_parquet("cases.parquet")
    row_count = terminal.run_json("export", "credit", "--no-labelled", "--out", "all.csv")["rows"]
    assert row_count > rows.height
    assert "atlantis" in rows["region"]
    with terminal.start_server() as server:

        def run_nightly_job():
            job = [sys.executable, "-W", "error", "nightly.py", server.url, "credit", "."]
            return terminal.run_shell(shlex.join(job), KEY=key).strip()

        curl_command = " ".join(f'"{word}"' for word in curl)
        feed = terminal.run_shell(curl_command, KEY=key, URL=server.url)
        assert set(pl.read_csv(feed.encode())["row_id"]) == set(rows["row_id"])
        assert run_nightly_job() == f"Uploaded model 2, trained on {row_count} cases."
        assert run_nightly_job() == f"Nothing new to learn from {row_count} cases."
        terminal.run("erase", "credit", rows["case_id"][0], "--yes")
        assert run_nightly_job() == f"Uploaded model 3, trained on {row_count - 1} cases."
    models = terminal.run_json("models", "list", "credit")
    assert [model["status"] for model in models] == ["active", "candidate", "candidate"]
    assert models[-1]["card"]["comparison"]["needs_force"]
    assert models[-1]["card"]["largest_difference"] < 1e-5
    with open_service() as service:
        assert "atlantis" not in str(service.registry.load_state("credit").models)
