"""Fetch and list assessments. A first view of advice is committed before the advice is returned."""

from collections.abc import Iterator
from itertools import islice

from finalsay.auth.access_log import log_access
from finalsay.auth.roles import Caller, Role
from finalsay.cases import policy, queries
from finalsay.cases.context import DecisionContext
from finalsay.cases.masking import StaffMask
from finalsay.cases.ownership import list_visible_dissents, may_read_assessment
from finalsay.cases.repository import (
    append_events,
    fold_cases,
    get_assessment,
    list_stored_id_spellings,
    load_assessment_at_entry,
    parse_assessment_id,
)
from finalsay.cases.state import AssessmentState, CaseState
from finalsay.cases.views import build_assessment_view, plan_first_view
from finalsay.errors import Forbidden
from finalsay.ledger.entry import Entry
from finalsay.ledger.repository import EntryRepository
from finalsay.ledger.transaction import Transaction
from finalsay.registry.registry import Registry
from finalsay.schemas.assessments import Assessment, AssessmentPage, AssessmentQuery
from finalsay.schemas.cases import Facts
from finalsay.schemas.fields import is_same_name
from finalsay.schemas.work_queue import QueueQuery

type _CaseAndAssessment = tuple[CaseState, AssessmentState]

_OPEN_STATUSES = ("awaiting_initial", "awaiting_decision")
_SQL_FILTER_BY_STATUS: dict[str | None, queries.StatusFilter] = {
    **dict.fromkeys((*_OPEN_STATUSES, "open"), "open"),
    "unassigned": "unassigned",
    "decided": "decided",
    "withdrawn": "withdrawn",
    "superseded": "superseded",
}


def read_assessment(
    context: DecisionContext, caller: Caller, program_name: str, assessment_id: str
) -> Assessment:
    """Return one assessment, and record the first view of its advice."""
    result = _load_assessment(context, caller, program_name, assessment_id)
    with context.ledger.open_repository(program_name) as repository:
        mask = StaffMask(context, caller, repository)
    [(case, assessment)] = _record_first_views(context, caller, program_name, [result])
    return mask.mask_view(build_assessment_view(case, assessment, caller))


def read_assessment_facts(
    context: DecisionContext, caller: Caller, program_name: str, assessment_id: str
) -> Facts:
    """Return the features and groups that an assessment was scored on."""
    _, assessment = _load_assessment(context, caller, program_name, assessment_id)
    entry = assessment.entry
    return Facts(features=entry.read_features(), groups=entry.read_details()["groups"])


def replay_assessment(
    registry: Registry,
    caller: Caller,
    transaction: Transaction,
    entry: Entry,
    *,
    include_advice: bool = True,
) -> Assessment:
    """Rebuild the reply to the request that appended `entry`."""
    case, assessment = load_assessment_at_entry(registry, transaction, entry)
    return build_assessment_view(case, assessment, caller, include_advice=include_advice)


def list_assessments(
    context: DecisionContext, caller: Caller, program_name: str, query: AssessmentQuery
) -> AssessmentPage:
    """Return one page of the assessments that the caller may read, excluding erased cases.

    An auditor's request is added to the access log, unless staff names are hidden.
    """
    with context.ledger.open_repository(program_name) as repository:
        mask = StaffMask(context, caller, repository)
        counselor = query.counselor and mask.resolve_counselor_filter(query.counselor)
        unmasked_query = query.model_copy(update={"counselor": counselor})
        ref = _find_case_ref(repository, query.case_id) if query.case_id else None
        candidates = _search_candidates(
            context,
            caller,
            repository,
            unmasked_query,
            ref,
            _SQL_FILTER_BY_STATUS.get(query.status),
        )
        matches = (
            (case, assessment)
            for case, assessment in _iterate_readable(context, caller, repository, candidates)
            if _matches_query(case, assessment, caller, query)
        )
        results = list(islice(matches, query.limit + 1))
    page, has_more = results[: query.limit], len(results) > query.limit
    next_cursor = str(page[-1][1].entry.position) if has_more else None
    if query.advice:
        page = _record_first_views(context, caller, program_name, page)
    items = [
        build_assessment_view(case, assessment, caller, include_advice=query.advice)
        for case, assessment in page
    ]
    if caller.role == Role.AUDITOR and mask.privacy.setting != "hidden":
        parameters = query.model_dump(mode="json", exclude_defaults=True, exclude={"case_id"})
        parameters["case_ref"] = ref
        context.ledger.write(
            log_access(caller.name, program_name, "assessments", parameters, len(items))
        )
    return mask.mask_view(AssessmentPage(items=items, next=next_cursor, has_more=has_more))


def list_open_dissents(
    context: DecisionContext, caller: Caller, program_name: str, limit: int = 200
) -> list[Assessment]:
    """Return the open assessments that wait for a supervisor, longest waiting first.

    A case's dissents and escalation are listed once, and each approval request on its own.
    """
    by_request: dict[int, _CaseAndAssessment] = {}
    with context.ledger.open_repository(program_name) as repository:
        query = QueueQuery(limit=limit)
        waiting = iterate_waiting(context, caller, repository, query, requires_request=True)
        for case, assessment in waiting:
            request = assessment.pending_approval or policy.find_supervisor_request(
                case, assessment, caller
            )
            if request:
                by_request.setdefault(request.position, (case, assessment))
                if len(by_request) == limit:
                    break
    return [build_assessment_view(*by_request[key], caller) for key in sorted(by_request)]


def iterate_waiting(
    context: DecisionContext,
    caller: Caller,
    repository: EntryRepository,
    query: QueueQuery,
    *,
    requires_request: bool = False,
) -> Iterator[_CaseAndAssessment]:
    """Yield the readable open assessments, oldest first. `query.waits_for` only narrows them.

    `requires_request` omits the cases that never had a dissent, approval request or escalation.
    """
    filters = AssessmentQuery(
        office=query.office,
        after=query.after,
        limit=query.limit,
        dissent=requires_request or None,
    )
    status: queries.StatusFilter = "supervised" if query.waits_for == "supervisor" else "waiting"
    candidates = _search_candidates(context, caller, repository, filters, None, status)
    for case, assessment in _iterate_readable(context, caller, repository, candidates):
        if assessment.is_open:
            yield case, assessment


def _matches_query(
    case: CaseState, assessment: AssessmentState, caller: Caller, query: AssessmentQuery
) -> bool:
    """Confirm a candidate. An open assessment has a dissent if its case has a pending one."""
    statuses = _OPEN_STATUSES if query.status == "open" else (query.status,)
    if query.status is not None and assessment.status not in statuses:
        return False
    is_open_query = _SQL_FILTER_BY_STATUS.get(query.status) == "open"
    return not is_open_query or query.dissent in (None, bool(list_visible_dissents(caller, case)))


def _find_case_ref(repository: EntryRepository, case_id: str) -> str:
    """Return the reference of the case, or "", which matches no entry, if there is none."""
    spellings = list_stored_id_spellings(repository, case_id)
    refs = repository.get_case_refs(spellings)
    return next((refs[spelling] for spelling in spellings if spelling in refs), "")


def _search_candidates(
    context: DecisionContext,
    caller: Caller,
    repository: EntryRepository,
    query: AssessmentQuery,
    ref: str | None,
    status: queries.StatusFilter | None,
) -> queries.CandidatePages:
    """Restrict `query` to the caller's scope, and run it in SQL under every stored spelling."""
    counselor, office = query.counselor, query.office
    if caller.role == Role.COUNSELOR:
        if counselor and not is_same_name(counselor, caller.name):
            raise Forbidden("A counselor's key sees only their own assessments.", "counselor")
        counselor = None if query.status == "unassigned" else caller.name
    elif caller.role == Role.SUPERVISOR and caller.office:
        if office and not is_same_name(office, caller.office):
            raise Forbidden(f"This key sees only the office '{caller.office}'.", "office")
        office = caller.office
    names = context.registry.get_name_directory(repository.program)
    if counselor or office:
        names.refresh(repository)
    program = context.registry.get_cached_state(repository.program).program
    return queries.search_assessments(
        repository,
        query.after,
        query.limit + 1,
        case_ref=ref,
        counselors=names.get_spellings("counselor", counselor) or [counselor] if counselor else (),
        offices=names.get_spellings("office", office) or [office] if office else (),
        status=status,
        since=query.since and program.convert_to_utc(query.since),
        until=query.until and program.convert_to_utc(query.until),
        dissent=query.dissent,
        newest_first=query.order == "newest",
    )


def _load_assessment(
    context: DecisionContext, caller: Caller, program_name: str, assessment_id: str
) -> _CaseAndAssessment:
    ref, _ = parse_assessment_id(assessment_id)
    with context.ledger.open_repository(program_name) as repository:
        case = fold_cases(context.registry, repository, repository.get_histories([ref]))[ref]
    return case, get_assessment(case, assessment_id, caller)


def _iterate_readable(
    context: DecisionContext,
    caller: Caller,
    repository: EntryRepository,
    pages: queries.CandidatePages,
) -> Iterator[_CaseAndAssessment]:
    """Fold each candidate's case, and yield the assessments that the caller may read."""
    for page in pages:
        histories = repository.get_histories({ref for _, ref in page})
        cases = fold_cases(context.registry, repository, histories)
        for position, ref in page:
            case, assessment = cases[ref], cases[ref].assessments[position]
            if not assessment.entry.erased and may_read_assessment(caller, case, assessment):
                yield case, assessment


def _record_first_views(
    context: DecisionContext, caller: Caller, program_name: str, results: list[_CaseAndAssessment]
) -> list[_CaseAndAssessment]:
    """Commit any first view of the assessments' advice, and return them with updated state."""
    refs = {
        str(assessment.entry.case_ref)
        for case, assessment in results
        if plan_first_view(case, assessment, caller)
    }
    if not refs:
        return results
    with context.ledger.open_transaction(program_name) as transaction:
        # Reload under the lock, because the cases may have changed since they were read.
        transaction.prefetch(case_refs=refs)
        histories = {ref: transaction.get_history(ref) for ref in refs}
        cases = fold_cases(context.registry, transaction, histories)
        updated_results = []
        for case, assessment in results:
            if (ref := str(assessment.entry.case_ref)) in cases:
                case = cases[ref]
                assessment = get_assessment(case, assessment.id, caller)
                append_events(transaction, case, plan_first_view(case, assessment, caller))
            updated_results.append((case, assessment))
    return updated_results
