"""Compute rates at many thresholds in one pass over the rows.

`Outcomes.evidence` decides which rows count and with what weight. The weights are summed within the
bins between thresholds and then accumulated, so each threshold adds constant time.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from finalsay.stats.arrays import BoolArray, Codes, Floats
from finalsay.stats.intervals import Statistic
from finalsay.stats.outcome_bounds import Bounds, Evidence, Outcomes, adjust_for_weighting

_UNCONSTRAINED_TEMPLATE = Statistic(0, 0, 0, None, None, np.inf, np.inf)
"""A template for `Statistic` that does not cap the effective size or the degrees of freedom."""


class ThresholdSweep:
    """Rates at every threshold. Each method returns a list with one entry per threshold."""

    def __init__(
        self, bin_indices: Codes, threshold_count: int, case_sizes: Floats, outcomes: Outcomes
    ) -> None:
        """Store the per-row inputs.

        Args:
            bin_indices: The number of thresholds at or below each row's score.
            case_sizes: The number of rows of each row's case. Those rows share a score and an
                outcome, so together they count as one observation in the variance.
        """
        self._bin_indices = bin_indices
        self._threshold_count = threshold_count
        self._case_sizes = case_sizes
        self._outcomes = outcomes

    def take_rows(self, indices: Codes) -> ThresholdSweep:
        """Return the sweep over the rows at `indices`."""
        outcomes = self._outcomes.take(indices)
        return ThresholdSweep(
            self._bin_indices[indices], self._threshold_count, self._case_sizes[indices], outcomes
        )

    def compute_side_shares(self, high: bool) -> list[Statistic | None]:
        """Return the share of rows at or above each threshold if `high`, and otherwise below it."""
        sums = self._sum_by_side(np.ones(len(self._bin_indices), dtype=bool), None)
        return _compute_rates(sums[int(high)], sums[int(not high)], _UNCONSTRAINED_TEMPLATE)

    def compute_adverse_shares(self, high: bool) -> list[Bounds | None]:
        """Return the share of all rows that are adverse and on the `high` or low side."""
        outcomes, bin_indices = self._outcomes, self._bin_indices
        ranges = self._compute_adverse_ranges(high, outcomes.counted, self._evidence)
        if not outcomes.hidden.any():
            return ranges
        # Beyond the most extreme hidden row, the whole side is observed, so the share is
        # identified.
        boundary = (np.max if high else np.min)(bin_indices.compress(outcomes.hidden))
        is_observed = outcomes.counted & (
            bin_indices > boundary if high else bin_indices < boundary
        )
        exact_ranges = self._compute_adverse_ranges(
            high, is_observed, outcomes.collect_evidence(is_observed)
        )
        return (
            ranges[:boundary] + exact_ranges[boundary:]
            if high
            else exact_ranges[:boundary] + ranges[boundary:]
        )

    @cached_property
    def error_rates(self) -> dict[str, list[Bounds | None]]:
        """The false negative and false positive rates at each threshold, by field name."""
        return {
            "false_negative_rate": self._compute_error_rates(is_adverse=True),
            "false_positive_rate": self._compute_error_rates(is_adverse=False),
        }

    @cached_property
    def _evidence(self) -> Evidence:
        return self._outcomes.collect_evidence(self._outcomes.counted)

    def _compute_adverse_ranges(
        self, high: bool, mask: BoolArray, evidence: Evidence
    ) -> list[Bounds | None]:
        """Return the adverse share on one side, taking outcomes only from the rows in `mask`."""
        outcomes, side = self._outcomes, int(high)
        has_no_labels = evidence.unobserved is None and not evidence.labelled.any()
        if has_no_labels and (outcomes.missing & mask).any():
            return [None] * self._threshold_count
        is_adverse = evidence.labelled & outcomes.adverse
        is_counted = evidence.labelled | (outcomes.counted & ~mask)
        if evidence.unobserved is not None:
            is_counted = is_counted | evidence.unobserved
        total_sums = self._sum_by_side(is_counted, evidence.weights).sum(axis=0)
        min_sums = self._sum_by_side(is_adverse, evidence.weights)[side]
        template = _build_template(evidence, is_counted)
        lower = _compute_rates(min_sums, total_sums - min_sums, template)
        if evidence.unobserved is None:
            return [Bounds.from_point(rate) for rate in lower]
        max_sums = min_sums + self._sum_by_side(evidence.unobserved, evidence.weights)[side]
        return _combine_bounds(
            lower, _compute_rates(max_sums, total_sums - max_sums, template), evidence
        )

    def _compute_error_rates(self, is_adverse: bool) -> list[Bounds | None]:
        """Return the share of rows with this outcome on the wrong side of each threshold."""
        evidence, error_side = self._evidence, int(not is_adverse)
        is_known = evidence.labelled & (self._outcomes.adverse == is_adverse)
        known_sums = self._sum_by_side(is_known, evidence.weights)
        template = _build_template(evidence, is_known)
        if evidence.unobserved is None:
            return [
                Bounds.from_point(rate)
                for rate in _compute_rates(
                    known_sums[error_side], known_sums[1 - error_side], template
                )
            ]
        hidden_sums = self._sum_by_side(evidence.unobserved, evidence.weights)
        lower = _compute_rates(
            known_sums[error_side], (known_sums + hidden_sums)[1 - error_side], template
        )
        return _combine_bounds(
            lower,
            _compute_rates(
                (known_sums + hidden_sums)[error_side], known_sums[1 - error_side], template
            ),
            evidence,
        )

    def _sum_by_side(self, mask: BoolArray, weights: Floats | None) -> Floats:
        """Return sums of shape (2, thresholds, 3).

        The first axis is the low and the high side. The last is the row count, the total weight and
        the total squared weight.
        """
        indicators = mask.astype(np.float64)
        row_weights = indicators if weights is None else indicators * weights
        squared_weights = row_weights * self._case_sizes
        if weights is not None:
            squared_weights *= weights
        sums = [
            np.bincount(self._bin_indices, values, self._threshold_count + 1)
            for values in (indicators, row_weights, squared_weights)
        ]
        cumulative_sums = np.array(sums).cumsum(axis=1).T
        return np.array([cumulative_sums[:-1], cumulative_sums[-1] - cumulative_sums[:-1]])


def _build_template(evidence: Evidence, mask: BoolArray) -> Statistic:
    """Return a template with the caps on size and degrees of freedom that large weights impose."""
    return (
        adjust_for_weighting(_UNCONSTRAINED_TEMPLATE, evidence, mask)
        if evidence.labelled.any()
        else _UNCONSTRAINED_TEMPLATE
    )


def _compute_rates(
    success_sums: Floats, failure_sums: Floats, template: Statistic
) -> list[Statistic | None]:
    """Return the weighted rate at each threshold, with Kish's effective sample size.

    A threshold with no rows gets None.
    """
    rates: list[Statistic | None] = []
    for successes, failures in zip(
        success_sums.tolist(), failure_sums.clip(min=0).tolist(), strict=True
    ):
        row_count, weight, squared_weight = (
            success_sum + failure_sum
            for success_sum, failure_sum in zip(successes, failures, strict=True)
        )
        if not round(row_count):
            rates.append(None)
            continue
        value, effective_size = successes[1] / weight, weight**2 / squared_weight
        variance = (successes[2] * (1 - value) ** 2 + failures[2] * value**2) / weight**2
        df = max(effective_size - 1, 1)
        rates.append(
            replace(
                template,
                value=value,
                n=round(row_count),
                row_variance=variance * max(effective_size / df, 1),
                df=min(df, template.df),
                effective_size=min(effective_size, template.effective_size),
            )
        )
    return rates


def _combine_bounds(
    lower_rates: list[Statistic | None], upper_rates: list[Statistic | None], evidence: Evidence
) -> list[Bounds | None]:
    """Pair the bounds at each threshold. An undefined (0/0) bound takes the other's value."""
    ranges: list[Bounds | None] = []
    for lower_rate, upper_rate in zip(lower_rates, upper_rates, strict=True):
        lower, upper = lower_rate or upper_rate, upper_rate or lower_rate
        if not (lower and upper) or (
            lower_rate and upper_rate and lower_rate.value == upper_rate.value
        ):
            ranges.append(Bounds.from_point(lower))
        else:
            ranges.append(Bounds(lower, replace(upper), upper.n, evidence.reason))
    return ranges
