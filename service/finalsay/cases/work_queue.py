"""List the open assessments that wait for a person. No advice is shown or recorded as shown."""

from datetime import datetime
from itertools import islice

from finalsay.auth.roles import Caller
from finalsay.cases import policy
from finalsay.cases.assessment_reads import iterate_waiting
from finalsay.cases.context import DecisionContext
from finalsay.cases.state import AssessmentState, CaseState
from finalsay.schemas.work_queue import QueueItem, QueuePage, QueueQuery


def list_work_queue(
    context: DecisionContext, caller: Caller, program_name: str, query: QueueQuery
) -> QueuePage:
    """Return one page of the open assessments that the caller may read, oldest first."""
    now = context.ledger.clock()
    with context.ledger.open_repository(program_name) as repository:
        items = (
            (assessment.entry.position, _build_item(case, assessment, caller, now))
            for case, assessment in iterate_waiting(context, caller, repository, query)
        )
        matches = (pair for pair in items if query.waits_for in (None, pair[1].waits_for))
        results = list(islice(matches, query.limit + 1))
    page, has_more = results[: query.limit], len(results) > query.limit
    return QueuePage(
        items=[item for _, item in page],
        next=str(page[-1][0]) if has_more else None,
        has_more=has_more,
    )


def _build_item(
    case: CaseState, assessment: AssessmentState, caller: Caller, now: datetime
) -> QueueItem:
    entry, waiting_since = assessment.entry, _find_waiting_start(case, assessment)
    request = policy.find_supervisor_request(case, assessment, caller)
    needs_supervisor = request is not None or policy.is_reserved_for_supervisor(case, assessment)
    return QueueItem(
        id=assessment.id,
        case_id=str(entry.case_id),
        counselor=entry.counselor,
        office=entry.office,
        status=assessment.status,
        waits_for="supervisor" if needs_supervisor else "counselor",
        waiting_since=waiting_since,
        age_seconds=max((now - waiting_since).total_seconds(), 0),
    )


def _find_waiting_start(case: CaseState, assessment: AssessmentState) -> datetime:
    """Return the time of the first assessment since the case was last decided or withdrawn."""
    withdrawals = (
        item.withdrawal.position for item in case.assessments.values() if item.withdrawal
    )
    closed_position = max([0, *case.decisions, *withdrawals])
    later = (item for position, item in case.assessments.items() if position > closed_position)
    return min(next(later, assessment).entry.time, assessment.entry.time)
