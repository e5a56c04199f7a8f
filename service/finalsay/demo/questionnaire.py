"""Simulated counselors' traits, and their answers to the questionnaire."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from finalsay.auth.roles import Caller, Role
from finalsay.cases.context import DecisionContext
from finalsay.demo.counselors import Counselor
from finalsay.schemas.surveys import SurveyAnswer
from finalsay.staff.imports import import_traits
from finalsay.staff.survey import get_survey_status, record_answer

_SKIP_RATE = 0.1


class SimulatedQuestionnaire:
    """Generates staff data with its own random generator, so that it changes no decision."""

    def __init__(
        self, context: DecisionContext, program: str, staff: Sequence[Counselor], seed: int
    ) -> None:
        self._context, self._program, self._staff = context, program, staff
        self._rng = np.random.default_rng([seed, 1])

    def import_staff_traits(self) -> None:
        """Import a random age and tenure for each counselor."""
        ages = self._rng.integers(25, 63, len(self._staff))
        tenures = self._rng.integers(0, ages - 22)
        names = [counselor.name for counselor in self._staff]
        with TemporaryDirectory() as directory:
            path = Path(directory, "staff.csv")
            pl.DataFrame({"counselor": names, "age": ages, "tenure": tenures}).write_csv(path)
            import_traits(self._context, self._program, path, actor="simulation")

    def record_due_answers(self) -> None:
        """Record an answer, or occasionally a skip, for each counselor who is due."""
        writes = []
        for counselor in self._staff:
            caller = Caller(counselor.name, Role.COUNSELOR)
            arguments = (self._context, caller, self._program, counselor.name)
            if get_survey_status(*arguments).due:
                writes.append(record_answer(*arguments, self._sample_answer(counselor)))
        for write in writes:
            self._context.ledger.write(write)

    def _sample_answer(self, counselor: Counselor) -> SurveyAnswer:
        """Sample an answer that depends on the counselor's habits, and not on their accuracy."""
        rng, reliance = self._rng, counselor.habits.reliance
        if rng.random() < _SKIP_RATE:
            return SurveyAnswer()
        shares = rng.normal([0.5 + 0.09 * counselor.base_confidence, 0.15 + 0.5 * reliance], 0.08)
        own_accuracy, changed = shares.clip(0, 1).round(2).tolist()
        return SurveyAnswer(
            own_accuracy=own_accuracy,
            changed=changed,
            trust=bool(rng.random() < 0.2 + 0.8 * reliance),
            confidence=min(max(round(rng.normal(counselor.base_confidence, 0.6)), 1), 5),
        )
