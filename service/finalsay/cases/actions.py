"""List the actions that a caller may take now, so that a screen offers no other."""

from finalsay.auth.roles import ALLOWED_ROLES, Action, Caller, Role
from finalsay.cases import independence, policy
from finalsay.cases.ownership import can_claim_case, may_see_case_state
from finalsay.cases.state import AssessmentState, CaseState
from finalsay.schemas.assessments import CaseAction


def list_case_actions(case: CaseState, caller: Caller) -> list[CaseAction]:
    """Return the caller's actions on the case as a whole: assign, appeal and rule."""
    actions: list[CaseAction] = ["assign"] if _may_assign(case, caller) else []
    if case.decision is None or case.decision.grant or not may_see_case_state(caller, case):
        return actions
    if case.open_appeal is None and caller.role in ALLOWED_ROLES[Action.APPEAL]:
        actions.append("appeal")
    if case.open_appeal and independence.may_rule(caller, case):
        actions.append("rule")
    return actions


def list_assessment_actions(
    case: CaseState, assessment: AssessmentState, caller: Caller, *, has_refused_level: bool
) -> list[CaseAction]:
    """Return the caller's actions on `assessment`, followed by those on its case.

    Args:
        has_refused_level: Whether the caller can see that the policy refuses some level.
    """
    actions: list[CaseAction] = []
    if caller.role not in ALLOWED_ROLES[Action.DECIDE]:
        return actions
    if assessment.status == "awaiting_initial":
        if caller.role in ALLOWED_ROLES[Action.ASSESS]:
            actions.append("initial")
    elif _accepts_decision(case, assessment, caller):
        is_supervisor = independence.may_supervise(caller, case)
        if is_supervisor or not policy.is_reserved_for_supervisor(case, assessment):
            actions.append("correct" if case.decision else "decide")
        if is_supervisor:
            actions.append("supervise")
            if assessment.pending_approval:
                actions.append("approve")
        if has_refused_level:
            actions.append("dissent")
    if assessment.is_open and (assessment.entry.counselor or caller.role != Role.COUNSELOR):
        actions.append("withdraw")
    return actions + list_case_actions(case, caller)


def may_decide_unassigned(case: CaseState, assessment: AssessmentState, caller: Caller) -> bool:
    """Return whether the caller is a supervisor whose decision needs no counselor."""
    if not independence.may_supervise(caller, case):
        return False
    decision = case.decision
    replaces_decision_without_counselor = decision is not None and (
        decision.basis == "rule"
        or decision.source.position in (assessment.entry.position, assessment.copy_of)
    )
    return replaces_decision_without_counselor or policy.is_escalated(case, assessment)


def _accepts_decision(case: CaseState, assessment: AssessmentState, caller: Caller) -> bool:
    if assessment.entry.counselor is None and not may_decide_unassigned(case, assessment, caller):
        return False
    is_target = assessment.is_open or (
        assessment is case.decided_assessment and policy.is_correctable(case, assessment)
    )
    return (
        is_target
        and may_see_case_state(caller, case)
        and not independence.is_recused(caller, case, assessment)
    )


def _may_assign(case: CaseState, caller: Caller) -> bool:
    if caller.role == Role.COUNSELOR:
        return can_claim_case(case, caller.name, caller.office)
    if caller.role not in ALLOWED_ROLES[Action.ASSIGN] or not may_see_case_state(caller, case):
        return False
    return bool(case.open_assessments) or (
        case.decided_assessment is not None and independence.may_reassign(caller, case)
    )
