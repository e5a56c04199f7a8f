"""The design of a planned trial, validated against the program."""

from collections import Counter
from dataclasses import dataclass, replace
from math import isfinite

import numpy as np

from finalsay.errors import InvalidInput
from finalsay.experiments.arm_assignment import list_assignments
from finalsay.program import Program
from finalsay.registry.state import ProgramState
from finalsay.schemas.plans import Measure
from finalsay.stats.arrays import Codes

MAX_UNIT_COUNT = 2000
MAX_CASE_COUNT = 10_000_000
RATE_MEASURES = ("grant_rate", "agreement_final", "adverse_rate")
_MAX_CONFIDENCE_DIFFERENCE = 4


@dataclass(frozen=True)
class PlanRequest:
    """The options of `finalsay plan`."""

    cases: int
    effect: float
    units: int | None = None
    measure: Measure = "overlap"
    strata: int | None = None
    spread: float | None = None
    base_rate: float | None = None
    monthly: int | None = None
    seed: int = 0


@dataclass(frozen=True)
class TrialDesign:
    """The size, arms and strata of a trial, and the effect to detect."""

    measure: Measure
    effect: float
    unit: str
    unit_count: int
    """Equal to `case_count` if the unit of assignment is the case."""
    case_count: int
    arm_roles: tuple[int, ...]
    """For each arm: 1 for treated, 0 for control, and -1 if it is not compared."""
    strata_sizes: tuple[int, ...] = ()

    @property
    def strata(self) -> Codes | None:
        """Each unit's stratum code. A larger trial repeats the same stratum sizes."""
        if not self.strata_sizes:
            return None
        return np.repeat(np.arange(self.unit_count), np.resize(self.strata_sizes, self.unit_count))[
            : self.unit_count
        ]

    def resize_units(self, unit_count: int) -> TrialDesign:
        """Return the design with `unit_count` units and the same cases per unit."""
        return replace(
            self,
            unit_count=unit_count,
            case_count=round(self.case_count * unit_count / self.unit_count),
        )

    def resize_cases(self, case_count: int) -> TrialDesign:
        """Return the design with `case_count` cases over the same offices or counselors."""
        return replace(
            self,
            case_count=case_count,
            unit_count=case_count if self.unit == "case" else self.unit_count,
        )


def build_design(state: ProgramState, request: PlanRequest) -> tuple[TrialDesign, list[str]]:
    """Return the design for `request`, with notes on the assumptions made.

    Raises:
        InvalidInput: If an option is missing or out of range.
    """
    program, notes = state.program, []
    unit = program.experiment.unit if program.experiment else "office"
    if program.experiment is None:
        notes.append("The program has no [experiment] yet, so the plan assigns offices.")
    arm_roles = _assign_arm_roles(program, request.measure)
    if not {0, 1} <= set(arm_roles):
        arm_roles = (0, 1)
        notes.append(
            "The plan assumes two arms: one that sees the factors, and one that sees the advice "
            "alone. The program does not have them yet."
            if request.measure == "overlap"
            else "The plan assumes two arms. The program does not have them yet."
        )
    elif request.measure != "overlap" and len(arm_roles) > 2:
        first, second, *_ = program.arms
        notes.append(f"The effect is that of '{second}' against '{first}', among all the arms.")
    if unit == "case" and (request.units or request.strata or request.spread):
        notes.append("Each case is assigned by itself, so --units, --strata and --spread are idle.")
    unit_count = request.cases if unit == "case" else request.units
    if unit_count is None:
        raise InvalidInput(f"--units is required: how many {unit}s will take part?", "units")
    design = TrialDesign(
        request.measure, request.effect, unit, unit_count, request.cases, arm_roles
    )
    _validate_design(program, design, request)
    return replace(design, strata_sizes=_choose_strata_sizes(state, design, request.strata)), notes


def _assign_arm_roles(program: Program, measure: Measure) -> tuple[int, ...]:
    if measure == "overlap":
        return tuple(int(arm.explains) if arm.advice else -1 for arm in program.arms.values())
    return (0, 1, *[-1] * len(program.arms))[: len(program.arms)]


def _choose_strata_sizes(
    state: ProgramState, design: TrialDesign, stratum_count: int | None
) -> tuple[int, ...]:
    """Return `stratum_count` equal strata, or else the recorded draw's if it has this size."""
    if design.unit == "case":
        return ()
    if stratum_count is None:
        recorded_sizes = Counter(assignment.stratum for assignment in list_assignments(state))
        return (
            tuple(recorded_sizes.values())
            if len(recorded_sizes) > 1 and recorded_sizes.total() == design.unit_count
            else ()
        )
    if not 1 <= stratum_count <= design.unit_count / 2:
        raise InvalidInput(
            f"--strata is the number of strata, from 1 to {design.unit_count // 2}: each needs at "
            f"least two {design.unit}s.",
            "strata",
        )
    return (
        tuple(map(len, np.array_split(range(design.unit_count), stratum_count)))
        if stratum_count > 1
        else ()
    )


def _validate_design(program: Program, design: TrialDesign, request: PlanRequest) -> None:
    arm_count, is_rate = len(design.arm_roles), design.measure in RATE_MEASURES
    if design.unit != "case" and not arm_count <= design.unit_count <= MAX_UNIT_COUNT:
        raise InvalidInput(
            f"--units must be from {arm_count} (one per arm) to {MAX_UNIT_COUNT:,}, not "
            f"{design.unit_count:,}.",
            "units",
        )
    if (
        not (min_case_count := max(design.unit_count, 2 * arm_count))
        <= design.case_count
        <= MAX_CASE_COUNT
    ):
        raise InvalidInput(
            f"--cases counts the whole trial, and must be from {min_case_count:,} to "
            f"{MAX_CASE_COUNT:,}, not {design.case_count:,}.",
            "cases",
        )
    max_effect = 1 if is_rate else _MAX_CONFIDENCE_DIFFERENCE
    scale = "a share, such as 0.05 for 5 cases in 100" if is_rate else "in points of confidence"
    if not isfinite(design.effect) or abs(design.effect) >= max_effect:
        raise InvalidInput(
            f"--effect is {scale}, between -{max_effect} and {max_effect}, not {design.effect:g}.",
            "effect",
        )
    if request.spread is not None and not 0 <= request.spread < max_effect:
        raise InvalidInput(
            f"--spread is {scale}, from 0 to {max_effect}, not {request.spread:g}.", "spread"
        )
    if request.base_rate is not None and not (is_rate and 0 < request.base_rate < 1):
        raise InvalidInput("--base-rate is between 0 and 1, for a measure that is a rate.")
    if design.measure == "adverse_rate" and program.outcome.observed != "always":
        raise InvalidInput(
            "The decision hides some outcomes in this program, so the arms' adverse rates cannot "
            "be compared. Plan for grant_rate instead.",
            "measure",
        )
