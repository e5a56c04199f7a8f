"""The status and summary text of the `arms` audit."""

from collections.abc import Mapping
from typing import NamedTuple

from finalsay.audits.arms.schema import ArmFigures
from finalsay.audits.core.costs import get_cost_source
from finalsay.audits.core.findings import (
    HIGH_IMPORTANCE,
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
    describe_empty_selection,
    describe_null_result,
    format_change_per_100,
)
from finalsay.audits.core.labels import format_arm_label
from finalsay.audits.core.outcomes import (
    TRUNCATED_LOG_REMEDY,
    explain_insufficient_outcomes,
    find_truncation_reason,
    get_decision_effect_caveat,
)
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import Selection
from finalsay.program import Program
from finalsay.schemas.estimates import Estimate
from finalsay.text import format_list

MAX_STANDARDIZED_DIFFERENCE = 0.2
"""The covariate imbalance, in standard deviations, above which the arms are not comparable."""
MAX_DESCRIBED_ARMS = 2
_BEHAVIOR_METRICS = ("grant_rate", "agreement_final", "deviation_final", "confidence")
# The minimum effect of practical interest. Equivalence requires ruling out twice this.
_MIN_EFFECT_BY_METRIC = {
    "grant_rate": 0.03,
    "agreement_final": 0.05,
    "deviation_final": 0.05,
    "confidence": 0.2,
}
_MIN_OUTCOME_EFFECT = 0.02


class _ArmDifference(NamedTuple):
    arm: str
    metric: str
    estimate: Estimate

    @property
    def min_effect(self) -> float:
        return _MIN_EFFECT_BY_METRIC.get(self.metric, _MIN_OUTCOME_EFFECT)


def list_primary_metrics(rows: Rows) -> tuple[str, ...]:
    """Return the metrics that the summary may report, which form one multiple-testing family."""
    program = rows.program
    if get_decision_effect_caveat(rows):
        # If decisions affect outcomes, errors are undefined, but each arm's outcome rate is valid.
        return (*_BEHAVIOR_METRICS, "adverse_rate")
    if get_cost_source(program):
        return (*_BEHAVIOR_METRICS, "loss")
    return (*_BEHAVIOR_METRICS, "false_negative_share", "false_positive_share")


def list_imbalanced_covariates(figures: ArmFigures) -> list[str]:
    """Return the labels of covariates that differ by more than `MAX_STANDARDIZED_DIFFERENCE`."""
    return [
        balance.label
        for balance in figures.balance
        if is_firm(balance.difference, MAX_STANDARDIZED_DIFFERENCE)
    ]


def build_finding(
    selection: Selection, arms: Mapping[str, ArmFigures], baseline: str | None, unit: str
) -> Conclusion:
    """Return the audit's status, summary and remedy."""
    rows, program = selection.rows, selection.rows.program
    if not len(rows):
        return report_not_applicable(describe_empty_selection(selection))
    if not arms or baseline is None:
        summary = "There are not two arms with decisions to compare"
        if len(program.arms) < 2:
            return report_not_applicable(summary)
        return report_unknown(summary, remedy="The arms can be compared once each has decisions")
    if reason := find_truncation_reason(rows):
        return report_unknown(f"The arms cannot be compared: {reason}", remedy=TRUNCATED_LOG_REMEDY)
    if all(figures.agreement_final.value is None for figures in arms.values()):
        return report_unknown(
            f"The arms cannot be compared: one {unit} cannot show what its arm does",
            remedy=f"It takes at least two {unit}s in each arm",
        )
    metrics = list_primary_metrics(rows)
    differences = [
        _ArmDifference(arm, metric, getattr(figures, metric))
        for arm, figures in arms.items()
        for metric in metrics
    ]
    for arm, figures in arms.items():
        if covariates := list_imbalanced_covariates(figures):
            return report_unknown(
                f"The effect of {format_arm_label(program, arm)} is not known: its cases differ "
                f"from those of {format_arm_label(program, baseline)} in "
                f"{format_list(covariates, 3)}",
                remedy="Compare a period in which both arms were drawn by lot in the same shares",
            )
    return _summarize_differences(rows, differences, baseline, unit)


def _summarize_differences(
    rows: Rows, differences: list[_ArmDifference], baseline: str, unit: str
) -> Conclusion:
    """Return the finding for arms that are comparable."""
    program = rows.program
    significant = [difference for difference in differences if is_clear(difference.estimate)]
    significant.sort(
        key=lambda difference: (difference.metric in _BEHAVIOR_METRICS, difference.estimate.p_value)
    )
    outcome_differences = [
        difference for difference in differences if difference.metric not in _BEHAVIOR_METRICS
    ]
    summary = _describe_differences(program, significant, baseline) or [
        describe_null_result(
            "between the arms in grants or in agreement with the model",
            [
                difference.estimate
                for difference in differences
                if difference.metric in ("grant_rate", "agreement_final")
            ],
        )
    ]
    remedy = f"More {'decisions' if unit == 'case' else f'{unit}s'} in each arm would settle it"
    if all(difference.estimate.value is None for difference in outcome_differences):
        reason, remedy = explain_insufficient_outcomes(rows)
        summary.append(f"Whether the arms differ in results is not known: {reason}")
    elif not any(is_clear(difference.estimate) for difference in outcome_differences):
        subject = f"in how many cases end in {program.wording.risk}"
        subject = subject if outcome_differences[0].metric == "adverse_rate" else "in mistakes"
        summary.append(
            describe_null_result(
                subject, [difference.estimate for difference in outcome_differences]
            )
        )

    findings = [
        _build_difference_finding(difference, remedy)
        for difference in differences
        if difference.estimate.value is not None or difference.metric not in _BEHAVIOR_METRICS
    ]
    return draw_conclusion(findings, *summary)


def _build_difference_finding(difference: _ArmDifference, remedy: str) -> Finding:
    """Test one difference. In either direction, people in one of the two arms fare worse."""
    is_behavior = difference.metric in _BEHAVIOR_METRICS
    return Finding(
        question=f"whether the arms differ in {'decisions' if is_behavior else 'results'}",
        estimate=difference.estimate,
        threshold=2 * difference.min_effect,
        min_effect=difference.min_effect,
        direction="either",
        importance=HIGH_IMPORTANCE
        if difference.metric in ("adverse_rate", "loss")
        else LOW_IMPORTANCE,
        next_step="Decide whether this change in how counselors decide is the one that you intended"
        if is_behavior
        else "Decide whether to end the experiment and give everyone the better arm",
        remedy=remedy,
    )


def _describe_differences(
    program: Program, significant: list[_ArmDifference], baseline: str
) -> list[str]:
    """Return one sentence for each of the first arms that differ, and one for the rest."""
    arms = list(dict.fromkeys(difference.arm for difference in significant))
    sentences = [
        f"Compared with {format_arm_label(program, baseline)}, {format_arm_label(program, arm)} "
        + format_list(
            [
                _describe_difference(program, difference)
                for difference in significant
                if difference.arm == arm
            ],
            len(significant),
        )
        for arm in arms[:MAX_DESCRIBED_ARMS]
    ]
    if others := arms[MAX_DESCRIBED_ARMS:]:
        sentences.append(
            "There are also differences in "
            f"{format_list(format_arm_label(program, arm) for arm in others)}"
        )
    return sentences


def _describe_difference(program: Program, difference: _ArmDifference) -> str:
    """Return a verb phrase that states one difference."""
    value = difference.estimate.value or 0
    comparative = "more" if value > 0 else "fewer"
    cases = format_change_per_100(value)
    return {
        "grant_rate": f"gives {program.wording.benefit} in {cases}",
        "agreement_final": f"agrees with the model in {cases}",
        "deviation_final": f"states risks {abs(value) * 100:.1f} percentage points "
        f"{'further from' if value > 0 else 'closer to'} the model's",
        "confidence": f"is {abs(value):.2f} points {'more' if value > 0 else 'less'} confident "
        "on a scale of 1 to 5",
        "adverse_rate": f"has {cases} that end in {program.wording.risk}",
        "false_negative_share": f"has {cases} judged low risk that end in {program.wording.risk}",
        "false_positive_share": f"has {cases} judged high risk needlessly",
        "loss": f"makes {comparative} mistakes (weighed by their cost)",
    }[difference.metric]
