"""SQL queries on cases, mostly to select candidates for assessment and appeal lists.

A status filter here only narrows the search: it returns a superset, and the caller confirms each
candidate against its `CaseState`.
"""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Literal

import sqlalchemy as sa

from finalsay.db.driver import execute_sql
from finalsay.ledger.clauses import entries
from finalsay.ledger.entry import Entry, to_micros
from finalsay.ledger.repository import EntryRepository
from finalsay.ledger.transaction import Transaction
from finalsay.schemas.entry_kinds import EntryKind

type CandidatePages = Iterator[list[tuple[int, str]]]
"""Pages of (entry position, case reference) pairs. Erased cases are excluded."""
type StatusFilter = Literal[
    "waiting", "supervised", "open", "unassigned", "decided", "withdrawn", "superseded"
]
"""A "waiting" assessment is open or unassigned. A "supervised" one waits for a supervisor."""

_SELECT_IDS = sa.select(entries.c.position, entries.c.case_ref)
# The kind is a literal so that both databases can use their partial index.
_SELECT_ASSESSMENTS = _SELECT_IDS.where(
    entries.c.kind == sa.literal_column(f"'{EntryKind.ASSESSMENT}'")
)
_SELECT_CASE_IDS = (
    "SELECT case_ref, case_id FROM entries "
    "WHERE program = ? AND case_ref IN ? AND case_id IS NOT NULL"
)
_RESCORED_PATTERN = '%"rescored":true%'


def search_assessments(
    repository: EntryRepository,
    after: int,
    page_size: int,
    *,
    case_ref: str | None = None,
    counselors: Sequence[str] = (),
    offices: Sequence[str] = (),
    status: StatusFilter | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    dissent: bool | None = None,
    newest_first: bool = False,
) -> CandidatePages:
    """Return pages of the assessments after position `after` that may match the filters."""
    statement = _SELECT_ASSESSMENTS
    if case_ref is not None:
        positions = [entry.position for entry in repository.get_histories([case_ref])[case_ref]]
        # Inline the values, because drivers limit the number of bound parameters.
        inline_positions: sa.BindParameter[list[int]]
        inline_positions = sa.bindparam(
            "positions", positions, expanding=True, literal_execute=True
        )
        statement = statement.where(entries.c.position.in_(inline_positions))
    if counselors:
        is_held = entries.c.counselor.in_(counselors)
        if status in ("waiting", "supervised"):
            statement = statement.where(is_held | _is_unassigned(repository))
        else:
            statement = statement.where(is_held)
    if offices:
        statement = statement.where(entries.c.office.in_(offices))
    if since:
        statement = statement.where(entries.c.at >= to_micros(since))
    if until:
        statement = statement.where(entries.c.at < to_micros(until))
    if dissent and status in ("open", "waiting"):
        statement = statement.where(_is_in_case_with_supervisor_request(repository))
    elif dissent is not None:
        statement = statement.where(
            _is_parent_of(repository, EntryKind.DISSENT) if dissent else _lacks_dissent()
        )
    match status:
        case "waiting":
            statement = statement.where(_may_be_open())
        case "supervised":
            # A case's first entry needs a supervisor only after an event that requests one.
            has_request = _is_in_case_with_supervisor_request(repository)
            statement = statement.where(_may_be_open(), has_request | _has_earlier_entry())
        case "open":
            statement = statement.where(entries.c.counselor.is_not(None), _may_be_open())
        case "unassigned":
            statement = statement.where(_is_unassigned(repository), _may_be_open())
        case "decided":
            statement = statement.where(_has_child(EntryKind.DECISION))
        case "withdrawn":
            statement = statement.where(_is_parent_of(repository, EntryKind.WITHDRAWAL))
        case "superseded":
            statement = statement.where(~_has_child(EntryKind.DECISION))
    is_sparse = case_ref is not None or bool(dissent) or status == "withdrawn"
    return _iterate_pages(
        repository, statement, after, page_size, newest_first, is_sparse=is_sparse
    )


def search_decisions(
    repository: EntryRepository,
    before: int,
    page_size: int,
    *,
    counselors: Sequence[str] = (),
    offices: Sequence[str] = (),
) -> CandidatePages:
    """Return pages of the DECISION entries before position `before`, newest first."""
    statement = _SELECT_IDS.where(entries.c.kind == EntryKind.DECISION)
    parents = entries.alias()
    if counselors:
        # Search from the counselors' own assessments, which have an index.
        slots = sa.select(
            sa.literal(f"{EntryKind.DECISION}/") + sa.cast(parents.c.position, sa.Text)
        ).where(
            parents.c.kind == sa.literal_column(f"'{EntryKind.ASSESSMENT}'"),
            parents.c.program == repository.program,
            parents.c.counselor.in_(counselors),
        )
        statement = _SELECT_IDS.where(entries.c.slot.in_(slots))
    if offices:
        statement = statement.where(
            sa.exists().where(
                parents.c.program == entries.c.program,
                parents.c.position == entries.c.parent,
                parents.c.office.in_(offices),
            )
        )
    # A decision without text has no salt, so erased cases are left for the caller to exclude.
    return _iterate_pages(
        repository,
        statement,
        before,
        page_size,
        descending=True,
        is_sparse=bool(counselors),
        requires_salt=False,
    )


def search_by_id_fragment(
    repository: EntryRepository,
    fragment: str,
    before: int,
    page_size: int,
    *,
    counselors: Sequence[str] = (),
    offices: Sequence[str] = (),
) -> CandidatePages:
    """Return pages of the assessments whose case id may contain `fragment`, newest first.

    Unassigned assessments are included whatever `counselors` is.
    """
    # SQLite folds only ASCII letters, so every other character becomes a wildcard.
    pattern = "".join(char if char.isascii() and char.isalnum() else "_" for char in fragment)
    statement = _SELECT_ASSESSMENTS.where(entries.c.case_id.ilike(f"%{pattern}%"))
    if counselors:
        statement = statement.where(
            entries.c.counselor.in_(counselors) | _is_unassigned(repository)
        )
    if offices:
        statement = statement.where(entries.c.office.in_(offices))
    return _iterate_pages(repository, statement, before, page_size, descending=True)


def search_unruled_appeals(
    repository: EntryRepository, after: int, page_size: int
) -> CandidatePages:
    """Return pages of the appeals that have no ruling. Some of them may have lapsed."""
    statement = _SELECT_IDS.where(entries.c.kind == EntryKind.APPEAL, ~_has_child(EntryKind.RULING))
    return _iterate_pages(repository, statement, after, page_size)


def load_histories_without_rescored(
    transaction: Transaction, refs: Collection[str]
) -> dict[str, list[Entry]]:
    """Return each case's entries, excluding assessments that their own batch superseded.

    Such an assessment affects the case only if its advice was shown, and is then included.
    """
    histories: dict[str, list[Entry]] = {ref: [] for ref in refs}
    stored_entries = transaction.repository.select_entries(
        "case_ref IN ? AND body NOT LIKE ?", list(refs), _RESCORED_PATTERN
    )
    parents = {
        entry.parent
        for entry in stored_entries
        if entry.kind in (EntryKind.SHOWN, EntryKind.PROTECTION)
    }
    if missing := parents - {entry.position for entry in stored_entries}:
        stored_entries = sorted(
            stored_entries
            + transaction.repository.list_by_positions(
                [position for position in missing if position]
            )
        )
    for entry in (*stored_entries, *transaction.pending):
        if entry.case_ref in histories:
            histories[entry.case_ref].append(entry)
    return histories


def get_case_ids(repository: EntryRepository, case_refs: list[str]) -> dict[str, str]:
    """Return the id of each case that has not been erased, keyed by its reference."""
    return dict(execute_sql(repository.connection, _SELECT_CASE_IDS, repository.program, case_refs))


def list_imported_arms(
    repository: EntryRepository, unit: str
) -> list[tuple[int, str | None, str | None]]:
    """Return each distinct (import id, counselor or office, arm) among the imported rows."""
    arm = (
        sa.func.json_extract(entries.c.body, "$.arm")
        if repository.connection.dialect.name == "sqlite"
        else sa.func.json_extract_path_text(sa.cast(entries.c.body, sa.JSON), "arm")
    )
    statement = sa.select(entries.c.parent, entries.c[unit], arm).where(
        entries.c.program == repository.program, entries.c.kind == EntryKind.IMPORTED
    )
    return [tuple(row) for row in repository.connection.execute(statement.distinct())]


def _has_child(kind: EntryKind) -> sa.ColumnElement[bool]:
    """Test whether the entry has its unique child entry of `kind`."""
    children = entries.alias()
    slot = sa.literal(f"{kind}/") + sa.cast(entries.c.position, sa.Text)
    return sa.exists().where(children.c.program == entries.c.program, children.c.slot == slot)


def _is_parent_of(repository: EntryRepository, kind: EntryKind) -> sa.ColumnElement[bool]:
    """Test whether the entry has a child of `kind`, searching from the children.

    Use for rare kinds.
    """
    parents = sa.select(entries.c.parent).where(
        entries.c.program == repository.program, entries.c.kind == kind
    )
    return entries.c.position.in_(parents.correlate(None))


def _is_in_case_with_supervisor_request(repository: EntryRepository) -> sa.ColumnElement[bool]:
    """Test whether the entry's case was ever sent to a supervisor, searching from those events."""
    requests, siblings = entries.alias(), entries.alias()
    kinds = [EntryKind.DISSENT, EntryKind.APPROVAL_REQUEST, EntryKind.ESCALATION]
    refs = sa.select(requests.c.case_ref).where(
        requests.c.program == repository.program, requests.c.kind.in_(kinds)
    )
    positions = sa.select(siblings.c.position).where(siblings.c.case_ref.in_(refs))
    return entries.c.position.in_(positions)


def _has_earlier_entry() -> sa.ColumnElement[bool]:
    """Test whether the entry's case has an entry at a lower position."""
    earlier = entries.alias("earlier")
    return sa.exists().where(
        earlier.c.case_ref == entries.c.case_ref,
        # Adding zero forces the planner to use the `case_ref` index.
        earlier.c.position + 0 < entries.c.position,
    )


def _is_unassigned(repository: EntryRepository) -> sa.ColumnElement[bool]:
    """Test for a null counselor.

    SQLite estimates that IS NULL matches many rows, and uses the index only for a bound parameter.
    """
    if repository.connection.dialect.name == "sqlite":
        return entries.c.counselor.is_not_distinct_from(sa.bindparam("nobody", None))
    return entries.c.counselor.is_(None)


def _lacks_dissent() -> sa.ColumnElement[bool]:
    """Test that the assessment has no dissent. PostgreSQL is slow at NOT IN on a long list."""
    children = entries.alias()
    return ~sa.exists().where(
        children.c.case_ref == entries.c.case_ref,
        children.c.parent == entries.c.position,
        # Concatenating an empty string forces the planner to use the `case_ref` index.
        children.c.kind + "" == EntryKind.DISSENT.value,
    )


def _may_be_open() -> sa.ColumnElement[bool]:
    """Test that no later entry is known to close the assessment."""
    later = entries.alias("later")
    same_holder = entries.c.counselor.is_(None) | (later.c.counselor == entries.c.counselor)
    closed = sa.exists().where(
        later.c.case_ref == entries.c.case_ref,
        # Adding zero forces the planner to use the `case_ref` index.
        later.c.position + 0 > entries.c.position,
        later.c.kind.in_([EntryKind.DECISION, EntryKind.RULING])
        | ((later.c.kind == EntryKind.ASSESSMENT) & same_holder)
        | ((later.c.kind == EntryKind.WITHDRAWAL) & (later.c.parent == entries.c.position)),
    )
    return ~_has_child(EntryKind.DECISION) & entries.c.body.not_like(_RESCORED_PATTERN) & ~closed


def _iterate_pages(
    repository: EntryRepository,
    statement: sa.Select[int, str],
    after: int,
    page_size: int,
    descending: bool = False,
    *,
    is_sparse: bool = False,
    requires_salt: bool = True,
) -> CandidatePages:
    """Yield the results of `statement` with keyset pagination.

    Set `is_sparse` if the statement selects a few specific positions. It stops the planner from
    preferring a range scan on the cursor. `requires_salt` excludes erased entries, and also those
    that never had personal data.
    """
    position_column = entries.c.position
    sort_position = position_column + 0 if is_sparse else position_column
    statement = statement.where(entries.c.program == repository.program)
    if requires_salt:
        statement = statement.where(entries.c.salt.is_not(None))
    statement = statement.order_by(position_column.desc() if descending else position_column).limit(
        page_size
    )
    while True:
        is_past_cursor = sort_position < after if descending and after else sort_position > after
        rows = repository.connection.execute(statement.where(is_past_cursor)).all()
        yield [(position, ref) for position, ref in rows]
        if len(rows) < page_size:
            return
        after = rows[-1][0]
