"""The period in which two arms both ran.

Outside it, a model change or a seasonal effect would be confounded with the arm.
"""

from dataclasses import dataclass

import numpy as np

from finalsay.audits.core.rows import Rows
from finalsay.stats.arrays import BoolArray

MIN_SHARED_ROW_COUNT = 100
# Concurrent arms never start and stop on exactly the same day.
_CONCURRENT_ROW_SHARE = 0.95


@dataclass(frozen=True)
class Period:
    """A closed interval of decision times."""

    first: np.datetime64
    last: np.datetime64

    def contains(self, rows: Rows) -> BoolArray:
        """Return the mask of `rows` decided in this period."""
        inside: BoolArray = (rows["decided_at"] >= self.first) & (rows["decided_at"] <= self.last)
        return inside


def find_shared_period(arm: Rows, baseline: Rows) -> Period | None:
    """Return the period to which the comparison must be restricted.

    Returns None to compare all rows: the arms ran concurrently, barely overlap, or lack dates.
    """
    times = [rows["decided_at"] for rows in (arm, baseline)]
    if any(
        len(arm_times) < MIN_SHARED_ROW_COUNT or np.isnat(arm_times).any() for arm_times in times
    ):
        return None
    period = Period(
        max(arm_times.min() for arm_times in times), min(arm_times.max() for arm_times in times)
    )
    masks = [period.contains(rows) for rows in (arm, baseline)]
    if (
        min(mask.mean() for mask in masks) > _CONCURRENT_ROW_SHARE
        or min(mask.sum() for mask in masks) < MIN_SHARED_ROW_COUNT
    ):
        return None
    return period
