"""Decide many cases through the use cases, with a controllable clock."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from finalsay.auth.roles import Caller, Role
from finalsay.cases.assessments import assess_case
from finalsay.cases.decisions import decide_case
from finalsay.cases.outcomes import record_outcomes
from finalsay.schemas.assessments import AssessmentRequest, DecisionRequest
from finalsay.schemas.cases import OutcomeItem

FRONTEND = Caller("frontend", Role.FRONTEND)


class Clock:
    def __init__(self):
        self.now = datetime(2026, 1, 1, tzinfo=UTC)

    def __call__(self):
        return self.now

    def advance(self, days):
        self.now += timedelta(days=days)


def choose_advised_level(index, advice):
    return advice.level


def decide_cases(
    service, program_name, features, outcomes=None, choose=choose_advised_level, prefix="c", seed=0
):
    """Assess and decide each row, record the observable outcomes, and return the assessments."""
    secrets = replace(service.decisions.secrets, lottery=str(seed).encode())
    context = replace(service.decisions, read_secrets=lambda: secrets)
    write_batch = service.ledger.write_batch
    requests = [
        AssessmentRequest(case_id=f"{prefix}{index}", counselor=f"k{index % 40}", features=row)
        for index, row in enumerate(features.iter_rows(named=True))
    ]
    assessments = write_batch(
        [assess_case(context, FRONTEND, program_name, request) for request in requests]
    )
    decision_requests = [
        DecisionRequest(level=choose(index, assessment.advice), confidence=3)
        for index, assessment in enumerate(assessments)
    ]
    decided = write_batch(
        [
            decide_case(context, FRONTEND, program_name, assessment.id, request)
            for assessment, request in zip(assessments, decision_requests, strict=True)
        ]
    )
    if outcomes is not None:
        always_observed = (
            service.registry.load_state(program_name).program.outcome.observed != "granted"
        )
        items = [
            OutcomeItem(case_id=assessment.case_id, outcome=bool(outcome))
            for assessment, outcome in zip(decided, outcomes, strict=True)
            if always_observed or assessment.decision.grant
        ]
        service.ledger.write(record_outcomes(program_name, items, actor="test"))
    return decided


def read_entry_bodies(service, program_name, kind):
    with service.ledger.open_repository(program_name) as repository:
        return [json.loads(entry.body) for entry in repository.list_by_kinds([kind])]
