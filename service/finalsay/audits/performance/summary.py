"""Build the finding of the `performance` audit."""

from dataclasses import replace
from functools import partial

import numpy as np

from finalsay.audits.core.automation import is_automatic
from finalsay.audits.core.costs import COST_RATIO_REMEDY, get_cost_source
from finalsay.audits.core.error_rates import compute_cost_thresholds
from finalsay.audits.core.findings import (
    HIGH_IMPORTANCE,
    Conclusion,
    Finding,
    draw_conclusion,
    is_firm,
    report_not_applicable,
    report_unknown,
)
from finalsay.audits.core.formatting import (
    describe_empty_selection,
    find_largest_plausible_difference,
    format_people_count,
    format_per_100,
    format_rate,
    format_share,
)
from finalsay.audits.core.labels import decapitalize_label
from finalsay.audits.core.outcomes import (
    DECISION_EFFECT_REMEDY,
    TRUNCATED_LOG_REMEDY,
    classify_outcomes,
    explain_insufficient_outcomes,
    find_truncation_reason,
    get_decision_effect_caveat,
)
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import Selection
from finalsay.audits.performance.schema import PerformanceFigures
from finalsay.program import Program
from finalsay.schemas.estimates import Estimate

MIN_USEFUL_AUC = 0.55
"""A model whose AUC has an upper confidence limit below this is reported as uninformative."""
MIN_USEFUL_SLOPE = 0.25
"""The calibration slope below which the scores are uninformative, where the AUC is unsettled."""
MAX_UNINFORMATIVE_SLOPE_LIMIT = 0.7
"""A low slope counts only if its upper confidence limit is below this, and so far from 1."""
MIN_MATERIAL_LOSS = 0.05
"""The smallest loss per override that needs attention, as a distance from the break-even risk."""
EQUIVALENCE_MARGIN = 0.1
"""The loss per override within which overrides count as breaking even."""

_MODEL_NEXT_STEP = (
    "Have the model's owner check its inputs and retrain or replace it. Until then, tell "
    "counselors not to rely on its advice"
)
_OVERRIDE_NEXT_STEP = (
    "Have a supervisor read the reasons given for overrides that ended badly, and go through "
    "them with the counselors. Check too that the program's line reflects what each mistake costs"
)


def summarize_performance(
    due_selection: Selection, decided_rows: Rows, figures: PerformanceFigures
) -> Conclusion:
    """Return the verdict on the model's scores and on the overrides.

    `decided_rows` also has the rows whose outcomes are not usable yet.
    """
    rows, excluded = due_selection.rows, due_selection.excluded
    if not len(decided_rows):
        return report_not_applicable(describe_empty_selection(due_selection))
    sentences = _describe_override_counts(rows.program, figures)
    has_overrides = bool(sentences)
    scope = "In decisions whose outcome is due, " if excluded.get("outcome_not_due") else ""
    if excluded.get("incomplete_period"):
        scope = "In the periods whose outcomes are complete, "
    if has_overrides:
        sentences[0] = scope + decapitalize_label(sentences[0])
    if reason := find_truncation_reason(rows):
        limitation = "How the model and the counselors did overall cannot be known"
        return report_unknown(*sentences, limitation, reason, remedy=TRUNCATED_LOG_REMEDY)
    if not classify_outcomes(rows).known.any():
        reason, remedy = explain_insufficient_outcomes(decided_rows)
        limitation = f"How the decisions turned out cannot be known, because {reason}"
        return report_unknown(*sentences, limitation, remedy=remedy)
    if has_overrides:
        finding, verdict = _judge_overrides(rows, figures)
    else:
        sentences = [f"{scope}no counselor overturned one of the model's grants or denials"]
        finding, verdict = _judge_model_accuracy(rows, figures.model.accuracy)
    if get_decision_effect_caveat(rows):
        return report_unknown(*sentences, verdict, remedy=DECISION_EFFECT_REMEDY)
    model_finding, lead = _judge_model(rows, figures), None
    if model_finding.status == "attention":
        lead = (
            "The model's scores do little or no better than chance at telling which cases end in "
            f"{rows.program.wording.risk}"
        )
    return draw_conclusion(filter(None, [finding, model_finding]), lead, *sentences, verdict)


def _judge_model(rows: Rows, figures: PerformanceFigures) -> Finding:
    """Return the finding on whether the model predicts, by the first figure that settles it."""
    model, slope = figures.model, figures.calibration_slope
    build_finding = partial(
        Finding,
        question="whether the model's advice predicts the outcome",
        direction="below",
        next_step=_MODEL_NEXT_STEP,
        importance=HIGH_IMPORTANCE,
        remedy=explain_insufficient_outcomes(rows, model.accuracy)[1],
    )
    if np.isnan(rows["model_probability"]).all():
        # With levels alone, high-risk calls must end badly more often than cases do overall.
        return build_finding(estimate=model.precision, threshold=_compute_base_rate(rows))
    by_auc = build_finding(estimate=model.auc, threshold=MIN_USEFUL_AUC)
    if by_auc.status != "unknown" or classify_outcomes(rows).known.all():
        return by_auc
    is_flat = (
        slope.is_below(MAX_UNINFORMATIVE_SLOPE_LIMIT) and (slope.value or 0) < MIN_USEFUL_SLOPE
    )
    return build_finding(estimate=slope, threshold=MIN_USEFUL_SLOPE, detected=is_flat)


def _judge_model_accuracy(rows: Rows, accuracy: Estimate) -> tuple[Finding | None, str]:
    """Return a sentence on the model's accuracy, with an unsettled finding if it is unknown."""
    if accuracy.value is not None:
        return None, f"The model's call matched the outcome in {format_rate(accuracy)} of cases"
    reason, remedy = explain_insufficient_outcomes(rows, accuracy)
    question = "how well the model does"
    finding = Finding(
        question=question,
        estimate=Estimate.unknown(reason),
        threshold=0,
        next_step=_MODEL_NEXT_STEP,
        remedy=remedy,
    )
    return finding, f"{question} cannot be known, because {reason}"


def _compute_base_rate(rows: Rows) -> float:
    """Return the share of known outcomes that are adverse."""
    outcomes = classify_outcomes(rows)
    return float(outcomes.adverse.sum() / outcomes.known.sum())


def _describe_override_counts(program: Program, figures: PerformanceFigures) -> list[str]:
    """Return a sentence on extra grants and one on extra denials, omitting any with no rows."""
    benefit, count_sentences = program.wording.benefit, []
    if figures.extra_grants:
        count_sentences.append(
            f"Counselors gave {benefit} to {format_people_count(figures.extra_grants)} whom the "
            "model would have refused"
            + _describe_outcomes(
                program,
                figures.extra_grants,
                figures.extra_grants_known,
                figures.extra_grants_adverse,
            )
        )
    if figures.extra_denials:
        opening = "They refused it" if count_sentences else f"Counselors refused {benefit}"
        count_sentences.append(
            f"{opening} to {format_people_count(figures.extra_denials)} whom the model would have "
            "accepted"
            + _describe_outcomes(
                program,
                figures.extra_denials,
                figures.extra_denials_known,
                figures.extra_denials_adverse,
            )
        )
    return count_sentences


def _describe_outcomes(
    program: Program, total_count: int, known_count: int | None, adverse_count: int | None
) -> str:
    """Return a clause on the adverse share of known outcomes, or "" if none is known."""
    if not known_count or adverse_count is None:
        return ""
    cases_text = (
        "those cases"
        if known_count == total_count
        else f"the {known_count:,} cases with a known outcome"
    )
    return (
        f", and {adverse_count:,} of {cases_text} ({format_share(adverse_count / known_count)}) "
        f"ended in {program.wording.risk}"
    )


def _judge_overrides(rows: Rows, figures: PerformanceFigures) -> tuple[Finding | None, str]:
    """Return the finding on whether overrides raised the cost-weighted loss, and its sentence."""
    loss = figures.loss_difference
    override_count = (figures.extra_grants or 0) + (figures.extra_denials or 0)
    override_share = override_count / (rows["advice"] & ~is_automatic(rows)).sum()
    reason, remedy = explain_insufficient_outcomes(rows, loss)
    finding = Finding(
        question="whether that paid off",
        estimate=loss,
        threshold=EQUIVALENCE_MARGIN * override_share,
        detected=_is_costly(loss, MIN_MATERIAL_LOSS * override_share),
        next_step=_OVERRIDE_NEXT_STEP,
        remedy=remedy,
    )
    if get_decision_effect_caveat(rows):
        return (
            None,
            "There is no verdict on them, because the decision may itself change the outcome",
        )
    if not get_cost_source(rows.program):
        unknown = Estimate.unknown("the costs are not stated")
        untested = replace(finding, estimate=unknown, detected=None, remedy=COST_RATIO_REMEDY)
        return untested, _describe_break_even_risk(rows.program, figures)
    if figures.overrides_helped is None and (loss.value is None or loss.high is None):
        return finding, f"Whether that paid off cannot be known, because {reason}"
    if figures.overrides_helped is None:
        max_loss = (find_largest_plausible_difference([loss]) or 0) / override_share
        verdict = "made no clear difference, though " + (
            f"they could be up to {format_per_100(max_loss)} better or worse than breaking even"
            if max_loss < 0.5
            else "there are too few to rule out a large one"
        )
    elif figures.overrides_helped:
        verdict = "helped"
    else:
        verdicts = {"attention": "did harm", "sound": "did harm, but little"}
        verdict = verdicts.get(finding.status, "seem to have done harm")
    return finding, f"{_describe_cost_basis(rows)}, overrides {verdict}"


def _is_costly(loss_difference: Estimate, min_loss: float) -> bool:
    """Return whether `loss_difference` is at least `min_loss` and beyond chance."""
    if loss_difference.bounds:
        return loss_difference.is_above(min_loss)
    return loss_difference.is_above(0) and is_firm(loss_difference, min_loss)


def _describe_break_even_risk(program: Program, figures: PerformanceFigures) -> str:
    """Return a sentence on the risk at which the extra grants break even, for unknown costs."""
    if figures.break_even.value is None:
        return "Whether that paid off depends on what each kind of mistake costs"
    direction = "high" if program.grants_low else "low"
    return (
        f"The extra grants paid off only if {program.wording.benefit} is worth giving at a risk "
        f"as {direction} as {format_rate(figures.break_even)}"
    )


def _describe_cost_basis(rows: Rows) -> str:
    """Return the lead-in of a verdict, which states the break-even risk and its source."""
    break_even_risks = compute_cost_thresholds(rows)
    lowest, highest = format_share(break_even_risks.min()), format_share(break_even_risks.max())
    risk = lowest if lowest == highest else f"{lowest} to {highest} (it has changed)"
    source = "stated costs" if rows.program.outcome.cost_ratio else "program's threshold"
    verb = "imply" if rows.program.outcome.cost_ratio else "implies"
    return f"The {source} {verb} that a grant breaks even at a risk of {risk}. By that measure"
