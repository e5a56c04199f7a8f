"""The counselor questionnaire: when it is due, and recording answers."""

from collections.abc import Sequence

from finalsay.auth.roles import Caller, Role
from finalsay.cases.context import DecisionContext
from finalsay.cases.idempotency import NO_KEY, IdempotencyKey
from finalsay.errors import Forbidden, IdempotencyKeyReused
from finalsay.ledger.entry import Entry, from_micros, generate_case_refs, to_json, to_micros
from finalsay.ledger.repository import EntryRepository
from finalsay.ledger.store import Write
from finalsay.ledger.transaction import Transaction
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.schemas.fields import is_same_name, normalize_name
from finalsay.schemas.surveys import SurveyAnswer, SurveyStatus
from finalsay.staff.entries import AnswerBody
from finalsay.staff.repository import count_decided_cases, list_counselor_entries


def get_survey_status(
    context: DecisionContext, caller: Caller, program_name: str, counselor: str
) -> SurveyStatus:
    """Return whether the questionnaire is due for `counselor`.

    Raises:
        Forbidden: If `caller` is another counselor.
    """
    _require_own_survey(caller, counselor)
    interval = _get_survey_interval(context, program_name)
    with context.ledger.open_repository(program_name) as repository:
        answers = list_counselor_entries(repository, counselor, EntryKind.ANSWER)
        asked_at = max((entry.read_body()["answered_at"] or 0 for entry in answers), default=0)
        decision_count = count_decided_cases(
            repository, _list_counselor_spellings(context, repository, counselor), asked_at
        )
    return _build_status(counselor, interval, decision_count, answers)


def record_answer(
    context: DecisionContext,
    caller: Caller,
    program_name: str,
    counselor: str,
    answer: SurveyAnswer,
    idempotency: IdempotencyKey = NO_KEY,
) -> Write[SurveyStatus]:
    """Return the write that records `answer`, or a skip if it has no fields.

    An answer with no decision since the previous answer corrects that one.
    """
    _require_own_survey(caller, counselor)
    values, interval = (
        answer.model_dump(exclude_none=True),
        _get_survey_interval(context, program_name),
    )
    # Store no request hash: answers have so few values that a hash would reveal one after erasure.
    idempotency = idempotency._replace(request_hash="")

    def replay(transaction: Transaction, original: Entry) -> SurveyStatus:
        if not original.erased and original.read_details() != values:
            raise IdempotencyKeyReused(
                "This Idempotency-Key was first sent with another body.", "Idempotency-Key"
            )
        answers = _list_answers(transaction, counselor)
        answers_at_original = [entry for entry in answers if entry.position <= original.position]
        return _build_status(counselor, interval, 0, answers_at_original)

    def append_answer(transaction: Transaction) -> SurveyStatus:
        answers = _list_answers(transaction, counselor)
        body = AnswerBody(
            by=caller.name, answered_at=to_micros(transaction.now), skipped=not values
        )
        if values and (last_answer_time := _find_last_answer_time(answers)):
            spellings = _list_counselor_spellings(context, transaction.repository, counselor)
            if not count_decided_cases(transaction.repository, spellings, last_answer_time):
                body["answered_at"] = last_answer_time
        entry = idempotency.append_entry(
            transaction,
            EntryKind.ANSWER,
            body,
            case_ref=generate_case_refs(1)[0],
            counselor=normalize_name(counselor),
            details=to_json(values),
        )
        return _build_status(counselor, interval, 0, [*answers, entry])

    return idempotency.build_write(program_name, append_answer, replay)


def _list_answers(transaction: Transaction, counselor: str) -> list[Entry]:
    """Return the counselor's answers, including those not yet flushed by `transaction`."""
    return list_counselor_entries(transaction.repository, counselor, EntryKind.ANSWER) + [
        entry
        for entry in transaction.pending
        if entry.kind == EntryKind.ANSWER and entry.counselor == normalize_name(counselor)
    ]


def _require_own_survey(caller: Caller, counselor: str) -> None:
    if caller.role == Role.COUNSELOR and not is_same_name(caller.name, counselor):
        raise Forbidden("A counselor's key reaches only their own questionnaire.", "id")


def _get_survey_interval(context: DecisionContext, program_name: str) -> int | None:
    """Return the number of decisions between questionnaires, or None if there is no survey."""
    survey = context.registry.get_cached_state(program_name).program.survey
    return survey.every if survey else None


def _list_counselor_spellings(
    context: DecisionContext, repository: EntryRepository, counselor: str
) -> Sequence[str]:
    names = context.registry.get_name_directory(repository.program)
    if not names.get_spellings("counselor", counselor):
        names.refresh(repository)
    return names.get_spellings("counselor", counselor)


def _find_last_answer_time(entries: Sequence[Entry]) -> int | None:
    """Return the time of the latest answer that is not a skip, in microseconds."""
    bodies: list[AnswerBody] = [entry.read_body() for entry in entries]
    return (
        max((body["answered_at"] or 0 for body in bodies if not body["skipped"]), default=0) or None
    )


def _build_status(
    counselor: str, interval: int | None, decision_count: int, entries: Sequence[Entry]
) -> SurveyStatus:
    last_answer_time = _find_last_answer_time(entries)
    return SurveyStatus(
        counselor=counselor.strip(),
        due=interval is not None and decision_count >= interval,
        every=interval,
        decisions=decision_count,
        last_answered_at=from_micros(last_answer_time) if last_answer_time else None,
    )
