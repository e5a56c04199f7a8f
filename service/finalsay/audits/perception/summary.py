"""The status and summary text of the `perception` audit."""

from typing import NamedTuple

import polars as pl

from finalsay.audits.core.findings import (
    LOW_IMPORTANCE,
    Conclusion,
    Finding,
    draw_conclusion,
    is_clear,
    is_firm,
    report_not_applicable,
    report_unknown,
)
from finalsay.audits.core.formatting import (
    find_largest_plausible_difference,
    format_per_100,
    format_rate,
    format_share,
)
from finalsay.audits.core.outcomes import (
    DECISION_EFFECT_REMEDY,
    MORE_OUTCOMES_REMEDY,
    TRUNCATED_LOG_REMEDY,
    explain_insufficient_outcomes,
    find_truncation_reason,
    get_decision_effect_caveat,
)
from finalsay.audits.core.rows import Rows
from finalsay.audits.perception.schema import PerceptionFigures
from finalsay.schemas.estimates import MIN_GROUP_SIZE, Estimate
from finalsay.text import format_count

MIN_EFFECT = 0.05
"""The smallest gap that needs attention. A sound status requires ruling out twice this."""
_ENABLE_SURVEY_REMEDY = (
    "Have the program's administrator turn on the survey of counselors, or load their answers"
)
_TOO_FEW_PHRASE = f"fewer than {MIN_GROUP_SIZE} of them"
_MORE_ANSWERS_REMEDY = "More answers would settle it"
_BLIND_FIRST_REMEDY = (
    "Asking counselors for their own view first would show how often the advice changes a decision"
)


class _Statement(NamedTuple):
    """One sentence of the summary, with the gap that it reports."""

    sentence: str
    gap: Estimate | None = None
    """None if the gap cannot support a verdict."""
    remedy: str = _MORE_ANSWERS_REMEDY


def build_finding(
    figures: PerceptionFigures, answers: pl.DataFrame, covered: Rows, excluded: dict[str, int]
) -> Conclusion:
    """Return the audit's status, summary and remedy."""
    if not figures.n:
        if excluded["no_decisions"]:
            return report_unknown(
                "No answer belongs to a counselor with decisions before it",
                remedy="Check that the answers and the decisions name counselors alike",
            )
        if covered.program.survey:
            return report_unknown("There are no answers to report yet", remedy=_MORE_ANSWERS_REMEDY)
        return report_not_applicable(
            "There are no answers from counselors to report", remedy=_ENABLE_SURVEY_REMEDY
        )
    if figures.suppressed:
        return report_unknown(
            "These answers are withheld, so that no counselor can be singled out",
            remedy=f"Every group of answers needs {MIN_GROUP_SIZE} or more counselors",
        )
    statements = [
        statement
        for statement in (
            _describe_change_gap(figures, answers),
            _describe_accuracy_gap(figures, answers, covered),
        )
        if statement
    ]
    statements.sort(
        key=lambda statement: (
            not (statement.gap and is_clear(statement.gap)),
            statement.gap is None,
        )
    )
    basis = (
        f"{format_count(figures.counselors or 0, 'counselor')} gave "
        f"{format_count(figures.n, 'answer')}"
    )
    if figures.trust.value is not None:
        basis += (
            f", and {format_rate(figures.trust)} of the replies on trusting the advice were yes"
        )
    summary = [*(statement.sentence for statement in statements), basis]
    if reason := find_truncation_reason(covered):
        summary.append(f"Some of their records cannot be checked: {reason}")
        statements = [statement._replace(remedy=TRUNCATED_LOG_REMEDY) for statement in statements]
    if not statements:
        return report_unknown(*summary, remedy=_MORE_ANSWERS_REMEDY)
    return draw_conclusion(map(_build_gap_finding, statements), *summary)


def _build_gap_finding(statement: _Statement) -> Finding:
    """Test one gap between belief and record. A gap with bounds counts at its smaller end."""
    gap = statement.gap or Estimate.unknown("it cannot be checked")
    is_large = _get_min_gap_size(gap) >= MIN_EFFECT
    if gap.low is None and gap.value is not None:
        # Every counselor has the same gap, so it has no sampling variance.
        gap = gap.model_copy(update={"low": gap.value, "high": gap.value})
    return Finding(
        question="whether counselors know their own record",
        estimate=gap,
        threshold=2 * MIN_EFFECT,
        min_effect=MIN_EFFECT,
        direction="either",
        detected=is_firm(gap) and is_large,
        importance=LOW_IMPORTANCE,
        next_step="Show counselors these figures, and judge the advice by their decisions and "
        "not by their impressions",
        remedy=statement.remedy,
    )


def _describe_accuracy_gap(
    figures: PerceptionFigures, answers: pl.DataFrame, covered: Rows
) -> _Statement | None:
    """Describe believed against actual accuracy, or return None if it was not asked."""
    gap = figures.accuracy_gap
    if figures.perceived_accuracy.value is None:
        return None
    if gap.value is None and not gap.bounds:
        too_few = (f"{_TOO_FEW_PHRASE} have outcomes", MORE_OUTCOMES_REMEDY)
        reason, remedy = too_few if gap.n else explain_insufficient_outcomes(covered)
        belief = (
            f"Counselors think that {format_rate(figures.perceived_accuracy)} of their decisions"
        )
        return _Statement(f"{belief} are right, which cannot be checked: {reason}", None, remedy)
    believed, actual = _format_belief_and_record(answers, "own_accuracy", "lower", gap)
    facts = (
        f"they think that {believed} of their decisions are right, and {actual} matched the outcome"
    )
    if gap.n < figures.perceived_accuracy.n:
        facts = f"in the {format_count(gap.n, 'answer')} with outcomes, {facts}"
    if get_decision_effect_caveat(covered):
        caveat = "but a decision may itself change the outcome, so this is no verdict on them"
        return _Statement(f"On accuracy, {facts}, {caveat}", None, DECISION_EFFECT_REMEDY)
    if is_clear(gap):
        verb = "overrate" if _get_gap_bounds(gap)[0] > 0 else "underrate"
        return _Statement(f"Counselors {verb} their accuracy: {facts}", gap)
    if gap.bounds:
        reason, remedy = explain_insufficient_outcomes(covered, gap)
        return _Statement(
            f"Whether counselors know their accuracy is open, as {reason}: {facts}", gap, remedy
        )
    return _Statement(
        f"Counselors show no clear error about their accuracy{_describe_possible_gap(gap)}: "
        f"{facts}",
        gap,
    )


def _describe_change_gap(figures: PerceptionFigures, answers: pl.DataFrame) -> _Statement | None:
    """Describe reported against actual changes, or return None if it was not asked."""
    gap = figures.change_gap
    if figures.reported_change.value is None:
        return None
    if gap.value is None:
        belief = f"Counselors think that the advice changes {format_rate(figures.reported_change)}"
        lead = f"{belief} of their decisions, which cannot be checked"
        if gap.n:
            return _Statement(
                f"{lead}: {_TOO_FEW_PHRASE} judged before seeing it", None, _MORE_ANSWERS_REMEDY
            )
        return _Statement(
            f"{lead} without judgements made before the advice", None, _BLIND_FIRST_REMEDY
        )
    believed, actual = _format_belief_and_record(answers, "changed", "actual_change", gap)
    facts = (
        f"those who judged first think that it changed {believed} of their decisions, "
        f"and it changed {actual}"
    )
    if is_clear(gap):
        side = "less" if gap.value > 0 else "more"
        return _Statement(f"The advice moves counselors {side} than they think: {facts}", gap)
    lead = (
        "Counselors show no clear error about how much the advice moves "
        f"them{_describe_possible_gap(gap)}"
    )
    return _Statement(f"{lead}: {facts}", gap)


def _format_belief_and_record(
    answers: pl.DataFrame, belief_column: str, record_column: str, gap: Estimate
) -> tuple[str, str]:
    """Format the belief and the record over the same answers, so that they differ by `gap`."""
    believed: float = answers.drop_nulls(record_column).select(pl.mean(belief_column)).item()
    upper, lower = (min(max(believed - bound, 0), 1) for bound in _get_gap_bounds(gap))
    actual = Estimate(value=lower, bounds=gap.bounds and (lower, upper), n=gap.n)
    return format_share(believed), format_rate(actual)


def _get_gap_bounds(gap: Estimate) -> tuple[float, float]:
    return gap.bounds or (gap.value or 0, gap.value or 0)


def _get_min_gap_size(gap: Estimate) -> float:
    return min(map(abs, _get_gap_bounds(gap)))


def _describe_possible_gap(gap: Estimate) -> str:
    max_gap = find_largest_plausible_difference([gap])
    return f", though one of up to {format_per_100(max_gap)} is possible" if max_gap else ""
