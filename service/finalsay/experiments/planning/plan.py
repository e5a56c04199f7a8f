"""A trial's simulated power, and the size that reaches the target power."""

from collections.abc import Callable
from math import ceil, floor, log10, sqrt

from finalsay.audits.confidence_by_overlap.summary import VERDICT_ALPHA
from finalsay.audits.core.dataset import AuditDataset
from finalsay.experiments.planning.case_pool import ASSUMED_MATCHES, CasePool
from finalsay.experiments.planning.design import (
    MAX_CASE_COUNT,
    MAX_UNIT_COUNT,
    RATE_MEASURES,
    PlanRequest,
    TrialDesign,
    build_design,
)
from finalsay.experiments.planning.lottery import plan_reliance
from finalsay.experiments.planning.simulator import Simulator, compute_min_p_value
from finalsay.experiments.planning.variation import estimate_variation, select_recent_rows
from finalsay.progress import ProgressCallback, ignore_progress
from finalsay.registry.state import ProgramState
from finalsay.schemas.plans import Basis, Plan, SimulatedSize, Size

TARGET_POWER = 0.8
TRIAL_COUNT = 1000
_CURVE_TRIAL_COUNT = 300
_MAX_EXPANSION_STEPS = 6
_BISECTION_STEPS = 3
_MIN_SIZE_RATIO = 1.12
_HIGH_POWER = 0.9
_LOW_POWER = 0.3
_MAX_POINT_COUNT = 1 + 2 * (_MAX_EXPANSION_STEPS + _BISECTION_STEPS + 1)
_EFFECT_TEMPLATES = {
    "overlap": "an overlap effect of {:g} points of confidence",
    "confidence": "a difference of {:g} points in confidence",
    "grant_rate": "a difference in grants of {:g} cases in 100",
    "agreement_final": "a difference in agreement with the model of {:g} cases in 100",
    "adverse_rate": "a difference in adverse outcomes of {:g} cases in 100",
}

type PowerCurve = dict[int, SimulatedSize]


def plan_trial(
    state: ProgramState,
    dataset: AuditDataset,
    request: PlanRequest,
    progress: ProgressCallback = ignore_progress,
) -> Plan:
    """Simulate the requested trial, and search for the sizes that reach `TARGET_POWER`."""
    design, notes = build_design(state, request)
    history = select_recent_rows(dataset)
    pool = CasePool(history) if design.measure == "overlap" else None
    variation = estimate_variation(history, pool.history_overlap if pool else None, design, request)
    simulator, point_count = Simulator(variation, pool, request.seed), 0

    def simulate(size: TrialDesign, trial_count: int = _CURVE_TRIAL_COUNT) -> SimulatedSize:
        nonlocal point_count
        progress(point_count, max(_MAX_POINT_COUNT, point_count + 1))
        point_count += 1
        return simulator.estimate_power(size, trial_count)

    requested, arm_count = simulate(design, TRIAL_COUNT), len(design.arm_roles)
    by_units: PowerCurve = {}
    by_cases = {design.case_count: requested}
    needed = cases_needed = None
    if design.effect:
        min_case_count = (
            2 * arm_count if design.unit == "case" else max(design.unit_count, 2 * arm_count)
        )
        cases_needed = _search_required_size(
            by_cases,
            lambda count: simulate(design.resize_cases(count)),
            min_case_count,
            MAX_CASE_COUNT,
        )
        if design.unit == "case":
            needed = Size(units=cases_needed, cases=cases_needed) if cases_needed else None
        else:
            by_units[design.unit_count] = requested
            max_unit_count = min(
                MAX_UNIT_COUNT, MAX_CASE_COUNT * design.unit_count // design.case_count
            )
            unit_count = _search_required_size(
                by_units,
                lambda count: simulate(design.resize_units(count)),
                2 * arm_count,
                max_unit_count,
                arm_count,
            )
            needed = (
                Size(units=unit_count, cases=design.resize_units(unit_count).case_count)
                if unit_count
                else None
            )

    min_p_value = compute_min_p_value(design)
    return Plan(
        program=state.program.name,
        measure=design.measure,
        effect=design.effect,
        unit=design.unit,
        units=design.unit_count,
        cases=design.case_count,
        strata=len(design.strata_sizes) or 1,
        summary=_summarize_plan(
            design, requested, needed, cases_needed, min_p_value, by_units, by_cases
        ),
        power=requested.power,
        power_low=max(requested.power - requested.margin, 0),
        power_high=min(requested.power + requested.margin, 1),
        trials=requested.trials,
        smallest_p=min_p_value,
        needed=needed,
        cases_needed=cases_needed,
        by_units=[by_units[size] for size in sorted(by_units)],
        by_cases=[by_cases[size] for size in sorted(by_cases)],
        basis=variation.basis | _build_overlap_basis(pool),
        reliance=plan_reliance(history, design, request.monthly),
        notes=notes + _build_plan_notes(design, pool),
    )


def _search_required_size(
    curve: PowerCurve,
    simulate: Callable[[int], SimulatedSize],
    min_size: int,
    max_size: int,
    step: int = 0,
) -> int | None:
    """Add points to `curve`, and return the smallest size that reaches `TARGET_POWER`.

    Sizes are multiples of `step`, or have two significant digits if it is 0. Returns None if no
    simulated size reaches the target.
    """

    def round_size(size: float) -> int:
        multiple = step or 10 ** max(floor(log10(size)) - 1, 0)
        return min(max(ceil(size / multiple) * multiple, min_size), max_size)

    def add_point(size: float) -> None:
        # Skip a size close to an existing one, since they would differ only by simulation noise.
        rounded_size = round_size(size)
        if all(
            max(rounded_size / other, other / rounded_size) > _MIN_SIZE_RATIO for other in curve
        ):
            curve[rounded_size] = simulate(rounded_size)

    for _ in range(_MAX_EXPANSION_STEPS):
        if (max_power := curve[max(curve)].power) < _HIGH_POWER:
            add_point(
                max(curve)
                * (4 if max_power < _LOW_POWER / 3 else 2 if max_power < TARGET_POWER else 1.5)
            )
        elif (min_power := curve[min(curve)].power) > _LOW_POWER:
            add_point(min(curve) / (4 if min_power > _HIGH_POWER else 2))
    if curve[min(curve)].power > _LOW_POWER / 2:
        add_point(min(curve) / 2)
    for _ in range(_BISECTION_STEPS):
        under, over = _bracket_target_power(curve)
        if under and over:
            add_point(sqrt(under * over))
    under, over = _bracket_target_power(curve)
    if not (under and over):
        return over
    low, high = curve[under].power, curve[over].power
    return min(round_size(under * (over / under) ** ((TARGET_POWER - low) / (high - low))), over)


def _bracket_target_power(curve: PowerCurve) -> tuple[int | None, int | None]:
    """Return the largest size below `TARGET_POWER`, and the next larger size."""
    under = max((size for size, point in curve.items() if point.power < TARGET_POWER), default=None)
    return under, min((size for size in curve if size > (under or 0)), default=None)


def describe_effect(measure: str, effect: float) -> str:
    """Return a noun phrase for an effect of this size on `measure`."""
    return _EFFECT_TEMPLATES[measure].format(effect * (100 if measure in RATE_MEASURES else 1))


def _summarize_plan(
    design: TrialDesign,
    requested: SimulatedSize,
    required_size: Size | None,
    cases_needed: int | None,
    min_p_value: float,
    power_by_unit_count: PowerCurve,
    power_by_case_count: PowerCurve,
) -> str:
    """Return the plan's summary sentences."""

    def describe_size(size: Size) -> str:
        units = "" if design.unit == "case" else f"{size.units:,} {design.unit}s and "
        return f"{units}{size.cases:,} cases"

    frequency = f"in {round(requested.power * 100)} of 100 simulated trials"
    if not design.effect:
        return (
            f"With {describe_size(requested)} and no real effect, the audit states a false one "
            f"{frequency}."
        )
    effect = describe_effect(design.measure, design.effect)
    parts = [f"With {describe_size(requested)}, the audit finds {effect} {frequency}."]
    if design.measure == "overlap" and min_p_value > VERDICT_ALPHA:
        parts.append(
            f"These {design.unit}s can be assigned in only {round(1 / min_p_value)} ways, which is "
            "too few to rule out chance."
        )
    if required_size is None:
        curve = power_by_unit_count or power_by_case_count
        parts.append(f"Even {describe_size(curve[max(curve)])} would not reach 80 in 100.")
    elif requested.power >= TARGET_POWER:
        parts.append(f"That is enough: about {describe_size(required_size)} would reach 80 in 100.")
    else:
        parts.append(f"Reaching 80 in 100 takes about {describe_size(required_size)}.")
    if power_by_unit_count and requested.power < TARGET_POWER:
        same = f"With the same {design.unit_count:,} {design.unit}s"
        parts.append(
            f"{same}, it takes about {cases_needed:,} cases."
            if cases_needed
            else f"{same}, even {max(power_by_case_count):,} cases are not enough."
        )
    return " ".join(parts)


def _build_overlap_basis(pool: CasePool | None) -> dict[str, Basis]:
    if pool is None:
        return {}
    label = "Factors of a case that match counselors' beliefs, on average"
    if pool.history_overlap is None:
        return {"matches": Basis(label=label, value=ASSUMED_MATCHES, source="assumed")}
    return {
        "matches": Basis(label=label, value=float(pool.overlap_counts.mean()), source="history")
    }


def _build_plan_notes(design: TrialDesign, pool: CasePool | None) -> list[str]:
    notes = []
    if pool and pool.history_overlap is None:
        reason = (
            "The history shows no belief that counselors share"
            if pool.has_enough_history
            else "There are too few past decisions with factors to show what counselors believe"
        )
        notes.append(
            f"{reason}, so the plan assumes that the audit will know their beliefs. It learns them "
            "best from first judgements made before the advice; without those, the power is lower."
        )
    if design.strata_sizes:
        notes.append(
            f"The plan takes no credit for {design.unit}s being alike within strata. If they are, "
            "give the differences that remain as --spread."
        )
    return notes
