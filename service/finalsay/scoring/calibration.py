"""Convert a model's margin to a probability, applying any calibration that its owner fitted."""

import math
import sys
from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise
from struct import pack, unpack
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from finalsay.program.section import Section
from finalsay.schemas.cards import ContributionUnit

_MAX_EXPONENT = 700.0
_MAX_FLOAT32_EXPONENT = 88.7
_FLOAT64_DECIMALS = 12
"""Rounding removes the error of summation, so that 30 votes of 100 meet a threshold of 0.3."""

type Precision = Literal["float32", "float64"]

Probability = Annotated[float, Field(ge=0, le=1)]


def apply_logistic(margin: float) -> float:
    """Convert log-odds to a probability without overflow."""
    return 1 / (1 + math.exp(min(-margin, _MAX_EXPONENT)))


class Sigmoid(Section):
    """Platt scaling."""

    method: Literal["sigmoid"]
    slope: float = Field(gt=0)
    intercept: float = 0.0
    of: Literal["probability", "log_odds"] = "probability"
    """The output of the model that the curve was fitted to."""
    clip: float = Field(0.0, ge=0, lt=0.5)
    """If set, the log-odds are those of the probability clipped to [clip, 1 - clip]."""


class Isotonic(Section):
    """Isotonic regression: linear interpolation from the raw probability to the calibrated one."""

    method: Literal["isotonic"]
    x: list[Probability] = Field(min_length=1, max_length=100_000)
    y: list[Probability]

    @model_validator(mode="after")
    def _validate_monotonic(self) -> Self:
        if len(self.x) != len(self.y):
            raise ValueError("x and y must be equally long.")
        if any(a >= b for a, b in pairwise(self.x)) or any(a > b for a, b in pairwise(self.y)):
            raise ValueError("x must rise, and y must never fall.")
        return self

    def interpolate(self, raw_probability: float) -> float:
        """Return the calibrated probability, which is constant beyond the ends of `x`."""
        x, y = self.x, self.y
        index = bisect_right(x, raw_probability)
        if index in (0, len(x)):
            return y[-1] if index else y[0]
        return y[index - 1] + (y[index] - y[index - 1]) * (raw_probability - x[index - 1]) / (
            x[index] - x[index - 1]
        )


Calibration = Annotated[Sigmoid | Isotonic, Field(discriminator="method")]


@dataclass(frozen=True, slots=True)
class Link:
    """The function from a model's margin, which is in `unit`, to its final probability."""

    unit: ContributionUnit
    precision: Precision
    calibration: Sigmoid | Isotonic | None

    @property
    def needs_native_rounding(self) -> bool:
        """Whether the margin must be summed as in the model's library, not from float32 tables.

        An isotonic segment, or the log-odds of a probability near one, can amplify the last bit.
        """
        return (
            self.precision == "float64"
            or isinstance(self.calibration, Isotonic)
            or bool(self.calibration and self.calibration.clip)
        )

    def compute_probability(self, margin: float) -> float:
        """Return the calibrated probability for `margin`."""
        match self.calibration:
            case None:
                return self._compute_raw_probability(margin)
            case Isotonic() as isotonic:
                return isotonic.interpolate(self._compute_native_probability(margin))
            case Sigmoid() as sigmoid:
                raw_score = self._compute_sigmoid_input(sigmoid, margin)
                return apply_logistic(sigmoid.slope * raw_score + sigmoid.intercept)

    def _compute_sigmoid_input(self, sigmoid: Sigmoid, margin: float) -> float:
        if sigmoid.of == "probability":
            return self._compute_raw_probability(margin)
        if self.unit == "log_odds" and not sigmoid.clip:
            return margin
        clip = max(sigmoid.clip, sys.float_info.epsilon)
        probability = min(max(self._compute_native_probability(margin), clip), 1 - clip)
        return math.log(probability / (1 - probability))

    def _compute_raw_probability(self, margin: float) -> float:
        if self.unit == "probability":
            return min(max(round(margin, _FLOAT64_DECIMALS), 0.0), 1.0)
        probability = apply_logistic(margin)
        return probability if self.precision == "float32" else round(probability, _FLOAT64_DECIMALS)

    def _compute_native_probability(self, margin: float) -> float:
        """Return the uncalibrated probability, rounded at each step as the model's library does."""
        if self.unit == "probability":
            return self._compute_raw_probability(margin)
        if self.precision == "float64":
            return apply_logistic(margin)
        odds_against = _round_to_float32(math.exp(min(-margin, _MAX_FLOAT32_EXPONENT)))
        return _round_to_float32(1 / _round_to_float32(1 + odds_against))


def _round_to_float32(value: float) -> float:
    return float(unpack("f", pack("f", value))[0])
