"""Run the auditing guide: import a log and write a report, without a model."""

import html
import re
import shlex
from pathlib import Path

import polars as pl
import pytest

from tests.journeys.tables import generate_decision_log, save_as_spreadsheet
from tests.support.manual import read_commands

GUIDE = "docs/auditing.md"
LOG = generate_decision_log()


@pytest.fixture
def import_output(terminal):
    save_as_spreadsheet(LOG, Path("log.csv"))
    terminal.save_code_block("past.toml", GUIDE, "toml")
    return terminal.run_section(GUIDE, "2. Import the log")


def test_guide_produces_a_report_with_reproducible_figures(terminal, import_output):
    assert import_output[-1].startswith("Imported 400 of 400 rows.")
    by_counselor, fairness = terminal.run_section(GUIDE, "3. Ask a question")
    assert len(re.findall(r"^ *w7 ", by_counselor, re.MULTILINE)) == 1
    assert "difference by sex" in fairness and "(final.grant_rate_ratio)" in fairness
    overrides = terminal.run_json("audit", "past", "overrides")["overall"]["override_rate"]
    assert overrides["value"] == pytest.approx((LOG["model_level"] != LOG["final_level"]).mean())

    (report_command,) = read_commands(GUIDE, "4. Write the report")
    assert terminal.run_json(*report_command[1:])["as_of"] > 400
    report = html.unescape(Path("report.html").read_text(encoding="utf-8"))
    assert f"{overrides['value']:.1%}" in report
    assert "A-399" not in report
    audit_command = shlex.split(re.search(r"finalsay (audit past overrides [^<]*)", report)[1])
    assert terminal.run_json(*audit_command)["overall"]["override_rate"] == overrides

    (key,) = terminal.run_section(GUIDE, "5. Explore in the console")
    with terminal.start_server() as server:
        form = {"key": key.strip()}
        page = server.client.post("/console/sign-in", data=form, follow_redirects=True)
    assert f"{overrides['value']:.1%}" in page.raise_for_status().text


def test_outcomes_can_be_corrected_and_an_import_retracted(terminal, import_output):
    good_cases = LOG.filter(pl.col("outcome") == "no").head(3)
    good_cases.select("case_id", outcome=pl.lit("yes")).write_csv("outcomes.csv")
    assert "Corrected: 3" in terminal.run_section("docs/files.md", "Loading outcomes")[0]
    assert "400 rows no longer count" in terminal.run_section("docs/files.md", "Retracting")[-1]
    assert terminal.run_json("audit", "past", "overrides")["n"] == 0


def test_init_drafts_a_program_that_imports_the_log_unedited(terminal):
    LOG.write_csv("past.csv")
    answers = ["--outcome", "outcome", "--grants", "low", "--observed", "granted"]
    assert terminal.run_json("init", "past.csv", *answers)["import"]["counselor"] == "worker"
    terminal.run("apply", "past.toml")
    assert terminal.run_json("import", "past", "past.csv")["added"] == 400
