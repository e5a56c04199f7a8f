"""Apply a program file as a new program version."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from finalsay.errors import Conflict, IncompatibleChange
from finalsay.program import Program
from finalsay.registry.entries import ModelSelectionBody, VersionBody
from finalsay.registry.registry import Registry
from finalsay.registry.state import CONFIGURATION_KINDS, ProgramState
from finalsay.schemas.entry_kinds import CASE_OPENING_KINDS, EntryKind
from finalsay.schemas.fields import normalize_name
from finalsay.scoring.loading import find_incompatibility


@dataclass(frozen=True)
class ApplyResult:
    """The result of applying a program file. `changed` is false if no version was created."""

    program: str
    version: int
    changed: bool
    notes: list[str] = field(default_factory=list)


def apply_program(
    registry: Registry,
    program: Program,
    *,
    actor: str,
    expected_version: int | None = None,
    objections: Sequence[str] = (),
    force_reason: str | None = None,
) -> ApplyResult:
    """Store `program` as a new version, unless it equals the current version.

    Args:
        expected_version: The number that the new version must get, if the change was previewed.
        objections: What `force_reason` passes over. Both are recorded with the version.

    Raises:
        Conflict: If the new version would not be `expected_version`.
        IncompatibleChange: If the change conflicts with stored cases, arm assignments or the
            active model.
    """
    with registry.ledger.open_transaction(program.name, start_chain=True) as transaction:
        state = ProgramState().apply_entries(transaction.list_by_kinds(CONFIGURATION_KINDS))
        if state.version and state.program.to_stored_dict() == program.to_stored_dict():
            return ApplyResult(program.name, state.version, changed=False)
        version = state.version + 1
        if expected_version not in (None, version):
            raise Conflict(
                f"Version {state.version} of {program.name} was applied while this change was "
                "checked. Apply the file again."
            )
        first_case = transaction.repository.find_first_position(CASE_OPENING_KINDS)
        incompatible_models = validate_program_change(state, program, first_case)
        body = VersionBody(by=actor, version=version, program=program.to_stored_dict())
        if objections and force_reason:
            body["reason"], body["objections"] = force_reason, list(objections)
        transaction.append_record(EntryKind.VERSION, body, slot=f"version/{version}")
        for kind in incompatible_models:
            transaction.append_record(kind, ModelSelectionBody(by=actor, model=None))
    registry.load_state(program.name)
    return ApplyResult(program.name, version, changed=True, notes=[*incompatible_models.values()])


def _require_stable_arms(state: ProgramState, new_program: Program) -> None:
    """Raise `IncompatibleChange` if `new_program` moves an assigned unit to another arm."""
    if new_program.experiment is None:
        return
    unit = new_program.experiment.unit
    drawn_arms = {
        normalize_name(draw.member): (draw.arm, True) for draw in state.draws if draw.unit == unit
    }
    for name, arm in new_program.arms.items():
        for member in arm.members:
            assigned_arm, _ = state.arms.get((unit, member)) or drawn_arms.get(
                normalize_name(member), (name, False)
            )
            if assigned_arm != name and assigned_arm in new_program.arms:
                raise IncompatibleChange(
                    f"The {new_program.experiment.unit} {member} is already in the arm "
                    f"'{assigned_arm}', and keeps it for good. To start another experiment, give "
                    "the arms new names."
                )


def validate_program_change(
    state: ProgramState, new_program: Program, first_case: int | None
) -> dict[EntryKind, str]:
    """Check that `new_program` can follow `state`, whose first case is at position `first_case`.

    Returns:
        A note for each model that the change deactivates, by the kind of entry that does so.

    Raises:
        IncompatibleChange: If the change conflicts with stored cases, arm assignments or the
            active model.
    """
    if first_case and (rule := state.find_breaking_change(new_program, since=first_case)):
        raise IncompatibleChange(
            f"{new_program.name} already holds cases, so {rule}. Give the changed one a new name."
        )
    _require_stable_arms(state, new_program)
    notes = {}
    for kind, version in ((EntryKind.PROMOTION, state.active), (EntryKind.SHADOW, state.shadow)):
        if version and (reason := find_incompatibility(state.models[version].layout, new_program)):
            if first_case and kind == EntryKind.PROMOTION:
                raise IncompatibleChange(
                    f"The active model {version} would no longer fit. {reason} To retire a "
                    "feature, mark it `input = false`, train and promote a model, then remove it."
                )
            notes[kind] = f"Model {version} no longer fits, and is out of use. {reason}"
    return notes
