"""The validation and matching of [[rules]] and [automation]."""

import pytest

from finalsay.errors import InvalidProgram
from finalsay.program import Program, parse_program
from finalsay.program.rendering import render_program_file

BASE = """
name = "loans"
levels = ["low", "high"]
grants = ["low"]
outcome.observed = "granted"
features.age = { type = "number", special = [-1] }
features.flag = { type = "boolean" }
features.kind = { type = "category", values = [1, "car"] }
"""


def parse_rule(when, action="refer"):
    return parse_program(f'{BASE}[[rules]]\nname = "first"\nwhen = {when}\naction = "{action}"')


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ("{ agee = { lt = 1 } }", "'agee' is not a feature"),
        ("{ age = { lt = '21' } }", "age is a number"),
        ("{ age = { lt = true } }", "age is a number"),
        ("{ age = { lt = nan } }", "age is a number"),
        ("{ flag = { eq = 1 } }", "flag is a boolean"),
        ("{ kind = { gt = 1 } }", "takes eq or in"),
        ("{ kind = { in = ['boat'] } }", "'boat', but must be one of"),
        ("{ age = {} }", "no comparison"),
        ("{ age = { below = 1 } }", "unknown key 'below'"),
    ],
)
def test_an_invalid_rule_is_refused_with_its_name_and_cause(when, cause):
    with pytest.raises(InvalidProgram, match=rf"first.*{cause}"):
        parse_rule(when)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"age": 20, "kind": "1"}, (1, 0)),
        ({"age": 21, "kind": "1"}, (0, 0)),
        ({"age": None, "kind": "1"}, (0, 1)),
        ({"age": -1, "kind": "1"}, (0, 1)),
        ({"age": None, "kind": "car"}, (0, 0)),
    ],
)
def test_a_blank_or_special_code_never_matches_a_limit(values, expected):
    program = parse_rule("{ age = { lt = 21 }, kind = { in = [1] } }")
    assert parse_program(render_program_file(program)).rules == program.rules
    assert (
        tuple(map(len, Program.model_validate(program.to_stored_dict()).match_rules(values)))
        == expected
    )


def test_a_denial_needs_its_wording():
    with pytest.raises(InvalidProgram, match=r"first.*needs a reason"):
        parse_rule("{ age = { lt = 21 } }", "deny")
    with pytest.raises(InvalidProgram, match=r"wording\.appeal"):
        parse_program(f'{BASE}automation.levels = ["high"]')
