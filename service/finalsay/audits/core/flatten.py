"""Flatten any audit's report into table rows, for terminals, pages and CSV files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import BaseModel

from finalsay.audits.core.labels import decapitalize_label, replace_underscores
from finalsay.schemas.audits.common import Report
from finalsay.schemas.estimates import Estimate

CSV_COLUMNS = (
    "group",
    "figure",
    "value",
    "low",
    "high",
    "bound_low",
    "bound_high",
    "n",
    "p",
    "note",
    "name",
)
_ENVELOPE_FIELDS = set(Report.model_fields)
type _Leaf = tuple[str, Any, str]


@dataclass(frozen=True)
class FigureRow:
    """One figure of a report."""

    group: str | None
    """None for the overall figures and the report's top-level fields."""
    figure: str
    """The figure's path, such as "final.accuracy" or "curve[0.1-0.2].positive_rate"."""
    content: Estimate | str | float | None
    name: str
    """The path in plain words, from the titles of the schema's fields."""

    def to_cells(self) -> list[Any]:
        """Return the unrounded values, in the order of `CSV_COLUMNS`."""
        content = self.content
        if not isinstance(content, Estimate):
            return [self.group, self.figure, content, *[None] * (len(CSV_COLUMNS) - 4), self.name]
        numbers = [
            content.value,
            content.low,
            content.high,
            *(content.bounds or (None, None)),
            content.n,
            content.p_value,
        ]
        return [self.group, self.figure, *numbers, content.reason or content.note, self.name]


def flatten_report(report: Report[Any]) -> list[FigureRow]:
    """Return rows for the audit's own top-level fields and `overall`, then for each group."""
    extras = {name: value for name, value in report if name not in _ENVELOPE_FIELDS}
    extras |= {"trend": report.trend} if report.trend else {}
    rows = [
        FigureRow(None, *leaf)
        for leaf in _flatten_mapping("", "", extras, _get_field_titles(type(report)))
    ]
    for group, figures in [(None, report.overall), *report.groups.items()]:
        rows += [FigureRow(group, *leaf) for leaf in _flatten_value("", "", figures)]
    return rows


def get_figure_title(figures: BaseModel, path: str) -> str:
    """Return the title of the figure at a path such as "final.accuracy"."""
    first, _, rest = path.partition(".")
    title, child = _get_field_titles(type(figures))[first], getattr(figures, first)
    return _join_titles(title, get_figure_title(child, rest)) if rest and child else title


@cache
def _get_field_titles(model: type[BaseModel]) -> dict[str, str]:
    return {
        field.serialization_alias or name: field.title or replace_underscores(name).capitalize()
        for name, field in model.model_fields.items()
    }


def _join_titles(parent: str, child: str) -> str:
    return f"{parent}: {decapitalize_label(child)}" if parent and child else parent or child


def _flatten_value(path: str, name: str, value: Any) -> Iterator[_Leaf]:
    """Yield `(path, value, title)` for each estimate or scalar in `value`."""
    if isinstance(value, Estimate):
        yield path, value, name
    elif isinstance(value, BaseModel):
        yield from _flatten_mapping(
            path, name, _get_serialized_fields(value), _get_field_titles(type(value))
        )
    elif isinstance(value, dict):
        yield from _flatten_mapping(path, name, value, {})
    elif not isinstance(value, list | tuple):
        yield path, value, name
    elif value and isinstance(value[0], BaseModel):
        yield from _flatten_list(path, name, value)
    elif value:
        yield path, ", ".join(map(str, value)), name


def _flatten_mapping(
    path: str, name: str, values: dict[Any, Any], titles: dict[str, str]
) -> Iterator[_Leaf]:
    for key, value in values.items():
        title = titles.get(key) or replace_underscores(str(key))
        yield from _flatten_value(
            f"{path}.{key}" if path else str(key), _join_titles(name, title), value
        )


def _get_serialized_fields(model: BaseModel) -> dict[str, Any]:
    """Return the fields that appear in the model's JSON, by their JSON names."""
    return {
        field.serialization_alias or name: getattr(model, name)
        for name, field in type(model).model_fields.items()
        if not (field.exclude_if and field.exclude_if(getattr(model, name)))
    }


def _flatten_list(path: str, name: str, items: Sequence[BaseModel]) -> Iterator[_Leaf]:
    """Flatten a list of models, using their key fields as the index in each path."""
    records = [_get_serialized_fields(item) for item in items]
    keys, titles = _find_key_fields(records), _get_field_titles(type(items[0]))
    for number, record in enumerate(records, 1):
        label = record.get("label")
        item = ", ".join(str(record.pop(key, "")) for key in keys) or str(number)
        yield from _flatten_mapping(
            f"{path}[{item}]", f"{name} ({label or replace_underscores(item)})", record, titles
        )


def _find_key_fields(records: list[dict[str, Any]]) -> list[str]:
    """Return the leading text fields, plus as many numeric fields as make the records unique.

    The last field is never a key.
    """
    keys: list[str] = []
    for name, value in list(records[0].items())[:-1]:
        key_values = {tuple(record.get(key) for key in keys) for record in records}
        is_unique = bool(keys) and len(key_values) == len(records)
        if not isinstance(value, str if is_unique else str | int | float):
            break
        keys.append(name)
    return keys
