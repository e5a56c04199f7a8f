"""The pages of `counselors` and `what-if`."""

from tests.console.helpers import ConsoleClient, extract_text
from tests.console.test_audit_pages import parse_csv_rows


def test_what_if_page_shows_capacity_inputs_and_marks_thresholds(audited):
    auditor = ConsoleClient(audited, "auditor")
    page = auditor.get("/audits/what-if", places="0.3").text
    report = audited.get("/audits/what-if", "auditor", places=0.3).json()
    assert page.index('name="places_per_month"') < page.index("More options")
    assert f"{report['overall']['threshold_for_places']:.1%}" in extract_text(page)
    assert "For the places" in auditor.get("/audits/what-if/figures/lines", places="0.3").text
    assert "as places per month" in auditor.get("/audits/what-if", places="300").text


def test_the_funnel_plot_has_a_row_for_each_counselor(audited):
    auditor = ConsoleClient(audited, "auditor")
    page = auditor.get("/audits/counselors").text
    report = audited.get("/audits/counselors", "auditor").json()
    assert "<svg" in page.partition("Overrides against the number expected")[2]
    rows = parse_csv_rows(auditor.get("/audits/counselors/tables/groups.csv"))
    expected = {row["label"]: float(row["value"]) for row in rows if row["figure"] == "expected"}
    assert expected == {name: figures["expected"] for name, figures in report["groups"].items()}
