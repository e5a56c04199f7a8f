"""The events of an appeal. Their parent is the decided assessment, or null for an imported case."""

from finalsay.cases.events.definition import EventDefinition
from finalsay.cases.state import AppealState, CaseState, DecisionState
from finalsay.ledger.entry import Entry
from finalsay.schemas.entry_kinds import ActorBody, EntryKind
from finalsay.schemas.fields import normalize_name


class AppealBody(ActorBody):
    """An appeal against a denial. Its grounds are in `details`."""

    against: int
    """The position of the decision, ruling or imported row that was in force."""


def _apply_appeal(case: CaseState, entry: Entry) -> None:
    if case.decision:
        case.appeals.append(AppealState(entry, case.decision))


APPEAL = EventDefinition(
    kind=EntryKind.APPEAL,
    body_type=AppealBody,
    apply=_apply_appeal,
    analytics_columns=("against",),
    feed_type="appeal",
    extends_retention=True,
    changes_revision=True,
)


class RulingBody(ActorBody):
    """A ruling on an appeal. It becomes the decision in force, whether it grants or denies."""

    appeal: int
    """The position of the appeal."""
    version: int
    level: str
    granted_by: str | None
    """Either "appeal" or null."""
    replaces: int


def _apply_ruling(case: CaseState, entry: Entry) -> None:
    body: RulingBody = entry.read_body()
    if case.appeals and case.appeals[-1].entry.position == body["appeal"]:
        case.appeals[-1].ruling = entry
    ruling = DecisionState(
        entry=entry,
        level=body["level"],
        grant=body["granted_by"] is not None,
        decided_at=entry.at,
        decided_by=body["by"],
        basis="ruling",
        supervised=True,
        source=case.decision.source if case.decision else entry,
    )
    if ruling.grant:
        case.overruled_deciders = frozenset(case.deniers)
    else:
        case.deniers.add(normalize_name(body["by"]))
    case.put_in_force(ruling, under_policy=True)


RULING = EventDefinition(
    kind=EntryKind.RULING,
    body_type=RulingBody,
    apply=_apply_ruling,
    analytics_columns=("version", "level", "granted_by", "replaces"),
    feed_type="ruling",
    history_level_key="level",
    extends_retention=True,
    changes_revision=True,
)
