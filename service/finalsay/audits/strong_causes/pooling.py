"""Goodness of fit of the pooled causes for individual counselors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from finalsay.audits.core.rows import Rows
from finalsay.audits.core.strata import demean_by_counselor_and_stratum
from finalsay.audits.strong_causes.schema import PooledFit
from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import Column, Floats
from finalsay.stats.clusters import ClusterDimension, Clusters
from finalsay.stats.design_matrix import DesignMatrix, Term
from finalsay.stats.intervals import build_statistic, compute_mean, to_mean_estimate

MAX_ROW_COUNT = 30_000
_NO_PATTERN_REASON = "needs several counselors whose judgements clearly follow recorded features"


class CauseEvidence(NamedTuple):
    """A column's z-scores for the class index, the highest class and the lowest class."""

    overall: float
    top: float
    bottom: float


def evaluate_pooled_fit(
    all_rows: Rows, design: DesignMatrix, causes: Sequence[str], classes: Column, strata: Column
) -> tuple[PooledFit, dict[Term, CauseEvidence]]:
    """Return the pooled fit, and each cause column's z-scores within counselor and stratum.

    Counselor fixed effects discount a feature that only marks a strict office's caseload. The
    z-scores use least squares with heteroskedasticity-robust (HC0) errors.
    """
    rows = all_rows.sample(MAX_ROW_COUNT)
    indices = np.searchsorted(all_rows.index, rows.index)
    values = design.values if rows is all_rows else design.values.take(indices, axis=1)
    classes, strata = classes[indices], strata[indices]
    used = [
        column_index for column_index, term in enumerate(design.columns) if term.feature in causes
    ]
    columns = demean_by_counselor_and_stratum(rows, values[used], strata)
    judgements = np.array([classes, classes == classes.max(), classes == classes.min()])
    targets = demean_by_counselor_and_stratum(rows, judgements, strata)

    projection = np.linalg.pinv(columns @ columns.T, rcond=1e-6, hermitian=True) @ columns
    slopes = projection @ targets.T
    residuals = targets - slopes.T @ columns
    standard_errors = np.sqrt(projection**2 @ (residuals**2).T)
    varies = columns.std(axis=1) > 1e-4
    z_scores = slopes / (standard_errors + 1e-9) * varies[:, None]
    fit = PooledFit(
        explained=_estimate_explained_variance(targets[0], residuals[0], rows.clusters),
        shared=_estimate_shared_fraction(rows, values, targets[0], residuals[0]),
    )
    return fit, {
        design.columns[column_index]: CauseEvidence(*column_z_scores)
        for column_index, column_z_scores in zip(used, z_scores, strict=True)
    }


def _estimate_explained_variance(target: Floats, residual: Floats, clusters: Clusters) -> Estimate:
    """Estimate the share of within-counselor variance that the causes explain (R²)."""
    if (variance := float(target @ target) / len(target)) < 1e-12:
        return Estimate.unknown("no counselor's judgements vary", len(target))
    return to_mean_estimate(
        compute_mean((target**2 - residual**2) / variance, clusters), value_range=(0, 1)
    )


def _estimate_shared_fraction(
    rows: Rows, values: Column, target: Floats, residual: Floats
) -> Estimate:
    """Estimate the share of counselors' dependence on features that the pooled causes remove."""
    counselors = ClusterDimension.from_labels(rows["counselor"])
    squared_norms = np.einsum("cr,cr->r", values, values)

    def compute_dependence(judgements: Floats) -> Floats:
        # Each counselor's squared covariances, as a U-statistic over distinct rows to remove noise
        # bias.
        coordinates = counselors.codes, np.arange(len(rows))
        sums = csr_array((judgements.astype(np.float32), coordinates)) @ values.T
        pairs = (sums**2).sum(axis=1) - counselors.sum_by_cluster(squared_norms * judgements**2)
        dependence: Floats = pairs / np.maximum(counselors.sizes - 1, 1)
        return dependence

    before, after = compute_dependence(target), compute_dependence(residual)
    total = before.sum()
    if len(before) < 3 or total <= max(2 * before.std() * len(before) ** 0.5, 1e-9):
        return Estimate.unknown(_NO_PATTERN_REASON, len(rows))
    remaining_share = after.sum() / total
    share = build_statistic(
        np.clip(1 - remaining_share, 0, 1), (remaining_share * before - after) / total, Clusters()
    )
    return to_mean_estimate(share, value_range=(0, 1)).model_copy(update={"n": len(rows)})
