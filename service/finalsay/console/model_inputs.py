"""Tell counselors which features of a case the model did not use."""

from collections.abc import Sequence
from typing import NamedTuple

from finalsay.cases.model_inputs import find_unused_features
from finalsay.i18n import gettext as _
from finalsay.i18n import ngettext
from finalsay.program import Program
from finalsay.program.formatting import format_feature_label
from finalsay.registry.state import ProgramState
from finalsay.schemas.input_warnings import InputWarning


class InputNotes(NamedTuple):
    """What the console shows about a model's use of a case's features."""

    unused: set[str]
    """The features that did not affect the advice."""
    warnings: list[str]
    """Plain-language sentences for counselors."""


def build_input_notes(
    state: ProgramState, program: Program, model: str | None, warnings: Sequence[InputWarning]
) -> InputNotes:
    """Find the unused features of an assessment and word its `warnings` for counselors.

    Args:
        program: The program version that the case was scored under.
        model: The model version that gave the advice, or None if there was no advice.
    """
    blank_labels, messages = [], []
    for warning in warnings:
        label = format_feature_label(warning.feature, program)
        is_left_out = warning.handling == "left_out"
        if warning.code == "unseen_value":
            message = _("The model has not met this answer for {label}.").format(label=label)
            messages.append(
                " ".join([message, _("It left this detail out.")]) if is_left_out else message
            )
        elif is_left_out:
            blank_labels.append(label)
        else:
            message = _("{label} is not known. The model used a standard value in its place.")
            messages.append(message.format(label=label))
    if blank_labels:
        messages.insert(0, _describe_blanks(blank_labels))
    return InputNotes(find_unused_features(state, program, model, warnings), messages)


def _describe_blanks(labels: list[str]) -> str:
    """Return one message for all blank inputs that were left out of the score."""
    return ngettext(
        "Not known: {labels}. The model left it out. It does not raise or lower the risk.",
        "Not known: {labels}. The model left them out. They do not raise or lower the risk.",
        len(labels),
    ).format(labels="; ".join(labels), count=len(labels))
