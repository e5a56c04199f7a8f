"""Assess one case or a batch. Validation and scoring run before the ledger's lock is taken."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from finalsay.auth.roles import Caller, Role
from finalsay.cases import automation, policy
from finalsay.cases.advice import ScoredCase, add_advice
from finalsay.cases.assessment_reads import replay_assessment
from finalsay.cases.context import DecisionContext
from finalsay.cases.events.definition import CaseDetails
from finalsay.cases.idempotency import NO_KEY, IdempotencyKey
from finalsay.cases.initial_judgements import create_initial_event
from finalsay.cases.new_assessments import (
    NewAssessment,
    append_assessment,
    assign_assessment_arm,
    resolve_name_spellings,
)
from finalsay.cases.ownership import (
    require_available,
    require_office_for_arm,
    resolve_counselor_and_office,
)
from finalsay.cases.queries import load_histories_without_rescored
from finalsay.cases.repository import (
    append_events,
    fold_cases,
    list_id_spellings,
    load_case,
    parse_assessment_id,
    require_not_erased,
    resolve_case_id,
)
from finalsay.cases.state import AssessmentState, CaseState
from finalsay.cases.views import build_assessment_view
from finalsay.errors import Forbidden, InvalidInput, NoActiveModel, format_suggestion
from finalsay.ledger.entry import Entry
from finalsay.ledger.store import Write
from finalsay.ledger.transaction import Transaction
from finalsay.program import FeatureValue, Program
from finalsay.program.features import parse_category_code
from finalsay.program.rules import NO_MATCH
from finalsay.registry.registry import Registry
from finalsay.registry.state import ProgramState
from finalsay.schemas.assessments import Assessment, AssessmentRequest, Batch, BatchRequest
from finalsay.schemas.fields import MAX_NAME_LENGTH, normalize_name


def assess_case(
    context: DecisionContext,
    caller: Caller,
    program_name: str,
    request: AssessmentRequest,
    idempotency: IdempotencyKey = NO_KEY,
    *,
    is_correction: bool = False,
) -> Write[Assessment]:
    """Validate and score a case, and return the write that records the assessment.

    Args:
        is_correction: If true, a blind-first arm does not withhold the advice from a counselor who
            has already seen advice on the case.
    """
    registry = context.registry
    state = registry.get_cached_state(program_name)
    replay = partial(replay_assessment, registry, caller)
    try:
        scored = _validate_and_score(registry, caller, state, request)
    except (InvalidInput, NoActiveModel, Forbidden) as error:
        return idempotency.replay_or_raise(program_name, replay, error)

    def execute(transaction: Transaction) -> Assessment:
        exact_state, new = _load_compatible_state(registry, transaction, state), scored
        if _is_stale(state, exact_state):
            new = _validate_and_score(registry, caller, exact_state, request)
        new.case_id, ref = resolve_case_id(transaction, new.case_id)
        case = load_case(registry, transaction, ref) if ref else CaseState(exact_state)
        require_available(caller, case, new.office)
        policy.require_revision(case, request.if_revision)
        new.skips_initial = (
            is_correction and normalize_name(new.counselor or "") in case.advised_counselors
        )
        assessment = _append_scored_case(
            context, transaction, caller, case, new, idempotency, include_advice=True
        )
        return build_assessment_view(case, assessment, caller)

    return idempotency.build_write(
        program_name, execute, replay, case_ids=list_id_spellings(request.case_id)
    )


def assess_batch(
    context: DecisionContext,
    caller: Caller,
    program_name: str,
    request: BatchRequest,
    idempotency: IdempotencyKey = NO_KEY,
) -> Write[Batch]:
    """Validate and score many cases, and return the write that records them atomically.

    The reply has no advice. Each case's advice counts as shown when it is first fetched.
    """
    registry = context.registry
    state = registry.get_cached_state(program_name)
    replay = partial(_replay_batch, registry, caller)
    try:
        scored_items = _validate_and_score_batch(registry, caller, state, request.items)
    except (InvalidInput, NoActiveModel) as error:
        return idempotency.replay_or_raise(program_name, replay, error)

    def execute(transaction: Transaction) -> Batch:
        exact_state, items = _load_compatible_state(registry, transaction, state), scored_items
        if _is_stale(state, exact_state):
            items = _validate_and_score_batch(registry, caller, exact_state, request.items)
        cases = _load_batch_cases(registry, transaction, items)
        for new, item in zip(items, request.items, strict=True):
            policy.require_revision(cases[new.case_id], item.if_revision)
        _mark_rescored(items)
        results = []
        for new in items:
            case = cases[new.case_id]
            assessment = _append_scored_case(
                context, transaction, caller, case, new, NO_KEY, include_advice=False
            )
            results.append((case, assessment))
        assessment_ids = [assessment.id for _, assessment in results]
        idempotency.append_receipt(transaction, caller.name, {"ids": assessment_ids})
        return _build_batch_view(results, caller)

    case_ids = [spelling for new in scored_items for spelling in list_id_spellings(new.case_id)]
    return idempotency.build_write(program_name, execute, replay, case_ids=case_ids)


def _load_compatible_state(
    registry: Registry, transaction: Transaction, state: ProgramState
) -> ProgramState:
    """Return the exact state in `transaction`, for a case that was scored under the cached `state`.

    Raises:
        JustChanged: If the current version could not read a case that was sent for `state`.
    """
    registry.require_compatible_version(transaction, state)
    return registry.load_exact_state(transaction)


def _is_stale(state: ProgramState, exact_state: ProgramState) -> bool:
    """Return whether the program or its suspension has changed since the cached `state`."""
    return (exact_state.version, exact_state.suspended) != (state.version, state.suspended)


def _validate_and_score(
    registry: Registry, caller: Caller, state: ProgramState, request: AssessmentRequest
) -> NewAssessment:
    program = state.program
    counselor, office = resolve_counselor_and_office(
        caller, program, request.counselor, request.office
    )
    needs_advice = program.model.source == "caller" and not state.suspended
    if caller.role == Role.COUNSELOR and (request.advice or needs_advice):
        raise Forbidden(
            "A counselor's key cannot send advice. In a program that takes its advice from the "
            "caller, a frontend assesses the cases.",
            "advice",
        )
    if office and program.offices:
        registry.get_name_directory(program.name).require_office(program, office)
    if counselor:
        require_office_for_arm(program, office)
    if request.initial:
        if counselor is None:
            raise InvalidInput("counselor is required with an initial judgement.", "counselor")
        policy.require_level(program, request.initial.level, "initial.level")
    features = program.check_features(request.features)
    groups = _validate_groups(program, request.groups or {}, features)
    scored = ScoredCase(features, CaseDetails(groups=groups))
    add_advice(registry, state, scored, request.advice)
    return NewAssessment(
        case_id=request.case_id,
        counselor=counselor,
        office=office,
        version=state.version,
        scored=scored,
        explain=request.explain is not False,
        initial=request.initial,
    )


def _validate_and_score_batch(
    registry: Registry,
    caller: Caller,
    state: ProgramState,
    requests: Sequence[AssessmentRequest | InvalidInput],
) -> list[NewAssessment]:
    """Return the scored items, or raise one `InvalidInput` that names every invalid item.

    An item that failed schema validation arrives as its error, to be reported with the rest.
    """
    items, errors = [], {}
    for index, request in enumerate(requests):
        if isinstance(request, InvalidInput):
            errors[index] = request
            continue
        try:
            items.append(_validate_and_score(registry, caller, state, request))
        except InvalidInput as error:
            errors[index] = error
    if errors:
        raise InvalidInput.from_item_errors(errors)
    return items


def _validate_groups(
    program: Program, groups: Mapping[str, Any], features: Mapping[str, FeatureValue]
) -> dict[str, str | None]:
    """Return the category code of every group. One that is also a feature takes that value."""
    for name in groups:
        if name not in program.groups:
            field, hint = (
                f"groups.{name[:MAX_NAME_LENGTH]}",
                format_suggestion(name, program.groups),
            )
            raise InvalidInput(f"{field} is not a group of this program.{hint}", field)
    code_by_group: dict[str, str | None] = {}
    for name in program.groups:
        field = f"groups.{name}"
        values = (features.get(name), groups.get(name))
        codes = {parse_category_code(field, value) for value in values if value is not None}
        if len(codes) > 1:
            raise InvalidInput(f"{field} differs from the feature of the same name.", field)
        code_by_group[name] = codes.pop() if codes else None
    return code_by_group


def _append_scored_case(
    context: DecisionContext,
    transaction: Transaction,
    caller: Caller,
    case: CaseState,
    new: NewAssessment,
    idempotency: IdempotencyKey,
    *,
    include_advice: bool,
) -> AssessmentState:
    """Append the assessment, any initial judgement that was sent with it, and its routing."""
    program = case.program_state.versions[new.version]
    new.counselor, new.office = resolve_name_spellings(
        context, transaction, case.program, new.counselor, new.office
    )
    arm = assign_assessment_arm(context, transaction, case, new)
    rule_match = program.match_rules(new.scored.features) if program.rules else NO_MATCH
    route = automation.select_route(
        program,
        new.scored,
        rule_match,
        prior_state=automation.get_prior_state(case),
        arm_has_advice=arm.name is None or program.arms[arm.name].advice,
        draw_review=partial(automation.draw_review_sample, context, program.name, new.case_id),
    )
    if route in ("automatic", "denied"):
        # Showing the model's grant would protect a case that a rule denies.
        include_advice = False
    else:
        new.referral = route
    has_routing_event = route in automation.ROUTES_WITH_EVENT
    # An assessment that is flagged as rescored is left out of later folds.
    new.rescored = new.rescored and not has_routing_event
    was_revealed = new.initial is not None and policy.is_advice_inferable(case)
    assessment = append_assessment(
        transaction,
        caller,
        case,
        new,
        arm,
        NO_KEY if new.initial or has_routing_event else idempotency,
        include_advice=include_advice and new.initial is None,
    )
    assessment.rule_matches[new.version] = rule_match
    events = []
    if new.initial:
        events.append(
            create_initial_event(
                case,
                assessment,
                caller,
                new.initial,
                include_advice=include_advice,
                is_revealed=was_revealed,
            )
        )
    if has_routing_event:
        events.append(automation.plan_routing(context, case, assessment, caller, route))
    append_events(transaction, case, events, idempotency)
    return assessment


def _load_batch_cases(
    registry: Registry, transaction: Transaction, items: list[NewAssessment]
) -> dict[str, CaseState]:
    """Set each item's `case_id` to its stored spelling, and fold each distinct case once."""
    refs: dict[str, str | None] = {}
    for new in items:
        new.case_id, ref = resolve_case_id(transaction, new.case_id)
        refs[new.case_id] = ref
    histories = load_histories_without_rescored(transaction, [ref for ref in refs.values() if ref])
    existing_cases = fold_cases(registry, transaction, histories)
    return {
        case_id: existing_cases[ref] if ref else CaseState(registry.load_exact_state(transaction))
        for case_id, ref in refs.items()
    }


def _mark_rescored(items: list[NewAssessment]) -> None:
    """Flag each item that is followed by another for the same case and counselor."""
    later_keys: set[tuple[str, str]] = set()
    for new in reversed(items):
        key = (new.case_id, normalize_name(new.counselor or ""))
        new.rescored = key in later_keys
        later_keys.add(key)


def _replay_batch(
    registry: Registry, caller: Caller, transaction: Transaction, receipt: Entry
) -> Batch:
    assessment_ids = receipt.read_body()["reply"]["ids"]
    locations = [parse_assessment_id(assessment_id) for assessment_id in assessment_ids]
    transaction.prefetch(case_refs=[ref for ref, _ in locations])
    histories = {ref: transaction.get_history(ref) for ref, _ in locations}
    cases = fold_cases(registry, transaction, histories, receipt.position)
    results = [(cases[ref], cases[ref].assessments[position]) for ref, position in locations]
    for _, assessment in results:
        require_not_erased(assessment.entry)
    return _build_batch_view(results, caller)


def _build_batch_view(results: list[tuple[CaseState, AssessmentState]], caller: Caller) -> Batch:
    return Batch(
        items=[
            build_assessment_view(case, assessment, caller, include_advice=False)
            for case, assessment in results
        ]
    )
