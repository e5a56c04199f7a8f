"""Load the case or assessment that a request names, and append events to it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from finalsay.auth.roles import Caller
from finalsay.cases.events.bookkeeping import RECEIPT, ReceiptBody
from finalsay.cases.events.catalog import apply_entry, fold_case
from finalsay.cases.events.definition import NewEvent
from finalsay.cases.idempotency import NO_KEY, IdempotencyKey
from finalsay.cases.import_status import (
    InactiveImports,
    find_inactive_imports,
    load_finished_histories,
    load_import_lifecycles,
)
from finalsay.cases.ownership import is_within_office_scope, may_read_assessment
from finalsay.cases.release_0_1 import load_padded_ids
from finalsay.cases.state import LATEST_POSITION, AssessmentState, CaseState
from finalsay.errors import Erased, NotFound
from finalsay.ledger.entry import Entry
from finalsay.ledger.repository import EntryRepository
from finalsay.ledger.transaction import Transaction
from finalsay.registry.registry import Registry
from finalsay.schemas.fields import MAX_NAME_LENGTH

_ASSESSMENT_ID_PATTERN = re.compile(r"([0-9a-f]{1,40})-([1-9][0-9]{0,17})")


def warm_caches(registry: Registry, program_name: str) -> None:
    """Load everything that the program's first assessment would otherwise wait for."""
    registry.get_cached_state(program_name)  # Raises NotFound before anything is cached.
    with registry.ledger.open_repository(program_name) as repository:
        load_padded_ids(repository)
    registry.warm_caches(program_name)


def parse_assessment_id(assessment_id: str) -> tuple[str, int]:
    """Return the case reference and the position that `assessment_id` consists of.

    Raises:
        NotFound: If the id is malformed.
    """
    match = _ASSESSMENT_ID_PATTERN.fullmatch(assessment_id.strip())
    if match is None:
        raise _build_unknown_assessment_error(assessment_id)
    return match[1], int(match[2])


def list_id_spellings(case_id: str) -> list[str]:
    """Return `case_id` as sent and, if that differs, trimmed. Release 0.1.0 did not trim ids."""
    trimmed_id = case_id.strip()
    return [case_id] if trimmed_id == case_id else [case_id, trimmed_id]


def list_stored_id_spellings(repository: EntryRepository, case_id: str) -> list[str]:
    """Return the ids that the case may be stored under, closest match first."""
    spellings = list_id_spellings(case_id)
    padded_id = load_padded_ids(repository).get(case_id.strip())
    return [*spellings, padded_id] if padded_id else spellings


def resolve_case_id(transaction: Transaction, case_id: str) -> tuple[str, str | None]:
    """Return the id as it is or will be stored, and the case's reference if the case exists."""
    for spelling in list_stored_id_spellings(transaction.repository, case_id):
        if ref := transaction.get_case_ref(spelling):
            return spelling, ref
    return case_id.strip(), None


def require_case_ref(transaction: Transaction, case_id: str) -> str:
    """Return the reference of the case, or raise `NotFound`."""
    _, ref = resolve_case_id(transaction, case_id)
    if ref is None:
        raise build_unknown_case_error(transaction.program, case_id)
    return ref


def load_case(
    registry: Registry, transaction: Transaction, ref: str, until: int = LATEST_POSITION
) -> CaseState:
    """Return the case's state at position `until`, without checking access."""
    history = transaction.get_history(ref)
    inactive_imports = _load_inactive_imports(transaction, history, until)
    return fold_case(registry.load_exact_state(transaction), history, inactive_imports, until)


def fold_cases(
    registry: Registry,
    source: EntryRepository | Transaction,
    histories: Mapping[str, Sequence[Entry]],
    until: int = LATEST_POSITION,
) -> dict[str, CaseState]:
    """Return each case's state at position `until` by reference, with at most two queries."""
    entries = chain.from_iterable(histories.values())
    inactive_imports = _load_inactive_imports(source, entries, until)
    program_state = registry.load_exact_state(source)
    return {
        ref: fold_case(program_state, history, inactive_imports, until)
        for ref, history in histories.items()
    }


def load_case_by_id(
    registry: Registry, transaction: Transaction, case_id: str, caller: Caller
) -> tuple[str, CaseState]:
    """Return the case's reference and its current state.

    Raises:
        NotFound: If the case does not exist, exists only in an unfinished import, or is outside
            the office of an office-scoped supervisor.
    """
    ref = require_case_ref(transaction, case_id)
    case = load_case(registry, transaction, ref)
    exists = case.assessments or load_finished_histories(transaction, [ref])[ref]
    if not (exists and is_within_office_scope(caller, case)):
        raise build_unknown_case_error(transaction.program, case_id)
    return ref, case


def get_assessment(case: CaseState, assessment_id: str, caller: Caller) -> AssessmentState:
    """Return the assessment of `case` that has this id.

    Raises:
        NotFound: If there is none, or the caller may not read it.
        Erased: If the case was erased.
    """
    assessment = case.assessments.get(parse_assessment_id(assessment_id)[1])
    if assessment is None or not may_read_assessment(caller, case, assessment):
        raise _build_unknown_assessment_error(assessment_id)
    require_not_erased(assessment.entry)
    return assessment


def load_assessment_at_entry(
    registry: Registry, transaction: Transaction, entry: Entry
) -> tuple[CaseState, AssessmentState]:
    """Return the case and the assessment that `entry` belongs to, as they were just after it."""
    case = load_case(registry, transaction, str(entry.case_ref), entry.position)
    assessment = case.assessments[entry.parent or entry.position]
    require_not_erased(assessment.entry)
    return case, assessment


def require_not_erased(entry: Entry) -> None:
    """Raise `Erased` if the entry's personal columns were cleared."""
    if entry.erased:
        raise Erased("This case was erased.")


def create_receipt(assessment: AssessmentState, caller: Caller) -> NewEvent:
    """Return the last event of a request that only repeats what the assessment already has."""
    return RECEIPT.create_for(assessment, ReceiptBody(by=caller.name, reply={}))


def append_events(
    transaction: Transaction,
    case: CaseState,
    events: Sequence[NewEvent],
    idempotency: IdempotencyKey = NO_KEY,
) -> None:
    """Append `events` to the ledger and apply them to `case`.

    The last event is tagged with the idempotency key. A receipt is dropped if there is no key.
    """
    for event in events:
        tag = idempotency if event is events[-1] else NO_KEY
        if tag.key or event.kind != RECEIPT.kind:
            entry = tag.append_entry(transaction, event.kind, event.body, **event.columns)
            apply_entry(case, entry)


def _load_inactive_imports(
    source: EntryRepository | Transaction, entries: Iterable[Entry], until: int
) -> InactiveImports:
    lifecycles = load_import_lifecycles(source, entries)
    return find_inactive_imports([entry for entry in lifecycles if entry.position <= until])


def _build_unknown_assessment_error(assessment_id: str) -> NotFound:
    return NotFound(f"Assessment {assessment_id[:64]!r} does not exist.", "id")


def build_unknown_case_error(program_name: str, case_id: str) -> NotFound:
    """Return the error for a case that does not exist, or that the caller may not see."""
    return NotFound(f"{program_name} has no case {case_id[:MAX_NAME_LENGTH]!r}.", "case_id")
