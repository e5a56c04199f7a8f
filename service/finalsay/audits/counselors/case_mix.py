"""Predict each counselor's override count from a cross-fitted case-mix model."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from finalsay.audits.core.rows import Rows
from finalsay.audits.counselors.design_matrix import (
    DesignBlock,
    build_advice_blocks,
    build_design_matrix,
    build_feature_blocks,
)
from finalsay.stats.arrays import BoolArray, Floats
from finalsay.stats.clusters import ClusterDimension
from finalsay.stats.columns import argsort_codes
from finalsay.stats.threads import submit_to_thread

FOLD_COUNT = 5
MAX_FITTED_ROW_COUNT = 50_000
_CHUNK_SIZE = 8_000
_MAX_NEWTON_STEPS = 30


class ExpectedOverrides(NamedTuple):
    """The expected override count of each counselor, and its variance."""

    counts: Floats
    variance: Floats
    """The variance of observed minus expected, from binomial noise and estimation error."""


class CaseMixModel:
    """A ridge logistic regression of overrides on the case, cross-fitted by counselor."""

    def __init__(self, rows: Rows, counselors: ClusterDimension) -> None:
        """Select the covariates on a seeded sample of `rows`, and assign `counselors` to folds."""
        self._counselors = counselors
        rng = np.random.default_rng(0)
        self._sample_indices = np.sort(
            rng.choice(len(rows), min(len(rows), MAX_FITTED_ROW_COUNT), replace=False)
        )
        self._target = rows["override"][self._sample_indices]
        blocks = build_advice_blocks(rows)
        advice_matrix = build_design_matrix(blocks, self._sample_indices)
        coefficients, _ = fit_ridge_logistic(
            advice_matrix, self._target, _compute_penalties(blocks)
        )
        residuals = self._target - expit(coefficients @ advice_matrix)
        extra_blocks, self.features = build_feature_blocks(rows, self._sample_indices, residuals)
        self._design_matrix = build_design_matrix(blocks + extra_blocks, self._sample_indices)
        counselor_order = argsort_codes(counselors.codes)
        self._blocks = [block.take_rows(counselor_order) for block in blocks + extra_blocks]
        # Assign folds in order of each counselor's first row, so that pseudonyms change no figure.
        first_rows = counselor_order[counselors.sizes.cumsum() - counselors.sizes]
        self._folds = np.argsort(np.argsort(first_rows)) % FOLD_COUNT

    def predict_overrides(self, is_training_counselor: BoolArray) -> ExpectedOverrides:
        """Return each counselor's expected overrides, from a fit without that counselor's fold.

        Only the rows of counselors in `is_training_counselor` are fitted. The variance uses the
        delta method.
        """
        counselor_codes = self._counselors.codes[self._sample_indices]
        penalties = _compute_penalties(self._blocks)
        pooled_coefficients = self._fit_coefficients(
            is_training_counselor[counselor_codes], penalties, None
        )[0]
        column_means = self._design_matrix.mean(axis=1, dtype=np.float64)

        def predict_fold(fold: int) -> Floats:
            is_held_out = self._folds == fold
            coefficients, information = self._fit_coefficients(
                (is_training_counselor & ~is_held_out)[counselor_codes],
                penalties,
                pooled_coefficients,
            )
            # Match the pooled fit's mean log-odds: the peer comparison estimates the overall level,
            # which must not depend on the fold assignment.
            coefficients[0] += column_means @ (pooled_coefficients - coefficients)
            expected_counts, gradients = self._sum_predictions(is_held_out, coefficients)
            contrasts = gradients - np.outer(column_means, gradients[0])
            estimation_variance = (contrasts * np.linalg.solve(information, contrasts)).sum(axis=0)
            return np.array([expected_counts, gradients[0] + estimation_variance])

        get_odd_folds = submit_to_thread(
            lambda: [*map(predict_fold, range(1, FOLD_COUNT, 2))], len(self._counselors.codes)
        )
        return ExpectedOverrides(
            *np.sum([*map(predict_fold, range(0, FOLD_COUNT, 2)), *get_odd_folds()], axis=0)
        )

    def _fit_coefficients(
        self, row_mask: BoolArray, penalties: Floats, initial_coefficients: Floats | None
    ) -> tuple[Floats, Floats]:
        """Fit the sampled rows in `row_mask`. See `fit_ridge_logistic` for the result."""
        columns = self._design_matrix.compress(row_mask, axis=1)
        return fit_ridge_logistic(columns, self._target[row_mask], penalties, initial_coefficients)

    def _sum_predictions(
        self, counselor_mask: BoolArray, coefficients: Floats
    ) -> tuple[Floats, Floats]:
        """Return each masked counselor's sum of predicted probabilities, and its gradient.

        The gradient has shape (coefficients, counselors).
        """
        sizes = self._counselors.sizes
        row_indices = np.flatnonzero(counselor_mask.repeat(sizes))
        counselor_codes = np.flatnonzero(counselor_mask).repeat(sizes[counselor_mask])
        sums = np.zeros(len(counselor_mask))
        gradients = np.zeros((len(coefficients), len(counselor_mask)))
        for start in range(0, len(row_indices), _CHUNK_SIZE):
            chunk_indices = row_indices[start : start + _CHUNK_SIZE]
            columns = build_design_matrix(self._blocks, chunk_indices)
            probabilities = expit(coefficients.astype(np.float32) @ columns)
            starts = np.flatnonzero(
                np.diff(counselor_codes[start : start + _CHUNK_SIZE], prepend=-1)
            )
            chunk_counselors = counselor_codes[start + starts]
            sums[chunk_counselors] += np.add.reduceat(probabilities, starts, dtype=np.float64)
            columns *= probabilities * (1 - probabilities)
            gradients[:, chunk_counselors] += np.add.reduceat(columns, starts, axis=1)
        return sums, gradients


def fit_ridge_logistic(
    columns: Floats,
    target: BoolArray,
    penalties: Floats,
    initial_coefficients: Floats | None = None,
) -> tuple[Floats, Floats]:
    """Fit a ridge logistic regression by damped Newton steps.

    Args:
        columns: The design matrix, of shape (columns, rows).
        penalties: The prior precision of each coefficient.

    Returns:
        The coefficients and the penalized Fisher information matrix.
    """
    coefficients = (
        np.zeros(len(columns)) if initial_coefficients is None else initial_coefficients.copy()
    )
    for _ in range(_MAX_NEWTON_STEPS):
        probabilities = expit(coefficients.astype(columns.dtype) @ columns)
        scaled = columns * np.sqrt(probabilities * (1 - probabilities))
        information = scaled @ scaled.T + np.diag(penalties)
        gradient = columns @ (target - probabilities) - penalties * coefficients
        step = np.linalg.solve(information, gradient)
        # Cap the step at 2 log-odds: a full step can overshoot from a warm start on other rows.
        coefficients += step / max(np.abs(step).max() / 2, 1)
        if step @ gradient < 0.1:
            break
    return coefficients, information


def _compute_penalties(blocks: list[DesignBlock]) -> Floats:
    """Return the prior precision of each design column."""
    return np.repeat(
        [block.prior_sd**-2 for block in blocks], [block.column_count for block in blocks]
    )
