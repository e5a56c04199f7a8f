"""The study's parameters, and the division of a table into cohorts."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from finalsay.errors import InvalidInput, InvalidTable

type RowIndices = NDArray[np.intp]

MIN_COHORT_SIZE = 50
MAX_DRAW_COUNT = 100_000


@dataclass(frozen=True)
class StudyDesign:
    """The validated options of `finalsay simulate`."""

    selection_rate: float
    size: int | None = None
    """Rows in each training set and in the hold-out set. None takes the most that fit."""
    draws: int = 1000
    override_rate: float = 0.03
    seed: int = 0
    subgroup: tuple[str, str] | None = None
    """A group or feature and its value: only such cases are overridden."""
    sweep_override: bool = False
    sweep_selection: bool = False
    sweep_draws: int = 100

    def __post_init__(self) -> None:
        if not 0.001 <= self.selection_rate <= 0.999:
            raise InvalidInput(
                "--selection-rate is a share from 0.001 to 0.999, such as 0.15, "
                f"not {self.selection_rate:g}."
            )
        if not 0 <= self.override_rate <= 1:
            raise InvalidInput(
                f"--override-rate is a share from 0 to 1, such as 0.03, not {self.override_rate:g}."
            )
        if not (1 <= self.draws <= MAX_DRAW_COUNT and 1 <= self.sweep_draws <= MAX_DRAW_COUNT):
            raise InvalidInput(
                f"--draws and --sweep-draws are from 1 to {MAX_DRAW_COUNT:,}, "
                f"not {self.draws} and {self.sweep_draws}."
            )
        if self.size is not None and self.size < MIN_COHORT_SIZE:
            raise InvalidInput(f"--size is at least {MIN_COHORT_SIZE}, not {self.size}.")
        if self.seed < 0:
            raise InvalidInput(f"--seed cannot be negative, but is {self.seed}.")

    def resolve_cohort_size(self, row_count: int) -> int:
        """Return the cohort size for a table of `row_count` rows: `size`, or the largest possible.

        Raises:
            InvalidTable: If the table is too small for the selection rate.
            InvalidInput: If `size` is too large for the table.
        """
        max_size = compute_max_cohort_size(row_count, self.selection_rate)
        if max_size < MIN_COHORT_SIZE:
            required_rows = math.ceil(MIN_COHORT_SIZE * (2 + 1 / self.selection_rate))
            raise InvalidTable(
                f"At a selection rate of {self.selection_rate:g} the study needs {required_rows:,} "
                f"rows with outcomes; the table has {row_count:,}."
            )
        if self.size is not None and self.size > max_size:
            raise InvalidInput(
                f"With {row_count:,} rows and a selection rate of {self.selection_rate:g}, --size "
                f"can be at most {max_size:,}."
            )
        return self.size or max_size


@dataclass(frozen=True)
class Cohorts:
    """Three disjoint sets of row indices."""

    before: RowIndices
    held_out: RowIndices
    after: RowIndices
    """The cases that the initial model decides, sized so that it selects `len(before)` of them."""


def compute_max_cohort_size(row_count: int, selection_rate: float) -> int:
    """Return the largest size for which all three cohorts fit in `row_count` rows."""
    return math.floor(row_count / (2 + 1 / selection_rate) + 1e-9)


def split_cohorts(shuffled_indices: RowIndices, size: int, selection_rate: float) -> Cohorts:
    """Split `shuffled_indices` into the initial training, hold-out and decided cohorts."""
    end = 2 * size + round(size / selection_rate)
    return Cohorts(
        shuffled_indices[:size], shuffled_indices[size : 2 * size], shuffled_indices[2 * size : end]
    )
