"""A frame that is loaded from a cache file, extended in memory, and saved again periodically."""

from collections.abc import Callable
from contextlib import suppress

import polars as pl

from finalsay.analytics.cache import FrameCache, OpenCacheFile

type FrameExtender = Callable[[pl.DataFrame | None, int], pl.DataFrame]
"""Takes a frame, or None, and the position that it covers, and returns the frame at the head.

The position can be past the head, if another process has just saved the frame.
"""

# Reading an entry from the ledger takes over ten times as long as saving it.
_MIN_UNSAVED_COUNT = 1000
_MIN_UNSAVED_FRACTION = 0.005
_MAX_CHUNK_COUNT = 16


class CachedFrame:
    """A named frame whose first `saved_row_count` rows are memory-mapped from a cache file."""

    def __init__(self, name: str, personal_columns: pl.Expr) -> None:
        self._name = name
        self._personal_columns = personal_columns
        self.frame: pl.DataFrame | None = None
        self.saved_row_count = 0
        self._position = 0
        self._source: OpenCacheFile | None = None

    def advance_to_head(
        self,
        cache: FrameCache,
        extend: FrameExtender,
        on_reload: Callable[[], None],
        count_unsaved: Callable[[], int] | None = None,
    ) -> pl.DataFrame:
        """Return the frame at `cache.head`, and save it if the file is far enough behind.

        Args:
            on_reload: Called whenever the frame is replaced by a file's contents or discarded.
                It must drop everything that was derived from the previous frame.
            count_unsaved: Counts the entries that the file lacks. The default counts all entries
                after the file's position.
        """

        def should_save() -> bool:
            if self._source is None:
                return cache.is_usable
            if count_unsaved:
                unsaved_count = count_unsaved()
            else:
                unsaved_count = cache.head.position - self._source.file.position
            return unsaved_count > _MIN_UNSAVED_COUNT + _MIN_UNSAVED_FRACTION * cache.head.position

        self._load_newest_file(cache, on_reload)
        if not should_save():
            return self._extend_frame(cache, extend)
        # Extending an existing frame is faster than waiting for another process to save its own.
        with cache.lock_for_writing(self._name, wait=self.frame is None) as is_locked:
            self._load_newest_file(cache, on_reload)
            is_saving = is_locked and should_save()
            frame = self._extend_frame(cache, extend)
            if is_saving and cache.save_frame(
                self._name, frame, frame.select(self._personal_columns)
            ):
                self._load_newest_file(cache, on_reload)
        return frame if self.frame is None else self.frame

    def concat_rows(self, new_rows: pl.DataFrame) -> pl.DataFrame:
        """Return the frame followed by `new_rows`, without copying the memory-mapped rows."""
        assert self.frame is not None
        if new_rows.is_empty():
            return self.frame
        unsaved = self.frame.slice(self.saved_row_count)
        unsaved = pl.concat([unsaved, new_rows], rechunk=unsaved.n_chunks() > _MAX_CHUNK_COUNT)
        return pl.concat([self.frame.head(self.saved_row_count), unsaved], rechunk=False)

    def _extend_frame(self, cache: FrameCache, extend: FrameExtender) -> pl.DataFrame:
        self.frame = extend(self.frame, self._position)
        self._position = cache.head.position
        return self.frame

    def _load_newest_file(self, cache: FrameCache, on_reload: Callable[[], None]) -> None:
        """Replace the frame with the newest valid file's, unless it already comes from it."""
        newest, source = cache.find_file(self._name), self._source
        if source and source.file == newest:
            return
        if newest:
            with suppress(OSError):
                open_file = OpenCacheFile(newest)
                if (frame := cache.load_frame(open_file)) is not None:
                    self.frame, self._position, self._source = frame, newest.position, open_file
                    self.saved_row_count = frame.height
                    on_reload()
                    return
        # An erasure deletes the file and changes the tag, and the frame then stays valid. If the
        # file is gone for any other reason, or was modified, its rows cannot be trusted.
        if source and (source.file.tag == cache.tag or source.has_changed()):
            self.frame, self._position = None, 0
            on_reload()
        self._source = None
