"""Parsing of audit parameters, and the errors that name them."""

import pickle

import numpy as np
import pytest

from finalsay.audits.catalog import AUDITS
from finalsay.audits.core.queries import parse_name_list
from finalsay.errors import InvalidInput
from finalsay.schemas.parameters import InvalidParameter, Parameter, format_error
from tests.support.datasets import compute_audit, make_dataset, make_program

DEBT = "debt, in euros"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("age, sex", ["age", "sex"]),
        (f"age,{DEBT},debt", ["age", DEBT, "debt"]),
        (f" {DEBT} ", [DEBT]),
        ("debt, in dollars", ["debt", "in dollars"]),
        ("age,,", ["age", "", ""]),
    ],
)
def test_name_list_takes_the_longest_valid_name(text, expected):
    assert parse_name_list(text, {"age", "sex", "debt", DEBT}) == expected


def test_feature_name_with_a_comma_is_accepted_in_features_and_causes():
    rng = np.random.default_rng(0)
    features = {name: rng.normal(size=200) for name in ("age", DEBT, "rent")}
    program = make_program(features={name: {"type": "number"} for name in features})
    levels = features[DEBT] + rng.normal(size=200) > 0
    dataset = make_dataset(program, features=features, model_level=levels, final_level=levels)
    assert compute_audit("drivers", dataset, features=f"{DEBT},age").features == [DEBT, "age"]
    overlap = compute_audit("confidence-by-overlap", dataset, causes=f"age,{DEBT}")
    assert overlap.overall.causes == ["age", DEBT]


@pytest.mark.parametrize(
    ("name", "parameters", "expected"),
    [
        ("timing", {"min_seconds": "soon"}, "<min_seconds> must be a valid number."),
        ("timing", {"min_seconds": "-1"}, "<min_seconds> must be greater than or equal to 0."),
        ("timing", {"as_of": "1.5"}, "<as_of> must be a valid integer."),
        ("timing", {"as_of": 2**63}, "<as_of> must be less than 9223372036854775808."),
        ("timing", {"by": ""}, "<by> must not be empty."),
        ("timing", {"until": "9999-01-01"}, "<until> must have a year from 2 to 9998."),
        ("timing", {"k": "1"}, "<k>: the timing audit has no such parameter."),
        ("confidence-by-overlap", {"k": 2, "l": 3}, "<l> must be below <k>."),
    ],
)
def test_error_names_each_parameter_by_its_label(name, parameters, expected):
    with pytest.raises(InvalidInput) as raised:
        AUDITS[name].parse_query(parameters)
    assert format_error(raised.value, {key: f"<{key}>" for key in parameters}) == expected


def test_words_that_equal_a_parameter_name_are_not_replaced():
    labels = {"model": "--model", "by": "--by"}
    plain_error = InvalidInput("The model was made by hand.")
    assert format_error(plain_error, labels) == "The model was made by hand."
    error = InvalidParameter(t"It needs {Parameter('by')}: split by sex.", "by")
    assert error.message == "It needs by: split by sex."
    assert format_error(error, labels) == "It needs --by: split by sex."


def test_error_keeps_its_parameters_when_sent_between_processes():
    error = pickle.loads(pickle.dumps(InvalidParameter(t"{Parameter('q')} is {1000:,}.", "q")))
    assert (error.field, format_error(error, {"q": "Q"})) == ("q", "Q is 1,000.")
