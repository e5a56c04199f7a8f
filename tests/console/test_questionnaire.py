"""The console's questionnaire, without JavaScript."""

from finalsay.schemas.entry_kinds import EntryKind
from tests.console.helpers import ConsoleClient, extract_text

OFFER = "four questions about your decisions"


def decide_new_case(api, console):
    page = console.get(f"/assessments/{api.assess()['id']}")
    assert OFFER not in page.text
    return console.submit_form(page, "/decision", {"level": "high", "confidence": "3"})


def list_answers(api):
    with api.service.ledger.open_repository("toy") as repository:
        return [entry.read_details() for entry in repository.list_by_kinds([EntryKind.ANSWER])]


def test_the_questions_are_offered_after_a_decision_until_they_are_skipped(api):
    counselor = ConsoleClient(api.install(survey={"every": 2}), "counselor:k1")
    assert OFFER not in decide_new_case(api, counselor).text
    assert OFFER in decide_new_case(api, counselor).text
    page = decide_new_case(api, counselor)
    assert "Decision recorded" in page.text and OFFER in page.text
    assert OFFER not in ConsoleClient(api, "supervisor").get(page.url.path).text
    assert counselor.submit_form(page, "/survey", {"skip": "yes"}).is_success
    assert OFFER not in decide_new_case(api, counselor).text
    assert list_answers(api) == [{}]


def test_invalid_answer_is_preserved_and_double_submission_records_once(api):
    counselor = ConsoleClient(api.install(survey={"every": 2}), "counselor:k1")
    page = counselor.get("/survey")
    rejected_page = counselor.submit_form(page, "/survey", {"own_accuracy": "0.8", "changed": "25"})
    assert rejected_page.status_code == 422 and 'value="25"' in rejected_page.text
    assert "a whole number from 0 to 100" in extract_text(rejected_page) and list_answers(api) == []
    for _ in range(2):
        confirmation = counselor.submit_form(
            page, "/survey", {"own_accuracy": "80 %", "changed": "0", "trust": "no"}
        )
    assert "Your answers are recorded" in confirmation.text
    assert list_answers(api) == [{"own_accuracy": 0.8, "changed": 0, "trust": False}]
    assert ConsoleClient(api, "frontend").get("/survey").status_code == 403
