"""Crashes and concurrent writes between an import's opening and closing entries."""

import subprocess
import sys
from contextlib import suppress

import pytest

from finalsay.errors import Conflict, StoreUnavailable
from finalsay.imports import decision_logs
from finalsay.integrity.verification import verify_ledger
from finalsay.program import parse_program
from finalsay.registry.programs import apply_program
from finalsay.retraining.feed import read_page
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.schemas.training import TrainingQuery
from tests.support.imports import HEADER, PROGRAM, ROWS, ImportHarness
from tests.support.processes import build_environment

# More rows than fit in the first batch.
MANY_ROWS = [f"c{number},01,3,low,,1,,,\n" for number in range(250)]
KILL_AT_COMMIT_SCRIPT = """
import itertools, os, sys
from finalsay.cli import app
from finalsay.ledger.transaction import Transaction

finish, commits = Transaction.finish, itertools.count(1)
def finish_and_kill(transaction):
    finish(transaction)
    if transaction.program == "past" and next(commits) == int(sys.argv[1]):
        os.kill(os.getpid(), 9)
Transaction.finish = finish_and_kill
app(["import", "past", sys.argv[2]])
"""


@pytest.fixture
def past(service, tmp_path):
    return ImportHarness(service, tmp_path)


def run_once(action):
    """Return a `progress` callback that runs `action` once, after the first batch."""
    pending = [action]
    return lambda *_: pending and pending.pop()()


def raise_interrupt(*_):
    raise KeyboardInterrupt


def list_import_statuses(past):
    return [
        (summary.rows, summary.finished)
        for summary in decision_logs.list_imports(past.service.decisions, "past")
    ]


@pytest.mark.parametrize(
    "commit", [*(pytest.param(n, marks=pytest.mark.long) for n in (1, 2, 3)), 4]
)
def test_killed_import_leaves_no_active_rows_and_can_be_rerun(past, settings, commit):
    past.file.write_text(HEADER + "".join(MANY_ROWS))
    command = [sys.executable, "-c", KILL_AT_COMMIT_SCRIPT, str(commit), past.file]
    assert subprocess.run(command, env=build_environment(settings), timeout=300).returncode == -9
    assert past.rows.is_empty()
    assert past.import_rows(MANY_ROWS).added == past.rows.height == 250
    assert list_import_statuses(past) == [(250, False)] * (commit > 1) + [(250, True)]
    assert not any(result.fault for result in verify_ledger(past.service.ledger.database))


def test_audits_and_the_feed_see_an_import_from_its_closing_on(past):
    service, counts = past.service, []

    def poll_feed(after=None):
        projection = service.datasets.refresh_projection("past")
        return read_page(service.ledger, projection, TrainingQuery(after=after))

    past.import_rows([ROWS[2]])
    cursor = poll_feed().next

    def record_counts(*_):
        counts.append((past.rows.height, past.rows["outcome"].count(), poll_feed().rows.height))
        assert poll_feed(cursor).rows.is_empty()
        cursors.append(poll_feed().next)

    cursors = [cursor]
    past.import_rows([*MANY_ROWS, ROWS[2].replace(",,m", ",1,m")], progress=record_counts)
    assert counts == [(1, 0, 0)] * 3
    assert past.rows["outcome"].count() == 251
    assert [poll_feed(after).rows.height for after in cursors] == [251] * 4
    closing = past.head[0]
    assert [service.datasets.read("past", closing - offset).rows.height for offset in (0, 1)] == [
        251,
        1,
    ]


def test_the_ids_of_an_unfinished_import_are_unknown_and_free_but_can_be_erased(api, tmp_path):
    log_path, context = tmp_path / "log.csv", api.service.decisions
    log_path.write_text("case_id,counselor,model_level,final_level\nA,bo,low,low\nB,bo,low,low\n")
    with suppress(KeyboardInterrupt):
        decision_logs.import_log(context, "toy", log_path, actor="test", progress=raise_interrupt)
    assert api.get("/cases/A").status_code == 404
    response = api.post("/outcomes", {"items": [{"case_id": "A", "outcome": True}]})
    assert "has no case" in response.text
    (unfinished,) = decision_logs.list_imports(context, "toy")
    with pytest.raises(Conflict, match="has not finished"):
        decision_logs.retract_import(context, "toy", unfinished.id, actor="test")
    api.assess(role="counselor:ann", case_id="A", counselor="ann")
    case = api.get("/cases/A").json()
    assert (case["imported"], case["decision"]) == ([], None)
    assert "imported" not in {event["kind"] for event in case["history"]}
    assert api.call("DELETE", "/cases/B", "admin").is_success
    report = decision_logs.import_log(context, "toy", log_path, actor="test")
    assert (report.added, report.erased) == (1, 1)


def test_case_decided_during_import_keeps_its_live_decision(api, tmp_path):
    log_path = tmp_path / "log.csv"
    rows = "".join(f"c{index},{'ANN' if index > 240 else 'bo'},high,high\n" for index in range(250))
    log_path.write_text("case_id,counselor,model_level,final_level\n" + rows)

    def decide_cases():
        for case_id in ("c0", "c249"):
            assessment = api.assess(case_id=case_id, counselor="Ann")
            assert api.decide(assessment, assessment["advice"]["level"]).is_success

    decision_logs.import_log(
        api.service.decisions, "toy", log_path, actor="test", progress=run_once(decide_cases)
    )
    for case_id in ("c0", "c249"):
        case = api.get(f"/cases/{case_id}").json()
        assert case["decision"] == case["assessments"][0]["decision"]
        assert [row["decision"]["replaced"] for row in case["imported"]] == [True]
    assert set(api.service.datasets.read("toy").rows["counselor"]) == {"Ann", "bo"}


def test_import_preserves_concurrent_erasures_and_outcomes(past):
    existing_rows = [f"{case_id},01,3,low,,,,,\n" for case_id in "xyz"]
    past.import_rows(existing_rows)

    def write_concurrently():
        past.erase_cases("c0", "x")
        past.import_outcomes("case_id,outcome\ny,0\n")

    second_opinions = ["c0,02,3,low,,1,,,\n", "x,02,3,low,,,,,\n"]
    filled_in = [row.replace("low,,", "low,,1") for row in existing_rows]
    report = past.import_rows(
        MANY_ROWS + second_opinions + filled_in, progress=run_once(write_concurrently)
    )
    assert (report.added, report.erased, report.outcomes_added) == (250, 2, 1)
    assert [past.read_case_entries(case_id)[-1].read_body()["outcome"] for case_id in "yz"] == [
        False,
        True,
    ]
    with past.service.ledger.open_repository("past") as repository:
        assert not repository.get_case_refs(["c0", "x"])


@pytest.mark.parametrize(
    ("other_rows", "added", "imports"),
    [
        (ROWS, 250, [(250, True), (4, True)]),
        (MANY_ROWS[150:], 150, [(250, False), (100, True), (150, True)]),
        (MANY_ROWS, 0, [(250, False), (250, True)]),
    ],
)
def test_concurrent_imports_add_each_row_once(past, other_rows, added, imports):
    assert (
        past.import_rows(MANY_ROWS, progress=run_once(lambda: past.import_rows(other_rows))).added
        == added
    )
    assert past.rows.height == len({*MANY_ROWS, *other_rows})
    assert list_import_statuses(past) == imports


def test_an_import_does_not_close_under_another_version_of_the_program(past):
    changed = parse_program(PROGRAM.replace("0.6", "0.7"))
    apply = run_once(lambda: apply_program(past.service.registry, changed, actor="test"))
    with pytest.raises(Conflict, match="changed during the import"):
        past.import_rows(MANY_ROWS, progress=apply)
    assert past.rows.is_empty()


def test_an_import_without_a_closing_counts_if_it_was_written_in_one_commit(past):
    with past.service.ledger.open_transaction("past") as transaction:
        body = {"by": "old", "version": 1, "rows": 1, "overrides": "any"}
        parent = transaction.append_record(EntryKind.IMPORT, body).position
        row = {"model_level": "medium", "final_level": "low"}
        case = {"case_ref": "0a", "case_id": "c0", "opens_case": True, "counselor": "01"}
        transaction.append_record(EntryKind.IMPORTED, row, parent=parent, **case)
    assert (past.rows.height, list_import_statuses(past)) == (1, [(1, True)])
    assert past.import_rows(MANY_ROWS[:1], dry_run=True).already_held == 1


def test_dry_runs_succeed_while_another_writer_holds_the_lock(past):
    first = past.import_rows(ROWS)
    with past.service.ledger.open_transaction("past"):
        assert past.import_rows(MANY_ROWS, dry_run=True).added == 250
        assert past.import_outcomes("case_id,outcome\n008,1\n", dry_run=True).recorded == 1
        decision_logs.retract_import(
            past.service.decisions, "past", first.id, actor="test", dry_run=True
        )
    assert past.rows.height == 4


def test_interrupted_outcome_import_completes_on_rerun(past):
    past.import_rows(MANY_ROWS)
    text = "case_id,outcome\n" + "".join(f"c{number},0\n" for number in range(250))
    with suppress(KeyboardInterrupt):
        past.import_outcomes(text, progress=raise_interrupt)
    assert past.import_outcomes(text).corrected == 50
    assert not past.rows["outcome"].any()


def test_an_import_stops_if_the_database_loses_what_it_wrote(past):
    def lose_the_last_batch():
        with past.service.ledger.database.open_transaction() as connection:
            connection.exec_driver_sql("DELETE FROM entries WHERE kind = 'imported'")
            connection.exec_driver_sql(
                "UPDATE heads SET (position, hash) = "
                "(SELECT position, hash FROM entries WHERE kind = 'import') WHERE program = 'past'"
            )

    with pytest.raises(StoreUnavailable):
        past.import_rows(MANY_ROWS, progress=run_once(lose_the_last_batch))
    assert list_import_statuses(past) == [(250, False)]
