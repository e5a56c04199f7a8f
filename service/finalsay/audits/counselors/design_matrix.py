"""Build the design matrix of the logistic regression that predicts overrides from the case."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from finalsay.audits.core.covariates import build_covariates, list_features_and_groups
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.strata import encode_advice_cells
from finalsay.stats.arrays import BoolArray, Codes, Column, Floats
from finalsay.stats.clusters import ClusterDimension

MAX_INDICATOR_COUNT = 30
MAX_SCORE_SEGMENT_COUNT = 24
MAX_TERM_COUNT = 12
MAX_SCREENED_VALUE_COUNT = 3_000_000
_SCREENING_BATCH_SIZE = 8
MIN_SCORE_STATISTIC = 2.5
"""A covariate enters the fit if its score statistic exceeds this many standard errors."""


@dataclass
class DesignBlock:
    """The design columns of one variable: a linear spline basis, or one indicator per knot.

    Rows outside `row_mask` are zero in every column.
    """

    values: Column
    knots: Column
    prior_sd: float
    """The standard deviation of each coefficient's normal prior, in log-odds."""
    is_spline: bool = True
    row_mask: BoolArray | None = None

    def __post_init__(self) -> None:
        self.values = self.values.astype(np.float32, copy=False)
        self.knots = self.knots.astype(np.float32)

    def take_rows(self, indices: Codes) -> DesignBlock:
        """Return the block restricted to the rows at `indices`."""
        row_mask = None if self.row_mask is None else self.row_mask[indices]
        return replace(self, values=self.values[indices], row_mask=row_mask)

    def fill_columns(self, columns: Column, indices: Codes) -> None:
        """Write the rows at `indices` into `columns`, whose shape is (columns, rows).

        Each spline column rises from 0 to 1 between two adjacent knots, so a ridge penalty on the
        coefficients smooths the curve.
        """
        values, knots = self.values[indices], self.knots[:, None]
        if self.is_spline:
            np.subtract(values, knots[:-1], out=columns)
            columns /= knots[1:] - knots[:-1]
            columns.clip(0, 1, out=columns)
        else:
            np.equal(values, knots, out=columns)
        if self.row_mask is not None:
            columns *= self.row_mask[indices].astype(np.float32)

    @property
    def column_count(self) -> int:
        return max(len(self.knots) - self.is_spline, 0)


def build_design_matrix(blocks: Sequence[DesignBlock], indices: Codes) -> Column:
    """Return the float32 matrix of shape (columns, rows) for the rows at `indices`."""
    matrix = np.empty((sum(block.column_count for block in blocks), len(indices)), np.float32)
    start = 0
    for block in blocks:
        block.fill_columns(matrix[start : start + block.column_count], indices)
        start += block.column_count
    return matrix


def build_advice_blocks(rows: Rows) -> list[DesignBlock]:
    """Return the blocks for the intercept, advice, arm, score within each level, and date.

    The intercept is always the first column.
    """
    blocks = [
        _build_indicator_block(np.zeros(len(rows), np.int8), 5.0),
        _build_indicator_block(encode_advice_cells(rows), 1.5),
    ]
    if np.ptp(rows["arm"]):
        blocks.append(
            _build_indicator_block(
                ClusterDimension.from_labels(rows["arm"] * 2 + rows["model_grant"]).codes, 1.0
            )
        )
    logit_margins = logit(rows["model_probability"].clip(1e-6, 1 - 1e-6)) - logit(rows["line"])
    has_score = ~np.isnan(logit_margins)
    if has_score.any() and not has_score.all():
        blocks.append(_build_indicator_block(has_score, 1.0))
    logit_margins[~has_score] = 0
    levels = np.flatnonzero(np.bincount(rows["model_level"]))
    for level in levels:
        row_mask = has_score & (rows["model_level"] == level)
        segment_count = np.clip(
            np.count_nonzero(row_mask) // 100, 3, max(MAX_SCORE_SEGMENT_COUNT // len(levels), 3)
        )
        blocks.append(_build_spline_block(logit_margins, int(segment_count), 0.7, row_mask))
    days = rows.get_series("decided_at").dt.epoch("d").cast(float).to_numpy()
    if (has_date := ~np.isnan(days)).any():
        blocks.append(_build_spline_block(np.nan_to_num(days), 8, 0.4, has_date))
    return blocks


def build_feature_blocks(
    rows: Rows, sample_indices: Codes, residuals: Floats
) -> tuple[list[DesignBlock], list[str]]:
    """Return blocks for the covariates that best explain `residuals`, and their feature names.

    A value that makes a denial more likely to be overridden makes a grant less likely to be, so
    grants and denials get separate columns.
    """
    names = list_features_and_groups(rows.program)
    stride = len(sample_indices) * len(names) // MAX_SCREENED_VALUE_COUNT + 1
    screened_rows, residuals = rows.take(sample_indices[::stride]), residuals[::stride]
    score_statistics = {
        (term.feature, term.value): _compute_score_statistic(
            term.column, screened_rows["model_grant"], residuals
        )
        for start in range(0, len(names), _SCREENING_BATCH_SIZE)
        for term in build_covariates(screened_rows, names[start : start + _SCREENING_BATCH_SIZE])
    }
    ranked_keys = sorted(score_statistics, key=score_statistics.__getitem__, reverse=True)
    selected_keys = [
        key for key in ranked_keys[:MAX_TERM_COUNT] if score_statistics[key] > MIN_SCORE_STATISTIC
    ]
    features = list(dict.fromkeys(feature for feature, _ in selected_keys))
    sides = [side for side in (rows["model_grant"], ~rows["model_grant"]) if side.any()]
    blocks = [
        _build_spline_block(term.column, 4, 0.5, side)
        if term.value is None
        else DesignBlock(term.column, np.array([0, 1]), 1.0, row_mask=side)
        for feature in features
        for term in build_covariates(rows, [feature])
        if (feature, term.value) in selected_keys
        for side in sides
    ]
    return blocks, features


def _compute_score_statistic(column: Floats, is_grant: BoolArray, residuals: Floats) -> float:
    """Return the largest score statistic of `column` or |`column`|, on grants or on denials."""
    max_statistic = 0.0
    for side in (is_grant, ~is_grant):
        if not side.any():
            continue
        side_values, side_residuals = column.compress(side), residuals.compress(side)
        for values in (side_values.clip(-3, 3), np.abs(side_values).clip(max=3)):
            centred = values - values.mean()
            if (standard_error := np.sqrt(centred @ centred * np.mean(side_residuals**2))) > 1e-9:
                max_statistic = max(
                    max_statistic, float(abs(centred @ side_residuals) / standard_error)
                )
    return max_statistic


def _build_indicator_block(codes: Column, prior_sd: float) -> DesignBlock:
    """Return a block with an indicator for each of the most frequent `codes`."""
    counts = np.bincount(codes)
    frequent_codes = np.argsort(-counts, kind="stable")[:MAX_INDICATOR_COUNT]
    return DesignBlock(codes, frequent_codes[counts[frequent_codes] > 0], prior_sd, is_spline=False)


def _build_spline_block(
    values: Floats, segment_count: int, prior_sd: float, row_mask: BoolArray
) -> DesignBlock:
    """Return a linear spline block with knots at quantiles of the `values` in `row_mask`."""
    masked_values = values.compress(row_mask)
    quantile_levels = np.linspace(0.002, 0.998, segment_count + 1)
    knots = (
        np.quantile(masked_values[:: len(masked_values) // 20_000 + 1], quantile_levels)
        if len(masked_values)
        else masked_values
    )
    return DesignBlock(values, np.unique(knots.astype(np.float32)), prior_sd, row_mask=row_mask)
