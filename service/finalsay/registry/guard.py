"""The promotion guard: the checks that a model must pass before it first becomes active."""

from finalsay.errors import PromotionRefused
from finalsay.registry.state import ProgramState
from finalsay.schemas.cards import Card
from finalsay.schemas.comparison import MAX_GRANT_RATE_SHIFT, Comparison, GrantRates

UNCHECKED_OBJECTION = (
    "Its scores were never checked against its owner's own. Add it again with check rows: cases "
    "with your own `probability`, as --check (over HTTP, the part `check`)."
)
_WITHIN_CHANCE = ", though by no more than chance could explain"
FORCE_HINT = (
    'To use it all the same, give --force --reason "TEXT" (over HTTP, `force` and `reason`). '
    "The reason goes on the record."
)


def list_objections(state: ProgramState, card: Card, comparison: Comparison | None) -> list[str]:
    """Return the reasons not to promote a model, as sentences for the operator."""
    rates = resolve_grant_rates(state, card, comparison)
    check_results = [
        UNCHECKED_OBJECTION
        if card.source == "uploaded" and card.largest_difference is None
        else None,
        _check_ranking_direction(card, comparison),
        _check_constant_decisions(state, card, rates),
        *(_check_comparison(state, comparison) if comparison else []),
        _check_grant_rate_shift(state, rates),
    ]
    return [objection for objection in check_results if objection]


def require_force_reason(
    version: str, objection_texts: list[str], force: bool, reason: str | None
) -> str:
    """Return the stripped `reason` for overriding the guard's objections.

    Raises:
        PromotionRefused: Unless `force` is true and `reason` is not blank.
    """
    if force and reason and reason.strip():
        return reason.strip()
    missing_reason_hint = "Force now needs a reason. " if force else ""
    raise PromotionRefused(
        f"Model {version} was not promoted. {' '.join(objection_texts)} "
        f"{missing_reason_hint}{FORCE_HINT}"
    )


def resolve_grant_rates(
    state: ProgramState, card: Card, comparison: Comparison | None
) -> GrantRates | None:
    """Return the grant rates of the candidate and of the active model, if both are known.

    They come from `comparison` if it used the current active model and threshold. Otherwise each
    comes from that model's own baseline, and `cases` is 0.
    """
    if state.active is None:
        return None
    compared_with = comparison and (comparison.against, comparison.line)
    if (
        comparison
        and comparison.grant_rates
        and compared_with == (state.active, state.program.grant_threshold)
    ):
        return comparison.grant_rates
    candidate_rate, active_rate = (
        compute_baseline_grant_rate(state, card),
        compute_baseline_grant_rate(state, state.parse_card(state.active)),
    )
    return (
        None
        if candidate_rate is None or active_rate is None
        else GrantRates(cases=0, candidate=candidate_rate, active=active_rate)
    )


def compute_baseline_grant_rate(state: ProgramState, card: Card) -> float | None:
    """Return the model's grant rate on its baseline, at the program's current threshold."""
    return card.compute_grant_rate(state.program.grant_threshold, state.program.grants_low)


def _check_ranking_direction(card: Card, comparison: Comparison | None) -> str | None:
    """Return an objection if the model's AUC is significantly below 0.5."""
    if card.overall and card.overall.is_reversed:
        auc = card.overall.auc
    elif comparison and comparison.candidate and comparison.candidate.auc.is_below(0.5):
        auc = comparison.candidate.auc.value
    else:
        return None
    return (
        f"It ranks cases the wrong way round (AUC {auc:.2f}, where guessing gives 0.50). Check "
        "that it predicts the adverse outcome, and not the good one."
    )


def _check_constant_decisions(
    state: ProgramState, card: Card, rates: GrantRates | None
) -> str | None:
    """Return an objection if the model grants every case or no case."""
    rate = compute_baseline_grant_rate(state, card)
    if rates and rates.cases > (card.baseline.rows if card.baseline else 0):
        rate = rates.candidate
    if rate not in (0, 1):
        return None
    return (
        f"At the threshold {state.program.grant_threshold:g} it grants "
        f"{'everybody' if rate else 'nobody'}. Check the program's thresholds."
    )


def _check_comparison(state: ProgramState, comparison: Comparison) -> list[str]:
    """Return objections about bias, ranking and calibration relative to the compared model.

    A worse result against a previously active model applies until there is a new comparison.
    """
    if comparison.learned_from_ledger and comparison.against != state.active:
        return ["It has not been compared with the model that is active now."]
    messages = []
    if comparison.learned_from_ledger and not comparison.unbiased:
        messages.append(
            "It may have learned from this program's own decisions, so it needs an unbiased "
            f"comparison. {comparison.summary}"
        )
    candidate, active, active_name = (
        comparison.candidate,
        comparison.active,
        f"model {comparison.against}",
    )
    if candidate and active and comparison.ranks_worse:
        significance_note = (
            "" if comparison.difference and comparison.difference.is_below(0) else _WITHIN_CHANCE
        )
        messages.append(
            f"It ranks cases worse than {active_name} does (AUC {candidate.auc.value:.3f} against "
            f"{active.auc.value:.3f}){significance_note}."
        )
    errors = [
        metrics.calibration_error.value
        for metrics in (candidate, active)
        if metrics and metrics.calibration_error
    ]
    if comparison.worse_calibrated:
        candidate_error, active_error = (f"{100 * (error or 0):.1f}" for error in errors)
        messages.append(
            f"It is clearly worse calibrated than {active_name}: its risks are on average "
            f"{candidate_error} points from what happened, against {active_error}."
        )
    return messages


def _check_grant_rate_shift(state: ProgramState, rates: GrantRates | None) -> str | None:
    """Return an objection if the grant rate moves by more than `MAX_GRANT_RATE_SHIFT`."""
    if rates is None or not rates.exceeds_max_shift:
        return None
    basis = f"on the same {rates.cases:,} cases" if rates.cases else "each on its own data"
    return (
        f"It moves the grant rate by more than {100 * MAX_GRANT_RATE_SHIFT:.0f} points: it grants "
        f"{rates.candidate:.1%} and model {state.active} grants {rates.active:.1%}, {basis}."
    )
