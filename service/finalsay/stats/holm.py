"""Holm's step-down adjustment for multiple tests."""

from collections.abc import Iterable
from typing import Protocol


class HasPValue(Protocol):
    p_value: float | None


def adjust_p_values(family: Iterable[HasPValue], omitted_count: int = 0) -> None:
    """Adjust each `p_value` in place by Holm's method, to control the family-wise error rate.

    Args:
        family: The tests. Those whose `p_value` is None are skipped.
        omitted_count: Further tests that belong to the family but were screened out.
    """
    ranked = sorted(
        ((test.p_value, test) for test in family if test.p_value is not None),
        key=lambda pair: pair[0],
    )
    running_max = 0.0
    for rank, (p_value, test) in enumerate(ranked):
        running_max = max(running_max, min(1.0, p_value * (len(ranked) + omitted_count - rank)))
        test.p_value = running_max
