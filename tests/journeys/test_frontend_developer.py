"""Run the frontend guide, with curl and then with the Python client."""

import json
import re
from dataclasses import replace

from finalsay.auth.roles import Role
from finalsay.demo.building import build
from finalsay.demo.examples import CREDIT
from finalsay.settings import read_settings
from tests.support.manual import read_code_blocks

GUIDE = "docs/frontend.md"


def test_the_guide_takes_a_case_to_its_outcome(terminal, monkeypatch, capsys):
    key = build(read_settings(), [replace(CREDIT, cases=20)], days=2)[Role.FRONTEND]
    with terminal.start_server() as server:
        monkeypatch.setenv("URL", server.url)
        monkeypatch.setenv("KEY", key)
        output = terminal.run_shell(
            "echo\n".join(read_code_blocks(GUIDE, "sh")).replace("\napi ", "\necho; api ")
        )
        exec(*read_code_blocks(GUIDE, "python"), {})
    program, assessed, decided, outcomes, case = map(json.loads, filter(None, output.split("\n")))
    assert "income" in program["features"]
    assert (assessed["advice"]["level"], len(assessed["advice"]["factors"])) == ("high", 6)
    assert decided["decision"]["granted_by"] == "override"
    assert outcomes["recorded"] == 1
    assert case["history"][-1]["kind"] == "outcome"
    assert re.search(r"the model's risk\nGranted\n$", capsys.readouterr().out)
