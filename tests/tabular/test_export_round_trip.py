"""Tests of reading exported files back in."""

import polars as pl
import pytest

from finalsay.errors import InvalidTable
from finalsay.tabular.decision_logs import read_outcomes
from finalsay.tabular.formula_escaping import encode_safe_csv
from finalsay.tabular.labelled import read_labelled
from tests.support.toy import make_toy_program


def test_formula_escaping_round_trips(tmp_path):
    bands = ["+65", "@home", "'=kept", "'s-Hertogenbosch", "-3", "plain"]
    table = pl.DataFrame({"band": bands, "outcome": [True, False] * 3})
    (tmp_path / "export.csv").write_bytes(encode_safe_csv(table))
    program = make_toy_program(features={"band": {"type": "category"}}, groups=[])
    assert read_labelled(tmp_path / "export.csv", program).features["band"].to_list() == bands


def test_outcome_column_with_ambiguous_polarity_is_rejected(tmp_path):
    program = make_toy_program(outcome={"observed": "always", "column": "passed", "positive": "0"})
    (tmp_path / "late.csv").write_text("case_id,outcome\nA,1\n")
    with pytest.raises(InvalidTable, match="is 1 or 0 adverse"):
        read_outcomes(tmp_path / "late.csv", program)
