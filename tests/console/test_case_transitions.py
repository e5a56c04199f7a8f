"""Corrections, reassignments, withdrawals and appeals in the console."""

import re

import pytest

from tests.console.helpers import ConsoleClient, extract_text, import_simulated_log
from tests.console.test_assessments import get_assessment_page, get_case_record, get_notice_text
from tests.support.toy import FEATURES, HIGH, LOW, NOISE, make_features

DETAILS = {"features.region": "1", "features.employed": "yes"}
DETAILS |= {f"features.{name}": "0.1" for name in NOISE}
WORDING = {"risk": "missing a payment", "benefit": "a loan", "appeal": "Write to us in May."}


@pytest.fixture
def counselor(api):
    return ConsoleClient(api, "counselor:k1")


@pytest.fixture
def supervisor(api):
    return ConsoleClient(api, "supervisor:s1")


def get_same_case_value(page):
    return re.search(r'name="same_case" value="([^"]*)"', page.text)[1]


def test_a_correction_starts_from_the_record_asks_why_and_marks_the_old_page(api, counselor):
    api.install(reasons=["other"])
    api.decide(assessment := api.assess(groups={"sex": "f"}), "high")
    assert assessment["id"] in counselor.get("/decided", case_id=f" {assessment['case_id']}\t").text
    form = counselor.get(f"/assessments/{assessment['id']}/correct")
    assert 'value="0.97"' in form.text and 'value="f"' in form.text and "Not granted" in form.text
    page = counselor.submit_form(form, "/correct", DETAILS | {"features.risk": "0.03"})
    assert "Known risk0.970.03" in extract_text(page) and "This will replace" in page.text
    refused = counselor.submit_form(page, "/decision", {"level": "low"})
    assert set(re.findall(r'href="#final-(\w+)', refused.text)) == {"confidence", "correction"}
    counselor.submit_form(
        page, "/decision", {"level": "low", "confidence": "3", "correction": "Typo"}
    )
    assert get_case_record(api, assessment["case_id"])["decision"]["correction"] == "Typo"
    assert "This decision was replaced" in get_assessment_page(counselor, assessment).text


def test_existing_case_id_requires_confirmation(api, counselor):
    assessment, form_values = api.assess(), DETAILS | {"case_id": "case-0", "features.risk": "0.5"}
    position_before = api.position
    page = counselor.submit_form(counselor.get("/new"), "/new", form_values)
    assert assessment["id"] in page.text and api.position == position_before
    counselor.submit_form(page, "/new", form_values | {"same_case": get_same_case_value(page)})
    assert "This assessment was replaced" in get_assessment_page(counselor, assessment).text


def test_an_empty_form_reports_the_reference_and_the_blanks_at_once(counselor):
    page = counselor.submit_form(counselor.get("/new"), "/new", {})
    assert "Enter the case reference" in page.text and "Too many details are blank" in page.text


def test_resubmitted_dissent_is_recorded_once(api, counselor):
    assessment = api.assess(LOW)
    for _ in range(2):
        counselor.submit_form(
            get_assessment_page(counselor, assessment),
            "/decision",
            {"level": "high", "confidence": "3"},
            1,
        )
    assert len(get_case_record(api, assessment["case_id"])["assessments"][0]["dissents"]) == 1


def test_a_supervisor_confirms_a_protected_denial_beside_the_changes(api, counselor, supervisor):
    api.assess(LOW, case_id="c")
    page = get_assessment_page(counselor, assessment := api.assess(HIGH, case_id="c"))
    assert "This case is protected" in page.text
    assert "away.If" not in page.text
    counselor.submit_form(page, "/decision", denial_form := {"level": "high", "confidence": "4"}, 1)
    dissent_list = extract_text(supervisor.get("/dissents"))
    assert "Known risk0.030.97" in dissent_list and "may confirm the denial" in dissent_list
    supervisor.submit_form(
        get_assessment_page(supervisor, assessment),
        "/decision",
        denial_form | {"note": "Checked"},
        1,
    )
    assert "A supervisor made this decision" in get_notice_text(supervisor, "c")
    assert "Only a supervisor can replace it" in get_assessment_page(counselor, assessment).text


def test_an_exception_is_offered_by_the_cases_own_version(api, supervisor):
    api.decide(old_assessment := api.assess(LOW), "high")
    api.install(policy={"supervisor_exceptions": True})
    assert "may make an exception" not in supervisor.get("/dissents").text
    assert "Make an exception" not in get_assessment_page(supervisor, old_assessment).text
    assert "Make an exception" in get_assessment_page(supervisor, api.assess(LOW)).text


def test_case_is_claimed_once_then_reassigned_and_withdrawn(api, counselor, supervisor):
    api.assess(counselor=None)
    other_counselor = ConsoleClient(api, "counselor:k2")
    stale_page = other_counselor.get("/unassigned")
    claimed_page = counselor.submit_form(counselor.get("/unassigned"), "/unassigned", {}, 1)
    assert (
        "Someone else has taken"
        in other_counselor.submit_form(stale_page, "/unassigned", {}, 1).text
    )
    page = supervisor.submit_form(
        supervisor.get(claimed_page.url.path),
        "/assignment",
        {"other.counselor": "k2", "confirmed_counselor": "k2"},
    )
    assert "now with k2" in page.text and "k2" not in extract_text(
        counselor.get(claimed_page.url.path)
    )
    page = other_counselor.submit_form(
        other_counselor.get("/next"), "/withdrawal", {"note": "Moved away"}
    )
    assert "This case was withdrawn" in page.text


def test_an_appeal_is_ruled_by_another_supervisor_and_the_notice_is_plain(api, supervisor):
    api.install(wording=WORDING, features=FEATURES | {"age": {"type": "number", "required": False}})
    api.decide(
        api.assess(case_id="c", features=make_features(x0=None)),
        "high",
        "supervisor:s2",
        reason="Liar",
    )
    notice_text = get_notice_text(supervisor, "c")
    assert all(phrase.lower() in notice_text.lower() for phrase in WORDING.values())
    assert not re.search("Liar|log-odds|policy", notice_text)
    assert re.findall(r"(\w+) \(not used by the model\)", notice_text) == ["x0", "age"]
    page = supervisor.submit_form(
        supervisor.get("/case", case_id="c"), "/appeal", {"grounds": "Why"}
    )
    assert (
        "another supervisor must rule"
        in ConsoleClient(api, "supervisor:s2").get("/case", case_id="c").text
    )
    assert "Why" in supervisor.get("/appeals").text
    refused = supervisor.submit_form(page, "/ruling", {"level": "high", "note": "No"})
    assert '<a href="#appeal-public_reason">' in refused.text
    supervisor.submit_form(page, "/ruling", {"level": "low", "note": "Private"})
    notice_text = get_notice_text(supervisor, "c")
    assert (
        "was upheld" in notice_text
        and "Decided by s1" in notice_text
        and "Private" not in notice_text
    )


def test_a_notice_never_prints_an_imported_reason(api, tmp_path):
    import_simulated_log(api.service, tmp_path, rows=10)
    assert "reason" not in get_notice_text(ConsoleClient(api, "auditor", "past"), "c1")


def test_offices_and_groups_with_known_values_are_lists(api, counselor):
    api.install(offices=["north"])
    for value in "fffm":
        api.assess(groups={"sex": value})
    page = counselor.get("/new").text
    assert '<option value="north"' in page and "other.office" not in page
    assert '<option value="f"' in page and '<option value="m"' not in page


def test_caller_advice_program_has_no_case_form_and_shows_unsized_factors(api, counselor):
    api.install(model={"source": "caller"})
    factors = [{"feature": "risk", "effect": "raises"}]
    assessment = api.assess(advice={"model": "v", "level": "high", "factors": factors})
    assert "New case" not in counselor.get("/open").text
    assert "own system" in counselor.get("/new").text
    page = get_assessment_page(counselor, assessment)
    assert "raises risk" in page.text
    counselor.submit_form(page, "/decision", {"level": "high", "confidence": "3"})
    assert "Known risk: 0.97" in extract_text(counselor.get("/notice", case_id="case-0"))


def test_the_same_case_tick_confirms_only_the_reference_that_it_showed(api, counselor):
    for case_id in "AB":
        api.assess(case_id=case_id)
    form_values, position = DETAILS | {"features.risk": "0.5"}, api.position
    page = counselor.submit_form(counselor.get("/new"), "/new", form_values | {"case_id": "A"})
    tick = {"case_id": "B", "same_case": get_same_case_value(page)}
    page = counselor.submit_form(page, "/new", form_values | tick)
    assert "Case B was opened" in extract_text(page) and api.position == position


def test_a_withdrawn_reference_needs_confirmation_even_with_the_same_details(api, counselor):
    api.post(f"/assessments/{api.assess(case_id='A')['id']}/withdrawal", {"note": "Mistyped"})
    form_values = DETAILS | {"case_id": "A", "features.risk": "0.97"}
    page = counselor.submit_form(counselor.get("/new"), "/new", form_values)
    assert "It was withdrawn on" in page.text
    form_values["same_case"] = get_same_case_value(page)
    assert "Awaiting decision" in counselor.submit_form(page, "/new", form_values).text


def test_a_rejected_new_case_survives_reloads_until_it_is_accepted(counselor):
    form_values, headers = DETAILS | {"case_id": "typed-id"}, {"Accept": "text/html"}
    invalid_values = form_values | {"features.risk": "97"}
    page = counselor.submit_form(counselor.get("/new"), "/new", invalid_values, headers=headers)
    assert "typed-id" not in counselor.get("/new").text
    assert "typed-id" in counselor.client.get(page.url).text
    counselor.submit_form(page, "/new", form_values | {"features.risk": "0.9"}, headers=headers)
    assert "typed-id" not in counselor.client.get(page.url).text


def test_a_handover_confirms_a_new_name_and_keeps_the_dissent_waiting(api, counselor, supervisor):
    api.install(policy={"supervisor_exceptions": True})
    api.decide(assessment := api.assess(LOW, case_id="c"), "low")
    dissent = {"level": "high", "confidence": "3", "correction": "The payslip is forged."}
    counselor.submit_form(get_assessment_page(counselor, assessment), "/decision", dissent, 1)
    page = supervisor.get("/open", case_id="c")
    page = supervisor.get(re.search(r'href="([^"]*/assessments/[^"]*)"', page.text)[1])
    for fields in (
        {"other.counselor": "k2"},
        {"other.counselor": "k3", "confirmed_counselor": "k2"},
    ):
        page = supervisor.submit_form(page, "/assignment", fields)
        assert "is a new counselor" in page.text
    fields = {"other.counselor": "k3", "confirmed_counselor": "k3"}
    assert "now with k3" in supervisor.submit_form(page, "/assignment", fields).text
    assert "The payslip is forged." in supervisor.get("/dissents").text
    assert "Handed over" in supervisor.get("/case", case_id="c").text


def test_the_unassigned_page_leads_to_the_case_after_it_is_taken(api, counselor):
    unassigned = api.assess(counselor=None)
    taken = counselor.submit_form(get_assessment_page(counselor, unassigned), "/unassigned", {})
    assert get_assessment_page(counselor, unassigned).url == taken.url
    assert get_assessment_page(ConsoleClient(api, "counselor:k2"), unassigned).status_code == 404


def test_a_correction_asks_for_a_first_judgement_only_before_any_advice(api, counselor):
    api.install(experiment={"unit": "case", "arms": {"blind": {"blind_first": True}}})

    def correct_details(page_path):
        form = counselor.get(f"{page_path}/correct")
        return counselor.submit_form(form, "/correct", DETAILS | {"features.risk": "0.9"})

    page = correct_details(f"/assessments/{api.assess()['id']}")
    assert "Record and see the advice" in page.text and "Main factors" not in page.text
    page = counselor.submit_form(page, "/initial", {"level": "low"})
    counselor.submit_form(page, "/decision", {"level": "high", "confidence": "3"})
    page = correct_details(page.url.path)
    assert "Record and see the advice" not in page.text and "Main factors" in page.text
    fields = {"level": "medium", "confidence": "3", "correction": "Typo"}
    assert "Decision recorded" in counselor.submit_form(page, "/decision", fields).text
