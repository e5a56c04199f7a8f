"""Obtain a case's advice from the hosted model, or validate the advice that the caller supplied."""

from dataclasses import dataclass

lazy import numpy as np

from finalsay.cases import policy
from finalsay.cases.events.definition import CaseDetails
from finalsay.cases.input_warnings import store_input_warnings
from finalsay.errors import InvalidInput, NoActiveModel, format_suggestion
from finalsay.program import FeatureValue, Program
from finalsay.registry.registry import Registry
from finalsay.registry.state import ProgramState
from finalsay.schemas.assessments import SuppliedAdvice, SuppliedFactor
from finalsay.scoring.scorer import Score

_SIGN_BY_EFFECT = {"raises": 1.0, "lowers": -1.0, None: 0.0}


@dataclass(slots=True)
class ScoredCase:
    """The features and advice that an assessment stores. It has no advice during a suspension."""

    features: dict[str, FeatureValue]
    details: CaseDetails
    model: str | None = None
    probability: float | None = None
    level: str | None = None


def add_advice(
    registry: Registry, state: ProgramState, case: ScoredCase, supplied: SuppliedAdvice | None
) -> None:
    """Set the advice of `case` in place, unless the model is suspended.

    Raises:
        InvalidInput: If `supplied` is invalid, or does not match the program's `model.source`.
        NoActiveModel: If the program scores its own cases and has no active model.
    """
    program = state.program
    is_hosted = program.model.source == "hosted"
    if is_hosted and supplied:
        raise InvalidInput(
            'This program scores its own cases. To send advice, set `[model] source = "caller"`.',
            "advice",
        )
    if state.suspended:
        return
    if is_hosted:
        _add_hosted_advice(registry, state, case)
    elif supplied:
        _add_supplied_advice(program, case, supplied)
    else:
        raise InvalidInput("advice is required: this program has no model of its own.", "advice")


def _add_hosted_advice(registry: Registry, state: ProgramState, case: ScoredCase) -> None:
    program = state.program
    if state.active is None:
        raise NoActiveModel(
            f"{program.name} has no active model. Run `finalsay train` or `finalsay models add`."
        )
    scorer = registry.get_active_scorer(program.name, state.active)
    score = scorer.score(case.features, program.get_feature_label)
    case.model, case.probability = state.active, score.probability
    case.level = program.classify_probability(score.probability)
    _store_factors(program, case.details, score, case.level, has_contributions=True)
    if score.contribution_unit != "log_odds":
        case.details["contribution_unit"] = score.contribution_unit
    store_input_warnings(case.details, score.warnings)


def _add_supplied_advice(program: Program, case: ScoredCase, advice: SuppliedAdvice) -> None:
    case.model, case.probability = advice.model.strip(), advice.probability
    case.level = _resolve_supplied_level(program, advice)
    if advice.factors is None:
        return
    weights = _compute_factor_weights(program, advice.factors)
    # This score exists only to rank the factors, so its probability is a placeholder.
    score = Score(0.0, [], list(weights), np.array(list(weights.values())))
    has_contributions = all(factor.contribution is not None for factor in advice.factors)
    _store_factors(program, case.details, score, case.level, has_contributions=has_contributions)


def _store_factors(
    program: Program, details: CaseDetails, score: Score, level: str, *, has_contributions: bool
) -> None:
    """Store the factors for `level`. The arm is not known yet, so keep any balanced set too."""

    def select_factors(raising_count: int, lowering_count: int) -> CaseDetails:
        factors = score.select_top_factors(raising_count, lowering_count)
        names, weights = [name for name, _ in factors], [weight for _, weight in factors]
        if has_contributions:
            return {"factors": names, "contributions": weights}
        return {
            "factors": names,
            "effects": ["raises" if weight > 0 else "lowers" for weight in weights],
        }

    by_level = select_factors(*policy.get_factor_counts(program, level))
    details.update(by_level)
    if program.uses_balanced_factors:
        balanced = select_factors(*policy.BALANCED_FACTOR_COUNTS)
        details["factor_sets"] = {"by_level": by_level, "balanced": balanced}


def _resolve_supplied_level(program: Program, advice: SuppliedAdvice) -> str:
    """Return the supplied level, or the level that the probability implies. They must agree."""
    implied_level = None
    if advice.probability is not None and program.thresholds:
        implied_level = program.classify_probability(advice.probability)
    if advice.level is None:
        if implied_level:
            return implied_level
        if advice.probability is None:
            raise _build_field_error("advice", "needs a probability or a level.")
        raise _build_field_error("advice.level", "is required: this program has no thresholds.")
    policy.require_level(program, advice.level, "advice.level")
    if implied_level not in (None, advice.level):
        raise _build_field_error(
            "advice.level",
            f"is {advice.level}, but this program's thresholds put advice.probability at "
            f"{implied_level}. The probability must be that of the adverse outcome.",
        )
    return advice.level


def _compute_factor_weights(program: Program, factors: list[SuppliedFactor]) -> dict[str, float]:
    """Validate `factors`, and return each feature's contribution.

    Reason codes have no contribution, so they get decreasing weights that preserve their order.
    """
    weights: dict[str, float] = {}
    for index, factor in enumerate(factors):
        field, sign = f"advice.factors.{index}", _SIGN_BY_EFFECT[factor.effect]
        if factor.feature not in program.features:
            hint = format_suggestion(factor.feature, program.features)
            raise _build_field_error(f"{field}.feature", f"is not a feature of this program.{hint}")
        if factor.feature in weights:
            raise _build_field_error(f"{field}.feature", f"lists {factor.feature!r} twice.")
        if factor.contribution is None and factor.effect is None:
            raise _build_field_error(field, "needs a contribution or an effect.")
        if (factor.contribution is None) != (factors[0].contribution is None):
            raise _build_field_error(
                f"{field}.contribution", "must be given for every factor, or for none."
            )
        weight = factor.contribution
        if weight is not None and weight * sign < 0:
            raise _build_field_error(
                f"{field}.effect",
                f"is {factor.effect!r}, which contradicts the contribution. Positive raises risk.",
            )
        weights[factor.feature] = sign * (len(factors) - index) if weight is None else weight
    return weights


def _build_field_error(field: str, message: str) -> InvalidInput:
    return InvalidInput(f"{field} {message}", field)
