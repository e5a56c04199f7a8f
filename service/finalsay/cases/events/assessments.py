"""The events of an assessment before its decision."""

from typing import Any, NotRequired

from finalsay.cases.events.definition import EventDefinition
from finalsay.cases.state import AssessmentState, CaseState
from finalsay.ledger.entry import Entry
from finalsay.program.display import Arm
from finalsay.schemas.assessments import Referral
from finalsay.schemas.entry_kinds import ActorBody, EntryKind
from finalsay.schemas.fields import is_same_name, normalize_name

_UNASSIGNED_ARM = Arm(advice=False)
_ADVISED_ARM = Arm()


class AssessmentBody(ActorBody):
    """A scoring of the case. One without a counselor is never shown to a counselor."""

    version: int
    arm: str | None
    """Null for an unassigned assessment whose experiment unit is not known yet."""
    randomised: bool
    model: str | None
    """Null while the model is suspended, as are `probability` and `level`."""
    probability: float | None
    """Also null for a caller's advice that has only a level."""
    level: str | None
    shown: bool
    """Whether the reply included the advice. If not, a SHOWN entry records its first view."""
    explain: bool
    """Whether the advice includes the factors."""
    display: NotRequired[dict[str, Any]]
    """The settings of the arm that interventions overrode."""
    display_changed: NotRequired[bool]
    """True if there is a `display`."""
    copy_of: NotRequired[int]
    """The position of the assessment whose features and advice were copied."""
    assigned: NotRequired[bool]
    """True if an assignment created it, which takes the case from every other counselor."""
    rescored: NotRequired[bool]
    """True if a later item of the same batch supersedes it."""
    referral: NotRequired[Referral]
    """Why a person decides it. Absent if neither automation nor a rule applies."""


def _apply_assessment(case: CaseState, entry: Entry) -> None:
    """Add the assessment, superseding its counselor's previous one and any unassigned one."""
    body: AssessmentBody = entry.read_body()
    assessment = _build_assessment_state(case, entry, body)
    if assessment.assigned:
        case.supersede_assessments()
        case.holders, case.reassigned = {}, True
    elif source := case.assessments.get(assessment.copy_of or 0):
        # A correction's copy inherits the initial judgement, so it is not judged blind again.
        assessment.initial = source.initial
    holder = normalize_name(entry.counselor) if entry.counselor else None
    if holder:
        case.counselors.add(holder)
    for key in (holder, None):
        if previous := case.holders.pop(key, None):
            previous.superseded = True
    case.assessments[entry.position] = case.holders[holder] = case.latest_assessment = assessment
    if body["shown"]:
        _mark_shown(case, assessment, entry)


def _build_assessment_state(case: CaseState, entry: Entry, body: AssessmentBody) -> AssessmentState:
    program_state, version = case.program_state, body["version"]
    program = program_state.versions[version]
    if entry.counselor and body["arm"]:
        arm = program.arms[body["arm"]]
    else:
        # Without a counselor, only the correction copy of an automatic decision has `shown` set.
        arm = _ADVISED_ARM if body["shown"] else _UNASSIGNED_ARM
    if display := body.get("display"):
        arm = arm.model_copy(update=display)
    if body.get("referral") == "deny_rule" and arm.blind_first:
        # A supervisor decides it, so it does not wait for the counselor's initial judgement.
        arm = arm.model_copy(update={"blind_first": False})
    suspended = program_state.is_suspended_at(case.until)
    return AssessmentState(
        entry=entry,
        version=version,
        program=program,
        arm_name=body["arm"],
        arm=arm,
        randomised=body["randomised"],
        model=body["model"],
        probability=body["probability"],
        level=body["level"],
        explain=body["explain"],
        copy_of=body.get("copy_of"),
        assigned=body.get("assigned", False),
        referral=body.get("referral"),
        advised=arm.advice and not suspended and body["level"] is not None,
        suspended=suspended,
        previous=case.latest_assessment.entry if case.latest_assessment else None,
    )


ASSESSMENT = EventDefinition(
    kind=EntryKind.ASSESSMENT,
    body_type=AssessmentBody,
    apply=_apply_assessment,
    analytics_columns=(
        "version",
        "arm",
        "randomised",
        "model",
        "probability",
        "level",
        "shown",
        "assigned",
        "referral",
        "explain",
        "display_changed",
    ),
    extends_retention=True,
    changes_revision=True,
)


def _apply_shown(case: CaseState, entry: Entry) -> None:
    if assessment := case.get_parent_assessment(entry):
        _mark_shown(case, assessment, entry)


SHOWN = EventDefinition(
    kind=EntryKind.SHOWN,
    body_type=ActorBody,
    apply=_apply_shown,
    analytics_columns=(),
    once_per_assessment=True,
)
"""The counselor saw the advice for the first time, in a later reply than the assessment's."""


def _apply_protection(case: CaseState, entry: Entry) -> None:
    if assessment := case.get_parent_assessment(entry):
        assessment.seen_by_supervisor = True
        case.update_latest_shown(assessment)


PROTECTION = EventDefinition(
    kind=EntryKind.PROTECTION,
    body_type=ActorBody,
    apply=_apply_protection,
    once_per_assessment=True,
)
"""A supervisor saw the model's grant before the counselor did."""


class InitialBody(ActorBody):
    """A counselor's judgement before the advice."""

    level: str
    probability: float | None
    confidence: int | None
    blind: bool
    """Whether the counselor had seen no advice on this case."""
    shown: bool
    """Whether the reply included the advice."""


def _apply_initial(case: CaseState, entry: Entry) -> None:
    if assessment := case.get_parent_assessment(entry):
        assessment.initial = entry
        if assessment.shown_at is None and entry.read_body()["shown"]:
            _mark_shown(case, assessment, entry)


INITIAL = EventDefinition(
    kind=EntryKind.INITIAL,
    body_type=InitialBody,
    apply=_apply_initial,
    analytics_columns=("level", "probability", "confidence", "blind", "shown"),
    history_level_key="level",
    changes_revision=True,
    once_per_assessment=True,
)


def _apply_withdrawal(case: CaseState, entry: Entry) -> None:
    if assessment := case.get_parent_assessment(entry):
        assessment.withdrawal = entry
        # Only a dissent on another counselor's assessment of a case that is still open waits on.
        case.pending_dissents = [
            dissent
            for dissent in (case.pending_dissents if case.open_assessments else ())
            if not is_same_name(case.get_counselor(dissent), assessment.entry.counselor)
        ]


WITHDRAWAL = EventDefinition(
    kind=EntryKind.WITHDRAWAL,
    body_type=ActorBody,
    apply=_apply_withdrawal,
    analytics_columns=(),
    extends_retention=True,
    changes_revision=True,
    once_per_assessment=True,
)
"""The assessment was closed without a decision."""


def _mark_shown(case: CaseState, assessment: AssessmentState, entry: Entry) -> None:
    """Record that `entry` showed the assessment's advice to its counselor."""
    assessment.shown_at = entry.at
    if counselor := assessment.entry.counselor:
        case.advised_counselors.add(normalize_name(counselor))
    case.update_latest_shown(assessment)
