"""Import, list and retract another system's decision logs."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import polars as pl

from finalsay.analytics.truncation import MIN_TRUNCATED_ROW_COUNT, describe_truncation
from finalsay.cases.context import DecisionContext
from finalsay.cases.import_status import (
    IMPORT_LIFECYCLE_KINDS,
    find_appealed_positions,
    find_retracted_imports,
    find_unfinished_imports,
    get_import_id,
)
from finalsay.cases.policy import list_allowed_levels
from finalsay.errors import Conflict, NotFound
from finalsay.imports.matching import MatchResult, match_rows
from finalsay.imports.normalization import normalize_log
from finalsay.imports.outcome_completeness import build_completeness_notes
from finalsay.imports.writer import ImportWriter
from finalsay.ledger.batch_writer import open_dry_run
from finalsay.ledger.repository import EntryRepository
from finalsay.program import Program
from finalsay.program.spec import Policy
from finalsay.progress import ProgressCallback, ignore_progress
from finalsay.schemas.entry_kinds import ActorBody, EntryKind
from finalsay.tabular.cell_errors import CellErrors
from finalsay.tabular.decision_logs import DecisionLog, read_decisions
from finalsay.tabular.options import DEFAULT_READ_OPTIONS, ReadOptions
from finalsay.text import format_count, format_list


@dataclass(frozen=True)
class ImportReport:
    """The result of importing a decision log."""

    id: int | None
    """What `--retract` takes. None if nothing was added."""
    dry_run: bool
    rows: int
    """The file's row count, which is the sum of the next four fields."""
    added: int
    already_held: int
    erased: int
    repeated: int
    outcomes_added: int
    """The number of outcomes added to existing rows that had none."""
    against_policy: int
    notes: list[str]


@dataclass(frozen=True)
class ImportSummary:
    """An import in the ledger, with its status."""

    id: int
    at: datetime
    by: str
    rows: int
    finished: bool
    """False while the import is running, and permanently if it was interrupted."""
    retracted: bool
    kept: int
    """The number of its rows that have an appeal, which a retraction keeps."""


def import_log(
    context: DecisionContext,
    program_name: str,
    path: Path,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    *,
    actor: str,
    dry_run: bool = False,
    include_lookalikes: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> ImportReport:
    """Import the decision log at `path` atomically: its rows become active at its closing entry.

    Raises:
        InvalidTable: If a row is invalid or contradicts the ledger.
        Conflict: If a new program version is applied during the import.
    """
    state = context.registry.load_state(program_name)
    program = state.program
    log = read_decisions(path, program, options)
    with context.ledger.open_repository(program_name) as repository:
        names = context.registry.get_name_directory(program_name)
        log = normalize_log(names, repository, state, log, CellErrors(path))

    def match_log() -> MatchResult:
        position, _ = context.ledger.read_head(program_name)
        with context.ledger.open_repository(program_name) as repository:
            return match_rows(
                repository, position, log, CellErrors(path), include_lookalikes=include_lookalikes
            )

    match_result = match_log()
    while not dry_run and len(planned_rows := _select_rows_to_write(match_result)):
        writer = ImportWriter(context, state, actor)
        writer.write_entries(log, match_result, progress)
        while _select_rows_to_write(match_result).equals(planned_rows):
            if writer.try_close(match_result.position):
                return replace(
                    _build_report(
                        program, log, match_result, import_id=writer.import_id, dry_run=False
                    ),
                    added=writer.row_count,
                    erased=match_result.erased_count
                    + len(match_result.new_rows)
                    - writer.row_count,
                    outcomes_added=writer.outcome_count,
                )
            # Another import closed or was retracted. Restart if that changed which rows are new.
            match_result = match_log()
    return _build_report(program, log, match_result, import_id=None, dry_run=dry_run)


def _select_rows_to_write(match_result: MatchResult) -> pl.DataFrame:
    """Return the row numbers that the import would write, as new rows or as outcomes."""
    new_rows, outcome_rows = (
        match_result.new_rows.select("row", new=True),
        match_result.late_outcomes.select("row", new=False),
    )
    return pl.concat([new_rows, outcome_rows])


def _build_report(
    program: Program,
    log: DecisionLog,
    match_result: MatchResult,
    *,
    import_id: int | None,
    dry_run: bool,
) -> ImportReport:
    notes = log.notes + match_result.notes + _build_truncation_notes(program, log.rows)
    notes += build_completeness_notes(program, log)
    if len(violations := _find_policy_violations(program, match_result.new_rows)):
        notes.append(
            f"{format_count(len(violations), 'row')} went against the stated policy, "
            f'overrides = "{program.import_map.overrides}": row {format_list(violations, 10)}.'
        )
    is_first_judgement = match_result.new_rows.select(
        pl.struct("case_id", "counselor").is_first_distinct()
    ).to_series()
    if len(repeated_rows := match_result.new_rows["row"].filter(~is_first_judgement)):
        notes.append(
            f"{format_count(len(repeated_rows), 'row')} judged a case again, "
            f"by the same counselor or without one: row {format_list(repeated_rows, 10)}."
        )
    return ImportReport(
        id=import_id,
        dry_run=dry_run,
        rows=len(log.rows),
        added=len(match_result.new_rows),
        already_held=match_result.existing_count,
        erased=match_result.erased_count,
        repeated=match_result.duplicate_count,
        outcomes_added=len(match_result.late_outcomes),
        against_policy=len(violations),
        notes=notes,
    )


def _build_truncation_notes(program: Program, rows: pl.DataFrame) -> list[str]:
    """Return a note if the file has only decisions with observable outcomes."""
    observed, is_grant = program.outcome.observed, rows["final_level"].is_in(program.grants)
    is_observable = is_grant if observed == "granted" else ~is_grant
    if observed == "always" or len(rows) < MIN_TRUNCATED_ROW_COUNT or not is_observable.all():
        return []
    return [
        f"The file looks truncated: {describe_truncation(observed)}. "
        "Unless you import those as well, "
        "audits withhold the figures that need them, and these cases cannot fairly compare two "
        "models."
    ]


def _find_policy_violations(program: Program, rows: pl.DataFrame) -> pl.Series:
    """Return the numbers of the advised rows whose final level the log's stated policy forbids."""
    stated_program = program.model_copy(
        update={"policy": Policy(overrides=program.import_map.overrides)}
    )
    allowed = pl.DataFrame(
        [
            (model, final)
            for model in program.levels
            for final in list_allowed_levels(stated_program, model)
        ],
        ["model_level", "final_level"],
        orient="row",
    )
    unadvised_arms = [name for name, arm in program.arms.items() if not arm.advice]
    advised_rows = rows.select("row", "arm", *allowed.columns).filter(
        ~pl.col("arm").is_in(unadvised_arms).fill_null(False)
    )
    return advised_rows.join(allowed, on=allowed.columns, how="anti")["row"].sort()


def _read_import_summaries(repository: EntryRepository) -> list[ImportSummary]:
    lifecycle_entries = repository.list_by_kinds(IMPORT_LIFECYCLE_KINDS)
    unfinished, retracted = (
        find_unfinished_imports(lifecycle_entries),
        find_retracted_imports(lifecycle_entries),
    )
    closings = {
        entry.parent: entry for entry in lifecycle_entries if entry.kind == EntryKind.IMPORT_CLOSED
    }
    appealed_positions = find_appealed_positions(repository.list_by_kinds([EntryKind.APPEAL]))
    appealed_row_counts = Counter(
        map(get_import_id, repository.list_by_positions(list(appealed_positions)))
    )
    return [
        ImportSummary(
            id=entry.position,
            at=entry.time,
            by=entry.read_body()["by"],
            rows=closings.get(entry.position, entry).read_body()["rows"],
            finished=entry.position not in unfinished,
            retracted=entry.position in retracted,
            kept=appealed_row_counts[entry.position],
        )
        for entry in lifecycle_entries
        if entry.kind == EntryKind.IMPORT
    ]


def list_imports(context: DecisionContext, program_name: str) -> list[ImportSummary]:
    """Return the program's imports, oldest first."""
    context.registry.load_state(program_name)
    with context.ledger.open_repository(program_name) as repository:
        return _read_import_summaries(repository)


def retract_import(
    context: DecisionContext,
    program_name: str,
    import_id: int,
    *,
    actor: str,
    dry_run: bool = False,
) -> ImportSummary:
    """Deactivate the rows of `import_id`, except those with an appeal. All stay in the ledger.

    Raises:
        NotFound: If `import_id` does not exist.
        Conflict: If the import is unfinished or already retracted.
    """
    context.registry.load_state(program_name)
    ledger = context.ledger
    transaction_context = (
        open_dry_run(ledger, program_name) if dry_run else ledger.open_transaction(program_name)
    )
    with transaction_context as transaction:
        imports = {
            summary.id: summary for summary in _read_import_summaries(transaction.repository)
        }
        if import_id not in imports:
            hint = f"Its imports: {format_list(imports, 20)}." if imports else "It has none."
            raise NotFound(f"{program_name} has no import {import_id}. {hint}")
        if imports[import_id].retracted:
            raise Conflict(f"Import {import_id} is already retracted.")
        if not imports[import_id].finished:
            raise Conflict(f"Import {import_id} has not finished, so none of its rows count.")
        slot = f"{EntryKind.RETRACTION}/{import_id}"
        transaction.append_record(
            EntryKind.RETRACTION, ActorBody(by=actor), parent=import_id, slot=slot
        )
    return replace(imports[import_id], retracted=not dry_run)
