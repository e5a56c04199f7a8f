import json

import numpy as np
import pytest
from typer.testing import CliRunner

from finalsay.cli import app
from finalsay.errors import Conflict
from finalsay.program import parse_program
from finalsay.program.rendering import render_program_file
from finalsay.retraining.program_changes import apply_program_change, preview_program_change
from finalsay.schemas.entry_kinds import EntryKind
from tests.support.casework import decide_cases, read_entry_bodies
from tests.support.toy import make_toy_program, make_toy_table


@pytest.fixture
def run_apply(site, tmp_path):
    def run(*options, **changes):
        (path := tmp_path / "toy.toml").write_text(render_program_file(make_toy_program(**changes)))
        return site.invoke("apply", path, *options)

    return run


def test_a_large_move_of_the_grant_rate_needs_force_and_a_recorded_reason(site, run_apply):
    decided = decide_cases(site.install().service, "toy", make_toy_table(200, seed=1)[0])
    scores = np.array([assessment.advice.probability for assessment in decided])
    position, change = site.position, {"thresholds": [0.6, 0.75]}

    preview = json.loads(run_apply("--dry-run", "--json", **change).stdout)
    assert preview["changes"] == [
        {"key": "thresholds", "before": [0.25, 0.75], "after": [0.6, 0.75]}
    ]
    assert preview["grant_rate"] == pytest.approx(
        {"cases": 200, "before": np.mean(scores < 0.25), "after": np.mean(scores < 0.6)}
    )
    refused = run_apply(**change)
    assert "--force --reason" in str(refused.exception)
    assert "thresholds: [0.25, 0.75] -> [0.6, 0.75]" in refused.stdout
    assert site.position == position

    assert "now at version 2" in run_apply("--force", "--reason", "New budget.", **change).stdout
    body = read_entry_bodies(site.service, "toy", EntryKind.VERSION)[-1]
    assert (body["reason"], body["objections"]) == ("New budget.", preview["objections"])
    event = site.get("/events", "auditor", limit=1000).json()["items"][-1]
    assert (event["type"], event["program_version"]) == ("program_changed", 2)


@pytest.mark.parametrize(
    ("change", "is_refused"),
    [
        ({"thresholds": [0.27, 0.95]}, False),
        ({"policy": {"exploration_rate": 0.03}}, False),
        ({"policy": {"exploration_rate": 0.5}}, True),
        ({"grants": ["low", "medium"]}, True),
    ],
)
def test_the_guard_measures_thresholds_grants_and_the_lottery(site, run_apply, change, is_refused):
    decide_cases(site.install().service, "toy", make_toy_table(100, seed=1)[0])
    assert bool(run_apply(**change).exit_code) == is_refused


def test_a_program_without_live_decisions_is_not_guarded(site, run_apply):
    site.install().assess()
    result = run_apply(thresholds=[0.9, 0.95])
    assert result.exit_code == 0 and "the model's own data" in result.stdout


def test_a_dry_run_reports_an_incompatible_change_and_creates_no_database(
    site, run_apply, tmp_path
):
    site.install().assess()
    assert "other end" in str(run_apply("--dry-run", grants=["high"]).exception)
    arguments = ["apply", str(tmp_path / "toy.toml"), "--dry-run"]
    result = CliRunner().invoke(app, arguments, env={"FINALSAY_HOME": str(tmp_path / "new")})
    assert "would be at version 1" in result.stdout and not (tmp_path / "new").exists()


def test_a_preview_of_an_outdated_version_is_not_applied(site):
    program = make_toy_program(reasons=["other"])
    preview = preview_program_change(site.install().service, program)
    site.install(thresholds=[0.1, 0.2])
    with pytest.raises(Conflict, match="Apply the file again"):
        apply_program_change(site.service, program, preview, actor="test")


def test_show_prints_each_version_as_a_file_that_parses_back(site):
    changes = {
        "title": 'A "quoted"\x1b\x85 title',
        "policy": {"overrides": "none"},
        "import": {"columns": {"counselor": {"column": "worker"}}, "levels": {"0": "low"}},
        "experiment": {"unit": "office", "arms": {"a": {}, "b b": {"explain": False}}},
    }
    site.install().install(**changes)
    for options, program in (
        (["--version", 1], make_toy_program()),
        ([], make_toy_program(**changes)),
    ):
        shown = parse_program(site.invoke("show", "toy", *options).stdout)
        assert shown.to_stored_dict() == program.to_stored_dict()
    assert "no version 3" in str(site.invoke("show", "toy", "--version", 3).exception)
