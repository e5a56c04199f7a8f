"""Build the finding of the `overrides` audit."""

from scipy.special import bdtr

from finalsay.audits.core.findings import (
    FIRM_ALPHA,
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
    format_share,
    join_sentences,
)
from finalsay.audits.core.outcomes import TRUNCATED_LOG_REMEDY, find_truncation_reason
from finalsay.audits.core.peers import PeerMeasure, compare_with_peers
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import ADVICE_HIDDEN, INCOMPLETE, Selection
from finalsay.audits.overrides.schema import CounselorSpread, OverridesFigures
from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import BoolArray
from finalsay.stats.columns import count_true
from finalsay.stats.intervals import estimate_rate
from finalsay.text import format_count, format_list

LOW_OVERRIDE_RATE = 0.02
MAJORITY_SHARE = 0.5
MIN_WIDE_SPREAD = 0.25
MIN_REPORTED_AUC = 0.55
"""The lowest AUC at which the summary describes a pattern in the overrides."""
MIN_FREE_DECISION_COUNT = 30
MAX_RESCORED_SHARE = 0.02
MAX_NAMED_FEATURE_COUNT = 3
EXCLUSIONS = {**INCOMPLETE, **ADVICE_HIDDEN}

type _Check = tuple[Finding, str | None]
"""A finding, and the sentence that states its harm."""


def summarize_overrides(selection: Selection, figures: OverridesFigures) -> Conclusion:
    """Return the audit's conclusion, with a sentence on each harm before the counts."""
    rows = selection.rows
    appeals_text = _describe_corrections_and_appeals(figures)
    harms = [
        check
        for check in (
            _check_rescoring(rows, figures),
            _check_appeals(figures),
            _check_spread(figures),
        )
        if check[0].status == "attention"
    ]
    if obstacle := _explain_missing_rates(selection, figures):
        if not harms:
            obstacle["summary"] = join_sentences(obstacle["summary"], appeals_text)
            return obstacle
        findings, texts = zip(*harms, strict=True)
        return draw_conclusion(findings, *texts, appeals_text, obstacle["summary"])

    checks = [*_check_rates(figures), *harms]
    measure = PeerMeasure(
        "the share of changeable decisions that counselors overrode",
        estimate_free_override_rate,
        format_share,
    )
    peer_findings, peer_texts = compare_with_peers(selection, EXCLUSIONS, measure)
    return draw_conclusion(
        [*(finding for finding, _ in checks), *peer_findings],
        *peer_texts,
        *(text for finding, text in checks if finding.status == "attention"),
        _describe_override_counts(rows),
        _describe_override_pattern(figures),
        appeals_text,
    )


def estimate_free_override_rate(rows: Rows) -> Estimate:
    """Estimate the override rate over the decisions that counselors were free to change."""
    return estimate_rate(
        rows["override"], rows.clusters, get_overridable_mask(rows), "no decision could be changed"
    )


def _explain_missing_rates(selection: Selection, figures: OverridesFigures) -> Conclusion | None:
    """Return the conclusion for rows whose override rates mean nothing, or else None."""
    rows = selection.rows
    if not figures.n:
        return report_not_applicable(describe_empty_selection(selection))
    if reason := find_truncation_reason(rows):
        limitation = "How often counselors depart from the model cannot be known"
        return report_unknown(limitation, reason, remedy=TRUNCATED_LOG_REMEDY)
    if not rows["may_override"].any() and not rows["override"].any():
        return report_not_applicable("The policy does not let counselors change the model's level")
    return None


def _check_rates(figures: OverridesFigures) -> list[_Check]:
    """Test whether overrides are too rare and, if the model denies anyone, too frequent."""
    rate = figures.free_override_rate
    rare = Finding(
        question="whether counselors depart from the model often enough to matter",
        estimate=rate if rate.n >= MIN_FREE_DECISION_COUNT else Estimate.unknown("too few rows"),
        threshold=LOW_OVERRIDE_RATE,
        direction="below",
        next_step=OVERRELIANCE_NEXT_STEP,
    )
    frequent = Finding(
        question="whether they overturn most of its denials",
        estimate=figures.denial_override_rate,
        threshold=MAJORITY_SHARE,
        next_step="Read the reasons that counselors give, and decide whether the model or its "
        "threshold still fits the program",
    )
    checks: list[_Check] = [
        (rare, "Counselors almost never depart from the model, so their review changes little")
    ]
    if frequent.estimate.n:
        checks.append((frequent, "Counselors overturn most of the model's denials"))
    return checks


def _check_appeals(figures: OverridesFigures) -> _Check:
    finding = Finding(
        question="whether most appeals succeed",
        estimate=figures.reversal_rate,
        threshold=MAJORITY_SHARE,
        next_step="Find out what the rulings saw that the first decisions missed, and review "
        "similar denials that nobody appealed",
    )
    return finding, "Most appeals succeed"


def _check_spread(figures: OverridesFigures) -> _Check:
    text = _describe_counselor_spread(figures.counselor_spread)
    finding = Finding(
        question="whether counselors differ widely",
        estimate=Estimate.unknown("the spread has no interval"),
        threshold=MIN_WIDE_SPREAD,
        detected=text is not None,
        next_step="Have counselors discuss the same sample cases, and agree when to override. "
        "Declare that training as an intervention to test it",
        importance=LOW_IMPORTANCE,
    )
    return finding, text


def _check_rescoring(rows: Rows, figures: OverridesFigures) -> _Check:
    """Test whether edited inputs turn denials into grants more often than the reverse.

    Honest corrections go both ways, so the two counts are compared by an exact sign test.
    """
    to_grant, to_denial = figures.rescored_denials or 0, figures.rescored_grants or 0
    share = estimate_rate(
        rows["rescored_denial"], rows.clusters, rows["rescored_denial"] | ~rows["model_grant"]
    )
    is_one_sided = to_grant > 0 and bdtr(to_denial, to_grant + to_denial, 0.5) < FIRM_ALPHA
    finding = Finding(
        question="whether inputs are edited to turn denials into grants",
        estimate=share,
        threshold=MAX_RESCORED_SHARE,
        detected=bool(is_one_sided) and (share.value or 0) >= MAX_RESCORED_SHARE,
        next_step="Check a sample of the edited cases against their documents, and remind "
        "counselors to record a disagreement as an override",
    )
    text = (
        f"{format_count(to_grant, 'denial')} became grants when the case was scored again with "
        f"other inputs, against {to_denial:,} the other way"
    )
    return finding, text


def _describe_corrections_and_appeals(figures: OverridesFigures) -> str | None:
    """Return a sentence on corrections, appeals and rulings, or None if there are none."""
    clauses = []
    if figures.corrections:
        clauses.append(f"{format_count(figures.corrections, 'decision')} corrected an earlier one")
    if figures.appeals:
        clauses.append(f"{format_count(figures.appeals, 'denial')} went to appeal")
    if figures.rulings:
        clauses.append(
            f"{figures.reversals:,} of {format_count(figures.rulings, 'ruling')} reversed the "
            "denial"
        )
    return f"Afterwards, {format_list(clauses)}" if clauses else None


def get_overridable_mask(rows: Rows) -> BoolArray:
    """Return the mask of rows in which the policy let the counselor change the level."""
    is_overridable: BoolArray = rows["may_override"] & ~(rows["forced"] | rows["by_supervisor"])
    return is_overridable


def _describe_override_counts(rows: Rows) -> str:
    """Return a sentence that counts the overrides in each direction."""
    is_counselor_override = rows["override"] & ~rows["by_supervisor"]
    text = (
        "Counselors changed the model's level in "
        f"{format_count_of_total(count_true(is_counselor_override), len(rows))}"
    )
    if supervisor_count := count_true(rows["override"] & ~is_counselor_override):
        text += f" and supervisors in {supervisor_count:,} more"
    clauses = []
    if denial_count := count_true(~rows["model_grant"]):
        granted_count = count_true(
            is_counselor_override & ~rows["model_grant"] & rows["final_grant"]
        )
        clauses.append(
            f"gave {rows.program.wording.benefit} to {granted_count:,} of the "
            f"{format_people_count(denial_count)} whom the model would have refused "
            f"({format_share(granted_count / denial_count)})"
        )
    if refused_count := count_true(
        is_counselor_override & rows["model_grant"] & ~rows["final_grant"]
    ):
        clauses.append(
            f"refused {format_people_count(refused_count)} whom the model would have accepted"
        )
    subject = "counselors" if supervisor_count else "they"
    return f"{text}; {subject} {', and '.join(clauses)}" if clauses else text


def _describe_override_pattern(figures: OverridesFigures) -> str | None:
    """Return a sentence on the features that predict overrides, or None if they are too weak."""
    override_auc = figures.override_auc
    if not (
        override_auc.is_above(0.5)
        and (override_auc.value or 0) >= MIN_REPORTED_AUC
        and figures.override_features
    ):
        return None
    conditions = format_list(
        feature.words for feature in figures.override_features[:MAX_NAMED_FEATURE_COUNT]
    )
    return f"Denials were overturned more often where {conditions}"


def _describe_counselor_spread(spread: CounselorSpread) -> str | None:
    """Return a sentence on the counselors' spread, or None unless it is wide and significant."""
    if spread.low is None or spread.high is None or spread.p_value is None:
        return None
    if spread.p_value >= FIRM_ALPHA or spread.high - spread.low < MIN_WIDE_SPREAD:
        return None
    return (
        "Counselors differ widely in how often they depart from the model: some in about "
        f"{format_share(spread.low)} of the cases that they are free to decide, and others in "
        f"about {format_share(spread.high)}"
    )
