"""Tests that every command supports --json and reports an error in one line."""

import re
from pathlib import Path

import pytest

from tests.journeys.command_line import COMMANDS, split_command
from tests.journeys.tables import CREDIT_PROGRAM, generate_loans

INIT_OPTIONS = "--outcome defaulted --grants low --observed granted"
SIMULATE_OPTIONS = "--selection-rate 0.5 --draws 2 --jobs 1"
# Other journeys cover these commands, which are slow, long-running or need special input.
TESTED_ELSEWHERE = {"demo", "serve", "report", "models add", "import", "arms draw", "acknowledge"}
TESTED_ELSEWHERE |= {f"webhooks {verb}" for verb in ("add", "list", "remove", "resume", "rotate")}
EVERY_COMMAND = [
    f"init history.csv {INIT_OPTIONS}",
    "apply credit.toml",
    "programs",
    "train credit history.csv",
    "retrain credit",
    "models list credit",
    "models compare credit 2",
    "models export credit 2 --out model.json",
    "replay credit",
    "show credit",
    "models shadow credit 2",
    "models promote credit 2",
    "models suspend credit",
    "models resume credit",
    "keys create desk --role frontend",
    "keys list",
    "keys revoke desk",
    "plan credit --units 4 --cases 40 --effect 0 --measure confidence",
    "arms list credit",
    "outcomes credit outcomes.csv",
    "counselors import credit staff.csv",
    "surveys import credit staff.csv",
    "counselors erase credit k1 --yes",
    "audit credit overrides",
    "export credit --out cases.csv",
    "rows credit --out rows.csv",
    "access-log credit",
    "check credit",
    f"simulate credit.toml history.csv {SIMULATE_OPTIONS}",
    "tradeoff",
    "erase credit A-1 --yes",
    "purge",
    "checkpoint",
    "verify",
    "migrate",
    "backup --out all.backup",
    "restore all.backup --as-it-was",
]
READING_COMMANDS = [
    f"init {{}} {INIT_OPTIONS}",
    "apply {}",
    "train credit {}",
    "retrain credit --data {}",
    "models add credit {}",
    "models add credit history.csv --check {}",
    "models add credit history.csv --map {}",
    "import credit {}",
    "outcomes credit {}",
    "counselors import credit {}",
    "surveys import credit {}",
    f"simulate {{}} history.csv {SIMULATE_OPTIONS}",
    f"simulate credit.toml {{}} {SIMULATE_OPTIONS}",
    "verify --checkpoint {}",
    "restore {} --as-it-was",
]
WRITING_COMMANDS = [
    f"init history.csv {INIT_OPTIONS} --out {{}}.toml",
    "export credit --out {}.csv",
    "report credit --out {}.html",
    "rows credit --out {}.xlsx",
    "checkpoint --out {}.json",
    "backup --out {}.backup",
    f"simulate credit.toml history.csv {SIMULATE_OPTIONS} --chart {{}}.svg",
]
PROGRAM_COMMANDS = [
    *(line for line in EVERY_COMMAND if " credit " in f"{line} "),
    "models add credit history.csv",
    "import credit history.csv",
    "report credit --out report.html",
    "purge credit",
    "keys create desk --role frontend --program credit",
]


def run_failing_command(terminal, line):
    result = terminal.run_unchecked(*line.split(), "--json")
    assert (result.returncode, result.stdout) == (1, ""), result
    assert re.fullmatch(r"Error: .+\n", result.stderr), result
    return result.stderr


def test_every_command_prints_one_json_value(terminal, credit):
    assert {
        split_command(line.split())[0] for line in EVERY_COMMAND
    } == COMMANDS.keys() - TESTED_ELSEWHERE
    Path("outcomes.csv").write_text("case_id,outcome\nA-0,yes\n")
    Path("staff.csv").write_text("counselor,trust\nk1,yes\n")
    for line in EVERY_COMMAND:
        home = "restored" if line.startswith("restore") else ".finalsay"
        assert isinstance(terminal.run_json(*line.split(), FINALSAY_HOME=home), dict | list)


def test_models_list_defaults_to_the_only_program(terminal, credit):
    assert terminal.run_json("models", "list") == terminal.run_json("models", "list", "credit")
    Path("other.toml").write_text(CREDIT_PROGRAM.replace('"credit"', '"other"'))
    terminal.run("apply", "other.toml")
    assert "credit and other" in run_failing_command(terminal, "models list")


def test_invalid_path_or_program_gives_a_one_line_error(terminal, credit):
    Path("directory.toml").mkdir()
    for line in READING_COMMANDS:
        assert "absent.toml: No such file" in run_failing_command(
            terminal, line.format("absent.toml")
        )
        assert "directory.toml: Is a directory" in run_failing_command(
            terminal, line.format("directory.toml")
        )
    for line in WRITING_COMMANDS:
        for path in ("absent/out", "history.csv/out"):
            assert path in run_failing_command(terminal, line.format(path))
    for line in PROGRAM_COMMANDS:
        assert "no program 'credt'" in run_failing_command(
            terminal, line.replace(" credit", " credt")
        )
    assert "is not utf-8 text" in run_failing_command(terminal, "erase credit \udcff --yes")
    assert "\x1b" not in run_failing_command(terminal, "apply \x1b[2J")


@pytest.mark.parametrize("line", WRITING_COMMANDS)
def test_unwritable_directory_fails_early(terminal, monkeypatch, line):
    generate_loans().write_csv("history.csv")

    def raise_permission_error(*_, **__):
        raise PermissionError(13, "Permission denied")

    # Permissions do not stop root, who often runs tests.
    monkeypatch.setattr("finalsay.cli.output_files.TemporaryFile", raise_permission_error)
    assert "cannot be written (Permission denied)" in run_failing_command(
        terminal, line.format("out")
    )


def test_missing_database_is_reported_and_not_created(terminal):
    others = ["programs", "keys list", "keys revoke desk", "verify", "checkpoint", "backup"]
    for line in (*PROGRAM_COMMANDS[:-1], *others):
        assert "There is no database" in run_failing_command(terminal, line)
    run_failing_command(terminal, "restore absent.backup")
    assert not list(Path().iterdir())


def test_help_summaries_are_not_truncated_and_version_is_printed(terminal):
    for group in ([], ["models"], ["keys"], ["webhooks"]):
        assert "..." not in terminal.run(*group, "--help").partition("Commands:")[2]
    assert re.fullmatch(r"finalsay \d+\.\d+\S*\n", terminal.run("--version"))
