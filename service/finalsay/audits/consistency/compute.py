"""Compute the `consistency` audit: final levels against the counselors' stated probabilities."""

import numpy as np

from finalsay.audits.consistency.schema import (
    ConsistencyFigures,
    ConsistencyQuery,
    ConsistencyReport,
    CurvePoint,
)
from finalsay.audits.consistency.summary import summarize_consistency
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.discretion import is_supervisor_decision
from finalsay.audits.core.probability_bins import iter_probability_bins
from finalsay.audits.core.reports import blank_when_truncated, build_envelope, compute_by_group
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import UNDECIDED, Exclusions, select_row_sets
from finalsay.audits.core.strata import encode_thresholds
from finalsay.schemas.estimates import Estimate
from finalsay.stats.agreement import estimate_krippendorff_alpha
from finalsay.stats.arrays import BoolArray, Floats
from finalsay.stats.clusters import ClusterDimension
from finalsay.stats.columns import find_unique
from finalsay.stats.intervals import estimate_rate

_NO_PROBABILITY: Exclusions = {"no_probability": lambda rows: np.isnan(rows["final_probability"])}
_NO_CHOICE: Exclusions = {
    "not_free_to_choose": lambda rows: (
        (rows["forced"] & rows["advice"]) | is_supervisor_decision(rows)
    ),
}
EXCLUSIONS: Exclusions = {**UNDECIDED, **_NO_PROBABILITY, **_NO_CHOICE}
MIN_DECISIONS_PER_COUNSELOR = 10
"""A threshold fitted to fewer decisions overfits, and understates the inconsistency."""
_THRESHOLD_STEP_COUNT = 200


def audit_consistency(dataset: AuditDataset, query: ConsistencyQuery) -> ConsistencyReport:
    """Run the `consistency` audit on the rows that `query` selects."""
    # Agreement needs no probability, so it uses a wider selection.
    selection, free_selection = select_row_sets(
        dataset, query, [EXCLUSIONS, {**UNDECIDED, **_NO_CHOICE}], complete_logs=True
    )

    compute_figures = blank_when_truncated(_compute_figures, keep=["counselors"])
    overall = compute_figures(free_selection.rows)
    groups = compute_by_group(free_selection, compute_figures)

    return ConsistencyReport(
        **build_envelope("consistency", selection),
        **summarize_consistency(selection, overall),
        threshold=dataset.program.grant_threshold,
        overall=overall,
        groups=groups,
    )


def _compute_figures(free_rows: Rows) -> ConsistencyFigures:
    """Compute one group's figures. All but agreement use the rows with a stated probability."""
    rows = free_rows.filter(~np.isnan(free_rows["final_probability"])).recluster("counselor")
    named_rows = free_rows.filter(~free_rows.is_missing("counselor"))
    blind_rows = named_rows.filter((named_rows["initial_level"] >= 0) & named_rows["blind"])
    # Round, because a rescaled import can store 0.3 as 0.30000000000000004.
    probabilities = rows["final_probability"].round(9)
    is_positive, thresholds, clusters = rows["final_positive"], rows["line"], rows.clusters

    def estimate_violation_rates(threshold: Floats | float) -> tuple[Estimate, Estimate]:
        """Return the positive rate below `threshold`, and the negative rate above it."""
        is_below, is_above = probabilities < threshold, probabilities > threshold
        return (
            estimate_rate(is_positive, clusters, is_below, "no stated probability is below it"),
            estimate_rate(~is_positive, clusters, is_above, "no stated probability is above it"),
        )

    positive_below_half, negative_above_half = estimate_violation_rates(0.5)
    positive_below_threshold, negative_above_threshold = estimate_violation_rates(thresholds)
    violates_threshold = np.where(
        is_positive, probabilities < thresholds, probabilities > thresholds
    )

    # A segment is one counselor's rows under one program threshold. Each is fitted separately,
    # because following a new threshold is not inconsistent.
    threshold_codes = encode_thresholds(rows)
    threshold_count = int(threshold_codes.max(initial=0)) + 1
    segments = ClusterDimension.from_labels(rows["counselor"] * threshold_count + threshold_codes)
    max_negative, min_positive = _find_segment_extremes(segments, probabilities, is_positive)
    is_separable = max_negative <= min_positive
    is_separated_at_half = (max_negative <= 0.5) & (min_positive >= 0.5)
    has_counselor = segments.sum_by_cluster(~rows.is_missing("counselor")) > 0

    def count_counselors(segment_mask: BoolArray) -> int:
        """Count the counselors who have a segment in `segment_mask`."""
        return len(find_unique(segments.ids[segment_mask] // threshold_count))

    counselor_count = count_counselors(has_counselor)
    return ConsistencyFigures(
        n=len(rows),
        against_own_threshold=estimate_rate(
            _find_own_threshold_violations(segments, probabilities, is_positive),
            clusters,
            (segments.sizes >= MIN_DECISIONS_PER_COUNSELOR)[segments.codes],
            f"no counselor has {MIN_DECISIONS_PER_COUNSELOR} such decisions",
        ),
        against_threshold=estimate_rate(violates_threshold, clusters),
        positive_below_half=positive_below_half,
        negative_above_half=negative_above_half,
        positive_below_threshold=positive_below_threshold,
        negative_above_threshold=negative_above_threshold,
        counselors=counselor_count,
        counselors_always_at_half=(
            counselor_count - count_counselors(has_counselor & ~is_separated_at_half)
        ),
        counselors_with_one_threshold=(
            counselor_count - count_counselors(has_counselor & ~is_separable)
        ),
        agreement_initial=estimate_krippendorff_alpha(
            blind_rows["case"], blind_rows["initial_level"]
        ),
        agreement_final=estimate_krippendorff_alpha(named_rows["case"], named_rows["final_level"]),
        curve=[
            CurvePoint(
                bin=label,
                probability=mean_probability,
                positive_rate=estimate_rate(is_positive[indices], clusters.take(indices)),
            )
            for label, mean_probability, indices in iter_probability_bins(probabilities)
        ],
    )


def _find_segment_extremes(
    segments: ClusterDimension, probabilities: Floats, is_positive: BoolArray
) -> tuple[Floats, Floats]:
    """Return each segment's highest probability of a negative, and its lowest of a positive.

    They are 0 and 1 where the segment has no such decision.
    """
    max_negative, min_positive = np.zeros(len(segments.ids)), np.ones(len(segments.ids))
    np.maximum.at(max_negative, segments.codes, probabilities * ~is_positive)
    np.minimum.at(min_positive, segments.codes, np.where(is_positive, probabilities, 1))
    return max_negative, min_positive


def _find_own_threshold_violations(
    segments: ClusterDimension, probabilities: Floats, is_positive: BoolArray
) -> BoolArray:
    """Return the mask of decisions on the wrong side of their segment's best-fitting threshold.

    Thresholds are tried in steps of 0.005. A probability at the threshold may go either way.
    """
    grid_size = _THRESHOLD_STEP_COUNT + 1
    steps = (probabilities * _THRESHOLD_STEP_COUNT).round().astype(np.intp)
    cells, cell_count = segments.codes * grid_size + steps, len(segments.ids) * grid_size
    positives, negatives = (
        np.bincount(cells.compress(mask), minlength=cell_count).reshape(-1, grid_size)
        for mask in (is_positive, ~is_positive)
    )
    # Positives below each threshold plus negatives above it, less a constant for each segment.
    violation_counts = positives.cumsum(axis=1) - positives - negatives.cumsum(axis=1)
    best_steps = violation_counts.argmin(axis=1)[segments.codes]
    is_violation: BoolArray = np.where(is_positive, steps < best_steps, steps > best_steps)
    return is_violation
