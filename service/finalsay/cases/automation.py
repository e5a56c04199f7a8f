"""Route a new assessment: to a rule's denial, to an automatic decision, or to a person."""

from collections.abc import Callable
from typing import Literal

from finalsay.auth.roles import Caller
from finalsay.cases import policy
from finalsay.cases.advice import ScoredCase
from finalsay.cases.context import DecisionContext
from finalsay.cases.events.decisions import DECISION, DecisionBody
from finalsay.cases.events.definition import CaseDetails, NewEvent
from finalsay.cases.events.escalations import ESCALATION
from finalsay.cases.state import AssessmentState, CaseState
from finalsay.ledger.secrets import draw_keyed_uniform
from finalsay.program import Program
from finalsay.program.rules import RuleMatch
from finalsay.schemas.assessments import Referral
from finalsay.schemas.entry_kinds import ActorBody

type Route = Referral | Literal["automatic", "denied"] | None
"""Who decides: automation, a deny rule, or a person for the given reason. None is a person in a
program that automates nothing."""
type PriorState = Literal["deny_rule", "decided", "protected"] | None


def select_route(
    program: Program,
    scored: ScoredCase,
    rule_match: RuleMatch,
    *,
    prior_state: PriorState,
    arm_has_advice: bool,
    draw_review: Callable[[], float],
) -> Route:
    """Return the route of a scored case.

    Args:
        prior_state: The result of `get_prior_state`.
        draw_review: Returns the case's fixed draw from [0, 1) for the review sample.
    """
    if rule_match.denial or prior_state == "deny_rule":
        return "deny_rule" if prior_state else "denied"
    if rule_match.matched:
        return "rule"
    if rule_match.undetermined:
        return "blank"
    if program.automation is None:
        return None
    if prior_state:
        return prior_state
    if scored.level is None:
        return "suspended"
    if not arm_has_advice:
        return "arm"
    if scored.level not in program.automation.levels:
        return "level"
    if "warning_details" in scored.details and not program.is_grant(scored.level):
        return "warning"
    return "sample" if draw_review() < program.automation.review_rate else "automatic"


def get_prior_state(case: CaseState) -> PriorState:
    """Return what prevents a new assessment from deciding `case` without a person, if anything."""
    if case.decision:
        return "deny_rule" if case.decision.basis == "rule" else "decided"
    has_shown_grant = case.latest_shown_grant and case.program.policy.overrides != "any"
    return "protected" if has_shown_grant or case.escalation else None


def draw_review_sample(context: DecisionContext, program_name: str, case_id: str) -> float:
    """Return the case's draw for the review sample, independent of its lottery and arm draws."""
    return draw_keyed_uniform(context.secrets.lottery, f"{program_name}/review", case_id)


def draw_lottery(context: DecisionContext, case: CaseState) -> float:
    """Return the case's fixed lottery draw, or 1, which never wins, if there is no lottery."""
    if not policy.get_lottery_rate(case):
        return 1.0
    return draw_keyed_uniform(context.secrets.lottery, case.program.name, str(case.case_id))


def plan_routing(
    context: DecisionContext,
    case: CaseState,
    assessment: AssessmentState,
    caller: Caller,
    route: Route,
) -> NewEvent:
    """Return the event that follows an assessment whose route is in `ROUTES_WITH_EVENT`."""
    if route == "deny_rule":
        return ESCALATION.create_for(assessment, ActorBody(by=caller.name))
    program = assessment.program
    rule = case.match_rules(assessment).denial
    level = program.strongest_denial if rule else str(assessment.level)
    body = DecisionBody(
        by=caller.name,
        version=assessment.version,
        basis="rule" if rule else "automatic",
        level=level,
        probability=None,
        confidence=None,
        decided_by=None,
        seconds=None,
        advised=rule is None,
        exception=False,
        lottery_rate=0.0,
        granted_by="model" if program.is_grant(level) else None,
    )
    if rule:
        body["supervised"] = True
        # A rule's name and reason describe the person, so they are erasable.
        details = CaseDetails(rule=rule.name, public_reason=str(rule.reason))
        return DECISION.create_for(assessment, body, details)
    if body["granted_by"] is None:
        body["lottery_rate"] = policy.get_lottery_rate(case)
        if draw_lottery(context, case) < body["lottery_rate"]:
            body["granted_by"] = "lottery"
    return DECISION.create_for(assessment, body)


ROUTES_WITH_EVENT = ("automatic", "denied", "deny_rule")
"""The routes that append a decision or an escalation in the assessment's transaction."""
