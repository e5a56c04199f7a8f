"""Detection of imported logs that omit the decisions which hide outcomes."""

import itertools

import pytest

from finalsay.imports.decision_logs import import_log, retract_import
from finalsay.retraining.decided_cases import DecidedCases
from tests.support.toy import HIGH


class LogImporter:
    def __init__(self, api, file):
        self.api, self.service, self.file = api, api.service, file
        self._numbers = itertools.count()

    def import_rows(self, grants, denials=0, day="2025-01-01"):
        rows = [
            f"c{next(self._numbers)},{level},{level},{day},0.5"
            for level in ["low"] * grants + ["high"] * denials
        ]
        self.file.write_text("\n".join(["case_id,model_level,final_level,decided_at,risk", *rows]))
        return import_log(self.service.decisions, "toy", self.file, actor="test")

    def count_truncated_rows(self, as_of=None):
        return self.service.datasets.read("toy", as_of).rows["truncated"].sum()


@pytest.fixture
def importer(api_with, tmp_path):
    return LogImporter(api_with().install(outcome={"observed": "granted"}), tmp_path / "log.csv")


@pytest.mark.parametrize(
    ("observed", "grants", "denials", "expected_note"),
    [
        ("granted", 50, 0, "holds only grants"),
        ("denied", 0, 50, "holds only denials"),
        ("granted", 49, 1, None),
        ("granted", 0, 50, None),
        ("granted", 5, 0, None),
        ("always", 50, 0, None),
    ],
)
def test_log_without_hidden_outcomes_is_reported_as_truncated(
    importer, observed, grants, denials, expected_note
):
    importer.api.install(outcome={"observed": observed})
    notes = [note for note in importer.import_rows(grants, denials).notes if "truncated" in note]
    assert [expected_note in note for note in notes] == ([True] if expected_note else [])
    assert importer.count_truncated_rows() == (50 if expected_note else 0)


def test_live_denials_do_not_complete_a_truncated_log(importer):
    importer.import_rows(50)
    importer.api.decide(importer.api.assess(HIGH), "high")
    cases = DecidedCases(
        importer.service.ledger, importer.service.datasets.refresh_projection("toy")
    )
    for rows in (importer.service.datasets.read("toy").rows, cases.rows):
        assert rows["truncated"].to_list() == [True] * 50 + [False]


def test_truncation_is_detected_across_small_files(importer):
    counts = []
    for _ in range(3):
        importer.import_rows(8)
        counts.append(importer.count_truncated_rows())
    assert counts == [0, 0, 24]


def test_truncation_must_be_significant_given_complete_logs(importer):
    importer.import_rows(90, 10)
    importer.import_rows(25)
    importer.import_rows(90, 10)
    assert importer.count_truncated_rows() == 0
    importer.import_rows(200)
    assert importer.count_truncated_rows() == 200


def test_a_file_of_the_same_periods_denials_completes_a_log_until_it_is_retracted(importer):
    importer.import_rows(50)
    importer.import_rows(0, 20, day="2025-06-01")
    before = importer.api.position
    assert importer.count_truncated_rows() == 50
    denials = importer.import_rows(0, 20)
    assert (importer.count_truncated_rows(), importer.count_truncated_rows(before)) == (0, 50)
    retract_import(importer.service.decisions, "toy", denials.id, actor="test")
    assert importer.count_truncated_rows() == 50
