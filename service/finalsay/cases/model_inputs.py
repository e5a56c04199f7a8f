"""Find the features of a case that did not affect its advice."""

from collections.abc import Sequence

from finalsay.program import Program
from finalsay.registry.state import ProgramState
from finalsay.schemas.input_warnings import InputWarning


def find_unused_features(
    state: ProgramState, program: Program, model: str | None, warnings: Sequence[InputWarning]
) -> set[str]:
    """Return the features that are not inputs of `model`, or that it left out of this score.

    Args:
        program: The program version that the case was scored under.
        model: The model version that gave the advice, or None if there was no advice.
    """
    record = state.models.get(model or "") if program.model.source == "hosted" else None
    inputs = {entry["feature"] for entry in record.layout["inputs"]} if record else program.inputs
    unused = {name for name in program.features if name not in inputs} if model else set()
    return unused | {warning.feature for warning in warnings if warning.handling == "left_out"}
