"""Build the finding of the `counselors` audit."""

from collections.abc import Mapping, Sequence

import numpy as np

from finalsay.audits.core.findings import (
    FIRM_ALPHA,
    LOW_IMPORTANCE,
    MORE_DECISIONS_REMEDY,
    Conclusion,
    Finding,
    draw_conclusion,
    report_not_applicable,
    report_unknown,
)
from finalsay.audits.core.formatting import describe_empty_selection
from finalsay.audits.core.outcomes import TRUNCATED_LOG_REMEDY, find_truncation_reason
from finalsay.audits.core.selection import Selection
from finalsay.audits.core.splits import hides_counselors
from finalsay.audits.counselors.schema import CounselorFigures, FunnelLimit
from finalsay.schemas.estimates import Estimate
from finalsay.text import format_count

MIN_COUNSELOR_COUNT = 5
MAX_SOUND_FLAG_RATIO = 4
"""The status is `sound` only if a counselor with a median caseload is flagged at this ratio."""
FLAG_CAVEAT = "This is a reason to ask, not a finding about a person"
_QUESTION = "whether anyone overrides far more or less than colleagues"
_NEXT_STEP = "Read some of the cases with the counselor, who may know what the records leave out"
_HIDDEN_COUNSELORS_NEXT_STEP = (
    "This program hides who its counselors are, so raise it with the whole team"
)


def summarize_counselors(
    selection: Selection,
    groups: Mapping[str, CounselorFigures],
    reason: str | None,
    funnel: Sequence[FunnelLimit],
) -> Conclusion:
    """Return the audit's finding. `reason` says why counselors were not compared, or is None."""
    if not groups:
        return report_not_applicable(describe_empty_selection(selection))
    if reason:
        remedy = (
            TRUNCATED_LOG_REMEDY
            if find_truncation_reason(selection.rows)
            else MORE_DECISIONS_REMEDY
        )
        return report_unknown(f"Counselors cannot be compared, because {reason}", remedy=remedy)
    compared = {name: figures for name, figures in groups.items() if figures.expected is not None}
    if not compared:
        return report_unknown(
            "There are too few decisions to compare", remedy=MORE_DECISIONS_REMEDY
        )
    flagged = [figures for figures in compared.values() if figures.flag]
    if not flagged:
        return _summarize_no_flags(compared, funnel)
    verb = "stands" if len(flagged) == 1 else "stand"
    lead = (
        f"{len(flagged):,} of {format_count(len(compared), 'counselor')} {verb} out, given their "
        "cases"
    )
    are_counselors_hidden = hides_counselors(selection.rows.program)
    flag_sentences = [
        _describe_flagged_counselors(flagged, flag, are_counselors_hidden)
        for flag in ("high", "low")
    ]
    finding = Finding(
        question=_QUESTION,
        estimate=Estimate.unknown("someone stands out"),
        threshold=MAX_SOUND_FLAG_RATIO,
        detected=min(figures.p_value or 0 for figures in flagged) < FIRM_ALPHA,
        next_step=_HIDDEN_COUNSELORS_NEXT_STEP if are_counselors_hidden else _NEXT_STEP,
        importance=LOW_IMPORTANCE,
    )
    caveat = FLAG_CAVEAT if finding.detected else f"{FLAG_CAVEAT}, and it could still be chance"
    return draw_conclusion([finding], lead, *flag_sentences, caveat)


def _describe_flagged_counselors(
    flagged: Sequence[CounselorFigures], flag: str, are_counselors_hidden: bool
) -> str | None:
    """Return a sentence on the counselors with `flag`, or None if there are none.

    It names no counselor, because the overview page shows it and is not access-logged.
    """
    if not (matching := [figures for figures in flagged if figures.flag == flag]):
        return None
    subject = "One" if len(matching) == 1 else f"{len(matching):,} of them"
    if len(matching) == len(flagged):
        subject = "That counselor" if len(matching) == 1 else "They"
    if are_counselors_hidden:
        return (
            f"{subject} overrode the model far {'more' if flag == 'high' else 'less'} than "
            "colleagues"
        )
    observed = sum(figures.observed or 0 for figures in matching)
    decision_count = sum(figures.n for figures in matching)
    expected = round(sum(figures.expected or 0 for figures in matching))
    expected_text = f"about {expected:,}" if expected else "hardly any"
    return (
        f"{subject} overrode the model in {observed:,} of "
        f"{format_count(decision_count, 'decision')}, where colleagues with such cases would "
        f"override {expected_text}"
    )


def _summarize_no_flags(
    compared: Mapping[str, CounselorFigures], funnel: Sequence[FunnelLimit]
) -> Conclusion:
    """Return the finding for no flagged counselor, with the ratio that a flag would need."""
    median_expected = np.median([figures.expected or 0 for figures in compared.values()])
    upper_limits = [limit.high or np.nan for limit in funnel]
    flag_ratio = np.interp(median_expected, [limit.expected for limit in funnel], upper_limits)
    lead = f"None of the {len(compared):,} counselors stands out"
    if len(compared) == 1:
        lead = "This counselor does not stand out"
    lead += " in how often they override the model, given their cases"
    if np.isnan(flag_ratio):
        limitation = "With so few decisions each, even a large difference could be chance or habit"
        return report_unknown(lead, limitation, remedy=MORE_DECISIONS_REMEDY)
    sensitivity_text = (
        f"It would take about {flag_ratio:.1f} times the expected number of overrides to stand out"
    )
    finding = Finding(
        question=_QUESTION,
        estimate=Estimate(high=float(flag_ratio), n=len(compared)),
        threshold=MAX_SOUND_FLAG_RATIO,
        next_step=_NEXT_STEP,
    )
    if finding.status != "sound":
        sensitivity_text += ", so a large difference could hide"
    return draw_conclusion([finding], lead, sensitivity_text)
