"""A classifier two-sample test: how well columns separate two classes on held-out rows."""

import numpy as np

from finalsay.stats.arrays import BoolArray, Codes, Floats
from finalsay.stats.auc import compute_clustered_auc
from finalsay.stats.clusters import Clusters
from finalsay.stats.intervals import Statistic, add_variance

FOLD_COUNT = 5
MAX_COLUMN_COUNT = 40
RIDGE_PENALTY = 0.1


def correlate_columns(columns: Floats, labels: BoolArray) -> Floats:
    """Return each column's Pearson correlation with `labels`, or 0 if either is constant."""
    centered = labels - labels.mean()
    normalizer = columns.std(axis=0) * centered.std() * len(labels)
    correlations: Floats = centered @ columns / np.where(normalizer > 1e-12, normalizer, np.inf)
    return correlations


def cross_validate_auc(
    columns: Floats, labels: BoolArray, cases: Codes, clusters: Clusters
) -> Statistic | None:
    """Return the cross-validated AUC of a ridge linear discriminant, or None if undefined.

    Each fold selects its own most correlated columns. Rows of one case share a fold, to prevent
    leakage.
    """
    unique_cases, case_codes = np.unique(cases, return_inverse=True)
    folds = np.random.default_rng(0).permutation(len(unique_cases))[case_codes] % FOLD_COUNT
    scores = np.zeros(len(labels))
    for fold in np.unique(folds):
        held_out = folds == fold
        if held_out.all():
            return None
        train, target = columns[~held_out], labels[~held_out]
        correlations = correlate_columns(train, target)
        selected = np.argsort(-np.abs(correlations))[:MAX_COLUMN_COUNT]
        # Drop columns within two standard errors of zero, whose noise would mask the signal.
        selected = selected[
            : max(np.sum(np.abs(correlations[selected]) > 2 / np.sqrt(len(target))), 1)
        ]
        train = train[:, selected]
        center, scale = train.mean(axis=0), train.std(axis=0).clip(min=1e-9)
        standardized = (train - center) / scale
        gram = standardized.T @ standardized / len(target) + RIDGE_PENALTY * np.eye(len(selected))
        slopes = np.linalg.solve(gram, correlations[selected])
        scores[held_out] = (columns[np.ix_(held_out, selected)] - center) / scale @ slopes
    statistic = compute_clustered_auc(scores, labels, clusters)
    # Each row is used for training and for testing, which about doubles the null variance.
    return statistic and add_variance(statistic, statistic.row_variance)
