"""The event feed: its types, pagination, cursors and office scope."""

import json
from datetime import UTC, datetime
from typing import get_args

import pytest

from finalsay.app.service import open_service
from finalsay.cases import feed
from finalsay.client import Client
from finalsay.db.driver import execute_sql
from finalsay.db.engine import Database
from finalsay.db.migrate import migrate_database
from finalsay.errors import InvalidInput
from finalsay.integrity.backups import create_backup, open_backup
from finalsay.ledger.kind_queries import _SELECT_FIRST_POSITIONS
from finalsay.ledger.transaction import Draft
from finalsay.progress import ignore_progress
from finalsay.registry.models import register_model, set_shadow, set_suspended
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.schemas.events import EventType
from finalsay.settings import Settings
from tests.support.casework import Clock
from tests.support.manual import read_code_blocks, read_page
from tests.support.toy import HIGH, LOW, Api, create_test_client, make_features, train_toy_model


def fetch_page(api, role="frontend", **query):
    reply = api.get("/events", role, **query)
    assert reply.status_code == 200, reply.text
    return reply.json()


def deny_case(api, case_id, **changes):
    assessment = api.assess(HIGH, case_id=case_id, **changes)
    api.decide(assessment, "high").raise_for_status()
    return assessment


def list_types_and_case_ids(items):
    return [(event["type"], event["case_id"]) for event in items]


def create_program_client(api, role="frontend"):
    key = api.get_headers(role)["Authorization"].split()[1]
    return Client("http://testserver", key, http=api.client).program("toy")


def test_every_event_type_appears_in_order_with_ids_only(api):
    private = {"counselor": "private-counselor", "office": "private-office"}
    refused = api.assess(LOW, case_id="A", **private)
    assert api.decide(refused, "high", note="private-note").status_code == 409
    denied = deny_case(api, "B", **private)
    api.post("/cases/B/appeal", {"grounds": "private-grounds"}).raise_for_status()
    ruling = {"level": "low", "note": "private-note"}
    api.post("/cases/B/appeal/ruling", ruling, "supervisor:private-boss").raise_for_status()
    erased = api.assess(case_id="private-case")
    api.call("DELETE", "/cases/private-case", "admin").raise_for_status()
    registry = api.service.registry
    register_model(registry, "toy", train_toy_model(), actor="private-operator")
    set_shadow(registry, "toy", "2", actor="private-operator")
    for suspended in (True, False):
        set_suspended(registry, "toy", suspended, actor="private-operator", reason="private-reason")
    with api.service.ledger.open_transaction("toy") as transaction:
        alert = transaction.append_record(
            EntryKind.ALERT_OPENED, {"alert": {"group": "private-counselor"}}
        )
        for kind in (EntryKind.ALERT_ACKNOWLEDGED, EntryKind.ALERT_CLOSED):
            transaction.append_record(kind, {"note": "private-note"}, parent=alert.position)
    rules = [
        {"name": "flag", "when": {"x1": {"gt": 5}}, "action": "deny", "reason": "private-reason"},
        {"name": "large", "when": {"x2": {"gt": 5}}, "action": "require_approval"},
    ]
    api.install(rules=rules)
    escalated = api.assess(case_id="A", features=make_features(x1=9), **private)
    large = api.assess(case_id="C", features=make_features(x2=9), **private)
    assert api.decide(large, "low", note="private-note").json()["code"] == "approval_required"

    before, items = api.position, fetch_page(api)["items"]
    id_fields = ("case_id", "assessment_id", "erased_assessment_ids", "model", "alert_id")
    assert [
        (event["type"], *(event[key] for key in id_fields if event[key])) for event in items
    ] == [
        ("program_changed",),
        ("model_added", "1"),
        ("model_promoted", "1"),
        ("dissent", "A", refused["id"]),
        *((kind, "B", denied["id"]) for kind in ("decision", "appeal", "ruling")),
        ("erasure", [erased["id"]]),
        ("model_added", "2"),
        ("model_shadowed", "2"),
        ("model_suspended",),
        ("model_resumed",),
        *(
            (f"alert_{action}", str(alert.position))
            for action in ("opened", "acknowledged", "closed")
        ),
        ("program_changed",),
        ("escalation", "A", escalated["id"]),
        ("approval_request", "C", large["id"]),
    ]
    assert {event["type"] for event in items} == set(get_args(EventType))
    assert all(f"`{kind}`" in read_page("docs/events.md", "Types") for kind in get_args(EventType))
    assert items[0].keys() == json.loads(read_code_blocks("docs/events.md", "json")[0]).keys()
    assert "private" not in json.dumps(items)
    assert fetch_page(api, "auditor")["items"] == fetch_page(api, "supervisor")["items"] == items
    assert api.position == before


def test_pages_of_any_size_return_each_event_once_and_polls_return_only_new_events(api):
    for index in range(5):
        deny_case(api, f"c{index}")
    full_page = fetch_page(api)
    for limit in (1, 2, 7):
        pages = [fetch_page(api, limit=limit)]
        while pages[-1]["has_more"]:
            pages.append(fetch_page(api, limit=limit, after=pages[-1]["next"]))
        assert [event for result_page in pages for event in result_page["items"]] == full_page[
            "items"
        ]
        assert pages[-1]["items"]
    api.assess()
    assert fetch_page(api, after=full_page["next"]) == {
        "items": [],
        "next": full_page["next"],
        "has_more": False,
    }
    now = fetch_page(api, after="now")
    deny_case(api, "new")
    assert now["items"] == []
    for cursor in (full_page["next"], now["next"], full_page["items"][-1]["id"]):
        assert list_types_and_case_ids(fetch_page(api, after=cursor)["items"]) == [
            ("decision", "new")
        ]


def test_an_erasure_lists_all_assessments_and_removes_case_id_from_earlier_events(api):
    first, second = api.assess(case_id="A"), deny_case(api, "A")
    decision = fetch_page(api)["items"][-1]
    api.post("/outcomes", {"items": [{"case_id": "A", "outcome": True}]}).raise_for_status()
    (row,) = api.get("/training-data", "retrainer").json()["items"]
    api.call("DELETE", "/cases/A", "admin").raise_for_status()
    deny_case(api, "A")
    *_, past, erasure, recreated = fetch_page(api)["items"]
    assert past == decision | {"case_id": None}
    assert erasure["case_ref"] == decision["case_ref"] == row["row_id"] != recreated["case_ref"]
    assert (erasure["case_id"], erasure["erased_assessment_ids"]) == (
        None,
        [first["id"], second["id"]],
    )


def test_a_supervisor_receives_events_only_for_cases_in_their_office_at_the_time(api):
    start = fetch_page(api, after="now")["next"]
    deny_case(api, "north", office="North")
    deny_case(api, "south", office="South")
    api.decide(api.assess(LOW, case_id="moved", office="North"), "high")
    reassigned = api.post("/cases/moved/assignment", {"counselor": "k2", "office": "South"}).json()
    api.get(f"/assessments/{reassigned['id']}")
    api.decide(reassigned, "low").raise_for_status()
    api.post("/cases/south/appeal", {"grounds": "new facts"}).raise_for_status()
    set_suspended(api.service.registry, "toy", True, actor="test")

    def list_office_events(office):
        return fetch_page(api, f"supervisor:s:{office}", after=start)["items"]

    suspension = ("model_suspended", None)
    assert list_types_and_case_ids(list_office_events("north")) == [
        ("decision", "north"),
        ("dissent", "moved"),
        suspension,
    ]
    south = [("decision", "south"), ("decision", "moved"), ("appeal", "south"), suspension]
    assert list_types_and_case_ids(list_office_events("South")) == south
    for case_id in ("moved", "south"):
        api.call("DELETE", f"/cases/{case_id}", "admin").raise_for_status()
    erasures = [
        [event["type"] for event in list_office_events(office)].count("erasure")
        for office in ("North", "South", "West")
    ]
    assert erasures == [1, 2, 0]


def test_an_office_poll_scans_a_bounded_range_and_advances_its_cursor(api, monkeypatch):
    monkeypatch.setattr(feed, "_MIN_SCAN_BATCH_SIZE", 2)
    monkeypatch.setattr(feed, "_MAX_SCANNED_EVENT_COUNT", 4)
    pages = [fetch_page(api, after="now", limit=2) | {"has_more": True}]
    for index in range(10):
        deny_case(api, f"c{index}", office="North" if index == 8 else "South")
    while pages[-1]["has_more"]:
        pages.append(fetch_page(api, "supervisor:s:North", after=pages[-1]["next"], limit=2))
    assert [list_types_and_case_ids(result_page["items"]) for result_page in pages[1:]] == [
        [],
        [],
        [("decision", "c8")],
    ]


def test_a_cursor_from_a_lost_history_or_another_program_is_refused(api, tmp_path):
    deny_case(api, "kept")
    valid_cursor = fetch_page(api)["next"]
    create_backup(api.service.ledger.database, tmp_path / "all.backup", ignore_progress)
    deny_case(api, "lost")
    lost_cursor = fetch_page(api)["next"]
    restored = Settings(home=tmp_path / "restored", audits_in_process=True)

    migrate_database(database := Database(restored, create=True))
    with open_backup(tmp_path / "all.backup", ignore_progress) as backup:
        backup.restore(database, ignore_progress)
    database.close()
    with open_service(restored) as service, create_test_client(service) as client:
        restored_api = Api(service, client)
        assert restored_api.get("/events", after=lost_cursor).status_code == 422
        deny_case(restored_api, "new")
        assert restored_api.position == api.position
        refusal = restored_api.get("/events", after=lost_cursor)
        assert (refusal.status_code, refusal.json()["field"]) == (422, "after")
        (new_event,) = fetch_page(restored_api, after=valid_cursor)["items"]
        assert (new_event["case_id"], new_event["id"] != lost_cursor) == ("new", True)
    api.install(name="other")
    for cursor in (valid_cursor, "1", "-1", "9" * 30 + "-ab", "1-\0", "x"):
        assert api.get("/events", after=cursor).status_code == 422


def test_a_poll_does_not_scan_imported_rows(api):
    ledger, start = api.service.ledger, fetch_page(api, after="now")["next"]
    with ledger.open_transaction("toy") as transaction:
        transaction.append_all(
            Draft(EntryKind.IMPORTED, "{}", f"{index:x}") for index in range(3000)
        )
        transaction.append_all(Draft(EntryKind.SHADOW, '{"model":null}') for _ in range(3000))
    assert len(fetch_page(api, after=start)["items"]) == 100

    with ledger.database.open_connection() as connection:
        execute_sql(connection, "ANALYZE")
        explain = "EXPLAIN QUERY PLAN " if ledger.database.is_sqlite else "EXPLAIN "
        plan = str(
            execute_sql(
                connection,
                explain + _SELECT_FIRST_POSITIONS,
                [str(EntryKind.SHADOW)],
                "toy",
                0,
                101,
            )
        )
    assert "entries_by_kind" in plan
    assert "Sort" not in plan
    assert "TEMP B-TREE" not in plan


def test_the_client_redelivers_an_event_whose_handling_failed(api):
    toy = create_program_client(api)
    events = toy.events(after="now")
    assert list(events) == []
    for case_id in "ABC":
        deny_case(api, case_id)
    for event in events:
        if event.case_id == "B":
            break
    assert [event.case_id for event in toy.events(after=events.cursor)] == ["B", "C"]
    assert [len(list(events)), len(list(events))] == [2, 0]


def test_the_assessment_list_filters_by_date_and_by_dissent(settings):
    clock = Clock()
    with (
        open_service(settings, create=True, clock=clock) as service,
        create_test_client(service) as client,
    ):
        api = Api(service, client).install()
        for day in range(1, 6):
            assessment = api.assess(LOW, case_id=f"day-{day}", counselor=f"k{day}")
            for _ in range(2 if day % 2 == 0 else 0):
                assert api.decide(assessment, "high").status_code == 409
            if day == 4:
                api.decide(assessment, "low").raise_for_status()
            clock.advance(1)
        api.assess(LOW, case_id="day-2", counselor="k2")

        def list_days(role="frontend", **filters):
            assessments = create_program_client(api, role).assessments(**filters)
            return [int(item.case_id[-1]) for item in assessments]

        assert list_days(since="2026-01-02", until="2026-01-04") == [2, 3]
        assert list_days(since=datetime(2026, 1, 4, tzinfo=UTC).date(), order="newest") == [2, 5, 4]
        assert list_days(until=datetime.fromisoformat("2026-01-02T02:00+02:00")) == [1]
        assert list_days(dissent=True) == [2, 4]
        assert list_days(dissent=False) == [1, 3, 5, 2]
        assert (
            list_days(dissent=True, status="decided")
            == list_days(dissent=True, since="2026-01-03")
            == [4]
        )
        assert list_days("counselor:k4", dissent=True) == [4]
        for invalid_filters in ({"since": "2026"}, {"since": "2026-01-02", "until": "2026-01-02"}):
            with pytest.raises(InvalidInput):
                list_days(**invalid_filters)
