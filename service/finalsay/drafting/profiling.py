"""Infer each column's type, and whether it is suitable as a feature."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import polars as pl

from finalsay.program.features import MAX_FEATURE_MAGNITUDE
from finalsay.tabular import categories
from finalsay.tabular.cell_errors import CellErrors
from finalsay.tabular.numbers import looks_numeric, parse_numbers
from finalsay.tabular.table import TableColumn
from finalsay.tabular.timestamps import looks_like_date

type ColumnKind = Literal["number", "boolean", "category", "date"]

MAX_LISTED_VALUES = 50
MIN_ROWS_FOR_INFERENCE = 30
_MAX_BAND_COUNT = 12
_ID_WORDS = {"id", "uuid", "guid", "key", "index", "idx", "row", "unnamed", "ref", "reference"}
_PERSONAL_WORDS = {"name", "surname", "email", "phone", "ssn", "address", "iban"}
_COMPOUND_ID_PATTERN = (
    r"(user|worker|judge|officer|participant|subject|client|case|item|office)(id|name)\b"
)
_AUTHOR_VERBS = {"entered", "created", "recorded", "logged", "submitted", "updated", "modified"}
_AUTHOR_VERBS |= {"decided", "reviewed", "handled", "processed", "assessed", "coded", "input"}
_AUTHOR_NOUNS = {"author", "operator", "clerk", "enterer", "interviewer", "coder"}
_CORRECTNESS_WORDS = {"correct", "right", "accurate", "correctness", "accuracy"}
_COMPARISON_WORDS = {"incorrect", "wrong", "error", "mistake", "agree", "agrees", "agreed"}
_TIME_WORDS = {"time", "timestamp", "date", "created", "updated", "at", "ts"}
_PLAIN_NUMBER_PATTERN = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?$"
_UNIX_TIME_PATTERN = r"^1\d{9}(\d{3})?(\.\d+)?$"


@dataclass(frozen=True)
class ColumnProfile:
    """A column's inferred kind, its parsed values and the cells that failed to parse."""

    name: str
    kind: ColumnKind
    values: pl.Series = field(repr=False)
    distinct_count: int
    errors: CellErrors

    @cached_property
    def name_words(self) -> set[str]:
        return set(split_name(self.name))

    @property
    def codes(self) -> pl.Series:
        """The values as category codes, as a program file lists them."""
        plain = self.values.cast(pl.UInt8) if self.kind == "boolean" else self.values
        return categories.cast_to_codes(plain)

    @cached_property
    def is_integral(self) -> bool:
        return self.kind == "number" and bool((self.values == self.values.round()).all())

    @property
    def records_author(self) -> bool:
        """Whether the name says that the column holds who entered the row, as in `createdBy`."""
        words = self.name_words - {"id", "name", "code", "user", "last"}
        if self.kind != "category" and not self.is_integral:
            return False
        return bool((words and words <= _AUTHOR_NOUNS) or ("by" in words and words & _AUTHOR_VERBS))

    @property
    def is_correctness_flag(self) -> bool:
        """Whether the column is true where a judgement was right."""
        return self.kind == "boolean" and bool(self.name_words & _CORRECTNESS_WORDS)

    @property
    def grades_judgement(self) -> bool:
        """Whether the column compares a judgement with the outcome or with another judgement."""
        return self.distinct_count <= 2 and bool(
            self.name_words & (_CORRECTNESS_WORDS | _COMPARISON_WORDS)
        )

    def list_distinct_codes(self) -> list[str]:
        distinct = replace(self, values=self.values.drop_nulls().unique().sort())
        return distinct.codes.to_list()


def split_name(name: str) -> list[str]:
    """Split a column name into lowercase words, including camelCase and compounds like "userid"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name).lower()
    return re.findall(r"[^\W\d_]+", re.sub(_COMPOUND_ID_PATTERN, r"\1 \2", spaced))


def profile_column(column: TableColumn) -> ColumnProfile:
    """Infer the kind of `column` and parse it.

    A few invalid cells do not change the kind. They are recorded in the profile's `errors`, and not
    in the table's.
    """
    kind = _infer_kind(column.strip_partial_labels())
    parsers: dict[ColumnKind, Callable[[TableColumn], pl.Series]] = {
        "number": lambda cells: parse_numbers(cells, -MAX_FEATURE_MAGNITUDE, MAX_FEATURE_MAGNITUDE),
        "boolean": categories.parse_booleans,
        "category": categories.parse_free_categories,
        "date": TableColumn.to_text,
    }
    errors = CellErrors(column.table.source)
    values = parsers[kind](replace(column, errors=errors))
    return ColumnProfile(column.name, kind, values, values.drop_nulls().n_unique(), errors)


def _infer_kind(column: TableColumn) -> ColumnKind:
    """Infer the column's kind from its distinct values, since a table may be very wide."""
    if column.cells.dtype == pl.Boolean:
        return "boolean"
    text = column.to_text().drop_nulls()
    has_time_name = bool(_TIME_WORDS.intersection(split_name(column.name)))
    distinct = text.unique()
    if len(distinct) > _MAX_BAND_COUNT:
        if not has_time_name and distinct.str.contains(_PLAIN_NUMBER_PATTERN).all():
            return "number"
        if looks_like_date(distinct).all():
            return "date"
    overflow = categories.is_overflow(distinct)
    keys = categories.normalize_text(distinct.filter(~overflow))
    keys = keys.filter(~keys.is_in(categories.NULL_TOKENS))
    if keys.is_in(list(categories.BOOLEAN_TOKENS)).all() or set(keys.head(9)) in (
        {"y", "n"},
        {"t", "f"},
    ):
        return "boolean"
    null_literals = distinct.filter(
        overflow | distinct.str.to_lowercase().is_in(categories.NULL_TOKENS)
    )
    text = text.filter(~text.is_in(null_literals.implode())) if len(null_literals) else text
    text = text.gather_every(len(text) // 10_000 + 1)
    distinct, counts = text.alias("text").value_counts()
    if counts.filter(looks_like_date(distinct)).sum() > 0.9 * len(text):
        return "date"
    if has_time_name and distinct.str.contains(_UNIX_TIME_PATTERN).all():
        return "date"
    if distinct.str.contains(r"^0[0-9]+$").any():
        return "category"
    non_numeric_counts = counts.filter(~looks_numeric(distinct))
    # A few values that include text, such as "3 or more", are bands and not a mistyped number.
    is_banded = len(keys) <= _MAX_BAND_COUNT and len(non_numeric_counts) > 0
    # A single placeholder, such as "unknown", may fill much of a numeric column.
    is_mostly_numeric = (
        len(text) - non_numeric_counts.sum() >= 0.9 * len(text) or len(non_numeric_counts) == 1
    )
    return "number" if is_mostly_numeric and not is_banded else "category"


def looks_like_id(column: ColumnProfile) -> bool:
    """Return whether the name or values of `column` suggest an identifier or free text."""
    values = column.values.drop_nulls()
    if column.kind != "category" and not column.is_integral:
        return False
    name_words = split_name(column.name)
    is_unique = column.distinct_count == len(values)
    is_pandas_index = name_words in (["index"], ["index", "level"])
    if name_words and (
        name_words[-1] in _ID_WORDS - {"index"} or is_pandas_index or name_words[0] == "id"
    ):
        return is_unique or column.distinct_count > MAX_LISTED_VALUES
    if column.kind == "category":
        is_personal = (
            bool(column.name_words & _PERSONAL_WORDS) and column.distinct_count > len(values) / 2
        )
        return is_personal or column.distinct_count > max(
            len(values) / 2, MIN_ROWS_FOR_INFERENCE / 2
        )
    if not is_unique or len(values) < MIN_ROWS_FOR_INFERENCE:
        return False
    is_consecutive = (values.sort().diff() == 1).sum() > 0.9 * len(values)
    has_id_name = column.name_words & (_PERSONAL_WORDS | {"no", "nr", "number"})
    lengths = categories.cast_to_codes(values).str.len_chars()
    is_serial = (values >= 10**8).all() and (lengths.n_unique() == 1 or (values > 2**53).all())
    return bool(is_consecutive or has_id_name or is_serial or values.is_sorted())


def find_exclusion_reason(
    column: ColumnProfile, leaks_outcome: Callable[[ColumnProfile], bool], outcome_name: str
) -> str | None:
    """Return why `column` is unsuitable as a feature, or None if it is suitable."""
    outcome_prefix = split_name(outcome_name)[:1]
    if column.distinct_count == 0:
        return "is empty"
    if column.kind == "date":
        return "holds dates; turn it into an age or a duration to use it"
    if column.records_author:
        return "records who entered the row"
    if looks_like_id(column):
        return "looks like an id or free text"
    if leaks_outcome(column):
        return "seems to leak the outcome"
    if (
        outcome_prefix in (["y"], ["outcome"], ["target"])
        and split_name(column.name)[:1] == outcome_prefix
    ):
        return "is named like another outcome, which would leak"
    if column.distinct_count == 1 and not column.values.has_nulls():
        return "has only one value"
    return None
