"""An import never restores an erased case."""

from datetime import timedelta

import pytest

from finalsay.cases import erasure
from finalsay.errors import InvalidTable
from finalsay.program import parse_program
from finalsay.registry.programs import apply_program
from finalsay.retention import purge_expired_cases
from tests.support.imports import PROGRAM, ImportHarness


@pytest.fixture
def past(service, tmp_path):
    return ImportHarness(service, tmp_path)


def build_row(case_id, day="", score=3, counselor="01"):
    return f"{case_id},{counselor},{score},low,{day},,,,\n"


def find_stored_ids(past, *case_ids):
    with past.service.ledger.open_repository("past") as repository:
        return set(repository.get_case_refs(case_ids))


@pytest.mark.parametrize("erased", ["a", "b", "ab"])
def test_erased_row_is_skipped_and_similar_row_with_another_id_is_imported(past, erased):
    past.import_rows(map(build_row, "ab"))
    past.erase_cases(*erased)
    report = past.import_rows(map(build_row, "cab"))
    assert (report.added, report.erased) == (1, len(erased))
    assert find_stored_ids(past, *"abc") == set("abc") - set(erased)
    assert past.import_rows([build_row("z")]).added == 1


def test_unpadded_id_matches_erased_id_only_with_the_same_judgement(past):
    past.import_rows([build_row("007"), build_row("008")])
    past.erase_cases("007", "008")
    assert past.import_rows([build_row("7"), build_row("8", counselor="02")]).erased == 1
    assert find_stored_ids(past, "7", "8") == {"8"}


def test_a_decision_made_after_the_erasure_is_imported_and_the_old_one_is_not(past):
    old, now = build_row("a", "2025-01-01"), past.service.ledger.clock()
    past.import_rows([old])
    past.erase_cases("a")
    past.service.ledger.clock = lambda: now + timedelta(days=9)
    both = [old, build_row("a", (now + timedelta(days=2)).date())]
    assert [(report.added, report.erased) for report in map(past.import_rows, [both, both])] == [
        (1, 1),
        (0, 1),
    ]


def test_purge_excludes_only_rows_past_retention(past):
    service, old = past.service, build_row("a", "2020-01-01")
    apply_program(service.registry, parse_program("retention_days = 100" + PROGRAM), actor="test")
    past.import_rows([old])
    assert (
        purge_expired_cases(
            service.ledger, service.datasets.refresh_projection("past"), actor="test"
        )
        == 1
    )
    recent = build_row("a", (service.ledger.clock() - timedelta(days=5)).date())
    report = past.import_rows([old, recent])
    assert (report.added, report.erased) == (1, 1)


def test_rows_resembling_a_hashless_erasure_require_include_lookalikes(past, monkeypatch):
    past.import_rows([build_row("a", "2025-01-10"), build_row("b")])
    with monkeypatch.context() as old_release:
        old_release.setattr(erasure, "compute_id_hashes", lambda *_: {})
        past.erase_cases("a")
    dissimilar_rows = [
        build_row("d", "2025-02-10"),
        build_row("e", score=4),
        build_row("f", counselor="02"),
        build_row("b"),
    ]
    similar_rows = [build_row("c"), build_row("a", "2025-01-09 23:00", score=3.04)]
    with pytest.raises(InvalidTable, match=r"(?s)2 faults.*row 2.*row 3.*--include-lookalikes"):
        past.import_rows(similar_rows + dissimilar_rows)
    assert past.import_rows(dissimilar_rows).added == 3
    assert past.import_rows(similar_rows[:1], include_lookalikes=True).added == 1
    assert past.import_rows(similar_rows[:1]).already_held == 1
