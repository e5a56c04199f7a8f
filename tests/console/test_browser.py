"""End-to-end console flows in Chromium, with axe-core accessibility checks at phone width."""

import re

import httpx
import polars as pl
import pytest
from playwright.sync_api import expect

from finalsay.app.service import open_service
from finalsay.app.web import create_app
from finalsay.audits.catalog import AUDITS
from finalsay.auth.roles import Caller, Role
from finalsay.cases.case_records import read_case
from finalsay.i18n.catalogs import load_translator
from finalsay.reporting.html_report import render_report
from tests.console.helpers import MARKUP, import_simulated_log
from tests.support.browser import (
    DESKTOP,
    PHONE,
    find_accessibility_violations,
    launch_chromium,
    serve_in_thread,
    sign_in,
)
from tests.support.prerequisites import get_shared_path
from tests.support.processes import run_cli
from tests.support.toy import FEATURES, NOISE, install_toy_program

FIND_CLIPPED_ELEMENTS = """[...document.querySelectorAll("button, .button, .choice, .tag, .card")]
    .filter((element) => element.scrollWidth > element.clientWidth + 1)
    .map((element) => element.textContent)"""

expect.set_options(timeout=60_000)
# The two JavaScript settings use different databases, so PostgreSQL needs no additional run.
with_and_without_javascript = pytest.mark.parametrize(
    ("javascript", "settings"),
    [(True, "sqlite"), (False, "postgresql")],
    ids=["with-javascript-on-sqlite", "without-on-postgresql"],
    indirect=["settings"],
)


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as instance:
        yield instance


class ConsoleSite:
    """A running console, and the browser contexts opened on it."""

    def __init__(self, browser, service, url):
        self.browser, self.service, self.url = browser, service, url
        self.contexts, self.browser_errors = [], []

    def open_page(self, javascript=True, viewport=PHONE):
        self.contexts.append(
            self.browser.new_context(java_script_enabled=javascript, viewport=viewport)
        )
        page = self.contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: self.browser_errors.append(error))
        page.on(
            "console",
            lambda message: "Policy" in message.text and self.browser_errors.append(message.text),
        )
        return page

    def open_signed_in_page(self, role, name, **options):
        page = self.open_page(**options)
        sign_in(page, self.url, self.service.keys.create_key(name, role, actor="test"))
        return page

    def read_case(self, case_id):
        caller = Caller("test", Role.AUDITOR)
        return self.service.ledger.write(read_case(self.service.decisions, caller, "toy", case_id))


@pytest.fixture
def site(browser, settings):
    service = open_service(settings, create=True)
    with serve_in_thread(create_app(service)) as url:
        yield (console_site := ConsoleSite(browser, service, url))
        for context in console_site.contexts:
            context.close()
    assert not console_site.browser_errors


def click_button(locator, name):
    locator.get_by_role("button", name=name).click()


def click_link(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def expect_heading(page, heading, check_accessibility=True):
    expect(page.get_by_role("heading", name=heading).first).to_be_visible()
    if check_accessibility:
        page.wait_for_load_state()
        assert find_accessibility_violations(page) == []
        assert page.evaluate("window.ran") is None


def enter_case(page, case_id, risk):
    click_link(page, "New case")
    page.get_by_label("Case reference").fill(case_id)
    page.get_by_label("Known risk").fill(risk)
    page.get_by_label("region").select_option("2")
    for name in NOISE:
        page.get_by_label(name).fill("0")
    click_button(page, "Assess the case")


@with_and_without_javascript
def test_counselor_flow_from_new_case_to_sign_out(site, javascript):
    blind = {"unit": "case", "arms": {"blind": {"blind_first": True}}}
    install_toy_program(site.service, experiment=blind, reasons=["new_information"])
    page = site.open_signed_in_page(Role.COUNSELOR, "k1", javascript=javascript)
    expect_heading(page, "Nothing is waiting", javascript)
    enter_case(page, "A-1", "0.5")
    expect_heading(page, "Case A-1", check_accessibility=False)
    enter_case(page, "A-2", "97")
    expect_heading(page, "There is a problem", javascript)
    expect(page.get_by_role("alert")).to_be_focused()
    click_link(page, "Known risk must be 0 to 1.")
    expect(page.get_by_label("Known risk")).to_be_focused()
    page.get_by_label("Known risk").fill("0.97")
    page.keyboard.press("Enter")

    expect_heading(page, "Your first judgement", javascript)
    for _ in range(3):  # Past the link to the field, and the refused form, to the empty one.
        page.go_back()
        expect_heading(page, "New case", check_accessibility=False)
    expect(page.get_by_label("region")).to_have_value("")
    for _ in range(3):
        page.go_forward()
    expect(page.get_by_text("estimated risk")).to_have_count(0)
    page.get_by_label("Low").focus()
    for key in ("ArrowDown", "Tab", "Tab", "4", "0", "Enter"):
        page.keyboard.press(key)

    expect_heading(page, "Main factors", javascript)
    expect(page.get_by_text("describe the model, not causes")).to_be_visible()
    page.get_by_label("Low").check()
    page.get_by_label("Very sure").check()
    page.get_by_label("Reason").select_option(label="New information")
    click_button(page, "Record the decision")
    expect_heading(page, "Granted", javascript)
    assessment = site.read_case("A-2").assessments[0]
    assert (assessment.initial.level, assessment.initial.probability, assessment.initial.blind) == (
        "medium",
        0.4,
        True,
    )
    assert (
        assessment.decision.level,
        assessment.decision.confidence,
        assessment.decision.override,
    ) == ("low", 5, True)

    click_link(page, "Next case")
    expect_heading(page, "Case A-1", check_accessibility=False)
    click_link(page, "Feedback")
    expect_heading(page, "All decisions", javascript)
    expect(page.get_by_role("rowheader", name="A-2")).to_be_visible()
    click_button(page, "Sign out")
    expect_heading(page, "Sign in", javascript)


def test_a_refused_override_reaches_the_supervisor_and_markup_stays_text(site):
    features = FEATURES | {"risk": {**FEATURES["risk"], "label": f"Known risk{MARKUP}"}}
    install_toy_program(site.service, policy={"supervisor_exceptions": True}, features=features)
    page = site.open_signed_in_page(Role.COUNSELOR, f"k{MARKUP}")
    enter_case(page, f"A{MARKUP}", "0.03")
    expect(page.get_by_text("This grant is protected")).to_be_visible()
    expect(page.locator("#final").get_by_label("High")).to_have_count(0)
    page.get_by_text("I disagree").click()
    form = page.locator("#dissent")
    form.get_by_label("High").check()
    form.get_by_label("Very sure").check()
    form.get_by_label("Note").fill(f"Why{MARKUP}")
    click_button(form, "Record my disagreement")
    expect_heading(page, "Your disagreement is on record")
    assert site.read_case(f"A{MARKUP}").decision is None

    page = site.open_signed_in_page(Role.SUPERVISOR, "s1", viewport=DESKTOP)
    expect_heading(page, "Disagreements")
    click_link(page, f"A{MARKUP}")
    form = page.locator("#dissent")
    form.get_by_label("High").check()
    form.get_by_label("Fairly sure").check()
    form.get_by_label("Note").fill("Agreed")
    form.get_by_label("Reason for the notice").fill("The payslip was forged.")
    click_button(form, "Record the exception")
    expect_heading(page, "Not granted")
    click_link(page, "History and notice")
    expect_heading(page, "Notice of decision")
    for prefix in ("A", "k", "Why", "Known risk"):
        expect(page.get_by_text(f"{prefix}{MARKUP}").first).to_be_visible()
    expect(page.get_by_role("button", name="Print the notice")).to_be_visible()

    page.emulate_media(media="print")
    printed = page.locator("body").inner_text()
    assert "A supervisor made this decision" in printed and "The payslip was forged." in printed
    assert "Agreed" not in printed and "Sign out" not in printed


def test_a_real_credit_case_goes_from_intake_through_an_appeal_to_the_feed(
    site, settings, tmp_path
):
    table = pl.read_csv(get_shared_path("data/credit.csv"), n_rows=3100, infer_schema_length=None)
    table.head(3000).write_csv(training_path := tmp_path / "past.csv")
    run_cli(settings, "apply", get_shared_path("data/credit.toml"))
    run_cli(settings, "train", "credit", training_path)
    program = site.service.registry.load_state("credit").program
    row = table.tail(100).filter(PAY_0=2).select(list(program.features)).row(0, named=True)

    def call_api(role, method, path, **options):
        headers = {
            "Authorization": f"Bearer {site.service.keys.create_key(role, role, actor='test')}"
        }
        url = f"{site.url}/v1/programs/credit{path}"
        response = httpx.request(
            method, url, headers=headers, trust_env=False, timeout=60, **options
        )
        return response.raise_for_status()

    call_api(Role.FRONTEND, "POST", "/assessments", json={"case_id": "L-1", "features": row})
    counselor = site.open_signed_in_page(Role.COUNSELOR, "k1", javascript=False)
    click_link(counselor, "1 case without a counselor")
    click_button(counselor, "Take this case")
    counselor.get_by_label("High").check()
    counselor.get_by_label("Very sure").check()
    click_button(counselor, "Record the decision")
    expect_heading(counselor, "Not granted", check_accessibility=False)

    page = site.open_signed_in_page(Role.SUPERVISOR, "s1")
    click_link(page, "Find a case")
    page.get_by_label("Case reference").fill(" L-1 ")
    click_button(page, "Open the case")
    page.get_by_text("Record an appeal").click()
    page.get_by_label("Grounds").fill("The arrears were the bank's mistake.")
    click_button(page, "Record the appeal")
    expect_heading(page, "An appeal is waiting")
    click_link(page, "Appeals")
    expect_heading(page, "L-1")
    click_link(page, "L-1")
    page.get_by_label("Low Grant").check()
    page.get_by_label("Note").fill("The bank confirms it.")
    click_button(page, "Record the ruling")
    expect(page.get_by_role("article")).to_contain_text("was upheld")
    counselor.reload()
    expect_heading(counselor, "This decision was replaced", check_accessibility=False)

    call_api(
        Role.FRONTEND, "POST", "/outcomes", json={"items": [{"case_id": "L-1", "outcome": False}]}
    )
    (training_row,) = call_api(Role.RETRAINER, "GET", "/training-data").json()["items"]
    assert (training_row["final_level"], training_row["granted_by"], training_row["outcome"]) == (
        "low",
        "appeal",
        False,
    )


@with_and_without_javascript
def test_an_auditors_filter_narrows_the_page_and_its_csv(site, tmp_path, javascript):
    import_simulated_log(site.service, tmp_path, mark=MARKUP)
    page = site.open_signed_in_page(Role.AUDITOR, "a1", javascript=javascript, viewport=DESKTOP)
    expect(page.get_by_role("img", name="Chart")).to_have_count(2 * javascript)
    expect(page.locator("[aria-busy]")).to_have_count(0)
    expect_heading(page, "Needs attention", javascript)

    page.get_by_role("navigation", name="Audits").get_by_role("link", name="Overrides").click()
    expect(page.get_by_text("Based on 600 decisions")).to_be_visible()
    page.get_by_text("Filters and splits").click()
    page.get_by_label("Office").select_option(f"=1+o{MARKUP}")
    page.get_by_label("Since").fill("2024-03-01")
    page.get_by_label("Split by").select_option("counselor")
    click_button(page, "Apply")
    expect(page.get_by_text("Based on 100 decisions")).to_be_visible()
    expect_heading(page, "By counselor", javascript)
    expect(page.get_by_role("img", name="By counselor")).to_contain_text(f"k1{MARKUP}")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download as CSV").first.click()
    table = download.value.path().read_text()
    assert "k1<img" in table and "k0<img" not in table


@pytest.mark.long
@pytest.mark.parametrize("viewport", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_every_audits_page_is_accessible(site, tmp_path, viewport):
    import_simulated_log(site.service, tmp_path, mark=MARKUP)
    page = site.open_signed_in_page(Role.AUDITOR, "a1", viewport=viewport)
    for name, audit in AUDITS.items():
        page.goto(f"{site.url}/console/programs/past/audits/{name}?by=arm")
        expect_heading(page, audit.title)


def test_report_is_accessible_and_makes_no_requests(site, tmp_path):
    import_simulated_log(site.service, tmp_path, mark=MARKUP, observed="granted")
    (report_path := tmp_path / "report.html").write_text(render_report(site.service, "past", {})[0])
    page, requested_urls = site.open_page(), []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(report_path.as_uri())
    expect_heading(page, f"Simulated{MARKUP}")
    assert requested_urls == [report_path.as_uri()]


@pytest.mark.parametrize("language", ["pt", "de"])
def test_translated_flow_from_a_decimal_comma_to_the_printed_notice(site, language, tmp_path):
    translate = load_translator(language, None).messages.gettext
    install_toy_program(site.service, language=language, languages=["fr"])

    def sign_in_as(role, name):
        page = site.open_page()
        page.goto(site.url)
        key = site.service.keys.create_key(name, role, actor="test")
        page.get_by_label(translate("Your key")).fill(key)
        click_button(page, translate("Sign in"))
        return page

    def check_page(page, heading):
        expect_heading(page, translate(heading))
        assert page.evaluate(FIND_CLIPPED_ELEMENTS) == []
        page.screenshot(path=tmp_path / f"{heading}.png", full_page=True)

    page = sign_in_as(Role.COUNSELOR, "k1")
    click_link(page, translate("New case"))
    page.get_by_label(translate("Case reference")).fill("A-1")
    page.get_by_label("Known risk").fill("0,97")
    page.get_by_label("region").select_option("2")
    for name in NOISE:
        page.get_by_label(name).fill("1.200")
    click_button(page, translate("Assess the case"))
    check_page(page, "There is a problem")
    for name in NOISE:
        page.get_by_label(name).fill("1.200,50")
    click_button(page, translate("Assess the case"))
    check_page(page, "Your decision")
    page.locator("#final [name=level][value=high]").check()
    page.locator("#final [name=confidence][value='4']").check()
    click_button(page, translate("Record the decision"))
    expect_heading(page, translate("Not granted"), check_accessibility=False)
    assert site.read_case("A-1").assessments[0].features["x0"] == 1200.5

    page = sign_in_as(Role.SUPERVISOR, "s1")
    click_link(page, translate("Find a case"))
    page.get_by_label(translate("Case reference")).fill("A-1")
    click_button(page, translate("Open the case"))
    page.get_by_text(translate("Record an appeal")).click()
    page.locator("[name=grounds]").fill("1")
    click_button(page, translate("Record the appeal"))
    check_page(page, "An appeal is waiting")
    page.locator("[name=level][value=high]").check()
    for name in ("note", "public_reason"):
        page.locator(f"[name={name}]").fill("1")
    click_button(page, translate("Record the ruling"))
    expect_heading(page, translate("If you disagree with this ruling"), check_accessibility=False)
    expect(page.locator(f"article[lang={language}]")).to_contain_text("1200,5")
    assert len(re.findall(rb"/Type\s*/Page\b", page.pdf(format="A4"))) == 1
