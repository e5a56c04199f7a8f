"""Build the finding of the `consistency` audit."""

from functools import partial

from finalsay.audits.consistency.schema import (
    ConsistencyFigures,
)
from finalsay.audits.core.findings import (
    LOW_IMPORTANCE,
    Conclusion,
    Finding,
    draw_conclusion,
    report_not_applicable,
    report_unknown,
)
from finalsay.audits.core.formatting import (
    describe_empty_selection,
    format_count_of_total,
    format_share,
)
from finalsay.audits.core.outcomes import TRUNCATED_LOG_REMEDY, find_truncation_reason
from finalsay.audits.core.selection import Selection
from finalsay.schemas.estimates import Estimate
from finalsay.text import format_count

HIGH_INCONSISTENCY_RATE = 0.1
_UNKNOWN_LEAD = "Whether decisions follow the risk that counselors state is not known"


def summarize_consistency(selection: Selection, figures: ConsistencyFigures) -> Conclusion:
    """Return the audit's finding. The counselors' own thresholds take precedence."""
    rows = selection.rows
    own_rate, program_rate = figures.against_own_threshold, figures.against_threshold
    agreement_text = _describe_agreement(figures.agreement_final)
    if not len(rows) and agreement_text:
        limitation = f"{_UNKNOWN_LEAD}, because they state none"
        return report_unknown(agreement_text, limitation, remedy="Ask counselors to state a risk")
    if not len(rows):
        return report_not_applicable(describe_empty_selection(selection))
    if reason := find_truncation_reason(rows):
        return report_unknown(f"{_UNKNOWN_LEAD}: {reason}", remedy=TRUNCATED_LOG_REMEDY)
    if rows["level_derived"].all() and not program_rate.value:
        return report_unknown(
            f"{_UNKNOWN_LEAD}: the levels were worked out from that risk on import",
            agreement_text,
            remedy="Import the levels that counselors chose",
        )
    if own_rate.value is None:
        return report_unknown(
            f"{_UNKNOWN_LEAD}: {own_rate.reason}",
            agreement_text,
            remedy="More decisions would tell",
        )

    own_text = (
        f"{_format_decision_count(own_rate)} fall on the other side of the counselor's own "
        "usual line"
    )
    build_finding = partial(Finding, threshold=HIGH_INCONSISTENCY_RATE, importance=LOW_IMPORTANCE)
    own_finding = build_finding(
        question="whether counselors often depart from their own line",
        estimate=own_rate,
        next_step="Ask counselors what they weigh besides risk, and agree on what should count. "
        "Declare that training as an intervention to test it",
    )
    findings, program_text = [own_finding], None
    # A program without thresholds defaults to 0.5, which counselors are not expected to follow.
    if rows.program.thresholds:
        findings.append(
            build_finding(
                question="whether they often depart from the program's line",
                estimate=program_rate,
                next_step="Go over the program's line with the counselors, and move it if theirs "
                "is the better one",
            )
        )
        if program_rate.value:
            program_text = (
                f"{_format_decision_count(program_rate)} are not what the "
                "program's threshold gives for the risk that the counselor stated"
            )
    if own_finding.status == "attention":
        sentences: list[str | None] = [
            "Counselors' decisions often do not follow the risk that they themselves state",
            own_text,
            "That need not be a mistake, since a decision can weigh more than risk",
        ]
    elif findings[-1].status == "attention":
        sentences = ["Counselors draw the line elsewhere than the program does", program_text]
    elif own_finding.status == "sound":
        sentences = [
            "Counselors' decisions follow the risk that they state",
            own_text,
            program_text,
        ]
    else:
        limit = format_share(own_rate.high or 1)
        sentences = [f"{own_text}, and the true share could be up to {limit}", program_text]
    return draw_conclusion(findings, *sentences, agreement_text)


def _describe_agreement(alpha: Estimate) -> str | None:
    if alpha.value is None:
        return None
    return (
        f"Where several counselors judged the same case, their agreement is {alpha.value:z.2f} "
        "on a scale from 0 (chance) to 1 (always the same level)"
    )


def _format_decision_count(rate: Estimate) -> str:
    """Format `rate` as a count, such as "12 of 300 decisions (4%)"."""
    if not rate.value:
        return f"none of {format_count(rate.n, 'decision')}"
    return format_count_of_total(rate.value * rate.n, rate.n, "decision")
