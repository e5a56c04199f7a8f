"""The questionnaire, staff imports and staff erasure, through the API and the command line."""

from datetime import timedelta

import pytest
import sqlalchemy as sa

from finalsay.db.tables import entries
from finalsay.errors import InvalidTable
from finalsay.integrity.verification import verify_ledger
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.staff.erasure import erase_counselor, purge_staff_records
from finalsay.staff.imports import import_answers, import_traits
from tests.support.datasets import compute_audit
from tests.support.processes import run_cli, run_cli_json

SURVEY = "/counselors/k1/survey"
on_sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


def decide_cases(api, count, counselor="k1", role="frontend"):
    for _ in range(count):
        assert api.decide(api.assess(counselor=counselor), "high", role).is_success


def read_staff_entries(api, kind):
    with api.service.ledger.open_repository(api.program) as stored:
        return [(entry.counselor, entry.read_details()) for entry in stored.list_by_kinds([kind])]


@pytest.fixture
def import_csv(api, tmp_path):
    def run(importer, text, **options):
        (path := tmp_path / "staff.csv").write_text(text)
        return importer(api.service.decisions, api.program, path, actor="test", **options)

    return run


def test_the_questions_fall_due_after_each_n_of_a_counselors_own_decisions(api):
    decide_cases(api, 2)
    assert not api.get(SURVEY).json()["due"]
    api.install(survey={"every": 3})
    decide_cases(api, 1, "k2")
    decide_cases(api, 1, role="supervisor")
    opened = api.assess(counselor=" K1 ")
    assert api.get(SURVEY).json()["decisions"] == 2
    decide_cases(api, 1)
    assert api.get("/counselors/K1/survey", "counselor:k1").json()["due"]
    decide_cases(api, 1)

    skipped = api.post(SURVEY, {}).json()
    assert (skipped["due"], skipped["last_answered_at"]) == (False, None)
    api.decide(opened, "high")
    decide_cases(api, 2)
    assert api.get(SURVEY).json()["due"]
    answered = api.post(SURVEY, {"trust": False}, "counselor:k1")
    assert answered.status_code == 201 and "trust" not in answered.text
    assert api.get(SURVEY).json() == answered.json() and answered.json()["last_answered_at"]


@on_sqlite
def test_counselor_key_can_access_only_their_own_questionnaire(api):
    for role in ("counselor:k2", "supervisor", "auditor"):
        assert api.post(SURVEY, {"trust": True}, role).status_code == 403
        assert api.get(SURVEY, role).status_code == 403
    assert api.call("DELETE", "/counselors/k1", "counselor:k1").status_code == 403
    for invalid_body in (
        {"own_accuracy": 80},
        {"confidence": 0},
        {"trust": "maybe"},
        {"note": "x"},
    ):
        assert api.post(SURVEY, invalid_body).status_code == 422
    assert api.post("/counselors/%20/survey", {}).status_code == 422
    assert read_staff_entries(api, EntryKind.ANSWER) == []


@on_sqlite
def test_a_retry_writes_nothing_and_a_second_answer_on_the_same_decisions_corrects_the_first(api):
    decide_cases(api, 1)
    first = api.post(SURVEY, {"changed": 0.2}, idempotency_key="a").json()
    position = api.position
    assert api.post(SURVEY, {"changed": 0.2}, idempotency_key="a").json() == first
    assert (
        api.post(SURVEY, {"changed": 0.3}, idempotency_key="a").json()["code"]
        == "idempotency_key_reused"
    )
    assert api.position == position
    api.post(SURVEY, {"changed": 0.3})
    assert api.get("/audits/perception", "auditor").json()["n"] == 1
    decide_cases(api, 1)
    api.post(SURVEY, {"changed": 0.3})
    report = api.get("/audits/perception", "auditor").json()
    assert report["n"] == 2 and report["overall"]["reported_change"]["value"] is None


@pytest.mark.parametrize("hired", ["2 Jul 2020", "02-Jul-20", '"July 2, 2020"'])
def test_a_trait_with_the_month_s_name_is_a_date(api, import_csv, hired):
    import_csv(import_traits, f"counselor,hired\nann,{hired}\n")
    assert dict(read_staff_entries(api, EntryKind.TRAITS)) == {
        "ann": {"hired": pytest.approx(2020.5, abs=0.01)}
    }


def test_importing_traits_again_updates_the_columns_that_the_file_has(api, import_csv):
    decide_cases(api, 1, "007")
    first = import_csv(import_traits, "Counselor,age,grade\n Ann ,41,B\n7,52,C\nann,41,B\n")
    assert (first.added, first.repeated) == (2, 1) and "Ann" in first.notes[0]
    assert import_csv(import_traits, "counselor,age\nANN,41\n007,52\n").unchanged == 2
    assert import_csv(import_traits, "counselor,Age\nann,42\n", dry_run=True).updated == 1
    assert import_csv(import_traits, "counselor,Age,grade,hired\nann,42,,2020-07-02\n").updated == 1
    assert dict(read_staff_entries(api, EntryKind.TRAITS)) == {
        "ann": {"age": 42, "hired": pytest.approx(2020.5, abs=0.01)},
        "007": {"age": 52, "grade": "C"},
    }


@on_sqlite
def test_importing_answers_twice_adds_nothing(api, import_csv):
    file = "counselor,own_accuracy,trust,answered_at\nk1,60%,yes,2026-01-05\nk1,70%,no,\nk2,,,\n"
    assert import_csv(import_answers, file).added == 2
    position = api.position
    assert import_csv(import_answers, file).unchanged == 2 and api.position == position
    assert import_csv(import_answers, file.replace("60%", "65%")).updated == 1
    assert api.get(SURVEY).json()["last_answered_at"] == "2026-01-05T23:59:59.999999Z"


@on_sqlite
def test_invalid_file_error_names_the_row_and_nothing_is_imported(api, import_csv):
    ages = "counselor,age\n" + "".join(f"k{age},{age}\n" for age in range(30, 50))
    for importer, text, message in [
        (import_answers, "counselor,own_accuracy\nk1,0.5\nk2,80\n", "row 3.*Write 60% as 0.6"),
        (import_answers, "counselor,confidence\nk1,3.5\n", "row 2.*whole number"),
        (import_answers, "counselor,trust\nk1,yes\nK1,no\n", "row 3.*another answer"),
        (import_answers, "counselor,trust,answered_at\nk1,yes,2199-01-01\n", "in the future"),
        (import_answers, "counselor,age\nk1,40\n", "no column 'own_accuracy'"),
        (import_traits, "counselor,age\nk1,40\n,41\n", "row 3.*names no counselor"),
        (import_traits, "counselor,age\nk1,40\nk1,41\n", "row 3.*other traits"),
        (import_traits, ages + "k50,5o\n", "row 22.*not a number"),
        (import_traits, "counselor\nk1\n", "no column beside"),
    ]:
        with pytest.raises(InvalidTable, match=message):
            import_csv(importer, text)
    assert (
        read_staff_entries(api, EntryKind.TRAITS) == read_staff_entries(api, EntryKind.ANSWER) == []
    )


def test_erasing_a_counselor_leaves_no_bytes_and_the_ledger_verifies(api, import_csv, settings):
    for version in ("first", "second"):
        rows = "".join(
            f"k{index},{version}-secret-of-{index}-{'x' * 150}\n" for index in range(400)
        )
        import_csv(import_traits, "counselor,degree\n" + rows)
    answers = "counselor,own_accuracy\nk1,0.123456789\nk2,0.23456789\n"
    import_csv(import_answers, answers)
    decide_cases(api, 1)
    api.post(SURVEY, {"changed": 0.987654321}, idempotency_key="a")
    before = api.position

    erased = api.call("DELETE", "/counselors/K1", "admin").json()
    assert erased == {"erased": 4, "old_pages_cleared": not settings.database_url}
    with api.service.ledger.database.open_connection() as connection:
        stored = str(connection.execute(sa.select(entries)).all()).encode()
    if not settings.database_url:
        assert run_cli_json(settings, "counselors", "erase", "toy", "k7", "--yes")["erased"] == 2
        stored = b"".join(file.read_bytes() for file in settings.home.rglob("*.*"))
        assert b"secret-of-7-" not in stored
        run_cli(settings, "verify")
    assert [
        secret for secret in (b"secret-of-1-", b"0.123456789", b"0.987654321") if secret in stored
    ] == []
    assert b"secret-of-2-" in stored and b"0.23456789" in stored
    assert not any(verdict.fault for verdict in verify_ledger(api.service.ledger.database))
    assert (
        compute_audit("perception", api.service.datasets.read("toy", before)).excluded["erased"]
        == 2
    )
    assert api.service.datasets.read("toy").rows["erased"].to_list() == [False]
    assert api.call("DELETE", "/counselors/k1", "admin").json()["erased"] == 0
    assert api.call("DELETE", "/counselors/nobody", "admin").status_code == 404

    assert api.post(SURVEY, {"changed": 0.987654321}, idempotency_key="a").status_code == 201
    assert import_csv(import_answers, answers).erased == 1
    assert [
        details for name, details in read_staff_entries(api, EntryKind.ANSWER) if name == "k1"
    ] == [
        {},
        {},
    ]
    assert import_csv(import_answers, answers, include_erased=True).added == 1


@on_sqlite
def test_traits_and_answers_stay_out_of_cases_feeds_events_and_rows(api, import_csv):
    decide_cases(api, 1)

    def read_public_views():
        case = api.get("/assessments").json()
        feed = api.get("/training-data", "retrainer", labelled=False).json()["items"]
        events = api.get("/events").json()["items"]
        return case, feed, events, api.service.datasets.read("toy").rows.to_dicts()

    before = read_public_views()
    import_csv(import_traits, "counselor,age\nk1,41\n")
    api.post(SURVEY, {"confidence": 2})
    assert read_public_views() == before
    erase_counselor(api.service.ledger, "toy", "k1", actor="test")
    assert read_public_views() == before


def test_purge_erases_old_answers_and_the_traits_of_those_who_left(api, import_csv, settings):
    ledger = api.service.ledger
    today = ledger.clock()
    ledger.clock = lambda: today - timedelta(days=101)
    api.install(name="old", retention_days=100)
    import_csv(import_traits, "counselor,age\nk1,40\nleft,50\n")
    import_csv(import_traits, "counselor,age\nk1,41\n")
    api.post(SURVEY, {"confidence": 1})
    ledger.clock = lambda: today
    decide_cases(api, 1)
    api.post(SURVEY, {"confidence": 2})
    import_csv(import_answers, "counselor,confidence,answered_at\nk2,3,2020-01-01\n")

    program = api.service.registry.load_state("old").program
    assert purge_staff_records(ledger, program, actor="test", dry_run=True) == 4
    assert run_cli_json(settings, "purge")["programs"][0]["staff_records"] == 4
    remaining = [
        record
        for record in read_staff_entries(api, EntryKind.TRAITS)
        + read_staff_entries(api, EntryKind.ANSWER)
        if record[1]
    ]
    assert remaining == [("k1", {"age": 41}), ("k1", {"confidence": 2})]
    assert not any(verdict.fault for verdict in verify_ledger(ledger.database))
