"""The override and protection rules, as pure functions of a program and a case's state."""

from typing import NamedTuple

from finalsay.auth.roles import Caller
from finalsay.cases.ownership import list_visible_dissents
from finalsay.cases.state import AssessmentState, CaseState, pick_newer_assessment
from finalsay.errors import (
    AlreadyDecided,
    CaseChanged,
    InvalidInput,
    OverrideNotAllowed,
    Superseded,
    Unassigned,
    Withdrawn,
    format_suggestion,
)
from finalsay.ledger.entry import Entry
from finalsay.program import Program
from finalsay.schemas.assessments import Direction, GrantedBy, Move

SHOWN_FACTOR_COUNT = 6
ADVICE_DEPENDENT_REFERRALS = ("level", "sample", "warning", "protected")
BALANCED_FACTOR_COUNTS = (SHOWN_FACTOR_COUNT // 2, SHOWN_FACTOR_COUNT // 2)


class Protection(NamedTuple):
    """The grant that protects a case."""

    level: str
    source: Entry
    """The assessment or imported row whose features led to the grant."""


def require_level(program: Program, level: str, field: str) -> None:
    """Raise `InvalidInput` for `field` unless `level` is one of the program's levels."""
    if level not in program.levels:
        level_list, hint = ", ".join(program.levels), format_suggestion(level, program.levels)
        raise InvalidInput(f"{field} must be one of: {level_list}.{hint}", field)


def require_open(assessment: AssessmentState) -> None:
    """Raise a `Conflict` if the assessment is decided, withdrawn or superseded."""
    if assessment.decision:
        raise AlreadyDecided(
            f"Assessment {assessment.id} is decided. To replace the decision in force, send "
            "`correction`."
        )
    if assessment.withdrawal:
        raise Withdrawn(
            f"Assessment {assessment.id} was withdrawn. Assess the case again to reopen it."
        )
    if assessment.superseded:
        raise Superseded(
            f"Assessment {assessment.id} is superseded: the case has since been scored again, "
            "assigned or decided. Use the newer assessment."
        )


def require_assigned(assessment: AssessmentState) -> None:
    """Raise `Unassigned` if the assessment has no counselor."""
    if assessment.entry.counselor is None:
        raise Unassigned("This case has no counselor yet. Assign it first.")


def get_factor_counts(program: Program, level: str) -> tuple[int, int]:
    """Return how many risk-raising and how many risk-lowering factors to show for `level`."""
    if level == program.levels[-1]:
        return SHOWN_FACTOR_COUNT, 0
    if level == program.levels[0]:
        return 0, SHOWN_FACTOR_COUNT
    return BALANCED_FACTOR_COUNTS


def list_allowed_levels(program: Program, advised: str | None) -> list[str]:
    """Return the levels that the override policy allows, ignoring protection.

    `advised` is the model's level, or None if the counselor decides without advice.
    """
    if advised is None:
        return program.levels
    if program.policy.overrides == "none":
        return [advised]
    if program.policy.overrides == "denials_only" and program.is_grant(advised):
        return [level for level in program.levels if program.is_grant(level)]
    return program.levels


def find_protection(case: CaseState, assessment: AssessmentState) -> Protection | None:
    """Return the grant that prevents this assessment's counselor from denying the case, if any."""
    if case.get_governing_program(assessment).policy.overrides == "any":
        return None
    # An arm without advice has no override policy, but protection from another arm still applies.
    if grant := case.latest_grant if assessment.arm.advice else case.latest_grant_under_policy:
        return Protection(grant.level, grant.source)
    shown = case.latest_shown_grant
    return Protection(str(shown.level), shown.entry) if shown else None


def _find_latest_advice(case: CaseState, assessment: AssessmentState) -> AssessmentState | None:
    """Return the assessment with the newest advice that applies to a decision on `assessment`.

    Another assessment counts only after its advice was shown, because the result would leak it.
    """
    if assessment.suspended or (assessment.entry.counselor and not assessment.arm.advice):
        return None
    return (
        pick_newer_assessment(case.latest_shown, assessment)
        if assessment.advised
        else case.latest_shown
    )


def classify_move(case: CaseState, assessment: AssessmentState, level: str) -> Move:
    """Return the kind of move that deciding at `level` is. Only "decision" needs no supervisor."""
    return _classify_moves(case, assessment, find_protection(case, assessment))[level]


def _classify_moves(
    case: CaseState, assessment: AssessmentState, protection: Protection | None
) -> dict[str, Move]:
    """Return the kind of move for each of the program's levels."""
    program = case.get_governing_program(assessment)
    advised = None if assessment.suspended else assessment.advised_level
    allowed = list_allowed_levels(program, advised)
    moves: dict[str, Move] = dict.fromkeys(program.levels, "exception")
    for level in allowed:
        moves[level] = "decision"
    # If the advice is a grant, the policy already excludes every denial.
    if protection and advised not in program.grants:
        latest = _find_latest_advice(case, assessment)
        is_latest_a_grant = latest is not None and latest.level in program.grants
        for level in allowed:
            if not program.is_grant(level):
                moves[level] = "exception" if is_latest_a_grant else "confirmation"
        if "decision" not in moves.values():
            # With no overrides and a denial as the advice, the counselor can still keep the grant.
            nearest_grant = program.levels[program.first_positive_index - program.grants_low]
            moves[protection.level if program.is_grant(protection.level) else nearest_grant] = (
                "decision"
            )
    if (protection or advised in program.grants) and is_escalated(case, assessment):
        # A supervisor can always enforce a deny rule against a grant.
        for level, move in moves.items():
            if move == "exception" and not program.is_grant(level):
                moves[level] = "confirmation"
    return moves


def list_available_levels(
    case: CaseState, assessment: AssessmentState, protection: Protection | None
) -> tuple[list[str], dict[str, Move]]:
    """Return the levels available to the counselor, and the moves available to a supervisor."""
    allowed, program = [], case.get_governing_program(assessment)
    supervisor_moves: dict[str, Move] = {}
    for level, move in _classify_moves(case, assessment, protection).items():
        if move == "decision":
            allowed.append(level)
            supervisor_moves[level] = move
        elif is_permitted_for_supervisor(program, move):
            supervisor_moves[level] = move
    return [] if is_reserved_for_supervisor(case, assessment) else allowed, supervisor_moves


def is_permitted_for_supervisor(program: Program, move: Move) -> bool:
    """Return whether the program lets a supervisor make `move`."""
    return move != "exception" or program.policy.supervisor_exceptions


def is_escalated(case: CaseState, assessment: AssessmentState) -> bool:
    """Return whether a deny rule matches `assessment`, or has sent its case to a supervisor."""
    return case.escalation is not None or case.match_rules(assessment).denial is not None


def is_reserved_for_supervisor(case: CaseState, assessment: AssessmentState) -> bool:
    """Return whether only a supervisor can make the next decision on `assessment`."""
    return bool(case.decision and case.decision.supervised) or is_escalated(case, assessment)


def needs_approval(case: CaseState, assessment: AssessmentState, level: str) -> bool:
    """Return whether a rule requires approval of `level`. Without advice, any grant needs it."""
    if not case.match_rules(assessment).requires_approval:
        return False
    if assessment.advised_level is None:
        return case.get_governing_program(assessment).is_grant(level)
    return level != assessment.advised_level


def find_supervisor_request(
    case: CaseState, assessment: AssessmentState, caller: Caller
) -> Entry | None:
    """Return the oldest entry visible to `caller` for which `assessment` waits for a supervisor."""
    requests = (
        *list_visible_dissents(caller, case)[:1],
        case.escalation,
        assessment.pending_approval,
    )
    return min(filter(None, requests), key=lambda entry: entry.position, default=None)


def is_advice_inferable(case: CaseState) -> bool:
    """Return whether an automatic decision or a referral has indicated the case's advice."""
    return any(decision.basis == "automatic" for decision in case.decisions.values()) or any(
        assessment.referral in ADVICE_DEPENDENT_REFERRALS
        for assessment in case.assessments.values()
    )


def is_correctable(case: CaseState, decided: AssessmentState) -> bool:
    """Return whether the case has no open assessment other than a correction copy of `decided`."""
    return all(
        other.copy_of == decided.entry.position and not other.assigned
        for other in case.open_assessments
    )


def get_lottery_rate(case: CaseState) -> float:
    """Return the rate that a counselor's denial faces. The case's first denial fixes it."""
    if case.lottery_rate is None:
        return case.program.policy.exploration_rate
    return case.lottery_rate


def require_revision(case: CaseState, expected_revision: str | None) -> None:
    """Raise `CaseChanged` if `expected_revision` is set and is not the case's revision."""
    if expected_revision not in (None, case.revision):
        raise CaseChanged(
            "This case has changed since you read it, so nothing was recorded. Read it again.",
            "if_revision",
        )


def compute_direction(program: Program, advised: str, final: str) -> Direction:
    """Return the direction in risk from the `advised` level to the `final` level."""
    step = program.levels.index(final) - program.levels.index(advised)
    return "up" if step > 0 else "down" if step < 0 else "none"


def determine_grant_source(program: Program, advised: str | None, final: str) -> GrantedBy | None:
    """Return the source of a grant at level `final`, ignoring the lottery, or None for a denial."""
    if not program.is_grant(final):
        return None
    if advised is None:
        return "counselor"
    return "model" if program.is_grant(advised) else "override"


def build_override_error(
    case: CaseState, assessment: AssessmentState, level: str
) -> OverrideNotAllowed:
    """Return the error that says why the policy refuses `level`, and what a supervisor can do."""
    program, recourse = case.get_governing_program(assessment), ""
    if level in list_allowed_levels(program, assessment.advised_level):
        rule = (
            "This case has been granted, or the model has advised a grant, so it cannot end in a "
            "denial without a supervisor."
        )
    elif program.policy.overrides == "none":
        rule = "This program allows no overrides."
    else:
        rule = "The model's grant cannot be turned into a denial."
    if classify_move(case, assessment, level) == "confirmation":
        recourse = " A supervisor may confirm the denial."
    elif program.policy.supervisor_exceptions:
        recourse = " A supervisor may make an exception."
    return OverrideNotAllowed(
        f"{rule} Your disagreement is on record, and the assessment stays open.{recourse}", "level"
    )
