"""Read features from the ledger on demand, because they make up most of its size."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from finalsay.analytics.cache import FrameCache
from finalsay.analytics.cached_frame import CachedFrame
from finalsay.ledger.bulk_reads import POSITION_BATCH_SIZE, iter_batches, read_at_positions
from finalsay.ledger.store import Ledger
from finalsay.program import Program
from finalsay.registry.state import ProgramState
from finalsay.stats.arrays import Codes

POSITION_COLUMN = "\x1fposition"
"""The name of the position column. It is not a valid feature name."""
_DTYPE_BY_FEATURE_TYPE: dict[str, Any] = {
    "number": pl.Float64,
    "boolean": pl.Boolean,
    "category": pl.String,
}


def collect_feature_dtypes(state: ProgramState) -> dict[str, Any]:
    """Return the dtype of every feature in any version of the program."""
    return {
        name: dtype
        for program in state.versions.values()
        for name, dtype in get_feature_dtypes(program).items()
    }


def get_feature_dtypes(program: Program) -> dict[str, Any]:
    return {
        name: _DTYPE_BY_FEATURE_TYPE[feature.type] for name, feature in program.features.items()
    }


def decode_features(json_values: pl.Series, dtypes: dict[str, Any]) -> pl.DataFrame:
    """Parse JSON objects into a frame with schema `dtypes`. A null value gives a null row."""
    if json_values.is_empty():
        return pl.DataFrame(schema=dtypes)
    # Unlike `json_decode`, this reader uses every core.
    return pl.read_ndjson(json_values.fill_null("{}").str.join("\n").item().encode(), schema=dtypes)


def read_features(
    ledger: Ledger, program: str, positions: pl.Series, dtypes: dict[str, Any]
) -> pl.DataFrame:
    """Return the features of the entries at `positions`, in the same order."""
    frames = (
        decode_features(read_at_positions(ledger, program, batch, "features")["features"], dtypes)
        for batch in iter_batches(positions, POSITION_BATCH_SIZE)
    )
    return pl.concat([pl.DataFrame(schema=dtypes), *frames])


class FeatureCache:
    """The features that audits have requested so far, by entry position. Not thread-safe."""

    def __init__(self, ledger: Ledger, program: str, dtypes: dict[str, Any]) -> None:
        self._read_features = partial(read_features_with_positions, ledger, program, dtypes)
        self._cached_frame = CachedFrame("features", pl.all())
        self._row_index_by_position: Codes | None = None

    def gather_features(
        self, cache: FrameCache, positions: pl.Series, names: Sequence[str]
    ) -> pl.DataFrame:
        """Return the features `names` at `positions`, reading missing rows from the ledger."""
        if not names:
            return pl.DataFrame()

        def add_missing_rows(frame: pl.DataFrame | None, _: int) -> pl.DataFrame:
            is_missing = self._find_row_indices(frame, positions) < 0
            new_rows = self._read_features(positions.filter(is_missing).unique().sort())
            if frame is None or new_rows.height:
                self._invalidate_index()
            return new_rows if frame is None else self._cached_frame.concat_rows(new_rows)

        def count_unsaved() -> int:
            indices = self._find_row_indices(self._cached_frame.frame, positions)
            is_unsaved = (indices < 0) | (indices >= self._cached_frame.saved_row_count)
            return int(np.count_nonzero(is_unsaved))

        frame = self._cached_frame.advance_to_head(
            cache, add_missing_rows, self._invalidate_index, count_unsaved
        )
        return frame.select(names)[self._find_row_indices(frame, positions)]

    def evict_positions(self, positions: pl.Series) -> None:
        """Drop the rows at `positions`, so that they are read from the ledger again."""
        if (frame := self._cached_frame.frame) is not None:
            is_evicted = pl.col(POSITION_COLUMN).is_in(positions.implode())
            self._cached_frame.frame = frame.filter(~is_evicted)
            self._invalidate_index()

    def _invalidate_index(self) -> None:
        self._row_index_by_position = None

    def _find_row_indices(self, frame: pl.DataFrame | None, positions: pl.Series) -> Codes:
        """Return the row index of each of `positions` in the current `frame`, or -1 if absent."""
        if frame is None:
            return np.full(len(positions), -1)
        if self._row_index_by_position is None:
            cached_positions = frame[POSITION_COLUMN].to_numpy()
            # Larger positions are clipped to one extra element, which stays -1.
            self._row_index_by_position = np.full(cached_positions.max(initial=0) + 2, -1)
            self._row_index_by_position[cached_positions] = np.arange(len(cached_positions))
        return self._row_index_by_position.take(positions.to_numpy(), mode="clip")


def read_features_with_positions(
    ledger: Ledger, program: str, dtypes: dict[str, Any], positions: pl.Series
) -> pl.DataFrame:
    """Return the result of `read_features` with a leading `POSITION_COLUMN`."""
    features = read_features(ledger, program, positions, dtypes).get_columns()
    return pl.DataFrame([positions.alias(POSITION_COLUMN), *features])
