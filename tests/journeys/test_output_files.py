"""Tests that a command overwrites only its own earlier output."""

import shutil
from pathlib import Path

import polars as pl
import pytest

from tests.journeys.tables import generate_loans

INIT = "init history.csv --outcome defaulted --grants low --observed granted"
SIMULATE = "simulate credit.toml history.csv --selection-rate 0.5 --draws 2 --jobs 1"
DATABASE = ".finalsay/finalsay.db"


def assert_output_preserved(terminal, line):
    """Assert that `line` fails and leaves its last argument's file unchanged, and return stderr."""
    out = Path(line.split()[-1])
    before = out.read_bytes()
    result = terminal.run_unchecked(*line.split())
    assert result.returncode == 1 and out.read_bytes() == before, result
    return result.stderr


def test_no_command_overwrites_the_database_or_user_files(terminal, credit):
    generate_loans().write_parquet("history.parquet")
    Path("outcomes.json").write_text('{"items":[{"case_id":"A-1","outcome":true}]}')
    Path("damaged.parquet").write_text("PAR1")
    Path("paper.pdf").write_text("%PDF")
    Path("link.html").symlink_to(DATABASE)
    for name in ("history.csv", "history.parquet", "outcomes.json", "damaged.parquet"):
        assert "not an earlier export" in assert_output_preserved(
            terminal, f"export credit --out {name}"
        )
    for command in ("checkpoint", "backup", "report credit", INIT):
        for name in (DATABASE, "link.html", "history.csv", "credit.toml"):
            assert_output_preserved(terminal, f"{command} --out {name}")
    for name in (DATABASE, "history.csv", "history.parquet"):
        assert_output_preserved(terminal, f"{INIT} --force --out {name}")
    assert "--force" in assert_output_preserved(terminal, f"{SIMULATE} --chart paper.pdf")


def test_previous_output_and_empty_files_are_overwritten(terminal, credit):
    exports = [
        f"export credit {option} --out rows.{suffix}"
        for suffix in ("csv", "parquet", "json")
        for option in ("--overrides-only", "")
    ]
    Path("head.json").touch(0o600)
    for line in (*exports, "checkpoint --out head.json", f"{INIT} --out draft.toml"):
        for _ in range(2):
            terminal.run(*line.split())
    assert pl.read_csv("rows.csv").height == pl.read_parquet("rows.parquet").height > 0
    assert Path("head.json").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_failed_export_preserves_the_previous_file(terminal, credit, monkeypatch, name):
    terminal.run("export", "credit", "--out", name)
    files = set(Path().iterdir())

    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("finalsay.retraining.feed_formats.flatten_rows", raise_disk_full)
    assert "No space left" in assert_output_preserved(terminal, f"export credit --out {name}")
    assert set(Path().iterdir()) == files


def test_checkpoint_that_proves_truncation_is_not_overwritten(terminal, credit):
    shutil.copytree(".finalsay", "earlier")
    terminal.run("erase", "credit", "A-1", "--yes")
    terminal.run("checkpoint", "--out", "head.json")
    shutil.rmtree(".finalsay")
    shutil.move("earlier", ".finalsay")
    assert "no longer holds" in assert_output_preserved(terminal, "checkpoint --out head.json")
