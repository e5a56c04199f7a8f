"""The package as a user gets it: in an empty environment, with dependencies resolved afresh."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.journeys.tables import generate_loans, save_as_spreadsheet
from tests.support.manual import read_commands
from tests.support.prerequisites import ROOT

pytestmark = pytest.mark.install

UV = Path(sys.executable).with_name("uv")
DECIDE = """
import sys
from finalsay.client import Client

loans = Client(*sys.argv[1:]).program("loans")
features = {"age": 20, "debt": 6, "sex": 1, "region": "north"}
assessment = loans.assess("A-1", features, counselor="k1")
print(assessment.advice.level, loans.decide(assessment, "low", confidence=4).decision.granted_by)
"""


class Installed:
    def __init__(self, directory):
        self.directory, self.bin = directory, directory / "venv" / "bin"
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self._options = {"cwd": directory, "env": variables, "text": True}

    def run(self, program, *arguments):
        command = [self.bin / program, *arguments]
        result = subprocess.run(command, capture_output=True, timeout=900, **self._options)
        assert result.returncode == 0, result.stderr
        assert "Warning" not in result.stderr.replace("Warning: ", ""), result.stderr
        return result.stdout

    @contextmanager
    def run_server(self, *command, pattern):
        """Start a server, and yield the match of `pattern` once it appears in the output."""
        arguments = [self.bin / "finalsay", *command, "--port", "0"]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(arguments, **streams, **self._options) as process:
            try:
                text = ""
                while not (match := re.search(pattern, text, re.DOTALL)):
                    text += (line := process.stdout.readline())
                    assert line, text
                yield match[0]
            finally:
                process.terminate()


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    installation = Installed(tmp_path_factory.mktemp(request.param))
    package = f"git+{ROOT.as_uri()}"
    if request.param == "wheel":
        # With no option the wheel is built from the source archive, which tests that too.
        installation.run(UV, "build", ROOT, "--out-dir", "dist", "--python", sys.executable)
        (package,) = installation.directory.glob("dist/*.whl")
    installation.run(UV, "venv", "venv", "--python", sys.executable)
    installation.run(UV, "pip", "install", "--python", installation.bin / "python", package)
    package_path = installation.run("python", "-c", "import finalsay; print(finalsay.__file__)")
    assert Path(package_path).is_relative_to(installation.directory)
    return installation


def test_the_demo_serves_its_api_and_console(installed):
    with installed.run_server("demo", "--json", pattern=r"\{\n.*\n\}") as greeting:
        demo = json.loads(greeting)
        with httpx.Client(base_url=demo["url"], timeout=300, trust_env=False) as api:
            api.headers["Authorization"] = f"Bearer {demo['keys']['auditor']}"
            audit = api.get("/v1/programs/credit/audits/overrides").raise_for_status()
            assert audit.json()["n"] > 1000
        for link in (*demo["links"].values(), f"{demo['url']}/docs"):
            with httpx.Client(follow_redirects=True, timeout=300, trust_env=False) as browser:
                page = browser.get(link).raise_for_status()
                assert "sign-in" not in page.url.path
                assets = re.findall(r'(?:src|href)="(/[^"]+\.(?:css|js|svg)\b[^"]*)"', page.text)
                assert assets
                for asset in assets:
                    browser.get(demo["url"] + asset).raise_for_status()


def test_the_readme_s_main_job_ends_in_a_decision_and_a_report(installed):
    save_as_spreadsheet(generate_loans(), installed.directory / "loans.csv")
    *steps, serve = read_commands("README.md", "With your own data")
    assert serve == ["finalsay", "serve"]
    key = [installed.run(*step) for step in steps][-1].strip()
    with installed.run_server("serve", pattern=r"http://[\d.:]+") as url:
        assert installed.run("python", "-c", DECIDE, url, key) == "high override\n"
    installed.run("finalsay", "report", "loans", "--out", "report.html")
    assert "<svg" in (installed.directory / "report.html").read_text(encoding="utf-8")
    assert json.loads(installed.run("finalsay", "verify", "--json"))["ok"]
