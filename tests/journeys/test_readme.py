"""Run the README's requests against the demo, and compare the replies with its shortened ones."""

import json
from dataclasses import replace

import pytest

from finalsay.auth.roles import Role
from finalsay.demo.building import build
from finalsay.demo.examples import CREDIT
from finalsay.settings import read_settings
from tests.support.manual import read_code_blocks

SECTION = "The main job"


def assert_abridges(shown, actual):
    """Assert that `shown` is `actual` with keys omitted, numbers rounded and lists shortened."""
    match shown:
        case dict():
            for key, value in shown.items():
                assert_abridges(value, actual[key])
        case list():
            for shown_item, actual_item in zip(shown, actual[: len(shown)], strict=True):
                assert_abridges(shown_item, actual_item)
        case float():
            assert actual == pytest.approx(shown, abs=0.01)
        case str() if shown.endswith("…"):
            assert actual.startswith(shown.removesuffix("…"))
        case _:
            assert actual == shown


def assert_same_schema(shown, actual):
    """Assert that `actual` has every key of `shown`, with a value of the same type."""
    assert type(actual) is type(shown)
    if isinstance(shown, dict):
        for key, value in shown.items():
            assert_same_schema(value, actual[key])


def test_the_main_job_gets_the_replies_that_the_readme_shows(terminal):
    keys = build(read_settings(), [replace(CREDIT, cases=20)], days=2)
    script = "echo\n".join(read_code_blocks("README.md", "sh", SECTION))
    with terminal.start_server() as server:
        output = terminal.run_shell(
            script, URL=server.url, KEY=keys[Role.FRONTEND], AUDITOR_KEY=keys[Role.AUDITOR]
        )
    *replies, audit = map(json.loads, output.splitlines())
    *shown_replies, shown_audit = map(json.loads, read_code_blocks("README.md", "json", SECTION))
    for shown, actual in zip(shown_replies, replies, strict=True):
        assert_abridges(shown, actual)
    # The audit's figures depend on the simulated history, which is shorter here.
    assert_same_schema(shown_audit, audit)
