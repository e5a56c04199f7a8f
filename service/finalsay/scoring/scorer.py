"""The interface through which the rest of the service uses a hosted model of any family."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

lazy import polars as pl

from finalsay.program import FeatureValue
from finalsay.schemas.cards import ContributionUnit
from finalsay.schemas.input_warnings import InputWarning
from finalsay.scoring.layout import Layout
lazy from finalsay.stats.arrays import Floats

# A dataclass evaluates its annotations. The alias defers that, and with it the import of NumPy.
type Contributions = Floats


@dataclass(slots=True, eq=False)
class Score:
    """A model's result for one case."""

    probability: float
    warnings: list[InputWarning]
    features: list[str]
    contributions: Contributions
    """In `contribution_unit`, in the order of `features`."""
    contribution_unit: ContributionUnit = "log_odds"

    def select_top_factors(self, raising: int, lowering: int) -> list[tuple[str, float]]:
        """Return up to `raising` factors that raise risk, then up to `lowering` that lower it.

        Each group is sorted by descending magnitude. A zero contribution is never a factor.
        """
        names, get_value = self.features, self.contributions.item
        order = self.contributions.argsort(kind="stable")
        highest, lowest = order[::-1][:raising].tolist(), order[:lowering].tolist()
        factors = [(names[index], value) for index in highest if (value := get_value(index)) > 0]
        factors += [(names[index], value) for index in lowest if (value := get_value(index)) < 0]
        return factors

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Score)
            and (self.probability, self.warnings) == (other.probability, other.warnings)
            and self.features == other.features
            and self.contributions.tolist() == other.contributions.tolist()
        )


class Scorer(Protocol):
    """A loaded model. Scoring does not mutate it, so threads may share one."""

    layout: Layout
    features: list[str]

    def score(
        self, features: Mapping[str, FeatureValue], get_label: Callable[[str], str] = str
    ) -> Score:
        """Score and explain one case, whose `features` the program has validated.

        Raises:
            InvalidInput: If too many inputs are blank. The message names them by `get_label`.
        """

    def predict(self, frame: pl.DataFrame) -> Floats:
        """Return the probability of each row of `frame`. No row is rejected for its blanks."""
