"""Find the threshold at which grants fill a given capacity (the `places` parameters)."""

from dataclasses import dataclass

import numpy as np

from finalsay.audits.core.rows import Rows
from finalsay.audits.what_if.schema import WhatIfQuery
from finalsay.stats.arrays import BoolArray, Codes, Floats
from finalsay.stats.columns import count_true, find_unique

RECENT_DAYS = 91
MIN_CASELOAD_DAYS = 14
MIN_RECENT_ROW_COUNT = 500
MIN_MODEL_ROW_COUNT = 200
DAYS_PER_MONTH = 365.25 / 12


@dataclass(frozen=True)
class CapacityPlan:
    """A capacity and the thresholds that fill it. None means not requested or not computable."""

    cases_per_month: float | None = None
    grant_share: float | None = None
    threshold: float | None = None
    threshold_with_overrides: float | None = None
    denial_override_rate: float = 0
    grant_override_rate: float = 0
    """`threshold_with_overrides` assumes this rate and `denial_override_rate`."""


def get_latest_model_mask(rows: Rows) -> BoolArray:
    """Return the mask of scored rows of the latest model version that has enough rows.

    Scores of different versions are not pooled, because a threshold applies to one model.
    """
    has_score = ~np.isnan(rows["model_probability"])
    counts_by_model = np.bincount(rows["model"].compress(has_score))
    if count_true(counts_by_model > 0) < 2:
        return has_score
    candidate_indices = np.flatnonzero(has_score)
    candidate_indices = candidate_indices[
        counts_by_model[rows["model"][candidate_indices]]
        >= min(MIN_MODEL_ROW_COUNT, int(counts_by_model.max()))
    ]
    days = _get_epoch_days(rows)[candidate_indices]
    is_latest_model: BoolArray = (
        rows["model"] == rows["model"][candidate_indices[days == days.max()][-1]]
    )
    return has_score & is_latest_model


def plan_capacity(rows: Rows, scored_rows: Rows, query: WhatIfQuery) -> CapacityPlan:
    """Return the thresholds that fill the capacity in `query`, without and with overrides.

    The caseload and the override rates come from `rows`, and the thresholds from `scored_rows`.
    """
    cases_per_month = _compute_cases_per_month(rows)
    grant_share = query.places
    if query.places_per_month and cases_per_month:
        grant_share = min(query.places_per_month / cases_per_month, 1)
    if grant_share is None or not len(scored_rows):
        return CapacityPlan(cases_per_month, grant_share)
    scores, grants_low = np.sort(scored_rows["model_probability"]), rows.program.grants_low
    current_rows = select_current_rows(rows)
    is_granted = current_rows["got_benefit"]
    denial_override_rate = _compute_share(is_granted, ~current_rows["model_grant"])
    grant_override_rate = _compute_share(~is_granted, current_rows["model_grant"])
    # If the model grants a share s, the final share is s * (1 - grant_override_rate) + (1 - s) *
    # denial_override_rate. Solve for s.
    threshold_with_overrides = None
    if grant_share >= denial_override_rate and denial_override_rate + grant_override_rate < 1:
        threshold_with_overrides = find_threshold_for_share(
            scores,
            min(
                (grant_share - denial_override_rate)
                / (1 - denial_override_rate - grant_override_rate),
                1,
            ),
            grants_low,
        )
    return CapacityPlan(
        cases_per_month,
        grant_share,
        find_threshold_for_share(scores, grant_share, grants_low),
        threshold_with_overrides,
        denial_override_rate,
        grant_override_rate,
    )


def select_current_rows(rows: Rows) -> Rows:
    """Return the recent rows if there are enough of them, and otherwise all `rows`."""
    is_recent = _get_recent_mask(rows)
    return rows.filter(is_recent) if count_true(is_recent) >= MIN_RECENT_ROW_COUNT else rows


def find_threshold_for_share(sorted_scores: Floats, grant_share: float, grants_low: bool) -> float:
    """Return the threshold that grants the most cases without exceeding `grant_share`.

    The result is the shortest decimal that does so, because users copy it into the program file.
    """
    grant_count, row_count = int(grant_share * len(sorted_scores) + 1e-6), len(sorted_scores)
    if grants_low:
        below_count = (
            row_count
            if grant_count == row_count
            else int(np.searchsorted(sorted_scores, sorted_scores[grant_count], "left"))
        )
    else:
        below_count = (
            0
            if grant_count == row_count
            else int(np.searchsorted(sorted_scores, sorted_scores[-grant_count - 1], "right"))
        )
    lower = sorted_scores[below_count - 1] if below_count else 0.0
    upper = sorted_scores[below_count] if below_count < row_count else 1.0
    candidates = (round(float(lower + upper) / 2, digits) for digits in range(2, 17))
    return next((candidate for candidate in candidates if lower < candidate <= upper), float(upper))


def _compute_cases_per_month(rows: Rows) -> float | None:
    """Return the recent monthly caseload, or None if the rows span too few days."""
    if not (is_recent := _get_recent_mask(rows)).any():
        return None
    days = _get_epoch_days(rows)
    day_count = min(int(np.ptp(days[days >= 0])) + 1, RECENT_DAYS)
    case_count = len(find_unique(rows["case"].compress(is_recent)))
    return case_count / day_count * DAYS_PER_MONTH if day_count >= MIN_CASELOAD_DAYS else None


def _get_recent_mask(rows: Rows) -> BoolArray:
    """Return the mask of rows decided within `RECENT_DAYS` of the latest decision."""
    days = _get_epoch_days(rows)
    is_recent: BoolArray = (days >= 0) & (days > days.max(initial=0) - RECENT_DAYS)
    return is_recent


def _get_epoch_days(rows: Rows) -> Codes:
    """Return each row's decision date in days since 1970, or -1 if it has none."""
    local_times = rows.get_series("decided_at").dt.convert_time_zone(rows.program.timezone)
    return local_times.dt.date().dt.epoch("d").fill_null(-1).to_numpy()


def _compute_share(indicator: BoolArray, mask: BoolArray) -> float:
    """Return the share of rows in `mask` for which `indicator` is true, or 0 if `mask` is empty."""
    return count_true(indicator & mask) / max(count_true(mask), 1)
