"""Choose what an assessment displays, from its arm and the interventions in force."""

from datetime import datetime
from typing import Any

from finalsay.cases.events.definition import CaseDetails
from finalsay.program import Arm, Program


def find_display_changes(
    program: Program, arm: Arm, counselor: str | None, office: str | None, time: datetime
) -> dict[str, Any]:
    """Return the settings of `arm` that interventions override. The last entry takes precedence."""
    settings: dict[str, Any] = {}
    for intervention in program.list_active_interventions(time):
        if intervention.applies_to(counselor, office):
            settings |= intervention.display_settings
    return arm.select_changes(settings)


def select_displayed_factors(details: CaseDetails, arm: Arm | None) -> None:
    """Set the factors of `details`, in place, to the stored set that `arm` displays."""
    if factor_sets := details.get("factor_sets"):
        is_balanced = arm is not None and arm.explain == "balanced"
        details.update(factor_sets["balanced" if is_balanced else "by_level"])
