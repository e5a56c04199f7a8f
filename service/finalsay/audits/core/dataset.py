"""The input of every audit: the decisions at one ledger position, as columns."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

import polars as pl

from finalsay.analytics.columns import build_derived_columns
from finalsay.analytics.staff import StaffRecords
from finalsay.ledger.entry import Entry
from finalsay.program import Program
from finalsay.registry.state import ProgramState
from finalsay.scoring.scorer import Scorer


class ModelSnapshot(NamedTuple):
    """The registry's state at one ledger position, and a loader for models by version."""

    state: ProgramState
    load: Callable[[str], Scorer]


@dataclass(frozen=True)
class AuditDataset:
    """A program's rows at one ledger position, with lazy access to features, models and staff."""

    program: Program
    """The version in force at `as_of`. Its levels and granted end are those of every row."""
    as_of: int
    now: datetime
    """The time that outcomes are due by."""
    rows: pl.DataFrame
    """The columns of ROW, and a `group_column` for each of the program's groups."""
    features: Callable[[pl.Series, Sequence[str]], pl.DataFrame]
    """Named features (Float64, Boolean or String) for some of `rows["position"]`, in that order.

    The first call reads them from the database; later ones gather from memory.
    """
    memo: dict[Any, Any] = field(default_factory=dict)
    """Cache for fits and codes that use no outcome. It is dropped when any other column changes."""
    models: Callable[[], ModelSnapshot] | None = None
    """Loads the models at `as_of`. None for a dataset that has no ledger."""
    head: Entry | None = None
    """The entry at `as_of`. None for a dataset that has no ledger."""
    staff: Callable[[], StaffRecords] | None = None
    """Loads counselors' traits and answers, which may be reported only in aggregate."""
    outcome_memo: dict[str, Any] = field(default_factory=dict, init=False)
    """Cache for values that depend on outcomes or on `now`. It is never shared with a copy."""

    def memoize[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `memo[key]`, calling `compute` to fill it on first use."""
        if key not in self.memo:
            self.memo[key] = compute()
        value: T = self.memo[key]
        return value


def resolve_due_by(dataset: AuditDataset) -> datetime | None:
    """Return the `due_by` needed to reproduce a report, or None if `as_of` alone suffices."""
    if dataset.head is None:
        return None
    due_now, due_at_head = (
        build_derived_columns(dataset.program, time)["due"]
        for time in (dataset.now, dataset.head.time)
    )
    return dataset.now if dataset.rows.select((due_now != due_at_head).any()).item() else None
