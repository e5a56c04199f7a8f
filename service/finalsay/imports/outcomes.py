"""Import a file of outcomes."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from finalsay.cases.context import DecisionContext
from finalsay.cases.outcomes import append_outcomes, find_existing_case_ids
from finalsay.ledger.batch_writer import BatchWriter, open_dry_run
from finalsay.ledger.bulk_reads import CASE_BATCH_SIZE, iter_batches
from finalsay.ledger.store import Ledger
from finalsay.ledger.transaction import Transaction
from finalsay.progress import ProgressCallback, ignore_progress
from finalsay.schemas.cases import OutcomeItem
from finalsay.tabular.cell_errors import CellErrors
from finalsay.tabular.decision_logs import read_outcomes
from finalsay.tabular.options import DEFAULT_READ_OPTIONS, ReadOptions


@dataclass(frozen=True)
class OutcomeImportReport:
    """The row counts of an outcome import."""

    dry_run: bool
    recorded: int
    corrected: int
    unchanged: int
    unknown: int
    adverse: int
    notes: list[str]


def import_outcomes(
    context: DecisionContext,
    program_name: str,
    path: Path,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    *,
    actor: str,
    dry_run: bool = False,
    skip_unknown: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> OutcomeImportReport:
    """Record the outcomes in the file at `path`, in batches.

    An invalid file records nothing. An interrupted import is completed by running it again.

    Raises:
        InvalidTable: If a row is invalid, or names an unknown case without `skip_unknown`.
    """
    outcome_file = read_outcomes(path, context.registry.load_state(program_name).program, options)
    ledger, rows = context.ledger, outcome_file.rows
    if unknown_ids := _find_unknown_case_ids(ledger, program_name, rows["case_id"]):
        is_unknown = pl.col("case_id").is_in(list(unknown_ids))
        if not skip_unknown:
            errors, unknown_rows = CellErrors(path), rows.filter(is_unknown)
            message = (
                f"is not a case of {program_name}. To leave such rows out, pass --skip-unknown."
            )
            errors.add(
                outcome_file.case_column, unknown_rows["row"], unknown_rows["case_id"], message
            )
            errors.raise_if_any()
        rows = rows.filter(~is_unknown)
    batch_writer = BatchWriter(ledger, program_name)
    counts = Counter(recorded=0, corrected=0, unchanged=0, adverse=0)
    for batch_slice in batch_writer.iter_batch_slices(len(rows)):
        batch = rows[batch_slice].select("case_id", "outcome", "observed_at")
        items = [OutcomeItem(**row) for row in batch.iter_rows(named=True)]
        with (
            open_dry_run(ledger, program_name)
            if dry_run
            else batch_writer.open_transaction() as transaction
        ):
            # A case may have been erased since the file was checked.
            known_ids = _find_known_case_ids(transaction, [item.case_id for item in items])
            items = [item for item in items if item.case_id in known_ids]
            counts.update(append_outcomes(transaction, items, actor).model_dump())
        counts["adverse"] += sum(bool(item.outcome) for item in items)
        progress(batch_slice.stop, len(rows))
    loaded_count = counts.total() - counts["adverse"]
    return OutcomeImportReport(
        dry_run, **counts, unknown=len(outcome_file.rows) - loaded_count, notes=outcome_file.notes
    )


def _find_known_case_ids(transaction: Transaction, case_ids: list[str]) -> set[str]:
    transaction.prefetch(case_ids=case_ids)
    return find_existing_case_ids(transaction, case_ids)


def _find_unknown_case_ids(ledger: Ledger, program_name: str, case_ids: pl.Series) -> set[str]:
    unknown_ids: set[str] = set()
    for batch in iter_batches(case_ids, CASE_BATCH_SIZE):
        with open_dry_run(ledger, program_name) as transaction:
            unknown_ids |= set(batch) - _find_known_case_ids(transaction, batch.to_list())
    return unknown_ids
