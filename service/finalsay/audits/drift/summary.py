"""Build the finding of the `drift` audit."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from scipy.special import bdtr

from finalsay.analytics.truncation import describe_truncation
from finalsay.audits.core.findings import (
    FIRM_ALPHA,
    LOW_IMPORTANCE,
    MEDIUM_IMPORTANCE,
    Conclusion,
    Finding,
    draw_conclusion,
    report_not_applicable,
    report_unknown,
)
from finalsay.audits.core.formatting import (
    describe_empty_selection,
    format_per_100,
    format_rate,
    format_share,
)
from finalsay.audits.core.labels import format_feature_label, format_group_phrase
from finalsay.audits.core.selection import Selection
from finalsay.audits.core.splits import PERIODS
from finalsay.audits.drift.schema import (
    DriftFigures,
    Shift,
    ValueSet,
)
from finalsay.audits.drift.shifts import MIN_CASE_COUNT
from finalsay.program import Program
from finalsay.schemas.cards import Baseline
from finalsay.schemas.estimates import MISSING, Estimate
from finalsay.text import format_list

_MAX_SOUND_CHANGE = 0.15
"""The status is `sound` only if no share can have changed by this much."""
_NEXT_STEP = (
    "Find out whether the people or the way of recording changed. Fix the recording, or have the "
    "model retrained"
)

type ShiftsByFeature = dict[str | None, Shift]
"""Shifts by feature name. The score's shift has the key None."""


def _collect_shifts(figures: DriftFigures) -> ShiftsByFeature:
    """Return every measured shift in `figures`, including the score's."""
    pairs = [*figures.features.items(), (None, figures.scores)]
    return {name: shift for name, shift in pairs if shift}


def _collect_drifted_shifts(figures: DriftFigures) -> ShiftsByFeature:
    """Return the shifts in `figures` that are flagged as drift."""
    return {name: shift for name, shift in _collect_shifts(figures).items() if shift.drifted}


def _select_firm_shifts(shifts: ShiftsByFeature) -> ShiftsByFeature:
    """Return the `shifts` that are significant enough to need attention."""
    return {name: shift for name, shift in shifts.items() if (shift.p_value or 0) < FIRM_ALPHA}


@dataclass(frozen=True)
class DriftSummarizer:
    """Builds the finding from the overall and per-group drift figures."""

    program: Program
    reference_version: str
    by: str | None
    overall: DriftFigures
    groups: dict[str, DriftFigures]
    shadow_version: str | None
    count_matches: Callable[[str, str | None, ValueSet], int]
    """Takes a group, a feature and a value set, and counts the group's matching sampled cases."""

    def summarize(self) -> Conclusion:
        """Return the audit's finding."""
        measured_groups = {
            name: figures
            for name, figures in self.groups.items()
            if figures.features and name != MISSING
        }
        if self.by in PERIODS and self.by not in self.program.groups and measured_groups:
            return self._summarize_periods(measured_groups)
        drift_by_group = {
            name: shifts
            for name, figures in measured_groups.items()
            if (shifts := _collect_drifted_shifts(figures))
        }
        if overall_drift := _collect_drifted_shifts(self.overall):
            return self._summarize_drift("The cases", overall_drift)
        if not drift_by_group:
            return self._summarize_no_drift(None)
        worst_group = max(
            drift_by_group,
            key=lambda name: max(shift.psi or 0 for shift in drift_by_group[name].values()),
        )
        groups_text = format_list(
            map(
                self._describe_group,
                [worst_group, *(name for name in drift_by_group if name != worst_group)],
            ),
            2,
        )
        if self.by in ("office", "counselor"):
            return self._summarize_drift(
                f"The cases of {groups_text}", drift_by_group[worst_group], LOW_IMPORTANCE
            )
        return self._summarize_no_drift(
            f"Taken alone, {groups_text} differ, as one part of a whole often does"
        )

    def _summarize_periods(self, periods: dict[str, DriftFigures]) -> Conclusion:
        """Return the finding for a split by period.

        It reports whether the latest cases have drifted, which a long history dilutes overall.
        """
        latest_period = next(reversed(periods))
        latest_shifts = _collect_drifted_shifts(self.overall)
        first_periods: dict[str | None, str] = {}
        last_periods: dict[str | None, str] = {}
        for period, figures in periods.items():
            for name, shift in _collect_drifted_shifts(figures).items():
                first_periods.setdefault(name, period)
                latest_shifts[name], last_periods[name] = shift, period
        ongoing_shifts = {
            name: shift
            for name, shift in latest_shifts.items()
            if not self._has_drift_ended(name, shift, latest_period)
        }
        if ongoing_shifts:
            lead_feature = _find_lead_feature(ongoing_shifts)
            if lead_feature not in last_periods:
                return self._summarize_drift("The cases", ongoing_shifts)
            first = self._describe_group(first_periods[lead_feature])
            last = self._describe_group(last_periods[lead_feature])
            onset_text = f"This first showed in {first}" if first != last else None
            return self._summarize_drift(
                f"The cases of {last}", ongoing_shifts, extra_text=onset_text
            )
        latest_shifts = _select_firm_shifts(latest_shifts)
        if not latest_shifts:
            return self._summarize_no_drift(None)
        end_periods = [
            period for period in periods if period in map(last_periods.get, latest_shifts)
        ]
        period_text = f"In {self._describe_group(end_periods[-1])}" if end_periods else "Earlier"
        past_drift_text = (
            f"{period_text} they differed in {self._describe_features(latest_shifts)}, but that "
            "has passed"
        )
        return self._summarize_no_drift(
            past_drift_text,
            {name: _collect_shifts(periods[latest_period])[name] for name in latest_shifts},
        )

    def _has_drift_ended(self, feature: str | None, earlier_shift: Shift, period: str) -> bool:
        """Return whether `period` is closer to the baseline than to `earlier_shift`.

        Its share must also differ from the drifted share in a one-sided binomial test at 1%.
        """
        latest_shift = _collect_shifts(self.groups[period]).get(feature)
        change = earlier_shift.change
        if latest_shift is None or latest_shift.drifted or not latest_shift.n or change is None:
            return False
        match_count = self.count_matches(period, feature, change.value_set)
        baseline_share = change.before
        drifted_share = change.now
        if drifted_share < baseline_share:
            match_count = latest_shift.n - match_count
            baseline_share = 1 - baseline_share
            drifted_share = 1 - drifted_share
        return match_count / latest_shift.n < (baseline_share + drifted_share) / 2 and bool(
            bdtr(match_count, latest_shift.n, drifted_share) < 0.01
        )

    def _summarize_drift(
        self,
        subject: str,
        shifts: ShiftsByFeature,
        importance: float | None = None,
        extra_text: str | None = None,
    ) -> Conclusion:
        """Return the finding that `subject` has drifted in `shifts`, led by the largest shift."""
        firm_shifts = _select_firm_shifts(shifts)
        lead_feature = _find_lead_feature(firm_shifts or shifts)
        change = shifts[lead_feature].change
        assert change
        sentences = (
            f"{subject} {'' if firm_shifts else 'may '}differ from those that model "
            f"{self.reference_version} was made for, in "
            f"{self._describe_features(firm_shifts or shifts)}",
            f"{self._describe_feature(lead_feature)} is {change.what} in "
            f"{format_share(change.now)} of them, against {format_share(change.before)} then",
            extra_text,
            self._describe_shadow_model(),
        )
        if not firm_shifts:
            return report_unknown(*sentences, remedy="More cases will show whether this is chance")
        affects_advice = None in firm_shifts or (
            change.value_set.is_missing and change.now > change.before
        )
        default_importance = MEDIUM_IMPORTANCE if affects_advice else LOW_IMPORTANCE
        finding = _build_finding(firm_shifts)
        finding = replace(finding, detected=True, importance=importance or default_importance)
        return draw_conclusion([finding], *sentences)

    def _summarize_no_drift(
        self, extra_text: str | None, latest_shifts: ShiftsByFeature | None = None
    ) -> Conclusion:
        """Return the finding of no significant drift, with the largest change that is plausible.

        `latest_shifts` replaces the overall shifts of features whose drift has ended.
        """
        shifts = _collect_shifts(self.overall) | (latest_shifts or {})
        finding = _build_finding(shifts)
        max_change = finding.estimate.high or 0
        limit_text = (
            f"a change in up to {format_per_100(max_change)} is possible"
            if max_change < 0.5
            else "there are too few to rule out a large change"
        )
        lead = (
            f"The {'latest ' if latest_shifts else ''}cases do not clearly differ from those that "
            f"model {self.reference_version} was made for, though {limit_text}"
        )
        return draw_conclusion([finding], lead, extra_text, self._describe_shadow_model())

    def _describe_shadow_model(self) -> str | None:
        """Return a sentence on both models' grant rates, or None if there is no shadow model."""
        figures = self.overall.shadow
        if figures is None:
            return None
        return (
            f"The shadow model {self.shadow_version} would grant "
            f"{format_rate(figures.grant_rate)} of all cases, and the active one "
            f"{format_rate(figures.active_grant_rate)}"
        )

    def _describe_group(self, group: str) -> str:
        assert self.by
        return format_group_phrase(self.program, self.by, group)

    def _describe_feature(self, feature: str | None) -> str:
        return (
            "the predicted risk" if feature is None else format_feature_label(self.program, feature)
        )

    def _describe_features(self, shifts: ShiftsByFeature) -> str:
        """List the features in descending order of PSI, with the score last."""
        order = sorted(shifts, key=lambda name: (name is None, -(shifts[name].psi or 0)))
        return format_list(map(self._describe_feature, order), 4)


def _build_finding(shifts: ShiftsByFeature) -> Finding:
    """Return a finding whose interval reaches the largest plausible change in any of `shifts`."""
    max_change = max(shift.largest_possible or 0 for shift in shifts.values())
    case_count = max(shift.n or 0 for shift in shifts.values())
    return Finding(
        question="whether the cases have changed",
        estimate=Estimate(low=0, high=max_change, n=case_count),
        threshold=_MAX_SOUND_CHANGE,
        next_step=_NEXT_STEP,
        remedy="It takes a few hundred decided cases, and as many in the model's data",
    )


def _find_lead_feature(shifts: ShiftsByFeature) -> str | None:
    """Return the feature with the highest PSI, or None if only the score shifted.

    Features take precedence because the score is a function of them.
    """
    return max(shifts, key=lambda name: (name is not None, shifts[name].psi or 0))


def summarize_unmeasured_drift(
    selection: Selection, reference_version: str | None, baseline: Baseline | None
) -> Conclusion:
    """Return the finding that explains why no feature could be compared with a baseline."""
    rows = selection.rows
    if rows.program.model.source == "caller":
        return report_not_applicable(
            "The advice comes from the caller's own model, so there is no training data here to "
            "compare these cases with",
            "The figures still show how the advice changed over time",
        )
    if not len(rows):
        return report_unknown(describe_empty_selection(selection), remedy=None)
    if reference_version is None:
        return report_not_applicable(
            "No model is active, so there is no training data to compare these cases with"
        )
    if baseline is None:
        return report_unknown(
            f"Model {reference_version} came with no cases to compare these with",
            remedy="Add the model again with check rows (--check)",
        )
    if rows["truncated"].all():
        return report_unknown(
            "Drift cannot be measured, because "
            f"{describe_truncation(rows.program.outcome.observed)}",
            remedy="Import all the decisions, grants and denials alike",
        )
    return report_unknown(
        "There are too few cases to tell whether they have changed",
        remedy=f"Measuring drift takes {MIN_CASE_COUNT} decided cases with features",
    )
