"""Tables by language in a program file."""

import pickle

import pytest
from pydantic import ValidationError

from finalsay.program import Program, parse_program
from finalsay.program.rendering import render_program_file
from tests.support.toy import make_toy_program


def test_tables_survive_storage_rendering_and_pickling():
    label = {"pt": "Idade", "en": "Age"}
    program = make_toy_program(features={"age": {"type": "number", "label": label}}, groups=[])
    assert program.get_feature_label("age") == "Age"
    for copy in (
        Program.model_validate(program.to_stored_dict()),
        parse_program(render_program_file(program)),
        pickle.loads(pickle.dumps(program)),
    ):
        assert copy.to_stored_dict()["features"]["age"]["label"] == label


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"language": "../pt"}, "is not a language"),
        ({"title": {"zz": "x"}}, "'zz' is not a language"),
        ({"title": {}}, "needs an entry"),
        ({"title": {"pt": ""}}, "at least 1 character"),
        ({"level_labels": {"lwo": "x"}}, "'lwo' is not a level"),
        ({"group_labels": {"age": "x"}}, "'age' is not a group"),
    ],
)
def test_invalid_language_keys_are_refused(changes, message):
    with pytest.raises(ValidationError, match=message):
        make_toy_program(**changes)
