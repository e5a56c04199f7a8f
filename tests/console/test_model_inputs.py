"""The console rewords each kind of input warning for counselors."""

from types import SimpleNamespace

import pytest

from finalsay.console.model_inputs import build_input_notes
from finalsay.scoring.input_checks import build_blank_warning, build_unseen_warning
from finalsay.scoring.layout import ModelInput
from tests.support.toy import make_toy_program


@pytest.mark.parametrize("feature", ["risk", "region"], ids=["with a label", "without"])
@pytest.mark.parametrize("is_left_out", [True, False])
def test_every_warning_is_reworded_and_marks_an_input_that_was_left_out(feature, is_left_out):
    program, state = make_toy_program(), SimpleNamespace(models={})
    label, handles = program.get_feature_label(feature), [] if is_left_out else ["blank", "unseen"]
    model_input = ModelInput(feature=feature, type="category", seen_missing=False, handles=handles)
    for warning in (build_blank_warning(model_input), build_unseen_warning(model_input, "9")):
        notes = build_input_notes(state, program, "v1", [warning])
        assert notes.unused == ({feature} if is_left_out else set())
        [message] = notes.warnings
        assert message != warning.format_message(label) and label in message
