"""The access log: who read case rows or per-counselor figures.

It is stored in the service chain, so that a read never advances a program's `as_of`.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from finalsay.auth.entries import AccessBody
from finalsay.ledger.entry import SERVICE_CHAIN, Entry
from finalsay.ledger.store import Ledger, Write
from finalsay.schemas.entry_kinds import EntryKind

MASKED_CASE_ID = "(masked)"


class AccessRecord(NamedTuple):
    """One access log entry. The fields are the columns of `finalsay access-log`."""

    at: datetime
    by: str
    program: str
    what: str
    parameters: dict[str, str]
    rows: int | None


def log_access(
    actor: str,
    program: str,
    resource: str,
    parameters: Mapping[str, Any],
    row_count: int | None = None,
) -> Write[Entry]:
    """Return the write that logs an access. Commit it before sending the data.

    `parameters` can never be erased, so they must name a case by its reference and not its id.
    """
    string_parameters = {
        name: str(value) for name, value in parameters.items() if value is not None
    }
    body = AccessBody(
        by=actor, program=program, what=resource, parameters=string_parameters, rows=row_count
    )
    return Write(
        SERVICE_CHAIN, lambda transaction: transaction.append_record(EntryKind.ACCESS, body)
    )


def list_access_records(ledger: Ledger, program: str) -> list[AccessRecord]:
    """Return the access log of `program`, oldest first, with any case id masked."""
    return [
        record._replace(parameters=record.parameters | {"case_id": MASKED_CASE_ID})
        if "case_id" in record.parameters
        else record
        for record in _read_stored_records(ledger, program)
    ]


def count_case_id_mentions(ledger: Ledger, program: str, case_id: str) -> int:
    """Return how many entries hold `case_id`. Only release 0.2.0 wrote such entries."""
    return sum(
        record.parameters.get("case_id", "").strip() == case_id.strip()
        for record in _read_stored_records(ledger, program)
    )


def _read_stored_records(ledger: Ledger, program: str) -> list[AccessRecord]:
    with ledger.open_repository(SERVICE_CHAIN) as repository:
        entries = repository.list_by_kinds([EntryKind.ACCESS])
    bodies = ((entry.time, entry.read_body()) for entry in entries)
    return [
        AccessRecord(timestamp, *(body[name] for name in AccessRecord._fields[1:]))
        for timestamp, body in bodies
        if body["program"] == program
    ]
