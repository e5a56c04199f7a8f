"""The catalog is the only list of audits."""

import re
from importlib import import_module
from pathlib import Path

import finalsay
from finalsay.audits.catalog import AUDITS, Audit
from finalsay.reporting.html_report import render_report
from tests.console.helpers import ConsoleClient, extract_text

SOURCE = Path(finalsay.__file__).parent
NAME = f"""["'](?:{"|".join(AUDITS)})["']"""


def test_each_page_module_belongs_to_an_audit():
    packages = [path.parent.name for path in SOURCE.glob("audits/*/page.py")]
    assert packages
    for package in packages:
        page = import_module(f"finalsay.audits.{package}.page")
        assert AUDITS[package.replace("_", "-")].load_layout() is page.LAYOUT


def test_the_code_that_serves_every_audit_names_none():
    shared = [
        *("api/audits.py", "cli/audit*.py", "cli/commands/report.py", "audits/core/flatten.py"),
        *("console/audits.py", "console/rendering.py", "audits/presentation/*.py"),
        *("reporting/*.py", "reporting/templates/**/*.html"),
        *(f"console/templates/{name}.html" for name in ("audit*", "overview", "fragment")),
    ]
    files = [path for pattern in shared for path in SOURCE.glob(pattern)]
    assert all(any(SOURCE.glob(pattern)) for pattern in shared)
    assert [path.name for path in files if re.search(NAME, path.read_text("utf-8"))] == []


def test_no_code_or_template_tests_an_audits_name():
    test = re.compile(rf"\b(?:name|audit)\s*(?:[=!]=|(?:not )?in)\s*[(\[{{]?{NAME}")
    files = [*SOURCE.rglob("*.py"), *SOURCE.rglob("*.html")]
    assert [path.name for path in files if test.search(path.read_text("utf-8"))] == []


def test_a_catalog_entry_alone_gives_an_audit_its_page_and_its_chapter(audited, monkeypatch):
    timing = AUDITS["timing"]
    pace = Audit(
        "pace", "Pace", timing.question, timing.query, timing.response, timing.load_compute
    )
    monkeypatch.setitem(AUDITS, "pace", pace)
    auditor = ConsoleClient(audited, "auditor")
    page = extract_text(auditor.get("/audits/pace"))
    assert audited.get("/audits/timing", "auditor").json()["summary"] in page
    assert "Every figure" in page and "Pace" in auditor.get("/audits").text
    assert "<h2>Pace</h2>" in render_report(audited.service, "past", {"counselor": "k3"})[0]
