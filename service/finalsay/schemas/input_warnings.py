"""Warnings about inputs that a hosted model could not use as given, and their English form."""

from typing import Literal

from pydantic import BaseModel, Field

WarningCode = Literal["unseen_blank", "rare_blank", "unseen_value"]
Handling = Literal["left_out", "owner_rule", "as_missing"]

_LEFT_OUT = "the score leaves it out: it neither raises nor lowers the risk"


class InputWarning(BaseModel):
    """One input that the model could not use as given."""

    code: WarningCode = Field(
        description="The input is blank and was never blank in training, or too rarely to learn "
        "from; or it has a value that the model never saw."
    )
    feature: str
    value: str | None = Field(None, description="For `unseen_value`: the value, as text.")
    handling: Handling = Field(
        description="The input was left out of the score, or replaced by the rule of the model's "
        "owner. Release 0.1.0 scored an unseen value as missing."
    )

    def format_message(self, label: str) -> str:
        """Return the sentence for a reply's `warnings`. `label` is the feature's display label."""
        name = format_feature_name(self.feature, label)
        match self.code, self.handling:
            case "unseen_value", "as_missing":
                return (
                    f"The model never saw {self.feature} = '{self.value}', and scored it as "
                    "missing."
                )
            case "unseen_value", "left_out":
                return f"The model does not know '{self.value}' as {name}, so {_LEFT_OUT}."
            case "unseen_value", _:
                return (
                    f"The model does not know '{self.value}' as {name}, so it used its owner's "
                    "stand-in for an unknown value."
                )
            case _, "left_out":
                frequency = "seldom" if self.code == "rare_blank" else "never"
                return f"{name} is blank. The model has {frequency} seen it blank, so {_LEFT_OUT}."
            case _:
                return f"{name} is blank, so the model used its owner's stand-in for a blank."


def format_feature_name(feature: str, label: str) -> str:
    """Return `label` for the counselor, followed by `feature` for the caller if they differ."""
    return label if label == feature else f"{label} ({feature})"
