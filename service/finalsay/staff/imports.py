"""Atomic import of counselors' traits and survey answers."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from finalsay.cases.context import DecisionContext
from finalsay.ledger.entry import Entry, generate_case_refs, to_json
from finalsay.ledger.repository import EntryRepository
from finalsay.ledger.transaction import Draft
from finalsay.schemas.entry_kinds import ActorBody, EntryKind
from finalsay.schemas.fields import normalize_name
from finalsay.staff.entries import AnswerBody
from finalsay.staff.file_readers import StaffFile, StaffRow, read_answers, read_traits
from finalsay.tabular import header
from finalsay.tabular.options import DEFAULT_READ_OPTIONS, ReadOptions
from finalsay.text import format_count, format_list


@dataclass(frozen=True)
class StaffImportReport:
    """Row counts of a traits or answers import, by what happened to each row."""

    dry_run: bool
    rows: int
    added: int
    updated: int
    unchanged: int
    erased: int
    """Rows skipped, so that importing an old file again does not undo an erasure."""
    repeated: int
    notes: list[str]


def import_traits(
    context: DecisionContext,
    program_name: str,
    path: Path,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    *,
    actor: str,
    dry_run: bool = False,
    include_erased: bool = False,
) -> StaffImportReport:
    """Import traits. The file's columns replace stored values, and other traits are kept."""
    context.registry.load_state(program_name)
    file = read_traits(path, options)
    return _import_staff_file(
        context,
        program_name,
        EntryKind.TRAITS,
        file,
        lambda _: ActorBody(by=actor),
        dry_run,
        include_erased,
    )


def import_answers(
    context: DecisionContext,
    program_name: str,
    path: Path,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    *,
    actor: str,
    dry_run: bool = False,
    include_erased: bool = False,
) -> StaffImportReport:
    """Import answers. A row with the counselor and date of a stored answer corrects it."""
    program = context.registry.load_state(program_name).program
    options = options.with_program_timezone(program.timezone)
    file = read_answers(path, options, context.ledger.clock())

    def build_body(row: StaffRow) -> AnswerBody:
        return AnswerBody(by=actor, answered_at=row.answered_at, skipped=False)

    return _import_staff_file(
        context, program_name, EntryKind.ANSWER, file, build_body, dry_run, include_erased
    )


def _import_staff_file(
    context: DecisionContext,
    program_name: str,
    kind: EntryKind,
    file: StaffFile,
    build_body: Callable[[StaffRow], Mapping[str, Any]],
    dry_run: bool,
    include_erased: bool,
) -> StaffImportReport:
    """Append an entry of `kind` for each row of `file` that differs from the stored values."""
    with context.ledger.open_repository(program_name) as repository:
        keys, notes = _match_counselor_names(context, repository, file)

    def build_drafts(repository: EntryRepository) -> tuple[list[Draft], Counter[str]]:
        latest_entries = {
            (entry.counselor, entry.read_body().get("answered_at")): entry
            for entry in repository.list_by_kinds([kind])
        }
        spellings = _match_column_names(list(latest_entries.values()), file)
        drafts, counts = [], Counter(added=0, updated=0, unchanged=0, erased=0)
        for row, ref in zip(file.rows, generate_case_refs(len(file.rows)), strict=True):
            key = keys[row.counselor]
            latest = latest_entries.get((key, row.answered_at))
            before = latest.read_details() if latest else {}
            merged = before | {spellings[name]: value for name, value in row.values.items()}
            after = {name: value for name, value in merged.items() if value is not None}
            if latest and latest.erased and not include_erased:
                counts["erased"] += 1
            elif after == before:
                counts["unchanged"] += 1
            else:
                counts["updated" if before else "added"] += 1
                drafts.append(
                    Draft(
                        kind, to_json(build_body(row)), ref, counselor=key, details=to_json(after)
                    )
                )
        return drafts, counts

    if dry_run:
        with context.ledger.open_repository(program_name) as repository:
            _, counts = build_drafts(repository)
    else:
        with context.ledger.open_transaction(program_name) as transaction:
            drafts, counts = build_drafts(transaction.repository)
            transaction.append_all(drafts)
    rows = len(file.rows) + file.duplicate_count
    return StaffImportReport(
        dry_run, rows, **counts, repeated=file.duplicate_count, notes=file.notes + notes
    )


def _match_column_names(entries: list[Entry], file: StaffFile) -> dict[str, str]:
    """Map each file column to its stored spelling, so that `Age` updates the trait `age`."""
    stored_names = {name for entry in entries for name in entry.read_details()}
    name_by_key = {header.normalize_name(name): name for name in sorted(stored_names)}
    return {
        name: name if name in stored_names else name_by_key.get(header.normalize_name(name), name)
        for row in file.rows[:1]
        for name in row.values
    }


def _match_counselor_names(
    context: DecisionContext, repository: EntryRepository, file: StaffFile
) -> tuple[dict[str, str], list[str]]:
    """Return the ledger key for each counselor name, and notes on unknown names.

    Unknown names are accepted, because staff data may be imported before any case.
    """
    names = context.registry.get_name_directory(repository.program)
    names.refresh(repository)
    known_keys = {normalize_name(name) for name in names.list_names("counselor")}
    keys = {row.counselor: normalize_name(row.counselor) for row in file.rows}
    # Spreadsheets drop the leading zeros of a staff number.
    number_counts = Counter(key.lstrip("0") for key in known_keys if key.isdigit())
    padded = {key.lstrip("0"): key for key in known_keys - {*keys.values()} if key.isdigit()}
    keys |= {
        name: padded[key] for name, key in keys.items() if key in padded and number_counts[key] == 1
    }
    if not (unknown_names := [name for name, key in keys.items() if key not in known_keys]):
        return keys, []
    return keys, [
        f"No case is on record yet for {format_count(len(unknown_names), 'counselor')}: "
        f"{format_list(unknown_names, 10)}. They count in audits once they have decisions under "
        "these names."
    ]
