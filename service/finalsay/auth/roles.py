"""Roles and their permitted actions, shared by the API and the console."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NamedTuple

from finalsay.errors import Forbidden


class Role(StrEnum):
    """The role of an API key or token."""

    COUNSELOR = auto()
    FRONTEND = auto()
    SUPERVISOR = auto()
    AUDITOR = auto()
    RETRAINER = auto()
    MONITOR = auto()
    ADMIN = auto()


class Action(StrEnum):
    """An operation that requires authorization. The value is used in error messages."""

    DESCRIBE = "read a program"
    ASSESS = "assess a case"
    ASSESS_BATCH = "assess a batch"
    DECIDE = "decide a case"
    ASSIGN = "assign a case"
    WITHDRAW = "withdraw an assessment"
    APPEAL = "open an appeal"
    READ_APPEALS = "list appeals"
    RULE = "rule on an appeal"
    READ_ASSESSMENTS = "read assessments"
    READ_CASE = "read a case"
    READ_NOTICE = "read a notice"
    READ_FEEDBACK = "read a counselor's feedback"
    READ_EVENTS = "read events"
    ANSWER_SURVEY = "answer the questionnaire"
    REVIEW_DISSENTS = "review dissents"
    RECORD_OUTCOMES = "record outcomes"
    AUDIT = "run audits"
    READ_ALERTS = "read alerts"
    ACKNOWLEDGE = "acknowledge an alert"
    EXPORT = "read training data"
    READ_MODELS = "read model cards"
    UPLOAD_MODEL = "upload a model"
    READ_METRICS = "read metrics"
    ADMINISTER = "administer a program"


# An identity with several roles acts in the first one listed. AUDITOR is last where deciding roles
# are also allowed, because auditors see the advice that an arm hides from those roles.
ALLOWED_ROLES: dict[Action, tuple[Role, ...]] = {
    Action.DESCRIBE: tuple(Role),
    Action.ASSESS: (Role.FRONTEND, Role.COUNSELOR, Role.ADMIN),
    Action.ASSESS_BATCH: (Role.FRONTEND, Role.ADMIN),
    Action.DECIDE: (Role.SUPERVISOR, Role.FRONTEND, Role.COUNSELOR, Role.ADMIN),
    Action.ASSIGN: (Role.SUPERVISOR, Role.FRONTEND, Role.COUNSELOR, Role.ADMIN),
    Action.WITHDRAW: (Role.SUPERVISOR, Role.FRONTEND, Role.COUNSELOR, Role.ADMIN),
    Action.APPEAL: (Role.SUPERVISOR, Role.FRONTEND, Role.ADMIN),
    Action.READ_APPEALS: (Role.SUPERVISOR, Role.FRONTEND, Role.ADMIN),
    Action.RULE: (Role.SUPERVISOR, Role.ADMIN),
    Action.READ_ASSESSMENTS: (
        Role.SUPERVISOR,
        Role.FRONTEND,
        Role.COUNSELOR,
        Role.ADMIN,
        Role.AUDITOR,
    ),
    Action.READ_CASE: (Role.SUPERVISOR, Role.FRONTEND, Role.ADMIN, Role.AUDITOR),
    Action.READ_NOTICE: (Role.SUPERVISOR, Role.FRONTEND, Role.ADMIN, Role.AUDITOR, Role.COUNSELOR),
    Action.READ_FEEDBACK: (Role.FRONTEND, Role.COUNSELOR, Role.ADMIN),
    Action.READ_EVENTS: (Role.SUPERVISOR, Role.FRONTEND, Role.ADMIN, Role.AUDITOR),
    Action.ANSWER_SURVEY: (Role.COUNSELOR, Role.FRONTEND, Role.ADMIN),
    Action.REVIEW_DISSENTS: (Role.SUPERVISOR, Role.ADMIN),
    Action.RECORD_OUTCOMES: (Role.FRONTEND, Role.RETRAINER, Role.ADMIN),
    Action.AUDIT: (Role.AUDITOR, Role.ADMIN),
    Action.READ_ALERTS: (Role.ADMIN, Role.AUDITOR),
    Action.ACKNOWLEDGE: (Role.ADMIN, Role.AUDITOR),
    Action.EXPORT: (Role.RETRAINER, Role.ADMIN),
    Action.READ_MODELS: (Role.RETRAINER, Role.AUDITOR, Role.ADMIN),
    Action.UPLOAD_MODEL: (Role.RETRAINER, Role.ADMIN),
    Action.READ_METRICS: (Role.MONITOR, Role.ADMIN),
    Action.ADMINISTER: (Role.ADMIN,),
}


class Caller(NamedTuple):
    """An identity authorized for one action, with the role that permits it."""

    name: str
    role: Role
    office: str | None = None


@dataclass(frozen=True)
class Identity:
    """The authenticated subject of an API key or token."""

    id: str
    name: str
    roles: frozenset[Role]
    program: str | None = None
    office: str | None = None
    """The office that restricts the counselor role or, without that role, the supervisor role."""

    def can_access_program(self, program: str) -> bool:
        return self.program in (None, program)

    def can_perform(self, action: Action) -> bool:
        return not self.roles.isdisjoint(ALLOWED_ROLES[action])

    def authorize(self, action: Action, program: str | None) -> Caller:
        """Return the caller in the first role that permits `action`.

        Raises:
            Forbidden: If no role permits `action`, or the identity cannot access `program`.
        """
        if program is not None and not self.can_access_program(program):
            raise Forbidden(f"This key is for the program '{self.program}' only.")
        for role in ALLOWED_ROLES[action]:
            if role in self.roles:
                # A token's office restricts only its counselor role.
                office_role = Role.COUNSELOR if Role.COUNSELOR in self.roles else Role.SUPERVISOR
                return Caller(self.name, role, self.office if role == office_role else None)
        raise Forbidden(f"To {action} takes one of the roles: {', '.join(ALLOWED_ROLES[action])}.")
