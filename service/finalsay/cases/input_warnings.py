"""Store and read the warnings that a hosted model gave about an assessment's inputs."""

from finalsay.cases import release_0_1, release_0_2
from finalsay.cases.events.definition import CaseDetails
from finalsay.program import Program
from finalsay.schemas.input_warnings import InputWarning


def store_input_warnings(details: CaseDetails, warnings: list[InputWarning]) -> None:
    """Add `warnings`, if there are any, to an assessment's erasable `details`."""
    if warnings:
        details["warning_details"] = [warning.model_dump(exclude_none=True) for warning in warnings]


def read_input_warnings(details: CaseDetails, program: Program) -> list[InputWarning]:
    """Return the warnings in `details`, converting any that an earlier release stored as text."""
    if "warnings" not in details:
        return [InputWarning(**fields) for fields in details.get("warning_details", ())]
    converted = (
        release_0_2.parse_warning(sentence, program) or release_0_1.parse_warning(sentence)
        for sentence in details["warnings"]
    )
    return [warning for warning in converted if warning]
