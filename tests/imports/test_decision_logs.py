"""Importing decision logs and outcome files."""

import json
import random
from datetime import UTC, datetime

import polars as pl
import pytest
from typer.testing import CliRunner

from finalsay.cli import app
from finalsay.errors import Conflict, InvalidTable, NotFound
from finalsay.imports import decision_logs
from finalsay.integrity.verification import verify_ledger
from finalsay.program import parse_program, read_program
from finalsay.registry.programs import apply_program
from finalsay.schemas.entry_kinds import EntryKind
from tests.support.imports import HEADER, PROGRAM, ROWS, ImportHarness
from tests.support.prerequisites import get_shared_path


@pytest.fixture
def past(service, tmp_path):
    return ImportHarness(service, tmp_path)


def test_imported_row_is_stored_with_parsed_values_and_verifies(past):
    report = past.import_rows(ROWS)
    first, second = past.read_case_entries("007")
    assert first.read_body() == {
        "model_level": "medium",
        "model_probability": 0.3,
        "final_level": "low",
        "level_derived": True,
        "decided_at": datetime(2026, 3, 25, 10, 0, 31, tzinfo=UTC).timestamp() * 10**6,
        "outcome": True,
    }
    assert first.read_details() == {"factors": ["age"], "groups": {"sex": "f"}}
    assert (first.read_features(), first.parent) == ({"age": 30}, report.id)
    assert (first.counselor, second.counselor) == ("01", "02")
    assert not any(result.fault for result in verify_ledger(past.service.ledger.database))


def test_automatic_rows_are_marked_by_column_or_by_account(past):
    rows = ["a,01,3,low,yes\n", "b,01,3,low,no\n", "c,Batch,3,low,\n"]
    past.import_rows(rows, "case_id,worker,score,final_level,automatic\n")
    assert past.rows["automatic"].to_list() == [True, False, False]
    program = PROGRAM.replace("[import]", '[import]\nautomatic_accounts = ["BATCH"]')
    apply_program(past.service.registry, parse_program(program), actor="test")
    assert past.rows["automatic"].to_list() == [True, False, True]


def test_model_column_gives_the_version(past):
    past.import_rows(
        ["a,01,3,low,v1\n", "b,01,3,low,\n"], "case_id,worker,score,final_level,model\n"
    )
    assert past.rows["model"].to_list() == ["v1", None]


def test_import_reports_when_outcomes_become_incomplete(past):
    rows = [
        f"{year}-{index},01,1,low,{year}-03-25,{favorable if index % 4 else 1}\n"
        for year, favorable in ((2023, 0), (2024, 0), (2025, ""))
        for index in range(60)
    ]
    report = past.import_rows(rows, "case_id,worker,score,final_level,decided_at,outcome\n")
    assert any("incomplete for decisions since 2025-03-25" in note for note in report.notes)


def test_rows_against_the_stated_policy_are_kept_and_reported(past):
    report = past.import_rows(ROWS)
    assert (report.added, report.against_policy) == (4, 1)
    assert any("row 4" in note and "denials_only" in note for note in report.notes)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("010,01,3,top,,,,,\n", "row 6, column 'final_level'"),
        ("010,01,3,,,,,,\n", "row 6, column 'final_level'"),
        ("010,01,11,low,,,,,\n", "row 6, column 'score'"),
        (",01,3,low,,,,,\n", "row 6, column 'case_id'"),
        ("1.2E+17,01,3,low,,,,,\n", "row 6, column 'case_id'"),
        ("007,03,3,low,,0,,,\n", "row 6, column 'outcome'"),
    ],
)
def test_invalid_file_reports_row_and_column_and_writes_nothing(past, row, message):
    head_before = past.head
    with pytest.raises(InvalidTable, match=message):
        past.import_rows([*ROWS, row])
    assert past.head == head_before


def test_a_dry_run_reports_the_same_and_writes_nothing(past):
    head_before = past.head
    preview = past.import_rows(ROWS, dry_run=True)
    assert past.head == head_before
    assert (preview.id, preview.added, preview.notes) == (None, 4, past.import_rows(ROWS).notes)


def test_a_file_saved_again_by_a_spreadsheet_adds_nothing(past):
    past.import_rows(ROWS)
    head_before = past.head
    resaved = [
        "9;1;9;HIGH;27.03.2026 09:30;FALSE;m;51;\n",
        "8;1;1,23;Medium;26.03.2026 09:30;;m;;\n",
        "7;2;3;high;25.03.2026 11:00;TRUE;f;30;age\n",
        "7;1;3;0,0;25.03.2026 10:00;TRUE;f;30;age\n",
    ]
    report = past.import_rows(resaved, HEADER.replace(",", ";"))
    assert (report.added, report.already_held, past.head) == (0, 4, head_before)


def test_overlapping_files_in_any_order_add_each_row_once(past):
    rng = random.Random(0)
    rows = [
        f"c{case},{counselor},{case % 10},{rng.choice(['low', 'high'])},,,,,\n"
        for case in range(30)
        for counselor in ("a", "b", "c")
    ]
    imported_rows = set()
    for _ in range(6):
        sample = rng.choices(rows, k=40)
        report = past.import_rows(sample)
        assert report.added == len(set(sample) - imported_rows)
        assert report.added + report.already_held + report.repeated == 40
        imported_rows |= set(sample)


def test_equal_judgements_without_a_counselor_each_count_once(past):
    row = "a,,3,low,,,,,\n"
    assert [past.import_rows([row] * count).added for count in (2, 2, 3)] == [2, 0, 1]


def test_conflicting_row_is_rejected_unless_it_is_a_later_decision(past):
    first = past.import_rows(ROWS)
    with pytest.raises(InvalidTable, match=f"row 2.*--retract {first.id}"):
        past.import_rows([ROWS[3].replace("high", "low")])
    later = ROWS[3].replace("high,2026-03", "low,2026-05")
    assert [past.import_rows(rows).added for rows in ([later], [later], [*ROWS, later])] == [
        1,
        0,
        0,
    ]


def test_a_newer_export_fills_in_outcomes_but_undoes_no_correction(past):
    past.import_rows(ROWS)
    past.import_outcomes("case_id,outcome\n009,1\n")
    report = past.import_rows([row.replace(",,m", ",1,m") for row in ROWS])
    assert (report.added, report.outcomes_added) == (0, 1)
    assert [past.read_case_entries(case)[-1].read_body()["outcome"] for case in ("008", "009")] == [
        True
    ] * 2
    outcome_count = past.service.datasets.read("past").rows["outcome"].count()
    past.retract_import(report.id)
    assert past.service.datasets.read("past").rows["outcome"].count() == outcome_count - 1
    assert past.import_rows([row.replace(",,m", ",1,m") for row in ROWS]).outcomes_added == 1


def test_a_retracted_import_can_be_imported_again(past):
    first = past.import_rows(ROWS)
    assert past.retract_import(first.id).rows == 4
    with pytest.raises(Conflict, match="already retracted"):
        past.retract_import(first.id)
    with pytest.raises(NotFound, match=f"Its imports: {first.id}"):
        past.retract_import(first.id + 1)
    assert [past.import_rows(ROWS).added for _ in range(2)] == [4, 0]


def test_outcomes_are_recorded_corrected_or_left_unchanged(past):
    past.import_rows(ROWS)
    head_before = past.head
    text = "Case ID;Outcome;observed_at\n007;no;\n008;yes;2026-05-30\n009;0;\n010;;\n"
    preview = past.import_outcomes(text, dry_run=True)
    assert past.head == head_before
    for report in (preview, past.import_outcomes(text)):
        assert (report.recorded, report.corrected, report.unchanged) == (1, 1, 1)
    assert past.import_outcomes(text).unchanged == 3


def test_an_unknown_case_stops_a_file_of_outcomes_unless_skipped(past):
    past.import_rows(ROWS)
    head_before = past.head
    with pytest.raises(InvalidTable, match=r"row 3, column 'case_id'.*--skip-unknown"):
        past.import_outcomes("case_id,outcome\n008,1\nx,1\n")
    assert past.head == head_before
    assert past.import_outcomes("case_id,outcome\n008,1\nx,1\n", skip_unknown=True).unknown == 1


def test_later_outcome_wins_and_undated_conflict_is_rejected(past):
    past.import_rows(ROWS)
    header = "case_id,outcome,observed_at\n"
    assert past.import_outcomes(header + "008,1,2026-06-01\n008,0,2026-05-01\n").adverse == 1
    with pytest.raises(InvalidTable, match="row 3, column 'outcome'"):
        past.import_outcomes(header + "008,1,2026-06-01\n008,0,\n")


@pytest.mark.parametrize(("name", "row_count"), [("rearrest", 13_275), ("bail", 1_891)])
def test_real_logs_import_completely_and_idempotently(service, tmp_path, name, row_count):
    apply_program(
        service.registry, read_program(get_shared_path(f"data/{name}.toml")), actor="test"
    )
    log, copy = get_shared_path(f"data/{name}.csv"), tmp_path / "copy.parquet"
    pl.read_csv(log, null_values="NA").reverse().write_parquet(copy)
    reports = [
        decision_logs.import_log(service.decisions, name, path, actor="test")
        for path in (log, copy)
    ]
    assert [report.added for report in reports] == [row_count, 0]


def test_the_commands_import_list_retract_and_record_outcomes(tmp_path, monkeypatch):
    def invoke_cli(*arguments):
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    monkeypatch.chdir(tmp_path)
    (tmp_path / "past.toml").write_text(PROGRAM)
    (tmp_path / "log.csv").write_text(HEADER + "".join(ROWS))
    invoke_cli("apply", "past.toml")
    assert "Would import 4 of 4 rows" in invoke_cli("import", "past", "log.csv", "--dry-run")
    report = json.loads(
        invoke_cli("import", "past", "log.csv", "--json", "--timezone", "Asia/Tokyo")
    )
    assert "Unchanged: 2" in invoke_cli("outcomes", "past", "log.csv")
    assert "no longer count" in invoke_cli("import", "past", "--retract", str(report["id"]))
    assert json.loads(invoke_cli("import", "past", "--list", "--json"))[0]["retracted"]


def test_import_normalizes_names_like_the_api(api, tmp_path):
    arms = {"a": {"members": ["North"]}, "b": {}}
    api.install(experiment={"unit": "office", "arms": arms})
    api.assess(case_id="live", counselor="Ann", office="North")
    log_path, context = tmp_path / "log.csv", api.service.decisions
    log_path.write_text(
        "case_id,counselor,office,model_level,final_level\n"
        " A ,ANN ,north,low,low\nB,Bo,South,low,low\nC,bo,SOUTH,low,low\n"
    )
    preview = decision_logs.import_log(context, "toy", log_path, actor="test", dry_run=True)
    assert decision_logs.import_log(context, "toy", log_path, actor="test").notes == preview.notes
    rows = api.service.datasets.read("toy").rows.select("counselor", "office", "arm").rows()
    assert rows == [("Ann", "North", "a"), ("Bo", "South", None), ("Bo", "South", None)]
    assert api.get("/cases/A").is_success
    assert decision_logs.import_log(context, "toy", log_path, actor="test").already_held == 3
    assert api.assess(counselor="BO", office="south")["counselor"] == "Bo"


def test_an_office_that_the_program_does_not_list_stops_the_import_at_its_row(api, tmp_path):
    api.install(offices=["North"])
    log_path, position = tmp_path / "log.csv", api.position
    log_path.write_text("case_id,office,model_level,final_level\nA,north,low,low\nB,Nort,low,low\n")
    with pytest.raises(InvalidTable, match="1 fault:\n  row 3, column 'office': 'Nort' is not one"):
        decision_logs.import_log(api.service.decisions, "toy", log_path, actor="test")
    assert api.position == position


def test_trimmed_id_matches_id_stored_with_spaces(past):
    with past.service.ledger.open_transaction("past") as transaction:
        for ref, case_id in enumerate(["A-17 ", " B", "B "]):
            columns = {"case_ref": str(ref), "case_id": case_id, "opens_case": True}
            transaction.append_record(EntryKind.ASSESSMENT, {}, **columns)
    report = past.import_outcomes("case_id,outcome\nA-17 ,1\nB,1\n", skip_unknown=True)
    assert (report.recorded, report.unknown) == (1, 1)
    assert past.read_case_entries("A-17 ")[-1].read_body()["outcome"] is True
    past.import_rows(["A-17,01,3,low,,,,,\n"])
    assert past.read_case_entries("A-17 ")[-1].kind == EntryKind.IMPORTED
