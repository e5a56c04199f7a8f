"""The behavioural model of simulated counselors."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from math import exp, log
from statistics import fmean

from numpy.random import Generator

from finalsay.program import FeatureValue

type Features = Mapping[str, FeatureValue]


@dataclass(frozen=True)
class Belief:
    """Adds `weight` log-odds of risk when the feature is over `above`, or else equals `value`."""

    feature: str
    weight: float
    value: FeatureValue = True
    above: float | None = None

    def compute_log_odds(self, features: Features) -> float:
        """Return `weight` if the belief applies to `features`, and otherwise 0."""
        value = features[self.feature]
        if self.above is None:
            return self.weight * (value == self.value)
        return self.weight * (isinstance(value, int | float) and value > self.above)


@dataclass(frozen=True)
class Habits:
    """A counselor's behavioural parameters."""

    reliance: float = 0.6
    """The model's share of the final estimate, from 0 to 1."""
    insight: float = 0.6
    """The share of the latent log-odds that the counselor perceives."""
    noise: float = 0.4
    """The standard deviation, in log-odds, of judgements of one case."""
    dissent: float = 0.3
    """The probability of requesting a preferred level that the policy does not allow."""
    seconds: float = 75
    """The median time from advice to decision."""


ORDINARY = Habits()
SCEPTIC = Habits(reliance=0.25, dissent=0.6, seconds=140)
TRUSTING = Habits(reliance=0.85, dissent=0.1, seconds=40)
RUBBER_STAMP = Habits(reliance=1, dissent=0, seconds=2.5)
_HABITS_AFTER_DRIFT = Habits(reliance=1, dissent=0, seconds=8)
_DRIFT_INTERVAL = (0.5, 0.62)
"""The start and end of the drift, as fractions of the simulated year."""
_HABIT_CYCLE = (ORDINARY, SCEPTIC, ORDINARY, TRUSTING, ORDINARY)


@dataclass(frozen=True)
class Counselor:
    """A simulated counselor's beliefs, habits and confidence model."""

    name: str
    office: str
    beliefs: tuple[Belief, ...]
    baseline: float
    """The log-odds of a case to which no belief applies."""
    habits: Habits = ORDINARY
    confirmation_bias: float = 0
    """Points of confidence gained from each factor shown that the counselor already believes in."""
    base_confidence: float = 3.6
    """The mean confidence rating before adjustments."""
    confidence_per_belief: float = 0
    """Confidence points gained for each belief that applies to the case. It varies by office."""

    def apply_drift(self, elapsed_years: float) -> Counselor:
        """Return a copy whose habits have drifted toward full reliance at `elapsed_years`."""
        start, end = _DRIFT_INTERVAL
        fraction, original = min(max((elapsed_years - start) / (end - start), 0), 1), self.habits
        habits = replace(
            original,
            reliance=original.reliance
            + fraction * (_HABITS_AFTER_DRIFT.reliance - original.reliance),
            dissent=original.dissent + fraction * (_HABITS_AFTER_DRIFT.dissent - original.dissent),
            seconds=original.seconds
            * min(_HABITS_AFTER_DRIFT.seconds / original.seconds, 1) ** fraction,
        )
        return replace(self, habits=habits)

    def estimate_risk(self, rng: Generator, features: Features, latent_log_odds: float) -> float:
        """Sample the counselor's unaided probability of the adverse outcome."""
        belief_log_odds = sum(belief.compute_log_odds(features) for belief in self.beliefs)
        perceived_log_odds = self.habits.insight * latent_log_odds + rng.normal(
            0, self.habits.noise
        )
        return _apply_sigmoid(self.baseline + belief_log_odds + perceived_log_odds)

    def revise_estimate(self, own_probability: float, model_probability: float) -> float:
        """Return the average of the two probabilities, weighted by `habits.reliance`."""
        return (
            self.habits.reliance * model_probability + (1 - self.habits.reliance) * own_probability
        )

    def sample_confidence(
        self, rng: Generator, features: Features, gap: float, shown_features: Collection[str]
    ) -> int:
        """Sample a confidence rating from 1 to 5.

        Args:
            gap: The absolute difference between the counselor's and the model's probabilities.
            shown_features: The features that were displayed as factors.
        """
        applicable_count = sum(bool(belief.compute_log_odds(features)) for belief in self.beliefs)
        overlap = len({belief.feature for belief in self.beliefs}.intersection(shown_features))
        bias = self.confirmation_bias * (overlap - len(shown_features) / 2)
        expected = (
            self.base_confidence + self.confidence_per_belief * applicable_count + bias - 1.5 * gap
        )
        return min(max(round(rng.normal(expected, 0.7)), 1), 5)

    def sample_seconds(self, rng: Generator) -> float:
        """Sample a log-normal decision time with median `habits.seconds`."""
        return round(self.habits.seconds * rng.lognormal(0, 0.5), 1)


@dataclass(frozen=True)
class Staffing:
    """The parameters from which a program's counselors are generated."""

    common: tuple[Belief, ...]
    """Each counselor holds each of these with probability 0.9, with a randomized weight."""
    quirks: tuple[Belief, ...]
    """Each counselor holds one of these."""
    base_rate: float
    offices: int = 6
    each: int = 4
    """The number of counselors per office."""
    first_office: int = 1
    """The number of the office that is staffed first."""
    sliding_office: str | None = None
    """The office whose counselors drift toward full reliance on the model."""
    confirmation_bias: float = 0
    office_differences: float = 0.03
    """The standard deviation of `Counselor.confidence_per_belief` between offices."""
    habits: tuple[Habits, ...] = (
        *_HABIT_CYCLE,
        *_HABIT_CYCLE,
        RUBBER_STAMP,
        *_HABIT_CYCLE,
        *_HABIT_CYCLE,
        ORDINARY,
    )
    """Assigned round-robin. In the examples, only k20 always accepts the advice."""

    def generate_counselors(self, rng: Generator, sample: Sequence[Features]) -> list[Counselor]:
        """Generate counselors k10, k11, … in offices o1, o2, ….

        Each baseline is set so that the mean log-odds on `sample` is about that of `base_rate`.
        """
        staff: list[Counselor] = []
        habits = cycle(self.habits)
        for office in range(1, self.offices + 1):
            base_confidence, confidence_per_belief = (
                rng.normal(3.6, 0.1),
                rng.normal(0, self.office_differences),
            )
            for _ in range(self.each):
                beliefs = self._sample_beliefs(rng)
                mean_log_odds = fmean(
                    sum(belief.compute_log_odds(case) for belief in beliefs) for case in sample
                )
                target_log_odds = log(self.base_rate / (1 - self.base_rate)) + rng.normal(0, 0.2)
                counselor = Counselor(
                    name=f"k{10 + len(staff)}",
                    office=f"o{(office + self.first_office - 2) % self.offices + 1}",
                    beliefs=beliefs,
                    baseline=target_log_odds - mean_log_odds,
                    habits=next(habits),
                    confirmation_bias=self.confirmation_bias,
                    base_confidence=base_confidence + rng.normal(0, 0.15),
                    confidence_per_belief=confidence_per_belief,
                )
                staff.append(counselor)
        return staff

    def _sample_beliefs(self, rng: Generator) -> tuple[Belief, ...]:
        beliefs = [belief for belief in self.common if rng.random() < 0.9]
        beliefs.append(self.quirks[rng.integers(len(self.quirks))])
        return tuple(
            replace(belief, weight=belief.weight * rng.lognormal(0, 0.25)) for belief in beliefs
        )


def _apply_sigmoid(log_odds: float) -> float:
    return 1 / (1 + exp(-log_odds))
