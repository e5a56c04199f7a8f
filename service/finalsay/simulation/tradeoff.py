"""The two-period formula of "Error in the Loop", section 2.

The paper gives only the shapes of g and h. These are ours, and the results say so.
"""

import math
from dataclasses import asdict, dataclass, replace

from finalsay.errors import InvalidInput

_GRID_STEP_COUNT = 1000


@dataclass(frozen=True)
class TradeoffParameters:
    """The parameters of the formula, each from 0 to 1."""

    accuracy: float
    selection_rate: float
    override_rate: float
    grant_override_rate: float
    change: float
    severity: float
    randomness: float
    data_gain: float
    learning_scale: float

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 <= value <= 1:
                raise InvalidInput(
                    f"--{name.replace('_', '-')} must be from 0 to 1, not {value:g}."
                )
        if self.learning_scale == 0:
            raise InvalidInput("--learning-scale must be above 0.")


@dataclass(frozen=True)
class Accuracy:
    """The accuracy in each period, and the components of the second."""

    period_1: float
    labelled_share: float
    observed: float
    unobserved: float
    period_2: float
    global_accuracy: float
    """The two periods added, as in the paper, so from 0 to 2."""


@dataclass(frozen=True)
class Tradeoff:
    """Accuracy with and without overrides."""

    setting: TradeoffParameters
    g: str
    h: str
    with_overrides: Accuracy
    without_overrides: Accuracy
    net_gain: float
    best_override_rate: float
    """The rate of overriding denials that gives the highest global accuracy, all else as set."""


def compute_accuracy(parameters: TradeoffParameters) -> Accuracy:
    """Evaluate the two-period formula at `parameters`."""
    initial, granted_share = parameters.accuracy, parameters.selection_rate
    added_share = (1 - granted_share) * parameters.override_rate
    removed_share = granted_share * parameters.grant_override_rate
    labelled_share = granted_share + added_share - removed_share
    g = parameters.data_gain * (1 - math.exp(-(labelled_share - granted_share)))
    h = 1 - math.exp(-parameters.override_rate / parameters.learning_scale)
    retained_share = (1 - parameters.change) * (1 - parameters.severity)

    period_1 = initial * (1 - added_share - removed_share)
    observed = min(max(initial + g, 0.0), 1.0)
    unobserved = initial * (retained_share + parameters.randomness * h * (1 - retained_share))
    period_2 = labelled_share * observed + (1 - labelled_share) * unobserved
    return Accuracy(period_1, labelled_share, observed, unobserved, period_2, period_1 + period_2)


def compute_tradeoff(parameters: TradeoffParameters) -> Tradeoff:
    """Compare accuracy with and without overrides, and grid-search the best override rate."""
    with_overrides = compute_accuracy(parameters)
    without_overrides = compute_accuracy(
        replace(parameters, override_rate=0.0, grant_override_rate=0.0)
    )
    return Tradeoff(
        parameters,
        g=f"g(x) = {parameters.data_gain:g} (1 - exp(-x))",
        h=f"h(r) = 1 - exp(-r / {parameters.learning_scale:g})",
        with_overrides=with_overrides,
        without_overrides=without_overrides,
        net_gain=with_overrides.global_accuracy - without_overrides.global_accuracy,
        best_override_rate=max(
            (step / _GRID_STEP_COUNT for step in range(_GRID_STEP_COUNT + 1)),
            key=lambda rate: (
                compute_accuracy(replace(parameters, override_rate=rate)).global_accuracy
            ),
        ),
    )
