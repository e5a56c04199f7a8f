"""Identify the decisions that no person made, which stay out of every figure about counselors."""

from functools import partial

import polars as pl

from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.rows import Rows
from finalsay.stats.arrays import BoolArray
from finalsay.text import format_list

MIN_SUBSECOND_DECISION_COUNT = 100
MIN_BULK_DECISION_COUNT = 500
MIN_CASELOAD_RATIO = 8
"""How many times the busiest person's caseload, in total and per day, marks a machine."""
_MIN_TENURE_DAYS = 30


def is_automatic(rows: Rows) -> BoolArray:
    """Flag the decisions that were not made by a person, whether marked or detected."""
    mask: BoolArray = rows["automatic"]
    for account in detect_automatic_accounts(rows.dataset):
        mask = mask | rows.has_value("counselor", account)
    return mask


def is_rule_denial(rows: Rows) -> BoolArray:
    """Flag the denials that a rule made. They count only in figures about who gets the benefit."""
    return rows.has_value("basis", "rule")


def drop_rule_denials(rows: Rows) -> Rows:
    """Return `rows` without the denials that a rule made."""
    is_denial = is_rule_denial(rows)
    return rows.filter(~is_denial).recluster("counselor") if is_denial.any() else rows


def detect_automatic_accounts(dataset: AuditDataset) -> list[str]:
    """Return the unmarked accounts that behave like a machine, judged on the whole dataset.

    Such an account has many decisions and no override or dissent, and either sub-second times or
    a caseload far beyond that of everyone who does override. Sub-second times do not count if
    most accounts have them, because the frontend then does not measure reading time.
    """
    return dataset.memoize("automatic_accounts", partial(_detect_accounts, dataset.rows))


def describe_automatic_accounts(dataset: AuditDataset) -> list[str]:
    """Return a note that names the detected accounts, unless the program hides counselors."""
    if not (accounts := detect_automatic_accounts(dataset)):
        return []
    names = (
        "" if dataset.program.privacy.counselors == "hidden" else f" ({format_list(accounts, 5)})"
    )
    return [
        f"Accounts that never override, and decide faster or more often than a person could{names},"
        " are taken to be automatic. Their decisions are in no figure about counselors."
    ]


def _detect_accounts(rows: pl.DataFrame) -> list[str]:
    seconds, time = pl.col("seconds"), pl.col("decided_at")
    tenure_days = (time.max() - time.min()).dt.total_days().fill_null(0).clip(_MIN_TENURE_DAYS)
    accounts = (
        rows.lazy()
        .filter(~pl.col("automatic"))
        .drop_nulls(["counselor", "model_level", "final_level"])
        .group_by("counselor")
        .agg(
            count=pl.len(),
            daily_count=pl.len() / tenure_days,
            departs=((pl.col("final_level") != pl.col("model_level")) | pl.col("dissent")).any(),
            subsecond=seconds.filter(seconds > 0).median() < 1,
        )
        .collect()
    )
    departs, count, subsecond = pl.col("departs"), pl.col("count"), pl.col("subsecond")
    is_fast = subsecond & (subsecond.fill_null(False).mean() <= 0.5)
    is_bulk = pl.all_horizontal(
        caseload > MIN_CASELOAD_RATIO * caseload.filter(departs).max()
        for caseload in (count, pl.col("daily_count"))
    )
    is_machine = (is_fast & (count >= MIN_SUBSECOND_DECISION_COUNT)) | (
        is_bulk & (count >= MIN_BULK_DECISION_COUNT)
    )
    return sorted(accounts.filter(~departs & is_machine)["counselor"])
