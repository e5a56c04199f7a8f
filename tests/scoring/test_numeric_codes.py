"""A category's codes are fed as plain numbers only when the owner's probabilities confirm it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from finalsay.errors import InvalidModel
from finalsay.scoring.upload.column_map import ColumnMap
from finalsay.scoring.upload.import_model import CheckRows, import_model
from tests.support.models import make_loans_program, serialize_booster, to_dmatrix, train_booster

PROGRAM = make_loans_program(features={"grade": {"type": "category", "values": [5, 1, 2]}})
GRADES = np.tile([1, 2, 5], 100)
OUTCOME = np.random.default_rng(0).random(300) < GRADES / 6
CASES = pl.DataFrame({"grade": GRADES.astype(str)})


def build_upload(numbers):
    frame = pd.DataFrame({"grade": numbers})
    model = train_booster(frame, OUTCOME)
    return serialize_booster(model), model.predict(to_dmatrix(frame))


def test_matching_probabilities_make_a_map_unnecessary():
    file, expected = build_upload(GRADES)
    candidate = import_model(PROGRAM, file, check=CheckRows(CASES, expected))
    (grade,) = candidate.layout.inputs
    assert dict(zip(grade.categories, grade.codes, strict=True)) == {"1": 1, "2": 2, "5": 5}
    assert not any("plain numbers" in warning for warning in candidate.card.warnings)


def test_another_coding_is_refused_until_a_map_gives_it():
    file, expected = build_upload(np.tile([0, 1, 2], 100))
    with pytest.raises(InvalidModel, match="grade were tried as plain numbers"):
        import_model(PROGRAM, file, check=CheckRows(CASES, expected))
    mapping = ColumnMap(features={"grade": {"categories": [1, 2, 5]}})
    assert import_model(PROGRAM, file, mapping=mapping, check=CheckRows(CASES, expected))


@pytest.mark.parametrize("compared", [[], [2]], ids=["no code", "one code"])
def test_too_few_codes_confirm_nothing(compared):
    file, expected = build_upload(GRADES)
    partial = np.where(np.isin(GRADES, compared), expected, np.nan)
    for check in (None, CheckRows(CASES), CheckRows(CASES, partial)):
        with pytest.raises(InvalidModel, match="Or confirm that with --check"):
            import_model(PROGRAM, file, check=check)


def test_a_code_that_was_not_compared_is_named_on_the_card():
    file, expected = build_upload(GRADES)
    card = import_model(
        PROGRAM, file, check=CheckRows(CASES, np.where(GRADES == 5, np.nan, expected))
    ).card
    assert any("no row with 5." in warning for warning in card.warnings)
