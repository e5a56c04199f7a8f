"""The console's lists that have one row for each case. None of them shows or records advice."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from finalsay.auth.roles import Caller, Role
from finalsay.cases import queries
from finalsay.cases.context import DecisionContext
from finalsay.cases.ownership import may_read_assessment
from finalsay.cases.repository import fold_cases, list_stored_id_spellings, parse_assessment_id
from finalsay.cases.state import AssessmentState, CaseState
from finalsay.cases.views import build_assessment_view
from finalsay.ledger.repository import EntryRepository
from finalsay.schemas.assessments import Assessment, AssessmentPage, AssessmentQuery
from finalsay.schemas.fields import is_same_name


class _Row(NamedTuple):
    position: int
    """The entry that the list is sorted by."""
    case: CaseState
    assessment: AssessmentState


def list_decided_cases(
    context: DecisionContext, caller: Caller, program_name: str, query: AssessmentQuery
) -> AssessmentPage:
    """Return the last decided assessment of each case that the caller may read, latest first."""

    def select_decided(case: CaseState, position: int) -> AssessmentState | None:
        decided = [item for item in _list_readable(case, caller, query.counselor) if item.decision]
        last = decided[-1] if decided else None
        return last if last and last.decision and last.decision.position == position else None

    with context.ledger.open_repository(program_name) as repository:
        scope = _build_scope_filters(context, caller, repository, query.counselor)
        pages = queries.search_decisions(repository, query.after, query.limit + 1, **scope)
        rows = _iterate_rows(context, repository, pages, select_decided)
        return _build_page(rows, caller, query.limit)


def search_cases(
    context: DecisionContext, caller: Caller, program_name: str, query: AssessmentQuery
) -> AssessmentPage:
    """Return the current assessment of each case whose id contains `query.case_id`, newest first.

    Letter case is ignored. The case with exactly that id precedes the first page.
    """
    fragment = (query.case_id or "").strip()
    with context.ledger.open_repository(program_name) as repository:
        exact_refs = repository.get_case_refs(list_stored_id_spellings(repository, fragment))

        def select_match(case: CaseState, position: int) -> AssessmentState | None:
            current = _select_current(case, caller, query.counselor)
            if current is None or current.entry.position != position or case.case_id in exact_refs:
                return None
            return current if fragment.lower() in str(case.case_id).lower() else None

        scope = _build_scope_filters(context, caller, repository, query.counselor)
        pages = queries.search_by_id_fragment(
            repository, fragment, query.after, query.limit + 1, **scope
        )
        rows = _iterate_rows(context, repository, pages, select_match)
        page = _build_page(rows, caller, query.limit)
        if not query.after:
            page.items[:0] = _list_current_views(
                context, caller, repository, list(exact_refs.values()), query.counselor
            )
    return page


def find_current_assessment(
    context: DecisionContext, caller: Caller, program_name: str, assessment_id: str
) -> Assessment | None:
    """Return the current assessment of the case that `assessment_id` is in, if it is readable."""
    ref, position = parse_assessment_id(assessment_id)
    with context.ledger.open_repository(program_name) as repository:
        case = fold_cases(context.registry, repository, repository.get_histories([ref]))[ref]
    current = _select_current(case, caller) if position in case.assessments else None
    return _build_view(case, current, caller) if current else None


def _list_readable(case: CaseState, caller: Caller, counselor: str | None) -> list[AssessmentState]:
    """Return the assessments that the caller may read, oldest first, optionally of `counselor`."""
    return [
        assessment
        for assessment in case.assessments.values()
        if not assessment.entry.erased
        and may_read_assessment(caller, case, assessment)
        and (counselor is None or is_same_name(counselor, assessment.entry.counselor))
    ]


def _select_current(
    case: CaseState, caller: Caller, counselor: str | None = None
) -> AssessmentState | None:
    """Return the newest readable assessment, preferring an open one and then a decided one."""
    return max(
        _list_readable(case, caller, counselor),
        key=lambda item: (item.is_open, item.decision is not None, item.entry.position),
        default=None,
    )


def _list_current_views(
    context: DecisionContext,
    caller: Caller,
    repository: EntryRepository,
    refs: list[str],
    counselor: str | None,
) -> list[Assessment]:
    cases = fold_cases(context.registry, repository, repository.get_histories(refs))
    return [
        _build_view(case, current, caller)
        for case in cases.values()
        if (current := _select_current(case, caller, counselor))
    ]


def _build_scope_filters(
    context: DecisionContext, caller: Caller, repository: EntryRepository, counselor: str | None
) -> dict[str, Sequence[str]]:
    """Return the `counselors` and `offices` that narrow a query, in every stored spelling."""
    names = context.registry.get_name_directory(repository.program)
    names.refresh(repository)
    filters: dict[str, Sequence[str]] = {}
    if counselor := caller.name if caller.role == Role.COUNSELOR else counselor:
        filters["counselors"] = names.get_spellings("counselor", counselor) or [counselor]
    if caller.role == Role.SUPERVISOR and caller.office:
        filters["offices"] = names.get_spellings("office", caller.office) or [caller.office]
    return filters


def _iterate_rows(
    context: DecisionContext,
    repository: EntryRepository,
    pages: queries.CandidatePages,
    select_assessment: Callable[[CaseState, int], AssessmentState | None],
) -> Iterator[_Row]:
    """Yield a row for each candidate entry for which `select_assessment` returns one."""
    for page in pages:
        histories = repository.get_histories({ref for _, ref in page})
        cases = fold_cases(context.registry, repository, histories)
        for position, ref in page:
            if assessment := select_assessment(cases[ref], position):
                yield _Row(position, cases[ref], assessment)


def _build_page(rows: Iterable[_Row], caller: Caller, limit: int) -> AssessmentPage:
    fetched = list(islice(rows, limit + 1))
    has_more = len(fetched) > limit
    return AssessmentPage(
        items=[_build_view(row.case, row.assessment, caller) for row in fetched[:limit]],
        next=str(fetched[limit - 1].position) if has_more else None,
        has_more=has_more,
    )


def _build_view(case: CaseState, assessment: AssessmentState, caller: Caller) -> Assessment:
    return build_assessment_view(case, assessment, caller, include_advice=False)
