"""Detect outcome recording that depends on the age of a decision."""

import numpy as np
from scipy.special import xlogy
lazy from scipy.optimize import isotonic_regression

from finalsay.stats.arrays import BoolArray, Codes, Floats
from finalsay.stats.columns import factorize

MIN_COMPLETENESS = 0.9
NO_CUTOFF = np.inf
_MIN_OUTCOME_COUNT = 20
_MIN_STEP_DEVIANCE = 25
"""The largest of all candidate steps exceeds this by chance in under 1 of 10,000 strata."""
_MAX_ADVERSE_SHARE = 0.97
"""If more of an incomplete stratum's outcomes are adverse, the favorable ones have not arrived."""


def find_recording_cutoffs(
    strata: Codes, days: Floats, is_recorded: BoolArray, is_adverse: BoolArray
) -> Floats:
    """Return, for each stratum code, the first day from which its outcomes are incomplete.

    A likelihood-ratio change-point test decides whether recording falls with recency. The cutoff
    is then where the isotonic fit drops below `MIN_COMPLETENESS`. It is `NO_CUTOFF` if recording
    does not depend on age, and minus infinity if only adverse outcomes are recorded.

    Args:
        days: Each row's decision date in days, or NaN if it has none.
        is_adverse: False where no outcome is recorded.
    """
    row_counts, recorded_counts, adverse_counts = (
        np.bincount(strata, weights) for weights in (None, is_recorded, is_adverse)
    )
    cutoffs = np.full(len(row_counts), NO_CUTOFF)
    order, ends = np.argsort(strata, kind="stable"), row_counts.cumsum()
    for code in np.flatnonzero(row_counts - recorded_counts >= _MIN_OUTCOME_COUNT):
        indices = order[ends[code] - row_counts[code] : ends[code]]
        dated = indices[~np.isnan(days[indices])]
        if (
            _MIN_OUTCOME_COUNT <= recorded_counts[code] < MIN_COMPLETENESS * row_counts[code]
            and adverse_counts[code] > _MAX_ADVERSE_SHARE * recorded_counts[code]
        ):
            cutoffs[code] = -np.inf
        elif len(dated):
            cutoffs[code] = _find_cutoff(days[dated].astype(np.intp), is_recorded[dated])
    return cutoffs


def _find_cutoff(days: Codes, is_recorded: BoolArray) -> float:
    """Return the first incomplete day of one stratum, or `NO_CUTOFF`."""
    distinct_days, day_codes = factorize(days)
    totals, hits = np.bincount(day_codes).astype(np.float64), np.bincount(day_codes, is_recorded)
    if not _has_falling_step(hits, totals):
        return NO_CUTOFF
    # A rate that is level over the older half is a permanent loss, which reweighting handles.
    is_older = totals.cumsum() - totals < totals.sum() / 2
    older_hits, older_totals = hits[is_older], totals[is_older]
    is_level = not _has_falling_step(older_hits, older_totals)
    final_rate = older_hits.sum() / older_totals.sum() if is_level else 1
    fitted_rates = isotonic_regression(hits / totals, weights=totals, increasing=False).x
    incomplete_days = distinct_days[fitted_rates < MIN_COMPLETENESS * final_rate]
    return float(incomplete_days[0]) if len(incomplete_days) else NO_CUTOFF


def _has_falling_step(hits: Floats, totals: Floats) -> bool:
    """Return whether the rate after some day is significantly below the rate up to that day."""
    early_hits, early_totals = hits.cumsum()[:-1], totals.cumsum()[:-1]
    late_hits, late_totals = hits.sum() - early_hits, totals.sum() - early_totals
    deviances = 2 * (
        _compute_log_likelihood(early_hits, early_totals)
        + _compute_log_likelihood(late_hits, late_totals)
        - _compute_log_likelihood(early_hits + late_hits, early_totals + late_totals)
    )
    is_fall = late_hits / late_totals < early_hits / early_totals
    return bool((is_fall & (deviances > _MIN_STEP_DEVIANCE)).any())


def _compute_log_likelihood(hits: Floats, totals: Floats) -> Floats:
    return np.asarray(xlogy(hits, hits / totals) + xlogy(totals - hits, 1 - hits / totals))
