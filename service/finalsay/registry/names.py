"""The directory of a program's offices and counselors, which keeps their spelling consistent."""

import threading
from typing import Literal

from finalsay.errors import InvalidInput, format_suggestion
from finalsay.ledger.repository import EntryRepository
from finalsay.ledger.rollback_detection import RollbackDetector
from finalsay.program import Program
from finalsay.registry.repository import list_staff_names_after
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.schemas.fields import normalize_name
from finalsay.text import format_list

NameKind = Literal["counselor", "office"]
type _SpellingIndex = dict[tuple[str, str], str]


class NameDirectory:
    """An in-memory index of names. Only a name that is not in the index causes a query."""

    def __init__(self, rollback_detector: RollbackDetector) -> None:
        self._rollback_detector = rollback_detector
        self._spellings: dict[tuple[str, str], tuple[str, ...]] = {}
        """Maps (unit, normalized name) to the recorded spellings, in order of first use."""
        self._latest_offices: dict[str, tuple[int, str]] = {}
        """Maps a normalized counselor to the position and office of their latest case."""
        self._position = self._arms_position = 0
        self._lock = threading.Lock()
        self._declared: tuple[Program | None, _SpellingIndex] = (None, {})
        self._uncommitted: tuple[EntryRepository | None, _SpellingIndex] = (None, {})

    def refresh(self, entries: EntryRepository) -> None:
        """Index the names in entries that were appended since the last refresh."""
        with self._lock:
            if new_names := list_staff_names_after(entries, self._position):
                # Read the chain head, so that a rollback of these entries is detected later.
                self._rollback_detector.read_head(entries.connection, entries.program)
            for counselor, office, last_position in new_names:
                for unit, name in (("counselor", counselor), ("office", office)):
                    self._add_spelling(unit, name)
                self._position = max(self._position, last_position)
                if counselor and office:
                    key, latest = normalize_name(counselor), (last_position, office)
                    self._latest_offices[key] = max(self._latest_offices.get(key, latest), latest)
            # A draw names offices and counselors before their first case.
            for entry in entries.list_by_kinds([EntryKind.ARM], self._arms_position):
                body, self._arms_position = entry.read_body(), entry.position
                if "stratum" in body:
                    self._add_spelling(body["unit"], body["member"])

    def _add_spelling(self, unit: str, name: str | None) -> None:
        if name and name not in (existing := self.get_spellings(unit, name)):
            self._spellings[unit, normalize_name(name)] = (*existing, name)

    def get_spellings(self, unit: str, name: str) -> tuple[str, ...]:
        """Return the recorded spellings of `name`. Imports and older releases can leave several."""
        return self._spellings.get((unit, normalize_name(name)), ())

    def get_latest_office(self, counselor: str) -> str | None:
        """Return the office of the counselor's latest case that has one."""
        latest = self._latest_offices.get(normalize_name(counselor))
        return latest[1] if latest else None

    def list_names(self, unit: NameKind) -> list[str]:
        """Return the first recorded spelling of every counselor or office."""
        return [
            names[0] for (name_unit, _), names in list(self._spellings.items()) if name_unit == unit
        ]

    def require_office(self, program: Program, name: str) -> str:
        """Return the declared spelling of a listed office, or raise `InvalidInput`."""
        if office := self._index_declared_names(program).get(("office", normalize_name(name))):
            return office
        hint = format_suggestion(name, program.offices)
        raise InvalidInput(
            f"office must be one of: {format_list(program.offices, 20)}.{hint}", "office"
        )

    def resolve_spelling(
        self, entries: EntryRepository, program: Program, unit: NameKind, name: str
    ) -> str:
        """Return the spelling under which `name` is to be stored.

        If `entries` belongs to a write transaction, its lock ensures that concurrent first uses of
        a name get the same spelling.
        """
        if unit == "office" and program.offices:
            return self.require_office(program, name)
        key = (unit, normalize_name(name))
        if key not in self._spellings and self._uncommitted[0] is not entries:
            self.refresh(entries)
            self._uncommitted = (entries, {})
        recorded = self._spellings.get(key, ())
        if name in recorded:
            return name
        if declared := self._index_declared_names(program).get(key):
            return declared
        return recorded[0] if recorded else self._uncommitted[1].setdefault(key, name.strip())

    def _index_declared_names(self, program: Program) -> _SpellingIndex:
        """Index the program's offices and arm members, caching the result for that version."""
        declared = self._declared
        if declared[0] is not program:
            names: _SpellingIndex = {
                ("office", normalize_name(name)): name for name in program.offices
            }
            unit = program.experiment.unit if program.experiment else ""
            if not (unit == "office" and program.offices):
                for arm in program.arms.values():
                    names |= {(unit, normalize_name(member)): member for member in arm.members}
            self._declared = declared = (program, names)
        return declared[1]
