"""Compute the `performance` audit: error rates of the model, the counselors and both together."""

from collections.abc import Collection
from functools import partial
from typing import TypedDict

import numpy as np

from finalsay.audits.core.automation import is_automatic
from finalsay.audits.core.costs import estimate_loss_change, get_cost_source, judge_loss_change
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.error_rates import (
    EMPTY_RATE_REASONS,
    NO_OUTCOMES_REASON,
    compute_adverse_rate,
    compute_cost_thresholds,
    compute_error_rates,
    compute_losses,
    estimate_accuracy,
)
from finalsay.audits.core.labels import parse_split_attributes
from finalsay.audits.core.outcomes import (
    MIN_RECORDED_OUTCOMES,
    build_outcome_notes,
    classify_outcomes,
    count_outcomes,
    is_advised_observable,
    is_mature,
)
from finalsay.audits.core.probability_bins import iter_probability_bins
from finalsay.audits.core.reports import blank_when_truncated, build_envelope, compute_by_group
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import INCOMPLETE, Exclusions, select_row_sets
from finalsay.audits.core.splits import count_groups
from finalsay.audits.performance.schema import (
    CalibrationPoint,
    ConfidencePoint,
    JudgeFigures,
    PerformanceFigures,
    PerformanceQuery,
    PerformanceReport,
)
from finalsay.audits.performance.summary import summarize_performance
from finalsay.program import Program
from finalsay.schemas.estimates import Estimate
from finalsay.stats import holm
from finalsay.stats.arrays import BoolArray, Floats
from finalsay.stats.auc import bound_auc
from finalsay.stats.columns import count_true
from finalsay.stats.intervals import estimate_rate, to_mean_estimate, to_rate_estimate
from finalsay.stats.outcome_bounds import bound_expected_score, to_bounded_estimate
from finalsay.stats.regression import fit_linear
from finalsay.stats.threads import submit_to_thread

MAX_CALIBRATED_GROUP_COUNT = 100
NO_PROBABILITIES = "no stated probabilities"

NOT_DUE_EXCLUSIONS: Exclusions = {
    **INCOMPLETE,
    "outcome_not_due": lambda rows: ~rows["due"],
    "incomplete_period": lambda rows: ~is_mature(rows),
}
UNLABELLED_EXCLUSIONS: Exclusions = {
    "no_outcome": lambda rows: rows["seen_always"] & ~rows["has_outcome"]
}
_to_unit_interval_estimate = partial(to_mean_estimate, value_range=(0, 1))


class ProbabilityFigures(TypedDict):
    """The fields of `JudgeFigures` that are computed from probabilities."""

    auc: Estimate
    brier: Estimate
    calibration: list[CalibrationPoint]


def audit_performance(dataset: AuditDataset, query: PerformanceQuery) -> PerformanceReport:
    """Run the `performance` audit on the rows that `query` selects."""
    is_by_counselor = bool(query.by) and "counselor" in parse_split_attributes(
        dataset.program, query.by or ""
    )
    # The figures need a wider selection: unlabelled rows determine the labelled rows' weights.
    selection, due_selection, decided_selection = select_row_sets(
        dataset,
        query,
        [{**NOT_DUE_EXCLUSIONS, **UNLABELLED_EXCLUSIONS}, NOT_DUE_EXCLUSIONS, INCOMPLETE],
        complete_logs=True,
        include_automatic=not is_by_counselor,
    )
    due_rows = due_selection.rows

    safe_fields = _list_truncation_safe_fields(dataset.program)
    overall = blank_when_truncated(_compute_figures, safe_fields)(due_rows)

    include_calibration = count_groups(due_rows, query.by) <= MAX_CALIBRATED_GROUP_COUNT
    compute_group = blank_when_truncated(
        partial(_compute_figures, include_calibration=include_calibration), safe_fields
    )
    groups = compute_by_group(due_selection, compute_group)
    _adjust_group_verdicts(groups.values())

    return PerformanceReport(
        **build_envelope(
            "performance",
            selection,
            _build_notes(
                decided_selection.rows.filter(decided_selection.rows["due"]), include_calibration
            ),
        ),
        **summarize_performance(due_selection, decided_selection.rows, overall),
        cost_source=get_cost_source(dataset.program),
        overall=overall,
        groups=groups,
    )


def _build_notes(rows: Rows, has_group_calibration: bool) -> list[str]:
    """Return the notes on unusable outcomes and omitted calibration curves."""
    notes = build_outcome_notes(rows)
    if not has_group_calibration:
        notes.append(
            f"Over {MAX_CALIBRATED_GROUP_COUNT} groups get no calibration curves: "
            "filter to one instead."
        )
    return notes


def _list_truncation_safe_fields(program: Program) -> list[str]:
    """Return the fields that remain valid for a truncated log.

    A log of only grants still has every extra grant, and likewise for denials.
    """
    if program.outcome.observed == "denied":
        counts = ["extra_denials", "extra_denials_known", "extra_denials_adverse"]
        return ["outcomes", *counts, "denial_break_even"]
    return ["outcomes", "extra_grants", "extra_grants_known", "extra_grants_adverse", "break_even"]


def _adjust_group_verdicts(groups: Collection[PerformanceFigures]) -> None:
    """Holm-adjust the groups' loss differences in place, and clear non-significant verdicts."""
    holm.adjust_p_values(group.loss_difference for group in groups)
    for group in groups:
        if (group.loss_difference.p_value or 0) >= 0.05:
            group.overrides_helped = None


def _compute_figures(rows: Rows, include_calibration: bool = True) -> PerformanceFigures:
    """Compute the figures for one group of rows whose outcomes are due."""
    outcomes = classify_outcomes(rows)
    model_positive, final_positive = rows["model_positive"], rows["final_positive"]
    blind_rows = rows.filter((rows["initial_level"] >= 0) & rows["blind"])

    get_counselor_scores = submit_to_thread(
        lambda: (
            _compute_probability_figures(blind_rows, "initial", include_calibration),
            _compute_probability_figures(rows, "final", include_calibration),
        ),
        len(rows),
    )
    model_scores = _compute_probability_figures(rows, "model", include_calibration)

    scored_rows = rows.filter(~np.isnan(rows["model_probability"]))
    probabilities = scored_rows["model_probability"]
    threshold = _find_equalizing_threshold(probabilities, scored_rows["final_positive"])
    equalized_positive = probabilities >= (np.inf if threshold is None else threshold)

    # A supervisor's decision is not a counselor's override.
    is_advised = rows["advice"] & ~rows["by_supervisor"] & ~is_automatic(rows)
    loss_difference = estimate_loss_change(
        rows,
        final_positive,
        model_positive,
        is_advised,
        "no usable outcomes where advice was shown",
    )
    is_overridden = is_advised & (final_positive != model_positive)
    is_extra_grant = is_overridden & rows["final_grant"]
    is_extra_denial = is_overridden & ~rows["final_grant"]

    initial_rates = _compute_classification_figures(
        blind_rows, blind_rows["initial_positive"], "no initial judgements"
    )
    final_rates = _compute_classification_figures(rows, final_positive, NO_OUTCOMES_REASON)
    model_rates = _compute_classification_figures(rows, model_positive, NO_OUTCOMES_REASON)
    equalized_rates = _compute_classification_figures(
        scored_rows, equalized_positive, NO_PROBABILITIES
    )
    initial_scores, final_scores = get_counselor_scores()

    return PerformanceFigures(
        n=_count_labelled_rows(rows),
        extra_grants=count_true(is_extra_grant),
        extra_grants_known=count_true(is_extra_grant & outcomes.known),
        extra_grants_adverse=count_true(is_extra_grant & outcomes.adverse),
        break_even=_estimate_adverse_rate(rows, is_extra_grant, "no extra grants"),
        extra_denials=count_true(is_extra_denial),
        extra_denials_known=count_true(is_extra_denial & outcomes.known),
        extra_denials_adverse=count_true(is_extra_denial & outcomes.adverse),
        denial_break_even=_estimate_adverse_rate(rows, is_extra_denial, "no extra denials"),
        initial=JudgeFigures.model_validate({**initial_rates, **initial_scores}),
        final=JudgeFigures.model_validate({**final_rates, **final_scores}),
        model=JudgeFigures.model_validate({**model_rates, **model_scores}),
        model_equalized=JudgeFigures.model_validate({**equalized_rates, **model_scores}),
        equalized_threshold=threshold,
        loss_difference=loss_difference,
        overrides_helped=judge_loss_change(rows, loss_difference),
        calibration_slope=_estimate_calibration_slope(rows),
        accuracy_by_confidence=_compute_accuracy_by_confidence(rows),
        outcomes=count_outcomes(rows, outcomes),
    )


def _estimate_calibration_slope(rows: Rows) -> Estimate:
    """Estimate the least-squares slope of the outcome on the model's probability."""
    outcomes, probabilities = classify_outcomes(rows), rows["model_probability"]
    indices = np.flatnonzero(
        outcomes.known & is_advised_observable(rows) & ~np.isnan(probabilities)
    )
    is_adverse = outcomes.adverse[indices]
    if min(count_true(is_adverse), count_true(~is_adverse)) < MIN_RECORDED_OUTCOMES:
        return Estimate.unknown(f"needs {MIN_RECORDED_OUTCOMES} scored cases with each outcome")
    design = np.array([np.ones(len(indices)), probabilities[indices]]).T
    fit = fit_linear(design, is_adverse, rows.build_clusters("case").take(indices))
    return to_mean_estimate(fit.coefficients[1] if fit else None, "the probabilities do not vary")


def _estimate_adverse_rate(rows: Rows, mask: BoolArray, empty_reason: str) -> Estimate:
    """Estimate the adverse rate in `mask`. `empty_reason` applies if `mask` selects no row."""
    bounds = compute_adverse_rate(mask, classify_outcomes(rows), rows.clusters)
    reason = NO_OUTCOMES_REASON if mask.any() else empty_reason
    return to_bounded_estimate(bounds, to_rate_estimate, reason)


def _compute_accuracy_by_confidence(rows: Rows) -> list[ConfidencePoint]:
    """Estimate the accuracy of final decisions at each confidence rating that occurs."""
    outcomes = classify_outcomes(rows)
    return [
        ConfidencePoint(
            confidence=rating,
            accuracy=estimate_accuracy(mask, rows["final_positive"], outcomes, rows.clusters),
        )
        for rating in range(1, 6)
        if (mask := rows["confidence"] == rating).any()
    ]


def _count_labelled_rows(rows: Rows) -> int:
    """Count the rows, less those whose outcome is always observable but not recorded."""
    return len(rows) - count_true(UNLABELLED_EXCLUSIONS["no_outcome"](rows))


def _compute_classification_figures(
    rows: Rows, is_positive: BoolArray, empty_reason: str
) -> dict[str, int | Estimate]:
    """Compute the fields of `JudgeFigures` that depend only on the judge's sides."""
    outcomes, clusters = classify_outcomes(rows), rows.clusters
    losses = compute_losses(is_positive, compute_cost_thresholds(rows))
    figures: dict[str, int | Estimate] = {
        "n": _count_labelled_rows(rows),
        "positive_rate": estimate_rate(is_positive, clusters, empty_reason=empty_reason),
        "loss": to_bounded_estimate(
            bound_expected_score(*losses, outcomes, clusters),
            _to_unit_interval_estimate,
            NO_OUTCOMES_REASON if len(rows) else empty_reason,
        ),
    }
    for field, bounds in compute_error_rates(is_positive, outcomes, clusters).items():
        reason = EMPTY_RATE_REASONS[field] if len(rows) else empty_reason
        figures[field] = to_bounded_estimate(bounds, to_rate_estimate, reason)
    return figures


def _compute_probability_figures(
    rows: Rows, judge: str, include_calibration: bool
) -> ProbabilityFigures:
    """Compute the AUC, Brier score and calibration curve of `judge`'s probabilities.

    `judge` is "initial", "final" or "model".
    """
    probabilities, clusters = rows[f"{judge}_probability"], rows.clusters
    has_probability = ~np.isnan(probabilities)
    if not has_probability.any():
        unknown = Estimate.unknown(NO_PROBABILITIES)
        return ProbabilityFigures(auc=unknown, brier=unknown, calibration=[])
    outcomes = classify_outcomes(rows)
    points = []
    for bin_label, probability, indices in (
        iter_probability_bins(probabilities) if include_calibration else ()
    ):
        adverse_scores = np.ones(len(indices), dtype=bool)
        adverse_share = bound_expected_score(
            adverse_scores, ~adverse_scores, outcomes.take(indices), clusters.take(indices)
        )
        observed = to_bounded_estimate(adverse_share, to_rate_estimate, NO_OUTCOMES_REASON)
        points.append(CalibrationPoint(bin=bin_label, probability=probability, observed=observed))
    auc = bound_auc(probabilities, outcomes, clusters, has_probability)
    brier = bound_expected_score(
        (1 - probabilities) ** 2, probabilities**2, outcomes, clusters, has_probability
    )
    return ProbabilityFigures(
        auc=to_bounded_estimate(auc, to_rate_estimate, "needs cases with each outcome"),
        brier=to_bounded_estimate(brier, _to_unit_interval_estimate, NO_OUTCOMES_REASON),
        calibration=points,
    )


def _find_equalizing_threshold(probabilities: Floats, is_positive: BoolArray) -> float | None:
    """Return the threshold at which the model's positive count is closest to `is_positive`'s.

    Returns None if the closest count is zero.
    """
    if not (target_count := count_true(is_positive)):
        return None
    threshold = np.partition(probabilities, -target_count)[-target_count]
    is_higher = probabilities > threshold
    # Scores tied at the threshold are either all included or all excluded.
    excess_with_ties = count_true(probabilities >= threshold) - target_count
    shortfall_without_ties = target_count - count_true(is_higher)
    if excess_with_ties <= shortfall_without_ties:
        return float(threshold)
    return float(probabilities.compress(is_higher).min()) if is_higher.any() else None
