"""Simulate a year of one program's traffic through the use cases that the API calls."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from typing import Any

import numpy as np

from finalsay.auth.roles import Caller, Role
from finalsay.cases.approvals import resolve_approval
from finalsay.cases.assessments import assess_batch, assess_case
from finalsay.cases.automation import draw_review_sample
from finalsay.cases.context import DecisionContext
from finalsay.cases.decisions import decide_case
from finalsay.cases.initial_judgements import record_initial_judgement
from finalsay.cases.outcomes import record_outcomes
from finalsay.demo.casework import SimulatedCase
from finalsay.demo.counselors import Counselor
from finalsay.demo.examples import Example
from finalsay.demo.questionnaire import SimulatedQuestionnaire
from finalsay.errors import ApprovalRequired, OverrideNotAllowed
from finalsay.ledger.store import Write
from finalsay.program import Program
from finalsay.registry.programs import apply_program
from finalsay.schemas.assessments import ApprovalRequest, Assessment, BatchRequest, DecisionRequest
from finalsay.schemas.cases import OutcomeItem
from finalsay.stats.arrays import Floats

FRONTEND = Caller("simulation", Role.FRONTEND)
SUPERVISOR = Caller("s1", Role.SUPERVISOR)
WORKING_DAY_COUNT = 260
_CANDIDATES_PER_COUNSELOR = 80
# Dissents from this many final working days are left in the supervisor's queue.
_BACKLOG_DAYS = 25
_WORKING_DAYS_PER_WEEK = 5
_INTERVENTION_TIME = 0.87
"""When an example's intervention starts, as a fraction of the simulated year."""
_EXCEPTION_RATE = 0.3
_APPROVAL_RATE = 0.7
_DISSENT_NOTE = "Simulated: the interview gave another picture than the record."
_EXCEPTION_NOTE = "Simulated: reviewed with the counselor, and agreed."


@dataclass
class SimulatedClock:
    """A ledger clock that the simulation advances explicitly."""

    now: datetime

    def __call__(self) -> datetime:
        return self.now


def list_working_days(today: datetime, day_count: int = WORKING_DAY_COUNT) -> list[datetime]:
    """Return 09:00 UTC on each of the `day_count` weekdays before `today`, oldest first."""
    days = np.busday_offset([today.date()], np.arange(-day_count, 0), roll="forward")
    return [datetime.combine(day, time(9), UTC) for day in days.tolist()]


class SimulatedHistory:
    """Generates one example's traffic.

    The ledger must use `clock`, and the program must have an active model.
    """

    def __init__(
        self, context: DecisionContext, clock: SimulatedClock, example: Example, seed: int
    ) -> None:
        self.context, self.clock, self._example = context, clock, example
        self.program = context.registry.load_state(example.name).program
        self._rng = np.random.default_rng(seed)
        self._pending_outcomes: deque[tuple[datetime, OutcomeItem]] = deque()
        self._case_count = 0
        sample = example.population(self._rng, np.zeros(300)).table.to_dicts()
        self.staff = example.staffing.generate_counselors(self._rng, sample)
        self._questionnaire = SimulatedQuestionnaire(context, example.name, self.staff, seed)

    def simulate_days(self, days: Sequence[datetime]) -> Iterator[None]:
        """Simulate `days`, yielding after each, and then create every counselor's open cases."""
        case_count = self._example.cases
        staff_indices = self._rng.integers(len(self.staff), size=case_count)
        years, drifting_office = (
            np.linspace(0, 1, case_count),
            self._example.staffing.sliding_office,
        )
        intervention = self._example.intervention
        intervention_day = int(_INTERVENTION_TIME * len(days)) if intervention else len(days)
        first_treated_case = case_count * intervention_day // len(days)
        counselors = [
            self.staff[index].apply_drift(year)
            if self.staff[index].office == drifting_office and number < first_treated_case
            else self.staff[index]
            for number, (index, year) in enumerate(zip(staff_indices, years, strict=True))
        ]
        cases = self._generate_cases(counselors, years)
        self._questionnaire.import_staff_traits()
        for day_index, day in enumerate(days):
            self.clock.now = day
            if day_index == intervention_day:
                self._apply_intervention()
            days_left = len(days) - day_index
            if days_left % _WORKING_DAYS_PER_WEEK == 1:
                self._report_outcomes()
                # Record no answers in the last quarter, so that the questionnaire is due in the
                # demo.
                if self.program.survey and days_left > len(days) / 4:
                    self._questionnaire.record_due_answers()
            daily_cases = cases[
                case_count * day_index // len(days) : case_count * (day_index + 1) // len(days)
            ]
            assessments = self.assess_cases(daily_cases)
            self.clock.now += timedelta(minutes=20)
            self._decide_cases(daily_cases, assessments, backlog=days_left <= _BACKLOG_DAYS)
            yield
        batch = BatchRequest(
            items=[case.build_assessment_request() for case in self._select_open_cases()]
        )
        self.commit_writes([assess_batch(self.context, FRONTEND, self.program.name, batch)])

    def _apply_intervention(self) -> None:
        """Apply a program version that adds the example's intervention."""
        fields = self.program.to_stored_dict() | {"interventions": [self._example.intervention]}
        self.program = Program.model_validate(fields)
        apply_program(self.context.registry, self.program, actor=FRONTEND.name)

    def sample_current_cases(self, counselors: Sequence[Counselor]) -> list[SimulatedCase]:
        """Return one case per counselor, from the population at the end of the year."""
        return self._generate_cases(counselors, np.ones(len(counselors)))

    def predict_risk(self, case: SimulatedCase) -> float:
        """Return the active model's probability for `case`, without writing to the ledger."""
        registry, name = self.context.registry, self.program.name
        model = registry.get_active_scorer(name, str(registry.get_cached_state(name).active))
        return model.score(case.build_assessment_request().features).probability

    def is_referred_without_rule(self, case: SimulatedCase) -> bool:
        """Return whether `case` would go to a counselor, and match no rule."""
        if any(self.program.match_rules(case.build_assessment_request().features)):
            return False
        automation = self.program.automation
        return (
            automation is None
            or self.program.classify_probability(self.predict_risk(case)) not in automation.levels
            or draw_review_sample(self.context, self.program.name, case.case_id)
            < automation.review_rate
        )

    def _select_open_cases(self) -> Iterator[SimulatedCase]:
        """Yield a high-, a median- and a low-risk case per counselor, to demonstrate the policy."""
        candidates = self.sample_current_cases(self.staff * _CANDIDATES_PER_COUNSELOR)
        for index in range(len(self.staff)):
            ranked = sorted(
                filter(self.is_referred_without_rule, candidates[index :: len(self.staff)]),
                key=self.predict_risk,
            )
            yield from (ranked[-1], ranked[len(ranked) // 2], ranked[0])

    def _generate_cases(
        self, counselors: Sequence[Counselor], years: Floats
    ) -> list[SimulatedCase]:
        population = self._example.population(self._rng, years)
        cases = []
        for counselor, attributes, latent_log_odds, adverse in zip(
            counselors,
            population.table.to_dicts(),
            population.latent_log_odds,
            population.adverse,
            strict=True,
        ):
            self._case_count += 1
            case_id = f"{self.program.name[0].upper()}-{self._case_count:05}"
            own_estimate = counselor.estimate_risk(self._rng, attributes, latent_log_odds)
            cases.append(
                SimulatedCase(
                    self.program, counselor, case_id, attributes, own_estimate, bool(adverse)
                )
            )
        return cases

    def assess_cases(self, cases: Sequence[SimulatedCase]) -> list[Assessment]:
        """Assess `cases`, submit any required initial judgements, and return the assessments."""
        context, name, always_judges_first = (
            self.context,
            self.program.name,
            self._example.always_judges_first,
        )
        requests = [
            case.build_assessment_request(
                case.build_initial_request() if always_judges_first else None
            )
            for case in cases
        ]
        assessments = self.commit_writes(
            [assess_case(context, FRONTEND, name, request) for request in requests]
        )
        blind_indices = [
            index
            for index, assessment in enumerate(assessments)
            if assessment.status == "awaiting_initial"
        ]
        initials = [
            record_initial_judgement(
                context, FRONTEND, name, assessments[index].id, cases[index].build_initial_request()
            )
            for index in blind_indices
        ]
        for index, advised in zip(blind_indices, self.commit_writes(initials), strict=True):
            assessments[index] = advised
        return assessments

    def _decide_cases(
        self, cases: Sequence[SimulatedCase], assessments: Sequence[Assessment], backlog: bool
    ) -> None:
        """Commit the decisions on `cases`, and queue the outcomes that will be observed."""
        writes = [
            write
            for case, assessment in zip(cases, assessments, strict=True)
            if assessment.decision is None
            for write in self._generate_decision_writes(case, assessment, backlog)
        ]
        already_decided: list[Any] = [
            assessment for assessment in assessments if assessment.decision
        ]
        outcome_by_case = {case.case_id: case.adverse for case in cases}
        outcome = self.program.outcome
        due_at = self.clock.now + timedelta(days=outcome.horizon_days)
        for decided in (*already_decided, *self.commit_writes(writes)):
            if outcome.observed in ("always", "granted" if decided.decision.grant else "denied"):
                item = OutcomeItem(
                    case_id=decided.case_id, outcome=outcome_by_case[decided.case_id]
                )
                self._pending_outcomes.append((due_at, item))

    def _generate_decision_writes(
        self, case: SimulatedCase, assessment: Assessment, backlog: bool
    ) -> Iterator[Write[Assessment]]:
        """Yield each decision attempt, and the supervisor's answer to one that needs approval."""
        context, name, advice = self.context, self.program.name, assessment.advice
        features = case.build_assessment_request().features
        requires_approval = self.program.match_rules(features).requires_approval
        for caller, request in self._generate_decision_requests(case, assessment, backlog):
            yield decide_case(context, caller, name, assessment.id, request)
            is_allowed = request.level in (assessment.allowed_levels or ())
            is_override = advice is not None and request.level != advice.level
            if requires_approval and is_allowed and is_override and not backlog:
                approved = bool(self._rng.random() < _APPROVAL_RATE)
                answer = ApprovalRequest(approved=approved, note="Simulated: the papers were read.")
                yield resolve_approval(context, SUPERVISOR, name, assessment.id, answer)

    def _generate_decision_requests(
        self, case: SimulatedCase, assessment: Assessment, backlog: bool
    ) -> Iterator[tuple[Caller, DecisionRequest]]:
        """Yield the caller and request of each decision attempt, including a refused override.

        If `backlog` is true, a dissent that a supervisor could approve is left pending.
        """
        advice, allowed = assessment.advice, assessment.allowed_levels
        assert advice and allowed, "the examples' arms all give advice"
        preferred = case.build_preferred_decision(self._rng, advice)
        if preferred.level in allowed:
            yield FRONTEND, preferred
            return
        if self._rng.random() < case.counselor.habits.dissent:
            yield FRONTEND, preferred.model_copy(update={"note": _DISSENT_NOTE})
            if self.program.policy.supervisor_exceptions:
                if backlog:
                    return
                if self._rng.random() < _EXCEPTION_RATE:
                    yield SUPERVISOR, preferred.model_copy(update={"note": _EXCEPTION_NOTE})
                    return
        yield FRONTEND, preferred.model_copy(update={"level": advice.level, "reason": None})

    def _report_outcomes(self) -> None:
        """Record the queued outcomes that are due."""
        items = []
        while self._pending_outcomes and self._pending_outcomes[0][0] <= self.clock.now:
            items.append(self._pending_outcomes.popleft()[1])
        if items:
            self.commit_writes([record_outcomes(self.program.name, items, actor=FRONTEND.name)])

    def commit_writes(self, writes: Sequence[Write[Any]]) -> list[Any]:
        """Commit `writes` together and return their replies, omitting undecided overrides."""
        replies = self.context.ledger.write_batch(writes) if writes else []
        replies = [
            reply
            for reply in replies
            if not isinstance(reply, OverrideNotAllowed | ApprovalRequired)
        ]
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies
