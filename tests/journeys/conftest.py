"""Fixtures that run the manual's commands."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from finalsay import cli
from finalsay.app.service import open_service
from finalsay.settings import read_settings
from tests.journeys.tables import CREDIT_PROGRAM, generate_loans
from tests.support.casework import decide_cases
from tests.support.manual import read_code_blocks, read_commands
from tests.support.prerequisites import skip_missing
from tests.support.processes import ServerProcess


class Terminal:
    """Runs commands in an empty directory, in this process so that imports happen only once."""

    def __init__(self, patch, capture):
        self._patch, self._capture = patch, capture

    def run_unchecked(self, *arguments, **variables):
        """Run a command with the environment `variables`, and return its `CompletedProcess`."""
        self._capture.readouterr()
        with self._patch.context() as patch, pytest.raises(SystemExit) as exit_info:
            patch.setattr(sys, "argv", ["finalsay", *map(str, arguments)])
            for name, value in variables.items():
                patch.setenv(name, value)
            cli.main()
        stdout, stderr = self._capture.readouterr()
        status = exit_info.value.code or 0
        if isinstance(status, str):
            status, stderr = 1, f"{stderr}{status}\n"
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def run(self, *arguments, **variables):
        """Run a command that must succeed, and return its stdout."""
        result = self.run_unchecked(*arguments, **variables)
        assert result.returncode == 0, result
        return result.stdout

    def run_json(self, *arguments, **variables):
        return json.loads(self.run(*arguments, "--json", **variables))

    def run_line(self, arguments):
        """Run a tokenized `finalsay` line, which may start with environment assignments."""
        index = arguments.index("finalsay")
        return self.run(
            *arguments[index + 1 :],
            **dict(assignment.split("=") for assignment in arguments[:index]),
        )

    def run_section(self, page, heading):
        """Run the `finalsay` lines under `heading`, except `serve`, and return their stdout."""
        lines = [arguments for arguments in read_commands(page, heading) if "finalsay" in arguments]
        return [self.run_line(arguments) for arguments in lines if "serve" not in arguments]

    def run_shell(self, script, **variables):
        if "curl" in script and not shutil.which("curl"):
            skip_missing("curl")
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        result = subprocess.run(
            ["bash", "-euc", script],
            env=os.environ | {"PATH": path, "no_proxy": "*"} | variables,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def save_code_block(self, name, page, language):
        """Write the page's only code block in `language` to the file `name`."""
        (code,) = read_code_blocks(page, language)
        Path(name).write_text(code, encoding="utf-8")

    def start_server(self):
        return ServerProcess(read_settings())


@pytest.fixture
def terminal(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Terminal(monkeypatch, capsys)


@pytest.fixture
def credit(terminal):
    """A program trained on history.csv, with decided cases A-0, A-1, … and their outcomes."""
    generate_loans().write_csv("history.csv")
    Path("credit.toml").write_text(CREDIT_PROGRAM)
    terminal.run("apply", "credit.toml")
    terminal.run("train", "credit", "history.csv")
    new_loans = generate_loans(seed=1).cast({"sex": str})
    with open_service() as service:
        features = new_loans.drop("id", "defaulted")
        decide_cases(service, "credit", features, new_loans["defaulted"] == "yes", prefix="A-")
