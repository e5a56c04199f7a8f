"""Scripted corrections, handovers, withdrawals, appeals and unassigned cases.

They use extra cases on the last day, so they do not change the year's seeded traffic.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any

from finalsay.auth.roles import Caller, Role
from finalsay.cases.appeals import open_appeal, rule_on_appeal
from finalsay.cases.assessments import assess_case
from finalsay.cases.assignments import assign_case, withdraw_assessment
from finalsay.cases.decisions import decide_case
from finalsay.demo.casework import SimulatedCase
from finalsay.demo.history import FRONTEND, SUPERVISOR, SimulatedHistory
from finalsay.ledger.store import Write
from finalsay.schemas.assessments import Assessment, DecisionRequest, WithdrawalRequest
from finalsay.schemas.cases import AppealRequest, AssignmentRequest, RulingRequest

_OTHER_SUPERVISOR = Caller("s2", Role.SUPERVISOR)
_CASE_POOL_SIZE = 200
# For each appeal, the ruling supervisor and whether it is upheld. None leaves it open.
_APPEAL_RULINGS = (None, None, (SUPERVISOR, True), (_OTHER_SUPERVISOR, True), (SUPERVISOR, False))


class ScriptedScenarios:
    """Runs each scenario for one counselor or their office, so that a demo user sees them all."""

    def __init__(self, history: SimulatedHistory, counselor: str) -> None:
        self._history, self._program = history, history.program
        staff = history.staff
        self._counselor = next((member for member in staff if member.name == counselor), staff[0])
        self._case_pool = history.sample_current_cases([self._counselor] * _CASE_POOL_SIZE)
        boundary = self._program.first_positive_index
        boundary_levels = (self._program.levels[boundary - 1], self._program.levels[boundary])
        self._grant_level, self._denial_level = (
            boundary_levels if self._program.grants_low else boundary_levels[::-1]
        )

    def run_all(self) -> None:
        denials, grants = self._filter_by_advice(grant=False), self._filter_by_advice(grant=True)
        for number, ruling in enumerate(_APPEAL_RULINGS, start=1):
            self._simulate_appeal(self._rename_case(next(denials), f"A{number}"), ruling)
        for number in (1, 2):
            self._simulate_correction(self._rename_case(next(denials), f"C{number}"))
            self._simulate_handover(self._rename_case(next(denials), f"H{number}"))
            self._simulate_withdrawal(self._rename_case(next(denials), f"W{number}"))
        self._simulate_protected_denial(self._rename_case(next(grants), "P1"), next(denials))
        unassigned = (denials, denials if self._program.automation else grants, denials)
        for number, cases in enumerate(unassigned, start=1):
            request = self._rename_case(next(cases), f"U{number}").build_assessment_request()
            self._run_use_case(
                assess_case, FRONTEND, request.model_copy(update={"counselor": None})
            )

    def _simulate_appeal(self, case: SimulatedCase, ruling: tuple[Caller, bool] | None) -> None:
        """Deny and appeal `case`, and rule on the appeal unless `ruling` is None."""
        while any(
            assessment.decision.grant for assessment in self._decide_case(self._assess_case(case))
        ):
            # The lottery granted the case, so retry under a new case id.
            case = replace(case, case_id=f"{case.case_id}b")
        grounds = AppealRequest(grounds="Simulated: my circumstances changed after the interview.")
        self._run_use_case(open_appeal, FRONTEND, case.case_id, grounds)
        if ruling:
            supervisor, upheld = ruling
            note = f"Simulated: the new papers {'bear' if upheld else 'do not bear'} this out."
            request = RulingRequest(
                level=self._grant_level if upheld else self._denial_level, note=note
            )
            self._run_use_case(rule_on_appeal, supervisor, case.case_id, request)

    def _simulate_correction(self, case: SimulatedCase) -> None:
        self._decide_case(assessment := self._assess_case(case))
        self._decide_case(
            assessment, self._grant_level, correction="Simulated: a letter came after the decision."
        )

    def _simulate_handover(self, case: SimulatedCase) -> None:
        colleague = next(member for member in self._history.staff if member != self._counselor)
        self._assess_case(replace(case, counselor=colleague))
        request = AssignmentRequest(counselor=self._counselor.name, office=self._counselor.office)
        self._run_use_case(assign_case, SUPERVISOR, case.case_id, request)

    def _simulate_withdrawal(self, case: SimulatedCase) -> None:
        request = WithdrawalRequest(note="Simulated: the person no longer asks for it.")
        self._run_use_case(withdraw_assessment, FRONTEND, self._assess_case(case).id, request)

    def _simulate_protected_denial(self, case: SimulatedCase, denied: SimulatedCase) -> None:
        """Rescore a granted case as a denial and record a dissent, which waits for a supervisor.

        Features are copied from `denied` one at a time until the advice changes.
        """
        self._assess_case(case)
        for name in self._program.features:
            case = replace(case, attributes=case.attributes | {name: denied.attributes[name]})
            if not self._is_granted(case):
                break
        note = "Simulated: the first details were mistyped."
        self._decide_case(self._assess_case(case), note=note, dissent_only=True)

    def _filter_by_advice(self, grant: bool) -> Iterator[SimulatedCase]:
        """Yield the cases with that advice to which no rule applies."""
        for case in self._case_pool:
            features = case.build_assessment_request().features
            if self._is_granted(case) == grant and not any(self._program.match_rules(features)):
                yield case

    def _is_granted(self, case: SimulatedCase) -> bool:
        return self._program.is_grant(
            self._program.classify_probability(self._history.predict_risk(case))
        )

    def _rename_case(self, case: SimulatedCase, suffix: str) -> SimulatedCase:
        return replace(case, case_id=f"{case.case_id[0]}-{suffix}")

    def _assess_case(self, case: SimulatedCase) -> Assessment:
        return self._history.assess_cases([case])[0]

    def _decide_case(
        self, assessment: Assessment, level: str | None = None, **request_fields: Any
    ) -> list[Any]:
        """Decide at `level`, or by default at the advised level."""
        assert assessment.advice, "the examples' arms all give advice"
        reason = self._program.reasons[0] if level else None
        request = DecisionRequest(
            level=level or assessment.advice.level,
            confidence=4,
            reason=reason,
            seconds=90,
            **request_fields,
        )
        return self._run_use_case(decide_case, FRONTEND, assessment.id, request)

    def _run_use_case(
        self, use_case: Callable[..., Write[Any]], caller: Caller, *arguments: Any
    ) -> list[Any]:
        """Advance the clock by five minutes, and commit the write that `use_case` returns."""
        history = self._history
        history.clock.now += timedelta(minutes=5)
        return history.commit_writes(
            [use_case(history.context, caller, self._program.name, *arguments)]
        )
