"""The console's audit pages, their CSV downloads, and the HTML report."""

import csv
import html
import re
import shlex
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import pytest

from finalsay.app.service import open_service
from finalsay.audits.catalog import AUDITS
from finalsay.audits.presentation.chart_spec import POINTS, DataPoint, format_cell
from finalsay.demo.history import SimulatedClock
from finalsay.reporting.html_report import render_report
from finalsay.reporting.rendering import split_first_sentence
from finalsay.schemas.estimates import Estimate
from finalsay.stats import design_matrix
from tests.console.helpers import MARKUP, ConsoleClient, extract_text, on_both_databases
from tests.support.processes import run_cli, run_cli_json
from tests.support.toy import Api, create_test_client


@pytest.fixture(scope="module")
def auditor(audited):
    return ConsoleClient(audited, "auditor")


def extract_chart_texts(page):
    """Return the text of each chart, failing if its SVG is not well-formed."""
    drawn = re.findall(r"<svg xmlns.*?</svg>", page, re.DOTALL)
    return [" ".join(ElementTree.fromstring(svg).itertext()) for svg in drawn]


def parse_csv_rows(reply):
    assert reply.headers["content-type"].startswith("text/csv")
    return list(csv.DictReader(reply.text.splitlines()))


def test_importing_the_console_loads_no_chart_or_table_library():
    heavy_modules = {"numpy", "polars", "vl_convert"}
    code = f"import sys, finalsay.console.application; print({heavy_modules} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("name", AUDITS)
def test_page_matches_the_api_and_each_chart_has_a_table_and_a_csv(audited, auditor, name):
    page = auditor.get(f"/audits/{name}", by="sex", office="=1+o").text
    report = audited.get(f"/audits/{name}", "auditor", by="sex", office="=1+o").json()
    assert report["summary"] in extract_text(page)
    assert f"Based on {report['n']} {AUDITS[name].row_noun}s" in page
    assert " style=" not in page and "<style" not in page
    for card in page.split('class="card figure"')[1:]:
        link = html.unescape(re.search(r'href="([^"]*\.csv[^"]*)"', card)[1])
        assert "<table" in card and parse_csv_rows(auditor.get(link))


def test_a_csv_has_the_apis_figures_unrounded_and_no_formula(audited, auditor):
    groups = audited.get("/audits/reliance", "auditor", by="office").json()["groups"]
    rows = parse_csv_rows(auditor.get("/audits/reliance/tables/plane.csv", by="office"))
    actual = {row["label"]: float(row["value"]) for row in rows if row["figure"] == "rair"}
    assert actual == {f"'{office}": group["rair"]["value"] for office, group in groups.items()}
    all_rows = parse_csv_rows(auditor.get("/audits/reliance/tables/everything.csv", by="office"))
    assert {row["group"] for row in all_rows} == {"", *actual}


def test_hidden_outcomes_are_shown_as_bounds_and_never_as_a_value(audited):
    auditor = ConsoleClient(audited, "auditor", "hidden")
    rows = parse_csv_rows(auditor.get("/audits/reliance/tables/plane.csv"))
    bounded = [row for row in rows if row["figure"] in ("rair", "rsr")]
    assert bounded and all(row["bounds_high"] and not row["value"] for row in bounded)
    low, high = (float(bounded[0][f"bounds_{end}"]) for end in ("low", "high"))
    assert f"{low:.1%} to {high:.1%} bounds" in extract_text(auditor.get("/audits/reliance"))


def test_a_figure_is_written_with_its_interval_or_its_reason():
    gap = Estimate(value=-0.0004, low=-0.021, high=0.02, n=9)
    assert format_cell(DataPoint("", "", gap, POINTS)) == ("+0.0 points", "−2.1 to +2.0")
    assert format_cell(DataPoint("", "", Estimate.unknown("no rows"))) == ("Unknown", "no rows")
    assumed = Estimate(value=0.5, low=0.4, high=0.6, bounds=(0.3, 0.7), n=9)
    assert format_cell(DataPoint("", "", assumed)).detail == "40.0% to 60.0%; bounds 30.0% to 70.0%"


def test_series_order_is_the_same_in_every_chart(auditor):
    for key in ("errors", "calibration"):
        rows = parse_csv_rows(auditor.get(f"/audits/performance/tables/{key}.csv"))
        assert [row["series"] for row in rows[:3]] == ["Model", "Final decision", "First judgement"]


def test_a_findings_lead_does_not_end_within_brackets():
    assert split_first_sentence("None (left out: 5). More: text.") == (
        "None (left out: 5).",
        " More: text.",
    )


def test_reliance_scatter_plot_includes_every_group(auditor):
    page = auditor.get("/audits/reliance/figures/plane", by="counselor").text
    assert "k7" in extract_text(page) and "The chart shows" not in page


def test_a_chart_with_nothing_to_show_is_left_out(api):
    api.decide(api.assess(), "high")
    page = ConsoleClient(api, "auditor").get("/audits/reliance").text
    assert "no initial judgements" in page and "Taking and resisting" not in page


@pytest.mark.parametrize("name", AUDITS)
def test_an_empty_program_has_every_page(audited, name):
    auditor = ConsoleClient(audited, "auditor", "toy")
    page = auditor.get(f"/audits/{name}")
    assert page.status_code == 200 and f"Based on 0 {AUDITS[name].row_noun}s" in page.text
    assert "No decisions yet" in auditor.get("/audits").text


@pytest.mark.parametrize(
    "query",
    [
        "by=shoes",
        "since=yesterday",
        "as_of=999999",
        "since=2024-09-31",
        "office=nowhere",
        "min_seconds=-1",
        "reference=nobody",
        "due_by=soon",
        "due_by=9000-01-01",
    ],
)
def test_invalid_filter_error_links_to_its_field(auditor, query):
    page = auditor.get(f"/audits/fairness?{query}")
    field, _, value = query.partition("=")
    assert page.status_code == 422
    assert f'href="#filter-{field}"' in page.text and f'value="{value}"' in page.text


def test_the_printed_command_gives_the_pages_figures_again(audited, auditor):
    page = auditor.get("/audits/overrides", since="2024-03-01", office="=2+o").text
    command = shlex.split(html.unescape(re.search(r"<code>finalsay (.*?)</code>", page)[1]))
    assert run_cli_json(audited.service.settings, *command)["summary"] in extract_text(page)


def test_an_imported_case_has_a_notice(auditor):
    page = extract_text(auditor.get("/case", case_id="c3"))
    assert "This decision was recorded in another system" in page
    assert "k3" in page and "A computer model" in page


def test_the_report_is_one_file_that_names_its_ledger_and_keeps_markup_as_text(audited, tmp_path):
    output_path = tmp_path / "report.html"
    result = run_cli_json(audited.service.settings, "report", "marked", "--out", output_path)
    page = output_path.read_text()
    assert (result["as_of"], result["hash"]) == audited.service.ledger.read_head("marked")
    assert result["hash"] in page and f"--as-of={result['as_of']}" in page
    assert all(audit.title in page for audit in AUDITS.values())
    assert all(
        link.startswith(("#", "data:text/csv")) for link in re.findall('href="([^"]*)', page)
    )
    assert not re.search(r"<(img|script|link)|url\(|@import", page)
    drawn = extract_chart_texts(page)
    assert len(drawn) > 15 and sum(MARKUP[:8] in text for text in drawn) > 8
    assert any("__proto__" in text for text in drawn) and any(
        "constructor" in text for text in drawn
    )


@on_both_databases
def test_a_report_as_of_a_position_is_the_same_after_more_decisions(api):
    assert "There are no decisions to audit" in render_report(api.service, "toy", {})[0]
    api.decide(api.assess(), "low")
    first, page = render_report(api.service, "toy", {})
    api.decide(api.assess(), "high")
    assert render_report(api.service, "toy", {"as_of": str(page.position.as_of)})[0] == first


def test_outcomes_due_on_an_idle_ledger_count_and_are_reproducible(settings, tmp_path):
    clock = SimulatedClock(datetime(2024, 1, 1, tzinfo=UTC))
    with (
        open_service(settings, create=True, clock=clock) as service,
        create_test_client(service) as client,
    ):
        api = Api(service, client).install(outcome={"observed": "always", "horizon_days": 30})
        for _ in range(2):
            api.decide(assessment := api.assess(), "high")
            api.post("/outcomes", {"items": [{"case_id": assessment["case_id"], "outcome": True}]})
            clock.now += timedelta(days=20)
        auditor = ConsoleClient(api, "auditor")
        page, report = auditor.get("/audits/performance").text, render_report(service, "toy", {})[0]
        assert api.get("/audits/performance", "auditor").json()["n"] == 1
        assert "Based on 1 decision." in page and "due by 10 Feb 2024" in page

        clock.now += timedelta(days=20)
        assert "Based on 2 decisions." in auditor.get("/audits/performance").text
        permalink = html.unescape(re.search(r'href="([^"]*)">this lasting', page)[1])
        assert "Based on 1 decision." in auditor.get(permalink).text
    (command,) = re.findall(r"<code>finalsay (report .*?)</code>", report)
    run_cli(settings, *shlex.split(command), "--out", reproduced_path := tmp_path / "again.html")
    assert reproduced_path.read_text("utf-8") == report


def test_oversized_fit_fails_only_its_own_findings(audited, monkeypatch):
    monkeypatch.setattr(design_matrix, "MAX_CELL_COUNT", 10)
    findings = render_report(audited.service, "past", {"counselor": "k3"})[1].findings
    refused = {finding.name for finding in findings if "A lasso fits at most" in finding.summary}
    assert refused == {"confidence-by-overlap", "strong-causes"}
    assert findings[0].n == 75


def test_the_report_refuses_a_bad_destination_before_any_work(settings, tmp_path):
    (log := tmp_path / "log.csv").write_text("kept")
    for output_path in (tmp_path, tmp_path / "absent" / "report.html", log, tmp_path / "r.pdf"):
        process = run_cli(settings, "report", "past", "--out", output_path, check=False)
        assert process.returncode == 1 and str(output_path) in process.stderr
    assert log.read_text() == "kept" and not (tmp_path / "r.pdf").exists()
    assert "must end in .html" in process.stderr
