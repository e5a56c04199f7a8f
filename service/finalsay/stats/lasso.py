"""The grouped multinomial lasso, which selects each column for all classes at once.

It minimizes mean negative log-likelihood + penalty × the sum of each column's Euclidean norm, by
proximal gradient descent with Barzilai-Borwein steps. Cross-validation folds are fitted together,
so that they share matrix products. Coefficient arrays have the shape fits × classes × (columns,
then intercepts).
"""

from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from finalsay.stats.arrays import Codes, Column, Floats

# Rows are processed in blocks that fit the CPU cache.
_BLOCK_ROW_COUNT = 2048
_MAX_ITERATIONS = 1000
_IMPOSSIBLE_CLASS_OFFSET = -1e4
# Differences below this are float32 rounding error.
_FLOAT32_TOLERANCE = 1e-6
# Capped, so that one held-out row of a class absent from training cannot decide the penalty.
_MAX_ROW_LOSS = -np.log(1e-5)


@dataclass(frozen=True)
class _Block:
    """A block of rows, with rows on the last axis of each array."""

    values: NDArray[np.float32]
    offsets: NDArray[np.float32]
    class_indicators: NDArray[np.float32]
    training_mask: NDArray[np.float32]


class LassoProblem:
    """Class labels to predict from standardized columns, with unpenalized stratum intercepts.

    A class that never occurs in a stratum gets a large negative offset there, which is the limit of
    its intercept. With `fold_count`, fit 0 uses every row and fit 1 + f holds out the rows whose
    index is f modulo `fold_count`.
    """

    def __init__(
        self,
        values: NDArray[np.float32],
        classes: Column,
        class_count: int,
        strata: Column | None = None,
        fold_count: int = 0,
    ) -> None:
        self.column_count, self.row_count = values.shape
        strata = np.zeros_like(classes) if strata is None else strata
        strata = np.unique(strata, return_inverse=True)[1]
        counts = np.zeros((class_count, strata.max() + 1))
        np.add.at(counts, (classes, strata), 1)
        stratum_sizes = counts.sum(axis=0)
        # Offsets start each intercept at its stratum's class shares. Indicators are scaled like the
        # standardized columns.
        offsets = np.log(
            counts / stratum_sizes,
            where=counts > 0,
            out=np.full_like(counts, _IMPOSSIBLE_CLASS_OFFSET),
        )
        indicators = np.diag(np.sqrt(self.row_count / stratum_sizes))
        training_mask = np.ones((1 + fold_count, max(fold_count, 1)))
        training_mask[1:] -= np.eye(fold_count, max(fold_count, 1))
        row_folds = np.arange(self.row_count) % max(fold_count, 1)

        self.class_shares = counts / stratum_sizes
        self.stratum_shares = stratum_sizes / self.row_count
        self.shape = (1 + fold_count, class_count, self.column_count + len(stratum_sizes))
        self._training_row_counts = training_mask @ np.bincount(
            row_folds, minlength=training_mask.shape[1]
        )
        self._blocks = [
            _Block(
                np.vstack(
                    [values[:, block_rows], indicators[:, strata[block_rows]]], dtype=np.float32
                ),
                np.ascontiguousarray(offsets[:, strata[block_rows]], np.float32),
                np.ascontiguousarray(np.eye(class_count)[:, classes[block_rows]], np.float32),
                np.ascontiguousarray(training_mask[:, row_folds[block_rows]], np.float32),
            )
            for block_rows in (
                slice(start, start + _BLOCK_ROW_COUNT)
                for start in range(0, self.row_count, _BLOCK_ROW_COUNT)
            )
        ]

    def compute_column_norms(self, coefficients: Floats) -> Floats:
        """Return the norm over classes of each column's coefficients, as fits × columns."""
        columns = coefficients[..., : self.column_count]
        norms: Floats = np.sqrt((columns * columns).sum(axis=-2))
        return norms

    def list_active_columns(self, coefficients: Floats) -> Codes:
        """Return the indices of the nonzero columns in the full-data fit, by descending norm."""
        norms = self.compute_column_norms(coefficients)[0]
        return np.argsort(-norms, kind="stable")[: np.count_nonzero(norms > _FLOAT32_TOLERANCE)]

    def evaluate(self, coefficients: Floats) -> tuple[Floats, Floats, float]:
        """Return each fit's loss and gradient, and the mean deviance of the held-out rows."""
        fit_count, class_count, width = self.shape
        flat = coefficients.reshape(-1, width).astype(np.float32)
        loss, gradient, held_out_loss = (
            np.zeros(fit_count),
            np.zeros((width, fit_count * class_count)),
            0.0,
        )
        for block in self._blocks:
            scores = (flat @ block.values).reshape(fit_count, class_count, -1)
            scores += block.offsets
            scores -= scores.max(axis=1, keepdims=True)
            true_class_scores = np.einsum("fkr,kr->fr", scores, block.class_indicators)
            # Values below e^-40 become subnormal in later products, which is slow.
            np.exp(np.maximum(scores, -40, out=scores), out=scores)
            normalizer = scores.sum(axis=1)
            losses = np.log(normalizer) - true_class_scores
            training_losses = losses * block.training_mask
            loss += training_losses.sum(axis=1)
            held_out_loss += float(
                np.minimum(losses - training_losses, _MAX_ROW_LOSS, dtype=np.float32).sum()
            )
            scores /= normalizer[:, None]
            scores -= block.class_indicators
            scores *= block.training_mask[:, None]
            gradient += block.values @ scores.reshape(fit_count * class_count, -1).T
        mean_gradient = gradient.T.reshape(self.shape) / self._training_row_counts[:, None, None]
        return loss / self._training_row_counts, mean_gradient, 2 * held_out_loss / self.row_count


@dataclass(frozen=True)
class LassoFit:
    """The solution at one penalty."""

    penalty: float
    coefficients: Floats
    deviance: float
    """The mean deviance of the held-out rows, or 0 without folds."""
    converged: bool


def solve_lasso(problem: LassoProblem, penalty: float, start: Floats, tolerance: float) -> LassoFit:
    """Iterate from `start` until every fit meets its optimality conditions within `tolerance`."""
    current = start
    loss, gradient, deviance = problem.evaluate(current)
    recent_objectives = deque(
        [loss + penalty * problem.compute_column_norms(current).sum(axis=1)], maxlen=10
    )
    step = np.full(len(start), 2.0)
    for iteration in range(_MAX_ITERATIONS):
        violations = (
            np.abs(current - _apply_group_soft_threshold(problem, current - gradient, penalty))
            > tolerance
        )
        if not violations.any():
            return LassoFit(penalty, current, deviance, converged=True)
        steps = step[:, None, None]
        candidate = _apply_group_soft_threshold(
            problem, current - steps * gradient, penalty * step[:, None]
        )
        loss, candidate_gradient, deviance = problem.evaluate(candidate)
        objective = loss + penalty * problem.compute_column_norms(candidate).sum(axis=1)
        # Non-monotone line search: accept a step unless it exceeds every recent objective.
        accepted = objective <= np.max(recent_objectives, axis=0) + _FLOAT32_TOLERANCE
        secant = _compute_barzilai_borwein_step(
            candidate - current, candidate_gradient - gradient, long=iteration % 2 == 0
        )
        step = np.where(accepted, secant, np.minimum(secant, step / 4))
        current = np.where(accepted[:, None, None], candidate, current)
        gradient = np.where(accepted[:, None, None], candidate_gradient, gradient)
        recent_objectives.append(np.where(accepted, objective, recent_objectives[-1]))
    return LassoFit(penalty, current, deviance, converged=False)


def _apply_group_soft_threshold(
    problem: LassoProblem, coefficients: Floats, threshold: float | Floats
) -> Floats:
    """Shrink each column's norm by `threshold`, in place (the group lasso's proximal operator)."""
    scale = np.maximum(
        1 - threshold / np.maximum(problem.compute_column_norms(coefficients), 1e-300), 0
    )
    coefficients[..., : problem.column_count] *= scale[:, None]
    return coefficients


def _compute_barzilai_borwein_step(
    coefficient_change: Floats, gradient_change: Floats, long: bool
) -> Floats:
    """Return each fit's long or short Barzilai-Borwein step size."""
    gradient_change = gradient_change * (coefficient_change != 0)
    inner_product = (coefficient_change * gradient_change).sum(axis=(1, 2))
    if long:
        numerator, denominator = (
            (coefficient_change * coefficient_change).sum(axis=(1, 2)),
            inner_product,
        )
    else:
        numerator, denominator = inner_product, (gradient_change * gradient_change).sum(axis=(1, 2))
    step = np.divide(
        numerator, denominator, where=inner_product > 0, out=np.ones_like(inner_product)
    )
    bounded: Floats = np.clip(step, 1e-4, 1e5)
    return bounded
