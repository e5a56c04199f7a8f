"""Who may act as a case's supervisor, as pure functions of the case's whole history."""

from finalsay.auth.roles import Caller, Role
from finalsay.cases.state import AssessmentState, CaseState
from finalsay.schemas.fields import is_same_name, normalize_name


def may_supervise(caller: Caller, case: CaseState) -> bool:
    """Return whether the caller is a supervisor who never held the case nor was overruled on it."""
    if caller.role not in (Role.SUPERVISOR, Role.ADMIN):
        return False
    name = normalize_name(caller.name)
    return name not in case.counselors and name not in case.overruled_deciders


def may_rule(caller: Caller, case: CaseState) -> bool:
    """Return whether the caller may supervise the case, and has never denied it."""
    return may_supervise(caller, case) and normalize_name(caller.name) not in case.deniers


def is_recused(caller: Caller, case: CaseState, assessment: AssessmentState) -> bool:
    """Return whether a supervisor who is not independent would decide for another counselor."""
    return (
        caller.role == Role.SUPERVISOR
        and not may_supervise(caller, case)
        and not is_same_name(caller.name, assessment.entry.counselor)
    )


def may_reassign(caller: Caller, case: CaseState) -> bool:
    """Return whether the caller may give a decided case to a counselor.

    A frontend may do so only to get an automatic decision reviewed.
    """
    is_automatic = case.decision is not None and case.decision.basis == "automatic"
    return may_supervise(caller, case) or (is_automatic and caller.role == Role.FRONTEND)
