"""Build audit rows in bounded memory, and update them with minimal copying."""

from collections.abc import Iterable, Iterator

import polars as pl

from finalsay.analytics.events import select_latest_outcomes

_EVENTS_PER_PARTITION = 1_000_000
_POSITIONS_PER_BLOCK = 100_000


def iter_partition_filters(event_count: int) -> Iterator[pl.Expr]:
    """Yield filters that partition the cases by hash.

    Deriving rows needs several times the memory of its result, so it runs on one partition at a
    time.
    """
    partition_count = event_count // _EVENTS_PER_PARTITION + 1
    return (pl.col("case") % partition_count == index for index in range(partition_count))


def concat_by_position(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate `frames` into one chunk sorted by position.

    It copies one column at a time, so that two full copies never exist.
    """
    combined = pl.concat(frames, rechunk=False)
    order = None if combined["position"].is_sorted() else combined["position"].arg_sort()
    columns = (combined.drop_in_place(name).rechunk() for name in combined.columns)
    return pl.DataFrame([column if order is None else column.gather(order) for column in columns])


def update_outcomes(rows: pl.DataFrame, outcome_events: pl.DataFrame) -> pl.DataFrame:
    """Apply `outcome_events` to the `outcome` column without copying the other columns."""
    if outcome_events.is_empty():
        return rows
    latest = select_latest_outcomes(outcome_events.lazy()).collect()
    case = pl.col("case_hash")
    new_outcome = case.replace_strict(latest["case"], latest["outcome"], default=None)
    has_new_outcome = case.is_in(latest["case"].implode()) & ~pl.col("hindsight")
    return rows.with_columns(
        rows.select(outcome=pl.when(has_new_outcome).then(new_outcome).otherwise("outcome"))
    )


def replace_stale_rows(
    rows: pl.DataFrame, is_stale: pl.Series, fresh_rows: pl.DataFrame
) -> pl.DataFrame:
    """Drop the rows marked by `is_stale` and merge in `fresh_rows`, copying only changed blocks."""
    block_size, positions = _POSITIONS_PER_BLOCK, rows["position"]
    blocks = (
        (pl.concat([positions.filter(is_stale), fresh_rows["position"]]) // block_size)
        .unique()
        .sort()
    )
    frames, previous_end = [], 0
    for block in blocks:
        start, end = positions.search_sorted(
            pl.Series([block * block_size, (block + 1) * block_size])
        )
        block_rows = fresh_rows.filter(pl.col("position") // block_size == block)
        changed = rows[start:end].filter(~is_stale[start:end]).merge_sorted(block_rows, "position")
        frames += [rows[previous_end:start], changed.rechunk()]
        previous_end = end
    return pl.concat([*frames, rows[previous_end:]], rechunk=False)
