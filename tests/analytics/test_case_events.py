"""How corrections, handovers, appeals and withdrawn outcomes affect rows, the feed and feedback."""

from datetime import timedelta

import pytest

from finalsay.app.service import open_service
from finalsay.imports.decision_logs import import_log
from finalsay.registry.programs import apply_program
from finalsay.retention import find_expired_cases
from finalsay.retraining.decided_cases import DecidedCases
from tests.support.casework import Clock
from tests.support.toy import HIGH, LOW, Api, create_test_client, make_toy_program


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def api(sqlite_settings, clock):
    with (
        open_service(sqlite_settings, create=True, clock=clock) as service,
        create_test_client(service) as client,
    ):
        yield Api(service, client).install(policy={"supervisor_exceptions": True})


def expect_success(reply):
    assert reply.is_success, reply.text
    return reply.json()


def decide_case(api, case_id, risk, level, role="frontend", counselor="k1", **extra_fields):
    assessment = api.assess(risk, case_id=case_id, counselor=counselor)
    return expect_success(api.decide(assessment, level, role, **extra_fields))


def appeal_case(api, case_id, level=None):
    expect_success(api.post(f"/cases/{case_id}/appeal", {"grounds": "New papers."}))
    if level:
        ruling = {"level": level, "note": "Seen."}
        expect_success(api.post(f"/cases/{case_id}/appeal/ruling", ruling, "supervisor:s2"))


def record_outcome(api, case_id, outcome):
    expect_success(api.post("/outcomes", {"items": [{"case_id": case_id, "outcome": outcome}]}))


def import_rows(api, file, *lines):
    file.write_text(
        "\n".join(["case_id,counselor,model_level,final_level,decided_at,outcome", *lines])
    )
    return import_log(api.service.decisions, "toy", file, actor="test")


def select_audit_rows(api, *names):
    return api.service.datasets.read("toy").rows.select(names).rows()


def fetch_training_data(api, **query):
    return expect_success(api.get("/training-data", "retrainer", **query))


def fetch_feedback(api, counselor="k1", **query):
    return expect_success(
        api.get(f"/counselors/{counselor}/feedback", f"counselor:{counselor}", **query)
    )


def select_fields(items, *names):
    return [tuple(item[name] for name in names) for item in items]


def test_a_ruling_is_in_force_for_the_feed_and_is_not_the_counselors_override(api):
    api.install(outcome={"observed": "granted"})
    for case_id, level in {"open": None, "upheld": "high", "won": "low"}.items():
        decide_case(api, case_id, HIGH, "high")
        appeal_case(api, case_id, level)
    record_outcome(api, "won", False)

    (row,) = fetch_training_data(api)["items"]
    fields = select_fields([row], "case_id", "final_level", "granted_by", "direction", "outcome")
    assert (fields, row["features"]["risk"]) == ([("won", "low", "appeal", None, False)], HIGH)
    assert fetch_training_data(api, overrides_only=True, labelled=False)["items"] == []
    assert select_audit_rows(api, "final_level", "appealed", "ruled", "reversed") == [
        (2, True, False, False),
        (2, True, True, False),
        (2, True, True, True),
    ]
    report = fetch_feedback(api)
    assert select_fields(report["items"][:1], "grant", "changed_by", "outcome") == [
        (False, "appeal", False)
    ]
    assert report["overrides"] == 0


def test_an_outcome_revealed_by_appeal_is_used_for_training_but_not_evaluation(api):
    api.install(outcome={"observed": "granted"})
    decide_case(api, "A", HIGH, "high")
    appeal_case(api, "A", "low")
    record_outcome(api, "A", False)
    cases = DecidedCases(api.service.ledger, api.service.datasets.refresh_projection("toy"))
    assert cases.rows["outcome"].to_list() == [False]
    assert cases.select_cases_after("1").select("outcome", "hidden").rows() == [(None, True)]
    assert api.service.datasets.read("toy").rows["final_level"].to_list() == [2]


def test_an_upheld_denial_keeps_its_outcome_due_date(api, clock):
    api.install(outcome={"observed": "always", "horizon_days": 30})
    decide_case(api, "A", HIGH, "high")
    record_outcome(api, "A", True)
    clock.advance(20)
    appeal_case(api, "A", "high")
    cursor = fetch_training_data(api)["next"]
    clock.advance(11)
    assert select_fields(fetch_training_data(api, after=cursor)["items"], "case_id", "outcome") == [
        ("A", True)
    ]


def test_appeals_against_an_imported_denial_mark_the_row_that_was_in_force(api, tmp_path):
    import_rows(
        api, tmp_path / "log.csv", "A,k1,high,high,2025-03-01,", "A,k2,high,high,2025-01-01,"
    )
    appeal_case(api, "A", "high")
    expect_success(api.post("/cases/A/appeal", {"grounds": "Again."}))
    expect_success(
        api.post("/cases/A/appeal/ruling", {"level": "low", "note": "Yes."}, "supervisor:s3")
    )
    assert select_audit_rows(api, "counselor", "reversed") == [("k1", True), ("k2", False)]
    assert select_fields(fetch_training_data(api, labelled=False)["items"], "granted_by") == [
        ("appeal",)
    ]


@pytest.mark.parametrize(("labelled", "deleted"), [(True, True), (False, False)])
def test_the_training_feed_reports_a_withdrawn_outcome(api, labelled, deleted):
    decide_case(api, "A", LOW, "low")
    record_outcome(api, "A", True)
    assert select_audit_rows(api, "outcome") == [(True,)]
    cursor = fetch_training_data(api, labelled=labelled)["next"]
    record_outcome(api, "A", None)
    changes = fetch_training_data(api, labelled=labelled, after=cursor)["items"]
    assert select_fields(changes, "deleted", "outcome") == [(deleted, None)]
    assert select_audit_rows(api, "outcome") == [(None,)]


def test_reimporting_a_log_does_not_restore_a_withdrawn_outcome(api, tmp_path):
    import_rows(api, tmp_path / "log.csv", "A,k1,low,low,2025-03-01,1")
    record_outcome(api, "A", None)
    assert import_rows(api, tmp_path / "log.csv", "A,k1,low,low,2025-03-01,1").outcomes_added == 0
    assert select_audit_rows(api, "outcome") == [(None,)]


def test_a_correction_uses_its_own_advice_and_features_and_keeps_the_outcome(api, clock):
    api.install(outcome={"observed": "always", "horizon_days": 30})
    decide_case(api, "A", HIGH, "high")
    clock.advance(31)
    decide_case(api, "B", HIGH, "low")
    clock.advance(1)
    corrected = decide_case(api, "A", LOW, "low", correction="A typing mistake.")
    record_outcome(api, "A", False)
    report = fetch_feedback(api)
    assert select_fields(report["items"], "case_id", "model_level", "override", "outcome") == [
        ("A", "low", False, False),
        ("B", "high", True, None),
    ]
    assert report["items"][0]["assessment"] == corrected["id"]
    assert select_audit_rows(api, "correction", "advice_changed") == [(True, True), (False, False)]
    assert [
        row["features"]["risk"] for row in fetch_training_data(api, labelled=False)["items"]
    ] == [HIGH, LOW]


def test_a_supervisors_decision_is_not_the_counselors_override(api):
    api.install(outcome={"observed": "granted"}, policy={"supervisor_exceptions": True})
    decide_case(api, "excepted", LOW, "high", "supervisor:s1", note="Forged papers.")
    assessment = decide_case(api, "replaced", LOW, "low")
    record_outcome(api, "replaced", True)
    expect_success(
        api.decide(assessment, "high", "supervisor:s1", note="Forged.", correction="Found later.")
    )
    report = fetch_feedback(api)
    assert select_fields(report["items"], "grant", "by_supervisor", "changed_by", "outcome") == [
        (True, False, "supervisor", True),
        (False, True, None, None),
    ]
    assert report["overrides"] == 0
    assert select_audit_rows(api, "basis") == [("exception",), ("counselor",)]


def test_feedback_stops_updating_after_a_case_moves_to_another_counselor(api, clock):
    for case_id in ("corrected", "handed on"):
        decide_case(api, case_id, HIGH, "high")
    before = fetch_feedback(api)
    clock.advance(3)
    decide_case(api, "corrected", HIGH, "medium", counselor="k2", correction="Mine now.")
    api.assess(HIGH, case_id="handed on")
    expect_success(api.post("/cases/handed on/assignment", {"counselor": "k2"}))
    for case_id in ("corrected", "handed on"):
        record_outcome(api, case_id, True)
    before["items"][1]["changed_by"] = "colleague"
    assert fetch_feedback(api) == before
    assert select_fields(fetch_feedback(api, "k2")["items"], "case_id", "outcome") == [
        ("corrected", True)
    ]


def test_feedback_pages_by_the_time_of_the_decision_under_any_spelling_of_the_name(api, tmp_path):
    decide_case(api, "live", LOW, "low")
    days = {"b": "2025-02-01", "undated": "", "c": "2025-03-01", "a": "2025-01-01"}
    import_rows(
        api,
        tmp_path / "log.csv",
        *(f"{case_id},k1,low,low,{day}," for case_id, day in days.items()),
    )
    listed_ids, query = [], {}
    while query is not None:
        page = fetch_feedback(api, "K1", limit=1, **query)
        listed_ids += [item["case_id"] for item in page["items"]]
        query = {"after": page["next"]} if page["has_more"] else None
    assert listed_ids == ["live", "c", "b", "a", "undated"]


def test_intake_handover_and_withdrawal_leave_one_row_for_whoever_decided(api):
    api.assess(HIGH, case_id="A", counselor=None)
    expect_success(api.post("/cases/A/assignment", {"counselor": "k1"}))
    expect_success(
        api.decide(expect_success(api.post("/cases/A/assignment", {"counselor": "k2"})), "high")
    )
    mistaken = api.assess(HIGH, case_id="B")
    expect_success(api.post(f"/assessments/{mistaken['id']}/withdrawal", {"note": "Wrong person."}))
    decide_case(api, "B", LOW, "low")
    assert select_audit_rows(api, "counselor", "model_level", "final_level") == [
        ("k2", 2, 2),
        ("k1", 0, 0),
    ]
    assert select_fields(fetch_feedback(api)["items"], "case_id") == [("B",)]


def test_a_callers_advice_with_only_a_level_makes_a_row_and_feeds_training(api):
    program = make_toy_program(name="vendor", model={"source": "caller"})
    api.program = apply_program(api.service.registry, program, actor="test").program
    assessment = api.assess(case_id="A", advice={"model": "acme 7", "level": "high"})
    expect_success(api.decide(assessment, "low"))
    record_outcome(api, "A", False)
    audit_row = api.service.datasets.read("vendor").rows.row(0, named=True)
    assert select_fields([audit_row], "model", "model_probability", "advice") == [
        ("acme 7", None, True)
    ]
    assert select_fields(fetch_training_data(api, overrides_only=True)["items"], "granted_by") == [
        ("override",)
    ]
    assert fetch_feedback(api)["overrides"] == 1


def test_an_appeal_and_its_ruling_each_extend_retention(api, clock):
    api.install(retention_days=30)
    service = api.service

    def count_expired_after(days):
        clock.now += timedelta(days=days)
        return len(find_expired_cases(service.ledger, service.datasets.refresh_projection("toy")))

    decide_case(api, "A", HIGH, "high")
    assert count_expired_after(31) == 1
    appeal_case(api, "A")
    assert count_expired_after(29) == 0
    expect_success(
        api.post("/cases/A/appeal/ruling", {"level": "high", "note": "No."}, "supervisor:s2")
    )
    assert (count_expired_after(29), count_expired_after(2)) == (0, 1)
