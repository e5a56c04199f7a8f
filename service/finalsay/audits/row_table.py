"""Export the audits' rows as a table from which any figure can be recomputed."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from finalsay.analytics.columns import build_derived_columns
from finalsay.analytics.events import format_group_column
from finalsay.analytics.features import decode_features, get_feature_dtypes
from finalsay.analytics.rows import ROW_SCHEMA
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.discretion import is_discretionary
from finalsay.audits.core.outcomes import classify_outcomes
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import select_unsuppressed_rows
from finalsay.audits.core.splits import encode_groups, hides_counselors
from finalsay.auth.staff_privacy import StaffPrivacy
from finalsay.ledger.bulk_reads import read_at_positions
from finalsay.ledger.store import Ledger
from finalsay.program import Program
from finalsay.progress import ProgressCallback
from finalsay.schemas.audits.common import AuditQuery, Filters
from finalsay.stats.arrays import Column

FIRST_COLUMNS = ["position", "case", "case_id"]
_CELLS_PER_BATCH = 1_000_000
_COMPUTED_COLUMNS = ("known", "lottery_weight", "free", "experience")
_LEVEL_COLUMNS = ("model_level", "initial_level", "final_level")
_SIDE_COLUMNS = (
    "model_positive",
    "initial_positive",
    "final_positive",
    "model_grant",
    "final_grant",
)


class RowTable:
    """The dataset's rows that match `filters`, with their features and groups."""

    def __init__(
        self, ledger: Ledger, dataset: AuditDataset, filters: Filters, privacy: StaffPrivacy
    ) -> None:
        self._ledger, self._dataset = ledger, dataset
        query = AuditQuery(**filters.model_dump(include=set(Filters.model_fields)))
        self._rows = select_unsuppressed_rows(dataset, query).rows
        self._ids = dataset.rows.select("position", "case")
        if not privacy.shows_names:
            self._ids = _shuffle_imported_ids(dataset.rows, privacy.derive_seed("row order"))

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def cell_count(self) -> int:
        return len(self) * self._column_count

    @property
    def _column_count(self) -> int:
        program = self._dataset.program
        program_column_count = (
            len(program.features) + len(_list_non_feature_groups(program)) + len(program.groups)
        )
        return (
            len(_build_column_expressions(self._dataset))
            + len(_COMPUTED_COLUMNS)
            + program_column_count
        )

    def iter_batches(self, progress: ProgressCallback) -> Iterator[pl.DataFrame]:
        """Yield the table in batches, and at least one batch even if it is empty.

        Case ids and features are read from the ledger for each batch and are not retained.
        """
        program, rows = self._dataset.program, self._rows
        order = self._ids["position"].gather(rows.index).arg_sort().to_numpy()
        computed = _compute_numpy_columns(rows).select(_COMPUTED_COLUMNS)[order]
        group_decoders = {
            name: _build_group_decoder(codes[order], names)
            for name in program.groups
            for codes, names in [encode_groups(rows, name)]
        }
        batch_size = _CELLS_PER_BATCH // self._column_count
        for start in range(0, max(len(rows), 1), batch_size):
            indices = rows.index[order[start : start + batch_size]]
            batch = self._dataset.rows[indices]
            stored = read_at_positions(
                self._ledger, program.name, batch["position"], "case_id", "features"
            )
            fixed_columns = batch.with_columns(*self._ids[indices], stored["case_id"]).select(
                _build_column_expressions(self._dataset)
            )
            fixed_columns = fixed_columns.hstack(computed.slice(start, batch_size))
            program_columns = [
                *(
                    (name, batch[format_group_column(name)])
                    for name in _list_non_feature_groups(program)
                ),
                *_decode_feature_columns(program, stored["features"]),
                *(
                    (f"{name}_group", decode(start, batch_size))
                    for name, decode in group_decoders.items()
                ),
            ]
            yield _append_program_columns(fixed_columns, program_columns)
            progress(start + batch.height, len(rows))


def _shuffle_imported_ids(rows: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Return `position` and `case`, each permuted among the values that imported rows have.

    Both follow the order of the imported file, which may be sorted by counselor.
    """
    rng = np.random.default_rng(seed)
    columns = []
    for name in ("position", "case"):
        values = rows[name].filter(rows["imported"]).unique().sort()
        columns.append(rows[name].replace(values, values.gather(rng.permutation(len(values)))))
    return pl.DataFrame(columns)


def _build_column_expressions(dataset: AuditDataset) -> list[pl.Expr]:
    """Return the expressions for the columns that every program's table has."""
    program = dataset.program
    derived, level_names = (
        build_derived_columns(program, dataset.now),
        dict(enumerate(program.levels)),
    )

    def decode_level(level: str) -> pl.Expr:
        return pl.col(level).replace_strict(level_names, default=None, return_dtype=pl.String)

    columns = {name: pl.col(name) for name in (*FIRST_COLUMNS, *ROW_SCHEMA)} | {
        **{level: decode_level(level) for level in _LEVEL_COLUMNS},
        "factors": pl.col("factors").cast(pl.List(pl.String)).list.join("|"),
        "decided": pl.col("final_level").is_not_null(),
        **{name: derived[name] for name in (*_SIDE_COLUMNS, "override", "up", "down", "due")},
        "forced": derived["forced"].fill_null(False),
        "hidden": derived["hidden"].fill_null(False) | pl.col("hidden_in_force"),
    }
    if hides_counselors(program):
        columns["counselor"] = pl.lit(None, pl.String)
    return [column.alias(name) for name, column in columns.items()]


def _compute_numpy_columns(rows: Rows) -> pl.DataFrame:
    """Return the columns that audits compute with NumPy and not with Polars."""
    outcomes = classify_outcomes(rows)
    rate = pl.col("rate")
    return pl.DataFrame({"known": outcomes.known, "rate": outcomes.lottery_rate}).select(
        "known",
        lottery_weight=pl.when("known").then(pl.when(rate > 0).then(1 / rate).otherwise(1.0)),
        free=pl.Series(is_discretionary(rows)),
        experience=_build_group_decoder(*encode_groups(rows, "experience"))(0, len(rows)),
    )


def _build_group_decoder(codes: Column, names: list[str]) -> Callable[[int, int], pl.Series]:
    """Return a function of `(start, size)` that decodes that slice of `codes` to group names.

    The last of `names` stands for a missing value and decodes to null.
    """
    values = pl.Series([*names[:-1], None], dtype=pl.String)
    return lambda start, size: values.gather(codes[start : start + size])


def _list_non_feature_groups(program: Program) -> list[str]:
    return [name for name in program.groups if name not in program.features]


def _decode_feature_columns(program: Program, stored: pl.Series) -> list[tuple[str, pl.Series]]:
    if not program.features:
        return []
    return list(decode_features(stored, get_feature_dtypes(program)).to_dict().items())


def _append_program_columns(
    fixed_columns: pl.DataFrame, program_columns: list[tuple[str, pl.Series]]
) -> pl.DataFrame:
    """Append the program's columns, prefixing `program_` to any name that collides.

    The fixed columns keep their names, so that one script reads any program's rows.
    """
    columns = {column.name: column for column in fixed_columns}
    for name, column in program_columns:
        while name in columns:
            name = f"program_{name}"
        columns[name] = column
    return pl.DataFrame(columns)
