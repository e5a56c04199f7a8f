"""Identify the decisions that reflect the counselor's own discretion."""

from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import Exclusions
from finalsay.stats.arrays import BoolArray


def is_supervisor_decision(rows: Rows) -> BoolArray:
    """Flag the rows whose recorded level, confidence and time are a supervisor's."""
    mask: BoolArray = rows["exception"] | rows["by_supervisor"]
    return mask


NOT_COUNSELOR_RESPONSE: Exclusions = {
    "exception": is_supervisor_decision,
    "advice_changed": lambda rows: rows["advice_changed"],
}
"""Excludes decisions that are not the counselor's response to the row's advice."""


def is_discretionary(rows: Rows) -> BoolArray:
    """Flag the rows where the counselor saw the advice and could choose either side."""
    unconstrained: BoolArray = rows["advice"] & ~(rows["forced"] | rows["advice_changed"])
    return unconstrained & ~is_supervisor_decision(rows)
