"""Build the API requests that a simulated counselor makes for one case."""

from dataclasses import dataclass
from typing import Any

from numpy.random import Generator

from finalsay.demo.counselors import Counselor
from finalsay.program import Program
from finalsay.schemas.assessments import (
    Advice,
    AssessmentRequest,
    DecisionRequest,
    InitialRequest,
)


@dataclass(frozen=True)
class SimulatedCase:
    """A case with its counselor, the counselor's unaided estimate and the true outcome."""

    program: Program
    counselor: Counselor
    case_id: str
    attributes: dict[str, Any]
    """The case's features and groups."""
    own_estimate: float
    adverse: bool

    def build_initial_request(self) -> InitialRequest:
        probability = round(self.own_estimate, 2)
        return InitialRequest(
            level=self.program.classify_probability(probability), probability=probability
        )

    def build_assessment_request(self, initial: InitialRequest | None = None) -> AssessmentRequest:
        return AssessmentRequest(
            case_id=self.case_id,
            counselor=self.counselor.name,
            office=self.counselor.office,
            features={name: self.attributes[name] for name in self.program.features},
            groups={name: self.attributes[name] for name in self.program.groups},
            initial=initial,
        )

    def build_preferred_decision(self, rng: Generator, advice: Advice) -> DecisionRequest:
        """Return the decision that the counselor would make if the policy allowed every level."""
        assert advice.probability is not None, "the examples' models are hosted"
        probability = self.counselor.revise_estimate(self.own_estimate, advice.probability)
        level = self.program.classify_probability(probability)
        gap = abs(self.own_estimate - advice.probability)
        shown_features = [factor.feature for factor in advice.factors or ()]
        reasons = self.program.reasons if level != advice.level else []
        return DecisionRequest(
            level=level,
            probability=probability,
            confidence=self.counselor.sample_confidence(rng, self.attributes, gap, shown_features),
            # The minimum of two draws makes earlier reasons more frequent.
            reason=reasons[min(rng.integers(len(reasons), size=2))] if reasons else None,
            seconds=self.counselor.sample_seconds(rng),
        )
