"""The state of one case: who holds it, which decision is in force, and what protects it.

The state is never stored. `events.catalog.fold_case` rebuilds it from the case's entries, and each
event's definition says how that event changes it.
"""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from finalsay.ledger.entry import Entry
from finalsay.program import Program
from finalsay.program.display import Arm
from finalsay.program.rules import NO_MATCH, RuleMatch
from finalsay.registry.state import ProgramState
from finalsay.schemas.assessments import (
    NEW_CASE_REVISION,
    SUPERVISOR_BASES,
    SYSTEM_BASES,
    Basis,
    DeciderRole,
    Referral,
    Status,
)
from finalsay.schemas.fields import is_same_name, normalize_name

LATEST_POSITION = 2**63
"""A position beyond every entry, which selects the current state."""
_get_position = attrgetter("entry.position")


def format_assessment_id(case_ref: str | None, position: int | None) -> str:
    """Return the public id of the assessment at `position`."""
    return f"{case_ref}-{position}"


@dataclass(slots=True)
class AssessmentState:
    """One assessment and everything that has happened to it."""

    entry: Entry
    version: int
    program: Program
    """The program version that the assessment was made under."""
    arm_name: str | None
    arm: Arm
    """The display settings after any interventions. It has no advice while unassigned."""
    randomised: bool
    model: str | None
    probability: float | None
    level: str | None
    """The model's level, even if the arm hides it. None if the case was not scored."""
    explain: bool
    copy_of: int | None
    assigned: bool
    referral: Referral | None
    advised: bool
    """Whether the counselor has received, or will receive, the model's advice."""
    suspended: bool
    """Whether the model is suspended at `CaseState.until`, not when the case was assessed."""
    previous: Entry | None
    """The case's preceding assessment."""
    shown_at: int | None = None
    initial: Entry | None = None
    decision: Entry | None = None
    withdrawal: Entry | None = None
    dissents: list[Entry] = field(default_factory=list)
    superseded: bool = False
    seen_by_supervisor: bool = False
    approval_request: Entry | None = None
    rule_matches: dict[int, RuleMatch] = field(default_factory=dict)
    """The cache of `CaseState.match_rules`, keyed by program version."""

    @property
    def id(self) -> str:
        return format_assessment_id(self.entry.case_ref, self.entry.position)

    @property
    def is_advice_withheld(self) -> bool:
        """Whether the arm withholds the advice until an initial judgement is recorded."""
        is_pending = self.initial is None and self.shown_at is None
        return self.arm.blind_first and is_pending and self.level is not None

    @property
    def is_open(self) -> bool:
        return not (self.decision or self.withdrawal or self.superseded)

    @property
    def pending_approval(self) -> Entry | None:
        return self.approval_request if self.is_open else None

    @property
    def status(self) -> Status:
        if self.decision:
            return "decided"
        if self.withdrawal:
            return "withdrawn"
        if self.superseded:
            return "superseded"
        if self.entry.counselor is None:
            return "unassigned"
        if self.advised and self.is_advice_withheld:
            return "awaiting_initial"
        return "awaiting_decision"

    @property
    def has_unshown_advice(self) -> bool:
        """Whether the counselor is entitled to advice that has not been shown yet."""
        return self.advised and self.shown_at is None and not self.is_advice_withheld

    @property
    def advised_level(self) -> str | None:
        return self.level if self.advised else None

    @property
    def scored_as_grant(self) -> bool:
        return self.level in self.program.grants


class DecisionState(NamedTuple):
    """The fields that a decision, a ruling and an imported row have in common."""

    entry: Entry
    level: str
    grant: bool
    decided_at: int | None
    decided_by: str | None
    basis: Basis
    supervised: bool
    """Whether only a supervisor may replace it."""
    source: Entry
    """The assessment or imported row that holds the features that it was based on."""

    @property
    def role(self) -> DeciderRole:
        if self.basis in SYSTEM_BASES:
            return "system"
        return "supervisor" if self.basis in SUPERVISOR_BASES else "counselor"


@dataclass(slots=True)
class AppealState:
    """An appeal, the decision that it contests, and its result."""

    entry: Entry
    against: DecisionState
    ruling: Entry | None = None
    lapsed: bool = False
    """True if a correction granted the case before a ruling."""


@dataclass(slots=True)
class CaseState:
    """One case, after its entries up to position `until` have been applied in ledger order."""

    program_state: ProgramState
    """Must include every configuration entry up to `until`, so it is never a cached state."""
    until: int = LATEST_POSITION
    case_id: str | None = None
    assessments: dict[int, AssessmentState] = field(default_factory=dict)
    """Keyed by position."""
    holders: dict[str | None, AssessmentState] = field(default_factory=dict)
    """Each counselor's latest assessment since the last assignment or decision.

    Keyed by normalized name, or by None for an unassigned assessment.
    """
    latest_assessment: AssessmentState | None = None
    decided_assessment: AssessmentState | None = None
    """The assessment with the latest decision that was not imported."""
    decision: DecisionState | None = None
    """The decision in force: the latest decision or ruling, or else the latest imported row."""
    decisions: dict[int, DecisionState] = field(default_factory=dict)
    """Every decision and ruling, keyed by position."""
    imported_rows: list[Entry] = field(default_factory=list)
    """Excludes the rows of inactive imports."""
    appeals: list[AppealState] = field(default_factory=list)
    outcome: Entry | None = None
    latest_shown: AssessmentState | None = None
    """The newest assessment whose advice was shown to someone who can decide."""
    latest_shown_grant: AssessmentState | None = None
    """Like `latest_shown`, among the assessments whose advice is a grant."""
    latest_grant: DecisionState | None = None
    """The latest grant that came into force."""
    latest_grant_under_policy: DecisionState | None = None
    """Like `latest_grant`, excluding grants made in an arm without advice."""
    advised_counselors: set[str] = field(default_factory=set)
    """The normalized names of the counselors who have seen advice on this case."""
    reassigned: bool = False
    """Whether an assignment or a decision took the case from its imported rows' counselors."""
    counselors: set[str] = field(default_factory=set)
    """The normalized names of everyone who has ever held the case."""
    deniers: set[str] = field(default_factory=set)
    """The normalized names of everyone who has made or sent a denial, including a ruling."""
    overruled_deciders: frozenset[str] = frozenset()
    """The `deniers` at the time of the latest ruling that granted the case."""
    pending_dissents: list[Entry] = field(default_factory=list)
    """The dissents that wait for a supervisor."""
    escalation: Entry | None = None
    """The entry with which a deny rule sent the case to a supervisor. Only a decision clears it."""
    lottery_rate: float | None = None
    """The lottery rate at the first denial that was not imported."""
    revision_position: int = 0
    """The position of the latest entry whose event `changes_revision`."""

    @property
    def version(self) -> int:
        """The program version in force at `until`."""
        state = self.program_state
        return state.version if self.until >= state.position else state.find_version_at(self.until)

    @property
    def program(self) -> Program:
        return self.program_state.versions[self.version]

    @property
    def revision(self) -> str:
        """An opaque token for the state. The row count makes a retraction change it too."""
        if not self.revision_position:
            return NEW_CASE_REVISION
        return f"{self.revision_position}-{len(self.imported_rows)}"

    @property
    def is_vacant(self) -> bool:
        """Whether the case is new, or is undecided and was withdrawn by all who held it."""
        return self.decision is None and not self.open_assessments

    @property
    def entry_in_force(self) -> Entry | None:
        return self.decision.entry if self.decision else None

    @property
    def open_assessments(self) -> list[AssessmentState]:
        """The open assessments, oldest first."""
        assessments = [assessment for assessment in self.holders.values() if assessment.is_open]
        assessments.sort(key=_get_position)
        return assessments

    @property
    def open_appeal(self) -> AppealState | None:
        if not self.appeals or self.decision is None or self.decision.grant:
            return None
        appeal = self.appeals[-1]
        return None if appeal.ruling or appeal.lapsed else appeal

    def belongs_to(self, counselor: str) -> bool:
        """Return whether `counselor` holds the case, through an assessment or an imported row."""
        if assessment := self.holders.get(normalize_name(counselor)):
            # A withdrawal releases the case, except from the counselor whose decision it has.
            decided = self.decided_assessment
            if not assessment.withdrawal or (
                decided and is_same_name(decided.entry.counselor, counselor)
            ):
                return True
        rows = () if self.reassigned else self.imported_rows
        return any(is_same_name(row.counselor, counselor) for row in rows)

    def is_in_office(self, office: str) -> bool:
        """Return whether any current holder's assessment or imported row is in `office`."""
        entries = [assessment.entry for assessment in self.holders.values()]
        entries += [] if self.reassigned else self.imported_rows
        return any(is_same_name(entry.office, office) for entry in entries)

    def get_parent_assessment(self, entry: Entry) -> AssessmentState | None:
        """Return the assessment that `entry` belongs to, unless it was omitted from the fold."""
        return self.assessments.get(entry.parent or 0)

    def get_counselor(self, entry: Entry) -> str | None:
        """Return the counselor of the assessment that `entry` belongs to."""
        return self.assessments[entry.parent or 0].entry.counselor

    def update_latest_shown(self, assessment: AssessmentState) -> None:
        """Record that the advice of `assessment` was shown or automatically applied."""
        self.latest_shown = pick_newer_assessment(self.latest_shown, assessment)
        if assessment.scored_as_grant:
            self.latest_shown_grant = pick_newer_assessment(self.latest_shown_grant, assessment)

    def put_in_force(self, decision: DecisionState, *, under_policy: bool) -> None:
        """Make `decision` the decision in force, which supersedes every open assessment.

        It settles the pending dissents, and a grant also makes an open appeal lapse.
        `under_policy` is False in an arm without advice.
        """
        if decision.grant:
            if appeal := self.open_appeal:
                appeal.lapsed = True
            self.latest_grant = decision
            if under_policy:
                self.latest_grant_under_policy = decision
        self.decision = self.decisions[decision.entry.position] = decision
        self.pending_dissents, self.escalation = [], None
        self.supersede_assessments()

    def get_governing_version(self, assessment: AssessmentState) -> int:
        """Return the program version that a new decision on `assessment` is judged under."""
        return self.version if self.decision else assessment.version

    def get_governing_program(self, assessment: AssessmentState) -> Program:
        """Return the program of `get_governing_version`."""
        return self.program_state.versions[self.get_governing_version(assessment)]

    def match_rules(self, assessment: AssessmentState) -> RuleMatch:
        """Return the rules of the governing program that apply to the assessment's features."""
        version = self.get_governing_version(assessment)
        program = self.program_state.versions[version]
        if not program.rules:
            return NO_MATCH
        if version not in assessment.rule_matches:
            assessment.rule_matches[version] = program.match_rules(assessment.entry.read_features())
        return assessment.rule_matches[version]

    def supersede_assessments(self) -> None:
        """Mark every holder's assessment as superseded."""
        for assessment in self.holders.values():
            assessment.superseded = True


def pick_newer_assessment(
    first: AssessmentState | None, second: AssessmentState
) -> AssessmentState:
    """Return whichever assessment has the higher position."""
    return first if first and first.entry.position > second.entry.position else second
