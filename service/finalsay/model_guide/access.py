"""Decide who may read the model guide. It would undo an arm that hides the advice or factors."""

from finalsay.auth.roles import Caller, Role
from finalsay.cases.context import DecisionContext
from finalsay.cases.display import find_display_changes
from finalsay.errors import Forbidden
from finalsay.program import Arm
from finalsay.registry.state import ProgramState
from finalsay.schemas.fields import is_same_name
from finalsay.schemas.model_guide import ModelGuideQuery


def may_read_guide(
    context: DecisionContext, caller: Caller, state: ProgramState, query: ModelGuideQuery
) -> bool:
    """Return whether every display that the reader could get shows both advice and factors.

    An office or counselor that is not known is assumed to be in any arm or intervention.
    """
    if caller.role == Role.AUDITOR:
        return True
    program, now = state.program, context.ledger.clock()
    members = {"counselor": query.counselor, "office": caller.office or query.office}
    if caller.role in (Role.COUNSELOR, Role.SUPERVISOR):
        counselor = caller.name if caller.role == Role.COUNSELOR else None
        members = {"counselor": counselor, "office": caller.office}
    may_be_hidden = any(
        intervention.explain is False and intervention.members and not members[intervention.unit]
        for intervention in program.list_active_interventions(now)
    )
    displays = (
        arm.model_copy(
            update=find_display_changes(program, arm, members["counselor"], members["office"], now)
        )
        for arm in _list_possible_arms(state, members)
    )
    return not (state.suspended or may_be_hidden) and all(arm.explains for arm in displays)


def require_guide_access(
    context: DecisionContext, caller: Caller, state: ProgramState, query: ModelGuideQuery
) -> None:
    """Raise `Forbidden` unless `may_read_guide`."""
    if not may_read_guide(context, caller, state, query):
        raise Forbidden(
            "The guide to the model is not available where the advice or its factors may be "
            "hidden. A frontend must name the counselor and the office."
        )


def _list_possible_arms(state: ProgramState, members: dict[str, str | None]) -> list[Arm]:
    """Return the arm of the reader's unit, or every arm if that is not settled."""
    program = state.program
    unit = program.experiment.unit if program.experiment else ""
    member = members.get(unit)
    assigned = [
        program.arms[arm]
        for (assigned_unit, name), (arm, _) in state.arms.items()
        if assigned_unit == unit and is_same_name(name, member) and arm in program.arms
    ]
    declared = [
        arm
        for arm in program.arms.values()
        if any(is_same_name(name, member) for name in arm.members)
    ]
    return assigned or declared or list(program.arms.values())
