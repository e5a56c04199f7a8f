"""Automatic decisions, rules and approvals in the console."""

import pytest

from tests.cases.test_automation import SETTINGS
from tests.console.helpers import ConsoleClient, extract_text
from tests.console.test_assessments import get_assessment_page, get_case_record
from tests.support.toy import HIGH, LOW, make_features


@pytest.fixture
def supervisor(api):
    return ConsoleClient(api.install(**SETTINGS), "supervisor:s1")


def test_a_supervisor_approves_an_override_from_the_queue(api, supervisor):
    assessment = api.assess(features=make_features(HIGH, x2=9))
    counselor = ConsoleClient(api, "counselor:k1")
    page = get_assessment_page(counselor, assessment)
    page = counselor.submit_form(page, "/decision", {"level": "low", "confidence": "3"})
    assert "An override waits for approval" in page.text
    assert "You may approve or refuse" in supervisor.get("/dissents").text
    page = get_assessment_page(supervisor, assessment)
    page = supervisor.submit_form(page, "/approval", {"approved": "true"})
    assert "#approval-note" in page.text
    page = supervisor.submit_form(page, "/approval", {"approved": "true", "note": "Checked."})
    assert "s1 approved this override" in extract_text(page)


def test_a_supervisor_decides_an_escalated_case_that_has_no_counselor(api, supervisor):
    granted = api.assess(LOW, case_id="A", counselor=None)
    for page in (get_assessment_page(supervisor, granted), supervisor.get("/case", case_id="A")):
        assert "made automatically" in page.text and "None" not in extract_text(page)
    flagged = api.assess(case_id="A", counselor=None, features=make_features(LOW, x1=9))
    assert "It is flagged." in supervisor.get("/dissents").text
    values = {"level": "high", "confidence": "4", "note": "Seen.", "correction": "Flagged."}
    values["public_reason"] = "It is flagged."
    supervisor.submit_form(get_assessment_page(supervisor, flagged), "/decision", values)
    assert get_case_record(api, "A")["decision"]["basis"] == "confirmation"


def test_the_what_if_page_shows_the_workload(api):
    api.install(**SETTINGS)
    api.post("/assessments/batch", {"items": [api.make_case(LOW) for _ in range(30)]})
    text = extract_text(ConsoleClient(api, "auditor").get("/audits/what-if"))
    assert "low, high (today)" in text
