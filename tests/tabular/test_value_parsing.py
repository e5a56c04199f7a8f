"""Tests of the parsers for numbers, timestamps, categories, outcomes and factors."""

import random
from datetime import UTC, datetime, timedelta, timezone
from functools import partial

import polars as pl
import pytest

from finalsay.errors import InvalidInput, InvalidTable
from finalsay.tabular import categories
from finalsay.tabular.factors import parse_factors
from finalsay.tabular.numbers import parse_numbers
from finalsay.tabular.options import ReadOptions
from finalsay.tabular.table import open_table
from finalsay.tabular.timestamps import parse_timestamps

parse_any_number = partial(parse_numbers, minimum=-1e30, maximum=1e30)


@pytest.fixture
def parse_cells(tmp_path):
    def write_and_parse(parse, cells, separator=";", other_cell="a", **options):
        path = tmp_path / "values.csv"
        pl.DataFrame({"x": cells, "other": other_cell}).write_csv(path, separator=separator)
        with open_table(path, ["x"], ReadOptions(**options)) as table:
            values = parse(table.read_column("x"))
            table.finish_reading()
        return values.to_list()

    return write_and_parse


@pytest.mark.parametrize("thousands", ["", "other mark", " ", "\u202f", "'"])
@pytest.mark.parametrize("mark", ["point", "comma"])
def test_numbers_parse_correctly_or_are_rejected_as_ambiguous(parse_cells, mark, thousands):
    rng = random.Random(2)
    decimal, other = (".", ",") if mark == "point" else (",", ".")
    marks = str.maketrans({".": decimal, ",": other if thousands == "other mark" else thousands})
    for _ in range(12):
        digits = rng.choice([0, 1, 3, 3])
        size = rng.choice([1, 900, 90_000, 9e8])
        expected = [round(rng.uniform(-size, size), digits) for _ in range(3)]
        cells = [f"{value:,.{digits}f}".translate(marks) for value in expected]
        assert parse_cells(parse_any_number, cells, decimal=mark) == expected
        try:
            assert parse_cells(parse_any_number, cells) == expected
        except InvalidTable as error:
            assert "is ambiguous. Pass --decimal" in str(error)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["25%", "7.5 %", "0.1"], [0.25, 0.075, 0.1]),
        (["$1,200.50", "(3.25)", "4-", "−5", "1e3", "+.5"], [1200.5, -3.25, -4, -5, 1000, 0.5]),
        (["NA", "n/a", "NaN", None, "1"], [None, None, None, None, 1]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "12,34,567"], [1234, 1234567]),
    ],
)
def test_common_number_formats_parse(parse_cells, cells, expected):
    assert parse_cells(parse_any_number, cells) == expected


@pytest.mark.parametrize(
    "cells", [["1,234"], ["1.5", "1,5"], ["inf"], ["None"], ["1 2"], ["25%", "30"], ["1.2.3"]]
)
@pytest.mark.parametrize("separator", ",;")
def test_invalid_or_ambiguous_number_is_rejected(parse_cells, cells, separator):
    with pytest.raises(InvalidTable, match="column 'x'"):
        parse_cells(parse_any_number, cells, separator)


def test_decimal_mark_is_inferred_from_other_columns(parse_cells):
    assert parse_cells(parse_any_number, ["1,234"], other_cell="0,5") == [1.234]
    assert parse_cells(parse_any_number, ["1.234"], other_cell="0,5") == [1234]
    assert parse_cells(parse_any_number, ["1.234"], separator=",") == [1.234]


def test_scale_is_exact_and_skips_percentages(parse_cells):
    assert parse_cells(partial(parse_any_number, scale=0.1), ["3", "7", "25%"]) == [0.3, 0.7, 0.25]


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%dT%H:%M:%S",
        "%Y-%m-%d %H:%M:%S.%fZ",
        "%Y/%m/%d %H:%M:%S",
        "%d/%m/%Y %H:%M:%S",
        "%d.%m.%y, %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%d-%b-%y %H:%M:%S",
        "%d%b%Y %H:%M:%S",
        "%A, %B %d, %Y %I:%M:%S%p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%Y%m%d %H:%M:%S",
    ],
)
def test_common_timestamp_formats_round_trip(parse_cells, date_format):
    rng = random.Random(3)
    start = datetime(2019, 1, 1, tzinfo=UTC)
    expected = [start + timedelta(seconds=rng.randrange(2 * 10**8)) for _ in range(300)]
    order = "dmy" if "%m.%y" in date_format else None
    assert (
        parse_cells(
            parse_timestamps,
            [timestamp.strftime(date_format) for timestamp in expected],
            date_order=order,
        )
        == expected
    )


def test_utc_offset_overrides_timezone_option(parse_cells):
    cells = ["2026-03-01T23:30:00-08:00", "2026-03-01 12:00+0530", "2026-07-01 12:00", "46000.5"]
    assert parse_cells(parse_timestamps, cells, timezone="Europe/Vienna") == [
        datetime(2026, 3, 2, 7, 30, tzinfo=UTC),
        datetime(2026, 3, 1, 12, tzinfo=timezone(timedelta(hours=5.5))),
        datetime(2026, 7, 1, 10, tzinfo=UTC),
        datetime(2025, 12, 9, 11, tzinfo=UTC),
    ]


def test_ambiguous_date_requires_date_order_option(parse_cells):
    with pytest.raises(InvalidTable, match=r"column 'x'.*--date-order dmy or --date-order mdy"):
        parse_cells(parse_timestamps, ["03/04/2026"])
    assert parse_cells(parse_timestamps, ["03/04/2026"], date_order="mdy")[0].month == 3
    assert parse_cells(parse_timestamps, ["03/04/2026", "13/04/2026"])[0].month == 4
    assert parse_cells(parse_timestamps, ["04/04/2026", "NA"])[1] is None


@pytest.mark.parametrize(
    "cells",
    [["13/01/2026", "01/13/2026"], ["2026-02-30"], ["2026-01-01 25:00"], ["soon"], ["0026-01-01"]],
)
def test_invalid_date_is_rejected(parse_cells, cells):
    with pytest.raises(InvalidTable, match="column 'x'"):
        parse_cells(parse_timestamps, cells)


def test_unknown_timezone_and_nonexistent_local_time_are_rejected(parse_cells):
    with pytest.raises(InvalidInput, match="Did you mean 'Europe/Vienna'"):
        parse_cells(parse_timestamps, ["2026-01-01"], timezone="Europe/Viena")
    with pytest.raises(InvalidTable, match="clocks went forward"):
        parse_cells(parse_timestamps, ["2026-03-29 02:30"], timezone="Europe/Vienna")


def test_ids_keep_their_zeros_and_case(parse_cells):
    cells = ["007", "7.0", "a", "A", "None", "NA", "1.10"]
    assert parse_cells(categories.parse_ids, cells) == ["007", "7", "a", "A", "None", None, "1.10"]


def test_free_category_takes_most_frequent_spelling(parse_cells):
    assert (
        parse_cells(categories.parse_free_categories, ["white ", "White", "White"]) == ["White"] * 3
    )


def test_normalized_spelling_must_be_unambiguous(parse_cells):
    parse_listed = partial(
        categories.parse_choices,
        value_by_spelling=categories.build_identity_map(["a", "A", "01", "NA", "Big"]),
    )
    assert parse_cells(parse_listed, ["a", "A", "1.0", "NA", "BIG", "n/a"]) == [
        "a",
        "A",
        "01",
        "NA",
        "Big",
        None,
    ]
    with pytest.raises(InvalidTable, match="not one of"):
        parse_cells(
            partial(
                categories.parse_choices,
                value_by_spelling=categories.build_identity_map(["ab", "AB"]),
            ),
            ["Ab"],
        )


@pytest.mark.parametrize(
    ("positive", "cells"),
    [(None, ["TRUE", "no"]), ("1", ["yes", "0.0"]), ("0", ["0", "1"]), ("F", ["f", "P"])],
)
def test_the_adverse_outcome_is_true(parse_cells, positive, cells):
    assert parse_cells(
        partial(categories.parse_outcomes, adverse_values=[positive] if positive else []),
        [*cells, "NA"],
    ) == [True, False, None]


@pytest.mark.parametrize(
    ("positive", "cells"),
    [(None, ["2"]), (None, ["F"]), ("F", ["F", "P", "P", "pending"]), ("F", ["1"])],
)
def test_unrecognized_outcome_is_rejected(parse_cells, positive, cells):
    with pytest.raises(InvalidTable, match="column 'x'"):
        parse_cells(
            partial(categories.parse_outcomes, adverse_values=[positive] if positive else []), cells
        )


def test_factors_take_the_programs_spelling(parse_cells):
    parse = partial(parse_factors, feature_names=["PAY_0", "age"])
    assert parse_cells(parse, ["pay 0 | Age||age|", "NA", "x"]) == [["PAY_0", "age"], None, ["x"]]
