"""Read a case's full record. The read itself is appended to the case's history."""

from finalsay.auth.roles import Caller, Role
from finalsay.cases import policy
from finalsay.cases.actions import list_case_actions
from finalsay.cases.context import DecisionContext
from finalsay.cases.events.bookkeeping import READ
from finalsay.cases.events.catalog import EVENTS_BY_KIND
from finalsay.cases.events.imports import ImportedRowBody
from finalsay.cases.import_status import load_finished_histories
from finalsay.cases.masking import StaffMask
from finalsay.cases.repository import append_events, list_id_spellings, load_case_by_id
from finalsay.cases.state import AssessmentState, CaseState
from finalsay.cases.views import (
    build_appeal_view,
    build_assessment_fields,
    build_override_fields,
    build_ruling_view,
    may_see_hidden_advice,
    plan_first_view,
)
from finalsay.ledger.entry import Entry, from_micros
from finalsay.ledger.store import Write
from finalsay.ledger.transaction import Transaction
from finalsay.schemas.assessments import Decision
from finalsay.schemas.cases import Case, CaseAssessment, Event, ImportedJudgement, Outcome
from finalsay.schemas.entry_kinds import ActorBody, EntryKind


def read_case(
    context: DecisionContext, caller: Caller, program_name: str, case_id: str
) -> Write[Case]:
    """Return the write that records the read and replies with the case's full record."""

    def execute(transaction: Transaction) -> Case:
        ref, case = load_case_by_id(context.registry, transaction, case_id, caller)
        for assessment in case.assessments.values():
            append_events(transaction, case, plan_first_view(case, assessment, caller))
        # Load the history first, so that the reply does not list this read.
        history = load_finished_histories(transaction, [ref])[ref]
        append_events(transaction, case, [READ.create(ActorBody(by=caller.name), case_ref=ref)])
        view = _build_case_view(case, history, caller)
        return StaffMask(context, caller, transaction.repository).mask_view(view)

    return Write(program_name, execute, list_id_spellings(case_id))


def _build_case_view(case: CaseState, history: list[Entry], caller: Caller) -> Case:
    assessments = {
        position: _build_case_assessment(case, assessment, caller)
        for position, assessment in case.assessments.items()
    }
    active_positions = {row.position for row in case.imported_rows}
    imported_rows = {
        row.position: _build_imported_view(
            case, row, caller, retracted=row.position not in active_positions
        )
        for row in history
        if row.kind == EntryKind.IMPORTED
    }
    in_force, decided, decision = case.entry_in_force, case.decided_assessment, None
    if in_force and in_force.kind == EntryKind.RULING:
        decision = build_ruling_view(case, in_force)
    elif in_force and in_force.kind == EntryKind.IMPORTED:
        decision = imported_rows[in_force.position].decision
    elif decided:
        decision = assessments[decided.entry.position].decision
    return Case(
        case_id=str(case.case_id),
        decision=decision,
        decided_in=decided.id if decided else None,
        outcome=_build_outcome_view(case.outcome) if case.outcome else None,
        assessments=list(assessments.values()),
        imported=list(imported_rows.values()),
        appeals=[build_appeal_view(case, appeal, caller) for appeal in case.appeals],
        revision=case.revision,
        actions=list_case_actions(case, caller),
        history=[
            _build_history_event(case, entry)
            for entry in history
            if entry.kind != EntryKind.RECEIPT
        ],
    )


def _build_case_assessment(
    case: CaseState, assessment: AssessmentState, caller: Caller
) -> CaseAssessment:
    details, was_shown = assessment.entry.read_details(), assessment.shown_at is not None
    fields = build_assessment_fields(
        case, assessment, caller, include_hidden_factors=may_see_hidden_advice(assessment, caller)
    )
    return CaseAssessment(
        **fields,
        features=assessment.entry.read_features(),
        groups=details["groups"],
        advice_shown=was_shown,
        factors_shown=was_shown and assessment.explain and "factors" in details,
    )


def _build_imported_view(
    case: CaseState, entry: Entry, caller: Caller, *, retracted: bool
) -> ImportedJudgement:
    """Return an imported row. Only an auditor sees the advice that the row's arm hides."""
    row: ImportedRowBody = entry.read_body()
    program = case.program_state.get_program_at(entry.position)
    details = entry.read_details()
    arm = program.arms.get(row.get("arm") or "")
    advised_level = row["model_level"] if arm is None or arm.advice else None
    is_auditor = caller.role == Role.AUDITOR
    model_level = row["model_level"] if is_auditor else advised_level
    decided_at = row.get("decided_at")
    return ImportedJudgement(
        import_id=entry.parent or 0,
        retracted=retracted,
        counselor=entry.counselor,
        office=entry.office,
        arm=row.get("arm"),
        model_level=model_level,
        model_probability=row.get("model_probability") if model_level else None,
        factors=details.get("factors") if is_auditor or arm is None or arm.explains else None,
        initial_level=row.get("initial_level"),
        initial_probability=row.get("initial_probability"),
        features=entry.read_features(),
        groups=details.get("groups") or {},
        decision=Decision(
            **build_override_fields(program, model_level, row["final_level"]),
            level=row["final_level"],
            probability=row.get("final_probability"),
            confidence=row.get("confidence"),
            grant=program.is_grant(row["final_level"]),
            granted_by=policy.determine_grant_source(program, advised_level, row["final_level"]),
            decided_at=None if decided_at is None else from_micros(decided_at),
            reason=details.get("reason"),
            note=None,
            seconds=row.get("seconds"),
            basis="imported",
            exception=False,
            decided_by=entry.counselor,
            replaced=entry != case.entry_in_force,
        ),
    )


def _build_outcome_view(entry: Entry) -> Outcome:
    body = entry.read_body()
    observed_at = body.get("observed_at")
    return Outcome(
        outcome=body["outcome"],
        observed_at=None if observed_at is None else from_micros(observed_at),
        recorded_at=entry.time,
    )


def _get_history_kind(case: CaseState, entry: Entry) -> str:
    """Return the entry's kind, or "assignment" or "handover" for the copy that one made."""
    assessment = case.assessments.get(entry.position)
    if assessment is None or not assessment.assigned:
        return entry.kind
    source = case.assessments[assessment.copy_of or 0]
    return "handover" if source.entry.counselor else "assignment"


def _build_history_event(case: CaseState, entry: Entry) -> Event:
    body, definition = entry.read_body(), EVENTS_BY_KIND.get(entry.kind)
    assessment = case.assessments.get(entry.parent or entry.position)
    return Event(
        position=entry.position,
        kind=_get_history_kind(case, entry),
        at=entry.time,
        by=body.get("by"),
        assessment=assessment.id if assessment else None,
        counselor=(assessment.entry if assessment else entry).counselor,
        level=body.get(definition.history_level_key) if definition else None,
        outcome=body.get("outcome"),
    )
