"""Tests that every file format and dialect parses to the same table, or fails with a cause."""

import csv
import io
import random
from dataclasses import replace
from datetime import UTC, datetime

import polars as pl
import pytest
import xlsxwriter

from finalsay.errors import InvalidTable, TooLarge
from finalsay.program import parse_program, read_program
from finalsay.tabular import rows as table_rows
from finalsay.tabular import sheet
from finalsay.tabular.labelled import read_check_table, read_labelled
from finalsay.tabular.options import DEFAULT_READ_OPTIONS, ReadOptions
from tests.support.prerequisites import get_shared_path

PROGRAM = parse_program("""
name = "loans"
levels = ["low", "high"]
grants = ["low"]
groups = ["town"]
[outcome]
column = "went_bad"
observed = "always"
[features]
monthly_pay = { type = "number", min = -10 }
owner = { type = "boolean" }
school = { type = "category", values = ["None", "Höhere Schule", "2"] }
""")
HEADER = ["monthly_pay", "owner", "school", "town", "went_bad"]
ROWS = [
    ["1234.5", "1", "Höhere Schule", "São José, Sul", "1"],
    ["", "0", "None", "Zürich", "0"],
    ["-0.25", "NA", "2", "", "0"],
]
EXPECTED_FEATURES = [(1234.5, True, "Höhere Schule"), (None, False, "None"), (-0.25, None, "2")]


def format_csv(rows, separator=",", **dialect):
    stream = io.StringIO()
    csv.writer(stream, delimiter=separator, lineterminator="\n", **dialect).writerows(rows)
    return stream.getvalue()


REFERENCE_CSV = format_csv([HEADER, *ROWS])


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, options=DEFAULT_READ_OPTIONS):
        path = tmp_path / "my [table].csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_labelled(path, PROGRAM, options)

    return write_and_read


def assert_matches_reference(table):
    assert table.features.rows() == EXPECTED_FEATURES
    assert table.groups["town"].to_list() == ["São José, Sul", "Zürich", None]
    assert table.outcome.tolist() == [True, False, False]


CSV_VARIANTS = {
    "clean": REFERENCE_CSV,
    "semicolons": format_csv([HEADER, *ROWS], ";").replace(".", ","),
    "tabs": format_csv([HEADER, *ROWS], "\t"),
    "all quoted": format_csv([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "space after comma": REFERENCE_CSV.replace(",", ", ").replace(",  Sul", ", Sul"),
    "crlf": REFERENCE_CSV.replace("\n", "\r\n"),
    "cr": REFERENCE_CSV.replace("\n", "\r"),
    "no last line end": REFERENCE_CSV.rstrip(),
    "title rows": "Loans; all of them, 2025\n\n" + REFERENCE_CSV,
    "empty rows": REFERENCE_CSV.replace("\n", "\n\n,,,,\n  \n"),
    "separators after rows": format_csv([HEADER, *([*row, "", ""] for row in ROWS)]),
    "separator after header": format_csv([[*HEADER, ""], *ROWS]),
    "totals": REFERENCE_CSV + "Total,1,,,1\n",
    "header in words": REFERENCE_CSV.replace("monthly_pay", " Monthly Pay ").replace(
        "owner", "OWNER"
    ),
    "values in other case": REFERENCE_CSV.replace("Höhere Schule", " HÖHERE  schule").replace(
        ",2,", ",2.0,"
    ),
    "words for truth": REFERENCE_CSV.replace(".5,1,", ".5,Yes,").replace(",0\n", ",FALSE\n"),
    "repeated unused column": format_csv([[*HEADER, "x", "x"], *([*row, 1, 2] for row in ROWS)]),
    **{name: REFERENCE_CSV.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
    "utf-16 big-endian": ("\ufeff" + REFERENCE_CSV).encode("utf-16-be"),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_parse_identically(read_content, variant):
    assert_matches_reference(read_content(CSV_VARIANTS[variant]))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("town", ["Café", "Ñ", "Łódź", "€ “5”", "東京", "Zoë\x1b[0m"])
def test_encoding_is_detected_beyond_the_first_block(read_content, encoding, town):
    town = town.encode(encoding, "ignore").decode(encoding) + "e"
    rows = [HEADER, *[["1", "1", "2", "a" * 100, "0"]] * 11_000, ["1", "1", "2", town, "1"]]
    assert read_content(format_csv(rows).encode(encoding)).groups["town"][-1] == town


def test_encoding_option_overrides_detection(read_content):
    content = format_csv([HEADER, ["1", "1", "2", "Москва", "1"]]).encode("cp1251")
    assert read_content(content, ReadOptions(encoding="cp1251")).groups["town"][0] == "Москва"
    with pytest.raises(InvalidTable, match="--encoding"):
        read_content(content, ReadOptions(encoding="no-such"))


def write_workbook(path, sheets, top=0, left=0):
    with xlsxwriter.Workbook(path, {"strings_to_numbers": True}) as workbook:
        # Fix the creation time, so that the file's bytes are reproducible.
        workbook.set_properties({"created": datetime(2026, 1, 1, tzinfo=UTC)})
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(top + index, left, row)
    return path


@pytest.mark.parametrize(("top", "left"), [(0, 0), (3, 2)])
def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(tmp_path, top, left):
    rows = [["Loans"], [], HEADER, ROWS[0], [], *ROWS[1:]]
    path = write_workbook(
        tmp_path / "a.xlsx", {"Notes": [["Hi"]], "x": [], "Data": rows}, top, left
    )
    assert_matches_reference(read_labelled(path, PROGRAM))
    write_workbook(path, {"Data": [*rows, ["much", *ROWS[0][1:]]]}, top, left)
    with pytest.raises(InvalidTable, match=f"row {top + 8}, column 'monthly_pay'"):
        read_labelled(path, PROGRAM)


def test_ambiguous_sheets_require_sheet_option(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", {"A": [HEADER, ROWS[0]], "B": [HEADER, *ROWS]})
    with pytest.raises(InvalidTable, match="--sheet"):
        read_labelled(path, PROGRAM)
    assert_matches_reference(read_labelled(path, PROGRAM, replace(DEFAULT_READ_OPTIONS, sheet="B")))


def test_parquet_keeps_its_types(tmp_path):
    frame = pl.DataFrame(EXPECTED_FEATURES, HEADER[:3], orient="row").with_columns(
        pl.col("monthly_pay").fill_null(float("nan")).cast(pl.Float32),
        pl.col("school").cast(pl.Categorical),
        town=pl.Series(["São José, Sul", "Zürich", None]),
        went_bad=pl.Series([1.0, 0.0, 0.0]),
        unused=pl.Series([[1], [2], []]),
    )
    frame.write_parquet(tmp_path / "a [1].parquet")
    assert_matches_reference(read_labelled(tmp_path / "a [1].parquet", PROGRAM))


def test_cell_errors_report_row_column_and_count(read_content):
    rows = [["Title"], [], ["Monthly Pay", *HEADER[1:]], ["1", "1", "2", "two\nlines", "1"], []]
    rows += [["-11", "maybe", "3", "", "1"]] + [["1e999", "1", "2", "", "1"]] * 20
    with pytest.raises(InvalidTable) as caught:
        read_content(format_csv(rows))
    for part in ("23 faults", "row 6, column 'Monthly Pay': '-11'", "row 6, column 'owner'"):
        assert part in str(caught.value)
    assert len(str(caught.value).splitlines()) < 13


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (format_csv([HEADER]), "no rows"),
        (REFERENCE_CSV.replace("owner", "ownr"), "no column 'owner'. Did you mean 'ownr'"),
        (REFERENCE_CSV + "12,1", "row 5.*fewer cells"),
        (REFERENCE_CSV + "1,234,1,2,x,1", "row 5.*beyond"),
        (REFERENCE_CSV + '1,1,2,"x,1\n1,1,2,y,0\n', "quotation"),
        (format_csv([[*HEADER, "owner"], [*ROWS[0], "0"]]), "columns 2 and 6"),
        (b"PAR1 and nothing", "damaged"),
        (b"PK\x03\x04 and nothing", "damaged"),
    ],
)
def test_invalid_file_error_states_the_cause(read_content, content, message):
    with pytest.raises(InvalidTable, match=message):
        read_content(content)


def test_corrupt_file_raises_only_table_errors(read_content, tmp_path):
    rng = random.Random(1)
    pl.read_csv(REFERENCE_CSV.encode()).write_parquet(tmp_path / "a.parquet")
    write_workbook(tmp_path / "a.xlsx", {"A": [HEADER, *ROWS]})
    rejected_count = 0
    for original in (
        REFERENCE_CSV.encode(),
        *((tmp_path / f"a.{suffix}").read_bytes() for suffix in ("parquet", "xlsx")),
    ):
        for _ in range(60):
            corrupted = bytearray(original)
            for _ in range(3):
                corrupted[rng.randrange(len(original))] = rng.choice(b'",;\n\r\0\xff\x1e1')
            try:
                read_content(bytes(corrupted))
            except InvalidTable, TooLarge:
                rejected_count += 1
    assert rejected_count > 60


@pytest.mark.parametrize("changes", [{6: 0xFF}, {9: 0x08, 46: 0xFF}], ids=["version", "name"])
def test_corrupt_zip_directory_is_rejected(read_content, tmp_path, changes):
    content = bytearray(write_workbook(tmp_path / "a.xlsx", {"A": [HEADER, *ROWS]}).read_bytes())
    directory = content.index(b"PK\x01\x02")
    for offset, value in changes.items():
        content[directory + offset] = value
    with pytest.raises(InvalidTable, match="damaged"):
        read_content(bytes(content))


def test_size_errors_state_the_limit(read_content, monkeypatch):
    monkeypatch.setattr(table_rows, "MAX_ROW_COUNT", 2)
    with pytest.raises(TooLarge, match="at most 2 rows"):
        read_content(REFERENCE_CSV)
    monkeypatch.setattr(sheet, "MAX_COLUMN_COUNT", 4)
    with pytest.raises(TooLarge, match="at most 4 columns"):
        read_content(REFERENCE_CSV)


def test_unlabelled_rows_are_dropped_and_counted(read_content):
    table = read_content(REFERENCE_CSV + "5,1,2,Bern,\n")
    assert_matches_reference(table)
    assert "Left out 1 row without an outcome." in table.notes


def test_check_table_may_have_probability_without_outcome(tmp_path):
    path = tmp_path / "check.csv"
    path.write_text("monthly_pay,owner,school,Probability\n1,1,2,25%\n")
    table = read_check_table(path, PROGRAM)
    assert (table.probability.to_list(), table.outcome) == ([0.25], None)


def test_credit_data_with_title_row_matches_reference():
    program = read_program(get_shared_path("data/credit.toml"))
    clean = read_labelled(get_shared_path("data/credit.csv"), program)
    exported = read_labelled(get_shared_path("data/credit-title-row.csv"), program)
    assert exported.features.equals(clean.features.head(2000))
    assert (exported.outcome == clean.outcome[:2000]).all()
