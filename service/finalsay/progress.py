"""The callback through which long jobs report their progress."""

from collections.abc import Callable

ProgressCallback = Callable[[int, int], None]
"""Receives the number of completed steps and the total number of steps."""


def ignore_progress(completed: int, total: int) -> None:
    """Discard a progress report."""
    pass
