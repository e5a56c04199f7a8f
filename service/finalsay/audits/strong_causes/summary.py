"""The status, summary text and notes of the `strong-causes` audit."""

from collections.abc import Mapping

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
    format_rate,
    join_sentences,
)
from finalsay.audits.core.labels import format_feature_label, format_value_label
from finalsay.audits.core.outcomes import TRUNCATED_LOG_REMEDY, find_truncation_reason
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import Selection
from finalsay.audits.strong_causes.fit import MAX_FIT_ROW_COUNT
from finalsay.audits.strong_causes.schema import CausesFigures, CausesQuery, PooledFit, Target
from finalsay.program import Program
from finalsay.schemas.estimates import Estimate
from finalsay.stats.columns import count_true
from finalsay.stats.design_matrix import Term
from finalsay.text import format_list

TARGET_LABELS: dict[Target, str] = {
    "final": "final decisions",
    "adjustment": "overrides of the model",
    "initial": "judgements before any advice",
}
BLIND_FIRST_REMEDY = "A blind-first arm would show counselors' own judgement on every case"
MIN_SHARED_FRACTION = 0.5
_DIRECTION_PHRASES = {
    "level": "judge the risk higher",
    "up": "raise the model's level more often",
    "down": "lower the model's level more often",
    "either": "override more often, in both directions,",
}


def describe_column(program: Program, term: Term, directions: Mapping[str, bool]) -> str:
    """Return a sentence on what `term` predicts.

    `directions` maps keys of `_DIRECTION_PHRASES` to whether high values predict them.
    """
    subjects = [f"“{format_feature_label(program, term.feature)}”", "it"]
    clauses = [
        f"{_DIRECTION_PHRASES[direction]} when {subject} is "
        f"{_describe_term_value(program, term, is_high)}"
        for subject, (direction, is_high) in zip(subjects, directions.items(), strict=False)
    ]
    return join_sentences(f"Counselors {', and '.join(clauses)}")


def _describe_term_value(program: Program, term: Term, is_high: bool) -> str:
    if term.kind == "number":
        return "above average" if is_high else "below average"
    if term.kind == "missing":
        return "not recorded" if is_high else "recorded"
    if term.kind == "boolean":
        return "“yes”" if is_high else "“no”"
    return (
        f"{'' if is_high else 'not '}“{format_value_label(program, term.feature, str(term.value))}”"
    )


def quote_features(program: Program, features: list[str]) -> str:
    return format_list((f"“{format_feature_label(program, name)}”" for name in features), 7)


def fits_poorly(fit: PooledFit | None) -> bool:
    return (
        fit is not None and fit.shared.value is not None and fit.shared.value < MIN_SHARED_FRACTION
    )


def describe_pooled_fit(fit: PooledFit | None) -> str:
    """Return a sentence on how well the pooled causes describe individual counselors."""
    pooled = "The causes are pooled over all counselors"
    if fit is None or fit.shared.value is None:
        return f"{pooled}, and it is not known how well they describe each one"
    if fits_poorly(fit):
        return (
            f"{pooled} and fit them poorly: they capture only about {format_rate(fit.shared)} of "
            "what each counselor weighs"
        )
    return f"{pooled}, and capture about {format_rate(fit.shared)} of what each counselor weighs"


def build_finding(selection: Selection, figures: CausesFigures, query: CausesQuery) -> Conclusion:
    """Return the audit's status, summary and remedy."""
    rows, target_label = selection.rows, TARGET_LABELS[query.target]
    if not len(rows):
        return report_not_applicable(describe_empty_selection(selection))
    if truncation_reason := find_truncation_reason(rows):
        return report_unknown(
            f"What counselors weigh is not known: {truncation_reason}", remedy=TRUNCATED_LOG_REMEDY
        )
    strong = [cause.feature for cause in figures.causes if cause.beyond_chance]
    weak = [cause.feature for cause in figures.causes if not cause.beyond_chance]
    if not strong:
        reason = "no recorded feature stands out more than chance would" if weak else figures.reason
        return report_unknown(
            f"The data cannot tell what counselors' {target_label} go with: {reason}",
            remedy=BLIND_FIRST_REMEDY
            if query.target == "adjustment"
            else "More decisions would help",
        )
    finding = Finding(
        question="whether counselors weigh the same things as each other",
        estimate=figures.fit.shared if figures.fit else Estimate.unknown("not measured"),
        threshold=MIN_SHARED_FRACTION,
        direction="below",
        next_step="Have counselors discuss the same few cases, and agree on what should count. "
        "Declare that training as an intervention to test it",
        importance=LOW_IMPORTANCE,
        remedy="More decisions from each of several named counselors would settle it",
    )
    return draw_conclusion(
        [finding],
        f"Counselors' {target_label} go most with {quote_features(rows.program, strong)}",
        _describe_model_agreement(rows) if query.target == "final" else None,
        f"The place of {quote_features(rows.program, weak)} on the list could be chance"
        if weak
        else None,
        describe_pooled_fit(figures.fit) if fits_poorly(figures.fit) else None,
        _describe_sparsity(figures),
    )


def _describe_model_agreement(rows: Rows) -> str | None:
    """Return a caveat if most final levels equal the advice."""
    agreement_count = count_true(rows["advice"] & (rows["final_level"] == rows["model_level"]))
    if 2 * agreement_count <= len(rows):
        return None
    return (
        f"They kept the model's level in {format_count_of_total(agreement_count, len(rows))}, so "
        "these may be the model's reasons and not their own"
    )


def _describe_sparsity(figures: CausesFigures) -> str | None:
    sparsity = figures.sparsity
    if sparsity is None or sparsity.all_counselors.columns is None:
        return None
    return (
        f"It takes {sparsity.all_counselors.columns} of {sparsity.columns_offered} recorded "
        "details to predict all counselors together; one counselor needs fewer, partly from "
        "having fewer rows"
    )


def build_notes(figures: CausesFigures, query: CausesQuery) -> list[str]:
    """Return the caveats on interpreting the causes."""
    caveats = [
        "A cause here is a feature that predicts decisions. A related one may stand in for it."
    ]
    if figures.causes and not fits_poorly(figures.fit):
        caveats.append(join_sentences(describe_pooled_fit(figures.fit)))
    if figures.n > MAX_FIT_ROW_COUNT and not query.penalty:
        caveats.append(f"The causes are fitted on a sample of {MAX_FIT_ROW_COUNT:,} decisions.")
    if query.target == "final":
        caveats.append(
            "To see what counselors themselves weigh, choose their overrides or their initial "
            "judgements as the target."
        )
    elif query.target == "adjustment" and not query.condition:
        caveats.append(
            "This fit does not compare cases with the same advice, so it can mistake features that "
            "only the model uses for the counselors' own."
        )
    return caveats
