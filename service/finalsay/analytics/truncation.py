"""Detect imported logs that omit every decision which hides the outcome, as a loan book does.

Such a log looks complete, because each of its rows has an outcome. Decisions made in this service
are never truncated, because the service also records denials.
"""

from itertools import groupby
from typing import Any

import polars as pl

from finalsay.analytics.columns import build_version_rules, is_outcome_hidden
from finalsay.registry.state import ProgramState

MIN_TRUNCATED_ROW_COUNT = 20
"""A smaller log can contain no denial by chance."""
_SIGNIFICANCE_LEVEL = 1e-4
# An import with only a few denials does not complete a truncated log.
_MIN_COMPLEMENT_FRACTION = 0.01


def describe_truncation(observed: str) -> str:
    """Return a clause that explains why a figure is withheld."""
    present, missing = ("denials", "grants") if observed == "denied" else ("grants", "denials")
    return f"the imported log holds only {present}, and leaves the {missing} out"


def find_truncated_imports(imported_rows: pl.LazyFrame, state: ProgramState) -> list[int]:
    """Return the ids of the truncated imports, given the rows of the active imports.

    Consecutive imports without a hidden outcome are tested together, because one log may arrive as
    many small files. They are truncated unless a binomial test attributes that to chance, or
    another import has the missing decisions of the same period.
    """
    logs = (
        imported_rows.select("parent", "version", "final_level", "decided_at", lottery_won=False)
        .join(build_version_rules(state), "version")
        .filter(pl.col("observed") != "always")
        .group_by("parent")
        .agg(
            rows=pl.len(),
            hidden=is_outcome_hidden(state.program).sum(),
            first=pl.min("decided_at"),
            last=pl.max("decided_at"),
        )
        .sort("parent")
        .collect()
        .to_dicts()
    )
    mixed = [log for log in logs if 0 < log["hidden"] < log["rows"]]
    complements = [log for log in logs if log["hidden"] == log["rows"]]
    hidden_rate = _sum_field(mixed, "hidden") / _sum_field(mixed, "rows") if mixed else 1
    truncated_ids = []
    for is_one_sided, group in groupby(logs, lambda log: not log["hidden"]):
        consecutive_logs = list(group)
        row_count = _sum_field(consecutive_logs, "rows")
        if (
            not is_one_sided
            or row_count < MIN_TRUNCATED_ROW_COUNT
            or (1 - hidden_rate) ** row_count > _SIGNIFICANCE_LEVEL
        ):
            continue
        for log in consecutive_logs:
            complement_count = _sum_field(
                [
                    complement
                    for complement in complements
                    if _have_overlapping_periods(complement, log)
                ],
                "rows",
            )
            if complement_count < _MIN_COMPLEMENT_FRACTION * log["rows"]:
                truncated_ids.append(log["parent"])
    return truncated_ids


def _sum_field(logs: list[dict[str, Any]], name: str) -> int:
    return sum(log[name] for log in logs)


def _have_overlapping_periods(log: dict[str, Any], other_log: dict[str, Any]) -> bool:
    """Return whether two logs overlap in time. An undated log overlaps every period."""
    undated = log["first"] is None or other_log["first"] is None
    return undated or (log["first"] <= other_log["last"] and other_log["first"] <= log["last"])
