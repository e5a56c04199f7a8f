"""Compute the comparison that the promotion guard uses, at registration and at promotion."""

from dataclasses import replace

from finalsay.audits.reader import DatasetReader
from finalsay.errors import Conflict
from finalsay.registry.registry import Registry
from finalsay.retraining.comparison import ModelComparer
from finalsay.retraining.comparison_summary import NO_COMPARISON
from finalsay.retraining.decided_cases import DecidedCases
from finalsay.retraining.evaluation_set import EvaluationSet, build_evaluation_set, compare_bases
from finalsay.retraining.sampling import draw_case_sample, filter_representative
from finalsay.schemas.cards import Card
from finalsay.schemas.comparison import Comparison
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.scoring.baseline import compute_baseline
from finalsay.scoring.card import Candidate
from finalsay.scoring.loading import create_scorer
from finalsay.scoring.scorer import Scorer


def create_comparer(
    registry: Registry,
    datasets: DatasetReader,
    cases: DecidedCases,
    model: Scorer,
    learned_from_ledger: bool,
) -> ModelComparer:
    """Create a comparer of `model` with the program's active model, if it has one."""
    state = cases.state
    active = registry.get_scorer(state.program.name, state.active) if state.active else None
    return ModelComparer(cases, datasets, model, active, learned_from_ledger)


def evaluate_candidate(
    registry: Registry,
    datasets: DatasetReader,
    program_name: str,
    candidate: Candidate,
    *,
    from_export: bool | None,
    active_stand_in: Scorer | None = None,
) -> Candidate:
    """Return `candidate` with a comparison and a baseline on its card, and without its rows.

    Args:
        from_export: Whether it was trained on an export of this ledger. If None, that is assumed
            whenever an export has been made.
        active_stand_in: Replaces the active model on the candidate's rows, if it was fitted to
            them.
    """
    if registry.load_state(program_name).active is None and candidate.card.baseline:
        return replace(candidate, cases=None, first_fit=None)
    cases = DecidedCases(registry.ledger, datasets.refresh_projection(program_name))
    card, model = candidate.card, create_scorer(candidate.artifact, candidate.layout)
    if from_export is None:
        with registry.ledger.open_repository(program_name) as entries:
            from_export = bool(entries.list_by_kinds([EntryKind.EXPORT]))
    learned_from_ledger = from_export and cases.state.active is not None
    if learned_from_ledger or card.baseline is None:
        set_ledger_baseline(card, model, cases)
    comparer = create_comparer(registry, datasets, cases, model, learned_from_ledger)
    if learned_from_ledger:
        card.comparison = comparer.compare_on_ledger(EvaluationSet("none", cases.rows.clear(), 0))
        card.comparison.summary = (
            f"{NO_COMPARISON} yet: the model may have trained on any case so far. It is judged on "
            "the cases that come after it."
        )
    elif cases.state.active:
        stand_ins = replace(
            comparer,
            candidate=candidate.first_fit.model if candidate.first_fit else model,
            active=active_stand_in or comparer.active,
        )
        own_rows_comparison = (
            comparer.compare_on_own_rows(candidate.cases, stand_ins) if candidate.cases else None
        )
        card.comparison = _select_comparison(comparer, own_rows_comparison, None)
    return replace(candidate, cases=None, first_fit=None)


def set_ledger_baseline(card: Card, model: Scorer, cases: DecidedCases) -> None:
    """Set the card's baseline from a sample of all decided cases, if there are enough.

    The labelled cases alone would misstate grant rates and drift.
    """
    features = draw_case_sample(
        cases, filter_representative(cases, cases.rows, model.features)
    ).features
    ledger_baseline = compute_baseline(
        model.layout, features, model.predict(features), cases.state.program
    )
    card.baseline = ledger_baseline or card.baseline


def compare_with_active(
    registry: Registry, datasets: DatasetReader, program_name: str, version: str
) -> Comparison:
    """Compare model `version` with the active model, using the best evidence available.

    Raises:
        Conflict: If `version` is the active model.
    """
    cases = DecidedCases(registry.ledger, datasets.refresh_projection(program_name))
    if version == cases.state.active:
        raise Conflict(f"Model {version} is the active one. Name another to compare with it.")
    card, model = cases.state.parse_card(version), registry.get_scorer(program_name, version)
    comparer = create_comparer(registry, datasets, cases, model, card.learned_from_ledger)
    return _select_comparison(comparer, card.comparison, version)


def _select_comparison(
    comparer: ModelComparer, earlier: Comparison | None, version: str | None
) -> Comparison:
    """Return the `earlier` comparison or a new one on the ledger, whichever is better founded.

    `version` is None for a model that is not registered yet.
    """
    evaluation_set, active = (
        _build_later_evaluation_set(comparer, version),
        comparer.cases.state.active,
    )
    if earlier and earlier.against != active:
        # Promoting another model in between must not clear a candidate's record.
        was_worse = earlier.ranks_worse or earlier.worse_calibrated
        still_applies = (
            was_worse
            and evaluation_set.basis in ("none", "overrides")
            and not earlier.learned_from_ledger
        )
        return earlier if still_applies else comparer.compare_on_ledger(evaluation_set)
    if earlier is None:
        return comparer.compare_on_ledger(evaluation_set)
    basis_advantage = compare_bases(earlier.basis, evaluation_set.basis)
    if basis_advantage < 0 or (
        basis_advantage == 0 and earlier.labelled <= evaluation_set.labelled.height
    ):
        if evaluation_set.basis != "none" or earlier.learned_from_ledger:
            return comparer.compare_on_ledger(evaluation_set)
    elif basis_advantage == 0 and earlier.basis == "own_rows":
        # The model may have been trained on its own rows, so a significant ledger result takes
        # precedence.
        fresh = comparer.compare_on_ledger(evaluation_set)
        if fresh.worse_calibrated or (fresh.difference and fresh.difference.significant):
            return fresh
    return comparer.refresh_grant_rates(earlier)


def _build_later_evaluation_set(comparer: ModelComparer, version: str | None) -> EvaluationSet:
    """Build an evaluation set from cases that neither model can have been trained on.

    For a candidate that never learned from the ledger, that includes cases before its registration.
    """
    cases, active = comparer.cases, comparer.cases.state.active
    if comparer.active is None:
        return EvaluationSet("none", cases.select_cases_after(version), 0)
    is_independent = (
        not comparer.learned_from_ledger and version not in cases.state.previously_active
    )
    later_cases = cases.select_cases_after(None if is_independent else version, active)
    return build_evaluation_set(
        filter_representative(cases, later_cases, comparer.candidate.features)
    )
