"""Cache state that is folded from a chain, with bounded staleness."""

import threading
import time
from collections.abc import Callable, Collection, Sequence

from finalsay.ledger.entry import Entry
from finalsay.ledger.store import Ledger

# A revoked key or a promoted model must reach every worker within one second. The event loop
# refreshes on a thread at the first two ages, so it never reaches the maximum age and blocks.
_SINGLE_REFRESH_AGE_SECONDS = 0.3
_BLOCKING_REFRESH_AGE_SECONDS = 0.5
_MAX_AGE_SECONDS = 0.8


class StateCache[T]:
    """Thread-safe state that is folded from the entries of some kinds in one chain."""

    def __init__(
        self,
        ledger: Ledger,
        program: str,
        kinds: Collection[str],
        create_initial_state: Callable[[int], T],
        fold: Callable[[T, Sequence[Entry]], T],
    ) -> None:
        """Create an empty cache, which is filled on first use.

        Args:
            create_initial_state: Returns the empty state for an epoch.
            fold: Returns the state after more entries, without mutating its argument.
        """
        self._ledger, self._program, self._kinds, self._fold = ledger, program, kinds, fold
        self._create_initial_state = create_initial_state
        self._epoch = ledger.rollback_detector.epoch
        self._state = create_initial_state(self._epoch)
        self._position = 0
        self._refreshed_at = self._refresh_requested_at = float("-inf")
        self._lock = threading.Lock()

    def should_refresh(self) -> bool:
        """Return whether this caller should call `load_current_state`.

        While the state is only slightly stale, one caller gets True and the others use the cached
        state.
        """
        if self._is_invalidated():
            return True
        now = time.monotonic()
        if now - max(self._refreshed_at, self._refresh_requested_at) > _SINGLE_REFRESH_AGE_SECONDS:
            self._refresh_requested_at = now
            return True
        return now - self._refreshed_at > _BLOCKING_REFRESH_AGE_SECONDS

    def get_cached_state(self) -> T:
        """Return the cached state, refreshing it first if it is expired or invalidated."""
        is_fresh = (
            time.monotonic() - self._refreshed_at < _MAX_AGE_SECONDS and not self._is_invalidated()
        )
        return self._state if is_fresh else self.load_current_state()

    def load_current_state(self) -> T:
        """Return a state that includes every entry committed before this call."""
        requested_at = time.monotonic()
        with self._lock:
            if self._refreshed_at < requested_at or self._is_invalidated():
                started_at = time.monotonic()
                self._refresh()
                self._refreshed_at = started_at
            return self._state

    def _is_invalidated(self) -> bool:
        return self._epoch != self._ledger.rollback_detector.epoch

    def _refresh(self) -> None:
        # Every entry up to this head is committed, so later refreshes can start after it.
        head = self._ledger.read_head_with_epoch(self._program)
        state, position = self._state, self._position
        if head.epoch != self._epoch:
            state, position = self._create_initial_state(head.epoch), 0
        if head.position > position:
            with self._ledger.open_repository(self._program) as repository:
                new_entries = repository.list_by_kinds(self._kinds, after=position)
            # The rollback detector would not notice the loss of an entry beyond the head.
            if new_entries := [entry for entry in new_entries if entry.position <= head.position]:
                state = self._fold(state, new_entries)
        self._state, self._position, self._epoch = state, head.position, head.epoch
