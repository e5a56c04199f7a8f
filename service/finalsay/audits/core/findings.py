"""Derive an audit's status, next step and remedy from its typed findings.

An audit builds one `Finding` for each question that its title covers, and passes them all to
`draw_conclusion`. The result is used as `Report(**envelope, **conclusion)`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypedDict

from finalsay.audits.core.formatting import join_sentences
from finalsay.schemas.audits.common import Status
from finalsay.schemas.estimates import Estimate

CLEAR_ALPHA = 0.03
"""The significance level for stating an effect. At 0.05, over 5% of summaries could be false."""
FIRM_ALPHA = 0.005
"""The significance level for `attention`. Ten audits then have a 5% family-wise error rate."""

HIGH_IMPORTANCE = 0.9
"""The finding shows harm to the people whose cases are decided."""
MEDIUM_IMPORTANCE = 0.6
"""The finding shows that the decision process is weakened."""
LOW_IMPORTANCE = 0.3
"""The finding merits review."""

MORE_DECISIONS_REMEDY = "More decisions would settle it"
OVERRELIANCE_NEXT_STEP = (
    "Ask the counselors concerned whether they have the time and the backing to question the "
    "advice, and have a supervisor review a sample of their recent cases. An intervention that "
    "asks for their own judgement before the advice may help, and the Impact audit tests it."
)


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One question that an audit tests, with its evidence and its threshold of harm."""

    question: str
    """A clause that starts with "whether". The summary quotes it if it is unsettled."""
    estimate: Estimate
    """Use `Estimate.unknown(reason)` for a question that could not be tested."""
    threshold: float
    """The value at which harm begins. `sound` needs the whole interval on its safe side."""
    direction: Literal["above", "below", "either"] = "above"
    """The harmful side of `threshold`. With "either", it applies to the magnitude."""
    next_step: str
    """What a manager should do if the harm is found. It names no configuration key."""
    importance: float = MEDIUM_IMPORTANCE
    remedy: str = MORE_DECISIONS_REMEDY
    """What would settle the question. For outcomes, see `explain_insufficient_outcomes`."""
    min_effect: float | None = None
    """The smallest magnitude of a firm effect that needs attention, if less than `threshold`."""
    detected: bool | None = None
    """The result of the audit's own test for harm, such as a screen of all counselors.

    It replaces the default test. It never makes a finding `sound`, which needs the interval.
    """

    @property
    def status(self) -> Status:
        """`attention` if harm is shown, `sound` if it is ruled out, and otherwise `unknown`."""
        if self._shows_harm() if self.detected is None else self.detected:
            return "attention"
        return "sound" if self._excludes_harm() else "unknown"

    def _shows_harm(self) -> bool:
        """Test a difference by its p-value and size, and any other figure by its interval."""
        estimate, threshold = self.estimate, self.threshold
        if estimate.p_value is not None and estimate.value is not None:
            return self._is_large() and is_firm(estimate)
        if self.direction == "either":
            return estimate.is_above(threshold) or estimate.is_below(-threshold)
        return (estimate.is_above if self.direction == "above" else estimate.is_below)(threshold)

    def _is_large(self) -> bool:
        """Return whether the value is on the harmful side of zero, by at least `min_effect`."""
        value = self.estimate.value or 0
        size = {"above": value, "below": -value, "either": abs(value)}[self.direction]
        return size > 0 and size >= (
            abs(self.threshold) if self.min_effect is None else self.min_effect
        )

    def _excludes_harm(self) -> bool:
        estimate, threshold = self.estimate, self.threshold
        if is_clear(estimate) and self._is_large():
            return False
        if self.direction == "either":
            return estimate.is_below(threshold) and estimate.is_above(-threshold)
        return (estimate.is_below if self.direction == "above" else estimate.is_above)(threshold)


class Conclusion(TypedDict):
    """The fields of a `Report` that state its verdict."""

    summary: str
    status: Status
    importance: float
    next_step: str | None
    remedy: str | None


def draw_conclusion(findings: Iterable[Finding], *summary: str | None) -> Conclusion:
    """Return the verdict that follows from `findings`, with the sentences of `summary`.

    Any harm gives `attention`, with the next step of the most important finding (the first, on a
    tie). `sound` needs every finding to rule out harm. Otherwise the status is `unknown`, the
    remedy is that of the first unsettled finding, and a last sentence names each unsettled
    question that `summary` does not quote.

    Raises:
        ValueError: If `findings` is empty.
    """
    if not (findings := list(findings)):
        raise ValueError("findings is empty: use report_unknown or report_not_applicable.")
    if harmful := [finding for finding in findings if finding.status == "attention"]:
        worst = max(harmful, key=lambda finding: finding.importance)
        return _build_conclusion("attention", summary, None, worst.importance, worst.next_step)
    unsettled = [finding for finding in findings if finding.status == "unknown"]
    if not unsettled:
        return _build_conclusion("sound", summary, None)
    text = join_sentences(*summary).casefold()
    questions = dict.fromkeys(
        finding.question for finding in unsettled if finding.question.casefold() not in text
    )
    limitation = f"It is not yet certain {', or '.join(questions)}" if questions else None
    return report_unknown(*summary, limitation, remedy=unsettled[0].remedy)


def is_clear(difference: Estimate) -> bool:
    """Return whether the adjusted p-value is below `CLEAR_ALPHA`, so a summary may state it."""
    return difference.p_value is not None and difference.p_value < CLEAR_ALPHA


def is_firm(difference: Estimate, min_effect: float = 0) -> bool:
    """Return whether the adjusted p-value is below `FIRM_ALPHA` and `|value| >= min_effect`."""
    is_significant = difference.p_value is not None and difference.p_value < FIRM_ALPHA
    return is_significant and abs(difference.value or 0) >= min_effect


def report_unknown(*summary: str | None, remedy: str | None) -> Conclusion:
    """Return the conclusion of an audit that could test nothing. `remedy` says what it needs."""
    return _build_conclusion("unknown", summary, remedy)


def report_not_applicable(*summary: str | None, remedy: str | None = None) -> Conclusion:
    """Return the conclusion of an audit that does not apply to this program."""
    return _build_conclusion("not_applicable", summary, remedy)


def _build_conclusion(
    status: Status,
    summary: tuple[str | None, ...],
    remedy: str | None,
    importance: float = 0,
    next_step: str | None = None,
) -> Conclusion:
    return Conclusion(
        summary=join_sentences(*summary),
        status=status,
        importance=importance,
        next_step=join_sentences(next_step) or None,
        remedy=join_sentences(remedy) or None,
    )
