"""Compare the model alone with each arm's decisions, using the bounds of Ben-Michael et al.

The two differ only on cases where they disagree, and there the decision may have hidden the
outcome. The only unidentified quantity is θ, the share of cases that are adverse and that the model
puts on the side where outcomes are observed. Randomized arms share θ, so each of its bounds comes
from the arm that constrains it most.
"""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import combinations

import numpy as np

from finalsay.audits.arms.shared_period import Period
from finalsay.audits.core.costs import estimate_loss_change
from finalsay.audits.core.error_rates import NO_OUTCOMES_REASON, compute_cost_thresholds
from finalsay.audits.core.experiments import (
    contrast_arms,
    find_assignment_unit,
    is_outside_experiment,
)
from finalsay.audits.core.findings import FIRM_ALPHA
from finalsay.audits.core.interventions import has_changed_display
from finalsay.audits.core.outcomes import classify_outcomes, find_truncation_reason, is_mature
from finalsay.audits.core.reports import SMALL_GROUP_REASON
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.splits import find_suppressed_groups, split_rows
from finalsay.audits.what_if.schema import ModelAlone
from finalsay.audits.what_if.thresholds import widen_for_selection
from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import Column, Floats
from finalsay.stats.clusters import Clusters
from finalsay.stats.intervals import Statistic, combine_statistics, compute_mean, to_mean_estimate
from finalsay.stats.outcome_bounds import (
    Bounds,
    bound_expected_score,
    compute_expected_score_bound,
    to_bounded_estimate,
)

MIN_CONCURRENT_SHARE = 0.9
"""Arms are concurrent if this share of each arm's rows lies in their common period."""
RANDOMIZATION_NOTE = "narrowed by the other arms, which were drawn by lot"
POSITIVE_WEIGHTS_BY_FIELD: dict[str, Callable[[Rows], Floats | float]] = {
    "false_negative_share": lambda rows: 0.0,
    "false_positive_share": lambda rows: 1.0,
    "loss": compute_cost_thresholds,
}
"""Each field is the change in false negatives plus this weight times the change in positives."""

_to_difference_estimate = partial(to_mean_estimate, value_range=(-1, 1), with_p_value=True)


def compare_model_with_arms(rows: Rows, by: str | None) -> tuple[dict[str, ModelAlone], bool]:
    """Compare the model alone with the decisions of each arm in `rows`.

    Args:
        by: The split of which `rows` are one group, or None. It decides whether small arms are
            suppressed.

    Returns:
        The comparison for each arm, and whether randomization narrowed any that is reported.
    """
    arms = split_rows(rows, "arm")
    if reason := find_truncation_reason(rows):
        return {name: _build_unknown_comparison(arm, reason) for name, arm in arms.items()}, False

    comparisons = {name: _compare_within_arm(arm) for name, arm in arms.items()}
    narrowed = _narrow_bounds(rows, arms, comparisons)
    comparisons.update(narrowed)

    sizes = {name: len(arm) for name, arm in arms.items()}
    suppressed_arms = find_suppressed_groups(rows.program, by, sizes)
    for name in suppressed_arms:
        comparisons[name] = _build_unknown_comparison(arms[name], SMALL_GROUP_REASON)
    return comparisons, bool(narrowed.keys() - suppressed_arms)


def _build_unknown_comparison(rows: Rows, reason: str) -> ModelAlone:
    """Return a comparison whose estimates are all unknown, with `reason`."""
    estimates = dict.fromkeys(POSITIVE_WEIGHTS_BY_FIELD, Estimate.unknown(reason))
    return ModelAlone(n=len(rows), **estimates)


def _narrow_bounds(
    rows: Rows, arms: Mapping[str, Rows], comparisons: Mapping[str, ModelAlone]
) -> dict[str, ModelAlone]:
    """Return a replacement for each of `comparisons` whose bounds randomization can narrow."""
    unit = find_assignment_unit(rows)
    if not unit or not any(comparison.loss.bounds for comparison in comparisons.values()):
        return {}
    experiment = _RandomizedArms.from_arms(rows, arms, unit)
    if experiment is None:
        return {}
    replacements = {}
    for name in experiment.arms:
        loss = comparisons[name].loss
        if not (loss.bounds and (narrowed := experiment.compare_with_arm(name))):
            continue
        # With few clusters, the other arms' sampling error can outweigh the tighter bounds.
        if unit == "case" or _compute_interval_width(narrowed.loss) < _compute_interval_width(loss):
            replacements[name] = narrowed
    return replacements


def _compare_within_arm(rows: Rows) -> ModelAlone:
    """Compare the model with the decisions of one arm, using only that arm's `rows`."""
    model_positive, final_positive = rows["model_positive"], rows["final_positive"]
    extra_positives = model_positive.astype(np.float64) - final_positive

    def estimate_change(if_adverse: Floats, if_favorable: Floats) -> Estimate:
        figure = bound_expected_score(
            if_adverse, if_favorable, classify_outcomes(rows), rows.clusters
        )
        return to_bounded_estimate(figure, _to_difference_estimate, NO_OUTCOMES_REASON)

    zeros, all_rows = np.zeros(len(rows)), np.ones(len(rows), dtype=bool)
    return ModelAlone(
        n=len(rows),
        false_negative_share=estimate_change(-extra_positives, zeros),
        false_positive_share=estimate_change(zeros, extra_positives),
        loss=estimate_loss_change(
            rows, model_positive, final_positive, all_rows, NO_OUTCOMES_REASON
        ),
    )


class _RandomizedArms:
    """Concurrent, randomized arms that bound θ jointly. Only rows with a due outcome count."""

    def __init__(self, arms: Mapping[str, Rows]) -> None:
        self.arms = arms
        program = next(iter(arms.values())).program
        self._is_positive_side_observed = (
            program.outcome.observed == "granted"
        ) != program.grants_low
        due_counts = {name: np.count_nonzero(is_mature(arm)) for name, arm in arms.items()}
        self._arm_shares = {
            name: due_count / sum(due_counts.values()) for name, due_count in due_counts.items()
        }
        self._bounding_arms = [
            max(arms, key=partial(self._compute_min_observed_share, is_adverse=is_adverse))
            for is_adverse in (True, False)
        ]

    @classmethod
    def from_arms(
        cls, rows: Rows, arms: Mapping[str, Rows], unit: str | None
    ) -> _RandomizedArms | None:
        """Return the randomized arms, or None if they cannot narrow each other's bounds.

        `rows` and their `arms` are clustered by counselor, and `unit` is the unit of assignment.
        """
        if has_changed_display(rows).any():
            return None
        if unit == "office":
            arms = split_rows(rows.recluster("office"), "arm")
        randomized_arms = {
            name: arm
            for name, arm in arms.items()
            if not (is_outside_experiment(arm) | arm.is_missing("arm")).any()
            and is_mature(arm).any()
        }
        if len(randomized_arms) < 2 or not any(
            classify_outcomes(arm).hidden.any() for arm in randomized_arms.values()
        ):
            return None
        if not _are_concurrent(list(randomized_arms.values())):
            return None
        positive_rates = [
            compute_mean(arm["model_positive"], arm.clusters) for arm in randomized_arms.values()
        ]
        rates = [rate for rate in positive_rates if rate and rate.n > 1]
        if len(rates) < len(randomized_arms) or (
            unit != "case" and any(rate.has_single_unit for rate in rates)
        ):
            return None
        # An arm cannot affect the model's advice, so different advice rates imply different cases.
        p_values = [contrast_arms(*pair).p_value for pair in combinations(rates, 2)]
        is_imbalanced = any(
            p_value is not None and p_value * len(p_values) < FIRM_ALPHA for p_value in p_values
        )
        return None if is_imbalanced else cls(randomized_arms)

    def compare_with_arm(self, arm_name: str) -> ModelAlone | None:
        """Compare the model with arm `arm_name`. Return None if the estimated bounds cross."""
        figures = {}
        for field, weight in POSITIVE_WEIGHTS_BY_FIELD.items():
            bounds = [self._compute_bound(arm_name, weight, upper) for upper in (False, True)]
            lower, upper = bounds[::-1] if self._is_positive_side_observed else bounds
            if not (lower and upper) or lower.value >= upper.value:
                return None
            estimate = to_bounded_estimate(Bounds(lower, upper, lower.n), _to_difference_estimate)
            figures[field] = estimate.model_copy(update={"note": RANDOMIZATION_NOTE})
        return ModelAlone(n=len(self.arms[arm_name]), **figures)

    def _compute_min_observed_share(self, arm_name: str, is_adverse: bool) -> float:
        """Return the arm's lowest possible share of observed-side cases with this outcome."""
        arm = self.arms[arm_name]
        side = self._get_observed_side_indicator(arm, "model")
        scores = side * is_adverse, side * (not is_adverse)
        share = compute_expected_score_bound(
            *scores, classify_outcomes(arm), Clusters(), upper=False
        )
        return share.value if share else 0

    def _compute_bound(
        self, arm_name: str, weight: Callable[[Rows], Floats | float], upper: bool
    ) -> Statistic | None:
        """Return the figure at the lower or `upper` bound of θ, as a sum of one mean per arm."""
        sign, terms = -1 if self._is_positive_side_observed else 1, []
        for other_name, arm in self.arms.items():
            model, final = (
                self._get_observed_side_indicator(arm, judge) for judge in ("model", "final")
            )
            is_compared_arm, share = other_name == arm_name, self._arm_shares[other_name]
            bounding_term = model * (other_name == self._bounding_arms[upper])
            positive_term = weight(arm) * (
                share * arm["model_positive"] - is_compared_arm * arm["final_positive"]
            )
            common_term = positive_term + sign * upper * share * model
            if_adverse = common_term + sign * (
                bounding_term * (not upper) - is_compared_arm * final
            )
            if_favorable = common_term - sign * upper * bounding_term
            mean = compute_expected_score_bound(
                if_adverse,
                if_favorable,
                classify_outcomes(arm),
                arm.clusters,
                upper != self._is_positive_side_observed,
            )
            if mean is None:
                return None
            terms.append((1.0, mean))
        return widen_for_selection(combine_statistics(terms), len(self.arms))

    def _get_observed_side_indicator(self, arm: Rows, judge: str) -> Column:
        """Return 1 where `judge`'s side is the one whose outcomes are observed, and 0 elsewhere."""
        return np.equal(arm[f"{judge}_positive"], self._is_positive_side_observed).view(np.int8)


def _are_concurrent(arms: list[Rows]) -> bool:
    """Return whether `arms` ran in the same period. Arms with undated rows are assumed to have."""
    times_by_arm = [arm["decided_at"] for arm in arms]
    if any(np.isnat(times).any() for times in times_by_arm):
        return True
    period = Period(
        max(times.min() for times in times_by_arm), min(times.max() for times in times_by_arm)
    )
    return all(period.contains(arm).mean() >= MIN_CONCURRENT_SHARE for arm in arms)


def _compute_interval_width(estimate: Estimate) -> float:
    """Return the width of the interval, or the maximum of 2 if there is none."""
    return 2 if estimate.low is None or estimate.high is None else estimate.high - estimate.low
