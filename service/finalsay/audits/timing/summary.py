"""Build the finding of the `timing` audit."""

from dataclasses import replace

from finalsay.audits.core.findings import (
    LOW_IMPORTANCE,
    MEDIUM_IMPORTANCE,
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
)
from finalsay.audits.core.outcomes import (
    TRUNCATED_LOG_REMEDY,
    find_truncation_reason,
)
from finalsay.audits.core.peers import PeerMeasure, compare_with_peers
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import UNDECIDED, Selection
from finalsay.audits.timing.rushing import (
    RUSHED_SECONDS,
    select_discretionary_rows,
    select_timed_rows,
)
from finalsay.audits.timing.schema import (
    RushingCounselor,
    TimingFigures,
)
from finalsay.schemas.estimates import Estimate
from finalsay.stats.columns import count_true, find_unique
from finalsay.stats.intervals import estimate_rate
from finalsay.stats.quantiles import estimate_quantiles
from finalsay.text import format_count

HIGH_RUSHED_SHARE = 0.25
_MORE_TIMES_REMEDY = "More timed decisions would show whether anyone rushes"
_SEND_SECONDS_REMEDY = (
    "Have the frontend send the seconds that each counselor spent on the decision"
)


def summarize_timing(selection: Selection, figures: TimingFigures) -> Conclusion:
    """Return the audit's finding. Rushing counselors take precedence over the overall share."""
    if not figures.n:
        return report_not_applicable(describe_empty_selection(selection))
    if (median_seconds := figures.median_seconds.value) is None:
        return report_not_applicable("No decision has a recorded time", remedy=_SEND_SECONDS_REMEDY)
    if (figures.quantiles["p90"].value or 0) < 1:
        return report_unknown(
            "How long counselors take is not known: nearly all recorded times are under a second, "
            "so they seem to be a computer's",
            remedy=_SEND_SECONDS_REMEDY,
        )

    rows = select_timed_rows(selection.rows)
    times_text = _describe_times(rows, median_seconds)
    discretionary_rows = select_discretionary_rows(rows)
    truncation_reason = find_truncation_reason(rows)
    if not len(discretionary_rows) and not truncation_reason:
        return report_not_applicable(times_text, "No counselor was free to depart from the advice")

    rushed_share = estimate_rate(
        discretionary_rows["seconds"] < RUSHED_SECONDS, discretionary_rows.clusters
    )
    widespread = Finding(
        question="whether many decisions are rushed",
        estimate=rushed_share,
        threshold=HIGH_RUSHED_SHARE,
        next_step="Check whether caseloads or targets leave counselors the time to read each case",
        importance=LOW_IMPORTANCE,
        remedy=TRUNCATED_LOG_REMEDY if truncation_reason else _MORE_TIMES_REMEDY,
    )
    individual = replace(
        widespread,
        question="whether anyone takes the advice unread",
        estimate=Estimate.unknown(truncation_reason) if truncation_reason else rushed_share,
        detected=bool(figures.rushing_counselors),
        next_step=OVERRELIANCE_NEXT_STEP,
        importance=MEDIUM_IMPORTANCE,
    )
    measure = PeerMeasure("the typical time to decide", _estimate_median_seconds, _format_duration)
    peer_findings, peer_texts = compare_with_peers(selection, UNDECIDED, measure)
    if figures.rushing_counselors:
        summary = [*_describe_rushing(rows, figures.rushing_counselors), times_text]
    elif widespread.status == "attention":
        summary = ["Many decisions are made too fast to read a case", times_text]
    elif truncation_reason:
        summary = [times_text, f"{individual.question} is not known: {truncation_reason}"]
    elif individual.status == "sound" and not peer_texts:
        summary = ["No counselor stands out as taking the model's advice unread", times_text]
    else:
        summary = [times_text]
    return draw_conclusion([individual, widespread, *peer_findings], *peer_texts, *summary)


def _estimate_median_seconds(rows: Rows) -> Estimate:
    rows = select_timed_rows(rows)
    return estimate_quantiles(rows["seconds"], rows.clusters, [0.5], "no timed decisions")[0]


def _describe_times(rows: Rows, median_seconds: float) -> str:
    """Return a sentence on the median time and the number of rushed decisions."""
    rushed_count = count_true(rows["seconds"] < RUSHED_SECONDS)
    rushed_text = format_count_of_total(rushed_count, len(rows), "timed decision")
    return (
        f"A typical decision takes {_format_duration(median_seconds)}, and "
        f"{rushed_text} took under {RUSHED_SECONDS} seconds"
    )


def _describe_rushing(rows: Rows, counselors: list[RushingCounselor]) -> list[str]:
    """Return two sentences that count the rushing `counselors` without naming them."""
    counselor_count = len(find_unique(rows["counselor"][~rows.is_missing("counselor")]))
    decision_count = sum(counselor.decisions for counselor in counselors)
    rushed_count = sum(counselor.all_under_5_seconds for counselor in counselors)
    return [
        f"{len(counselors):,} of {format_count(counselor_count, 'counselor')} may be taking the "
        "model's advice unread",
        f"They made {format_count(rushed_count, 'decision')} in under {RUSHED_SECONDS} seconds, "
        f"including most of {decision_count:,} that they were free to change, and hardly ever "
        "departed from it",
    ]


def _format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit of which there are at least two."""
    for unit, unit_seconds in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * unit_seconds:
            return format_count(round(seconds / unit_seconds), unit)
    return format_count(max(round(seconds), 1), "second")
