"""Keep a split from clearing what an audit finds in the same rows taken together."""

from collections.abc import Callable
from typing import Any

from finalsay.audits.core.formatting import join_sentences
from finalsay.audits.core.labels import format_split_label, parse_split_attributes
from finalsay.program import Program
from finalsay.schemas.audits.common import Report, Status

SEVERITY: dict[Status, int] = {"not_applicable": 0, "sound": 0, "unknown": 1, "attention": 2}


def list_coarser_splits(
    program: Program, by: str | None, needs_split: bool, default_by: str | None
) -> list[str | None]:
    """Return the splits whose verdicts `by` must not clear. None stands for no split.

    An audit that needs a split has no unsplit answer, so it uses each group within a pair. For
    any other, the unsplit answer is the one for its `default_by`.
    """
    if by is None or by == default_by:
        return []
    if not needs_split:
        return [default_by]
    return [
        name
        for name in parse_split_attributes(program, by)
        if name in program.groups and name != by
    ]


def keep_coarser_verdict(
    report: Report[Any],
    program: Program,
    by: str | None,
    compute_report: Callable[[str | None], Report[Any]],
) -> Report[Any]:
    """Return `report`, with the verdict of the coarser split `by` if that is more severe."""
    if report.status == "attention":
        return report
    coarser = compute_report(by)
    if SEVERITY[coarser.status] <= SEVERITY[report.status]:
        return report
    scope = f"By {format_split_label(program, by)} alone" if by else "Taking all together"
    summary = join_sentences(
        f"{scope}: {coarser.summary}",
        f"By {format_split_label(program, report.by or '')}: {report.summary}",
    )
    verdict = coarser.model_dump(include={"status", "importance", "next_step", "remedy"})
    return report.model_copy(update=verdict | {"summary": summary})
