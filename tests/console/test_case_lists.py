"""The search, and the list of decided cases."""

import html
import re

import pytest

from finalsay.console import case_lists
from tests.console.helpers import ConsoleClient, on_both_databases


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(case_lists, "PAGE_SIZE", 2)


def list_case_ids(console, path, **params):
    """Return the case ids on every page of a list."""
    page, case_ids = console.get(path, **params).text, []
    while True:
        case_ids += re.findall(r'<th scope="row"><a[^>]*>([^<]*)</a>', page)
        if not (link := re.search(r'href="([^"]*after=[^"]*)"', page)):
            return case_ids
        page = console.get(html.unescape(link[1])).text


@on_both_databases
def test_search_matches_any_part_in_any_letter_case_within_the_callers_scope(api):
    for case_id in ("ÖL-1", "xöl-10", "xöl-10", "al-1", "öl_1"):
        api.assess(case_id=case_id, office="north")
    api.assess(case_id="Öl-11", counselor=None)
    api.assess(case_id="öl-12", counselor="k2", office="south")
    counselor = ConsoleClient(api, "counselor:k1")
    assert list_case_ids(counselor, "/open", case_id="ÖL-1") == ["ÖL-1", "Öl-11", "xöl-10"]
    assert list_case_ids(counselor, "/open", case_id="%") == []
    supervisor = ConsoleClient(api, "supervisor:s1:south")
    assert list_case_ids(supervisor, "/decided", case_id="ÖL-1") == ["öl-12"]
    assert ">öl-12</a>" in supervisor.get("/case", case_id="L-1").text


@on_both_databases
def test_decided_cases_are_listed_once_in_order_of_their_last_decision(api):
    assessments = {case_id: api.assess(case_id=case_id, office="north") for case_id in "ABCDE"}
    for case_id in "DBEAC":
        api.decide(assessments[case_id], "high")
    api.decide(assessments["D"], "medium", correction="Typo")
    api.call("DELETE", "/cases/E", "admin")
    api.decide(api.assess(case_id="F", counselor="k2", office="south"), "high")
    for role, expected in (
        ("counselor:k1", "DCAB"),
        ("supervisor:s1", "FDCAB"),
        ("supervisor:s2:south", "F"),
    ):
        assert list_case_ids(ConsoleClient(api, role), "/decided") == list(expected)
