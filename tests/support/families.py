"""Fit, host and compare the estimators of every model family."""

import numpy as np
import pandas as pd
import polars as pl
import shap
from lightgbm import LGBMClassifier
from scipy import sparse
from scipy.special import logit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from finalsay.scoring.loading import load_scorer
from finalsay.scoring.upload.import_model import import_model
from finalsay.sklearn import export
from tests.support.models import serialize_candidate


def build_lightgbm(tree_count=12, **settings):
    defaults = {"n_jobs": 1, "verbose": -1, "random_state": 0, "min_data_per_group": 20}
    return LGBMClassifier(n_estimators=tree_count, **defaults | settings)


ESTIMATORS = {
    "lightgbm": build_lightgbm,
    "boosting": lambda tree_count=12: HistGradientBoostingClassifier(
        max_iter=tree_count, random_state=0
    ),
    "random forest": lambda tree_count=10: RandomForestClassifier(tree_count, random_state=0),
    "extra trees": lambda tree_count=10: ExtraTreesClassifier(
        tree_count, max_depth=8, random_state=0
    ),
    "logistic": lambda tree_count=0: LogisticRegression(max_iter=1000),
}


def build_pipeline(estimator, numbers, categories, *, is_sparse=False):
    """Scale and one-hot encode. Blank numbers are imputed only if `estimator` needs that."""
    needs_imputer = is_sparse or isinstance(estimator, LogisticRegression)
    columns = make_column_transformer(
        (make_pipeline(*[SimpleImputer()] * needs_imputer, StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore"), categories),
        sparse_threshold=float(is_sparse),
    )
    return make_pipeline(columns, estimator)


def host_estimator(program, fitted, sample, directory, **options):
    """Export and import `fitted`. Return the scorer as the service loads it, and the candidate."""
    export(fitted, sample, directory / "model.finalsay", **options)
    candidate = import_model(program, (directory / "model.finalsay").read_bytes())
    return load_scorer(*serialize_candidate(candidate)), candidate


def list_cases(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def measure_probability_error(scorer, frame, expected):
    """Return the largest difference from `expected`, scoring singly and in a batch."""
    cases = list_cases(frame)
    singly = [scorer.score(case).probability for case in cases]
    in_batch = scorer.predict(pl.DataFrame(cases, infer_schema_length=None))
    return np.abs(np.array([singly, in_batch]) - expected).max()


def measure_factor_error(scorer, fitted, frame, training):
    """Return the largest difference from the reference's factors, or of their sum from the score.

    The reference is LightGBM's `pred_contrib` or the shap package, on the owner's own estimator.
    """
    estimator, columns = fitted, frame
    if hasattr(fitted, "steps"):
        estimator, columns = fitted[-1], _to_dense(fitted[:-1].transform(frame))
    if isinstance(estimator, LGBMClassifier):
        output = estimator.predict(columns, pred_contrib=True)
        by_column, base = output[:, :-1], output[0, -1]
    elif isinstance(estimator, LogisticRegression):
        background = _to_dense(fitted[:-1].transform(training))
        masker = shap.maskers.Independent(background, max_samples=len(background))
        explainer = shap.LinearExplainer(estimator, masker)
        by_column, base = explainer.shap_values(columns), explainer.expected_value
    else:
        explainer = shap.TreeExplainer(estimator)
        by_column = explainer.shap_values(columns, check_additivity=False)
        by_column = by_column[..., 1] if by_column.ndim == 3 else by_column
        base = np.ravel(explainer.expected_value)[-1]
    expected = [np.bincount(scorer.encoder.feature_indices, row) for row in by_column]
    scores = [scorer.score(case) for case in list_cases(frame)]
    factors = np.array([score.contributions for score in scores])
    totals = np.array([score.probability for score in scores])
    totals = logit(totals) if scores[0].contribution_unit == "log_odds" else totals
    return max(np.abs(factors - expected).max(), np.abs(factors.sum(axis=1) + base - totals).max())


def move_to_thresholds(scorer, frame, numbers):
    """Return `frame` with each of `numbers` on, or one float away from, a split's threshold."""
    rng, structure, moved = np.random.default_rng(0), scorer.structure, {}
    for index, column in enumerate(scorer.layout.columns):
        thresholds = structure.split_thresholds[structure.split_columns == index]
        thresholds = thresholds[np.abs(thresholds) < 1e30]
        if column.feature in numbers and len(thresholds):
            below = np.nextafter(thresholds, -np.inf)
            choices = [thresholds, below, np.nextafter(below, -np.inf), below.astype(np.float32)]
            values = rng.choice(np.concatenate(choices), len(frame))
            scale = column.conversion and column.conversion.scale
            moved[column.feature] = values * scale.sd + scale.mean if scale else values
    return frame.assign(**moved)


def to_categorical(frame, names):
    return frame.assign(**{name: pd.Categorical(frame[name]) for name in names})


def _to_dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix
