"""Derive the facts that a notice states from a case's state. This module has no prose."""

from dataclasses import dataclass, field
from datetime import datetime

from pydantic import BaseModel

from finalsay.cases.events.imports import ImportedRowBody
from finalsay.cases.input_warnings import read_input_warnings
from finalsay.cases.model_inputs import find_unused_features
from finalsay.cases.state import AssessmentState, CaseState, DecisionState
from finalsay.ledger.entry import Entry, from_micros
from finalsay.notices.reasons import Disclosure, Reason, select_disclosed_values, select_reasons
from finalsay.program import FeatureValue, Program
from finalsay.registry.state import ProgramState
from finalsay.schemas.assessments import Basis
from finalsay.schemas.entry_kinds import EntryKind


class DecisionFacts(BaseModel):
    """The decision in force. `StaffMask` recognizes `decided_by` and `public_reason` by name."""

    grant: bool
    level: str
    basis: Basis
    decided_at: datetime | None
    decided_by: str | None
    public_reason: str | None
    by_lottery: bool
    is_correction: bool
    is_approved: bool


@dataclass(frozen=True)
class AdviceFacts:
    """The advice that the decision was made with."""

    level: str
    grant: bool
    probability: float | None
    threshold: float | None = None
    factors_shown: bool | None = None
    """Whether the counselor saw the factors. None if no factors are stored."""


@dataclass(kw_only=True)
class NoticeFacts:
    """Everything that a notice states."""

    case_id: str
    program: Program
    """The version that the case was scored or imported under."""
    current_program: Program
    office: str | None = None
    withdrawn_at: datetime | None = None
    """Set if the case has neither a decision nor an open assessment."""
    decision: DecisionFacts | None = None
    is_being_corrected: bool = False
    advice: AdviceFacts | None = None
    advice_was_suspended: bool = False
    """Whether advice was shown, but the model was suspended before the decision."""
    level_was_fixed: bool = False
    """Whether the policy allowed the counselor only the advised denial."""
    had_dissent: bool = False
    rule_reason: str | None = None
    """The reason of the deny rule that made the denial, or that a supervisor enforced."""
    reasons: list[Reason] = field(default_factory=list)
    reasons_withheld: bool = False
    """Whether the reader's arm hides the factors."""
    features: dict[str, FeatureValue] = field(default_factory=dict)
    """Only those whose value may be printed."""
    has_undisclosed_features: bool = False
    unused_features: set[str] = field(default_factory=set)
    open_appeal_at: datetime | None = None
    ruled_appeal_at: datetime | None = None
    """When the appeal was opened whose ruling is in force."""
    lapsed_appeal_at: datetime | None = None


def collect_facts(case: CaseState, state: ProgramState, *, include_reasons: bool) -> NoticeFacts:
    """Return the facts of the decision in force, or of a case that has no decision."""
    facts = NoticeFacts(
        case_id=str(case.case_id), program=state.program, current_program=state.program
    )
    decision = case.decision
    if decision is None:
        facts.withdrawn_at = _find_withdrawal_time(case)
        return facts
    source = decision.source
    assessment = case.assessments.get(source.position)
    facts.program = assessment.program if assessment else state.get_program_at(source.position)
    facts.office, facts.decision = source.office, _collect_decision_facts(decision)
    facts.is_being_corrected = bool(case.open_assessments)
    disclosure, features = Disclosure(facts.program, state.program), source.read_features()
    facts.features = select_disclosed_values(features, disclosure)
    facts.has_undisclosed_features = len(facts.features) < len(features)
    if assessment:
        _add_assessment_facts(facts, state, assessment, decision)
        facts.rule_reason = _find_rule_reason(state, assessment, decision)
        if facts.advice and not (facts.advice.grant or decision.grant):
            if include_reasons:
                facts.reasons = select_reasons(source.read_details(), disclosure)
            facts.reasons_withheld = not include_reasons
    elif source.kind == EntryKind.IMPORTED:
        facts.advice = _find_imported_advice(facts.program, source)
    _add_appeal_facts(facts, case, decision)
    return facts


def _find_withdrawal_time(case: CaseState) -> datetime | None:
    """Return when the case's last assessment was withdrawn, or None if one is open or none was."""
    if case.open_assessments:
        return None
    withdrawals = (assessment.withdrawal for assessment in case.assessments.values())
    return max((entry.time for entry in withdrawals if entry), default=None)


def _collect_decision_facts(decision: DecisionState) -> DecisionFacts:
    body, details = decision.entry.read_body(), decision.entry.read_details()
    return DecisionFacts(
        grant=decision.grant,
        level=decision.level,
        basis=decision.basis,
        decided_at=None if decision.decided_at is None else from_micros(decision.decided_at),
        decided_by=decision.decided_by,
        public_reason=None if decision.grant else details.get("public_reason"),
        by_lottery=body.get("granted_by") == "lottery",
        is_approved="approved_by" in body,
        is_correction=decision.entry.kind == EntryKind.DECISION and "replaces" in body,
    )


def _add_assessment_facts(
    facts: NoticeFacts, state: ProgramState, assessment: AssessmentState, decision: DecisionState
) -> None:
    program, level = assessment.program, assessment.advised_level
    is_counselors = decision.basis == "counselor"
    facts.had_dissent = is_counselors and bool(assessment.dissents)
    if level is None:
        facts.advice_was_suspended = assessment.shown_at is not None
        return
    details = assessment.entry.read_details()
    has_threshold = program.thresholds and assessment.probability is not None
    facts.advice = AdviceFacts(
        level=level,
        grant=assessment.scored_as_grant,
        probability=assessment.probability,
        threshold=program.grant_threshold if has_threshold else None,
        factors_shown=assessment.explain if "factors" in details else None,
    )
    is_advised_denial = decision.level == level and not decision.grant
    policy = _get_decision_program(state, assessment, decision).policy
    facts.level_was_fixed = is_counselors and is_advised_denial and policy.overrides == "none"
    warnings = read_input_warnings(details, program)
    facts.unused_features = find_unused_features(state, program, assessment.model, warnings)


def _find_rule_reason(
    state: ProgramState, assessment: AssessmentState, decision: DecisionState
) -> str | None:
    """Return the reason of the deny rule that matched a denial, under that denial's version."""
    if decision.grant or decision.basis == "ruling":
        return None
    program = _get_decision_program(state, assessment, decision)
    rule = program.match_rules(assessment.entry.read_features()).denial
    return rule.reason if rule else None


def _get_decision_program(
    state: ProgramState, assessment: AssessmentState, decision: DecisionState
) -> Program:
    """Return the version that judged `decision`. For a correction, that is the one of its time."""
    return state.versions[decision.entry.read_body().get("version", assessment.version)]


def _find_imported_advice(program: Program, entry: Entry) -> AdviceFacts | None:
    """Return an imported row's advice. Its factors have no direction, so none can be a reason."""
    row: ImportedRowBody = entry.read_body()
    arm, level = program.arms.get(row.get("arm") or ""), row.get("model_level")
    if level is None or (arm and not arm.advice):
        return None
    return AdviceFacts(level, program.is_grant(level), row.get("model_probability"))


def _add_appeal_facts(facts: NoticeFacts, case: CaseState, decision: DecisionState) -> None:
    for appeal in case.appeals:
        if appeal is case.open_appeal:
            facts.open_appeal_at = appeal.entry.time
        elif appeal.ruling == decision.entry:
            facts.ruled_appeal_at = appeal.entry.time
        elif appeal.lapsed and decision.grant and appeal is case.appeals[-1]:
            facts.lapsed_appeal_at = appeal.entry.time
