"""Preview a change to a program on its recent cases, and guard it like a change of model."""

from dataclasses import dataclass, field, replace

lazy import numpy as np
lazy import polars as pl

from finalsay.errors import IncompatibleChange
from finalsay.program import Program
from finalsay.program.rendering import KeyChange, list_key_changes
from finalsay.registry.programs import apply_program, validate_program_change
from finalsay.registry.state import ProgramState
from finalsay.schemas.comparison import MAX_GRANT_RATE_SHIFT, GrantRates
from finalsay.schemas.entry_kinds import CASE_OPENING_KINDS, EntryKind
from finalsay.service import Service
lazy from finalsay.retraining import routing_preview
lazy from finalsay.retraining.decided_cases import DecidedCases
lazy from finalsay.retraining.sampling import IS_TRUNCATED, filter_representative

RECENT_CASE_COUNT = 5000


@dataclass(frozen=True)
class GrantRateEffect:
    """The share of cases that the advice and the lottery grant, before and after a change."""

    cases: int
    """The number of recent cases. It is 0 if the rates come from the active model's baseline."""
    before: float
    after: float


@dataclass(frozen=True)
class ProgramChange:
    """What applying a program file does. `changed` is false if it equals the current version."""

    program: str
    version: int
    changed: bool
    applied: bool = False
    changes: list[KeyChange] = field(default_factory=list)
    grant_rate: GrantRateEffect | None = None
    routing: routing_preview.RoutingPreview | None = None
    objections: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def preview_program_change(service: Service, program: Program) -> ProgramChange:
    """Return what applying `program` would do, without writing to the ledger.

    Raises:
        IncompatibleChange: If the change conflicts with stored cases, arms or the active model.
    """
    if program.name not in service.ledger.list_programs():
        return ProgramChange(program.name, 1, changed=True)
    state = service.registry.load_state(program.name)
    if not (changes := list_key_changes(state.program, program)):
        return ProgramChange(program.name, state.version, changed=False)
    with service.ledger.open_repository(program.name) as entries:
        first_case = entries.find_first_position(CASE_OPENING_KINDS)
        has_live_decisions = entries.find_first_position([EntryKind.DECISION]) is not None
    notes = list(validate_program_change(state, program, first_case).values())
    effect = _measure_on_recent_cases(service, state, program) if first_case else None
    routing = None
    if first_case and (program.rules or program.automation or state.program.rules):
        projection = service.datasets.refresh_projection(program.name)
        recent = routing_preview.load_recent_cases(service.ledger, projection, RECENT_CASE_COUNT)
        routing = routing_preview.preview_routing(program, recent) if recent else None
        versions, scored = (state.program, program), [case for case in recent if case.level]
        if scored and any(rule.action == "deny" for version in versions for rule in version.rules):
            rates = (routing_preview.compute_grant_rate(version, scored) for version in versions)
            effect = GrantRateEffect(len(scored), *rates)
    effect = effect or _measure_on_baseline(state, program)
    return ProgramChange(
        program.name,
        state.version + 1,
        changed=True,
        changes=changes,
        grant_rate=effect,
        routing=routing,
        objections=_list_objections(effect) if effect and has_live_decisions else [],
        notes=notes,
    )


def apply_program_change(
    service: Service,
    program: Program,
    preview: ProgramChange,
    *,
    actor: str,
    force_reason: str | None = None,
) -> ProgramChange:
    """Apply `program`, of which `preview` is the result of `preview_program_change`.

    Raises:
        IncompatibleChange: If `preview` has objections and there is no `force_reason`.
        Conflict: If another version was applied after `preview` was made.
    """
    if not preview.changed:
        return preview
    if preview.objections and not force_reason:
        raise IncompatibleChange(
            f"{program.name} was not changed. {' '.join(preview.objections)} To apply it all the "
            'same, give --force --reason "TEXT". The reason goes on the record.'
        )
    result = apply_program(
        service.registry,
        program,
        actor=actor,
        expected_version=preview.version,
        objections=preview.objections,
        force_reason=force_reason,
    )
    return replace(
        preview,
        version=result.version,
        changed=result.changed,
        applied=result.changed,
        notes=result.notes,
    )


def _list_objections(effect: GrantRateEffect) -> list[str]:
    rates = GrantRates(cases=effect.cases, candidate=effect.after, active=effect.before)
    if not rates.exceeds_max_shift:
        return []
    return [
        f"The change moves the grant rate by more than {100 * MAX_GRANT_RATE_SHIFT:.0f} points, "
        f"from {effect.before:.1%} to {effect.after:.1%}."
    ]


def _measure_on_recent_cases(
    service: Service, state: ProgramState, program: Program
) -> GrantRateEffect | None:
    """Return the effect on the latest decided cases, or None if none has advice."""
    cases = DecidedCases(service.ledger, service.datasets.refresh_projection(program.name))
    recent = _select_recent_advice(service, cases)
    if recent.is_empty():
        return None
    before, after = (
        _add_lottery_grants(version, np.mean(_classify_grants(version, recent).to_numpy()))
        for version in (state.program, program)
    )
    return GrantRateEffect(recent.height, before, after)


def _select_recent_advice(service: Service, cases: DecidedCases) -> pl.DataFrame:
    """Return the latest cases, with the active model's scores if the program hosts one."""
    state = cases.state
    if state.active and state.program.model.source == "hosted":
        model = service.registry.get_scorer(state.program.name, state.active)
        recent = _select_latest(filter_representative(cases, cases.rows, model.features))
        if recent.height:
            return recent.with_columns(model_probability=model.predict(cases.load_features(recent)))
    return _select_latest(cases.all_rows.filter(~IS_TRUNCATED, pl.col("model_level").is_not_null()))


def _select_latest(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sort("decided_at", "position").tail(RECENT_CASE_COUNT)


def _classify_grants(program: Program, rows: pl.DataFrame) -> pl.Series:
    """Return whether each row's advice is a grant: by its probability, or else by its level."""
    is_positive = pl.col("model_level") >= program.first_positive_index
    if program.thresholds:
        is_positive = (pl.col("model_probability") >= program.grant_threshold).fill_null(
            is_positive
        )
    return rows.select(is_positive != program.grants_low).to_series()


def _measure_on_baseline(state: ProgramState, program: Program) -> GrantRateEffect | None:
    """Return the effect on the active model's baseline, or None if there is none."""
    if state.active is None or not program.thresholds:
        return None
    card, rates = state.parse_card(state.active), []
    for version in (state.program, program):
        if (rate := card.compute_grant_rate(version.grant_threshold, version.grants_low)) is None:
            return None
        rates.append(_add_lottery_grants(version, rate))
    return GrantRateEffect(0, *rates)


def _add_lottery_grants(program: Program, advised_rate: float) -> float:
    return float(advised_rate + (1 - advised_rate) * program.policy.exploration_rate)
