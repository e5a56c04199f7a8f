"""The audit pages' JavaScript, and their filters in a real browser."""

import pytest
from playwright.sync_api import expect

from finalsay.audits.catalog import AUDITS
from finalsay.audits.presentation import audit_run
from finalsay.auth.roles import Role
from tests.console.helpers import import_simulated_log
from tests.console.test_browser import browser, click_button, site  # noqa: F401
from tests.support.browser import DESKTOP, find_accessibility_violations


@pytest.fixture
def page(site, tmp_path):  # noqa: F811
    import_simulated_log(site.service, tmp_path)
    return site.open_signed_in_page(Role.AUDITOR, "a1", viewport=DESKTOP)


def test_slow_findings_are_inserted_in_order_of_importance(page, monkeypatch):
    # Ties use the catalog's order, as in the report, although `counselors` arrives later.
    importances = {
        "timing": 0.9,
        "drift": 0.6,
        "overrides": 0.3,
        "counselors": 0.3,
        "consistency": 0.3,
    }
    original_run_audit = audit_run.run_audit

    def run_audit(name, dataset, query):
        status = "attention" if name in importances else "not_applicable"
        finding = {"status": status, "importance": importances.get(name, 0)}
        return original_run_audit(name, dataset, query).model_copy(update=finding)

    monkeypatch.setattr(audit_run, "run_audit", run_audit)
    page.reload()
    expect(page.get_by_text("These audits take longer")).to_be_hidden()
    expect(page.locator(".brief h3")).to_have_text([AUDITS[name].title for name in importances])
    expect(page.get_by_text("Audits that do not apply")).to_contain_text("Confidence by overlap")
    expect(page.get_by_role("heading", name="Cannot be known yet")).to_be_hidden()
    assert "as_of" not in page.locator(".brief a", has_text="Drift").get_attribute("href")


def test_a_table_sorts_by_any_column_and_31_september_is_refused(page):
    page.goto(f"{page.url}/timing?by=counselor")
    table = page.get_by_role("table").first

    def read_column(index):
        return [row.split("\t")[index].split()[0] for row in read_rows()]

    def read_rows():
        script = "rows => rows.map(row => [...row.cells].map(td => td.textContent).join('\\t'))"
        return table.locator("tbody tr").evaluate_all(script)

    seconds = [float(text) for text in read_column(2)]
    assert seconds == sorted(seconds, reverse=True) and len(set(seconds)) > 2
    click_button(table, "Counselor")
    assert read_column(0) == [f"k{index}" for index in range(8)]
    for descending in (True, False):
        table.get_by_role("button").nth(3).press("Enter")
        shares = [float(text.rstrip("%†")) for text in read_column(3)]
        assert shares == sorted(shares, reverse=descending) and len(set(shares)) > 2
    assert find_accessibility_violations(page) == []

    page.get_by_text("Filters and splits").click()
    page.get_by_label("Since").press_sequentially("2024-09-31")
    click_button(page, "Apply")
    expect(page.get_by_role("alert")).to_contain_text("must be a date that exists")
    expect(page.get_by_text("Based on")).to_have_count(0)
