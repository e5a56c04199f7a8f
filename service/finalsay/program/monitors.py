"""The [[monitors]] entries of a program file."""

from typing import Self

from pydantic import field_validator, model_validator

from finalsay.errors import format_suggestion
from finalsay.program.section import Name, Section

FIGURE_RANGES: dict[str, tuple[float, float]] = {
    "denial_override_rate": (0, 1),
    "grant_override_rate": (0, 1),
    "override_rate": (0, 1),
    "dissent_rate": (0, 1),
    "grant_rate": (0, 1),
    "referral_rate": (0, 1),
    "median_seconds": (0, 1e9),
    "under_5_seconds": (0, 1),
    "confidence": (1, 5),
    "blank_inputs": (0, 1),
    "score_drift": (0, 1),
    "calibration": (-1, 1),
    "grant_gap": (-1, 1),
}
"""The minimum and maximum of each figure that can be monitored."""

DEFAULT_MONITORS = (
    "denial_override_rate",
    "median_seconds",
    "grant_rate",
    "blank_inputs",
    "score_drift",
    "calibration",
    "grant_gap",
)
"""The figures monitored by default. Each monitor has the name of its figure."""

MONITOR_SPLITS = ("office", "arm", "counselor", "model")


class Monitor(Section):
    """One [[monitors]] entry. Without `min` or `max`, it detects change from earlier weeks."""

    name: Name
    figure: Name
    min: float | None = None
    max: float | None = None
    by: Name | None = None

    @field_validator("figure")
    @classmethod
    def _validate_figure(cls, value: str) -> str:
        """Return the figure's name without any audit prefix."""
        # Accept the audit-qualified form, such as "overrides.override_rate".
        figure = value.rpartition(".")[2]
        if figure not in FIGURE_RANGES:
            hint = (
                format_suggestion(figure, FIGURE_RANGES)
                or f" The figures are {', '.join(FIGURE_RANGES)}."
            )
            raise ValueError(f"'{value}' cannot be monitored.{hint}")
        return figure

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        low, high = FIGURE_RANGES[self.figure]
        if any(limit is not None and not low <= limit <= high for limit in (self.min, self.max)):
            hint = " Write 20% as 0.2." if high == 1 else ""
            raise ValueError(f"a limit on {self.figure} must be from {low:g} to {high:,.0f}.{hint}")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError(
                f"min must be below max, but min is {self.min:g} and max is {self.max:g}."
            )
        return self

    def validate_split(self, groups: list[str]) -> None:
        """Raise `ValueError` if `by` is invalid for this figure and the program's `groups`."""
        valid_splits = groups if self.figure == "grant_gap" else [*MONITOR_SPLITS, *groups]
        if self.figure == "grant_gap" and not groups:
            raise ValueError(f"the monitor '{self.name}' needs the program to have groups.")
        if self.by is not None and self.by not in valid_splits:
            raise ValueError(
                f"the monitor '{self.name}' can be split by {', '.join(valid_splits)}, not by "
                f"'{self.by}'."
            )
