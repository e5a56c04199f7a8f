"""The base model and field types of the sections of a program file."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints, model_validator

from finalsay.errors import format_suggestion
from finalsay.i18n.localized_text import Localized


def normalize_code(value: Any) -> Any:
    """Convert numbers and booleans to code strings: 2 and 2.0 become "2", True becomes "true".

    Other values are returned unchanged.
    """
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value) if isinstance(value, int | float) else value


Name = Annotated[str, StringConstraints(min_length=1, max_length=200, pattern=r"^[^\x00]*$")]
Label = Localized[Name]
Code = Annotated[Name, BeforeValidator(normalize_code)]


def require_distinct(key: str, names: Iterable[str]) -> None:
    """Raise `ValueError`, naming `key`, if `names` has a duplicate."""
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{key} has '{name}' more than once.")


class Section(BaseModel):
    """An immutable TOML table that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, serialize_by_alias=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            valid_keys = [field.alias or name for name, field in cls.model_fields.items()]
            for key in data:
                if key not in valid_keys:
                    hint = (
                        format_suggestion(key, valid_keys)
                        or f" The keys here are {', '.join(valid_keys)}."
                    )
                    raise ValueError(f"unknown key '{key}'.{hint}")
        return data
