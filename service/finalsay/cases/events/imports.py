"""The events of an import: its rows, and the entries that open, close and retract it."""

from typing import NotRequired, TypedDict

from finalsay.cases.events.definition import EventDefinition
from finalsay.cases.events.outcomes import apply_outcome
from finalsay.cases.state import CaseState, DecisionState
from finalsay.ledger.entry import Entry
from finalsay.schemas.entry_kinds import ActorBody, EntryKind
from finalsay.schemas.fields import normalize_name


class ImportedRowBody(TypedDict, total=False):
    """One row of another system's log. A column that the file lacks is absent or null."""

    arm: str | None
    model: str | None
    model_level: str
    model_probability: float | None
    initial_level: str | None
    initial_probability: float | None
    final_level: str
    final_probability: float | None
    level_derived: bool
    automatic: bool | None
    confidence: int | None
    seconds: float | None
    decided_at: int | None
    outcome: bool | None
    observed_at: int | None


def _apply_imported_row(case: CaseState, entry: Entry) -> None:
    """Add the row. It comes into force unless a live decision or a later-dated row is in force."""
    apply_outcome(case, entry)
    case.imported_rows.append(entry)
    if entry.counselor:
        case.counselors.add(normalize_name(entry.counselor))
    row: ImportedRowBody = entry.read_body()
    level, decided_at = row["final_level"], row.get("decided_at")
    if (current := case.decision) and (
        current.entry.kind != EntryKind.IMPORTED
        or _get_date_sort_key(decided_at) < _get_date_sort_key(current.decided_at)
    ):
        return
    program = case.program_state.get_program_at(entry.position)
    case.decision = decision = DecisionState(
        entry=entry,
        level=level,
        grant=program.is_grant(level),
        decided_at=decided_at,
        decided_by=entry.counselor,
        basis="imported",
        supervised=False,
        source=entry,
    )
    case.latest_grant = case.latest_grant_under_policy = decision if decision.grant else None


def _get_date_sort_key(decided_at: int | None) -> tuple[bool, int]:
    """Return a key that sorts undated rows before dated ones."""
    return decided_at is not None, decided_at or 0


IMPORTED = EventDefinition(
    kind=EntryKind.IMPORTED,
    body_type=ImportedRowBody,
    apply=_apply_imported_row,
    analytics_columns=(
        "arm",
        "model",
        "model_level",
        "model_probability",
        "initial_level",
        "initial_probability",
        "final_level",
        "final_probability",
        "level_derived",
        "automatic",
        "confidence",
        "seconds",
        "decided_at",
        "outcome",
    ),
    history_level_key="final_level",
    extends_retention=True,
    changes_revision=True,
)


class ImportBody(ActorBody):
    """The start of an import, and the parent of its rows, outcomes, closing and retraction."""

    version: int
    rows: int
    overrides: str
    needs_closing: NotRequired[bool]
    """If true, the import is inactive until its IMPORT_CLOSED entry.

    Release 0.1.0 wrote each import in one transaction, without this key.
    """


IMPORT = EventDefinition(
    kind=EntryKind.IMPORT,
    body_type=ImportBody,
    analytics_columns=("version", "overrides", "needs_closing"),
)


class ImportClosedBody(ActorBody):
    """The end of an import, which activates its rows."""

    rows: int
    """Fewer than `ImportBody.rows` if cases were erased during the import."""


IMPORT_CLOSED = EventDefinition(
    kind=EntryKind.IMPORT_CLOSED, body_type=ImportClosedBody, analytics_columns=()
)

RETRACTION = EventDefinition(kind=EntryKind.RETRACTION, body_type=ActorBody, analytics_columns=())
"""The import was deactivated. Its rows stay in the ledger, and appealed ones stay active."""
