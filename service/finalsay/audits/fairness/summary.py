"""Build the finding of the `fairness` audit."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from math import floor
from operator import attrgetter
from typing import NamedTuple

from finalsay.audits.core.findings import (
    HIGH_IMPORTANCE,
    LOW_IMPORTANCE,
    MEDIUM_IMPORTANCE,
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
    format_count_of_total,
    format_per_100,
    format_rate,
)
from finalsay.audits.core.labels import format_group_phrase, format_split_label
from finalsay.audits.core.like_for_like import LEVELS_ONLY_NOTE
from finalsay.audits.core.outcomes import (
    TRUNCATED_LOG_REMEDY,
    explain_insufficient_outcomes,
    find_truncation_reason,
    get_decision_effect_caveat,
)
from finalsay.audits.core.selection import Selection
from finalsay.audits.core.splits import (
    is_demographic_split,
)
from finalsay.audits.fairness.calibration import OBSERVABLE_ONLY_NOTE
from finalsay.audits.fairness.pairs import (
    GroupPair,
    apply_bonferroni_correction,
)
from finalsay.audits.fairness.schema import (
    FairnessFigures,
)
from finalsay.audits.fairness.treatment import NO_CHOICE_REASON, NOT_DEMOGRAPHIC_REASON
from finalsay.schemas.estimates import MIN_GROUP_SIZE, Estimate

SMALL_GAP = 0.03
LARGE_GAP = 0.1
VERY_LARGE_GAP = 0.2
LARGE_RELATIVE_GAP = 1 / 3
"""Where grants are rare, a gap is large at this fraction of the higher rate."""
MIN_TREATMENT_GAP = 0.03
"""Without scores it is `LARGE_GAP`, because groups can differ in risk within a level."""
MIN_INTERCEPT_BIAS = 0.25
"""In log-odds: about six percentage points at a risk of 0.5."""
CALIBRATION_EQUIVALENCE_MARGIN = 0.35
"""An intercept bias within this many log-odds of zero counts as equal calibration."""
MAX_SOUND_INTERCEPT_BIAS = 0.7
MAX_SOUND_GAP = 0.15
"""The status is `sound` only if the interval of every gap in grants lies within this size."""
_MORE_DECISIONS_REMEDY = "More decisions in each group would settle it"


class Statement(NamedTuple):
    """The findings on one question, and the summary's sentence on them."""

    findings: Sequence[Finding]
    text: str | None = None
    is_significant: bool = True

    @property
    def importance(self) -> float:
        harms = (finding for finding in self.findings if finding.status == "attention")
        return max((finding.importance for finding in harms), default=0)


@dataclass(frozen=True)
class FairnessSummarizer:
    """Builds the finding from every comparable group's figures, before suppression."""

    selection: Selection
    by: str
    groups: Mapping[str, FairnessFigures]
    reference: str
    pairs: Sequence[GroupPair]
    suppressed_groups: Set[str]
    """The groups for which the summary must not give an exact figure."""
    uses_logit_scale: bool

    def summarize(self) -> Conclusion:
        """Return the audit's conclusion, with the most important statement first."""
        program = self.selection.rows.program
        treatment = [self._check_treatment(field) for field in ("treatment_gap", "refusal_gap")]
        is_unequal = any(statement.text for statement in treatment)
        # If decisions affect outcomes, unequal treatment confounds the calibration test.
        is_confounded = is_unequal and get_decision_effect_caveat(self.selection.rows)
        # So does a gap in which of the tested cases the counselors made unobservable.
        overturns, refusals = treatment
        selecting = refusals if program.outcome.observed == "granted" else overturns
        is_selected = selecting.text and self._is_calibration_partial()
        calibration = Statement([]) if is_confounded or is_selected else self._check_calibration()
        appeals = self._check_appeal_gap()
        is_explained_by_risk = (
            not (is_unequal or calibration.text or appeals.text)
            and self._is_calibration_equivalent()
        )
        statements = [
            *treatment,
            appeals,
            self._check_benefit_gap(is_explained_by_risk),
            Statement([], None if overturns.text else self._describe_gap_between_units()),
            calibration,
            self._check_error_gaps(),
        ]
        statements.sort(key=lambda statement: (-statement.importance, not statement.is_significant))
        findings = [finding for statement in statements for finding in statement.findings]
        # The obstacle to an untested question is the remedy, before any need for more rows.
        findings.sort(key=lambda finding: finding.estimate.low is not None)
        if not is_demographic_split(program, self.by):
            findings = [replace(finding, importance=LOW_IMPORTANCE) for finding in findings]
        return draw_conclusion(findings, *(statement.text for statement in statements))

    def _list_pairs(self, *figures: str) -> list[GroupPair]:
        return [pair for pair in self.pairs if pair.figure in figures]

    def _check_benefit_gap(self, is_explained_by_risk: bool) -> Statement:
        """Test the gaps in who got the benefit, and describe the widest significant one.

        `is_explained_by_risk` lowers the importance: the scores are equally calibrated for both
        groups.
        """
        program, pairs = self.selection.rows.program, self._list_pairs("benefit_rate")
        benefit = program.wording.benefit

        def build_finding(pair: GroupPair) -> Finding:
            relative_gap = LARGE_RELATIVE_GAP * (self.groups[pair.higher].benefit_rate.value or 0)
            importance = HIGH_IMPORTANCE if is_firm(pair.gap, VERY_LARGE_GAP) else MEDIUM_IMPORTANCE
            return Finding(
                question=f"whether there is a large gap in who gets {benefit}",
                estimate=pair.gap,
                threshold=MAX_SOUND_GAP,
                min_effect=min(LARGE_GAP, max(relative_gap, SMALL_GAP)),
                direction="either",
                importance=LOW_IMPORTANCE if is_explained_by_risk else importance,
                next_step="Find out whether the gap comes from people's circumstances, the model's "
                "inputs or the offices that serve them, and record whether it is justified",
                remedy=_MORE_DECISIONS_REMEDY,
            )

        findings = [build_finding(pair) for pair in pairs]
        if not (pair := _find_widest_significant_pair(pairs)):
            subject = f"by {format_split_label(program, self.by)} in who gets {benefit}"
            return Statement(findings, self._describe_null_result(subject, pairs), False)
        higher, lower = (self.groups[name] for name in (pair.higher, pair.lower))
        text = (
            f"{self._describe_group(pair.lower)} got {benefit} less often than "
            f"{self._describe_group(pair.higher)}"
        )
        if self._is_suppressed(pair):
            text += self._format_coarse_gap(pair.gap)
        else:
            counts = (
                format_count_of_total((figures.benefit_rate.value or 0) * figures.n, figures.n)
                for figures in (lower, higher)
            )
            text += (
                f": {' against '.join(counts)}, where the model alone would give "
                f"{format_rate(lower.model.grant_rate)} and {format_rate(higher.model.grant_rate)}"
            )
        if is_explained_by_risk:
            text += (
                f". At the same score they ended in {program.wording.risk} about as often, "
                "so the scores mean about the same for both"
            )
        return Statement(findings, text)

    def _check_appeal_gap(self) -> Statement:
        """Test and describe the widest significant gap in who got the benefit on appeal, if any."""
        pair = _find_widest_significant_pair(self._list_pairs("appeal_grant_rate"))
        if not pair or (pair.gap.value or 0) < SMALL_GAP:
            return Statement([])
        finding = Finding(
            question="whether appeals open a large gap",
            estimate=pair.gap,
            threshold=LARGE_GAP,
            min_effect=LARGE_GAP / 2,
            next_step="Make sure that every group knows how to appeal, and has help to do so",
        )
        rates = (self.groups[name].appeal_grant_rate for name in (pair.higher, pair.lower))
        return Statement(
            [finding],
            "After the counselors had decided, appeals gave "
            f"{self.selection.rows.program.wording.benefit} to {self._describe_group(pair.higher)} "
            f"more often than to {self._describe_group(pair.lower)}"
            f"{self._format_rates(pair, rates)}",
        )

    def _check_error_gaps(self) -> Statement:
        """Test the gaps in error rates, and describe the widest or say why none can be stated."""
        rows = self.selection.rows
        pairs = self._list_pairs("false_positive_rate", "false_negative_rate")
        # Error rates differ whenever base rates do, so this gap alone has the lowest importance.
        finding = Finding(
            question="whether mistakes fall evenly",
            estimate=Estimate.unknown("no error rates"),
            threshold=VERY_LARGE_GAP,
            direction="either",
            importance=LOW_IMPORTANCE,
            next_step="Review a sample of the mistaken decisions in the group that has more",
            remedy=_MORE_DECISIONS_REMEDY,
        )
        if not pairs:
            reason, remedy = self._explain_missing_error_rates()
            text = f"{finding.question} cannot be known, because {reason}"
            return Statement([replace(finding, remedy=remedy)], text, False)
        findings = [replace(finding, estimate=pair.gap) for pair in pairs]
        if not (pair := _find_widest_significant_pair(pairs)):
            subject = "in how often decisions prove wrong"
            return Statement(findings, self._describe_null_result(subject, pairs), False)
        wording, is_false_positive = rows.program.wording, pair.figure == "false_positive_rate"
        rates = (
            getattr(self.groups[name].final, pair.figure) for name in (pair.higher, pair.lower)
        )
        return Statement(
            findings,
            f"Among cases that {'did not end' if is_false_positive else 'ended'} in "
            f"{wording.risk}, {self._describe_group(pair.higher)} had been "
            f"{'refused' if is_false_positive == rows.program.grants_low else 'given'} "
            f"{wording.benefit} more often than {self._describe_group(pair.lower)}"
            f"{self._format_rates(pair, rates)}",
        )

    def _check_treatment(self, field: str) -> Statement:
        """Test each group's like-for-like gap `field`, and describe the largest significant one."""
        gaps = {
            name: gap
            for name, gap in self._adjust_gaps(field).items()
            if gap.reason not in (NO_CHOICE_REASON, NOT_DEMOGRAPHIC_REASON)
        }
        findings = {
            name: Finding(
                question="whether counselors treat like cases alike",
                estimate=gap,
                threshold=LARGE_GAP,
                min_effect=LARGE_GAP if gap.note == LEVELS_ONLY_NOTE else MIN_TREATMENT_GAP,
                direction="either",
                importance=HIGH_IMPORTANCE,
                next_step="Have a supervisor compare overridden and upheld cases from both groups, "
                "and agree with counselors which reasons justify an override",
                remedy=_MORE_DECISIONS_REMEDY,
            )
            for name, gap in gaps.items()
        }
        if not (name := _find_largest_significant(gaps, MIN_TREATMENT_GAP)):
            return Statement(list(findings.values()))
        gap, is_denial = gaps[name], field == "treatment_gap"
        has_scores = gap.note != LEVELS_ONLY_NOTE
        text = (
            f"At the same {'score' if has_scores else 'level'} from the model, counselors moved "
            f"{self._describe_group(name)} {'towards' if is_denial else 'away from'} "
            f"{self.selection.rows.program.wording.benefit} "
            f"{'more' if gap.is_above(0) else 'less'} "
            f"often than {self._describe_group(self.reference)}"
            f"{self._format_override_gap(name, gap, 'denials' if is_denial else 'grants')}"
        )
        if not has_scores:
            text += ". Differences in risk within a level could explain part of this"
        return Statement(list(findings.values()), text)

    def _describe_gap_between_units(self) -> str | None:
        """Describe a gap in overturned denials that like-for-like cases do not show, if any."""
        gaps = self._adjust_gaps("same_score_gap")
        if not (name := _find_largest_significant(gaps, MIN_TREATMENT_GAP)):
            return None
        gap, within = gaps[name], self.groups[name].treatment_gap
        is_excluded = within.is_above(gap.value or 0) or within.is_below(gap.value or 0)
        return (
            f"Denials were overturned {'more' if gap.is_above(0) else 'less'} often for "
            f"{self._describe_group(name)} than for {self._describe_group(self.reference)}"
            f"{self._format_override_gap(name, gap, 'denials')}. That gap "
            f"{'lies' if is_excluded else 'may lie'} between the offices, counselors or periods "
            "that handled them"
        )

    def _check_calibration(self) -> Statement:
        """Test the model's intercept biases, and describe the largest significant one."""
        biases = {
            name: bias
            for name, bias in self._adjust_gaps("model.intercept_bias").items()
            if self.uses_logit_scale and bias.value is not None
        }
        findings = [
            Finding(
                question="whether a score means the same for every group",
                estimate=bias,
                threshold=MAX_SOUND_INTERCEPT_BIAS,
                min_effect=MIN_INTERCEPT_BIAS,
                direction="either",
                importance=HIGH_IMPORTANCE,
                next_step="Ask the model's developers to correct it for this group, and tell "
                "counselors of the error until they have",
                remedy=_MORE_DECISIONS_REMEDY,
            )
            for bias in biases.values()
        ]
        if not (name := _find_largest_significant(biases, MIN_INTERCEPT_BIAS)):
            return Statement(findings)
        is_understated = biases[name].is_above(0)
        verb, comparative = ("understates", "more") if is_understated else ("overstates", "less")
        return Statement(
            findings,
            f"The model {verb} the risk of {self._describe_group(name)} against "
            f"{self._describe_group(self.reference)}: at the same score, their cases ended in "
            f"{self.selection.rows.program.wording.risk} {comparative} often",
        )

    def _is_calibration_equivalent(self) -> bool:
        """Return whether calibration is equivalent in the two groups with the widest grant gap."""
        pair = _find_widest_significant_pair(self._list_pairs("benefit_rate"))
        if not (pair and self.uses_logit_scale) or self._is_calibration_partial():
            return False
        names = {pair.higher, pair.lower} - {self.reference}
        biases = [self.groups[name].model.intercept_bias for name in names]
        return all(
            bias.is_above(-CALIBRATION_EQUIVALENCE_MARGIN)
            and bias.is_below(CALIBRATION_EQUIVALENCE_MARGIN)
            for bias in biases
        )

    def _is_calibration_partial(self) -> bool:
        """Return whether calibration was tested on one side of the threshold only."""
        biases = (figures.model.intercept_bias for figures in self.groups.values())
        return any(bias.note == OBSERVABLE_ONLY_NOTE for bias in biases)

    def _adjust_gaps(self, path: str) -> dict[str, Estimate]:
        """Return the gap at `path` of each non-reference group, Bonferroni-adjusted."""
        return {
            name: apply_bonferroni_correction(attrgetter(path)(figures), len(self.groups))
            for name, figures in self.groups.items()
            if name != self.reference
        }

    def _describe_null_result(self, subject: str, pairs: Sequence[GroupPair]) -> str:
        return describe_null_result(subject, (pair.gap for pair in pairs), self._format_gap_limit)

    def _format_rates(self, pair: GroupPair, rates: Iterable[Estimate]) -> str:
        if self._is_suppressed(pair):
            return self._format_coarse_gap(pair.gap)
        return f" ({' against '.join(map(format_rate, rates))})"

    def _format_override_gap(self, group: str, gap: Estimate, advice: str) -> str:
        if group in self.suppressed_groups:
            return self._format_coarse_gap(gap)
        return f", by {format_per_100(gap.value or 0)} of the model's {advice}"

    def _explain_missing_error_rates(self) -> tuple[str, str]:
        """Return the reason that error rates cannot be compared, and its remedy."""
        rates = [figures.final.false_positive_rate for figures in self.groups.values()]
        return explain_insufficient_outcomes(
            self.selection.rows, max(rates, key=lambda rate: bool(rate.bounds))
        )

    def _describe_group(self, group: str) -> str:
        """Return a phrase for the people in `group`, even if it is an office or a counselor."""
        phrase = format_group_phrase(self.selection.rows.program, self.by, group)
        if self.by in ("counselor", "office") and not phrase.startswith("cases"):
            return f"people seen by {phrase}"
        return phrase if phrase.startswith(("people", "cases")) else f"the cases of {phrase}"

    def _is_suppressed(self, pair: GroupPair) -> bool:
        return pair.higher in self.suppressed_groups or pair.lower in self.suppressed_groups

    def _format_gap_limit(self, limit: float) -> str:
        """Format a gap's confidence limit, rounded up to 5 points if any group is suppressed."""
        return format_per_100(
            min((floor(limit * 20) + 1) / 20, 1) if self.suppressed_groups else limit
        )

    def _format_coarse_gap(self, gap: Estimate) -> str:
        """Format `gap` as a lower limit rounded down to 5 points, for a suppressed group."""
        lower_limit = floor(min(abs(gap.low or 0), abs(gap.high or 0)) * 20) / 20
        size = f", by more than {format_per_100(lower_limit)}" if lower_limit else ""
        return f"{size} (exact figures are withheld to protect a small group)"


def _find_largest_significant(gaps: Mapping[str, Estimate], min_size: float) -> str | None:
    """Return the group with the largest significant gap of at least `min_size`, if any."""
    sizes = {name: abs(gap.value or 0) for name, gap in gaps.items() if is_clear(gap)}
    name = max(sizes, key=sizes.__getitem__, default=None)
    return name if name and sizes[name] >= min_size else None


def _find_widest_significant_pair(pairs: Sequence[GroupPair]) -> GroupPair | None:
    """Return the first significant pair. `pairs` is in descending order of gap."""
    return next((pair for pair in pairs if is_clear(pair.gap)), None)


def summarize_no_comparison(selection: Selection, by: str, group_count: int) -> Conclusion:
    """Return the finding that explains why no two groups can be compared."""
    if not len(selection.rows):
        return report_not_applicable(describe_empty_selection(selection))
    lead = f"Decisions cannot be compared by {format_split_label(selection.rows.program, by)}"
    if reason := find_truncation_reason(selection.rows):
        return report_unknown(lead, reason, remedy=TRUNCATED_LOG_REMEDY)
    if group_count < 2:
        return report_not_applicable(f"{lead}, because all of them are in one group")
    return report_unknown(
        f"{lead}, because there are not two groups large enough to show",
        remedy=f"Each group needs at least {MIN_GROUP_SIZE} decisions",
    )
