"""Determine which imports are active. An import is active from its closing until its retraction."""

from collections.abc import Collection, Iterable, Sequence

from finalsay.ledger.entry import Entry
from finalsay.ledger.repository import EntryRepository
from finalsay.ledger.transaction import Transaction
from finalsay.schemas.entry_kinds import EntryKind

IMPORT_LIFECYCLE_KINDS = (EntryKind.IMPORT, EntryKind.IMPORT_CLOSED, EntryKind.RETRACTION)
_IMPORTABLE_KINDS = (EntryKind.IMPORTED, EntryKind.OUTCOME)

type InactiveImports = Collection[int | None]
"""The positions of the imports that are unfinished or retracted."""


def get_import_id(entry: Entry) -> int | None:
    """Return the position of the import that wrote `entry`, or None."""
    return entry.parent if entry.kind in _IMPORTABLE_KINDS else None


def load_import_lifecycles(
    source: EntryRepository | Transaction, entries: Iterable[Entry]
) -> list[Entry]:
    """Return the lifecycle entries of the imports that wrote `entries`, and of later imports.

    No query runs if none of `entries` was imported, which is the common case.
    """
    first_import_id = min(filter(None, map(get_import_id, entries)), default=None)
    return (
        source.list_by_kinds(IMPORT_LIFECYCLE_KINDS, after=first_import_id - 1)
        if first_import_id
        else []
    )


def find_unfinished_imports(lifecycle_entries: Sequence[Entry]) -> set[int | None]:
    """Return the positions of the imports that are still running or were interrupted."""
    closed_ids = {
        entry.parent for entry in lifecycle_entries if entry.kind == EntryKind.IMPORT_CLOSED
    }
    unclosed = (
        entry
        for entry in lifecycle_entries
        if entry.kind == EntryKind.IMPORT and entry.position not in closed_ids
    )
    return {entry.position for entry in unclosed if entry.read_body().get("needs_closing")}


def find_retracted_imports(lifecycle_entries: Sequence[Entry]) -> set[int | None]:
    """Return the positions of the imports that were retracted."""
    return {entry.parent for entry in lifecycle_entries if entry.kind == EntryKind.RETRACTION}


def find_inactive_imports(lifecycle_entries: Sequence[Entry]) -> InactiveImports:
    """Return the positions of the imports that are unfinished or retracted."""
    return (
        find_unfinished_imports(lifecycle_entries) | find_retracted_imports(lifecycle_entries)
        if lifecycle_entries
        else ()
    )


def select_active_entries(
    history: Sequence[Entry], inactive_imports: InactiveImports
) -> Sequence[Entry]:
    """Drop the entries of inactive imports. A row that was appealed survives its retraction."""
    if not inactive_imports:
        return history
    appealed_positions = find_appealed_positions(history)
    return [
        entry
        for entry in history
        if get_import_id(entry) not in inactive_imports or entry.position in appealed_positions
    ]


def find_appealed_positions(entries: Iterable[Entry]) -> set[int]:
    """Return the positions of the decisions that the appeals among `entries` contest."""
    return {entry.read_body()["against"] for entry in entries if entry.kind == EntryKind.APPEAL}


def load_finished_histories(
    transaction: Transaction, case_refs: Collection[str]
) -> dict[str, list[Entry]]:
    """Return each case's entries, without those of unfinished imports.

    A case whose list is empty does not exist yet.
    """
    transaction.prefetch(case_refs=case_refs)
    entries = (entry for case_ref in case_refs for entry in transaction.get_history(case_ref))
    unfinished = find_unfinished_imports(load_import_lifecycles(transaction, entries))
    return {
        case_ref: [
            entry
            for entry in transaction.get_history(case_ref)
            if get_import_id(entry) not in unfinished
        ]
        for case_ref in case_refs
    }
