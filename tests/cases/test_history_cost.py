"""The number of entries that a request decodes is linear in the case's history."""

import pytest

from finalsay.ledger.entry import Entry
from tests.support.toy import HIGH


@pytest.fixture
def decoded_positions(monkeypatch):
    positions, read_body = [], Entry.read_body

    def record_and_read(entry):
        positions.append(entry.position)
        return read_body(entry)

    monkeypatch.setattr(Entry, "read_body", record_and_read)
    return positions


def test_alternating_outcomes_for_one_case(api_with, decoded_positions):
    api = api_with()
    api.assess(HIGH, case_id="A")
    items = [{"case_id": "A", "outcome": index % 2} for index in range(2000)]
    assert api.post("/outcomes", {"items": items}).json()["corrected"] == 1999
    assert len(decoded_positions) < 3 * len(items)


def test_an_office_supervisors_feed_of_many_corrections(api_with, decoded_positions):
    api = api_with()
    assessment = api.assess(HIGH, case_id="A", office="north")
    for index in range(30):
        assessment = api.decide(assessment, "high", note=f"{index}", correction="why").json()
    decoded_positions.clear()
    events = api.get("/events", "supervisor:s1:north").json()["items"]
    assert [event["type"] for event in events].count("decision") == 30
    assert len(decoded_positions) < 2 * api.position
