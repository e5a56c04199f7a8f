"""Build the finding of the `reliance` audit."""

from finalsay.audits.core.costs import COST_RATIO_REMEDY, get_cost_source
from finalsay.audits.core.findings import (
    LOW_IMPORTANCE,
    OVERRELIANCE_NEXT_STEP,
    Conclusion,
    Finding,
    draw_conclusion,
    report_not_applicable,
    report_unknown,
)
from finalsay.audits.core.formatting import (
    describe_empty_selection,
    format_count_of_total,
    format_people_count,
    format_per_100,
    format_rate,
    format_share,
    join_sentences,
)
from finalsay.audits.core.outcomes import (
    DECISION_EFFECT_REMEDY,
    TRUNCATED_LOG_REMEDY,
    explain_insufficient_outcomes,
    find_truncation_reason,
    get_decision_effect_caveat,
)
from finalsay.audits.core.peers import PeerMeasure, compare_with_peers
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import INCOMPLETE, Selection
from finalsay.audits.core.severity import SEVERITY
from finalsay.audits.reliance.metrics import RELIANCE_EXCLUSIONS
from finalsay.audits.reliance.schema import DissentFigures, RelianceFigures
from finalsay.program import Program
from finalsay.schemas.estimates import Estimate
from finalsay.stats.intervals import estimate_rate

MINORITY_SHARE = 0.45
"""A rate's upper confidence limit must be below this for the summary to say "mostly not"."""
LOW_DISCERNMENT = 0.15
MIN_MATERIAL_LOSS = 0.015
"""The smallest avoidable loss per initial disagreement that needs attention."""
MAX_SOUND_LOSS = 0.03
MIN_MATERIAL_DISSENT_LOSS = 0.1
"""The smallest loss per dissent that needs attention, as a distance from the break-even risk."""

BLIND_FIRST_REMEDY = (
    "Asking counselors for their own view before they see the advice would show its pull"
)
_UNDERRELIANCE_NEXT_STEP = (
    "Show counselors how the cases turned out in which they kept their own view, and ask what "
    "makes them doubt the advice. An intervention that shows outcome rates beside the advice may "
    "help, and the Impact audit tests it"
)
_PROTECTION_NEXT_STEP = (
    "Review the grants that counselors wanted to refuse, and decide whether a supervisor should "
    "look at such cases before the grant stands"
)


def summarize_reliance(selection: Selection, figures: RelianceFigures) -> Conclusion:
    """Return the audit's verdict, followed by a sentence on dissent where there is any."""
    rows, dissent = selection.rows, figures.dissent
    if reason := find_truncation_reason(rows):
        lead = "How counselors use the advice cannot be known"
        return report_unknown(lead, reason, remedy=TRUNCATED_LOG_REMEDY)
    conclusion = (
        _summarize_without_disagreements(selection, figures)
        if figures.switch.value is None
        else _summarize_disagreements(rows, figures)
    )
    if figures.switch.value is not None:
        conclusion = _add_peer_comparison(selection, conclusion)
    dissent_text = _describe_dissent(rows.program, dissent)
    protection = Finding(
        question="whether protecting grants costs more than it saves",
        estimate=dissent.loss_difference,
        threshold=MIN_MATERIAL_DISSENT_LOSS,
        next_step=_PROTECTION_NEXT_STEP,
        importance=LOW_IMPORTANCE,
    )
    is_protection_costly = dissent.protection_helped is False and protection.status == "attention"
    if is_protection_costly and conclusion["status"] != "attention":
        return draw_conclusion([protection], dissent_text, conclusion["summary"])
    conclusion["summary"] = join_sentences(conclusion["summary"], dissent_text)
    return conclusion


def _add_peer_comparison(selection: Selection, conclusion: Conclusion) -> Conclusion:
    """Return `conclusion`, or that of the comparison with peers if it is more severe."""
    measure = PeerMeasure(
        "the share of disagreements in which counselors kept their own view",
        _estimate_resistance_rate,
        format_share,
    )
    findings, texts = compare_with_peers(selection, {**INCOMPLETE, **RELIANCE_EXCLUSIONS}, measure)
    if not findings:
        return conclusion
    compared = draw_conclusion(findings, *texts, conclusion["summary"])
    return max(conclusion, compared, key=lambda candidate: SEVERITY[candidate["status"]])


def _estimate_resistance_rate(rows: Rows) -> Estimate:
    """Estimate the share of initial disagreements that the final decision maintained."""
    model = rows["model_positive"]
    disagrees = (rows["initial_level"] >= 0) & (rows["initial_positive"] != model)
    return estimate_rate(rows["final_positive"] != model, rows.clusters, disagrees)


def _summarize_without_disagreements(selection: Selection, figures: RelianceFigures) -> Conclusion:
    """Return the conclusion for rows in which no first view differs from the advice."""
    if not figures.n:
        if selection.excluded["not_blind"]:
            return report_unknown(describe_empty_selection(selection), remedy=BLIND_FIRST_REMEDY)
        return report_not_applicable(describe_empty_selection(selection))
    agreement_text = format_count_of_total(
        (figures.agreement_final.value or 0) * figures.n, figures.n
    )
    lead = f"Where counselors were free to choose, they took the model's side in {agreement_text}"
    if figures.agreement_initial.n:
        return report_unknown(lead, "Their first view never differed from it", remedy=None)
    limitation = "Their own first view is not on record, so the advice's pull cannot be known"
    return report_unknown(lead, limitation, remedy=BLIND_FIRST_REMEDY)


def _summarize_disagreements(rows: Rows, figures: RelianceFigures) -> Conclusion:
    """Return the verdict on whether relying more, or less, would have lowered the loss."""
    switch = figures.switch
    advice = "the model's denial" if rows["denials_only"].all() else "the model's"
    switch_text = (
        f"When their first view differed from {advice}, counselors went along with the model in "
        f"{format_count_of_total((switch.value or 0) * switch.n, switch.n)}"
    )
    rates_text = None
    # Omit the rates for indiscriminate counselors: both can be high, which would read as skill.
    if None not in (figures.rair.value, figures.rsr.value) and figures.quadrant != "indiscriminate":
        rates_text = (
            f"they took {format_rate(figures.rair)} of the correct advice that they had disagreed "
            f"with, and resisted {format_rate(figures.rsr)} of the wrong advice"
        )
    reason, remedy = explain_insufficient_outcomes(rows, figures.rair)
    limitation = f"Whether that was wise cannot be known, because {reason}"
    if get_decision_effect_caveat(rows) and rates_text:
        face_value_text = f"Taking outcomes at face value, {rates_text}"
        return report_unknown(switch_text, face_value_text, remedy=DECISION_EFFECT_REMEDY)
    if get_decision_effect_caveat(rows):
        cause = "Whether that was wise cannot be known, because the decision may change the outcome"
        return report_unknown(switch_text, cause, remedy=DECISION_EFFECT_REMEDY)
    skill_text = _describe_discernment(figures)
    if not get_cost_source(rows.program):
        cause = "Whether they should rely on it more or less depends on what each mistake costs"
        return report_unknown(switch_text, skill_text, rates_text, cause, remedy=COST_RATIO_REMEDY)
    following, resisting = findings = [
        Finding(
            question="whether that was wise",
            estimate=loss,
            threshold=MAX_SOUND_LOSS,
            min_effect=MIN_MATERIAL_LOSS,
            next_step=next_step,
            remedy=remedy,
        )
        for loss, next_step in (
            (figures.loss_from_following, OVERRELIANCE_NEXT_STEP),
            (figures.loss_from_resisting, _UNDERRELIANCE_NEXT_STEP),
        )
    ]
    if following.status == "attention":
        lead = "Relying less on the advice would have lowered the cost of mistakes"
        if figures.rsr.is_below(MINORITY_SHARE):
            skill_text = "counselors mostly follow the advice, even when it is wrong"
    elif resisting.status == "attention":
        lead = "Relying more on the advice would have lowered the cost of mistakes"
        if figures.rair.is_below(MINORITY_SHARE):
            skill_text = "counselors mostly keep their own view, even when the advice is correct"
    elif following.status == resisting.status == "sound":
        lead = "Neither always nor never taking the advice would have done much better"
        return draw_conclusion(findings, switch_text, skill_text, rates_text, lead)
    else:
        return draw_conclusion(findings, switch_text, skill_text, rates_text, limitation)
    return draw_conclusion(findings, lead, skill_text, rates_text or switch_text)


def _describe_discernment(figures: RelianceFigures) -> str | None:
    """Return a sentence on whether counselors tell correct advice from wrong, if that is clear."""
    discernment = figures.discernment
    if figures.quadrant == "appropriate" and (discernment.value or 0) >= LOW_DISCERNMENT / 3:
        return "counselors mostly take correct advice and resist wrong advice"
    if discernment.is_above(0):
        return "counselors follow correct advice more often than wrong advice"
    return _describe_low_discernment(discernment) if discernment.is_below(LOW_DISCERNMENT) else None


def _describe_low_discernment(discernment: Estimate) -> str:
    """Return the verdict for a `discernment` that is negative or close to zero."""
    if discernment.is_below(0):
        return "counselors follow wrong advice more often than correct advice"
    return (
        "counselors follow wrong advice about as often as correct advice of the same kind "
        f"(any edge is at most {format_per_100(discernment.high or 0)})"
    )


def _describe_dissent(program: Program, dissent: DissentFigures) -> str | None:
    """Return the sentences on protected grants with a dissent, or None if there are none."""
    if not dissent.dissents:
        return None
    count_text = (
        f"The policy kept {program.wording.benefit} for {format_people_count(dissent.dissents)} "
        "whom a counselor wanted to refuse (an undercount, since dissent is optional)"
    )
    if dissent.with_dissent.value is None or dissent.without_dissent.value is None:
        return count_text
    outcome_text = (
        f"{count_text}, and {format_rate(dissent.with_dissent)} of those with an outcome ended in "
        f"{program.wording.risk}, against {format_rate(dissent.without_dissent)} of the other "
        "grants"
    )
    if dissent.protection_helped is None:
        return outcome_text
    larger_effect, smaller_effect = (
        ("saved", "cost") if dissent.protection_helped else ("cost", "saved")
    )
    return (
        f"{outcome_text}. By the program's own measure, that {larger_effect} more than it "
        f"{smaller_effect}"
    )
