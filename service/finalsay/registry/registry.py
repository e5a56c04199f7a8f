"""The in-memory cache of each program's configuration and loaded models."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from weakref import WeakKeyDictionary

from finalsay.errors import JustChanged, NotFound, format_suggestion
from finalsay.ledger.repository import EntryRepository
from finalsay.ledger.rollback_detection import EpochCache
from finalsay.ledger.state_cache import StateCache
from finalsay.ledger.store import Ledger
from finalsay.ledger.transaction import Transaction
from finalsay.program import Program
from finalsay.registry.names import NameDirectory
from finalsay.registry.state import CONFIGURATION_KINDS, ProgramState
from finalsay.scoring.loading import load_scorer
from finalsay.scoring.scorer import Scorer


class _Caches:
    """Caches for one ledger history. A restore invalidates positions, versions and names."""

    def __init__(self, load: Callable[[str, str], Scorer]) -> None:
        self.active_scorers: dict[str, tuple[str, Scorer]] = {}
        self.name_directories: dict[str, NameDirectory] = {}
        self.confirmed_versions: set[tuple[str, int]] = set()
        self.load_scorer = lru_cache(maxsize=4)(load)


class Registry:
    """Provides program state and scorers. It is safe to share between threads."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._state_caches: dict[str, StateCache[ProgramState]] = {}
        self._caches = EpochCache(ledger.rollback_detector, lambda: _Caches(self._load_scorer))
        self._load_lock = threading.Lock()
        self._exact_states: WeakKeyDictionary[Transaction, ProgramState] = WeakKeyDictionary()

    def load_state(self, program_name: str) -> ProgramState:
        """Return the program's current state, reading any new entries from the database."""
        return self._get_state_cache(program_name).load_current_state()

    def get_cached_state(self, program_name: str) -> ProgramState:
        """Return the program's state as of at most one second ago, usually without a query."""
        return self._get_state_cache(program_name).get_cached_state()

    def get_program_version(self, program_name: str, version: int) -> Program:
        """Return one version of a program, querying the database only if it is not cached."""
        return (
            self.get_cached_state(program_name).versions.get(version)
            or self.load_state(program_name).versions[version]
        )

    def get_name_directory(self, program_name: str) -> NameDirectory:
        """Return the program's directory of offices and counselors."""
        directories = self._caches().name_directories
        return directories.get(program_name) or directories.setdefault(
            program_name, NameDirectory(self.ledger.rollback_detector)
        )

    def get_scorer(self, program_name: str, version: str) -> Scorer:
        """Return the scorer of any model version, loading it if it is not in the LRU cache."""
        return self._caches().load_scorer(program_name, version)

    def load_exact_state(self, source: Transaction | EntryRepository) -> ProgramState:
        """Return the program's committed state, as `source` sees it.

        A transaction holds the lock, so the query runs only once for all of its writes.
        """
        if isinstance(source, EntryRepository):
            return self.load_state_for_update(source)
        if (state := self._exact_states.get(source)) is None:
            state = self._exact_states[source] = self.load_state_for_update(source.repository)
        return state

    def load_state_for_update(self, transaction: Transaction | EntryRepository) -> ProgramState:
        """Return the program's exact state under the lock that `transaction` holds."""
        cached_state = self.get_cached_state(transaction.program)
        new_entries = transaction.list_by_kinds(CONFIGURATION_KINDS, after=cached_state.position)
        return cached_state.apply_entries(new_entries) if new_entries else cached_state

    @contextmanager
    def open_update(self, program_name: str) -> Iterator[tuple[Transaction, ProgramState]]:
        """Open a transaction that changes the configuration, and refresh the cache on commit."""
        self._get_state_cache(program_name)
        with self.ledger.open_transaction(program_name) as transaction:
            yield transaction, self.load_state_for_update(transaction)
        self.load_state(program_name)

    def is_warm(self, program_name: str) -> bool:
        """Return whether a case can be scored without a database query or a model load."""
        state_cache = self._state_caches.get(program_name)
        if state_cache is None or state_cache.should_refresh():
            return False
        state = state_cache.get_cached_state()
        loaded_version, _ = self._caches().active_scorers.get(program_name, ("", None))
        return not _needs_scorer(state) or loaded_version == state.active

    def warm_caches(self, program_name: str) -> None:
        """Load the state, names and active model, so that the first request does not wait."""
        state = self.load_state(program_name)
        with self.ledger.open_repository(program_name) as entries:
            self.get_name_directory(program_name).refresh(entries)
        if state.active and _needs_scorer(state):
            self.get_active_scorer(program_name, state.active)

    def get_active_scorer(self, program_name: str, version: str) -> Scorer:
        """Return the scorer of the active model `version`, and pin it against LRU eviction."""
        caches = self._caches()
        active = caches.active_scorers.get(program_name)
        if active is None or active[0] != version:
            with self._load_lock:
                active = (version, caches.load_scorer(program_name, version))
                caches.active_scorers[program_name] = active
        return active[1]

    def require_compatible_version(self, transaction: Transaction, state: ProgramState) -> None:
        """Check, under the write lock, that a case scored under `state` can still be stored.

        A program without cases may change arbitrarily, even between scoring and logging.

        Raises:
            JustChanged: If the current version could not read such a case.
        """
        confirmed = self._caches().confirmed_versions
        self.ledger.rollback_detector.require_epoch(state.epoch)
        if (transaction.program, state.version) not in confirmed:
            if state.find_breaking_change(
                self.load_state_for_update(transaction).program, since=state.position
            ):
                raise JustChanged("The program changed while the case was scored. Send it again.")
            confirmed.add((transaction.program, state.version))

    def _load_scorer(self, program_name: str, version: str) -> Scorer:
        record = self.load_state(program_name).get_model_record(version)
        return load_scorer(self.ledger.load_blob(record.blob), record.layout, record.card)

    def _get_state_cache(self, program_name: str) -> StateCache[ProgramState]:
        """Return the program's state cache, or raise `NotFound` if the program does not exist."""
        if program_name not in self._state_caches:
            if program_name not in (names := self.ledger.list_programs()):
                hint = format_suggestion(program_name, names)
                raise NotFound(f"There is no program {program_name[:64]!r}.{hint}", "program")
            state_cache = StateCache(
                self.ledger,
                program_name,
                CONFIGURATION_KINDS,
                ProgramState,
                ProgramState.apply_entries,
            )
            self._state_caches.setdefault(program_name, state_cache)
        return self._state_caches[program_name]


def _needs_scorer(state: ProgramState) -> bool:
    """Return whether assessing a case requires a hosted model."""
    return not state.suspended and state.program.model.source == "hosted"
