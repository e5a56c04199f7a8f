"""Verify cache files by deriving their contents again from the ledger.

Authentication tags detect corruption, but anyone who can read the database has the key to forge
one.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import polars as pl

from finalsay.analytics.cache import FrameCache, OpenCacheFile, compute_cache_tag
from finalsay.analytics.features import (
    POSITION_COLUMN,
    collect_feature_dtypes,
    read_features_with_positions,
)
from finalsay.analytics.projection import LedgerProjection
from finalsay.ledger.bulk_reads import POSITION_BATCH_SIZE
from finalsay.ledger.erasure_keys import read_erasure_key
from finalsay.ledger.store import Ledger
from finalsay.registry.registry import Registry

_FRAME_NAMES = ("events", "rows", "features")


def find_invalid_cache_files(ledger: Ledger, program: str) -> list[Path]:
    """Return the cache files of `program` whose contents differ from the ledger.

    Stale files are ignored, because nothing reads them.
    """
    registry, key = Registry(ledger), read_erasure_key(ledger.database, program)
    cache = FrameCache(
        ledger, registry.load_state(program), key, ledger.read_head_with_epoch(program)
    )
    # Open all files first, because a running server may replace them.
    open_files = {}
    for name in _FRAME_NAMES:
        with suppress(FileNotFoundError):
            if file := cache.find_file(name):
                open_files[name] = OpenCacheFile(file)
    if not open_files:
        return []
    head, state = ledger.read_head_with_epoch(program), registry.load_state(program)
    reference = LedgerProjection(ledger, state, FrameCache(ledger, state, None, head))

    def are_rows_valid(frame: pl.DataFrame, position: int) -> bool:
        """Compare by partition, because a second copy of all rows would double the memory use."""
        if "position" not in frame or not frame["position"].is_sorted():
            return False
        expected_count = 0
        for expected in reference.iter_row_partitions(position):
            expected_count += expected.height
            if not _are_frames_equal(
                frame.filter(frame["position"].is_in(expected["position"].implode())), expected
            ):
                return False
        return expected_count == frame.height

    def are_features_valid(frame: pl.DataFrame, position: int) -> bool:
        dtypes = collect_feature_dtypes(state)
        if frame.schema != {POSITION_COLUMN: pl.Int64, **dtypes}:
            return False
        return frame[POSITION_COLUMN].is_between(1, position).all(
            ignore_nulls=False
        ) is True and all(
            batch.equals(
                read_features_with_positions(ledger, program, dtypes, batch[POSITION_COLUMN])
            )
            for batch in frame.iter_slices(POSITION_BATCH_SIZE)
        )

    validators: dict[str, Callable[[pl.DataFrame, int], bool]] = {
        "events": lambda frame, position: _are_frames_equal(
            frame, reference.get_events_until(position)
        ),
        "rows": are_rows_valid,
        "features": are_features_valid,
    }

    def is_file_valid(name: str, open_file: OpenCacheFile) -> bool:
        frame = cache.load_frame(open_file)
        return frame is not None and validators[name](frame, open_file.file.position)

    invalid_paths = [
        open_file.file.path
        for name, open_file in open_files.items()
        if not is_file_valid(name, open_file)
    ]
    # A concurrent erasure or new version makes the files stale and changes the expected contents.
    current_tag = compute_cache_tag(
        read_erasure_key(ledger.database, program), registry.load_state(program)
    )
    return invalid_paths if current_tag == cache.tag else []


def _are_frames_equal(left: pl.DataFrame, right: pl.DataFrame) -> bool:
    return left.schema == right.schema and left.equals(right)
