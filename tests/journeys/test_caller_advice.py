"""Run the guide to caller-supplied advice, from the first assessment to an audit."""

import shlex
import sys

from tests.support.manual import read_commands

GUIDE = "docs/caller-advice.md"


def test_a_lightgbm_model_explained_with_shap_reaches_confidence_by_overlap(terminal):
    terminal.save_code_block("loans.toml", GUIDE, "toml")
    terminal.save_code_block("pilot.py", GUIDE, "python")
    _, key = terminal.run_section(GUIDE, "Describe the program")
    with terminal.start_server() as server:
        script = shlex.join([sys.executable, "pilot.py", server.url])
        assert terminal.run_shell(script, KEY=key.strip()) == "Decided 600 cases.\n"
    (audit,) = read_commands(GUIDE, "Audit it")
    overall = terminal.run_json(*audit[1:])["overall"]
    assert set(overall["causes"]) == {"debt", "late_payments", "inquiries"}
    assert overall["verdict"] == "overlap_matters"

    drift = terminal.run_json("audit", "loans", "drift")
    assert drift["status"] == "not_applicable" and drift["overall"]["levels"]["high"]["value"] > 0
    for arguments in (
        ["train", "loans", "x.csv"],
        ["models", "add", "loans", "x"],
        ["retrain", "loans"],
    ):
        result = terminal.run_unchecked(*arguments)
        assert result.returncode == 1 and "advice from the caller" in result.stderr
