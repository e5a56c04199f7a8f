"""Assign an assessment to an arm of the program's experiment."""

from typing import NamedTuple

from finalsay.cases.context import DecisionContext
from finalsay.cases.imported_arms import load_imported_arms
from finalsay.cases.state import CaseState
from finalsay.errors import JustChanged
from finalsay.ledger.secrets import draw_keyed_uniform
from finalsay.ledger.transaction import Transaction
from finalsay.program import Program
from finalsay.registry.entries import ArmBody
from finalsay.registry.state import ProgramState
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.schemas.fields import is_same_name, normalize_name


class ArmAssignment(NamedTuple):
    """An assessment's arm, and whether it was drawn at random."""

    name: str | None
    """None while the experiment's unit is unknown."""
    randomised: bool


def assign_arm(
    context: DecisionContext,
    transaction: Transaction,
    program: Program,
    case: CaseState,
    members: dict[str, str | None],
) -> ArmAssignment:
    """Return the assessment's arm. An office's or counselor's first draw appends an ARM entry.

    Args:
        members: The case id, the counselor and the office, keyed by experiment unit.

    Raises:
        JustChanged: If a draw is needed and the experiment has changed since `program` was read.
    """
    if program.experiment is None:
        return ArmAssignment(next(iter(program.arms)), randomised=False)
    unit = program.experiment.unit
    if (member := members[unit]) is None:
        return ArmAssignment(None, randomised=False)
    if unit == "case":
        return ArmAssignment(_draw_case_arm(context, program, case, member), randomised=True)
    existing = context.registry.get_cached_state(program.name).arms.get((unit, member))
    if existing and existing[0] in program.arms:
        return ArmAssignment(*existing)
    state = context.registry.load_state_for_update(transaction)
    existing = _find_existing_arm(state, unit, member)
    if existing and existing[0] in program.arms:
        return ArmAssignment(*existing)
    if state.program.experiment != program.experiment:
        raise JustChanged("The arms changed while the case was scored. Send it again.")
    body = _find_fixed_arm(transaction, program, unit, member) or _draw_member_arm(
        context.secrets.arms, state, program, unit, member
    )
    # A member is reassigned only when a later program version has removed its arm.
    slot_prefix = f"arm/{state.position}" if existing else "arm"
    transaction.append_record(EntryKind.ARM, body, slot=f"{slot_prefix}/{unit}/{member}")
    return ArmAssignment(body["arm"], randomised=body["block"] is not None)


def _find_fixed_arm(
    transaction: Transaction, program: Program, unit: str, member: str
) -> ArmBody | None:
    """Return the arm that lists `member`, or else the one arm of its imported rows, if any."""
    for name, arm in program.arms.items():
        if any(is_same_name(declared_member, member) for declared_member in arm.members):
            return ArmBody(unit=unit, member=member, arm=name, block=None)
    imported_arm = load_imported_arms(transaction.repository, unit).get(normalize_name(member))
    if imported_arm is None or imported_arm not in program.arms:
        return None
    return ArmBody(unit=unit, member=member, arm=imported_arm, block=None)


def _draw_member_arm(
    secret: bytes, state: ProgramState, program: Program, unit: str, member: str
) -> ArmBody:
    """Draw an arm for `member` by permuted-block randomization."""
    block = [name for name in state.block if name in program.open_arms] or list(program.open_arms)
    draw = draw_keyed_uniform(secret, program.name, f"{state.position}/{unit}/{member}")
    drawn_arm = block.pop(int(draw * len(block)))
    return ArmBody(unit=unit, member=member, arm=drawn_arm, block=block)


def _find_existing_arm(state: ProgramState, unit: str, member: str) -> tuple[str, bool] | None:
    """Return the arm stored for `member`, preferring one that the program still has.

    Other spellings of the name also match if the program declares its offices, which may respell
    one, or if the member was drawn from a list.
    """
    exact_match = state.arms.get((unit, member))
    if exact_match and exact_match[0] in state.program.arms:
        return exact_match
    drawn_members = ((draw.unit, draw.member) for draw in state.draws)
    candidates = state.arms if state.program.offices else drawn_members
    key = normalize_name(member)
    matches = [
        state.arms[candidate_unit, name]
        for candidate_unit, name in candidates
        if candidate_unit == unit and normalize_name(name) == key
    ]
    current_matches = (match for match in matches if match[0] in state.program.arms)
    return next(current_matches, matches[0] if matches else exact_match)


def _draw_case_arm(
    context: DecisionContext, program: Program, case: CaseState, case_id: str
) -> str:
    """Return the case's previous arm, or else draw one from a keyed hash of its id."""
    # The hash alone would move the case whenever arms are added or removed.
    for assessment in reversed(case.assessments.values()):
        if assessment.arm_name in program.arms:
            return str(assessment.arm_name)
    draw = draw_keyed_uniform(context.secrets.arms, program.name, case_id)
    return sorted(program.arms)[int(draw * len(program.arms))]
