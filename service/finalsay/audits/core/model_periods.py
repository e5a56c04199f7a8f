"""Inferred model periods, for imported logs that record no model version."""

import numpy as np
from scipy.special import expit

from finalsay.audits.core.outcomes import classify_outcomes
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.splits import group_indices_by_code
from finalsay.stats.arrays import Codes, Column, Floats
from finalsay.stats.calibration import compute_clipped_log_odds
from finalsay.stats.clusters import Clusters
from finalsay.stats.columns import count_true
from finalsay.stats.regression import fit_logistic

# The largest of all candidate steps exceeds this by chance in about 1 of 300 logs.
MIN_STEP_Z_SCORE = 4
MIN_PERIOD_ROW_COUNT = 50
MAX_SEGMENTATION_DEPTH = 4


def infer_model_periods(rows: Rows, values: Column) -> Codes:
    """Return a period code for each row, splitting where the mean of `values` changes.

    Rows are ordered by date, and undated rows by their order in the imported file. Rows with a
    model version get code 0.
    """
    periods = np.zeros(len(rows), np.intp)
    if not (is_unversioned := rows.is_missing("model")).any():
        return periods
    times = rows.get_series("decided_at")
    is_dated = times.is_not_null().to_numpy()
    for mask, keys in (
        (is_dated, times.to_physical().fill_null(0).to_numpy()),
        (~is_dated, rows["position"]),
    ):
        indices = np.flatnonzero(is_unversioned & mask)
        indices = indices[np.argsort(keys[indices], kind="stable")]
        starts = _find_change_points(keys[indices], values[indices], MAX_SEGMENTATION_DEPTH)
        periods[indices] = periods.max() + 1 + np.searchsorted(starts, keys[indices], side="right")
    return periods


def recalibrate_by_model(rows: Rows, group_codes: Codes) -> Floats:
    """Return the model's probabilities, recalibrated within each named or inferred model version.

    Otherwise a group that is commoner under one version inherits that version's miscalibration.
    With one version, the probabilities are returned unchanged.

    Args:
        rows: Rows with a model probability and a known outcome.
        group_codes: A zero-based code for each row's compared group.
    """
    probabilities, is_adverse = rows["model_probability"], classify_outcomes(rows).adverse
    # Center within groups, so that a file sorted by group does not look like a new model.
    residuals: Floats = is_adverse.astype(np.float64) - probabilities
    residuals -= (np.bincount(group_codes, residuals) / np.bincount(group_codes))[group_codes]
    periods = infer_model_periods(rows, residuals)
    versions = group_indices_by_code(rows["model"] * (periods.max() + 1) + periods)
    if len(versions) < 2:
        return probabilities
    recalibrated, log_odds = probabilities.copy(), compute_clipped_log_odds(probabilities)
    for indices in versions.values():
        adverse_count = count_true(is_adverse[indices])
        if min(adverse_count, len(indices) - adverse_count) < MIN_PERIOD_ROW_COUNT / 2:
            continue
        design = np.array([np.ones(len(indices)), log_odds[indices]]).T
        if fit := fit_logistic(design, is_adverse[indices], Clusters()):
            recalibrated[indices] = expit(design @ [term.value for term in fit.coefficients])
    return recalibrated


def _find_change_points(keys: Column, values: Column, depth: int) -> list[int]:
    """Return the ascending first keys of new periods, by CUSUM binary segmentation."""
    row_count = len(values)
    candidates = np.flatnonzero(np.diff(keys)) + 1
    candidates = candidates[
        (candidates >= MIN_PERIOD_ROW_COUNT) & (candidates <= row_count - MIN_PERIOD_ROW_COUNT)
    ]
    if not (depth and len(candidates) and values.var()):
        return []
    excess = np.cumsum(values - values.mean())[candidates - 1]
    z_scores = np.abs(excess) / np.sqrt(values.var() * candidates * (1 - candidates / row_count))
    if z_scores.max() < MIN_STEP_Z_SCORE:
        return []
    split_index = candidates[z_scores.argmax()]
    before = _find_change_points(keys[:split_index], values[:split_index], depth - 1)
    return [
        *before,
        int(keys[split_index]),
        *_find_change_points(keys[split_index:], values[split_index:], depth - 1),
    ]
