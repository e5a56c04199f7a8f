"""Write one import in short transactions, so that other writers are not blocked."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from finalsay.cases.context import DecisionContext
from finalsay.cases.events.imports import ImportBody, ImportClosedBody
from finalsay.cases.events.outcomes import OutcomeBody, has_ever_had_outcome
from finalsay.cases.import_status import find_inactive_imports, load_import_lifecycles
from finalsay.errors import Conflict
from finalsay.imports.drafts import build_drafts
from finalsay.imports.erased_rows import drop_erased_rows, read_erasures
from finalsay.imports.matching import MatchResult
from finalsay.imports.normalization import UNITS
from finalsay.ledger.batch_writer import BatchWriter
from finalsay.ledger.entry import generate_case_refs
from finalsay.ledger.transaction import Draft, Transaction
from finalsay.progress import ProgressCallback
from finalsay.registry.state import ProgramState
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.tabular.decision_logs import DecisionLog


class ImportWriter:
    """Writes the entries of one import.

    The rows were matched without the lock, so each batch accounts for concurrent changes.
    """

    def __init__(self, context: DecisionContext, state: ProgramState, actor: str) -> None:
        self._context, self._state, self._by = context, state, actor
        self._batch_writer = BatchWriter(context.ledger, state.program.name)
        self._names = context.registry.get_name_directory(state.program.name)
        self.import_id = self.row_count = self.outcome_count = 0

    def write_entries(
        self, log: DecisionLog, match_result: MatchResult, progress: ProgressCallback
    ) -> None:
        """Write the import's opening entry, rows and outcomes.

        They are inactive until `try_close`.
        """
        body = ImportBody(
            by=self._by,
            version=self._state.version,
            rows=len(match_result.new_rows),
            overrides=self._state.program.import_map.overrides,
            needs_closing=True,
        )
        with self._open_transaction() as transaction:
            import_entry = transaction.append_record(EntryKind.IMPORT, body)
            erasures = read_erasures(transaction.repository, match_result.position)
        self.import_id = import_entry.position
        for batch_slice in self._batch_writer.iter_batch_slices(len(match_result.new_rows)):
            rows = match_result.new_rows[batch_slice]
            draft_by_row = dict(
                zip(rows["row"], build_drafts(log, rows, self.import_id), strict=True)
            )
            # Refresh the names before locking, so that little is left to read under the lock.
            with self._context.ledger.open_repository(self._state.program.name) as repository:
                self._names.refresh(repository)
            with self._open_transaction() as transaction:
                checked_position = (
                    erasures["position"][-1] if len(erasures) else match_result.position
                )
                if len(new_erasures := read_erasures(transaction.repository, checked_position)):
                    erasures = pl.concat([erasures, new_erasures])
                rows = drop_erased_rows(transaction.repository, rows, erasures)
                self._append_rows(transaction, [draft_by_row[row] for row in rows["row"]])
            progress(batch_slice.stop, len(match_result.new_rows))
        for batch_slice in self._batch_writer.iter_batch_slices(len(match_result.late_outcomes)):
            with self._open_transaction() as transaction:
                self._append_outcomes(transaction, match_result.late_outcomes[batch_slice])
            progress(batch_slice.stop, len(match_result.late_outcomes))

    def try_close(self, matched_position: int) -> bool:
        """Activate the import, and return True.

        Return False instead if another import was closed or retracted after `matched_position`.
        """
        with self._open_transaction() as transaction:
            if transaction.list_by_kinds(
                [EntryKind.IMPORT_CLOSED, EntryKind.RETRACTION], after=matched_position
            ):
                return False
            body, slot = (
                ImportClosedBody(by=self._by, rows=self.row_count),
                f"closing/{self.import_id}",
            )
            transaction.append_record(
                EntryKind.IMPORT_CLOSED, body, parent=self.import_id, slot=slot
            )
        return True

    @contextmanager
    def _open_transaction(self) -> Iterator[Transaction]:
        """Open a batch's transaction, and require the same program version and epoch."""
        program_name = self._state.program.name
        with self._batch_writer.open_transaction() as transaction:
            if (
                self._context.registry.load_state_for_update(transaction).version
                != self._state.version
            ):
                raise Conflict(
                    f"{program_name} was changed during the import. Import the file again."
                )
            # A failover can lose the last batches, and the rest must then never be closed.
            self._context.ledger.rollback_detector.require_epoch(self._state.epoch)
            yield transaction

    def _append_rows(self, transaction: Transaction, rows: list[Draft]) -> None:
        """Resolve the case references and names of `rows` under the lock, and append them.

        A case or a name may have been created since the rows were matched.
        """
        program, repository = self._state.program, transaction.repository
        counselors, offices = (
            {
                name: self._names.resolve_spelling(repository, program, unit, name)
                for name in {getattr(row, unit) for row in rows} - {None}
            }
            for unit in UNITS
        )
        case_refs = repository.get_case_refs({str(row.case_id) for row in rows})
        # Ascending references are appended at the end of their index, which is faster.
        unused_refs = iter(sorted(generate_case_refs(len(rows))))

        def resolve_draft(row: Draft) -> Draft:
            case_id = str(row.case_id)
            if opens_case := case_id not in case_refs:
                case_refs[case_id] = next(unused_refs)
            return row._replace(
                case_ref=case_refs[case_id],
                opens_case=opens_case,
                counselor=counselors.get(row.counselor),
                office=offices.get(row.office),
            )

        transaction.append_all(map(resolve_draft, rows))
        self.row_count += len(rows)

    def _append_outcomes(self, transaction: Transaction, rows: pl.DataFrame) -> None:
        """Append each outcome, unless its case was erased or given an outcome since matching."""
        histories = transaction.repository.get_histories(rows["ref"].to_list())
        entries = (entry for history in histories.values() for entry in history)
        inactive_imports = find_inactive_imports(load_import_lifecycles(transaction, entries))
        for case_ref, outcome, observed_at in rows.select("ref", "outcome", "observed_at").rows():
            if not (
                histories[case_ref][0].erased
                or has_ever_had_outcome(histories[case_ref], inactive_imports)
            ):
                body = OutcomeBody(by=self._by, outcome=outcome, observed_at=observed_at)
                transaction.append_record(
                    EntryKind.OUTCOME, body, case_ref=case_ref, parent=self.import_id
                )
                self.outcome_count += 1
