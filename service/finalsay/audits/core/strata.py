"""Stratify rows by their advice or counselor, to compare similar cases."""

import numpy as np
from scipy.special import logit

from finalsay.audits.core.rows import Rows
from finalsay.stats.arrays import Codes, Column, Floats
from finalsay.stats.clusters import ClusterDimension
from finalsay.stats.columns import count_edges_below, find_unique

# Scores are counted on a grid of log-odds, which finds their quantiles without a sort.
_GRID_SIZE = 1000
_MAX_LOG_ODDS = 10
_DEMEANING_SWEEP_COUNT = 4
_MIN_ROWS_PER_COUNSELOR = 3
_ROWS_PER_PERIOD = 40
_MIN_ROWS_PER_PERIOD = 10
_MAX_PERIOD_COUNT = 24


def encode_thresholds(rows: Rows) -> Codes:
    """Return a zero-based code for the threshold that each row was decided under."""
    thresholds = rows["line"]
    return count_edges_below(thresholds, find_unique(thresholds)[:-1])


def encode_advice_cells(rows: Rows) -> Codes:
    """Return a code for each row's combination of model version, threshold and advised level."""
    threshold_indices = encode_thresholds(rows)
    regime = rows["model"] * (threshold_indices.max(initial=0) + 1) + threshold_indices
    return ClusterDimension.from_labels(
        regime * (len(rows.program.levels) + 1) + rows["model_level"] + 1
    ).codes


def encode_score_bands(rows: Rows, cells: Column, rows_per_band: float, max_bands: int) -> Codes:
    """Cut each cell into at most `max_bands` score quantiles, and return zero-based band codes.

    The rows of a cell that have no score form a band of their own.
    """
    cell = ClusterDimension.from_labels(cells)
    probability = rows["model_probability"].clip(1e-9, 1 - 1e-9)
    unscored = np.isnan(probability)
    log_odds = logit(probability).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    step = (log_odds + _MAX_LOG_ODDS) * (_GRID_SIZE - 1) / (2 * _MAX_LOG_ODDS)
    step[unscored] = 0
    grid_index = cell.codes * _GRID_SIZE + step.astype(np.intp)
    flat_counts = np.bincount(grid_index.compress(~unscored), None, len(cell.ids) * _GRID_SIZE)
    counts = flat_counts.reshape(-1, _GRID_SIZE)
    sizes = counts.sum(axis=1, keepdims=True)
    rank = (counts.cumsum(axis=1) - counts) / (sizes + 1)
    bands = (rank * (sizes // rows_per_band).clip(1, max_bands)).astype(np.intp).ravel()
    return ClusterDimension.from_labels(
        cell.codes * (max_bands + 1) + np.where(unscored, max_bands, bands[grid_index])
    ).codes


def encode_office_periods(rows: Rows) -> Codes:
    """Return a code for each row's office, arm and period. Periods hold equally many rows."""
    units = rows["office"] * len(rows.get_categories("arm")) + rows["arm"]
    times = rows["decided_at"].astype(np.int64)
    rows_per_unit = len(rows) // int(np.count_nonzero(np.bincount(units)))
    period_count = min(max(rows_per_unit // _ROWS_PER_PERIOD, 4), _MAX_PERIOD_COUNT)
    edges = np.sort(times)[np.arange(1, period_count) * len(times) // period_count]
    codes: Codes = units * period_count + count_edges_below(times, edges)
    return codes


def demean_by_counselor_and_stratum(
    rows: Rows, columns: Column, strata: Column, within_periods: bool = False
) -> Floats:
    """Remove stratum and counselor fixed effects from `columns`, by alternating projections.

    `columns` has shape (column count, row count). Counselor effects are skipped if there is one
    counselor, or if they average fewer than `_MIN_ROWS_PER_COUNSELOR` rows. `within_periods` adds
    an effect for each office's periods, if the rows are dated and enough.
    """
    dimensions = [
        ClusterDimension.from_labels(rows["counselor"]),
        ClusterDimension.from_labels(strata),
    ]
    if not 1 < len(dimensions[0].ids) <= len(rows) / _MIN_ROWS_PER_COUNSELOR:
        del dimensions[0]
    if within_periods and not np.isnat(rows["decided_at"]).all():
        periods = ClusterDimension.from_labels(encode_office_periods(rows))
        if len(periods.ids) <= len(rows) / _MIN_ROWS_PER_PERIOD:
            dimensions.insert(0, periods)
    residuals = np.array(columns, np.float64, order="C")
    for column in residuals:
        for dimension in dimensions * (_DEMEANING_SWEEP_COUNT if len(dimensions) > 1 else 1):
            column -= (dimension.sum_by_cluster(column) / dimension.sizes)[dimension.codes]
    return residuals
