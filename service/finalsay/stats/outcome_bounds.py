"""Estimators for metrics that depend on outcomes which the decision can hide.

A metric is computed directly if it needs no hidden outcome, by inverse probability weighting if a
lottery revealed enough of them, and otherwise as sharp worst-case (Manski) bounds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import BoolArray, Codes, Column, Floats
from finalsay.stats.clusters import Clusters
from finalsay.stats.columns import count_true
from finalsay.stats.intervals import Statistic, compute_mean

MIN_LOTTERY_LABEL_COUNT = 20
HIDDEN_OUTCOMES_REASON = "the decision hides outcomes that this depends on"
UNRECORDED_OUTCOMES_REASON = "too few of the outcomes that this depends on are on record"


@dataclass(frozen=True)
class Evidence:
    """The labels and weights available to one metric."""

    labelled: BoolArray
    unobserved: BoolArray | None
    """Rows whose outcome could be either value. None if the metric is point-identified."""
    weights: Floats | None = None
    lottery_label_count: int = 0
    """The number of labels that have a lottery weight."""
    reason: str = HIDDEN_OUTCOMES_REASON
    """Why some rows are unobserved."""

    @cached_property
    def max_weight(self) -> float:
        """The largest weight of a label."""
        return 1.0 if self.weights is None else float(self.weights.compress(self.labelled).max())


@dataclass(frozen=True)
class Outcomes:
    """Each row's outcome and its observation status.

    At most one of `known`, `hidden` and `missing` is set. No metric uses a row with none of them.
    """

    adverse: BoolArray
    known: BoolArray
    hidden: BoolArray
    missing: BoolArray
    """Due and observable, but not recorded."""
    lottery_rate: Floats
    """The probability that a lottery reveals the outcome, or 0 if the row was in no lottery."""
    recording_rate: Floats | None = None
    """The share of similar rows with a recorded outcome, or 0 if too few have one to reweight."""

    def take(self, indices: Codes) -> Outcomes:
        """Return the outcomes of the rows at `indices`."""
        adverse, known = self.adverse[indices], self.known[indices]
        hidden, missing = self.hidden[indices], self.missing[indices]
        lottery = self.lottery_rate[indices] if self._has_lottery else np.zeros(len(indices))
        recording = None if self.recording_rate is None else self.recording_rate[indices]
        return Outcomes(adverse, known, hidden, missing, lottery, recording)

    @cached_property
    def counted(self) -> BoolArray:
        return self.known | self._unknown

    @cached_property
    def in_lottery(self) -> BoolArray:
        """The rows whose outcome a lottery could have revealed."""
        return self.lottery_rate > 0

    @cached_property
    def _has_lottery(self) -> bool:
        return count_true(self.in_lottery) > 0

    @cached_property
    def _unknown(self) -> BoolArray:
        return self.hidden | self.missing

    def collect_evidence(self, mask: BoolArray) -> Evidence:
        """Return the labels and weights for a metric that depends on the outcomes in `mask`."""
        if not count_true(self._unknown & mask):
            return Evidence(self.known & mask, None)
        return (
            self._build_evidence(mask)
            if count_true(self.counted & ~mask)
            else self._evidence_for_all_rows
        )

    @cached_property
    def _evidence_for_all_rows(self) -> Evidence:
        """Cached, because most metrics depend on every row."""
        return self._build_evidence(self.counted)

    def _build_evidence(self, mask: BoolArray) -> Evidence:
        labelled = self.known & mask
        hidden, missing = self.hidden & mask, self.missing & mask
        weights, lottery_label_count = None, 0
        if (
            count_true(hidden)
            and (revealed_count := count_true(labelled & self.in_lottery))
            >= MIN_LOTTERY_LABEL_COUNT
        ):
            winner_indices = np.flatnonzero((labelled | missing) & self.in_lottery)
            weights, lottery_label_count = np.ones(len(mask)), revealed_count
            weights[winner_indices] = 1 / self.lottery_rate[winner_indices]
            hidden &= ~self.in_lottery
        recording = self.recording_rate if count_true(missing) else None
        if count_true(hidden) or (recording is not None and not recording.compress(missing).all()):
            # Dropping only the observable rows that lack an outcome would bias the bounds.
            reason = HIDDEN_OUTCOMES_REASON if count_true(hidden) else UNRECORDED_OUTCOMES_REASON
            return Evidence(labelled, hidden | missing, weights, lottery_label_count, reason=reason)
        if recording is None:
            return Evidence(labelled, None, weights, lottery_label_count)
        lottery_weights = np.ones(len(mask)) if weights is None else weights
        weights = lottery_weights / np.where(labelled & (recording > 0), recording, 1)
        if count_true(labelled):
            # Normalize, so that labelled rows keep their total weight relative to rows that need no
            # label.
            scale = (
                lottery_weights.compress(labelled | missing).sum()
                / weights.compress(labelled).sum()
            )
            weights *= np.where(labelled, scale, 1)
        return Evidence(labelled, None, weights, lottery_label_count)


@dataclass(frozen=True)
class Bounds:
    """The lower and upper bound of a metric. Both are one object if it is point-identified."""

    lower: Statistic
    upper: Statistic
    n: int
    reason: str = HIDDEN_OUTCOMES_REASON

    @property
    def identified(self) -> bool:
        return self.lower is self.upper

    @classmethod
    def from_point(cls, statistic: Statistic | None) -> Bounds | None:
        """Wrap a point-identified statistic, passing None through."""
        return cls(statistic, statistic, statistic.n) if statistic else None

    def subtract(
        self, other: Bounds, subtract: Callable[[Statistic, Statistic], Statistic]
    ) -> Bounds:
        """Return the bounds of this metric minus `other`, applying `subtract` to opposite ends."""
        lower = subtract(self.lower, other.upper)
        identified = self.identified and other.identified
        upper = lower if identified else subtract(self.upper, other.lower)
        return Bounds(lower, upper, self.n + other.n, (other if self.identified else self).reason)


def bound_conditional_rate(
    hits: BoolArray,
    outcome_value: BoolArray | bool,
    outcomes: Outcomes,
    clusters: Clusters,
    mask: BoolArray,
) -> Bounds | None:
    """Bound the rate of `hits` among the rows in `mask` whose outcome equals `outcome_value`.

    True is the adverse outcome. Returns None if no row can match.
    """
    evidence = outcomes.collect_evidence(mask)
    matching = evidence.labelled & (outcomes.adverse == outcome_value)

    def compute_rate(included: BoolArray) -> Statistic | None:
        return _compute_weighted_mean(hits, clusters, included, evidence)

    if (unobserved := evidence.unobserved) is None:
        return Bounds.from_point(compute_rate(matching))
    lower, upper = (
        compute_rate(matching | (unobserved & ~hits)),
        compute_rate(matching | (unobserved & hits)),
    )
    # A bound that is 0/0 takes the other bound's value.
    lower, upper = lower or upper, upper or lower
    assert lower and upper
    # Copy `upper`, because identical objects mean that the metric is point-identified.
    return Bounds(lower, replace(upper), count_true(matching | unobserved), evidence.reason)


def bound_expected_score(
    if_adverse: Column,
    if_not_adverse: Column,
    outcomes: Outcomes,
    clusters: Clusters,
    mask: BoolArray | None = None,
) -> Bounds | None:
    """Bound the mean of a per-row score that depends on the row's outcome."""
    return _compute_score_bounds(
        if_adverse, if_not_adverse, outcomes, clusters, mask, (np.minimum, np.maximum)
    )


def compute_expected_score_bound(
    if_adverse: Column, if_not_adverse: Column, outcomes: Outcomes, clusters: Clusters, upper: bool
) -> Statistic | None:
    """Return one bound of `bound_expected_score`, at half the cost."""
    extreme = np.maximum if upper else np.minimum
    bounds = _compute_score_bounds(if_adverse, if_not_adverse, outcomes, clusters, None, (extreme,))
    return bounds.lower if bounds else None


def _compute_score_bounds(
    if_adverse: Column,
    if_not_adverse: Column,
    outcomes: Outcomes,
    clusters: Clusters,
    mask: BoolArray | None,
    extremes: Sequence[np.ufunc],
) -> Bounds | None:
    """Bound the mean score, giving unobserved rows the value that each of `extremes` selects."""
    mask = outcomes.counted if mask is None else mask & outcomes.counted
    needs_outcome = mask & (if_adverse != if_not_adverse)
    evidence = outcomes.collect_evidence(needs_outcome)
    score = np.where(outcomes.adverse, if_adverse, if_not_adverse)
    included = evidence.labelled | (mask & ~needs_outcome)
    if (unobserved := evidence.unobserved) is None:
        if not count_true(evidence.labelled) and count_true(outcomes.missing & needs_outcome):
            return None
        return Bounds.from_point(_compute_weighted_mean(score, clusters, included, evidence))
    included |= unobserved
    observed_score = score * ~unobserved
    statistics = [
        _compute_weighted_mean(
            extreme(if_adverse, if_not_adverse) * unobserved + observed_score,
            clusters,
            included,
            evidence,
        )
        for extreme in extremes
    ]
    lower, upper = statistics[0], statistics[-1]
    assert lower and upper
    return Bounds(lower, upper, lower.n, evidence.reason)


def _compute_weighted_mean(
    values: Column, clusters: Clusters, mask: BoolArray, evidence: Evidence
) -> Statistic | None:
    statistic = compute_mean(values, clusters, mask, evidence.weights)
    return statistic and adjust_for_weighting(statistic, evidence, mask)


def adjust_for_weighting(statistic: Statistic, evidence: Evidence, mask: BoolArray) -> Statistic:
    """Add a weighting caveat, and cap the effective size and df by the lottery labels."""
    if evidence.weights is None:
        return statistic
    if not evidence.lottery_label_count:
        return replace(statistic, caveat="weighted for outcomes that are not on record")
    total_weight = float(evidence.weights.compress(mask).sum())
    return replace(
        statistic,
        effective_size=min(statistic.effective_size, max(total_weight / evidence.max_weight, 1)),
        df=min(statistic.df, evidence.lottery_label_count - 1),
        caveat="weighted by the lottery",
    )


def to_bounded_estimate(
    bounds: Bounds | None,
    to_estimate: Callable[[Statistic], Estimate],
    empty_reason: str = "no outcomes are due",
) -> Estimate:
    """Convert bounds to an `Estimate`, with the outer limits of the two bounds' intervals.

    `to_estimate` is `to_rate_estimate` or `to_mean_estimate`.
    """
    if bounds is None:
        return Estimate.unknown(empty_reason)
    lower = to_estimate(bounds.lower)
    if bounds.identified:
        return lower
    upper = to_estimate(bounds.upper)
    assert lower.value is not None and upper.value is not None
    return Estimate(
        # A bound without variance is at the limit of the possible range.
        low=lower.value if lower.low is None else lower.low,
        high=upper.value if upper.high is None else upper.high,
        n=bounds.n,
        bounds=(lower.value, upper.value),
        reason=bounds.reason,
        note=lower.note,
    )
