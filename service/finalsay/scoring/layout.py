"""The stored description of how a program's features become one model's columns."""

from hashlib import blake2b
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from finalsay.program import Program
from finalsay.program.section import Code, Section
from finalsay.scoring.calibration import Calibration, Precision


class Scale(Section):
    """The column holds (value - mean) / sd."""

    mean: float = 0.0
    sd: float = Field(1.0, gt=0)
    float32: bool = False
    """True if the owner's code did this arithmetic in single precision."""


class Conversion(Section):
    """How the owner's code derives one column from a feature. None is a missing value."""

    scale: Scale | None = None
    missing_values: list[float] = Field([], max_length=2)
    """Numbers that the trees take as missing, such as zero in a sparse matrix."""
    values: dict[Code, float | None] | None = None
    """The column's value by category. Without it, the column holds the feature's number."""
    otherwise: float | None = None
    """The column's value for whatever `values` does not list."""
    if_blank: float | None = None
    if_unseen: float | None = None


class ModelInput(BaseModel):
    """A feature as the model knows it."""

    model_config = ConfigDict(frozen=True)

    feature: str
    type: Literal["number", "boolean", "category"]
    categories: list[str] = []
    """The categories that the model has seen, in its own order."""
    codes: list[float] | None = None
    """The number that stands for each category, where that is not its position."""
    missing_as_zeros: bool = True
    """Whether a missing value leaves one-hot columns at zero, rather than missing."""
    seen_missing: bool | None = None
    """Whether it was ever blank in training or check data.

    If None, it is inferred from the model.
    """
    rarely_missing: bool = False
    """True if `seen_missing` is False only because training had too few blanks to learn from."""
    handles: list[Literal["blank", "unseen"]] = []
    """The situations that the owner's code has its own rule for, such as an imputer for blanks."""
    missing_code: float | None = None
    """A value that means the same as a blank."""
    special: list[float] = []
    """Codes that are not quantities. A code without an indicator column counts as unseen."""
    salt: str | None = None
    """Set if some of `categories` are stored as digests instead of by name."""

    @property
    def averages_blanks(self) -> bool:
        """Whether a blank is averaged out of the score, because the model has no rule for one."""
        return self.seen_missing is False and "blank" not in self.handles

    def hash_category(self, category: str) -> str:
        """Return the salted digest under which a rare `category` is stored."""
        text = f"{self.salt}{category}".encode(errors="surrogatepass")
        return "#" + blake2b(text, digest_size=12).hexdigest()


class ModelColumn(BaseModel):
    """One column of the model's input matrix."""

    model_config = ConfigDict(frozen=True)

    name: str
    feature: str
    one_hot: str | None = None
    """The category for which this column is 1."""
    marks_missing: bool = False
    """True for the one-hot column that is 1 when the feature is missing."""
    special: float | None = None
    """The special code for which this column is 1."""
    conversion: Conversion | None = None


class Layout(BaseModel):
    """A model's family, its inputs, its columns in order, and its calibration."""

    model_config = ConfigDict(frozen=True)

    family: str = "xgboost"
    """The tag of the `ModelFamily` that loads the artifact. Releases before 0.3.0 stored none."""
    precision: Precision = "float32"
    """The dtype of the encoded columns."""
    inputs: list[ModelInput]
    columns: list[ModelColumn]
    calibration: Calibration | None = None

    @property
    def features(self) -> list[str]:
        return [model_input.feature for model_input in self.inputs]

    def find_incompatibility(self, program: Program) -> str | None:
        """Return why the model cannot score the cases of `program`, or None if it can."""
        for model_input in self.inputs:
            feature = program.features.get(model_input.feature)
            if feature is None:
                return (
                    f"The model needs the feature '{model_input.feature}', which the program lacks."
                )
            if feature.type != model_input.type:
                return (
                    f"The model needs '{model_input.feature}' to be a {model_input.type}, "
                    f"but the program has it as a {feature.type}."
                )
        return None
