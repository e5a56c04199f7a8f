"""A scorecard must give the points, and the odds, that its table says."""

import math
from io import BytesIO

import polars as pl
import pytest

from finalsay.errors import InvalidModel, InvalidTable
from finalsay.scoring.loading import load_scorer
from finalsay.scoring.upload.column_map import ColumnMap
from finalsay.scoring.upload.import_model import CheckRows, import_model
from tests.support.models import make_loans_program, serialize_candidate

pytestmark = pytest.mark.usefixtures("read_in_process")

PROGRAM = make_loans_program(
    features={
        "age": {"type": "number", "min": 18},
        "debt": {"type": "number", "min": 0, "special": [-9]},
        "owner": {"type": "boolean"},
        "region": {"type": "category"},
    }
)
SCALE = ColumnMap(scorecard={"points": 600, "odds": 4, "points_to_double": 20})
TABLE = """feature,bin,points,count
base,,500,
age,18-24,10,20
age,"[25, 40.5)",30,50
age,>= 40.5,50,30
debt,0,40,40
debt,"(0, inf)",10,40
debt,-9 | missing,0,20
owner,yes,20,50
owner,no,0,50
region,north|Hermitage,0,50
region,south,10,50
region,other,30,0
"""
CASE = {"age": 30, "debt": 0, "owner": True, "region": "south"}
LOG_ODDS_PER_POINT = -math.log(2) / 20


def host_table(table=TABLE, mapping=SCALE, check=None):
    file = table.encode() if isinstance(table, str) else table
    candidate = import_model(PROGRAM, file, mapping=mapping, check=check)
    assert "Hermitage" not in repr(serialize_candidate(candidate))
    return load_scorer(*serialize_candidate(candidate))


def test_every_bin_gives_its_points():
    scorer = host_table()
    for changes, total in [
        ({}, 600),
        ({"age": 24}, 580),
        ({"age": 24.9}, 580),
        ({"age": 25}, 600),
        ({"age": math.nextafter(40.5, 0)}, 600),
        ({"age": 40.5}, 620),
        ({"debt": 1e-9}, 570),
        ({"debt": -9}, 560),
        ({"debt": None}, 560),
        ({"owner": False}, 580),
        ({"region": "Hermitage"}, 590),
        ({"region": "moon"}, 620),
    ]:
        expected = 1 / (1 + 4 * 2 ** ((total - 600) / 20))
        assert scorer.score(CASE | changes).probability == pytest.approx(expected, abs=1e-11)
    assert scorer.score(CASE).probability == 0.2


def test_factors_are_points_against_the_average():
    points = host_table().score(CASE).contributions / LOG_ODDS_PER_POINT
    assert points == pytest.approx([30 - 32, 40 - 20, 20 - 10, 10 - 5], abs=1e-5)


def test_check_rows_give_the_average_of_a_table_without_counts():
    table = pl.read_csv(TABLE.encode()).drop("count")
    with pytest.raises(InvalidModel, match=r"average points of 'age'.*`count`.*--check"):
        host_table(table.write_csv())
    other_case = {"age": 60, "debt": None, "owner": False, "region": "moon"}
    table.write_excel(workbook := BytesIO())
    scorer = host_table(workbook.getvalue(), check=CheckRows(pl.DataFrame([CASE, other_case] * 10)))
    points = scorer.score(CASE).contributions / LOG_ODDS_PER_POINT
    assert points == pytest.approx([-10, 20, 10, -10], abs=1e-5)


def test_a_value_without_a_bin_gets_the_average_and_is_named():
    scorer = host_table(TABLE.replace("region,other,30,0\n", ""))
    score = scorer.score(CASE | {"age": None, "region": "moon"})
    assert [(warning.feature, warning.handling) for warning in score.warnings] == [
        ("age", "left_out"),
        ("region", "left_out"),
    ]
    assert score.probability == pytest.approx(1 / (1 + 4 * 2 ** ((2 - 5) / 20)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("18-24", "18-25", "overlap"),
        ("18-24", "18-23", "no bin between"),
        ("18-24", "20-24", "lowest values of 'age'"),
        (">= 40.5", "40.5 to 99", "highest values of 'age'"),
        ("18-24", "young", "not a range"),
        ("18-24", "1 8-24", "not a range"),
        ("-9 | missing", "missing", "the code -9"),
        ("region,south", "region,north", "two bins of 'region'"),
        ("owner,yes", "owner,maybe", "not a value of 'owner'"),
        ("age,18", "agee,18", "not a feature.*age"),
        (",40,40", ",forty,40", "points"),
        (",40,40", ",,40", "is empty"),
        ("points", "pts", "no column 'points'"),
    ],
)
def test_an_ambiguous_table_is_refused(old, new, message):
    with pytest.raises((InvalidModel, InvalidTable), match=message):
        host_table(TABLE.replace(old, new))


def test_the_scale_is_required():
    with pytest.raises(InvalidModel, match=r"needs its scale.*\[scorecard\]"):
        host_table(mapping=None)
