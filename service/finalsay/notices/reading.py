"""Read a case's notice. The read is appended to the case's history."""

from pathlib import Path

from finalsay.auth.roles import Caller, Role
from finalsay.cases.case_records import read_case
from finalsay.cases.context import DecisionContext
from finalsay.cases.events.bookkeeping import READ
from finalsay.cases.masking import StaffMask
from finalsay.cases.ownership import may_see_case_state
from finalsay.cases.repository import (
    append_events,
    build_unknown_case_error,
    list_id_spellings,
    load_case_by_id,
)
from finalsay.cases.state import CaseState
from finalsay.errors import Forbidden, InvalidInput
from finalsay.i18n import N_
from finalsay.i18n.catalogs import is_available, load_translator
from finalsay.i18n.translation import SOURCE_LANGUAGE, Translator, use_translator
from finalsay.ledger.store import Write
from finalsay.ledger.transaction import Transaction
from finalsay.notices.facts import collect_facts
from finalsay.notices.wording import compose_notice
from finalsay.program import Program
from finalsay.program.formatting import use_labels
from finalsay.schemas.cases import Case
from finalsay.schemas.entry_kinds import ActorBody
from finalsay.schemas.fields import is_same_name
from finalsay.schemas.notices import Notice


def load_notice_translator(
    program: Program, language: str | None, catalog_directory: Path | None
) -> Translator:
    """Return the translator of `language`, or of the program's default if that is None.

    Raises:
        InvalidInput: If the program does not offer `language`, or it has no catalog.
    """
    offered = [tag for tag in program.offered_languages if is_available(tag, catalog_directory)]
    offered = offered or [SOURCE_LANGUAGE]
    if language and language not in offered:
        raise InvalidInput(f"language must be one of: {', '.join(offered)}.", "language")
    return load_translator(language or offered[0], catalog_directory)


def read_notice(
    context: DecisionContext,
    caller: Caller,
    program_name: str,
    case_id: str,
    translator: Translator,
) -> Write[Notice]:
    """Return the write that records the read and replies with the case's notice."""

    def execute(transaction: Transaction) -> Notice:
        ref, case = load_case_by_id(context.registry, transaction, case_id, caller)
        if not may_see_case_state(caller, case):
            raise build_unknown_case_error(program_name, case_id)
        source = case.decision.source if case.decision else None
        is_counselor = caller.role == Role.COUNSELOR
        if is_counselor and source and not is_same_name(caller.name, source.counselor):
            raise Forbidden(
                N_("This case was decided for another counselor. Ask a supervisor for its notice.")
            )
        append_events(transaction, case, [READ.create(ActorBody(by=caller.name), case_ref=ref)])
        return _build_notice(context, transaction, caller, case, translator)

    return Write(program_name, execute, list_id_spellings(case_id))


def read_case_with_notice(
    context: DecisionContext,
    caller: Caller,
    program_name: str,
    case_id: str,
    translator: Translator,
) -> Write[tuple[Case, Notice]]:
    """Return the write that records one read and replies with the full record and the notice."""
    record_write = read_case(context, caller, program_name, case_id)

    def execute(transaction: Transaction) -> tuple[Case, Notice]:
        record = record_write.run(transaction)
        assert isinstance(record, Case)
        _, case = load_case_by_id(context.registry, transaction, case_id, caller)
        return record, _build_notice(context, transaction, caller, case, translator)

    return Write(program_name, execute, list_id_spellings(case_id))


def _build_notice(
    context: DecisionContext,
    transaction: Transaction,
    caller: Caller,
    case: CaseState,
    translator: Translator,
) -> Notice:
    state = context.registry.load_state_for_update(transaction)
    with use_translator(translator), use_labels(state.program):
        facts = collect_facts(case, state, include_reasons=_may_see_factors(caller, case))
        if facts.decision:
            mask = StaffMask(context, caller, transaction.repository)
            facts.decision = mask.mask_view(facts.decision)
        return compose_notice(facts)


def _may_see_factors(caller: Caller, case: CaseState) -> bool:
    """Return False if the caller is a counselor of the case whose arm hides the factors."""
    return all(
        assessment.arm.explains
        for assessment in case.assessments.values()
        if is_same_name(caller.name, assessment.entry.counselor)
    )
