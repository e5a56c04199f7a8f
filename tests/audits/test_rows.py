"""Category encoding and row subsets."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from finalsay.audits.core.rows import Rows, encode_categories, regroup_under_shared_parent
from finalsay.audits.core.splits import split_rows
from finalsay.stats import threads
from tests.support.datasets import compute_audit, make_dataset, make_program, simulate_columns


@pytest.mark.parametrize("common", [["m"], ["m", "x"], [None], ["m", None]])
@pytest.mark.parametrize("rare", [[], ["é", "a", "Z"], [None]])
@pytest.mark.parametrize("repeat_count", [9, 50_000])
def test_encoding_includes_rare_categories(common, rare, repeat_count):
    texts = common * repeat_count
    texts[1 : 1 + len(rare)] = rare
    codes, names = encode_categories(pl.Series(texts, dtype=pl.String))
    assert names[:-1] == sorted(set(texts) - {None})
    assert [[*names[:-1], None][code] for code in codes] == texts


def test_groups_keep_their_rows_in_dataset_order():
    program = make_program(features={"age": {"type": "number"}})
    numbers = np.arange(300)
    offices = [None if number % 7 == 0 else str(number % 3) for number in numbers]
    log = make_dataset(
        program, office=offices, seconds=numbers, dissent=numbers == 299, features={"age": numbers}
    )
    log = replace(log, rows=pl.concat([log.rows[:50], log.rows[50:]], rechunk=False))
    groups = split_rows(Rows(log).filter(numbers > 9), "office")
    assert list(groups) == ["0", "1", "2", "(missing)"]
    regrouped = regroup_under_shared_parent(list(groups.values()))
    for office, *row_sets in zip(["0", "1", "2", None], groups.values(), regrouped, strict=True):
        expected = [number for number in range(10, 300) if offices[number] == office]
        for rows in row_sets:
            assert rows.index.tolist() == rows["seconds"].tolist() == expected
            assert rows.get_series("seconds").to_list() == expected
            assert rows.load_features(["age"])["age"].to_list() == expected
            assert rows["dissent"].tolist() == [number == 299 for number in expected]
            assert rows["line"].tolist() == [0.5] * len(expected)


@pytest.mark.parametrize("name", ["performance", "what-if", "counselors"])
def test_a_second_thread_changes_no_figure(name, monkeypatch):
    program = make_program("granted")
    log = make_dataset(program, **simulate_columns(program, cases=900, lottery=0.1))
    expected = compute_audit(name, log)
    monkeypatch.setattr(threads, "MIN_THREADED_ROW_COUNT", 0)
    assert compute_audit(name, replace(log, memo={})) == expected
