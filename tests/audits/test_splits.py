"""The order and names of groups, and the validation of splits and filters."""

from datetime import UTC, datetime

import numpy as np
import pytest

from finalsay.audits.core.labels import format_group_label, format_group_phrase, format_split_label
from finalsay.errors import InvalidInput
from finalsay.schemas.audits.groups import GroupKey
from tests.support.datasets import compute_audit, make_dataset, make_program


def list_group_sizes(log, by, **query):
    return [
        (name, group.n)
        for name, group in compute_audit("overrides", log, by=by, **query).groups.items()
    ]


def make_uniform_log(program, **columns):
    return make_dataset(program, model_level=0, final_level=0, **columns)


def test_weeks_start_on_monday_and_quarters_follow_the_calendar():
    days = [(2025, 12, 28), (2025, 12, 29), (2026, 1, 4), (2026, 4, 1)]
    log = make_uniform_log(
        None, decided_at=[datetime(*day, 23, tzinfo=UTC) for day in days] + [None]
    )
    weeks = [("2025-12-22", 1), ("2025-12-29", 2), ("2026-03-30", 1), ("(missing)", 1)]
    assert list_group_sizes(log, "week") == weeks
    assert list_group_sizes(log, "quarter")[:3] == [("2025-Q4", 2), ("2026-Q1", 1), ("2026-Q2", 1)]


def test_a_programs_own_group_named_quarter_keeps_its_meaning():
    log = make_uniform_log(make_program(groups=["quarter"]), groups={"quarter": ["old town"] * 10})
    assert list_group_sizes(log, "quarter") == [("old town", 10)]
    assert (
        format_group_phrase(log.program, "quarter", "old town") == "people with quarter “old town”"
    )


@pytest.mark.parametrize(
    "ordered",
    [
        ["<18", "18-25", "26-99", "100+"],
        ["Less than 25", "25 - 45", "Greater than 45"],
        ["under_9", "9_to_64", "over_64"],
        ["-2", "-1", "2", "10"],
        ["o1", "o2", "o10"],
        ["a", "B", "c"],
    ],
)
def test_bands_come_in_their_natural_order(ordered):
    log = make_uniform_log(make_program(groups=["band"]), groups={"band": ordered[::-1] * 10})
    assert [name for name, _ in list_group_sizes(log, "band")] == ordered


def test_groups_come_in_the_order_of_the_programs_values():
    school = {"type": "category", "values": {"none": "None", "ba": "Degree"}}
    program = make_program(groups=["school"], features={"school": school}, offices=["z", "a"])
    log = make_uniform_log(program, groups={"school": ["ba", "none"] * 10}, office=["a", "z"] * 10)
    assert list_group_sizes(log, "school") == [("none", 10), ("ba", 10)]
    assert list_group_sizes(log, "office") == [("z", 10), ("a", 10)]
    assert format_group_label(program, "school,office", GroupKey(("ba", "z"))) == "Degree, z"


@pytest.mark.parametrize("features", [{}, {"age": {"type": "number"}}])
def test_numeric_group_is_cut_into_quintiles_independent_of_filters(features):
    age = np.tile(np.arange(20, 70), 4)
    program = make_program(groups=["age"], features=features)
    log = make_uniform_log(program, groups={"age": age}, office=np.where(age < 35, "a", "b"))
    bands = ["under 30", "30 to 39", "40 to 49", "50 to 59", "60 and over"]
    assert list_group_sizes(log, "age") == [(band, 40) for band in bands]
    assert list_group_sizes(log, "age", office="a") == [("under 30", 40), ("30 to 39", 20)]


def test_numbers_that_are_a_categorys_codes_are_not_banded():
    program = make_program(groups=["area"], features={"area": {"type": "category"}})
    assert (
        len(
            list_group_sizes(
                make_uniform_log(program, groups={"area": np.arange(300) % 30}), "area"
            )
        )
        == 30
    )


def test_two_attributes_split_together_and_their_small_groups_are_withheld():
    program = make_program(groups=["sex", "age_band"])
    groups = {"sex": ["f"] * 50 + ["m"] * 24, "age_band": ["9-17"] * 30 + ["18+"] * 40 + ["1"] * 4}
    report = compute_audit("overrides", make_uniform_log(program, groups=groups), by="sex,age_band")
    assert [(name, group.n, group.suppressed) for name, group in report.groups.items()] == [
        ("f, 9-17", 30, False),
        ("f, 18+", 20, True),
        ("m, 1", 4, True),
        ("m, 18+", 20, False),
    ]
    assert format_split_label(program, "sex,age_band") == "sex and age band"


@pytest.mark.parametrize("by", ["sex,sex", "sex,office,arm", "sex,", "sex,ofice"])
def test_a_split_takes_one_or_two_known_names(by):
    with pytest.raises(InvalidInput) as raised:
        list_group_sizes(make_uniform_log(make_program(groups=["sex"]), groups={"sex": ["f"]}), by)
    assert raised.value.field == "by"


@pytest.mark.parametrize("name", ["office", "counselor", "arm", "model"])
def test_a_mistyped_filter_is_refused_with_a_suggestion(name):
    with pytest.raises(InvalidInput, match="Did you mean 'north'") as raised:
        compute_audit("overrides", make_uniform_log(None, **{name: ["north"]}), **{name: "nroth"})
    assert raised.value.field == name


def test_declared_office_without_decisions_gives_an_empty_report():
    log = make_uniform_log(make_program(offices=["north", "south"]), office=["north"])
    assert compute_audit("overrides", log, office="south").n == 0
