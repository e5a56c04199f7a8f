"""The status and summary text of the `drivers` audit."""

from finalsay.audits.core.discretion import is_discretionary
from finalsay.audits.core.findings import (
    LOW_IMPORTANCE,
    MEDIUM_IMPORTANCE,
    MORE_DECISIONS_REMEDY,
    Conclusion,
    Finding,
    draw_conclusion,
    is_clear,
    report_not_applicable,
    report_unknown,
)
from finalsay.audits.core.formatting import (
    describe_empty_selection,
    find_largest_plausible_difference,
    format_change_per_100,
    format_per_100,
)
from finalsay.audits.core.outcomes import TRUNCATED_LOG_REMEDY, find_truncation_reason
from finalsay.audits.core.selection import Selection
from finalsay.audits.drivers.schema import Driver, DriversFigures
from finalsay.program import Program
from finalsay.schemas.estimates import Estimate
from finalsay.text import format_list

MIN_EFFECT = 0.05
NEGLIGIBLE_EFFECT = 0.01
MAX_QUANTIFIED_DRIVERS = 2
_UNKNOWN_SUMMARY = "What counselors weigh beyond the model's advice is not known"
_GROUP_FINDING = Finding(
    question="whether counselors treat a group of people differently",
    estimate=Estimate.unknown("a group is among the drivers"),
    threshold=MIN_EFFECT,
    next_step="Read the fairness audit for this group, and review a sample of its overridden cases",
    remedy="The fairness audit looks more closely at each group",
)


def build_finding(selection: Selection, figures: DriversFigures) -> Conclusion:
    """Return the audit's status, summary and remedy."""
    rows, program = selection.rows, selection.rows.program
    if not figures.n:
        return report_not_applicable(describe_empty_selection(selection))
    if reason := find_truncation_reason(rows):
        return report_unknown(f"{_UNKNOWN_SUMMARY}: {reason}", remedy=TRUNCATED_LOG_REMEDY)
    if not figures.drivers:
        return report_not_applicable("No recorded feature or group varies from case to case")
    if not is_discretionary(rows).any():
        return report_not_applicable(
            "No counselor both saw the advice and was free to depart from it"
        )
    if (
        max_effect := find_largest_plausible_difference(
            driver.extra_high_risk for driver in figures.drivers
        )
    ) is None:
        return report_unknown(
            f"{_UNKNOWN_SUMMARY}: too few decisions depart from it", remedy=MORE_DECISIONS_REMEDY
        )

    significant = [
        driver
        for driver in figures.drivers
        if is_clear(driver.extra_high_risk) and _get_effect_size(driver) >= NEGLIGIBLE_EFFECT
    ]
    significant.sort(
        key=lambda driver: (driver.feature not in program.groups, -_get_effect_size(driver))
    )
    summary = _describe_drivers(program, significant) or [
        "No feature looked at clearly sways counselors beyond the model's advice, though a "
        f"difference of up to {format_per_100(max_effect)} decisions is possible"
    ]
    findings = [
        _build_driver_finding(driver, driver.feature in program.groups)
        for driver in figures.drivers
        if driver.extra_high_risk.value is not None
    ]
    if any(driver.feature in program.groups for driver in significant):
        findings.insert(0, _GROUP_FINDING)
    return draw_conclusion(findings, *summary)


def _build_driver_finding(driver: Driver, is_group: bool) -> Finding:
    return Finding(
        question="whether anything sways them strongly",
        estimate=driver.extra_high_risk,
        threshold=2 * MIN_EFFECT,
        min_effect=MIN_EFFECT,
        direction="either",
        importance=MEDIUM_IMPORTANCE if is_group else LOW_IMPORTANCE,
        next_step=_GROUP_FINDING.next_step
        if is_group
        else "Ask counselors why this matters to them, then either give it to the model's "
        "developers or agree that it should not count",
    )


def _get_effect_size(driver: Driver) -> float:
    return abs(driver.extra_high_risk.value or 0)


def _describe_drivers(program: Program, significant: list[Driver]) -> list[str]:
    """Return sentences that quantify the first drivers and name the rest."""
    if not significant:
        return []
    towards_grants = -1 if program.grants_low else 1
    parts = [
        f"{format_change_per_100(towards_grants * (driver.extra_high_risk.value or 0))} when "
        f"“{driver.label}” is {driver.step}"
        for driver in significant[:MAX_QUANTIFIED_DRIVERS]
    ]
    degree = "a little " * all(_get_effect_size(driver) < MIN_EFFECT for driver in significant)
    quantified = {driver.label for driver in significant[:MAX_QUANTIFIED_DRIVERS]}
    others = dict.fromkeys(
        f"“{driver.label}”" for driver in significant if driver.label not in quantified
    )
    return [
        f"Counselors weigh some things {degree}differently from the model",
        f"Given the same advice, they give {program.wording.benefit} in {', and in '.join(parts)}",
        *[f"Their decisions also go with {format_list(others)}"] * bool(others),
    ]
