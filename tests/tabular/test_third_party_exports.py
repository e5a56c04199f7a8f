"""Tests of files exported by databases, spreadsheets and statistics packages."""

import csv
import io
from datetime import UTC, datetime, time, timedelta

import polars as pl
import pyreadstat
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from finalsay.errors import InvalidTable, TooLarge
from finalsay.program import parse_program
from finalsay.tabular import delimited
from finalsay.tabular.decision_logs import read_decisions
from finalsay.tabular.options import ReadOptions
from finalsay.tabular.table import open_table

PROGRAM = """
name = "log"
levels = ["low", "high"]
grants = ["low"]
groups = ["sex"]
[features]
rate = { type = "number" }
school = { type = "category" }
[outcome]
observed = "always"
"""
REQUIRED_COLUMNS = ["case_id", "model_level", "final_level"]


@pytest.fixture
def read_log(tmp_path):
    """Return a function that reads a log with one extra column, and one row per cell."""

    def write_and_read(column, cells, *, separator=",", end="", outcome="", **options):
        rows = [
            [*REQUIRED_COLUMNS, column],
            *([f"c{index}", "low", "high", cell] for index, cell in enumerate(cells)),
        ]
        path = tmp_path / "log"
        if separator:
            path.write_text("".join(separator.join(row) + "\n" for row in rows) + end)
        else:
            with xlsxwriter.Workbook(path) as workbook:
                worksheet = workbook.add_worksheet()
                for index, row in enumerate(rows):
                    number_format = {timedelta: "[h]:mm:ss", time: "h:mm:ss"}.get(
                        type(row[-1]), "General"
                    )
                    worksheet.write_row(
                        index, 0, row, workbook.add_format({"num_format": number_format})
                    )
        return read_decisions(path, parse_program(PROGRAM + outcome), ReadOptions(**options))

    return write_and_read


def test_quote_inside_unquoted_cell_is_literal(read_log):
    cells = ['a 5" gap', "ok", 'a 7" gap', "ok"]
    assert read_log("reason", cells).rows["reason"].to_list() == cells


def test_backslash_escapes_require_quotes_option(read_log):
    cells = ["ok", r'"a 5\" bore"', "ok", r'"a 7\" bore"']
    with pytest.raises(InvalidTable, match=r"row 3: a quotation mark.*--quotes backslash"):
        read_log("reason", cells)
    actual = read_log("reason", cells, quotes="backslash").rows["reason"].to_list()
    assert actual == ["ok", 'a 5" bore', "ok", 'a 7" bore']


@pytest.mark.parametrize("later", ["ok", '"urgent', 'about 5"'])
def test_unbalanced_quote_never_merges_rows(read_log, later):
    cells = ["ok", '"urgent', "ok", later, "ok"]
    with pytest.raises(InvalidTable, match=r"row 3: a quotation mark.*--quotes none"):
        read_log("reason", cells, separator="\t")
    assert (
        read_log("reason", cells, separator="\t", quotes="none").rows["reason"].to_list() == cells
    )


@given(st.lists(st.text('ab",;\n', min_size=1).map("x{}x".format), min_size=1, max_size=8))
def test_quoted_cells_round_trip_across_block_boundaries(tmp_path_factory, cells):
    path, stream = tmp_path_factory.getbasetemp() / "quoted.csv", io.StringIO()
    others = [f"c{index}" for index in range(40)]
    csv.writer(stream).writerows([[*others, "note"], *([*others, cell] for cell in cells)])
    path.write_text(stream.getvalue(), newline="")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_BLOCK_SIZE", 7)
        with open_table(path, ["note"], ReadOptions()) as table:
            assert table.read_column("note").cells.to_list() == cells


def test_null_literals_are_case_sensitive_in_free_text(read_log):
    cells = ["NULL", "null", r"\N", "NA", "Null", "None"]
    assert read_log("counselor", cells).rows["counselor"].to_list() == [None] * 4 + ["Null", "None"]
    assert read_log("sex", ["NULL", "f"]).groups["sex"].to_list() == [None, "f"]


@pytest.mark.parametrize("column", ["rate", "school", "counselor"])
def test_spreadsheet_overflow_cell_is_rejected(read_log, column):
    with pytest.raises(InvalidTable, match=r"1 fault:\n.*row 3.*too wide"):
        read_log(column, ["1.5", "########"])


def test_footer_totals_are_dropped_but_data_rows_are_kept(read_log):
    footer = "\nTotal lent in class 1: 5400\nTotal lent in class 2: 0\n"
    assert len(read_log("rate", ["1", "2"], end=footer).rows) == 2
    assert len(read_log("rate", ["1", "2"], end="Total Energy,low,low,3\n").rows) == 3


def test_space_separated_file_is_rejected(read_log):
    with pytest.raises(InvalidTable, match="a space is not a separator"):
        read_log("rate", ["1", "2"], separator=" ")


def test_several_statuses_may_be_adverse(read_log):
    cells = ["Paid", "written off", "Paid (old)", "Written off (old)", ""]
    log = read_log("outcome", cells, outcome='positive = ["Written off", "Written off (old)"]')
    assert log.rows["outcome"].to_list() == [False, True, False, True, None]
    assert any("as good outcomes: Paid and Paid (old)" in note for note in log.notes)


def test_none_text_in_numeric_workbook_column_is_preserved(read_log):
    actual = read_log("school", [1, "None", None, 2], separator=None).features["school"]
    assert actual.to_list() == ["1", "None", None, "2"]


@pytest.mark.parametrize("cell", ["1774449000", "1774449000000", "2026-03-25T14:30Z"])
def test_unix_time_ignores_timezone_option(read_log, cell):
    actual = read_log("decided_at", [cell], timezone="Europe/Vienna").rows["decided_at"]
    assert actual.to_list() == [datetime(2026, 3, 25, 14, 30, tzinfo=UTC)]


def test_implausible_serial_date_is_rejected(read_log):
    with pytest.raises(InvalidTable, match=r"'21633' is no date from 1990.*Stata"):
        read_log("decided_at", ["21633"])


@pytest.mark.parametrize(
    ("cell", "separator"), [("0:01:30", ","), (timedelta(seconds=90), None), (time(0, 1, 30), None)]
)
def test_a_duration_is_read_as_seconds(read_log, cell, separator):
    assert read_log("seconds", [cell], separator=separator).rows["seconds"].to_list() == [90]


@pytest.mark.parametrize("suffix", ["dta", "sav", "xpt"])
def test_stat_file_labels_and_dates_are_read(tmp_path, suffix):
    day, path = datetime(2019, 3, 25, tzinfo=UTC), tmp_path / f"log.{suffix}"
    table = pl.DataFrame({"case_id": [7, 8], "rate": [-9.0, 2.5], "decided_at": [day.date()] * 2})
    if suffix == "xpt":
        table = table.with_columns(model_level=pl.lit("low"), final_level=pl.lit("high"))
        pyreadstat.write_xport(table, path)
    else:
        names = {1: "low", 2: "high"}
        labels = {"model_level": names, "final_level": names, "rate": {-9: "refused"}}
        table = table.with_columns(model_level=1, final_level=2)
        getattr(pyreadstat, f"write_{suffix}")(table, path, variable_value_labels=labels)
    log = read_decisions(path, parse_program(PROGRAM))
    actual = log.rows.select(*REQUIRED_COLUMNS, "decided_at").rows()
    assert actual == [("7", "low", "high", day), ("8", "low", "high", day)]
    assert log.features["rate"].to_list() == [-9, 2.5]
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(InvalidTable, match="damaged"):
        read_decisions(path, parse_program(PROGRAM))


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
def test_parquet_decoded_size_is_limited(tmp_path, kind):
    text = pl.Series(["x" * 4000], dtype=kind).new_from_index(0, 100_000)
    pl.DataFrame(dict.fromkeys(REQUIRED_COLUMNS, text)).write_parquet(
        tmp_path / "log", statistics=False
    )
    with pytest.raises(TooLarge, match="unpacks to over 256 MB"):
        read_decisions(tmp_path / "log", parse_program(PROGRAM))
