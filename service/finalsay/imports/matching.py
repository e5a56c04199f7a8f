"""Find the rows of a file that are not in the ledger yet.

A row is identified by its case, counselor and levels. Re-saving a file preserves those, but may
round probabilities and times, and drop an id's leading zeros.
"""

from dataclasses import dataclass

import polars as pl

from finalsay.analytics.columns import DAY_IN_MICROSECONDS
from finalsay.analytics.events import select_latest_outcomes
from finalsay.imports.erased_rows import drop_erased_rows, read_erasures, report_lookalike_rows
from finalsay.imports.existing_rows import (
    find_existing_cases,
    find_zero_padded_cases,
    read_existing_events,
    restore_untrimmed_ids,
    strip_leading_zeros,
)
from finalsay.ledger.repository import EntryRepository
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.tabular.cell_errors import CellErrors
from finalsay.tabular.decision_logs import DecisionLog
from finalsay.tabular.duplicates import may_have_duplicates
from finalsay.tabular.timestamps import TIMESTAMP_DTYPE
from finalsay.text import format_count

_CASE_COUNSELOR_KEY = ["ref", "counselor_key"]
_LEVEL_COLUMNS = ["model_level", "final_level"]


@dataclass(frozen=True)
class MatchResult:
    """A file's rows, classified against the ledger.

    The frames have times in microseconds, and a `ref` column that is null for a new case.
    """

    position: int
    """The head position when matching began."""
    new_rows: pl.DataFrame
    existing_count: int
    erased_count: int
    duplicate_count: int
    late_outcomes: pl.DataFrame
    """Existing rows for which this file gives the case's first outcome."""
    notes: list[str]


def _add_occurrence_index(rows: pl.DataFrame, key: list[str]) -> pl.DataFrame:
    """Number the rows that share `key` from zero, in an `occurrence` column."""
    if not may_have_duplicates(rows.select(key).to_struct()):
        return rows.with_columns(occurrence=pl.lit(0, pl.Int64))
    return rows.with_columns(occurrence=pl.int_range(pl.len()).over(key))


def _subtract_rows(rows: pl.DataFrame, other_rows: pl.DataFrame, key: list[str]) -> pl.DataFrame:
    """Return the multiset difference by `key`: each of `other_rows` cancels one of `rows`."""
    if rows.is_empty() or other_rows.is_empty():
        return rows
    left, right = (
        _add_occurrence_index(rows, key),
        _add_occurrence_index(other_rows.select(key), key),
    )
    remaining = left.join(
        right, on=[*key, "occurrence"], how="anti", nulls_equal=True, maintain_order="left"
    )
    return remaining.drop("occurrence")


def _select_unrecorded_rows(
    rows: pl.DataFrame, existing_events: pl.DataFrame, errors: CellErrors, column: str
) -> pl.DataFrame:
    """Return the `rows` of existing cases that the ledger lacks.

    A row that contradicts an earlier import is added to `errors`.
    """
    decided_positions = existing_events.filter(pl.col("kind") == EntryKind.DECISION.value)[
        "parent"
    ].implode()
    decided_assessments = existing_events.filter(pl.col("position").is_in(decided_positions))
    rows = rows.join(decided_assessments, on=_CASE_COUNSELOR_KEY, how="anti", maintain_order="left")
    imported = existing_events.filter(pl.col("kind") == EntryKind.IMPORTED.value)
    latest_decisions = imported.group_by(_CASE_COUNSELOR_KEY).agg(last=pl.max("decided_at"))
    latest_times = rows.join(
        latest_decisions,
        on=_CASE_COUNSELOR_KEY,
        how="left",
        nulls_equal=True,
        maintain_order="left",
    )["last"]
    # Another time zone or a dropped time of day moves a decision by less than a day.
    is_later = (rows["decided_at"] > latest_times + DAY_IN_MICROSECONDS).fill_null(False)
    unmatched_rows = _subtract_rows(
        rows.filter(~is_later), imported, _CASE_COUNSELOR_KEY + _LEVEL_COLUMNS
    )
    unmatched_imported = _subtract_rows(
        imported, rows.filter(~is_later), _CASE_COUNSELOR_KEY + _LEVEL_COLUMNS
    )
    is_within_a_day = pl.col("decided_at") <= pl.col("decided_at_right") + DAY_IN_MICROSECONDS
    conflicts = unmatched_rows.join(
        unmatched_imported, on=_CASE_COUNSELOR_KEY, nulls_equal=True, maintain_order="left"
    )
    conflicts = conflicts.filter(is_within_a_day.fill_null(True)).unique("row", maintain_order=True)
    for (import_id,), conflicting_rows in conflicts.group_by("parent", maintain_order=True):
        message = (
            f"is on record from import {import_id} with other levels for this counselor. "
            f"To replace that import, first withdraw it with --retract {import_id}."
        )
        errors.add(column, conflicting_rows["row"], conflicting_rows["case_id"], message)
    return pl.concat([unmatched_rows, rows.filter(is_later)])


def _match_zero_padded_cases(repository: EntryRepository, rows: pl.DataFrame) -> pl.DataFrame:
    """Match ids such as 7 to stored ids such as 007, where both have the same judgement."""
    padded_cases = find_zero_padded_cases(repository, rows["case_id"])
    existing_events = read_existing_events(repository, padded_cases["ref"])
    judgements = existing_events.join(padded_cases, on="ref")
    key = ["case_id", "counselor_key", *_LEVEL_COLUMNS]
    matches = judgements.join(
        rows.filter(pl.col("ref").is_null()), on=key, how="semi", nulls_equal=True
    )
    return matches.select(padded_cases.columns).unique()


def _reject_reordered_twins(
    known_rows: pl.DataFrame,
    recorded_outcomes: pl.DataFrame,
    late_outcomes: pl.DataFrame,
    errors: CellErrors,
    column: str,
) -> None:
    """Raise `InvalidTable` if an outcome would be added to one of several reordered equal rows.

    Generated ids number equal rows in file order, so the outcome could be one already on record.
    """
    digest = pl.col("case_id").str.replace(r"-\d+$", "")
    changed_rows = known_rows.join(recorded_outcomes, on="ref").filter(
        pl.col("outcome").ne_missing(pl.col("recorded"))
    )
    ambiguous_rows = late_outcomes.filter(
        digest.is_in(changed_rows.select(digest).to_series().implode())
    )
    message = (
        "equals another row except for its outcome, and their order has changed. Retract the "
        "earlier import, and then import this file."
    )
    errors.add(column, ambiguous_rows["row"], ambiguous_rows["case_id"], message)
    errors.raise_if_any()


def match_rows(
    repository: EntryRepository,
    position: int,
    log: DecisionLog,
    errors: CellErrors,
    *,
    include_lookalikes: bool,
) -> MatchResult:
    """Classify the rows of `log` as new, existing, erased or duplicate. It takes no lock.

    Raises:
        InvalidTable: If a row contradicts an earlier import, or resembles a row erased without an
            id hash while `include_lookalikes` is False.
    """
    notes = []
    rows = log.rows.drop("factors").with_columns(pl.col(TIMESTAMP_DTYPE).dt.epoch("us"))
    if may_have_duplicates(rows["case_id"]):
        is_first = pl.struct(pl.exclude("row")).is_first_distinct()
        rows = rows.filter(is_first | pl.col("counselor").is_null())
    rows = rows.with_columns(restore_untrimmed_ids(repository, rows["case_id"]))
    cases = find_existing_cases(repository, rows["case_id"])
    existing_events = read_existing_events(repository, cases["ref"])
    # An id that only an inactive import has used counts as new.
    cases = cases.join(existing_events, on="ref", how="semi")
    rows = rows.with_columns(counselor_key=strip_leading_zeros("counselor"))
    rows = rows.join(cases, on="case_id", how="left", maintain_order="left")
    if rows["ref"].has_nulls() and len(padded_cases := _match_zero_padded_cases(repository, rows)):
        rows = rows.update(padded_cases.drop("padded"), on="case_id")
        rows = rows.with_columns(
            pl.col("case_id").replace(padded_cases["case_id"], padded_cases["padded"])
        )
        existing_events = pl.concat(
            [existing_events, read_existing_events(repository, padded_cases["ref"])]
        )
        notes.append(
            f"Matched {format_count(len(padded_cases), 'case')} "
            "to ids with leading zeros on record."
        )
    distinct_count, erasures = len(rows), read_erasures(repository)
    rows = drop_erased_rows(repository, rows, erasures)
    known_rows, unknown_rows = (
        rows.filter(pl.col("ref").is_not_null()),
        rows.filter(pl.col("ref").is_null()),
    )
    added_rows = _select_unrecorded_rows(known_rows, existing_events, errors, log.case_column)
    if not include_lookalikes:
        report_lookalike_rows(repository, unknown_rows, erasures, errors, log.case_column)
    errors.raise_if_any()

    recorded_outcomes = (
        select_latest_outcomes(existing_events.lazy(), "ref")
        .select("ref", recorded="outcome", on_record=True)
        .collect()
    )
    rows_with_outcome = known_rows.drop_nulls("outcome").join(
        recorded_outcomes, on="ref", how="left"
    )
    # A withdrawn outcome is stored as null, and an old file must not restore it.
    outcome_differs = pl.col("on_record") & pl.col("outcome").ne_missing(pl.col("recorded"))
    is_in_added_row = pl.col("ref").is_in(added_rows.drop_nulls("outcome")["ref"].implode())
    if case_count := rows_with_outcome.filter(outcome_differs & is_in_added_row)["ref"].n_unique():
        notes.append(
            f"New rows correct the outcome on record for {format_count(case_count, 'case')}."
        )
    if case_count := rows_with_outcome.filter(outcome_differs & ~is_in_added_row)["ref"].n_unique():
        notes.append(
            f"Kept the outcome on record for {format_count(case_count, 'case')} where the file has "
            "another. To correct outcomes, use `finalsay outcomes`."
        )
    late_outcomes = (
        rows_with_outcome.filter(pl.col("on_record").is_null() & ~is_in_added_row)
        .unique("ref")
        .sort("row")
    )
    if log.has_generated_ids:
        _reject_reordered_twins(
            known_rows, recorded_outcomes, late_outcomes, errors, log.case_column
        )
    return MatchResult(
        position=position,
        new_rows=pl.concat([added_rows, unknown_rows]).sort("row")
        if len(added_rows)
        else unknown_rows,
        existing_count=len(known_rows) - len(added_rows),
        erased_count=distinct_count - len(rows),
        duplicate_count=len(log.rows) - distinct_count,
        late_outcomes=late_outcomes,
        notes=notes,
    )
