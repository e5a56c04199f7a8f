"""Build the fields of a filter form from an audit's query model."""

from itertools import combinations
from typing import Any

import numpy as np

from finalsay.audits.core.categories import sort_categories
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.labels import format_group_label, format_split_label
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import FILTER_NOUNS
from finalsay.audits.core.splits import encode_groups, hides_counselors, list_splits
from finalsay.audits.presentation.audit_run import disambiguate_labels
from finalsay.reporting.view_models import FilterField
from finalsay.schemas.audits.common import AuditQuery
from finalsay.text import capitalize_first, humanize_code

MAX_OPTION_COUNT = 300
_MAX_PAIRED_GROUPS = 5
_LABELS = {
    "by": "Split by",
    "since": "Since",
    "until": "Until, not including",
    "model": "Model version",
    "as_of": "Ledger position",
    "due_by": "Outcomes due by",
    "min_seconds": "Shortest time, in seconds",
    "q": "Number of causes",
    "k": "High overlap",
    "l": "Low overlap",
    "lambda": "Fixed penalty",
    "condition": "Allow for the model's level",
    "target": "What the causes explain",
    "sparsity": "Count the details used",
    "reference": "Compare with the group",
    "baseline": "Compare with the arm",
    "treated": "Arm that sees the factors",
    "control": "Arm that does not",
}
_ARM_PARAMETERS = ("baseline", "treated", "control")


def build_filter_fields(
    query: type[AuditQuery], dataset: AuditDataset, by: str | None
) -> list[FilterField]:
    """Return a form field for each parameter of `query` that staff privacy allows."""
    return [
        FilterField(
            name,
            _LABELS.get(name) or schema["title"],
            schema.get("description", ""),
            _list_options(name, schema, dataset, by),
            selects_rows=name in AuditQuery.model_fields and name != "by",
            prominent=schema.get("x-prominent", False),
        )
        for name, schema in query.model_json_schema()["properties"].items()
        if name != "counselor" or not hides_counselors(dataset.program)
    ]


def _list_options(
    name: str, schema: dict[str, Any], dataset: AuditDataset, by: str | None
) -> dict[str, str] | None:
    """Return the labels of parameter `name`'s choices by value, or None for a text input."""
    value_schema, program = schema.get("anyOf", [schema])[0], dataset.program
    if name == "by":
        pairs = map(",".join, combinations(program.groups[:_MAX_PAIRED_GROUPS], 2))
        return {
            split: capitalize_first(format_split_label(program, split))
            for split in (*list_splits(program), *pairs)
        }
    if value_schema.get("type") == "boolean":
        return {"true": "Yes", "false": "No"}
    if "enum" in value_schema:
        return {value: humanize_code(value) for value in value_schema["enum"]}
    if name == "intervention":
        return {entry.name: entry.name for entry in program.interventions}
    if name == "reference":
        column = by or next(iter(program.groups), "office")
        codes, names = encode_groups(Rows(dataset), column)
        values = [names[code] for code in np.flatnonzero(np.bincount(codes))]
    elif (column := "arm" if name in _ARM_PARAMETERS else name) in FILTER_NOUNS:
        values = list(sort_categories(dataset.rows[column].drop_nulls().unique().to_list()))
    else:
        return None
    if len(values) > MAX_OPTION_COUNT:
        return None
    return disambiguate_labels(
        {value: format_group_label(program, column, value) for value in values}
    )
