"""A program's configuration, derived from its ledger entries."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from finalsay.errors import NotFound
from finalsay.ledger.entry import Entry
from finalsay.program import Program
from finalsay.schemas.cards import Card
from finalsay.schemas.entry_kinds import EntryKind

CONFIGURATION_KINDS = (
    EntryKind.VERSION,
    EntryKind.MODEL,
    EntryKind.PROMOTION,
    EntryKind.SHADOW,
    EntryKind.SUSPENSION,
    EntryKind.ARM,
)


@dataclass(frozen=True)
class ModelRecord:
    """A registered model. `blob` is its artifact's digest; `layout` and `card` are stored JSON."""

    version: str
    position: int
    added_at: datetime
    by: str
    blob: str
    layout: dict[str, Any]
    card: dict[str, Any]


@dataclass(frozen=True)
class ArmDraw:
    """An office or counselor that was randomly assigned to an arm from a list."""

    unit: str
    member: str
    arm: str
    stratum: str | None
    position: int
    at: datetime
    by: str


@dataclass
class ProgramState:
    """A program's versions, models, suspension and arm assignments at one ledger position.

    Threads share instances, so treat them as immutable. `apply_entries` returns a copy.
    """

    epoch: int = 0
    """The epoch of the ledger history that the state was read from."""
    position: int = 0
    version: int = 0
    versions: dict[int, Program] = field(default_factory=dict)
    applied_at: dict[int, int] = field(default_factory=dict)
    """Each version's ledger position."""
    intervention_times: dict[str, datetime] = field(default_factory=dict)
    """When each intervention of the current version was first applied."""
    models: dict[str, ModelRecord] = field(default_factory=dict)
    active: str | None = None
    previously_active: frozenset[str] = frozenset()
    force_reasons: dict[str, str] = field(default_factory=dict)
    """The reason given for each forced promotion, by model version."""
    shadow: str | None = None
    suspension_toggles: tuple[int, ...] = ()
    """The positions at which advice was alternately suspended and resumed."""
    arms: dict[tuple[str, str], tuple[str, bool]] = field(default_factory=dict)
    """Maps (unit, member) to its arm and whether the assignment was random."""
    block: tuple[str, ...] = ()
    draws: list[ArmDraw] = field(default_factory=list)

    @property
    def program(self) -> Program:
        return self.versions[self.version]

    @property
    def suspended(self) -> bool:
        return len(self.suspension_toggles) % 2 == 1

    def is_suspended_at(self, position: int) -> bool:
        return bisect_right(self.suspension_toggles, position) % 2 == 1

    def get_program_at(self, position: int) -> Program:
        """Return the program version that was in force at ledger `position`."""
        return self.versions[self.find_version_at(position)]

    def find_version_at(self, position: int) -> int:
        """Return the number of the program version that was in force at ledger `position`."""
        return max(
            (version for version, applied_at in self.applied_at.items() if applied_at <= position),
            default=1,
        )

    def find_breaking_change(self, new_program: Program, since: int) -> str | None:
        """Return the rule that `new_program` breaks for entries from position `since`, if any."""
        if new_program.levels != self.program.levels:
            return f"its levels must stay {', '.join(self.program.levels)}"
        if new_program.grants_low != self.program.grants_low:
            return "its grants cannot move to the other end of the levels"
        for version in range(self.find_version_at(since), self.version + 1):
            for name, feature in self.versions[version].features.items():
                if name in new_program.features and new_program.features[name].type != feature.type:
                    return f"the feature {name} must stay a {feature.type}"
        return None

    def get_model_record(self, version: str) -> ModelRecord:
        """Return the record of model `version`, or raise `NotFound`."""
        if version not in self.models:
            hint = f"Its models: {', '.join(self.models)}." if self.models else "It has none yet."
            raise NotFound(f"{self.program.name} has no model {version[:20]!r}. {hint}", "model")
        return self.models[version]

    def parse_card(self, version: str) -> Card:
        return Card.model_validate(self.get_model_record(version).card)

    def find_features_start_position(self, features: Iterable[str]) -> int:
        """Return the position from which every program version has had all of `features`."""
        required = set(features)
        incomplete_versions = [
            version
            for version, program in self.versions.items()
            if not required <= program.features.keys()
        ]
        return (
            self.applied_at.get(max(incomplete_versions) + 1, self.position)
            if incomplete_versions
            else 0
        )

    def apply_entries(self, entries: Sequence[Entry]) -> ProgramState:
        """Return a copy of this state with `entries` applied."""
        state = replace(
            self,
            versions=dict(self.versions),
            applied_at=dict(self.applied_at),
            models=dict(self.models),
            arms=dict(self.arms),
            draws=list(self.draws),
        )
        for entry in entries:
            state._apply_entry(entry)
        return state

    def _apply_entry(self, entry: Entry) -> None:
        """Apply one configuration entry in place."""
        self.position, body = entry.position, entry.read_body()
        match entry.kind:
            case EntryKind.VERSION:
                self.version = body["version"]
                # Release 0.2.0 stored this setting, which no longer exists.
                body["program"].get("policy", {}).pop("rescoring", None)
                self.versions[self.version] = Program.model_validate(body["program"])
                self.applied_at[self.version] = entry.position
                self.intervention_times = {
                    intervention.name: self.intervention_times.get(intervention.name, entry.time)
                    for intervention in self.program.interventions
                }
            case EntryKind.MODEL:
                self.models[body["model"]] = ModelRecord(
                    body["model"],
                    entry.position,
                    entry.time,
                    body["by"],
                    body["blob"],
                    body["layout"],
                    body["card"],
                )
            case EntryKind.PROMOTION:
                self.active = body["model"]
                if self.active:
                    self.previously_active |= {self.active}
                    if "reason" in body:
                        self.force_reasons = self.force_reasons | {self.active: body["reason"]}
                if self.shadow == self.active:
                    self.shadow = None
            case EntryKind.SHADOW:
                self.shadow = body["model"]
            case EntryKind.SUSPENSION:
                self.suspension_toggles += (entry.position,)
            case EntryKind.ARM:
                is_random = body["block"] is not None
                self.arms[body["unit"], body["member"]] = (body["arm"], is_random)
                if is_random:
                    self.block = tuple(body["block"])
                if "stratum" in body:
                    assignment = body["unit"], body["member"], body["arm"], body["stratum"]
                    self.draws.append(ArmDraw(*assignment, entry.position, entry.time, body["by"]))
