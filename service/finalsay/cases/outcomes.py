"""Record cases' outcomes. A later value corrects an earlier one, and null withdraws it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from finalsay.cases.events.outcomes import (
    OUTCOME,
    OutcomeBody,
    find_latest_outcome,
    pick_outcome_entry,
)
from finalsay.cases.idempotency import NO_KEY, IdempotencyKey
from finalsay.cases.import_status import (
    find_inactive_imports,
    load_finished_histories,
    load_import_lifecycles,
)
from finalsay.cases.repository import list_id_spellings, require_case_ref, resolve_case_id
from finalsay.errors import UnknownCase
from finalsay.ledger.entry import Entry, to_micros
from finalsay.ledger.store import Write
from finalsay.ledger.transaction import Transaction
from finalsay.schemas.cases import OutcomeItem, OutcomesRecorded

type OutcomeChange = Literal["recorded", "corrected", "unchanged"]


def record_outcomes(
    program_name: str,
    items: Sequence[OutcomeItem],
    *,
    actor: str,
    idempotency: IdempotencyKey = NO_KEY,
) -> Write[OutcomesRecorded]:
    """Return the write that records `items` atomically, or raises `UnknownCase`."""

    def execute(transaction: Transaction) -> OutcomesRecorded:
        existing_ids = find_existing_case_ids(transaction, (item.case_id for item in items))
        errors = {
            index: UnknownCase(f"{program_name} has no case {item.case_id!r}.", "case_id")
            for index, item in enumerate(items)
            if item.case_id not in existing_ids
        }
        if errors:
            raise UnknownCase.from_item_errors(errors)
        counts = append_outcomes(transaction, items, actor)
        idempotency.append_receipt(transaction, actor, counts.model_dump())
        return counts

    case_ids = [spelling for item in items for spelling in list_id_spellings(item.case_id)]
    return idempotency.build_write(program_name, execute, _replay_outcomes, case_ids=case_ids)


def find_existing_case_ids(transaction: Transaction, case_ids: Iterable[str]) -> set[str]:
    """Return the ids whose cases exist. A row of an unfinished import does not create a case."""
    refs = {case_id: resolve_case_id(transaction, case_id)[1] for case_id in case_ids}
    histories = load_finished_histories(transaction, set(filter(None, refs.values())))
    return {case_id for case_id, ref in refs.items() if ref and histories[ref]}


def append_outcomes(
    transaction: Transaction, items: Sequence[OutcomeItem], actor: str
) -> OutcomesRecorded:
    """Append the outcomes of existing cases, and return the count of each kind of change."""
    refs = [require_case_ref(transaction, item.case_id) for item in items]
    transaction.prefetch(case_refs=refs)
    entries = (entry for ref in set(refs) for entry in transaction.get_history(ref))
    inactive_imports = find_inactive_imports(load_import_lifecycles(transaction, entries))
    current_outcomes = {
        ref: find_latest_outcome(transaction.get_history(ref), inactive_imports)
        for ref in set(refs)
    }
    counts = Counter(recorded=0, corrected=0, unchanged=0)
    for ref, item in zip(refs, items, strict=True):
        change, body = plan_outcome(current_outcomes[ref], item, actor)
        counts[change] += 1
        if body is not None:
            entry = transaction.append_record(OUTCOME.kind, body, case_ref=ref)
            current_outcomes[ref] = pick_outcome_entry(current_outcomes[ref], entry)
    return OutcomesRecorded(**counts)


def plan_outcome(
    current: Entry | None, item: OutcomeItem, actor: str
) -> tuple[OutcomeChange, OutcomeBody | None]:
    """Return how `item` changes the `current` outcome entry, and the body to append, if any."""
    observed_at = None
    if item.observed_at and item.outcome is not None:
        observed_at = to_micros(item.observed_at)
    body = OutcomeBody(by=actor, outcome=item.outcome, observed_at=observed_at)
    current_body = current.read_body() if current else {}
    has_same_date = observed_at in (None, current_body.get("observed_at"))
    if current_body.get("outcome") != item.outcome or not has_same_date:
        return "corrected" if current else "recorded", body
    # Store an imported outcome again, so that retracting the import does not remove it.
    is_imported = current is not None and current.parent is not None
    return "unchanged", body if is_imported else None


def _replay_outcomes(_transaction: Transaction, receipt: Entry) -> OutcomesRecorded:
    return OutcomesRecorded(**receipt.read_body()["reply"])
