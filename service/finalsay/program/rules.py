"""The [automation] section and the [[rules]] entries, and the matching of rules to a case."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from finalsay.errors import InvalidInput, format_suggestion
from finalsay.i18n.localized_text import Localized
from finalsay.program.features import (
    MAX_FEATURE_MAGNITUDE,
    Feature,
    FeatureValue,
    parse_category_code,
)
from finalsay.program.section import Code, Name, Section

MAX_RULE_COUNT = 500

_ORDER_OPERATORS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}


class Automation(Section):
    """The [automation] section: the advice that is decided without a counselor."""

    levels: list[Code] = Field(min_length=1)
    review_rate: float = Field(0.02, ge=0, le=1)
    """The share of those cases that goes to a counselor anyway."""


class Condition(Section):
    """The comparisons that one feature must pass. Its declared type validates the operands."""

    lt: Any = None
    le: Any = None
    gt: Any = None
    ge: Any = None
    eq: Any = None
    one_of: list[Any] | None = Field(None, alias="in", min_length=1, max_length=10_000)


class Rule(Section):
    """One [[rules]] entry. It matches a case that passes every condition in `when`."""

    name: Name
    when: dict[Name, Condition] = Field(min_length=1, max_length=50)
    action: Literal["deny", "refer", "require_approval"]
    reason: Localized[Annotated[str, Field(max_length=500, pattern=r"^[^\x00]*$")]] | None = None

    @model_validator(mode="after")
    def _require_denial_reason(self) -> Self:
        if self.action == "deny" and not (self.reason or "").strip():
            raise ValueError("a deny rule needs a reason, which the notice gives to the person.")
        return self


class RuleMatch(NamedTuple):
    """The rules that apply to one case, in the order of the program file."""

    matched: tuple[Rule, ...] = ()
    undetermined: tuple[Rule, ...] = ()
    """The rules that a blank leaves open: no other condition of theirs fails."""

    @property
    def denial(self) -> Rule | None:
        """The first matching deny rule."""
        for rule in self.matched:
            if rule.action == "deny":
                return rule
        return None

    @property
    def requires_approval(self) -> bool:
        """Whether an approval rule applies. A blank does not avoid one."""
        return any(rule.action == "require_approval" for rule in self.matched + self.undetermined)


NO_MATCH = RuleMatch()


class _Comparison(NamedTuple):
    feature: str
    compare: Callable[[Any, Any], bool]
    operand: Any
    blank_values: frozenset[float | None]
    """The values that leave the comparison undetermined. A special code has no order."""


class RuleMatcher:
    """Matches rules to validated features. It runs on every request, so it is precompiled."""

    def __init__(self, rules: Sequence[Rule], features: Mapping[str, Feature]) -> None:
        """Raise `ValueError`, naming the rule and the cause, if a rule does not fit `features`."""
        self._compiled_rules = [(rule, _compile_rule(rule, features)) for rule in rules]

    def __call__(self, values: Mapping[str, FeatureValue]) -> RuleMatch:
        matched: list[Rule] = []
        undetermined: list[Rule] = []
        for rule, comparisons in self._compiled_rules:
            results = matched
            for name, compare, operand, blank_values in comparisons:
                value = values.get(name)
                if value in blank_values:
                    results = undetermined
                elif not compare(value, operand):
                    break
            else:
                results.append(rule)
        return RuleMatch(tuple(matched), tuple(undetermined))


def _is_member(value: FeatureValue, operands: frozenset[FeatureValue]) -> bool:
    return value in operands


def _compile_rule(rule: Rule, features: Mapping[str, Feature]) -> list[tuple[Any, ...]]:
    """Return the rule's comparisons as plain tuples, which unpack faster than named ones."""
    comparisons = []
    try:
        for name, condition in rule.when.items():
            if name not in features:
                raise ValueError(f"'{name}' is not a feature.{format_suggestion(name, features)}")
            comparisons += _compile_condition(name, features[name], condition)
    except (ValueError, InvalidInput) as error:
        raise ValueError(f"rule '{rule.name}': {error}") from None
    return [tuple(comparison) for comparison in comparisons]


def _compile_condition(name: str, feature: Feature, condition: Condition) -> list[_Comparison]:
    comparisons = []
    for key, operand in condition.model_dump(exclude_none=True).items():
        if key in _ORDER_OPERATORS:
            if feature.type != "number":
                raise ValueError(f"{name} is a {feature.type}, so it takes eq or in, not {key}.")
            limit = _parse_operand(name, feature, operand)
            blank_values = frozenset([None, *feature.special])
            comparisons.append(_Comparison(name, _ORDER_OPERATORS[key], limit, blank_values))
        else:
            items = operand if key == "in" else [operand]
            members = frozenset(_parse_operand(name, feature, item) for item in items)
            comparisons.append(_Comparison(name, _is_member, members, frozenset([None])))
    if not comparisons:
        raise ValueError(f"{name} has no comparison. Give lt, le, gt, ge, eq or in.")
    return comparisons


def _parse_operand(name: str, feature: Feature, operand: Any) -> FeatureValue:
    """Return `operand` in the form that a validated value of `feature` has."""
    if feature.type == "category":
        return parse_category_code(
            f"{name} is compared with {operand!r}, but", operand, feature.values
        )
    if feature.type == "boolean" and isinstance(operand, bool):
        return operand
    is_number = type(operand) in (int, float) and abs(operand) <= MAX_FEATURE_MAGNITUDE
    if feature.type == "number" and is_number:
        return float(operand)
    raise ValueError(f"{name} is a {feature.type}, but is compared with {operand!r}.")
