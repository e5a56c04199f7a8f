"""The warnings and the error for inputs that a model cannot use as given."""

from collections.abc import Callable

from finalsay.errors import InvalidInput
from finalsay.program import FeatureValue
from finalsay.program.section import normalize_code
from finalsay.schemas.input_warnings import InputWarning, format_feature_name
from finalsay.scoring.layout import ModelInput
from finalsay.text import format_list


class TooManyBlankInputs(InvalidInput):
    """Too many of the model's inputs are blank to score the case.

    `shortfall` is the number of further inputs that must be filled in.
    """

    def __init__(self, message: str, field: str | None = None, *, shortfall: int = 0) -> None:
        super().__init__(message, field)
        self.shortfall = shortfall


def require_enough_inputs(
    blank_inputs: list[ModelInput], required_count: int, get_label: Callable[[str], str]
) -> None:
    """Raise `InvalidInput` if over half of the inputs that were never blank in training are blank.

    Args:
        required_count: The number of inputs that were never blank in training.
    """
    if 2 * len(blank_inputs) > required_count:
        features = (model_input.feature for model_input in blank_inputs)
        names = format_list((format_feature_name(name, get_label(name)) for name in features), 10)
        shortfall = len(blank_inputs) - required_count // 2
        raise TooManyBlankInputs(
            f"Too many details are blank to give a score: {len(blank_inputs)} of the "
            f"{required_count} that the model has always been given. Fill in at least "
            f"{shortfall} of these: {names}.",
            "features",
            shortfall=shortfall,
        )


def build_blank_warning(model_input: ModelInput) -> InputWarning:
    """Return the warning for a blank that the model did not learn from its training data."""
    return InputWarning(
        code="rare_blank" if model_input.rarely_missing else "unseen_blank",
        feature=model_input.feature,
        handling="left_out" if model_input.averages_blanks else "owner_rule",
    )


def build_unseen_warning(model_input: ModelInput, value: FeatureValue) -> InputWarning:
    """Return the warning for a category or special code that the model never saw."""
    return InputWarning(
        code="unseen_value",
        feature=model_input.feature,
        value=str(normalize_code(value)),
        handling="owner_rule" if "unseen" in model_input.handles else "left_out",
    )
