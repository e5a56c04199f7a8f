"""The two demo examples."""

from collections.abc import Callable
from dataclasses import dataclass

from numpy.random import Generator

from finalsay.bundled import get_bundled_directory
from finalsay.demo import populations
from finalsay.demo.counselors import Belief, Staffing
from finalsay.program import Program, read_program
from finalsay.program.display import Intervention
from finalsay.stats.arrays import Floats


@dataclass(frozen=True)
class Example:
    """A bundled program file, with a population generator and a staffing model."""

    name: str
    population: Callable[[Generator, Floats], populations.Population]
    staffing: Staffing
    cases: int
    """The number of cases decided in the simulated year."""
    always_judges_first: bool = False
    """Whether counselors send an initial judgement even in arms that do not require one."""
    intervention: Intervention | None = None
    """Applied late in the year. The sliding office then returns to its earlier habits."""

    def load_program(self) -> Program:
        return read_program(get_bundled_directory("models") / f"{self.name}.toml")


JOBSEEKERS = Example(
    "jobseekers",
    populations.jobseekers,
    Staffing(
        common=(
            Belief("age", 1.2, above=48),
            Belief("was_long_term", 1.3),
            Belief("income_support", 1.3),
            Belief("health_limit", 1.2),
            Belief("education", 1.1, value="basic"),
            Belief("missed_appointment", 1.1),
            Belief("left_because", -0.9, value="contract_ended"),
        ),
        quirks=(
            Belief("carer", 0.6),
            Belief("driving_licence", -0.6),
            Belief("sector", 0.6, value="manufacturing"),
            Belief("years_worked", -0.6, above=20),
            Belief("earlier_registrations", 0.6, above=1),
        ),
        base_rate=0.28,
        sliding_office="o6",
        confirmation_bias=0.25,
    ),
    cases=6000,
    always_judges_first=True,
    intervention=Intervention(
        name="o6-blind-first", offices=["o6"], blind_first=True, outcome_rates=True
    ),
)

CREDIT = Example(
    "credit",
    populations.credit,
    Staffing(
        common=(
            Belief("late_payments", 1.0, above=0),
            Belief("earlier_default", 1.4),
            Belief("debt_share", 0.9, above=30),
            Belief("employment", -0.9, value="permanent"),
            Belief("customer", -0.9),
            Belief("guarantor", -1.0),
            Belief("housing", 0.8, value="rents"),
        ),
        quirks=(
            Belief("purpose", 0.6, value="debts"),
            Belief("income", -0.6, above=3000),
            Belief("years_in_job", -0.6, above=5),
        ),
        base_rate=0.12,
        offices=3,
        each=6,
        first_office=2,
    ),
    cases=3000,
)

EXAMPLES = (JOBSEEKERS, CREDIT)
