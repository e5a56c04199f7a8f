"""Select the rows that a query asks for, and count the excluded rows by reason."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from finalsay.audits.core.automation import is_automatic, is_rule_denial
from finalsay.audits.core.categories import sort_categories
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.splits import is_demographic_split, validate_split
from finalsay.auth.staff_privacy import build_privacy_error
from finalsay.errors import InvalidInput, format_suggestion
from finalsay.program import Program
from finalsay.schemas.audits.common import AuditQuery
from finalsay.schemas.estimates import MIN_GROUP_SIZE
from finalsay.stats.arrays import BoolArray
from finalsay.text import format_list

FILTER_NOUNS = {
    "office": "office",
    "counselor": "counselor",
    "arm": "arm",
    "model": "model version",
}

type Exclusions = Mapping[str, Callable[[Rows], BoolArray]]
"""Predicates that exclude rows, by their key in `excluded`. A row counts under the first match."""

UNDECIDED: Exclusions = {"undecided": lambda rows: rows["final_level"] < 0}
NO_MODEL: Exclusions = {"no_model": lambda rows: rows["model_level"] < 0}
ADVICE_HIDDEN: Exclusions = {"advice_hidden": lambda rows: ~rows["advice"]}
ERASED: Exclusions = {"erased": lambda rows: rows["erased"]}
INCOMPLETE: Exclusions = {**UNDECIDED, **NO_MODEL}


@dataclass(frozen=True)
class Selection:
    """The rows that an audit uses, with the number excluded for each reason."""

    rows: Rows
    excluded: dict[str, int]
    query: AuditQuery

    @property
    def suppression_split(self) -> str | None:
        """The split whose suppression rule applies. A `counselor` filter counts as a split."""
        return "counselor" if self.query.counselor else self.query.by


def select_rows(
    dataset: AuditDataset,
    query: AuditQuery,
    exclusions: Exclusions = INCOMPLETE,
    complete_logs: bool = False,
    include_automatic: bool = False,
    include_rule_denials: bool = False,
) -> Selection:
    """Return the rows that match `query` and none of `exclusions`.

    With `complete_logs`, truncated imports are excluded unless there are no other decisions.
    Automatic decisions are excluded without `include_automatic`, which is for figures about the
    model. Denials by a rule also need `include_rule_denials`, for what people received.

    Raises:
        InvalidInput: If `query` names an unknown split or filter value.
    """
    return select_row_sets(
        dataset, query, [exclusions], complete_logs, include_automatic, include_rule_denials
    )[0]


def select_row_sets(
    dataset: AuditDataset,
    query: AuditQuery,
    exclusion_sets: Sequence[Exclusions],
    complete_logs: bool,
    include_automatic: bool = False,
    include_rule_denials: bool = False,
) -> list[Selection]:
    """Return one selection for each of `exclusion_sets`. They share their converted columns."""
    if not include_automatic and is_automatic(Rows(dataset)).any():
        exclusion_sets = [{"automatic": is_automatic, **others} for others in exclusion_sets]
    if not include_rule_denials and is_rule_denial(Rows(dataset)).any():
        exclusion_sets = [{"rule": is_rule_denial, **others} for others in exclusion_sets]
    return [
        _withhold_small_counselor(selection)
        for selection in _build_selections(dataset, query, exclusion_sets, complete_logs)
    ]


def select_unsuppressed_rows(
    dataset: AuditDataset, query: AuditQuery, exclusions: Exclusions | None = None
) -> Selection:
    """Select rows for counting or listing. Nothing is suppressed, so no figure may use them."""
    return _build_selections(dataset, query, [exclusions or {}], complete_logs=False)[0]


def _withhold_small_counselor(selection: Selection) -> Selection:
    """Exclude every row if the query filters on a counselor with under `MIN_GROUP_SIZE` rows."""
    rows = selection.rows
    if selection.query.counselor is None or not 0 < len(rows) < MIN_GROUP_SIZE:
        return selection
    empty = rows.filter(np.zeros(len(rows), dtype=bool)).recluster("counselor")
    return Selection(empty, selection.excluded | {"withheld": len(rows)}, selection.query)


def _build_selections(
    dataset: AuditDataset,
    query: AuditQuery,
    exclusion_sets: Sequence[Exclusions],
    complete_logs: bool,
) -> list[Selection]:
    validate_split(dataset.program, query.by)
    all_rows = Rows(dataset)
    validate_filters(all_rows, query)
    mask = _compute_filter_mask(dataset, query)
    excluded = {}
    if complete_logs and (truncated := mask & all_rows["truncated"]).any():
        decided = mask & ~UNDECIDED["undecided"](all_rows)
        if (decided & ~truncated).any():
            excluded["truncated"], mask = int(np.count_nonzero(truncated)), mask & ~truncated

    def apply_exclusions(exclusions: Exclusions) -> Selection:
        included_mask, counts = mask, dict(excluded)
        for name, predicate in {**_build_query_exclusions(dataset, query), **exclusions}.items():
            excluded_mask = included_mask & predicate(all_rows)
            counts[name] = int(np.count_nonzero(excluded_mask))
            included_mask = included_mask & ~excluded_mask
        return Selection(all_rows.filter(included_mask).recluster("counselor"), counts, query)

    return [apply_exclusions(exclusions) for exclusions in exclusion_sets]


def validate_filters(rows: Rows, query: AuditQuery) -> None:
    """Reject an unknown filter value, so that a typo does not look like an empty result.

    Raises:
        InvalidInput: If the program has never had that office, counselor, arm or model.
    """
    privacy = rows.program.privacy.counselors
    if query.counselor is not None and privacy != "named":
        pseudonyms = rows.get_categories("counselor")[:-1] if privacy == "pseudonyms" else []
        if query.counselor not in pseudonyms:
            raise build_privacy_error(privacy, "counselor")
    for name, noun in FILTER_NOUNS.items():
        value = getattr(query, name)
        if value is None or value in rows.get_categories(name)[:-1]:
            continue
        valid_values = list(
            dict.fromkeys(
                [*rows.get_categories(name)[:-1], *_iter_declared_values(rows.dataset, name)]
            )
        )
        if value not in valid_values:
            hint = format_suggestion(value, valid_values)
            if valid_values and not hint and name != "counselor":
                hint = f" It has {format_list(sort_categories(valid_values), 20)}."
            raise InvalidInput(f"This program has no {noun} '{value}' on record.{hint}", name)


def _iter_declared_values(dataset: AuditDataset, name: str) -> Iterator[str]:
    """Yield the values of filter `name` that any program version declares, even without rows."""
    state = dataset.models().state if dataset.models else None
    for program in state.versions.values() if state else [dataset.program]:
        yield from {"office": program.offices, "arm": program.arms}.get(name, ())
        if program.experiment and program.experiment.unit == name:
            yield from (member for arm in program.arms.values() for member in arm.members)
    if state:
        yield from (member for unit, member in state.arms if unit == name)
        yield from state.models if name == "model" else ()


def build_time_range_filter(time: pl.Expr, program: Program, query: AuditQuery) -> pl.Expr:
    """Return whether `time` is within the query's `since` and `until`, or null if it is null."""
    in_range = pl.lit(True)
    if query.since:
        in_range &= time >= program.convert_to_utc(query.since)
    if query.until:
        in_range &= time < program.convert_to_utc(query.until)
    return in_range


def _compute_filter_mask(dataset: AuditDataset, query: AuditQuery) -> BoolArray:
    """Return the mask of rows that pass the query's equality and time filters."""
    conditions = [
        pl.col(name) == value
        for name in FILTER_NOUNS
        if (value := getattr(query, name)) is not None
    ]
    # Undated rows pass here, so that they are counted as excluded.
    if query.since or query.until:
        in_range = build_time_range_filter(pl.col("decided_at"), dataset.program, query)
        conditions.append(in_range.fill_null(True))
    if not conditions:
        return np.ones(dataset.rows.height, dtype=bool)
    return (
        dataset.rows.select(pl.all_horizontal(conditions).fill_null(False)).to_series().to_numpy()
    )


def _build_query_exclusions(dataset: AuditDataset, query: AuditQuery) -> Exclusions:
    """Return the exclusions that the query's time range, `min_seconds` and `by` imply."""
    exclusions: dict[str, Callable[[Rows], BoolArray]] = {}
    if query.since or query.until:
        exclusions["undated"] = lambda rows: rows.get_series("decided_at").is_null().to_numpy()
    if (min_seconds := query.min_seconds) is not None:
        exclusions["too_fast"] = lambda rows: rows["seconds"] < min_seconds
    if is_demographic_split(dataset.program, query.by):
        exclusions |= ERASED
    return exclusions
