"""The keys of a report's groups."""

from typing import Annotated, Any, Self

from pydantic import ValidatorFunctionWrapHandler, WrapValidator

GROUP_NAME_SEPARATOR = ", "


class GroupKey(str):
    """The name of a group, such as "north, 2026-01", which retains each attribute's value.

    The name is for JSON and for lookups. It cannot be parsed, because a value may contain the
    separator.
    """

    values: tuple[str, ...]

    def __new__(cls, values: tuple[str, ...], name: str | None = None) -> Self:
        key = super().__new__(cls, GROUP_NAME_SEPARATOR.join(values) if name is None else name)
        key.values = values
        return key

    def __reduce__(self) -> tuple[type[Self], tuple[tuple[str, ...], str]]:
        return type(self), (self.values, str(self))


def get_group_values(group: str) -> tuple[str, ...]:
    """Return the group's value for each attribute. A plain string is one attribute's value."""
    return group.values if isinstance(group, GroupKey) else (group,)


def _preserve_group_key(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    return value if isinstance(value, GroupKey) else validate(value)


GroupName = Annotated[str, WrapValidator(_preserve_group_key)]
"""A report field that names a group. A field of type `str` would drop a `GroupKey`'s values."""
