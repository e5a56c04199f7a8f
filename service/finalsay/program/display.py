"""What counselors are shown: the settings of an arm, and the [[interventions]] that change them."""

from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from finalsay.program.section import Code, Section, require_distinct
from finalsay.schemas.fields import normalize_name

Explain = bool | Literal["balanced"]


class Arm(Section):
    """The display settings of one experiment arm, and any members assigned to it in advance."""

    advice: bool = True
    explain: Explain = True
    blind_first: bool = False
    outcome_rates: bool = False
    members: list[Code] = Field([])
    closed: bool = False
    """If true, the arm holds only its `members`, and no unit is drawn into it."""

    @property
    def explains(self) -> bool:
        return self.advice and bool(self.explain)

    def select_changes(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Return the `settings` that differ from this arm's. An arm without advice takes none."""
        return {
            key: value
            for key, value in settings.items()
            if self.advice and value != getattr(self, key)
        }


class Intervention(Section):
    """One [[interventions]] entry. Without `offices` and `counselors`, it applies to everyone."""

    name: Annotated[str, StringConstraints(pattern=r"^\w[\w .-]{0,63}$")]
    offices: list[Code] = Field([], max_length=5000)
    counselors: list[Code] = Field([], max_length=5000)
    since: date | None = None
    """The first day, in the program's time zone. If None, it starts when it is applied."""
    until: date | None = None
    """The first day on which it no longer applies."""
    explain: Explain | None = None
    blind_first: bool | None = None
    outcome_rates: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _reject_advice(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and "advice" in fields:
            raise ValueError("an intervention cannot set advice. Only an arm hides the advice.")
        return fields

    @model_validator(mode="after")
    def _validate_scope(self) -> Self:
        if self.offices and self.counselors:
            raise ValueError("give offices or counselors, but not both.")
        require_distinct(f"{self.unit}s", map(normalize_name, self.members))
        if self.since and self.until and self.until <= self.since:
            raise ValueError(f"until ({self.until}) must be after since ({self.since}).")
        return self

    @property
    def unit(self) -> Literal["office", "counselor"]:
        return "counselor" if self.counselors else "office"

    @property
    def members(self) -> list[str]:
        return self.counselors or self.offices

    @property
    def display_settings(self) -> dict[str, Any]:
        """The keys of `Arm` that it overrides."""
        keys = {"explain", "blind_first", "outcome_rates"}
        return self.model_dump(include=keys, exclude_none=True)

    def is_active_on(self, day: date) -> bool:
        return (self.since or date.min) <= day < (self.until or date.max)

    def applies_to(self, counselor: str | None, office: str | None) -> bool:
        member = normalize_name((counselor if self.counselors else office) or "")
        return not self.members or member in map(normalize_name, self.members)
