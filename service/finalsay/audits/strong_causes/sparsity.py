"""The number of columns needed to predict the model, all counselors, and each counselor."""

from statistics import median

from finalsay.audits.core.rows import Rows
from finalsay.audits.core.splits import hides_counselors, split_rows
from finalsay.audits.strong_causes.fit import (
    MIN_FIT_ROW_COUNT,
    NOT_CONVERGED_REASON,
    TOO_FEW_ROWS_REASON,
    build_feature_matrix,
    build_lasso_problem,
    memoize_for_rows,
)
from finalsay.audits.strong_causes.schema import CausesQuery, Sparseness, Sparsity
from finalsay.stats.lasso import LassoProblem
from finalsay.stats.lasso_path import FOLD_COUNT, minimize_cv_deviance


def measure_sparsity(rows: Rows, query: CausesQuery) -> Sparsity:
    """Return the cross-validated column counts, memoized for `rows`."""
    key = ("sparsity", query.target, query.condition)
    return memoize_for_rows(rows, key, lambda: _compute_sparsity(rows, query))


def _compute_sparsity(rows: Rows, query: CausesQuery) -> Sparsity:
    rows_by_counselor = split_rows(rows.filter(~rows.is_missing("counselor")), "counselor")
    counselors = {
        name: _measure_decision_sparseness(counselor_rows, query)
        for name, counselor_rows in rows_by_counselor.items()
    }
    counts = [
        sparseness.columns for sparseness in counselors.values() if sparseness.columns is not None
    ]
    return Sparsity(
        columns_offered=len(build_feature_matrix(rows).columns),
        model=_measure_model_sparseness(rows.filter(rows["model_level"] >= 0)),
        all_counselors=_measure_decision_sparseness(rows, query),
        median_counselor=median(counts) if counts else None,
        counselors={} if hides_counselors(rows.program) else counselors,
    )


def _measure_decision_sparseness(rows: Rows, query: CausesQuery) -> Sparseness:
    if len(rows) < MIN_FIT_ROW_COUNT:
        return Sparseness(n=len(rows), reason=TOO_FEW_ROWS_REASON)
    return _cross_validate_sparseness(
        build_lasso_problem(rows, query.target, query.condition, FOLD_COUNT)
    )


def _measure_model_sparseness(rows: Rows) -> Sparseness:
    if len(rows) < MIN_FIT_ROW_COUNT:
        return Sparseness(n=len(rows), reason=TOO_FEW_ROWS_REASON)
    values, levels = build_feature_matrix(rows).values, len(rows.program.levels)
    return _cross_validate_sparseness(
        LassoProblem(values, rows["model_level"], levels, fold_count=FOLD_COUNT)
    )


def _cross_validate_sparseness(problem: LassoProblem) -> Sparseness:
    fit = minimize_cv_deviance(problem)
    return Sparseness(
        n=problem.row_count,
        columns=len(problem.list_active_columns(fit.coefficients)),
        penalty=fit.penalty,
        deviance=fit.deviance,
        reason=None if fit.converged else NOT_CONVERGED_REASON,
    )
