"""Access rules for counselors and office-scoped supervisors, as pure functions of case state."""

from finalsay.auth.roles import Caller, Role
from finalsay.cases.state import AssessmentState, CaseState
from finalsay.errors import CaseTaken, Forbidden, InvalidInput
from finalsay.ledger.entry import Entry
from finalsay.program import Program
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.schemas.fields import is_same_name


def resolve_counselor_and_office(
    caller: Caller, program: Program, counselor: str | None, office: str | None
) -> tuple[str | None, str | None]:
    """Return the counselor and office of a request, with the caller's own as defaults.

    Raises:
        Forbidden: If the caller's key cannot act for `counselor` or `office`.
    """
    if caller.role == Role.COUNSELOR:
        if counselor and not is_same_name(counselor, caller.name):
            raise Forbidden(f"This key acts only as the counselor '{caller.name}'.", "counselor")
        counselor = caller.name
        if caller.office is None and program.assigns_arms_by_office:
            raise Forbidden(
                "This program assigns arms by office, so a counselor's key needs an office. Make "
                "one with `finalsay keys create NAME --role counselor --office OFFICE`, or for "
                "tokens set FINALSAY_OIDC_OFFICE_CLAIM.",
                "office",
            )
    if caller.office and office and not is_same_name(office, caller.office):
        raise Forbidden(f"This key acts only in the office '{caller.office}'.", "office")
    return counselor, caller.office or office


def require_office_for_arm(program: Program, office: str | None) -> None:
    """Raise `InvalidInput` if the program assigns arms by office and `office` is None."""
    if office is None and program.assigns_arms_by_office:
        raise InvalidInput("office is required: this program assigns arms by office.", "office")


def require_available(caller: Caller, case: CaseState, office: str | None) -> None:
    """Raise `CaseTaken` unless the case is vacant, the counselor's own, or claimable by them."""
    if caller.role != Role.COUNSELOR or case.is_vacant:
        return
    is_own = case.belongs_to(caller.name) and not _awaits_other_office(case, office)
    if not (is_own or can_claim_case(case, caller.name, office)):
        raise CaseTaken(
            "This reference is in use for a case that is not yours. Check it, or ask a supervisor "
            "or a frontend to assign the case to you.",
            "case_id",
        )


def _awaits_other_office(case: CaseState, office: str | None) -> bool:
    """Return whether the case has an open, unassigned assessment for an office but `office`."""
    unassigned = case.holders.get(None)
    return bool(unassigned and unassigned.is_open and not _is_offered_to(unassigned.entry, office))


def _is_offered_to(unassigned: Entry, office: str | None) -> bool:
    return unassigned.office is None or is_same_name(unassigned.office, office)


def may_see_features(caller: Caller, entry: Entry) -> bool:
    """Return False if the caller is a counselor and `entry` was made for someone else."""
    if caller.role != Role.COUNSELOR:
        return True
    if entry.counselor is None:
        return entry.kind == EntryKind.ASSESSMENT and _is_offered_to(entry, caller.office)
    return is_same_name(entry.counselor, caller.name)


def can_claim_case(case: CaseState, counselor: str, office: str | None) -> bool:
    """Return whether `counselor`, who works in `office`, may assign the case to themselves.

    The case must have one open assessment, unassigned and either in `office` or in no office. A
    decided case can be claimed only by a counselor who already owns it.
    """
    # Rescoring a decided case without a counselor does not release it to a colleague.
    if case.decision and not case.belongs_to(counselor):
        return False
    open_assessments = case.open_assessments
    if len(open_assessments) != 1 or open_assessments[0].entry.counselor is not None:
        return False
    return _is_offered_to(open_assessments[0].entry, office)


def is_within_office_scope(caller: Caller, case: CaseState) -> bool:
    """Return False only for an office-scoped supervisor when the case is in another office."""
    return caller.role != Role.SUPERVISOR or not caller.office or case.is_in_office(caller.office)


def may_see_case_state(caller: Caller, case: CaseState) -> bool:
    """Return whether the caller may see the case's current state, beyond their own assessment."""
    if caller.role == Role.COUNSELOR:
        return case.belongs_to(caller.name)
    return is_within_office_scope(caller, case)


def list_visible_dissents(caller: Caller, case: CaseState) -> list[Entry]:
    """Return the pending dissents. A counselor gets only their own: others imply the advice."""
    return [
        dissent
        for dissent in case.pending_dissents
        if caller.role != Role.COUNSELOR or is_same_name(case.get_counselor(dissent), caller.name)
    ]


def may_read_assessment(caller: Caller, case: CaseState, assessment: AssessmentState) -> bool:
    """Return whether the caller may read `assessment`."""
    entry = assessment.entry
    if caller.role == Role.COUNSELOR:
        if entry.counselor is None:
            return assessment.is_open and can_claim_case(case, caller.name, caller.office)
        return is_same_name(entry.counselor, caller.name)
    if caller.role == Role.SUPERVISOR and caller.office:
        return is_same_name(entry.office, caller.office)
    return True
