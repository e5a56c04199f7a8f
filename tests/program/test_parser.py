"""Tests of program file parsing and feature validation."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from finalsay.errors import InvalidInput, InvalidProgram
from finalsay.program import Program, parse_program, read_program
from tests.support.prerequisites import get_shared_path
from tests.support.toy import make_features, make_toy_program

PROGRAM_TOML = """
name = "credit"
levels = ["low", "medium", "high"]
thresholds = [0.15, 0.30]
grants = ["low"]
[outcome]
observed = "granted"
[features]
AGE = { type = "number", min = 18 }
EDUCATION = { type = "category", values = [1, 2] }
[import]
counselor = "worker"
final_probability = { column = "score", scale = 0.1 }
"""


@pytest.mark.parametrize("name", ["admission", "bail", "credit", "parole", "pilot", "rearrest"])
def test_real_programs_round_trip_through_stored_form(name):
    program = read_program(get_shared_path(f"data/{name}.toml"))
    assert Program.model_validate(program.to_stored_dict()) == program


def test_probability_at_threshold_gets_higher_level():
    program = parse_program(PROGRAM_TOML)
    assert [program.classify_probability(probability) for probability in (0.1499, 0.15, 0.3)] == [
        "low",
        "medium",
        "high",
    ]
    assert (program.grant_threshold, program.policy.overrides) == (0.15, "denials_only")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("thresholds", "treshold", "Did you mean 'thresholds'"),
        ("min =", "mn =", "features.AGE: unknown key 'mn'. Did you mean 'min'"),
        ("counselor =", "counsellor =", "Did you mean 'counselor'"),
        ('grants = ["low"]', 'grants = ["medium"]', "a run at one end"),
        ('grants = ["low"]', 'grants = ["low", "medium", "high"]', "leave a denial"),
        ('grants = ["low"]', 'grants = ["Low"]', "Did you mean 'low'"),
        ("0.15, 0.30", "0.30, 0.15", "must rise"),
        ("0.15, 0.30", "0.15", "3 levels need 2 thresholds"),
        ('observed = "granted"', "", "outcome.observed: Field required"),
        ("[1, 2]", '[1, "1"]', "more than once"),
        ('"credit"', '"my loans"', "name must be a letter or digit"),
        ("AGE =", '"^A.*$" =', "read as a pattern"),
        ("[outcome]", "[outcome", "line 6"),
    ],
)
def test_error_message_identifies_the_invalid_key(old, new, message):
    with pytest.raises(InvalidProgram, match=message):
        parse_program(PROGRAM_TOML.replace(old, new))


@given(
    st.integers(0, len(PROGRAM_TOML)),
    st.integers(0, 12),
    st.text('"[]{}=,.\n#-0 atrue\0', max_size=6),
)
def test_any_edit_parses_or_raises_invalid_program(start, length, text):
    try:
        program = parse_program(PROGRAM_TOML[:start] + text + PROGRAM_TOML[start + length :])
    except InvalidProgram as error:
        assert str(error)
    else:
        assert Program.model_validate(program.to_stored_dict()) == program


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=3,
)


@given(st.sampled_from(["risk", "region", "employed", "x0"]), JSON_VALUES)
def test_feature_validation_is_idempotent_or_names_the_field(name, value):
    validate = make_toy_program().check_features
    try:
        normalized = validate(make_features() | {name: value})
    except InvalidInput as error:
        assert error.field == f"features.{name}"
    else:
        assert validate(normalized) == normalized
