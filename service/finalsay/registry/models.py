"""Register, promote, shadow and suspend a program's models."""

from finalsay.errors import Conflict, InvalidModel
from finalsay.ledger.transaction import Transaction
from finalsay.program import Program
from finalsay.registry import guard
from finalsay.registry.entries import ModelBody, ModelSelectionBody, SuspensionBody
from finalsay.registry.registry import Registry
from finalsay.registry.state import ProgramState
from finalsay.schemas.comparison import Comparison
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.schemas.models import ModelInfo, Promotion
from finalsay.scoring.loading import find_incompatibility
lazy from finalsay.scoring.card import Candidate


def describe_models(state: ProgramState) -> list[ModelInfo]:
    """Describe every model of the program, in order of registration."""
    return [describe_model(state, version) for version in state.models]


def describe_model(state: ProgramState, version: str) -> ModelInfo:
    """Return a model's status and card, with the guard's objections if it was never active."""
    status_by_version = dict.fromkeys(state.previously_active, "retired")
    status_by_version |= {state.shadow or "": "shadow", state.active or "": "active"}
    record, card = state.get_model_record(version), state.parse_card(version)
    is_guarded = version not in state.previously_active
    return ModelInfo.model_validate(
        {
            "version": version,
            "status": status_by_version.get(version, "candidate"),
            "added_at": record.added_at,
            "added_by": record.by,
            "card": card,
            "grant_rate": guard.compute_baseline_grant_rate(state, card),
            "objections": guard.list_objections(state, card, card.comparison) if is_guarded else [],
            "forced_because": state.force_reasons.get(version),
        }
    )


def require_hosted(program: Program) -> None:
    """Raise `Conflict` if the program takes its advice from the caller."""
    if program.model.source == "caller":
        raise Conflict(
            f"{program.name} takes its advice from the caller, so it has no model of its own to "
            "train, add or promote. Retrain yours on `finalsay export`, and send its advice under "
            'a new `model` name. To host a model here, set source = "hosted" under [model].'
        )


def register_model(
    registry: Registry,
    program_name: str,
    candidate: Candidate,
    *,
    actor: str,
    force_reason: str | None = None,
) -> str:
    """Store `candidate` and return its version.

    If the program has no active model, the candidate is also promoted, provided that the guard has
    no objection or `force_reason` is given.
    """
    with registry.open_update(program_name) as (transaction, state):
        version = add_model(transaction, state, candidate, actor)
        if state.active is None:
            objections = guard.list_objections(state, candidate.card, candidate.card.comparison)
            if force_reason or not objections:
                _record_promotion(transaction, version, actor, objections, force_reason)
    return version


def add_model(
    transaction: Transaction, state: ProgramState, candidate: Candidate, actor: str
) -> str:
    """Append the model's entry and artifact in `transaction`, and return its version.

    Raises:
        InvalidModel: If the model is incompatible with the current program version.
    """
    require_hosted(state.program)
    layout = candidate.layout.model_dump(mode="json")
    if reason := find_incompatibility(layout, state.program):
        raise InvalidModel(reason)
    version = str(len(state.models) + 1)
    body = ModelBody(
        by=actor,
        model=version,
        blob=transaction.store_blob(candidate.artifact),
        layout=layout,
        card=candidate.card.model_dump(mode="json"),
    )
    transaction.append_record(EntryKind.MODEL, body, slot=f"model/{version}")
    return version


def require_compatible_model(state: ProgramState, version: str) -> None:
    """Raise `InvalidModel` unless model `version` can score the program's current features."""
    require_hosted(state.program)
    if reason := find_incompatibility(state.get_model_record(version).layout, state.program):
        raise InvalidModel(reason)


def needs_comparison(state: ProgramState, version: str) -> bool:
    """Return whether promoting `version` needs a comparison with the active model.

    A previously active model is not guarded, so a rollback is never refused.
    """
    return version not in state.previously_active and state.active is not None


def promote_model(
    registry: Registry,
    program_name: str,
    version: str,
    *,
    actor: str,
    force: bool = False,
    reason: str | None = None,
    comparison: Comparison | None = None,
) -> Promotion:
    """Make model `version` the active model.

    Args:
        comparison: A newer comparison to use instead of the one on the model's card.

    Raises:
        PromotionRefused: If the guard objects, unless `force` and `reason` are given.
    """
    with registry.open_update(program_name) as (transaction, state):
        require_compatible_model(state, version)
        card, is_rollback = state.parse_card(version), version in state.previously_active
        comparison = None if is_rollback else comparison or card.comparison
        objections = [] if is_rollback else guard.list_objections(state, card, comparison)
        reason = (
            guard.require_force_reason(version, objections, force, reason) if objections else None
        )
        if version != state.active:
            _record_promotion(transaction, version, actor, objections, reason)
    rates = guard.resolve_grant_rates(state, card, comparison)
    active_baseline_rate = (
        guard.compute_baseline_grant_rate(state, state.parse_card(state.active))
        if state.active
        else None
    )
    return Promotion(
        active=version,
        forced=bool(objections),
        objections=objections,
        grant_rate_before=rates.active if rates else active_baseline_rate,
        grant_rate_after=rates.candidate
        if rates
        else guard.compute_baseline_grant_rate(state, card),
        comparison=comparison,
    )


def _record_promotion(
    transaction: Transaction, version: str, actor: str, objections: list[str], reason: str | None
) -> None:
    """Append a promotion entry. A forced one includes its `reason` and `objections`."""
    body = ModelSelectionBody(by=actor, model=version, forced=bool(objections))
    if objections and reason:
        body["reason"], body["objections"] = reason, objections
    transaction.append_record(EntryKind.PROMOTION, body)


def set_shadow(registry: Registry, program_name: str, version: str | None, *, actor: str) -> None:
    """Set the model that the drift audit scores beside the active one. None clears it."""
    with registry.open_update(program_name) as (transaction, state):
        if version is not None:
            require_compatible_model(state, version)
            if version == state.active:
                raise Conflict(f"Model {version} is active. Choose another as its shadow.")
        if version != state.shadow:
            transaction.append_record(EntryKind.SHADOW, ModelSelectionBody(by=actor, model=version))


def set_suspended(
    registry: Registry, program_name: str, suspended: bool, *, actor: str, reason: str | None = None
) -> None:
    """Suspend or resume advice. While it is suspended, counselors decide without advice."""
    with registry.open_update(program_name) as (transaction, state):
        if suspended != state.suspended:
            transaction.append_record(
                EntryKind.SUSPENSION, SuspensionBody(by=actor, suspended=suspended, reason=reason)
            )
