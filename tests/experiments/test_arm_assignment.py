"""Randomizing listed offices and counselors into arms."""

from collections import Counter
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from finalsay.app.service import open_service
from finalsay.cli import app
from finalsay.errors import Conflict, IncompatibleChange, InvalidInput
from finalsay.experiments.arm_assignment import POOLED_STRATUM, draw_arms, list_assignments
from finalsay.experiments.randomization import randomize_within_strata
from finalsay.imports.decision_logs import import_log
from finalsay.schemas.entry_kinds import EntryKind
from tests.support.casework import read_entry_bodies
from tests.support.datasets import compute_audit

ARMS = {"control": {"explain": False}, "explained": {}}
OFFICES = "office,region\n" + "".join(
    f"O{index},{'North' if index < 4 else 'South'}\n" for index in range(8)
)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def install_office_experiment(api, arms=ARMS, **changes):
    return api.install(experiment={"unit": "office", "arms": arms}, **changes)


def draw_from_csv(api, content=OFFICES, strata=("region",)):
    Path("list.csv").write_text(content)
    return draw_arms(api.service.decisions, "toy", Path("list.csv"), strata, actor="test")


def get_assignments_by_member(api):
    return {
        assignment.member: assignment
        for assignment in list_assignments(api.service.registry.load_state("toy"))
    }


def decide_case(api, office):
    assessment = api.assess(office=office, counselor=f"k-{office.strip()}")
    assert api.decide(assessment, "high").status_code == 201
    return assessment


def test_randomization_is_balanced_per_stratum_and_overall_and_uniform_per_unit():
    strata, rng = np.repeat(range(4), [1, 4, 5, 7]), np.random.default_rng(0)
    allocations = np.array([randomize_within_strata(rng, strata, 3) for _ in range(2000)])
    for mask in (*(strata == stratum for stratum in range(4)), strata >= 0):
        counts = [(allocations[:, mask] == arm).sum(axis=1) for arm in range(3)]
        assert np.ptp(counts, axis=0).max() <= 1
    assert abs((allocations == 0).mean(axis=0) - 1 / 3).max() < 0.04


def test_assessments_use_drawn_arms_and_audit_rows_have_strata(api):
    report = draw_from_csv(install_office_experiment(api))
    assert set(
        Counter((assignment.stratum, assignment.arm) for assignment in report.assignments).values()
    ) == {2}
    for assignment in report.assignments:
        assessment = decide_case(api, f" {assignment.member.lower()} ")
        assert (assessment["office"], assessment["arm"]) == (assignment.member, assignment.arm)
    assert compute_audit("arms", before := api.service.datasets.read("toy")).randomised

    assert decide_case(api, "Late")["arm"] == get_assignments_by_member(api)["Late"].arm
    assert get_assignments_by_member(api)["Late"].source == "first_case"
    rows = api.service.datasets.read("toy").rows
    assert rows["stratum"].to_list() == ["North"] * 4 + ["South"] * 4 + [None]
    assert rows["randomised"].all()
    assert api.service.datasets.read("toy", before.as_of).rows.equals(before.rows)


def test_another_process_uses_the_drawn_spellings(api_with):
    api = install_office_experiment(api_with())
    decide_case(api, "Early")
    Path("list.csv").write_text(OFFICES)
    with open_service(api.service.settings) as other:
        report = draw_arms(other.decisions, "toy", Path("list.csv"), actor="test")
    assessment = decide_case(api, "o0")
    assert (assessment["office"], assessment["arm"]) == ("O0", report.assignments[0].arm)


def test_units_with_an_arm_keep_it_and_a_second_draw_changes_nothing(api_with):
    api = install_office_experiment(api_with(), ARMS | {"explained": {"members": ["o1"]}})
    early = decide_case(api, "o0")["arm"]
    first = draw_from_csv(api)
    assert (first.drawn, first.kept) == (6, 2)
    assert (
        get_assignments_by_member(api)["o0"].arm,
        get_assignments_by_member(api)["o1"].source,
    ) == (early, "members")
    position = api.position
    second_report = draw_from_csv(api, OFFICES.lower(), ())
    assert (second_report.drawn, second_report.assignments, api.position) == (
        0,
        first.assignments,
        position,
    )
    third_report = draw_from_csv(api, "office,region\nO2,south\nO8,north\nO9,SOUTH\n")
    assert {assignment.member: assignment.stratum for assignment in third_report.assignments} == {
        "O2": "North",
        "O8": "North",
        "O9": "South",
    }
    assert "O10 is alone" in " ".join(draw_from_csv(api, "office,region\nO10,West\n").notes)


def test_neither_new_arm_names_nor_members_undo_a_draw(api_with):
    api = install_office_experiment(api_with())
    moved = next(
        assignment.member
        for assignment in draw_from_csv(api).assignments
        if assignment.arm == "control"
    )
    with pytest.raises(IncompatibleChange):
        install_office_experiment(api, ARMS | {"explained": {"members": [moved.lower()]}})
    with pytest.raises(Conflict, match="cannot be repeated"):
        draw_from_csv(install_office_experiment(api, {"a": {}, "b": {}}))
    decide_case(install_office_experiment(api), "O0")
    assert draw_from_csv(install_office_experiment(api, {"a": {}, "b": {}}), strata=()).drawn == 8
    assert decide_case(api, "O0")["arm"] == get_assignments_by_member(api)["O0"].arm
    assert api.service.datasets.read("toy").rows["stratum"].to_list() == ["North", None]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("office,region\nO1,a\nO9,a\n", "row 3, column 'office': 'O9' is not one of"),
        ("office,region\nO1,a\nO2,\n", "row 3, column 'region'.*needs a stratum"),
        ("office,region\nO1,a\n,a\n", "row 3, column 'office'.*needs its office"),
        ("office,region\nO1,a\no1,b\n", "differs from an earlier row"),
        ("counselor,region\nk1,a\n", "assigns arms by office"),
        ("office,area\nO1,a\n", "no column 'region'"),
        ("office,region\n", "no rows"),
        ("office,region\nO0,1\nO1,2\nO2,3\nO3,4\n", "alone in their stratum"),
    ],
)
def test_invalid_roster_assigns_no_arms(api_with, content, expected_message):
    api = install_office_experiment(api_with(), offices=["O0", "O1", "O2", "O3"])
    with pytest.raises(InvalidInput, match=expected_message):
        draw_from_csv(api, content)
    assert not get_assignments_by_member(api)


def test_a_program_needs_arms_of_offices_or_counselors(api_with):
    api = api_with()
    with pytest.raises(Conflict, match="no arms"):
        draw_from_csv(api)
    with pytest.raises(Conflict, match="each case"):
        draw_from_csv(api.install(experiment={"unit": "case", "arms": ARMS}))


def test_singleton_strata_are_pooled_and_a_too_small_design_gets_a_warning(api_with):
    api = install_office_experiment(api_with(), offices=["A", "B", "C", "D", "E"])
    report = draw_from_csv(api, "office,region\na,x\nb,x\nc,y\nd,z\nD,z\n")
    assert [
        assignment.member
        for assignment in report.assignments
        if assignment.stratum == POOLED_STRATUM
    ] == ["C", "D"]
    notes = " ".join(report.notes)
    assert "only 4 ways" in notes and "first case: E" in notes and "drawn once: D" in notes


def test_counselors_traits_stay_out_of_the_ledger(api_with):
    api = api_with().install(experiment={"unit": "counselor", "arms": ARMS})
    staff = "".join(f"k{index},East,{'veteran' if index % 2 else 'novice'}\n" for index in range(8))
    report = draw_from_csv(api, f"counselor,office,tenure\n{staff}", ("office", "tenure"))
    assert set(
        Counter((assignment.stratum, assignment.arm) for assignment in report.assignments).values()
    ) == {2}
    stored = str(read_entry_bodies(api.service, "toy", EntryKind.ARM))
    assert "East" in stored and "veteran" not in stored and "novice" not in stored


def test_a_trial_that_was_drawn_here_and_run_elsewhere_counts_as_randomised(api_with):
    api = install_office_experiment(api_with())
    lines = [
        f"c{assignment.member},{assignment.member},{assignment.arm},low,low\n"
        for assignment in draw_from_csv(api).assignments
    ]
    Path("log.csv").write_text("case_id,office,arm,model_level,final_level\n" + "".join(lines))
    import_log(api.service.decisions, "toy", Path("log.csv"), actor="test")
    log = api.service.datasets.read("toy")
    assert compute_audit("arms", log).randomised and log.rows["stratum"].count() == 8


def test_an_imported_row_without_an_arm_gets_the_drawn_one_only_if_it_came_after(api_with):
    api = install_office_experiment(api_with())
    first = draw_from_csv(api).assignments[0]
    before, after = (first.drawn_at + timedelta(seconds=offset) for offset in (-1, 1))
    rows = [
        (first.member.lower(), timestamp)
        for timestamp in (after.isoformat(), before.isoformat(), "")
    ]
    rows.append(("Elsewhere", after.isoformat()))
    lines = [f"c{index},{office},{time},low,low\n" for index, (office, time) in enumerate(rows)]
    Path("log.csv").write_text(
        "case_id,office,decided_at,model_level,final_level\n" + "".join(lines)
    )
    report = import_log(api.service.decisions, "toy", Path("log.csv"), actor="test")
    assert any("Left 2 rows of drawn offices outside" in note for note in report.notes)
    arm_rows = api.service.datasets.read("toy").rows.sort("position").select("arm", "randomised")
    assert arm_rows.rows() == [(first.arm, True), *[(None, False)] * 3]


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_cli_warns_of_a_too_small_design_before_drawing(api_with, settings, monkeypatch):
    api = install_office_experiment(api_with())
    monkeypatch.setenv("FINALSAY_HOME", str(settings.home))
    monkeypatch.setattr("finalsay.cli.commands.arms.is_interactive", lambda: True)
    Path("list.csv").write_text("office\nA\nB\nC\nD\n")
    arguments = ["arms", "draw", "toy", "list.csv"]
    dry_run = CliRunner().invoke(app, [*arguments, "--dry-run", "--json"])
    assert (
        dry_run.exit_code == 0
        and "only 6 ways" in dry_run.stdout
        and "control" not in dry_run.output
    )
    declined = CliRunner().invoke(app, arguments, input="n\n")
    assert declined.exit_code == 1 and "only 6 ways" in declined.output
    assert not get_assignments_by_member(api)
    assert CliRunner().invoke(app, arguments, input="y\n").exit_code == 0
    assert len(get_assignments_by_member(api)) == 4
