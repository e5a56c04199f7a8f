"""Build each audit's dataset from a cached projection of the program's ledger."""

import threading
from datetime import datetime
from functools import partial

import polars as pl

from finalsay.analytics.cache import FrameCache
from finalsay.analytics.events import format_group_column
from finalsay.analytics.projection import LedgerProjection
from finalsay.analytics.rows import ROW_SCHEMA
from finalsay.analytics.staff import read_staff_records
from finalsay.audits.core.dataset import AuditDataset, ModelSnapshot
from finalsay.audits.core.imported_dates import move_dates_to_timezone
from finalsay.audits.core.staff_privacy import apply_staff_privacy
from finalsay.auth.staff_privacy import NO_STAFF_PRIVACY, StaffPrivacy
from finalsay.ledger.erasure_keys import read_key_with_head
from finalsay.ledger.secrets import create_secrets_cache
from finalsay.ledger.store import Ledger
from finalsay.registry.registry import Registry
from finalsay.registry.state import CONFIGURATION_KINDS, ProgramState
from finalsay.schemas.parameters import InvalidParameter, Parameter

MAX_PROJECTION_COUNT = 32
"""Each projection keeps its cache files open. An evicted one is loaded from them again."""


class DatasetReader:
    """Reads datasets from the projections of the most recently used programs. Thread-safe."""

    def __init__(self, ledger: Ledger, registry: Registry) -> None:
        self._ledger, self._registry = ledger, registry
        self._projections: dict[str, LedgerProjection] = {}
        self._secrets = create_secrets_cache(ledger)
        self._lock = threading.RLock()

    def refresh_projection(self, program_name: str) -> LedgerProjection:
        """Return the program's projection, extended to the ledger's head."""
        with self._lock:
            self._registry.get_cached_state(program_name)
            key, head = read_key_with_head(self._ledger, program_name)
            state = self._registry.load_state(program_name)
            self._ledger.rollback_detector.require_epoch(head.epoch)
            cache = FrameCache(self._ledger, state, key, head)
            cached = self._projections.pop(program_name, None)
            # A new program version may add groups and features that the cached projection has no
            # columns for.
            if cached and (cached.state.epoch, cached.state.version) == (
                state.epoch,
                state.version,
            ):
                cached.advance_to_head(state, cache)
            else:
                # Free the outdated projection before its replacement is built.
                del cached
                cached = LedgerProjection(self._ledger, state, cache)
            self._projections[program_name] = cached
            if len(self._projections) > MAX_PROJECTION_COUNT:
                del self._projections[next(iter(self._projections))]
            return cached

    def read(
        self, program_name: str, as_of: int | None = None, due_by: datetime | None = None
    ) -> AuditDataset:
        """Return the dataset that auditors may see.

        The current staff privacy setting applies, whatever `as_of` is.
        """
        dataset = self.read_with_names(program_name, as_of, due_by)
        program = self._registry.load_state(program_name).program
        privacy = StaffPrivacy.from_program(self._secrets(), program)
        names = self._registry.get_name_directory(program_name)
        if not privacy.shows_names:
            with self._ledger.open_repository(program_name) as repository:
                names.refresh(repository)
        return apply_staff_privacy(dataset, privacy, names.list_names("counselor"))

    def read_with_names(
        self, program_name: str, as_of: int | None = None, due_by: datetime | None = None
    ) -> AuditDataset:
        """Return the dataset with counselors' real names, for internal use only.

        No name from it may reach an auditor.

        Args:
            as_of: A ledger position. Defaults to the head.
            due_by: The time at which outcomes count as due. Defaults to the time of the entry at
                `as_of`, or to now if `as_of` is None.

        Raises:
            InvalidInput: If `as_of` is out of range or `due_by` is in the future.
        """
        now = self._ledger.clock()
        if due_by and due_by > now:
            raise InvalidParameter(t"{Parameter('due_by')} cannot be in the future.", "due_by")
        with self._lock:
            projection = self.refresh_projection(program_name)
            position = projection.position if as_of is None else as_of
            if not 0 < position <= projection.position:
                raise InvalidParameter(
                    t"{Parameter('as_of')} must be from 1 to {projection.position}.", "as_of"
                )
            with self._ledger.open_repository(program_name) as stored:
                (head,) = stored.list_by_positions([position])
            rows, memo = projection.get_rows(position)
        # Truncated to whole seconds, because users copy it into `due_by`.
        default_due_by = head.time if as_of else max(now.replace(microsecond=0), head.time)
        program = projection.state.get_program_at(position)
        # The memo is per program version, because a version with other features gives other fits.
        version = sum(applied_at <= position for applied_at in projection.state.applied_at.values())
        rows = move_dates_to_timezone(rows, projection.state, program.timezone)
        dataset = AuditDataset(
            program,
            position,
            due_by or default_due_by,
            pl.DataFrame(
                [rows[name] for name in (*ROW_SCHEMA, *map(format_group_column, program.groups))]
            ),
            projection.load_features,
            memo.setdefault(version, {}),
            partial(self._load_models, program_name, position),
            head,
            partial(read_staff_records, self._ledger, program_name, rows["counselor"], position),
        )
        return apply_staff_privacy(dataset, NO_STAFF_PRIVACY)

    def _load_models(self, program_name: str, as_of: int) -> ModelSnapshot:
        """Return the registry state at position `as_of`, with a loader for its models."""
        state = self._registry.load_state(program_name)
        if state.position > as_of:
            with self._ledger.open_repository(program_name) as stored:
                setup_entries = stored.list_by_kinds(CONFIGURATION_KINDS)
            state = ProgramState().apply_entries(
                [entry for entry in setup_entries if entry.position <= as_of]
            )
        return ModelSnapshot(state, partial(self._registry.get_scorer, program_name))
