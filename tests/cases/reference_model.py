"""The rules of `docs/cases.md` and `docs/automation.md` for arms that show advice.

It imports nothing from the product.
Each operation returns whether the service must accept it. Whatever can be derived from a case's
history is recomputed from that history on every use.
"""

from dataclasses import dataclass, field

LEVELS = ("low", "medium", "high")
SYSTEM_BASES = ("automatic", "rule")


@dataclass(frozen=True)
class Actor:
    role: str
    name: str
    office: str | None = None


@dataclass(frozen=True)
class Rules:
    """One program version."""

    overrides: str = "denials_only"
    grants: tuple = ("low",)
    exceptions: bool = False
    lottery_rate: float = 0.0
    automatic_levels: tuple = ()
    rule_actions: tuple = ()
    """The program has one rule for each of these actions."""


@dataclass(eq=False)
class Assessment:
    counselor: str | None
    office: str | None
    level: str | None
    rules: Rules
    shown: bool = False
    status: str = "open"
    corrects: Assessment | None = None
    id: str | None = None
    trigger: str | None = None
    """The action of the rule that its features match, if the program has that rule."""
    requested_level: str | None = None

    @property
    def is_advised(self):
        """Whether its decider gets the advice. The copy of an automatic decision keeps it."""
        return bool(self.counselor) or self.shown


@dataclass(eq=False)
class Decision:
    basis: str
    level: str
    is_grant_level: bool
    decider: str | None
    counselor: str | None = None
    assessment: Assessment | None = None
    needs_supervisor: bool = False
    lottery_rate: float = 0.0
    won_lottery: bool = False
    hindsight: bool = False
    appealed: bool = False
    sender: str | None = None

    @property
    def grant(self):
        return self.is_grant_level or self.won_lottery


@dataclass
class Case:
    assessments: list = field(default_factory=list)
    decisions: list = field(default_factory=list)
    holders: dict = field(default_factory=dict)
    was_taken_from_import: bool = False
    dissenters: list = field(default_factory=list)
    under_appeal: bool = False
    is_escalated: bool = False
    outcome: bool | None = None
    events: list = field(default_factory=list)

    @property
    def in_force(self):
        return self.decisions[-1] if self.decisions else None

    @property
    def open(self):
        return [item for item in self.assessments if item.status == "open"]

    @property
    def decided(self):
        decided = [decision.assessment for decision in self.decisions if decision.assessment]
        return decided[-1] if decided else None

    def belongs_to(self, name):
        held = self.holders.get(name)
        if held and held.status != "withdrawn":
            return True
        if held and self.decided and self.decided.counselor == name:
            return True
        imported = [item.counselor for item in self.decisions if item.basis == "imported"]
        return name in imported and not self.was_taken_from_import

    def is_available_to(self, counselor):
        if not (self.decisions or self.open):
            return True
        unassigned = [item for item in self.open if item.counselor is None]
        if any(item.office not in (None, counselor.office) for item in unassigned):
            return False
        is_unclaimed = not self.decisions and self.open == unassigned
        return self.belongs_to(counselor.name) or is_unclaimed

    def list_deniers(self, until=None):
        denials = [item for item in self.decisions[:until] if not item.is_grant_level]
        return [name for item in denials for name in (item.decider, item.sender)]

    def may_supervise(self, actor):
        held = [item.counselor for item in (*self.assessments, *self.decisions)]
        overruled = [
            name
            for index, decision in enumerate(self.decisions)
            if decision.basis == "ruling" and decision.grant
            for name in self.list_deniers(index)
        ]
        return actor.role == "supervisor" and actor.name not in held + overruled

    def supersede(self, assessments):
        for assessment in assessments:
            if assessment.status == "open":
                assessment.status = "superseded"

    def add(self, assessment):
        keys = {assessment.counselor, None} & self.holders.keys()
        self.supersede([self.holders.pop(key) for key in keys])
        self.holders[assessment.counselor] = assessment
        self.assessments.append(assessment)
        return assessment

    @property
    def is_denied_by_rule(self):
        return bool(self.in_force) and self.in_force.basis == "rule"

    @property
    def has_shown_grant(self):
        return any(item.shown and item.level in item.rules.grants for item in self.assessments)

    def put_in_force(self, decision, event):
        self.supersede(self.open)
        self.decisions.append(decision)
        self.dissenters, self.is_escalated = [], False
        self.under_appeal &= not decision.grant and decision.basis != "ruling"
        self.events.append(event)


@dataclass
class Model:
    rules: Rules = Rules()
    suspended: bool = False

    def assess(
        self, case, actor, counselor, office, level, *, is_batch=False, trigger=None, drew_win=False
    ):
        if actor.role == "counselor" and not case.is_available_to(actor):
            return False
        level = None if self.suspended else level
        shown = bool(counselor and level) and not is_batch
        is_protected = case.has_shown_grant and self.rules.overrides != "any"
        needs_person = bool(case.decisions) or is_protected or case.is_escalated
        target = case.add(Assessment(counselor, office, level, self.rules, shown, trigger=trigger))
        action = trigger if trigger in self.rules.rule_actions else None
        if case.is_denied_by_rule or (action == "deny" and needs_person):
            case.is_escalated = True
            case.events.append("escalation")
        elif action == "deny":
            target.shown = False
            denial = Decision("rule", LEVELS[-1], False, None, needs_supervisor=True)
            self._record_decision(case, target, denial)
        elif level in self.rules.automatic_levels and not (action or needs_person):
            target.shown = True
            decision = Decision("automatic", level, level in self.rules.grants, None)
            decision.won_lottery = drew_win and self.rules.lottery_rate > 0
            self._record_decision(case, target, decision)
        return True

    def _record_decision(self, case, target, decision):
        decision.assessment, decision.hindsight = target, case.outcome is not None
        target.status = "decided"
        case.put_in_force(decision, "decision")
        case.holders, case.was_taken_from_import = {target.counselor: target}, True

    def assign(self, case, actor, counselor, level_of):
        """`level_of` scores an assessment that was made during a suspension."""
        is_automatic = bool(case.in_force) and case.in_force.basis == "automatic"
        may_reassign = case.may_supervise(actor) or (is_automatic and actor.role == "frontend")
        if not (case.open or (case.decided and may_reassign)):
            return False
        if actor.role == "counselor" and not (
            case.is_available_to(actor)
            and all(item.counselor in (None, actor.name) for item in case.open)
        ):
            return False
        source = case.open[-1] if case.open else case.decided
        is_unchanged = (
            (source.counselor, source.office) == (counselor.name, counselor.office)
            and case.belongs_to(counselor.name)
            and (len(case.holders) == 1 or actor.role == "counselor")
        )
        if not is_unchanged:
            case.supersede(case.open)
            case.holders, case.was_taken_from_import = {}, True
            level, rules = source.level, source.rules
            if level is None:
                level, rules = None if self.suspended else level_of(source), self.rules
            source = case.add(
                Assessment(counselor.name, counselor.office, level, rules, trigger=source.trigger)
            )
        if actor.role != "supervisor" and source.level and not self.suspended:
            source.shown = True
        return True

    def withdraw(self, case, actor, assessment):
        is_foreign = actor.role == "counselor" and assessment.counselor != actor.name
        if is_foreign or assessment.status != "open":
            return False
        assessment.status = "withdrawn"
        case.dissenters = [
            name for name in case.dissenters if case.open and name != assessment.counselor
        ]
        return True

    def resolve_approval(self, case, actor, assessment, approved, *, drew_win):
        if not (
            assessment.status == "open" and assessment.requested_level and case.may_supervise(actor)
        ):
            return False
        rules = self.rules if case.decisions else assessment.rules
        advice = None if self.suspended else assessment.level
        level = assessment.requested_level if approved else advice or LEVELS[len(rules.grants)]
        return self.decide(case, actor, assessment, level, drew_win=drew_win, approved=approved)

    def decide(self, case, actor, assessment, level, *, drew_win, approved=None):
        """`drew_win` is whether the lottery favours the case, which only its first denial asks."""
        is_own = assessment.counselor == actor.name
        if actor.role == "counselor" and not (is_own and case.belongs_to(actor.name)):
            return False
        if actor.role == "supervisor" and not (is_own or case.may_supervise(actor)):
            return False
        target = self._find_target(case, assessment)
        if target is None:
            return False
        rules = self.rules if case.decisions else target.rules
        if (
            target not in case.assessments
            and case.is_denied_by_rule
            and not case.may_supervise(actor)
        ):
            return False
        advice = None if self.suspended or not target.is_advised else target.level
        action = target.trigger if target.trigger in rules.rule_actions else None
        is_escalated = case.is_escalated or action == "deny"
        move = self._classify_move(case, target, rules, advice, level)
        was_granted = any(item.grant for item in case.decisions)
        has_grant = advice in rules.grants or case.has_shown_grant or was_granted
        if is_escalated and has_grant and move == "exception" and level not in rules.grants:
            move = "confirmation"
        is_reserved = is_escalated or bool(case.in_force and case.in_force.needs_supervisor)
        is_automatic = bool(target.corrects) and case.in_force.basis == "automatic"
        if not (target.counselor or (case.may_supervise(actor) and (is_reserved or is_automatic))):
            return False
        needs_supervisor = move != "decision" or is_reserved
        is_allowed = not needs_supervisor or (
            case.may_supervise(actor) and (move != "exception" or rules.exceptions)
        )
        if approved is not None and not is_allowed:
            return False
        if move == "decision" and not is_allowed and (target.shown or advice is None):
            return False
        if target not in case.assessments:
            case.add(target)
        target.shown |= advice is not None and approved is None
        if not is_allowed:
            if move != "decision":
                case.dissenters.append(target.counselor)
                case.events.append("dissent")
            return False
        is_override = level != advice if advice else level in rules.grants
        if action == "require_approval" and is_override and not case.may_supervise(actor):
            target.requested_level = level
            case.events.append("approval_request")
            return False
        by_supervisor = (
            actor.role == "supervisor" and not is_own and (needs_supervisor or not approved)
        )
        decision = Decision(
            basis=move if move != "decision" else "supervisor" if by_supervisor else "counselor",
            level=level,
            is_grant_level=level in rules.grants,
            decider=actor.name if by_supervisor else target.counselor,
            counselor=target.counselor,
            needs_supervisor=needs_supervisor,
            sender=actor.name,
        )
        if not (decision.is_grant_level or needs_supervisor):
            denials = [item for item in case.decisions if item.assessment and item.basis != "rule"]
            first = next((item for item in denials if not item.is_grant_level), None)
            decision.won_lottery = (
                first.won_lottery if first else drew_win and self.rules.lottery_rate > 0
            )
        self._record_decision(case, target, decision)
        return True

    def _find_target(self, case, assessment):
        """Return the assessment that takes the decision. A correction is made on a copy."""
        if assessment is not case.decided:
            return assessment if assessment.status == "open" else None
        if any(item.corrects is not assessment for item in case.open):
            return None
        return next(iter(case.open), None) or Assessment(
            assessment.counselor,
            assessment.office,
            assessment.level,
            assessment.rules,
            assessment.shown,
            corrects=assessment,
            trigger=assessment.trigger,
        )

    def _classify_move(self, case, target, rules, advice, level):
        if rules.overrides == "any":
            return "decision"
        history = [*case.assessments, *([] if target in case.assessments else [target])]
        shown = [item for item in history if item.shown or (item is target and advice)]
        grants = [item.level for item in shown if item.level in item.rules.grants]
        grants += [item.level for item in case.decisions if item.grant]
        is_denial = level not in rules.grants
        if advice in rules.grants:
            is_refused = is_denial or (rules.overrides == "none" and level != advice)
            return "exception" if is_refused else "decision"
        if rules.overrides == "none" and advice not in (None, level):
            kept_level = grants and (grants[-1] if grants[-1] in rules.grants else rules.grants[-1])
            return "decision" if level == kept_level else "exception"
        if not (grants and is_denial):
            return "decision"
        is_latest_a_grant = not self.suspended and shown and shown[-1].level in rules.grants
        return "exception" if is_latest_a_grant else "confirmation"

    def appeal(self, case):
        if case.under_appeal or not case.in_force or case.in_force.grant:
            return False
        case.under_appeal = case.in_force.appealed = True
        case.events.append("appeal")
        return True

    def rule(self, case, actor, level):
        if not (case.under_appeal and case.may_supervise(actor)):
            return False
        if actor.name in case.list_deniers():
            return False
        is_grant = level in self.rules.grants
        ruling = Decision("ruling", level, is_grant, actor.name, needs_supervisor=True)
        case.put_in_force(ruling, "ruling")
        return True

    def import_row(self, case, counselor, level):
        is_grant = level in self.rules.grants
        case.decisions.append(Decision("imported", level, is_grant, counselor, counselor))

    def retract(self, case):
        case.decisions = [
            item for item in case.decisions if item.basis != "imported" or item.appealed
        ]
