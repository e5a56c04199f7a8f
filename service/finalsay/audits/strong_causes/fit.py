"""The lasso fit of counselors' strong causes, memoized for each set of rows."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from hashlib import sha256

import numpy as np
import polars as pl
from scipy.special import ndtri

from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.discretion import NOT_COUNSELOR_RESPONSE
from finalsay.audits.core.outcomes import find_truncation_reason
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import ADVICE_HIDDEN, ERASED, INCOMPLETE, UNDECIDED, Exclusions
from finalsay.audits.core.strata import encode_advice_cells, encode_score_bands, encode_thresholds
from finalsay.audits.strong_causes.pooling import CauseEvidence, evaluate_pooled_fit
from finalsay.audits.strong_causes.schema import LassoQuery, PooledFit, Target
from finalsay.stats import lasso_path
from finalsay.stats.arrays import BoolArray, Column, Floats
from finalsay.stats.design_matrix import DesignMatrix, Term, build_design_matrix
from finalsay.stats.lasso import LassoProblem

DIRECTIONS = ("down", "none", "up")
MIN_FIT_ROW_COUNT = 30
MAX_FIT_ROW_COUNT = 60_000
"""Enough rows to rank the features. A fixed penalty needs exact coefficients, so it uses all."""
TOO_FEW_ROWS_REASON = f"a fit needs at least {MIN_FIT_ROW_COUNT} decisions"
NOT_CONVERGED_REASON = "the fit stopped before it had settled, so it is approximate"
# The lasso's entry threshold is higher, so a real cause that entered seldom fails this one.
CONFIRMATION_Z_SCORE = 2.5
ROWS_PER_BAND = 50
MAX_BAND_COUNT = 10
_NOT_BLIND: Exclusions = {"not_blind": lambda rows: ~rows["blind"]}


@dataclass(frozen=True)
class FittedColumn:
    """One selected column of the design matrix."""

    term: Term
    slopes: Floats
    """The coefficient for each class, on the column's original scale."""
    extreme_class_z_scores: dict[int, float]
    """The column's z-score for the lowest and the highest class, among matched cases."""
    support_z_score: float
    """The largest z-score among matched cases that agrees in sign with the coefficients."""

    def get_z_score(self, direction: str) -> float:
        return self.extreme_class_z_scores.get(DIRECTIONS.index(direction), 0)

    def compute_log_odds(self, direction: str) -> float:
        """Return the log-odds of adjusting in `direction` against keeping the model's level.

        Shrinkage can give a rare direction the wrong sign, so a significant z-score overrides it.
        """
        weight = self.slopes[DIRECTIONS.index(direction)] - self.slopes[DIRECTIONS.index("none")]
        z_score = self.get_z_score(direction)
        return float(
            np.copysign(weight, z_score) if abs(z_score) > CONFIRMATION_Z_SCORE else weight
        )


@dataclass(frozen=True)
class FittedCause:
    """One selected feature."""

    feature: str
    entered_at: float
    beyond_chance: bool
    support_z_score: float
    columns: list[FittedColumn]
    """In descending order of coefficient norm."""

    def favors_direction(self, direction: str, values: pl.Series) -> BoolArray:
        """Return where the feature's `values` make `direction` more likely than average."""
        log_odds = sum(
            column.compute_log_odds(direction) * column.term.center_values(values)
            for column in self.columns
        )
        return np.greater(log_odds, 0)


@dataclass(frozen=True)
class CausesFit:
    """The selected causes, or the `reason` that there are none."""

    causes: list[FittedCause]
    penalty: float | None = None
    reason: str | None = None
    observed_classes: frozenset[int] = frozenset()
    """The classes that occur in the rows."""
    pooled_fit: PooledFit | None = None
    row_count: int = 0


def classify_adjustments(rows: Rows) -> Column:
    """Return each row's index into `DIRECTIONS`, from its final level against the model's."""
    directions: Column = np.sign(rows["final_level"] - rows["model_level"]) + 1
    return directions


def build_fit_exclusions(target: Target, condition: bool) -> Exclusions:
    """Return the rules that exclude rows from a fit of `target`."""
    without_features: Exclusions = {**ERASED, "no_features": _lacks_features}
    if target == "final":
        return {**UNDECIDED, **without_features}
    if target == "initial":
        return {
            "no_initial": lambda rows: rows["initial_level"] < 0,
            **_NOT_BLIND,
            **without_features,
        }
    forbidden: Exclusions = {"against_policy": _violates_policy} if condition else {}
    return {
        **INCOMPLETE,
        **ADVICE_HIDDEN,
        **without_features,
        **forbidden,
        **NOT_COUNSELOR_RESPONSE,
    }


def memoize_for_rows[T](rows: Rows, key: Hashable, compute: Callable[[], T]) -> T:
    """Return `compute()`, cached on the dataset under `key` and this set of rows."""
    rows_digest = sha256(np.ascontiguousarray(rows.index).data).digest()
    return rows.dataset.memoize((key, rows_digest), compute)


def build_feature_matrix(rows: Rows, names: Sequence[str] | None = None) -> DesignMatrix:
    """Return the standardized design matrix of the features in `names`, or of all features."""
    return build_design_matrix(
        rows.load_features(names or list(rows.program.features)), rows.program.groups
    )


def build_lasso_problem(
    rows: Rows, target: Target, condition: bool, fold_count: int
) -> LassoProblem:
    """Return the lasso problem that predicts `target` from all features."""
    return LassoProblem(
        build_feature_matrix(rows).values, *_encode_target(rows, target, condition), fold_count
    )


def _encode_target(rows: Rows, target: Target, condition: bool) -> tuple[Column, int, Column]:
    """Return each row's class, the class count, and each row's intercept stratum."""
    if target != "adjustment":
        # A threshold change shifts the levels, which must not be attributed to a drifting feature.
        return (
            rows[f"{target}_level"],
            len(rows.program.levels),
            encode_thresholds(rows) * condition,
        )
    # Stratify by model level and policy, so that the fit excludes directions that are impossible or
    # forbidden in a stratum.
    strata = 3 * rows["model_level"] + rows["forced"] + _forbids_overrides(rows)
    return classify_adjustments(rows), len(DIRECTIONS), strata * condition


def fit_causes(
    rows: Rows, target: Target, query: LassoQuery, features: Sequence[str] | None = None
) -> CausesFit:
    """Select causes of `target` as `query` specifies, or fit only `features` if given."""
    key = ("causes", target, query.condition, query.q, query.penalty, features and tuple(features))
    return memoize_for_rows(rows, key, lambda: _compute_fit(rows, target, query, features))


def _compute_fit(
    rows: Rows, target: Target, query: LassoQuery, features: Sequence[str] | None
) -> CausesFit:
    """Select features with the lasso, then confirm each among matched cases."""
    if reason := find_truncation_reason(rows):
        return CausesFit([], reason=reason)
    if len(rows) < MIN_FIT_ROW_COUNT:
        return CausesFit([], reason=TOO_FEW_ROWS_REASON)
    if not query.penalty:
        rows = rows.sample(MAX_FIT_ROW_COUNT)
    design = build_feature_matrix(rows, features)
    names = [term.feature for term in design.columns]
    classes, class_count, strata = _encode_target(rows, target, query.condition)
    problem = LassoProblem(design.values, classes, class_count, strata)
    if features:
        selection = lasso_path.select_all_features(problem, names)
    elif query.penalty:
        selection = lasso_path.select_at_penalty(problem, names, query.penalty)
    else:
        selection = lasso_path.select_first_features(problem, names, query.q)
    if not selection.entry_penalties:
        return CausesFit([], query.penalty, "no feature tells the decisions apart")

    columns: dict[str, list[tuple[Term, Floats]]] = {name: [] for name in names}
    for index in problem.list_active_columns(selection.fit.coefficients):
        term = design.columns[index]
        columns[term.feature].append((term, selection.fit.coefficients[0, :, index] / term.scale))
    noise_penalty = lasso_path.compute_noise_penalty(problem)
    observed_classes = np.flatnonzero(problem.class_shares.any(axis=1)).tolist()
    matched_strata = (
        _build_matched_strata(rows, strata)
        if target == "adjustment" and query.condition
        else strata
    )
    pooled, evidence = evaluate_pooled_fit(
        rows, design, list(selection.entry_penalties), classes, matched_strata
    )
    # A 1% Bonferroni threshold over all columns, both signs and both extreme classes.
    bonferroni_z_score = -ndtri(0.01 / (4 * len(names)))
    causes = []
    for name, entry_penalty in selection.entry_penalties.items():
        fitted_columns = [
            _build_fitted_column(term, slopes, evidence[term], observed_classes)
            for term, slopes in columns[name]
        ]
        support = max(column.support_z_score for column in fitted_columns)
        beyond_chance = support > (
            CONFIRMATION_Z_SCORE if entry_penalty > noise_penalty else bonferroni_z_score
        )
        causes.append(
            FittedCause(name, entry_penalty, bool(beyond_chance), support, fitted_columns)
        )
    return CausesFit(
        causes,
        selection.fit.penalty,
        None if selection.fit.converged else NOT_CONVERGED_REASON,
        frozenset(observed_classes),
        pooled,
        len(rows),
    )


def _build_matched_strata(rows: Rows, strata: Column) -> Column:
    """Refine `strata` by advice and score band.

    Cases near a threshold are overridden most, and the model's own features predict which are near.
    """
    cells = encode_advice_cells(rows) * (strata.max() + 1) + strata
    return encode_score_bands(rows, cells, ROWS_PER_BAND, MAX_BAND_COUNT)


def _build_fitted_column(
    term: Term, slopes: Floats, evidence: CauseEvidence, observed_classes: list[int]
) -> FittedColumn:
    """Score a column by how strongly the matched comparison agrees with its lasso signs."""
    lowest, highest = observed_classes[0], observed_classes[-1]
    # Compare each extreme class with its neighbor, which for adjustments is keeping the level.
    support = max(
        evidence.top * np.sign(slopes[highest] - slopes[observed_classes[-2]]),
        evidence.bottom * np.sign(slopes[lowest] - slopes[observed_classes[1]]),
        evidence.overall * np.sign(slopes[highest] - slopes[lowest]),
    )
    return FittedColumn(term, slopes, {lowest: evidence.bottom, highest: evidence.top}, support)


def _forbids_overrides(rows: Rows) -> BoolArray:
    return rows["forced"] & ~rows["denials_only"]


def _violates_policy(rows: Rows) -> BoolArray:
    """Flag supervisors' exceptions, rescored grants and imported rows that break the policy."""
    crossed = rows["forced"] & (rows["final_grant"] != rows["model_grant"])
    violations: BoolArray = crossed | (_forbids_overrides(rows) & rows["override"])
    return violations


def _lacks_features(rows: Rows) -> BoolArray:
    return rows.dataset.memoize("featureless", lambda: _flag_rows_without_features(rows.dataset))[
        rows.index
    ]


def _flag_rows_without_features(dataset: AuditDataset) -> BoolArray:
    if not dataset.program.features or dataset.rows.is_empty():
        return np.ones(dataset.rows.height, dtype=bool)
    features = dataset.features(dataset.rows["position"], list(dataset.program.features))
    return features.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy()
