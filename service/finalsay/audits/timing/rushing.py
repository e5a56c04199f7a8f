"""Find the counselors who decide very quickly and almost never depart from the advice."""

import numpy as np

from finalsay.audits.core.discretion import is_discretionary, is_supervisor_decision
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.splits import split_rows
from finalsay.audits.timing.schema import (
    RushingCounselor,
)
from finalsay.stats.clusters import ClusterDimension
from finalsay.stats.columns import count_true

RUSHED_SECONDS = 5
MIN_DECISION_COUNT = 10
RECENT_DECISION_COUNT = 50
"""The window that detects rushing which began recently."""
MAX_DEPARTURE_RATE = 1 / RECENT_DECISION_COUNT


def select_timed_rows(rows: Rows) -> Rows:
    """Return the counselors' decisions with a time. Exports write zero for an unknown time."""
    return rows.filter((rows["seconds"] > 0) & ~is_supervisor_decision(rows))


def select_discretionary_rows(rows: Rows) -> Rows:
    """Return the rows in which a quick agreement with the advice can indicate rushing.

    Confirming a decision that the policy fixed needs no time. A truncated log lacks one direction
    of override, so it cannot show that there were none.
    """
    return rows.filter(rows["may_override"] & is_discretionary(rows) & ~rows["truncated"])


def find_rushing_counselors(timed_rows: Rows) -> list[RushingCounselor]:
    """Return the counselors who rush over all their free choices, or over their most recent."""
    rows = select_discretionary_rows(timed_rows)
    rows = rows.filter(~rows.is_missing("counselor"))
    counselors = ClusterDimension.from_labels(rows["counselor"])
    # Skip the counselors with too few rushed decisions to be a majority of either window.
    rushed_counts = counselors.sum_by_cluster(rows["seconds"] < RUSHED_SECONDS)
    window_sizes = counselors.sizes.clip(MIN_DECISION_COUNT, RECENT_DECISION_COUNT)
    is_candidate = 2 * rushed_counts > window_sizes
    candidate_rows = rows.filter(is_candidate[counselors.codes])

    rushing_counselors = []
    for counselor_rows in split_rows(candidate_rows, "counselor").values():
        order = np.argsort(counselor_rows["decided_at"], kind="stable")
        recent_rows = counselor_rows.take(order[-RECENT_DECISION_COUNT:])
        if counselor := _detect_rushing(counselor_rows) or _detect_rushing(recent_rows):
            is_own = timed_rows["counselor"] == counselor_rows["counselor"][0]
            counselor.all_under_5_seconds = count_true(
                timed_rows["seconds"][is_own] < RUSHED_SECONDS
            )
            rushing_counselors.append(counselor)
    return rushing_counselors


def _detect_rushing(rows: Rows) -> RushingCounselor | None:
    """Return one counselor's counts if most `rows` are rushed and almost none is a departure.

    A dissent counts as a departure, because it is an override that the policy refused.
    """
    rushed_count = count_true(rows["seconds"] < RUSHED_SECONDS)
    if len(rows) < MIN_DECISION_COUNT or 2 * rushed_count <= len(rows):
        return None
    if (rows["override"] | rows["dissent"]).mean() > MAX_DEPARTURE_RATE:
        return None
    name = rows.get_categories("counselor")[rows["counselor"][0]]
    return RushingCounselor(counselor=name, decisions=len(rows), under_5_seconds=rushed_count)
