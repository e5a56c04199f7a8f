"""Build the views of assessments and appeals that a caller may see.

No other module shows advice to someone who decides.
"""

from collections.abc import Sequence
from typing import Any

from finalsay.auth.roles import Caller, Role
from finalsay.cases import policy
from finalsay.cases.actions import list_assessment_actions, list_case_actions, may_decide_unassigned
from finalsay.cases.events.appeals import RulingBody
from finalsay.cases.events.assessments import PROTECTION, SHOWN
from finalsay.cases.events.definition import CaseDetails, EventDefinition, NewEvent
from finalsay.cases.input_warnings import read_input_warnings
from finalsay.cases.ownership import list_visible_dissents, may_see_case_state, may_see_features
from finalsay.cases.state import (
    AppealState,
    AssessmentState,
    CaseState,
    DecisionState,
    format_assessment_id,
)
from finalsay.ledger.entry import Entry, from_micros
from finalsay.program import Program
from finalsay.schemas.assessments import Assessment, Decision, InForce
from finalsay.schemas.cases import Appeal, AppealStatus
from finalsay.schemas.entry_kinds import ActorBody, EntryKind
from finalsay.schemas.fields import is_same_name

# Advice that these roles fetch counts as shown to the counselor.
_COUNSELOR_FACING_ROLES = (Role.FRONTEND, Role.COUNSELOR, Role.ADMIN)


def plan_first_view(case: CaseState, assessment: AssessmentState, caller: Caller) -> list[NewEvent]:
    """Return the event, if any, that must be appended before the caller is given the advice."""
    event = _select_first_view_event(assessment, caller)
    if event is None or not may_see_case_state(caller, case):
        return []
    return [event.create_for(assessment, ActorBody(by=caller.name))]


def _select_first_view_event(
    assessment: AssessmentState, caller: Caller
) -> EventDefinition[ActorBody] | None:
    if not assessment.has_unshown_advice:
        return None
    if caller.role in _COUNSELOR_FACING_ROLES or is_same_name(
        caller.name, assessment.entry.counselor
    ):
        return SHOWN
    is_unseen_grant = assessment.scored_as_grant and not assessment.seen_by_supervisor
    return PROTECTION if is_unseen_grant and caller.role == Role.SUPERVISOR else None


def may_see_hidden_advice(assessment: AssessmentState, caller: Caller) -> bool:
    """Return whether the caller is an auditor, and not also the assessment's counselor."""
    return caller.role == Role.AUDITOR and not is_same_name(caller.name, assessment.entry.counselor)


def build_assessment_view(
    case: CaseState, assessment: AssessmentState, caller: Caller, *, include_advice: bool = True
) -> Assessment:
    """Return the assessment as the caller may see it.

    Advice whose first view has not been recorded is omitted; see `plan_first_view`.
    """
    return Assessment.model_validate(
        build_assessment_fields(case, assessment, caller, include_advice=include_advice)
    )


def build_assessment_fields(
    case: CaseState,
    assessment: AssessmentState,
    caller: Caller,
    *,
    include_advice: bool = True,
    include_hidden_factors: bool = False,
) -> dict[str, Any]:
    """Return the fields of `Assessment` as a dict, so that Pydantic validates them in one call."""
    entry = assessment.entry
    details: CaseDetails = entry.read_details()
    is_entitled = assessment.advised or (
        assessment.level is not None and may_see_hidden_advice(assessment, caller)
    )
    shows_advice = (
        include_advice
        and is_entitled
        and not (assessment.is_advice_withheld and assessment.arm.advice)
        and _select_first_view_event(assessment, caller) is None
    )
    shows_state = may_see_case_state(caller, case)
    # The allowed levels would leak whether hidden advice is a grant.
    has_decider = entry.counselor is not None or may_decide_unassigned(case, assessment, caller)
    shows_policy = shows_state and has_decider and (shows_advice or not assessment.advised)
    protection = policy.find_protection(case, assessment) if shows_policy else None
    program = assessment.program
    warnings = read_input_warnings(details, program) if is_entitled else []
    pending_dissents = list_visible_dissents(caller, case) if assessment.is_open else []
    fields: dict[str, Any] = {
        "id": assessment.id,
        "case_id": entry.case_id,
        "counselor": entry.counselor,
        "office": entry.office,
        "arm": assessment.arm_name,
        "status": assessment.status,
        "created_at": entry.time,
        "program_version": assessment.version,
        "advice": None,
        "allowed_levels": None,
        "supervisor_levels": None,
        "protected": protection is not None if shows_policy else None,
        "warnings": [
            warning.format_message(program.get_feature_label(warning.feature))
            for warning in warnings
        ],
        "warning_details": warnings,
        "changes": None,
        "initial": assessment.initial and _read_entry_fields(assessment.initial),
        "dissents": _list_dissents(case, assessment.dissents),
        "pending_dissents": _list_dissents(case, pending_dissents),
        "revision": case.revision if shows_state else None,
        "withdrawal": assessment.withdrawal and _read_entry_fields(assessment.withdrawal),
        "decision": _build_decision_fields(
            case, assessment, assessment.level if shows_advice else None
        ),
        "in_force": None,
        "rules": [],  # Pydantic would deep-copy the default.
        "under_appeal": shows_state and case.open_appeal is not None,
    }
    if program.automation or program.rules or case.program.rules or case.escalation:
        fields |= _build_routing_fields(case, assessment, caller, shows_advice=shows_advice)
    if shows_state and include_advice:
        fields["changes"] = _list_feature_changes(case, assessment, caller, protection)
    if shows_state and case.decision:
        fields["in_force"] = _build_in_force_fields(case.decision)
    if shows_advice:
        include_factors = assessment.explain or include_hidden_factors
        fields["advice"] = _build_advice_fields(assessment, details, include_factors)
    has_refused_level = False
    if shows_policy:
        levels, moves = policy.list_available_levels(case, assessment, protection)
        fields["allowed_levels"], fields["supervisor_levels"] = levels, moves
        has_refused_level = any(moves.get(level) != "decision" for level in program.levels)
    fields["actions"] = list_assessment_actions(
        case, assessment, caller, has_refused_level=has_refused_level
    )
    return fields


def _build_routing_fields(
    case: CaseState, assessment: AssessmentState, caller: Caller, *, shows_advice: bool
) -> dict[str, Any]:
    """Return the fields that say why a person decides. Only an auditor can tell a sampled case."""
    hidden_referrals = ("level", "sample") if shows_advice else policy.ADVICE_DEPENDENT_REFERRALS
    is_hidden = assessment.referral in hidden_referrals and not may_see_hidden_advice(
        assessment, caller
    )
    rule_match, pending = case.match_rules(assessment), assessment.pending_approval
    return {
        "referral": "review" if is_hidden else assessment.referral,
        "rules": [rule.name for rule in rule_match.matched + rule_match.undetermined],
        "escalated": assessment.is_open and case.escalation is not None,
        "pending_approval": _list_dissents(case, [pending])[0] if pending else None,
    }


def _list_dissents(case: CaseState, dissents: Sequence[Entry]) -> list[dict[str, Any]]:
    return [
        {**_read_entry_fields(dissent), "counselor": case.get_counselor(dissent)}
        for dissent in dissents
    ]


def build_override_fields(
    program: Program, model_level: str | None, final_level: str
) -> dict[str, Any]:
    """Return a decision's `direction` and `override`, which are null without a `model_level`."""
    if model_level is None:
        return {"direction": None, "override": None}
    return {
        "direction": policy.compute_direction(program, model_level, final_level),
        "override": final_level != model_level,
    }


def build_appeal_view(case: CaseState, appeal: AppealState, caller: Caller) -> Appeal:
    """Return the appeal with its status and its ruling, if any."""
    source = appeal.against.source
    ruling = build_ruling_view(case, appeal.ruling) if appeal.ruling else None
    status: AppealStatus = "open" if appeal is case.open_appeal else "lapsed"
    if ruling:
        status = "granted" if ruling.grant else "denied"
    return Appeal(
        case_id=str(case.case_id),
        counselor=source.counselor,
        office=source.office,
        status=status,
        grounds=appeal.entry.read_details()["grounds"],
        opened_by=appeal.entry.read_body()["by"],
        opened_at=appeal.entry.time,
        against=InForce(**_build_in_force_fields(appeal.against)),
        decision=ruling,
        revision=case.revision,
        actions=list_case_actions(case, caller),
    )


def build_ruling_view(case: CaseState, entry: Entry) -> Decision:
    """Return a RULING entry as a `Decision`."""
    body: RulingBody = entry.read_body()
    return Decision(
        level=body["level"],
        confidence=None,
        direction=None,
        override=None,
        grant=body["granted_by"] is not None,
        granted_by="appeal" if body["granted_by"] else None,
        basis="ruling",
        public_reason=entry.read_details().get("public_reason"),
        decided_at=entry.time,
        probability=None,
        reason=None,
        note=entry.read_details().get("note"),
        seconds=None,
        exception=False,
        decided_by=body["by"],
        role="supervisor",
        supervised=True,
        replaced=entry != case.entry_in_force,
    )


def _build_in_force_fields(decision: DecisionState) -> dict[str, Any]:
    """Return the fields of `InForce`. They omit `granted_by`, which would leak the advice."""
    entry = decision.entry
    has_assessment = entry.kind == EntryKind.DECISION
    return {
        "kind": entry.kind,
        "assessment": format_assessment_id(entry.case_ref, entry.parent)
        if has_assessment
        else None,
        "level": decision.level,
        "grant": decision.grant,
        "basis": decision.basis,
        "decided_at": None if decision.decided_at is None else from_micros(decision.decided_at),
        "decided_by": decision.decided_by,
        "role": decision.role,
        "supervised": decision.supervised,
    }


def _read_entry_fields(entry: Entry) -> dict[str, Any]:
    """Return the body, the details and the time of a judgement or withdrawal as one dict."""
    return {
        "reason": None,
        "note": None,
        **entry.read_body(),
        **entry.read_details(),
        "logged_at": entry.time,
    }


def _build_decision_fields(
    case: CaseState, assessment: AssessmentState, model_level: str | None
) -> dict[str, Any] | None:
    if (entry := assessment.decision) is None:
        return None
    fields: Any = _read_entry_fields(entry)
    decision = case.decisions[entry.position]
    return {
        **fields,
        **build_override_fields(assessment.program, model_level, fields["level"]),
        "grant": fields["granted_by"] is not None,
        "decided_at": fields["logged_at"],
        "basis": decision.basis,
        "role": decision.role,
        "supervised": decision.supervised,
        "replaced": entry is not case.entry_in_force,
    }


def _list_feature_changes(
    case: CaseState,
    assessment: AssessmentState,
    caller: Caller,
    protection: policy.Protection | None,
) -> list[dict[str, Any]]:
    """Return the features that differ from a baseline.

    The baseline is the first of these that precedes `assessment` and that the caller may see: the
    source of the protection, the source of the decision in force, and the previous assessment.
    """
    if assessment.previous is None and not case.imported_rows:
        return []
    candidates = (
        protection and protection.source,
        case.decision and case.decision.source,
        assessment.previous,
    )
    position = assessment.entry.position
    earlier_entries = (entry for entry in candidates if entry and entry.position < position)
    baseline = next((entry for entry in earlier_entries if may_see_features(caller, entry)), None)
    if baseline is None:
        return []
    old_values = baseline.read_features()
    return [
        {
            "feature": name,
            "label": assessment.program.get_feature_label(name),
            "before": old_values[name],
            "after": value,
        }
        for name, value in assessment.entry.read_features().items()
        if old_values.get(name, value) != value
    ]


def _build_advice_fields(
    assessment: AssessmentState, details: CaseDetails, include_factors: bool
) -> dict[str, Any]:
    has_factors = include_factors and "factors" in details
    has_unit = "contributions" in details and assessment.program.model.source == "hosted"
    return {
        "model": assessment.model,
        "probability": assessment.probability,
        "level": assessment.level,
        "grant": assessment.scored_as_grant,
        "factors": _list_factors(assessment, details) if has_factors else None,
        "shows_outcome_rate": assessment.arm.outcome_rates,
        "contribution_unit": details.get("contribution_unit", "log_odds") if has_unit else None,
    }


def _list_factors(assessment: AssessmentState, details: CaseDetails) -> list[dict[str, Any]]:
    """Return the stored factors. A caller's reason codes have an effect but no contribution."""
    values, names = assessment.entry.read_features(), details["factors"]
    contributions: Sequence[float | None] = [None] * len(names)
    effects = details.get("effects", [])
    if stored_contributions := details.get("contributions"):
        contributions = stored_contributions
        effects = ["raises" if value > 0 else "lowers" for value in stored_contributions]
    return [
        {
            "feature": name,
            "label": assessment.program.get_feature_label(name),
            "value": values[name],
            "contribution": contribution,
            "effect": effect,
        }
        for name, contribution, effect in zip(names, contributions, effects, strict=True)
    ]
