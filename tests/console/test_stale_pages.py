"""Forms that were rendered before a concurrent change to their case."""

import pytest

from finalsay.auth.roles import Caller, Role
from finalsay.cases import appeals, assignments
from finalsay.schemas.cases import AssignmentRequest, RulingRequest
from tests.console.helpers import ConsoleClient
from tests.console.test_assessments import get_assessment_page, get_case_record
from tests.console.test_case_transitions import DETAILS

OTHER_SUPERVISOR = Caller("s2", Role.SUPERVISOR)


@pytest.fixture
def queue_concurrent_write(api, monkeypatch):
    """A function that queues a write to commit between the console's read and its own write."""
    ledger = api.service.ledger
    write_together, queued_writes = ledger.write_batch, []

    def write_after_queued(*arguments):
        if queued_writes:
            ledger.write(queued_writes.pop())
        return write_together(*arguments)

    monkeypatch.setattr(ledger, "write_batch", write_after_queued)
    return queued_writes.append


def test_a_correction_replaces_a_ruling_only_from_a_page_that_showed_it(
    api, queue_concurrent_write
):
    api.decide(assessment := api.assess(case_id="A"), "high")
    api.post("/cases/A/appeal", {"grounds": "I have a job."})
    supervisor = ConsoleClient(api, "supervisor:s1")
    page, form_values = (
        get_assessment_page(supervisor, assessment),
        {"level": "low", "confidence": "3", "correction": "x"},
    )
    ruling = RulingRequest(level="medium", note="Upheld.")
    queue_concurrent_write(
        appeals.rule_on_appeal(api.service.decisions, OTHER_SUPERVISOR, "toy", "A", ruling)
    )
    assert "This case has changed" in supervisor.submit_form(page, "/decision", form_values).text
    assert get_case_record(api, "A")["decision"]["level"] == "medium"
    supervisor.submit_form(get_assessment_page(supervisor, assessment), "/decision", form_values)
    assert get_case_record(api, "A")["decision"]["level"] == "low"


def test_assignment_conflicts_with_a_concurrent_reassignment(api, queue_concurrent_write):
    supervisor = ConsoleClient(api, "supervisor:s1")
    page = get_assessment_page(supervisor, api.assess(case_id="A"))
    assignment = AssignmentRequest(counselor="k2")
    queue_concurrent_write(
        assignments.assign_case(api.service.decisions, OTHER_SUPERVISOR, "toy", "A", assignment)
    )
    fields = {"other.counselor": "k3", "confirmed_counselor": "k3"}
    assert supervisor.submit_form(page, "/assignment", fields).status_code == 409
    assert [assessment["counselor"] for assessment in get_case_record(api, "A")["assessments"]] == [
        "k1",
        "k2",
    ]


def test_a_stale_ruling_form_does_not_rule_on_a_later_appeal(api):
    api.decide(api.assess(case_id="A"), "high")
    api.post("/cases/A/appeal", {"grounds": "First"})
    supervisor = ConsoleClient(api, "supervisor:s1")
    page = supervisor.get("/case", case_id="A")
    api.post("/cases/A/appeal/ruling", {"level": "high", "note": "No"}, "supervisor:s2")
    api.post("/cases/A/appeal", {"grounds": "Second"})
    reply = supervisor.submit_form(page, "/ruling", {"level": "low", "note": "Yes"})
    assert reply.status_code == 409 and get_case_record(api, "A")["appeals"][1]["status"] == "open"
    assert (
        "Record the ruling"
        not in ConsoleClient(api, "supervisor:s2").get("/case", case_id="A").text
    )


def test_going_back_after_a_correction_cannot_restore_the_old_details(api):
    counselor, path = (
        ConsoleClient(api, "counselor:k1"),
        f"/assessments/{api.assess()['id']}/correct",
    )
    form, stale_form = counselor.get(path), counselor.get(path)
    counselor.submit_form(form, "/correct", DETAILS | {"features.risk": "0.55"})
    assert 'value="0.55"' in counselor.get(path).text
    reply = counselor.submit_form(stale_form, "/correct", DETAILS | {"features.risk": "0.97"})
    assert reply.status_code == 409 and 'value="0.55"' in reply.text
