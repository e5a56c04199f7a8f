"""Populate an empty database with the example programs, models, history and keys."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np

from finalsay.app.service import open_service
from finalsay.auth.roles import Role
from finalsay.demo.examples import EXAMPLES, Example
from finalsay.demo.history import (
    SUPERVISOR,
    WORKING_DAY_COUNT,
    SimulatedClock,
    SimulatedHistory,
    list_working_days,
)
from finalsay.demo.scenarios import ScriptedScenarios
from finalsay.ledger.store import utc_now
from finalsay.progress import ProgressCallback, ignore_progress
from finalsay.registry.models import register_model
from finalsay.registry.programs import apply_program
from finalsay.scoring.card import Candidate
from finalsay.scoring.training.train import train_model
from finalsay.settings import Settings
from finalsay.workers.monitor_checks import run_monitors

TRAINING_CASE_COUNT = 10_000
# This counselor sees the factors in one example, and judges blind first in the other.
DEMO_COUNSELOR = "k15"
# The office of `DEMO_COUNSELOR` in both examples.
_OFFICE_BY_ROLE = {Role.COUNSELOR: "o2"}
_ACTOR = "demo"


def train_example_model(example: Example) -> Candidate:
    """Train a model on fully labelled cases from the population at time zero."""
    program = example.load_program()
    population = example.population(np.random.default_rng(0), np.zeros(TRAINING_CASE_COUNT))
    features, groups = (
        population.table.select(list(program.features)),
        population.table.select(program.groups),
    )
    return train_model(program, features, population.adverse, groups)


def build(
    settings: Settings,
    examples: Sequence[Example] = EXAMPLES,
    *,
    days: int = WORKING_DAY_COUNT,
    seed: int = 1,
    progress: ProgressCallback = ignore_progress,
) -> dict[Role, str]:
    """Simulate `days` working days of each example, and return an API key for each role."""
    start_times = list_working_days(utc_now(), days)
    clock = SimulatedClock(start_times[0])
    with open_service(settings, create=True, clock=clock) as service:
        for example_index, example in enumerate(examples):
            clock.now = start_times[0] - timedelta(hours=1)
            apply_program(service.registry, example.load_program(), actor=_ACTOR)
            register_model(
                service.registry, example.name, train_example_model(example), actor=_ACTOR
            )
            history = SimulatedHistory(service.decisions, clock, example, seed)
            for day_number, _ in enumerate(history.simulate_days(start_times), start=1):
                progress(example_index * days + day_number, len(examples) * days)
            ScriptedScenarios(history, DEMO_COUNSELOR).run_all()
        clock.now = utc_now()
        for example in examples:
            run_monitors(service, example.name, _ACTOR)
        name_by_role = {Role.COUNSELOR: DEMO_COUNSELOR, Role.SUPERVISOR: SUPERVISOR.name}
        return {
            role: service.keys.create_key(
                name_by_role.get(role, f"demo-{role}"),
                role,
                actor=_ACTOR,
                office=_OFFICE_BY_ROLE.get(role),
            )
            for role in Role
        }
