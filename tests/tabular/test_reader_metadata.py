"""Tests of files whose meaning depends on metadata: formats, labels, formulas and merged cells."""

from datetime import UTC, datetime
from zipfile import ZipFile

import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter

from finalsay.errors import InvalidTable
from finalsay.program import parse_program
from finalsay.tabular.decision_logs import read_decisions
from finalsay.tabular.formula_escaping import encode_safe_csv
from finalsay.tabular.options import ReadOptions

PROGRAM = """
name = "log"
levels = ["low", "high"]
thresholds = [0.35]
grants = ["low"]
[features]
income = { type = "number", special = [-7] }
[outcome]
observed = "always"
"""
DAYS_FROM_1960 = 24_190  # 25 March 2026


def build_log(**columns):
    row_count = len(next(iter(columns.values())))
    ids = [f"c{index}" for index in range(row_count)]
    return pd.DataFrame({"case_id": ids, "model_level": "low", "final_level": "high"} | columns)


def read_log(path, section="", **options):
    return read_decisions(path, parse_program(PROGRAM + section), ReadOptions(**options))


def write_workbook(path, header, write_cells):
    """Write four rows from cell B3 on. `write_cells` fills the column `header`, at E4:E7."""
    with xlsxwriter.Workbook(path) as workbook:
        workbook.add_worksheet("cover").write("A1", "Export")
        sheet = workbook.add_worksheet("log")
        sheet.write_row("B3", ["case_id", "model_level", "final_level", header])
        for index in range(4):
            sheet.write_row(3 + index, 1, [f"c{index}", "low", "high"])
        write_cells(workbook, sheet)
    return path


def replace_in_workbook(path, old, new):
    with ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in part for part in parts.values())
    with ZipFile(path, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part.replace(old, new))


def test_merged_cell_applies_to_its_rows_only(tmp_path):
    def write_cells(_, sheet):
        sheet.merge_range("E4:E6", "k1")

    path = write_workbook(tmp_path / "log.xlsx", "counselor", write_cells)
    assert read_log(path).rows["counselor"].to_list() == ["k1", "k1", "k1", None]


@pytest.mark.parametrize("stored_value", [b"<v>0</v>", b"<v></v>", b"<v/>", b""])
def test_uncalculated_formulas_are_refused_in_used_columns(tmp_path, stored_value):
    def write_cells(_, sheet):
        sheet.write_column("E4", ["=1+0"] * 4)

    used, unused = (write_workbook(tmp_path / name, name, write_cells) for name in ("outcome", "x"))
    for path in (used, unused):
        replace_in_workbook(path, b"</f><v>0</v>", b"</f>" + stored_value)
    with pytest.raises(InvalidTable, match=r"'outcome' were never calculated \(row 4, 5"):
        read_log(used)
    assert len(read_log(unused).rows) == 4


def test_stored_results_are_read_and_new_error_values_are_null(tmp_path):
    def write_cells(_, sheet):
        for index, value in enumerate([0, 1, "#REF!", 0]):
            sheet.write_formula(3 + index, 4, "=A1", None, value)

    path = write_workbook(tmp_path / "log.xlsx", "outcome", write_cells)
    replace_in_workbook(path, b"#REF!", b"#SPILL!")
    assert read_log(path).rows["outcome"].to_list() == [False, True, None, False]


@pytest.mark.parametrize("number_format", ["h:mm:ss", "[h]:mm:ss"])
def test_durations_keep_their_days(tmp_path, number_format):
    hours = [0.5, 30, 24, 24 * 70]

    def write_cells(workbook, sheet):
        cell_format = workbook.add_format({"num_format": number_format})
        sheet.write_column("E4", [hour / 24 for hour in hours], cell_format)

    path = write_workbook(tmp_path / "log.xlsx", "seconds", write_cells)
    assert read_log(path).rows["seconds"].to_list() == [hour * 3600 for hour in hours]


@pytest.mark.parametrize(
    ("suffix", "display_format", "number", "expected"),
    [
        ("dta", "%tcCCYY-NN-DD_HH:MM:SS", (DAYS_FROM_1960 * 24 + 9) * 3.6e6, (2026, 3, 25, 9)),
        ("dta", "%tdMon_dd,_CCYY", DAYS_FROM_1960, (2026, 3, 25)),
        ("dta", "%tm", 66 * 12 + 2, (2026, 3, 1)),
        ("dta", "%tq", 66 * 4 + 1, (2026, 4, 1)),
        ("dta", "%tw", 66 * 52 + 1, (2026, 1, 8)),
        ("xpt", "E8601DZ20.", (DAYS_FROM_1960 * 24 + 9) * 3600, (2026, 3, 25, 9)),
        ("xpt", "DDMMYYP10.", DAYS_FROM_1960, (2026, 3, 25)),
        ("xpt", "WORDDATE18.", DAYS_FROM_1960, (2026, 3, 25)),
        ("sav", "SDATE10", (DAYS_FROM_1960 + 137_775) * 86_400, (2026, 3, 25)),
    ],
)
def test_times_follow_the_display_format(tmp_path, suffix, display_format, number, expected):
    write = {
        "dta": pyreadstat.write_dta,
        "sav": pyreadstat.write_sav,
        "xpt": pyreadstat.write_xport,
    }
    path = tmp_path / f"log.{suffix}"
    log = build_log(decided_at=[float(number), None])
    write[suffix](log, path, variable_format={"decided_at": display_format})
    assert read_log(path).rows["decided_at"].to_list() == [datetime(*expected, tzinfo=UTC), None]


def test_stata_float_stays_on_its_threshold(tmp_path):
    log = build_log(model_probability=pd.Series([0.35], dtype="float32"))
    log.drop(columns="model_level").to_stata(tmp_path / "log.dta", write_index=False)
    rows = read_log(tmp_path / "log.dta").rows
    assert rows.select("model_probability", "model_level").row(0) == (0.35, "high")


def test_encoding_applies_to_stata_13(tmp_path):
    path = tmp_path / "log.dta"
    build_log(office=["QQQQ"]).to_stata(path, write_index=False, version=117)
    path.write_bytes(path.read_bytes().replace(b"QQQQ", "Łódź".encode("cp1250")))
    assert read_log(path, encoding="cp1250").rows["office"].to_list() == ["Łódź"]


def test_each_column_takes_labels_or_codes_by_its_type(tmp_path):
    log = build_log(
        counselor=[1, 2, 3, 4],
        confidence=[1, 5, 5, 1],
        final_level=[1, 2, 1, 2],
        income=[10, -7, -9, 20],
        outcome=[0, 1, 9, 0],
    )
    labels = {
        "counselor": {1: "k1", 3: "shared", 4: "shared"},
        "confidence": {1: "unsure", 5: "sure"},
        "final_level": {1: "low", 2: "high"},
        "income": {-7: "none", -9: "refused"},
        "outcome": {1: "defaulted", 9: "unknown"},
    }
    missing_ranges = {"income": [{"lo": -9, "hi": -1}], "outcome": [9]}
    path = tmp_path / "log.sav"
    pyreadstat.write_sav(log, path, variable_value_labels=labels, missing_ranges=missing_ranges)
    parsed = read_log(path)
    assert parsed.rows.select("counselor", "confidence", "final_level", "outcome").rows() == [
        ("k1", 1, "low", False),
        ("2", 5, "high", True),
        ("shared (3)", 5, "low", None),
        ("shared (4)", 1, "high", False),
    ]
    assert parsed.features["income"].to_list() == [10, -7, None, 20]


def test_confidence_on_another_scale_needs_its_range(tmp_path):
    build_log(confidence=[0, 19, 20, 60, 85, 100]).to_csv(path := tmp_path / "log.csv")
    with pytest.raises(InvalidTable, match=r"range = \[0, 100\]"):
        read_log(path)
    section = '[import]\nconfidence = { column = "confidence", range = [0, 100] }'
    assert read_log(path, section).rows["confidence"].to_list() == [1, 1, 2, 4, 5, 5]


@pytest.mark.parametrize(
    "text",
    [
        "Tue Mar 10 2026 09:15:00 GMT+0100 (Central European Standard Time)",
        "2026-03-10T09:15:00+01:00[Europe/Vienna]",
        "2026-03-10 03:15 UTC-5",
    ],
)
def test_offset_with_a_zone_name(tmp_path, text):
    build_log(decided_at=[text]).to_csv(path := tmp_path / "log.csv")
    assert read_log(path).rows["decided_at"][0] == datetime(2026, 3, 10, 8, 15, tzinfo=UTC)


def test_placeholder_dates_are_refused_by_row(tmp_path):
    dates = ["1900-01-01", "2026-03-10", "1960-01-01", "1969-12-31 19:00"]
    pl.from_dict(build_log(decided_at=dates).to_dict("list")).write_csv(path := tmp_path / "log")
    with pytest.raises(InvalidTable, match=r"(?s)3 faults.*row 2.*row 4.*row 5.*for a missing one"):
        read_log(path)


def test_csv_export_keeps_over_2000_columns():
    table = pl.DataFrame({f"f{index}": [index] for index in range(2050)})
    assert pl.read_csv(encode_safe_csv(table)).equals(table)
