"""The status, summary text and notes of the `confidence-by-overlap` audit."""

from dataclasses import replace

import numpy as np

from finalsay.audits.confidence_by_overlap.effect import (
    NO_CONTROL_REASON,
    NO_TREATED_REASON,
    ComparedArms,
)
from finalsay.audits.confidence_by_overlap.overlap import NO_FEATURES_REASON, Overlap
from finalsay.audits.confidence_by_overlap.schema import OverlapFigures, OverlapQuery
from finalsay.audits.core.experiments import build_assignment_notes
from finalsay.audits.core.findings import (
    FIRM_ALPHA,
    LOW_IMPORTANCE,
    MEDIUM_IMPORTANCE,
    Conclusion,
    Finding,
    draw_conclusion,
    is_clear,
    report_not_applicable,
    report_unknown,
)
from finalsay.audits.core.formatting import (
    describe_empty_selection,
    find_largest_plausible_difference,
    join_sentences,
)
from finalsay.audits.core.outcomes import TRUNCATED_LOG_REMEDY, find_truncation_reason
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import Selection
from finalsay.audits.strong_causes.summary import (
    BLIND_FIRST_REMEDY,
    TARGET_LABELS,
    describe_pooled_fit,
    fits_poorly,
    quote_features,
)
from finalsay.schemas.estimates import Estimate
from finalsay.text import format_count

VERDICT_ALPHA = 0.05
MIN_EFFECT = 0.1
"""In points of confidence. It equals one decision in ten rated one point higher."""
SMALL_TRIAL_UNIT_COUNT = 12
_BELIEFS_PHRASE = "what counselors already believe"
_QUESTION = f"whether factors that match {_BELIEFS_PHRASE} add to their confidence"
_INCONCLUSIVE_SUMMARY = f"The data cannot tell {_QUESTION}"
_WHOLE_SCALE_REMEDY = "Ask counselors to use the whole scale"
_EXPERIMENT_REMEDY = (
    "An experiment that shows the factors to some offices and not to others would tell"
)


def build_finding(
    selection: Selection, figures: OverlapFigures, overlap: Overlap, unit: str
) -> Conclusion:
    """Return the audit's status, summary and remedy."""
    if not len(selection.rows):
        return report_not_applicable(describe_empty_selection(selection))
    if reason := find_truncation_reason(selection.rows):
        return report_unknown(f"{_INCONCLUSIVE_SUMMARY}: {reason}", remedy=TRUNCATED_LOG_REMEDY)
    if figures.verdict != "inconclusive":
        return _summarize_significant_effect(figures, unit)
    if not overlap.causes:
        record_features_remedy = (
            "Record the features with each case, or name the beliefs with causes=a,b,c"
        )
        remedy = (
            record_features_remedy if overlap.reason == NO_FEATURES_REASON else BLIND_FIRST_REMEDY
        )
        return report_unknown(f"{_INCONCLUSIVE_SUMMARY}: {figures.reason}", remedy=remedy)
    if figures.reason in (NO_CONTROL_REASON, NO_TREATED_REASON):
        return report_unknown(
            f"{_INCONCLUSIVE_SUMMARY}: {figures.reason}", remedy=_EXPERIMENT_REMEDY
        )
    if figures.p_value is None:
        remedy = f"More decisions would help, with each {unit} in one arm and both on one model"
        return report_unknown(f"{_INCONCLUSIVE_SUMMARY}: {figures.reason}", remedy=remedy)
    if not overlap.has_confirmed_cause:
        return report_unknown(
            f"{_INCONCLUSIVE_SUMMARY}: no belief that they share stands out from chance",
            describe_pooled_fit(figures.fit),
            remedy=BLIND_FIRST_REMEDY
            if overlap.target == "adjustment"
            else _suggest_larger_sample(figures, unit),
        )
    if (figures.smallest_p or 0) > VERDICT_ALPHA:
        needed = f"It takes at least three {unit}s in each arm"
        if not selection.rows.is_missing("stratum").all():
            needed = f"Within these strata it takes more {unit}s (five pairs are enough)"
        return report_unknown(
            f"{_INCONCLUSIVE_SUMMARY}: too few {unit}s are compared to rule out chance",
            remedy=f"{needed}, and there are {figures.units} in all",
        )
    if figures.crowded_rating:
        return report_unknown(
            f"{_INCONCLUSIVE_SUMMARY}: so many ratings are {figures.crowded_rating} out of 5 that "
            "the end of the scale could hide an effect, or create one",
            remedy=_WHOLE_SCALE_REMEDY,
        )
    return _summarize_inconclusive_effect(figures, unit)


def _summarize_significant_effect(figures: OverlapFigures, unit: str) -> Conclusion:
    """Return the finding for the verdicts `overlap_matters` and `reversed`."""
    size = abs(figures.adjusted_effect.value or 0)
    if figures.verdict == "overlap_matters":
        p_value, importance = figures.p_value, MEDIUM_IMPORTANCE
        summary = "Counselors' confidence depends on whether the factors shown match their beliefs"
        gap = f"It ends {_format_points(size)} higher with matching factors than with others"
    else:
        p_value, importance = figures.p_below, LOW_IMPORTANCE
        summary = (
            f"Factors that match {_BELIEFS_PHRASE} give them less confidence than other factors do"
        )
        gap = f"The gap is {_format_points(size)}"
    parts = summary, f"{gap}, on a scale of 1 to 5", _describe_effects_by_overlap(figures)
    # With few offices the smallest possible p-value exceeds the threshold, so accept that.
    is_firm = size >= MIN_EFFECT and (p_value or 1) <= max(FIRM_ALPHA, figures.smallest_p or 0)
    finding = replace(_build_effect_finding(figures, unit), detected=is_firm, importance=importance)
    qualifiers = {
        "sound": "The gap is too small to matter",
        "unknown": "The evidence is not yet strong",
    }
    return draw_conclusion(
        [finding], *parts, qualifiers.get(finding.status), _describe_decision_effect(figures)
    )


def _describe_decision_effect(figures: OverlapFigures) -> str | None:
    if not is_clear(effect := figures.decision_effect) or effect.value is None:
        return None
    direction = "more" if effect.value > 0 else "less"
    return (
        f"With matching factors they also follow the advice {direction} "
        f"often, by {abs(effect.value) * 100:.1f} in 100 decisions"
    )


def _build_effect_finding(figures: OverlapFigures, unit: str) -> Finding:
    """Return the finding on the adjusted effect, for a test that detected none."""
    return Finding(
        question=_QUESTION,
        estimate=figures.adjusted_effect,
        threshold=MIN_EFFECT,
        direction="either",
        detected=False,
        next_step="Tell counselors that familiar factors do not make the advice more reliable, "
        "and do not use their confidence to choose which cases get a second look. To test a "
        "remedy, give some offices balanced factors as an intervention",
        remedy=_suggest_larger_sample(figures, unit),
    )


def _describe_effects_by_overlap(figures: OverlapFigures) -> str:
    """State the effect at high and at low overlap, which their difference does not show."""
    high, low = map(_describe_change, (figures.effect_at_high, figures.effect_at_low))
    if not high and not low:
        return "It is not clear which kind moves it, compared with showing no factors"
    return (
        f"Compared with showing no factors, matching ones {high or 'make no clear difference'}, "
        f"and others {low or 'make no clear difference'}"
    )


def _describe_change(effect: Estimate) -> str | None:
    if effect.value is None or not (effect.is_above(0) or effect.is_below(0)):
        return None
    return f"{'raise' if effect.value > 0 else 'lower'} it by {_format_points(abs(effect.value))}"


def _summarize_inconclusive_effect(figures: OverlapFigures, unit: str) -> Conclusion:
    """Return the finding for an inconclusive test, by the largest effect still plausible."""
    max_effect = find_largest_plausible_difference([figures.adjusted_effect])
    if max_effect is None:
        reason = "the ratings of confidence do not vary enough to compare"
        return report_unknown(f"{_INCONCLUSIVE_SUMMARY}: {reason}", remedy=_WHOLE_SCALE_REMEDY)
    size = f"{_format_points(max_effect)} on a scale of 1 to 5"
    if fits_poorly(figures.fit):
        return report_unknown(
            f"{_INCONCLUSIVE_SUMMARY}, because counselors differ in what they believe",
            describe_pooled_fit(figures.fit),
            "An effect of each one's own beliefs would not show here",
            remedy="Run this audit for each group of counselors who weigh the same features",
        )
    finding = _build_effect_finding(figures, unit)
    if finding.status == "sound":
        return draw_conclusion(
            [finding],
            f"Factors that match {_BELIEFS_PHRASE} make little or no difference to their "
            "confidence",
            f"Any effect is at most {size}",
        )
    return draw_conclusion(
        [finding],
        _INCONCLUSIVE_SUMMARY,
        f"There is no clear effect, though one of up to {size} is possible",
    )


def _suggest_larger_sample(figures: OverlapFigures, unit: str) -> str:
    if unit == "case" or (figures.units or 0) > SMALL_TRIAL_UNIT_COUNT:
        return "More decisions in both arms would settle it"
    return f"More {unit}s in the experiment would settle it; it has {figures.units}"


def _format_points(size: float) -> str:
    return f"{size:.2f} points"


def build_notes(
    rows: Rows,
    query: OverlapQuery,
    overlap: Overlap,
    contrast: ComparedArms,
    overall: OverlapFigures,
) -> list[str]:
    """Return the caveats on the causes, the cutoffs and the assignment."""
    caveats = []
    if overlap.causes and overlap.target and query.causes is None:
        names = quote_features(rows.program, overlap.causes)
        source = f"Counselors' beliefs are taken from their {TARGET_LABELS[overlap.target]}"
        caveats.append(
            join_sentences(
                f"{source}, which go most with {names}", describe_pooled_fit(overlap.fit)
            )
        )
    if overlap.unconfirmed_causes:
        names = quote_features(rows.program, overlap.unconfirmed_causes)
        caveats.append(f"The place of {names} among the causes could be chance.")
    if overlap.target == "final":
        caveats.append("Final decisions follow the model, so these may be its reasons, not theirs.")
    if overall.effect.value is None:
        return caveats
    caveats.append(
        f"A case's factors count as matching when at least {overall.k} of them are causes, and as "
        f"not matching when at most {overall.l} are."
    )
    compared, unit = (contrast.treated | contrast.control)[rows.index], contrast.unit
    if overall.exact and overall.smallest_p and overall.smallest_p >= 0.01:
        caveats.append(
            f"With {format_count(overall.units or 0, unit)}, even the clearest result would arise "
            f"by chance 1 time in {round(1 / overall.smallest_p)}."
        )
    caveats += build_assignment_notes(rows.filter(compared), unit)
    if unit != "case" and (unnamed_count := np.count_nonzero(rows.is_missing(unit) & compared)):
        caveats.append(f"{unnamed_count:,} decisions name no {unit}, and are in the table only.")
    if query.direction:
        caveats.append(
            "Showing the factors may itself change who overrides, so the arms are less alike here "
            "than over all decisions."
        )
    return caveats
