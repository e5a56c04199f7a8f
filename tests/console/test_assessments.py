"""The console's case form, assessment page, notice and feedback page."""

import re

import pytest

from finalsay.auth.roles import Role
from finalsay.console import case_lists
from finalsay.program.formatting import format_risk
from finalsay.registry.models import set_suspended
from tests.console.helpers import ConsoleClient, extract_text, on_both_databases
from tests.support.toy import HIGH, LOW, make_toy_program

NEW_CASE_FORM = {"case_id": "A/1", "features.risk": "0.97", "features.region": "2"}
NEW_CASE_FORM |= {f"features.x{index}": "0" for index in (4, 5, 6)}


def build_experiment(**settings):
    return {"unit": "case", "arms": {"only": settings}}


def get_assessment_page(console, assessment):
    return console.get(f"/assessments/{assessment['id']}")


def get_case_record(api, case_id):
    return api.get(f"/cases/{case_id}", "auditor").json()


def get_notice_text(console, case_id):
    return extract_text(
        console.get("/case", case_id=case_id).text.split("<article")[1].split("</article")[0]
    )


@pytest.fixture
def counselor(api):
    return ConsoleClient(api, "counselor:k1")


@on_both_databases
def test_a_new_case_is_recorded_as_typed_and_blanks_are_missing(api, counselor):
    form_values = NEW_CASE_FORM | {
        "features.employed": "no",
        "features.x0": " -1e2 ",
        "groups.sex": "f",
    }
    page = counselor.submit_form(counselor.get("/new"), "/new", form_values)
    assessment = get_case_record(api, "A/1")["assessments"][0]
    non_null_features = {
        name: value for name, value in assessment["features"].items() if value is not None
    }
    assert non_null_features == {
        "risk": 0.97,
        "region": "2",
        "employed": False,
        "x0": -100,
    } | dict.fromkeys(("x4", "x5", "x6"), 0)
    assert (assessment["counselor"], assessment["groups"]) == ("k1", {"region": "2", "sex": "f"})
    assert "Not known: x1; x2; x3. The model left them out." in page.text
    assert "describe the model, not causes" in page.text
    assert page.text.count('<li class="raises">') == len(assessment["advice"]["factors"])


def test_every_error_links_to_its_field_and_values_are_preserved(api, counselor):
    invalid_values = {
        "features.risk": "7",
        "features.x0": "1,500",
        "features.x1": "1e999",
        "features.x2": "nan",
    }
    position_before = api.position
    page = counselor.submit_form(
        counselor.get("/new"), "/new", invalid_values | {"features.region": "3"}
    )
    assert (page.status_code, api.position) == (422, position_before)
    links = re.findall(r'<li><a href="#([^"]+)">', page.text)
    assert len(links) == 5
    assert all(re.search(f'id="{re.escape(link)}"[^>]*aria-invalid', page.text) for link in links)
    assert "Known risk must be 0 to 1." in page.text
    assert 'value="1,500"' in page.text and 'value="3" selected' in page.text


@on_both_databases
def test_sending_a_form_twice_writes_once(api, counselor):
    api.install(experiment=build_experiment(blind_first=True))
    page = counselor.get("/new")
    steps = [
        ("/new", NEW_CASE_FORM | {"features.risk": "0.03"}, 0),
        ("/initial", {"level": "high", "probability": "57%"}, 0),
        ("/decision", {"level": "high", "confidence": "3"}, 1),
        ("/decision", {"level": "low", "confidence": "3"}, 0),
    ]
    for step in steps:
        first, position = counselor.submit_form(page, *step), api.position
        page = counselor.submit_form(page, *step)
        assert (page.status_code, page.url, api.position) == (200, first.url, position)
    assessment = get_case_record(api, "A/1")["assessments"][0]
    assert (
        assessment["initial"]["probability"],
        len(assessment["dissents"]),
        assessment["status"],
    ) == (
        0.57,
        1,
        "decided",
    )


def test_stale_form_returns_409_and_writes_nothing(api, counselor):
    assessment = api.assess()
    page = get_assessment_page(counselor, assessment)
    api.decide(assessment, "high")
    response = counselor.submit_form(page, "/decision", {"level": "low", "confidence": "2"})
    assert response.status_code == 409 and "changed since you opened the page" in response.text
    assert get_case_record(api, assessment["case_id"])["decision"]["level"] == "high"


def test_listing_cases_does_not_count_as_seeing_their_advice(api, counselor):
    assessment = api.post("/assessments/batch", {"items": [api.make_case()]}).json()["items"][0]
    position_before = api.position
    assert assessment["case_id"] in counselor.get("/open").text
    assert "counselor" not in counselor.get("/new").text.split("<main")[1]
    assert api.position == position_before
    get_assessment_page(counselor, assessment)
    assert "shown" in [
        event["kind"] for event in get_case_record(api, assessment["case_id"])["history"]
    ]


@pytest.mark.parametrize("arm_settings", [{"blind_first": True}, {"advice": False}])
def test_the_page_is_the_same_whatever_a_hidden_model_says(api, counselor, arm_settings):
    api.install(experiment=build_experiment(**arm_settings), reasons=["other"])
    pages = [get_assessment_page(counselor, api.assess(risk)).text for risk in (LOW, HIGH)]
    volatile_pattern = (
        r'case-\d|[0-9a-f]{9,}-\d+|name="(once|if_revision)" value="[^"]*"|>0\.(03|97)<'
    )
    assert re.sub(volatile_pattern, "", pages[0]) == re.sub(volatile_pattern, "", pages[1])


def test_an_arm_without_factors_shows_them_only_on_the_notice(api, counselor):
    api.install(experiment=build_experiment(explain=False))
    assessment = api.assess()
    assert "Main factors" not in get_assessment_page(counselor, assessment).text
    api.decide(assessment, "high")
    assert "raises risk" not in extract_text(
        ConsoleClient(api, "supervisor").get("/case", case_id=assessment["case_id"])
    )
    auditor_notice = get_notice_text(ConsoleClient(api, "auditor"), assessment["case_id"])
    assert "Known risk: 0.97" in auditor_notice and "was not shown which details" in auditor_notice


def test_a_counselor_sees_no_one_elses_cases(api, counselor):
    other = api.assess(counselor="k2")
    assert other["case_id"] not in counselor.get("/open").text
    assert get_assessment_page(counselor, other).status_code == 404
    assert counselor.get("/open", counselor="k2").status_code == 403
    assert counselor.get("/feedback", counselor="k2").status_code == 403


def test_an_override_asks_for_its_reason_and_keeps_the_note(api, counselor):
    api.install(reasons=["new_information"])
    form_values = {"level": "low", "confidence": "4", "note": "Line one\r\nline two"}
    page = counselor.submit_form(
        get_assessment_page(counselor, assessment := api.assess()), "/decision", form_values
    )
    assert '<a href="#final-reason">Choose a reason' in page.text and "line two" in page.text
    counselor.submit_form(page, "/decision", form_values | {"reason": "new_information"})
    assert get_case_record(api, assessment["case_id"])["decision"]["note"] == "Line one\nline two"


@on_both_databases
def test_a_dissent_waits_for_a_supervisors_exception_and_the_notice_says_who(api, counselor):
    api.install(policy={"supervisor_exceptions": True})
    assessment, next_assessment = api.assess(LOW), api.assess()
    denial_form = {"level": "high", "confidence": "5"}
    counselor.submit_form(
        get_assessment_page(counselor, assessment),
        "/decision",
        denial_form | {"note": "Private"},
        1,
    )
    assert counselor.get("/next").url.path.endswith(next_assessment["id"])

    supervisor = ConsoleClient(api, "supervisor:s1")
    assert "Private" in supervisor.get("/dissents").text
    page = supervisor.submit_form(
        get_assessment_page(supervisor, assessment), "/decision", denial_form, 1
    )
    assert '<a href="#dissent-note">' in page.text
    assert '<a href="#dissent-public_reason">' in page.text
    explanation = {"note": "Agreed", "public_reason": "The payslip was forged."}
    supervisor.submit_form(page, "/decision", denial_form | explanation, 1)
    assert "Nothing is waiting" in supervisor.get("/dissents").text
    notice_text = get_notice_text(supervisor, assessment["case_id"])
    assert (
        "Not granted" in notice_text and "Decided by s1" in notice_text and "forged" in notice_text
    )
    assert (
        "at the level Low" in notice_text
        and "Private" not in notice_text
        and "Agreed" not in notice_text
    )


def test_lottery_grant_is_displayed_as_a_grant(api, counselor):
    api.install(policy={"exploration_rate": 0.999999})
    form_values = {"level": "high", "confidence": "4"}
    page = counselor.submit_form(
        get_assessment_page(counselor, assessment := api.assess()), "/decision", form_values
    )
    assert "Granted by lottery" in page.text
    assert "granted by lottery" in get_notice_text(
        ConsoleClient(api, "auditor"), assessment["case_id"]
    )


def test_cases_are_decided_without_advice_while_the_model_is_suspended(api, counselor):
    set_suspended(api.service.registry, "toy", True, actor="test", reason=None)
    page = counselor.submit_form(counselor.get("/new"), "/new", NEW_CASE_FORM)
    assert "The model is suspended" in page.text and "estimated risk" not in page.text
    counselor.submit_form(page, "/decision", {"level": "low", "confidence": "1"})
    assert "without a model's advice" in get_notice_text(ConsoleClient(api, "auditor"), "A/1")


def test_a_disagreement_sent_after_a_suspension_does_not_take_the_grant_away(api, counselor):
    page = get_assessment_page(counselor, assessment := api.assess(LOW))
    set_suspended(api.service.registry, "toy", True, actor="test")
    response = counselor.submit_form(page, "/decision", {"level": "high", "confidence": "5"}, 1)
    assert "Your disagreement is on record" in response.text
    assert get_case_record(api, assessment["case_id"])["decision"] is None


def test_an_office_that_the_key_fixes_is_shown_and_not_asked_for(api):
    console = ConsoleClient(api)
    console.sign_in(api.service.keys.create_key("k1", Role.COUNSELOR, actor="test", office="north"))
    form = console.get("/new")
    assert "north" in form.text and 'name="office"' not in form.text
    console.submit_form(form, "/new", NEW_CASE_FORM)
    assert get_case_record(api, "A/1")["assessments"][0]["office"] == "north"


def test_key_without_a_required_office_gets_a_message_instead_of_the_form(api, counselor):
    api.install(experiment={"unit": "office", "arms": {"a": {}, "b": {}}})
    page = counselor.get("/new").text
    assert "Your key needs an office" in page and "Assess the case" not in page


def test_notice_shows_office_and_risk_but_no_audit_groups(api):
    api.install(description="The risk of missing a payment.")
    api.decide(assessment := api.assess(office="north", groups={"sex": "f"}), "high")
    auditor = ConsoleClient(api, "auditor")
    notice_text = get_notice_text(auditor, assessment["case_id"])
    assert (
        "Office north" in notice_text
        and "missing a payment" in notice_text
        and "Sex" not in notice_text
    )
    page = extract_text(auditor.get("/case", case_id=assessment["case_id"]))
    assert "For audits only Sexf" in page


def test_notice_discloses_advice_shown_before_a_suspension(api):
    assessment = api.assess()
    set_suspended(api.service.registry, "toy", True, actor="test")
    api.decide(assessment, "high")
    notice_text = get_notice_text(ConsoleClient(api, "supervisor"), assessment["case_id"])
    assert (
        "suspended before the decision" in notice_text
        and "without a model's advice" not in notice_text
    )


@on_both_databases
def test_open_cases_pagination_lists_each_case_once(api, counselor, monkeypatch):
    monkeypatch.setattr(case_lists, "PAGE_SIZE", 3)
    api.install(experiment={"unit": "case", "arms": {"a": {"blind_first": True}, "b": {}}})
    created_ids, listed_ids, path = [api.assess()["case_id"] for _ in range(10)], [], "/open"
    while path:
        page = counselor.get(path).text
        listed_ids += re.findall(r">(case-\d+)</a>", page)
        path = (next_link := re.search(r'href="([^"]*)">Later', page)) and next_link[1]
    assert listed_ids == created_ids


@on_both_databases
def test_feedback_lists_known_outcomes_before_newer_decisions(api, counselor):
    cases = [api.assess() for _ in range(27)]
    for assessment in cases:
        api.decide(assessment, "high")
    api.post("/outcomes", {"items": [{"case_id": "case-0", "outcome": True}]})
    outcomes_section = extract_text(counselor.get("/feedback")).split("All decisions")[0]
    assert (
        "case-0" in outcomes_section
        and "1 of 1" in outcomes_section
        and "case-1" not in outcomes_section
    )


@on_both_databases
def test_an_erased_case_is_gone_from_its_pages(api, counselor):
    assessment = api.assess()
    api.call("DELETE", f"/cases/{assessment['case_id']}", "admin")
    assert get_assessment_page(counselor, assessment).status_code == 410
    assert (
        ConsoleClient(api, "auditor").get("/case", case_id=assessment["case_id"]).status_code == 404
    )


@pytest.mark.parametrize(
    ("probability", "expected"), [(0.41, "41%"), (0.248, "24.8%"), (0.25, "25%"), (0.003, "0.3%")]
)
def test_risk_is_not_rounded_into_another_level_or_to_zero(probability, expected):
    assert format_risk(probability, make_toy_program()) == expected
