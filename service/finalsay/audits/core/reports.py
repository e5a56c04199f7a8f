"""Assemble an audit's report: the shared fields, the groups and small-group suppression."""

from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime
from typing import Any, TypedDict

import numpy as np
from pydantic import BaseModel

from finalsay.audits.core.automation import describe_automatic_accounts
from finalsay.audits.core.dataset import resolve_due_by
from finalsay.audits.core.outcomes import find_truncation_reason
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import Selection
from finalsay.audits.core.splits import find_suppressed_groups, split_rows
from finalsay.schemas.audits.common import AuditFigures, Report, ReportPart
from finalsay.schemas.estimates import MIN_GROUP_SIZE, Estimate

SMALL_GROUP_REASON = f"suppressed: fewer than {MIN_GROUP_SIZE} rows"
COMPLEMENTARY_SUPPRESSION_REASON = (
    "suppressed: a smaller group's figures would follow from these by subtraction"
)


class Envelope(TypedDict):
    """The fields of a `Report` that follow from its selection of rows."""

    audit: str
    as_of: int
    due_by: datetime | None
    n: int
    excluded: dict[str, int]
    notes: list[str]
    by: str | None


def build_envelope(audit: str, selection: Selection, notes: Iterable[str] = ()) -> Envelope:
    """Return the `Report` fields that do not depend on the audit's figures or finding."""
    rows = selection.rows
    notes = [*notes, *describe_automatic_accounts(rows.dataset)]
    if derived_count := np.count_nonzero(rows["level_derived"]):
        notes.append(
            f"On {derived_count:,} imported rows a level was taken from a probability and "
            "the thresholds."
        )
    return Envelope(
        audit=audit,
        as_of=rows.dataset.as_of,
        due_by=resolve_due_by(rows.dataset),
        n=len(rows),
        excluded=selection.excluded,
        notes=notes,
        by=selection.query.by,
    )


def compute_by_group[F: AuditFigures](
    selection: Selection, compute: Callable[[Rows], F]
) -> dict[str, F]:
    """Apply `compute` to each group of the query's `by`, and suppress small groups."""
    groups = split_selection(selection)
    # Pop each group, so that its cached columns are freed before the next is computed.
    return suppress_small_groups(
        selection, {name: compute(groups.pop(name)) for name in list(groups)}
    )


def split_selection(selection: Selection) -> dict[str, Rows]:
    """Split the selected rows by the query's `by`, and recluster each group by counselor."""
    groups = split_rows(selection.rows, selection.query.by)
    return {name: rows.recluster("counselor") for name, rows in groups.items()}


def suppress_small_groups[F: AuditFigures](
    selection: Selection, groups: Mapping[str, F]
) -> dict[str, F]:
    """Return `groups` with the figures of small groups blanked. See `find_suppressed_groups`."""
    sizes = {name: figures.n for name, figures in groups.items()}
    suppressed = find_suppressed_groups(selection.rows.program, selection.suppression_split, sizes)
    return {
        name: suppress_figures(figures) if name in suppressed else figures
        for name, figures in groups.items()
    }


def blank_when_truncated[F: AuditFigures](
    compute: Callable[[Rows], F], keep: Collection[str]
) -> Callable[[Rows], F]:
    """Wrap `compute` so that, for a truncated log, every field not in `keep` is null."""

    def compute_or_blank(rows: Rows) -> F:
        figures, reason = compute(rows), find_truncation_reason(rows)
        return blank_figures(figures, reason, keep) if reason else figures

    return compute_or_blank


def blank_figures[F: AuditFigures](figures: F, reason: str, keep: Collection[str] = ()) -> F:
    """Return a copy in which every field is null for `reason`, except the counts and `keep`."""
    kept_fields = {"n", "suppressed", *keep}
    blanks = {
        name: _blank_value(value, reason) for name, value in figures if name not in kept_fields
    }
    return figures.model_copy(update=blanks)


def suppress_figures[F: AuditFigures](figures: F) -> F:
    """Return a blank copy of `figures` that is marked as suppressed."""
    reason = SMALL_GROUP_REASON if figures.n < MIN_GROUP_SIZE else COMPLEMENTARY_SUPPRESSION_REASON
    return blank_figures(figures, reason).model_copy(update={"suppressed": True})


def suppress_withheld_counselor(report: Report[Any]) -> Report[Any]:
    """Suppress `overall` if the query filters on a counselor with too few decisions.

    This matches how that counselor's group is reported in a split.
    """
    if not report.excluded.get("withheld"):
        return report
    overall = suppress_figures(report.overall.model_copy(update={"n": report.n}))
    return report.model_copy(update={"overall": overall})


def _blank_value(value: Any, reason: str) -> Any:
    """Return an empty value of the same shape. Scalar fields of figures must allow None."""
    if isinstance(value, Estimate):
        return type(value).unknown(reason)
    if isinstance(value, BaseModel):
        # The presence of an optional part would itself disclose something about the group.
        optional = {
            name
            for name, field_info in type(value).model_fields.items()
            if field_info.default is None
        }
        blank = {
            name: None
            if name in optional and isinstance(field, ReportPart)
            else _blank_value(field, reason)
            for name, field in value
        }
        return value.model_copy(update=blank)
    return type(value)() if isinstance(value, list | dict) else None
