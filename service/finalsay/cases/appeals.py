"""Open an appeal against a denial, rule on it, and list the open appeals."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from finalsay.auth.roles import Caller
from finalsay.cases import policy, queries
from finalsay.cases.context import DecisionContext
from finalsay.cases.events.appeals import APPEAL, RULING, AppealBody, RulingBody
from finalsay.cases.events.definition import CaseDetails, NewEvent
from finalsay.cases.idempotency import NO_KEY, IdempotencyKey
from finalsay.cases.independence import may_rule
from finalsay.cases.ownership import is_within_office_scope
from finalsay.cases.repository import (
    append_events,
    fold_cases,
    list_id_spellings,
    load_case,
    load_case_by_id,
    require_not_erased,
)
from finalsay.cases.state import AppealState, CaseState
from finalsay.cases.views import build_appeal_view
from finalsay.errors import AppealAlreadyOpen, Forbidden, NoOpenAppeal, NothingToAppeal
from finalsay.i18n import N_
from finalsay.ledger.entry import Entry
from finalsay.ledger.repository import EntryRepository
from finalsay.ledger.store import Write
from finalsay.ledger.transaction import Transaction
from finalsay.registry.registry import Registry
from finalsay.registry.state import ProgramState
from finalsay.schemas.cases import Appeal, AppealPage, AppealQuery, AppealRequest, RulingRequest


def open_appeal(
    context: DecisionContext,
    caller: Caller,
    program_name: str,
    case_id: str,
    request: AppealRequest,
    idempotency: IdempotencyKey = NO_KEY,
) -> Write[Appeal]:
    """Return the write that opens an appeal against the denial in force."""

    def execute(transaction: Transaction) -> Appeal:
        _, case = load_case_by_id(context.registry, transaction, case_id, caller)
        append_events(transaction, case, [plan_appeal(case, caller, request)], idempotency)
        return build_appeal_view(case, case.appeals[-1], caller)

    replay = partial(_replay_appeal, context.registry, caller)
    return idempotency.build_write(
        program_name, execute, replay, case_ids=list_id_spellings(case_id)
    )


def plan_appeal(case: CaseState, caller: Caller, request: AppealRequest) -> NewEvent:
    """Return the appeal event, provided that a denial is in force and no appeal is open."""
    policy.require_revision(case, request.if_revision)
    if case.decision is None or case.decision.grant:
        status = "has been granted" if case.decision else "has no decision yet"
        raise NothingToAppeal(f"Only a denial can be appealed, and this case {status}.")
    if case.open_appeal:
        raise AppealAlreadyOpen("This case already has an appeal that waits for a ruling.")
    denial = case.decision.entry
    return APPEAL.create(
        AppealBody(by=caller.name, against=denial.position),
        CaseDetails(grounds=request.grounds),
        case_ref=denial.case_ref,
        parent=_get_decided_position(case),
    )


def rule_on_appeal(
    context: DecisionContext,
    caller: Caller,
    program_name: str,
    case_id: str,
    request: RulingRequest,
    idempotency: IdempotencyKey = NO_KEY,
) -> Write[Appeal]:
    """Return the write that rules on the open appeal. The ruling becomes the decision in force."""

    def execute(transaction: Transaction) -> Appeal:
        state = context.registry.load_exact_state(transaction)
        policy.require_level(state.program, request.level, "level")
        _, case = load_case_by_id(context.registry, transaction, case_id, caller)
        append_events(transaction, case, [plan_ruling(state, case, caller, request)], idempotency)
        return build_appeal_view(case, case.appeals[-1], caller)

    replay = partial(_replay_appeal, context.registry, caller)
    return idempotency.build_write(
        program_name, execute, replay, case_ids=list_id_spellings(case_id)
    )


def plan_ruling(
    state: ProgramState, case: CaseState, caller: Caller, request: RulingRequest
) -> NewEvent:
    """Return the ruling event. Neither the override policy nor the lottery applies to it."""
    policy.require_revision(case, request.if_revision)
    appeal = case.open_appeal
    if appeal is None or case.decision is None:
        raise NoOpenAppeal("This case has no appeal that waits for a ruling.")
    if not may_rule(caller, case):
        raise Forbidden(N_("You have held or denied this case, so another supervisor must rule."))
    body = RulingBody(
        by=caller.name,
        appeal=appeal.entry.position,
        version=state.version,
        level=request.level,
        granted_by="appeal" if state.program.is_grant(request.level) else None,
        replaces=case.decision.entry.position,
    )
    return RULING.create(
        body,
        CaseDetails(note=request.note, public_reason=request.public_reason),
        case_ref=appeal.entry.case_ref,
        parent=_get_decided_position(case),
        slot=f"{RULING.kind}/{appeal.entry.position}",
    )


def list_open_appeals(
    context: DecisionContext, caller: Caller, program_name: str, query: AppealQuery
) -> AppealPage:
    """Return one page of the appeals that have no ruling yet, oldest first."""
    with context.ledger.open_repository(program_name) as repository:
        appeals = _iterate_open_appeals(context.registry, repository, caller, query)
        results = list(islice(appeals, query.limit + 1))
    page, has_more = results[: query.limit], len(results) > query.limit
    return AppealPage(
        items=[build_appeal_view(case, appeal, caller) for case, appeal in page],
        next=str(page[-1][1].entry.position) if has_more else None,
        has_more=has_more,
    )


def _iterate_open_appeals(
    registry: Registry, repository: EntryRepository, caller: Caller, query: AppealQuery
) -> Iterator[tuple[CaseState, AppealState]]:
    for page in queries.search_unruled_appeals(repository, query.after, query.limit + 1):
        cases = fold_cases(registry, repository, repository.get_histories({ref for _, ref in page}))
        for position, ref in page:
            case = cases[ref]
            appeal = case.open_appeal
            if (
                appeal
                and appeal.entry.position == position
                and not appeal.entry.erased
                and is_within_office_scope(caller, case)
            ):
                yield case, appeal


def _get_decided_position(case: CaseState) -> int | None:
    return case.decided_assessment.entry.position if case.decided_assessment else None


def _replay_appeal(
    registry: Registry, caller: Caller, transaction: Transaction, entry: Entry
) -> Appeal:
    require_not_erased(entry)
    case = load_case(registry, transaction, str(entry.case_ref), entry.position)
    return build_appeal_view(case, case.appeals[-1], caller)
