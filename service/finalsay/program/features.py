"""Feature declarations, and the validation of one case's values against them."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from finalsay.errors import InvalidInput, format_suggestion
from finalsay.program.section import Code, Label, Section, normalize_code, require_distinct

FeatureValue = bool | int | float | str | None

# Models compute in float32, where anything larger is infinite.
MAX_FEATURE_MAGNITUDE = 3.4e38
MAX_CATEGORY_LENGTH = 200
_MAX_EXACT_INTEGER = 2**53
_NUMBER_TYPES = (float, int)


class Feature(Section):
    """One entry of the [features] section."""

    type: Literal["number", "boolean", "category"]
    label: Label | None = None
    min: float | None = None
    max: float | None = None
    special: list[float] = Field([], max_length=20)
    """Non-quantitative codes, such as -7 for "never late". They may be outside `min` and `max`."""
    monotone: Literal["up", "down"] | None = None
    """Whether a trained model's risk may only rise, or only fall, as the value rises."""
    values: dict[Code, Label] | None = None
    """The label of each category code. If None, any text is accepted."""
    required: bool = True
    input: bool = True
    """If false, the feature is recorded but excluded from newly trained models."""
    reason: Label | None = None
    """The label under which a notice lists this factor, once for all features that share it."""
    disclose: bool = True
    """If false, a notice never prints the feature's value."""

    @field_validator("values", mode="before")
    @classmethod
    def _expand_value_list(cls, values: Any) -> Any:
        """Expand a list of codes to a mapping in which each code is its own label."""
        if not isinstance(values, list):
            return values
        codes = [str(normalize_code(value)) for value in values]
        require_distinct("values", codes)
        return dict(zip(codes, codes, strict=True))

    @model_validator(mode="after")
    def _validate_keys_for_type(self) -> Self:
        if self.type != "category" and self.values is not None:
            raise ValueError(f"only a category has values, but type is '{self.type}'.")
        if self.values == {}:
            raise ValueError("values is empty.")
        if self.type != "number" and (self.min is not None or self.max is not None):
            raise ValueError(f"only a number has min and max, but type is '{self.type}'.")
        if self.type != "number" and (self.special or self.monotone):
            raise ValueError(f"only a number has special and monotone, but type is '{self.type}'.")
        require_distinct("special", map(normalize_code, self.special))
        for code in self.special:
            if abs(code) > MAX_FEATURE_MAGNITUDE:
                raise ValueError(f"the special code {code:g} is too large.")
        if self.lower_bound > self.upper_bound:
            raise ValueError(f"min ({self.lower_bound:g}) is above max ({self.upper_bound:g}).")
        return self

    @cached_property
    def lower_bound(self) -> float:
        return -MAX_FEATURE_MAGNITUDE if self.min is None else self.min

    @cached_property
    def upper_bound(self) -> float:
        return MAX_FEATURE_MAGNITUDE if self.max is None else self.max


class FeatureValidator:
    """Validates one case's features. It runs on every request, so the rules are precomputed."""

    def __init__(self, features: Mapping[str, Feature]) -> None:
        self._features = features
        self._null_values: dict[str, FeatureValue] = dict.fromkeys(features)
        self._numbers = [
            (name, feature.lower_bound, feature.upper_bound)
            for name, feature in features.items()
            if feature.type == "number"
        ]
        self._booleans = [name for name, feature in features.items() if feature.type == "boolean"]
        self._categories = [
            (name, feature.values)
            for name, feature in features.items()
            if feature.type == "category"
        ]

    def __call__(self, raw_values: Mapping[str, Any]) -> dict[str, FeatureValue]:
        """Return the normalized values in program order, with None for absent optional features.

        Raises:
            InvalidInput: If a feature is unknown, missing or invalid. The message omits its value.
        """
        normalized: dict[str, Any] = {**self._null_values, **raw_values}
        if not len(raw_values) == len(normalized) == len(self._null_values):
            self._check_names(raw_values)
        for name, minimum, maximum in self._numbers:
            value = normalized[name]
            if value is None:
                continue
            if type(value) not in _NUMBER_TYPES or not minimum <= value <= maximum:
                special = self._features[name].special
                if type(value) not in _NUMBER_TYPES or value not in special:
                    valid_range = f"from {minimum:g} to {maximum:g}{format_special_codes(special)}"
                    raise _build_feature_error(name, f"must be a finite number {valid_range}.")
            if type(value) is int and abs(value) > _MAX_EXACT_INTEGER:
                normalized[name] = float(value)
        for name in self._booleans:
            value = normalized[name]
            if value is not False and value is not True and value is not None:
                if value not in (0, 1):
                    raise _build_feature_error(name, "must be true or false.")
                normalized[name] = value == 1
        for name, values in self._categories:
            value = normalized[name]
            if value is not None and not (values and type(value) is str and value in values):
                normalized[name] = parse_category_code(f"features.{name}", value, values)
        return normalized

    def _check_names(self, raw_values: Mapping[str, Any]) -> None:
        """Raise `InvalidInput` for the first unknown feature or missing required feature."""
        for name in raw_values:
            if name not in self._features:
                hint = format_suggestion(name, self._features)
                raise _build_feature_error(name[:200], f"is not a feature of this program.{hint}")
        for name, feature in self._features.items():
            if feature.required and name not in raw_values:
                raise _build_feature_error(name, "is absent. Send null for a missing value.")


def format_special_codes(special: Sequence[float]) -> str:
    """Return the clause that lists `special` codes in an out-of-range message, or ""."""
    codes = ", ".join(map(normalize_code, special))
    return f", or a special code ({codes})" if special else ""


def parse_category_code(field: str, value: Any, values: Mapping[str, str] | None = None) -> str:
    """Return `value` as a category code, which must be a key of `values` if that is given.

    Raises:
        InvalidInput: If the code is invalid. The error names `field`.
    """
    is_finite = not isinstance(value, int | float) or abs(value) <= MAX_FEATURE_MAGNITUDE
    code = normalize_code(value) if is_finite else None
    if not isinstance(code, str) or "\0" in code or not 0 < len(code) <= MAX_CATEGORY_LENGTH:
        message = f"must be text of 1 to {MAX_CATEGORY_LENGTH} characters, without NUL."
        raise InvalidInput(f"{field} {message}", field)
    if values is not None and code not in values:
        valid_codes = ", ".join(list(values)[:20]) + (", …" if len(values) > 20 else "")
        raise InvalidInput(
            f"{field} must be one of: {valid_codes}.{format_suggestion(code, values)}", field
        )
    return code


def _build_feature_error(name: str, message: str) -> InvalidInput:
    return InvalidInput(f"features.{name} {message}", f"features.{name}")
