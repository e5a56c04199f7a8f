"""Assessing cases in batches."""

from unittest.mock import Mock

from finalsay.cases.events import assessments as assessment_events
from tests.support.toy import HIGH, LOW, make_features


def test_a_rejected_batch_names_every_invalid_item(api):
    api.install(offices=["north"])
    blank = dict.fromkeys(make_features())
    invalid_items = [
        api.make_case(risk=2),
        {"features": {}},
        api.make_case(office="south"),
        api.make_case(features=blank),
        7,
    ]
    position = api.position
    problem = api.post(
        "/assessments/batch", {"items": [api.make_case(), *invalid_items * 6]}, idempotency_key="r"
    ).json()
    fields = [item["field"] for item in problem["errors"]]
    assert fields[:5] == [
        "items.1.features.risk",
        "items.2.case_id",
        "items.3.office",
        "items.4.features",
        "items.5",
    ]
    assert (problem["status"], len(fields), api.position) == (422, 30, position)
    assert all(f"items.{index}" in problem["detail"] for index in range(1, 31))


def test_rescoring_one_case_within_a_batch_does_not_refold_its_history(api, monkeypatch):
    build_state = Mock(wraps=assessment_events.AssessmentState)
    monkeypatch.setattr(assessment_events, "AssessmentState", build_state)
    items = [api.make_case(case_id="A") for _ in range(200)]
    for earlier_batches in range(3):
        build_state.reset_mock()
        assert api.post("/assessments/batch", {"items": items}).status_code == 201
        assert build_state.call_count == len(items) + earlier_batches


def test_a_grant_that_its_own_batch_superseded_protects_only_once_it_is_fetched(api):
    items = [api.make_case(risk, case_id="A") for risk in (LOW, HIGH)]
    first, second = api.post("/assessments/batch", {"items": items}).json()["items"]
    assert api.get(f"/assessments/{second['id']}").json()["protected"] is False
    api.get(f"/assessments/{first['id']}")
    (third,) = api.post("/assessments/batch", {"items": items[1:]}).json()["items"]
    assert api.get(f"/assessments/{third['id']}").json()["protected"] is True
    listed = api.get("/assessments", status="open").json()["items"]
    assert [item["id"] for item in listed] == [third["id"]]
