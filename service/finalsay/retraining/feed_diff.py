"""Compute the difference between the full export at two snapshots.

The feed returns such differences, so it needs no rule for each way in which a row can change.
"""

from datetime import timedelta

import polars as pl

from finalsay.analytics.events import is_of_kind
from finalsay.analytics.projection import LedgerProjection
from finalsay.ledger.entry import from_micros
from finalsay.retraining.feed_cursor import EMPTY_SNAPSHOT, Snapshot
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.schemas.training import TrainingQuery

_COMPARED_COLUMNS = (
    "case",
    "position",
    "decided_at",
    "outcome",
    "model_probability",
    "model_level",
    "final_level",
    "confidence",
    "granted_by",
    "basis",
    "label_probability",
    "ruled",
)


def diff_exports(
    projection: LedgerProjection, query: TrainingQuery, base: Snapshot, target: Snapshot
) -> pl.DataFrame:
    """Return the rows to upsert or delete to get from `base` to `target`.

    There is one row per case, sorted by `position`. The rows contain no personal data.
    """
    if base == EMPTY_SNAPSHOT:
        return (
            _select_export_rows(projection, query, target, None)
            .with_columns(deleted=False)
            .sort("position")
        )
    cases = _find_affected_cases(projection, base, target)
    before, after = (
        _select_export_rows(projection, query, snapshot, cases) for snapshot in (base, target)
    )
    upserted = after.join(before, _COMPARED_COLUMNS, "anti", nulls_equal=True)
    removed = before.join(after, "case", "anti")
    flagged = [upserted.with_columns(deleted=False), removed.with_columns(deleted=True)]
    return pl.concat(flagged).sort("position")


def _select_export_rows(
    projection: LedgerProjection, query: TrainingQuery, snapshot: Snapshot, cases: pl.Series | None
) -> pl.DataFrame:
    """Return the compared columns of the export at `snapshot`, optionally for some `cases`."""
    rows = projection.derive_cases(snapshot.position, from_micros(snapshot.micros), cases)
    if query.labelled:
        rows = rows.filter(pl.col("outcome").is_not_null())
    if query.overrides_only:
        rows = rows.filter("override")
    return rows.select(_COMPARED_COLUMNS).collect()


def _find_affected_cases(
    projection: LedgerProjection, base: Snapshot, target: Snapshot
) -> pl.Series:
    """Return a superset of the cases whose rows differ between `base` and `target`."""
    is_new = pl.col("position").is_between(base.position, target.position, closed="right")
    # Closing or retracting an import changes whether its earlier entries count.
    is_import_toggle = is_of_kind(EntryKind.IMPORT_CLOSED, EntryKind.RETRACTION)
    toggled_imports = projection.events.filter(is_new, is_import_toggle)["parent"]
    # Replicas' clocks can differ, so `target` may be earlier than `base`.
    start, end = map(from_micros, sorted([base.micros, target.micros]))
    horizons = {
        timedelta(program.outcome.horizon_days) for program in projection.state.versions.values()
    }
    became_due = (
        pl.coalesce("decided_at", "at").is_between(start - horizon, end - horizon)
        for horizon in horizons
        if horizon
    )
    changed = pl.any_horizontal(
        is_new, pl.col("parent").is_in(toggled_imports.implode()), *became_due
    )
    return projection.events.lazy().filter(changed).select("case").unique().collect().to_series()
