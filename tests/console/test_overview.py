"""The report's first page and the overview, and what filters do to them."""

import html
import re
from dataclasses import replace

import pytest

from finalsay.audits.catalog import AUDITS
from finalsay.audits.core.outcomes import DECISION_EFFECT_CAVEAT
from finalsay.audits.presentation import audit_run
from finalsay.reporting import figures
from finalsay.reporting.html_report import render_report
from tests.console.helpers import ConsoleClient, extract_text
from tests.support.processes import run_cli

PLANTED = {
    "overrides": ("attention", 0.3, None),
    "reliance": ("unknown", 0, "Run a lottery."),
    "performance": ("unknown", 0, "Run a lottery."),
    "fairness": ("sound", 0, None),
    "timing": ("attention", 0.9, None),
}


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    monkeypatch.setattr(figures, "render_svg", lambda *args, **options: "<svg></svg>")


@pytest.fixture
def planted(monkeypatch):
    """Patch the reports' statuses, so that their ranking differs from the catalog's order."""
    original_run_audit = audit_run.run_audit

    def run_audit(name, dataset, query):
        status, importance, remedy = PLANTED.get(name, ("not_applicable", 0, None))
        finding = {"status": status, "importance": importance, "remedy": remedy}
        return original_run_audit(name, dataset, query).model_copy(
            update=finding | {"summary": f"Of {name}."}
        )

    monkeypatch.setattr(audit_run, "run_audit", run_audit)


def render_report_body(audited, program="past", **filters):
    return render_report(audited.service, program, filters)[0].partition("<body>")[2]


@pytest.mark.usefixtures("planted")
@pytest.mark.parametrize("page_type", ["report", "overview"])
def test_what_needs_attention_comes_first_and_provenance_last(audited, page_type):
    page = (
        render_report_body(audited)
        if page_type == "report"
        else ConsoleClient(audited, "auditor").get("/audits").text
    )
    order = [
        *("Needs attention", "Of timing.", "Of overrides."),
        *("Checked, and looks sound", "Of fairness."),
        *("Cannot be known yet", "Of reliance.", "To find out: Run a lottery."),
        *("Of performance.", "The same as for Reliance.", "Audits that do not apply"),
        audited.service.ledger.read_head("past")[1],
    ]
    offsets = [extract_text(page).index(text) for text in order]
    assert offsets == sorted(offsets)
    (line,) = re.findall(r"Audits that do not apply.*", page)
    assert "Drivers" in line and "Consistency" in line and "Timing" not in line


@pytest.mark.usefixtures("planted")
def test_chapters_follow_the_overview_order_and_every_link_has_an_anchor(audited):
    page = render_report_body(audited)
    chapters = re.findall(r'class="opening">\s*<h2>(.*?)</h2>', page)
    assert chapters == ["Timing", "Overrides", "Fairness by sex", "Reliance", "Performance"]
    links = set(re.findall(r'href="#([^"]*)"', page))
    assert links == set(re.findall(r' id="([^"]*)"', page))


def test_a_report_says_once_that_the_decision_may_change_the_outcome(audited):
    page = html.unescape(render_report_body(audited))
    assert page.count(DECISION_EFFECT_CAVEAT) == 1 and page.index(
        DECISION_EFFECT_CAVEAT
    ) < page.index('class="chapter')
    assert DECISION_EFFECT_CAVEAT not in html.unescape(render_report_body(audited, "hidden"))


def test_no_two_csvs_of_a_report_share_a_name(audited, monkeypatch):
    monkeypatch.setitem(AUDITS, "again", replace(AUDITS["overrides"], name="again"))
    names = re.findall(r'download="([^"]*)"', render_report_body(audited))
    assert len(names) == len(set(names)) > 20


def test_filtered_overview_and_report_count_the_matching_decisions(audited):
    overview = ConsoleClient(audited, "auditor").get("/audits", office="=1+o", since="2024-03-01")
    for page in (overview, render_report_body(audited, office="=1+o", since="2024-03-01")):
        assert "100 of the 600 decisions on record, by 2 counselors in 1 office" in extract_text(
            page
        )
        assert "Since: 2024-03-01; Office: =1+o" in extract_text(page)


def test_filters_that_match_no_rows_give_no_findings(audited):
    overview = ConsoleClient(audited, "auditor").get("/audits", since="2030-01-01")
    for page in (overview, render_report_body(audited, since="2030-01-01")):
        assert "No decision matches" in extract_text(page) and "attention" not in extract_text(page)


def test_a_mistyped_office_writes_no_report(audited, tmp_path):
    output_path = tmp_path / "report.html"
    arguments = ["report", "past", "--office", "=1+p", "--out", output_path]
    process = run_cli(audited.service.settings, *arguments, check=False)
    assert (
        process.returncode == 1
        and "no office '=1+p'" in process.stderr
        and not output_path.exists()
    )


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("since=2024-09-31", "“Since” must be a date that exists"),
        ("min_seconds=soon", "“Shortest time, in seconds” must be a valid number."),
        ("since=2024-03-01&until=2024-02-01", "“Since” must be before “Until, not including”."),
    ],
)
def test_error_names_a_filter_by_its_form_label(audited, query, message):
    page = ConsoleClient(audited, "auditor").get(f"/audits?{query}")
    assert page.status_code == 422 and message in extract_text(page)
    assert "decisions on record" not in page.text and 'type="date"' not in page.text


def test_clearing_the_filters_keeps_the_split_and_the_audits_own_options(audited):
    parameters = {"by": "arm", "reference": "plain", "office": "=0+o", "since": "2024-02-01"}
    page = ConsoleClient(audited, "auditor").get("/audits/fairness", **parameters).text
    link = html.unescape(re.search(r'href="([^"]*)">Clear', page)[1])
    assert link.endswith("/audits/fairness?by=arm&reference=plain")
