"""Computation of the `strong-causes` audit: features that predict counselors' judgements."""

from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.reports import build_envelope, compute_by_group
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import select_rows
from finalsay.audits.strong_causes.fit import (
    CONFIRMATION_Z_SCORE,
    DIRECTIONS,
    CausesFit,
    FittedColumn,
    build_fit_exclusions,
    fit_causes,
)
from finalsay.audits.strong_causes.schema import (
    Cause,
    CauseColumn,
    CausesFigures,
    CausesQuery,
    CausesReport,
)
from finalsay.audits.strong_causes.sparsity import measure_sparsity
from finalsay.audits.strong_causes.summary import build_finding, build_notes, describe_column
from finalsay.schemas.estimates import MISSING, Estimate
from finalsay.stats.design_matrix import Term

_NO_INTERVAL_REASON = "no interval: a lasso's coefficients are selected and shrunk"


def audit_strong_causes(dataset: AuditDataset, query: CausesQuery) -> CausesReport:
    """Select the features that best predict the query's target, overall and for each group."""
    selection = select_rows(
        dataset, query, build_fit_exclusions(query.target, query.condition), complete_logs=True
    )
    rows = selection.rows
    overall = _compute_figures(rows, query)
    if query.sparsity and len(rows):
        overall.sparsity = measure_sparsity(rows, query)
    return CausesReport(
        **build_envelope("strong-causes", selection, build_notes(overall, query)),
        **build_finding(selection, overall, query),
        target=query.target,
        overall=overall,
        groups=compute_by_group(selection, lambda group_rows: _compute_figures(group_rows, query)),
    )


def _compute_figures(rows: Rows, query: CausesQuery) -> CausesFigures:
    """Fit the causes on `rows`, and describe each by its strongest column."""
    fitted = fit_causes(rows, query.target, query)
    causes = []
    for cause in fitted.causes:
        strongest, *others = (
            _build_cause_column(rows, query, fitted, column) for column in cause.columns
        )
        causes.append(
            Cause(
                **dict(strongest),
                feature=cause.feature,
                label=rows.program.get_feature_label(cause.feature),
                entered_at=cause.entered_at,
                beyond_chance=cause.beyond_chance,
                other_columns=others,
            )
        )
    return CausesFigures(
        n=len(rows),
        causes=causes,
        fit=fitted.pooled_fit,
        penalty=fitted.penalty,
        reason=fitted.reason,
    )


def _build_cause_column(
    rows: Rows, query: CausesQuery, fitted: CausesFit, column: FittedColumn
) -> CauseColumn:
    """Return a column's coefficients by class, and its interpretation."""
    term, slopes = column.term, column.slopes
    classes = DIRECTIONS if query.target == "adjustment" else rows.program.levels
    coefficients = {
        name: Estimate(value=slopes[index], n=fitted.row_count, reason=_NO_INTERVAL_REASON)
        if index in fitted.observed_classes
        else Estimate.unknown("no decision is of this class")
        for index, name in enumerate(classes)
    }
    if query.target == "adjustment":
        directions = _find_directions(column, fitted.observed_classes)
        sides = {
            direction: _describe_side(term, is_high) for direction, is_high in directions.items()
        }
    else:
        directions, sides = (
            {
                "level": bool(
                    slopes[max(fitted.observed_classes)] > slopes[min(fitted.observed_classes)]
                )
            },
            {},
        )
    suffix = {"value": f"={term.value}", "missing": f" {MISSING}"}.get(term.kind, "")
    return CauseColumn(
        column=term.feature + suffix,
        reading=describe_column(rows.program, term, directions),
        coefficients=coefficients,
        **sides,
    )


def _find_directions(column: FittedColumn, observed_classes: frozenset[int]) -> dict[str, bool]:
    """Map "up", "down" or "either" to whether high values of the column predict it."""
    log_odds = {
        direction: column.compute_log_odds(direction)
        for direction in ("up", "down")
        if DIRECTIONS.index(direction) in observed_classes
    }
    if len(log_odds) < 2 or (log_odds["up"] > 0) != (log_odds["down"] > 0):
        return {direction: value > 0 for direction, value in log_odds.items()}
    # One side predicts both directions. The weaker is often noise from a rare direction.
    weaker, stronger = sorted(log_odds, key=lambda direction: abs(column.get_z_score(direction)))
    is_bidirectional = abs(column.get_z_score(weaker)) > CONFIRMATION_Z_SCORE
    return {"either" if is_bidirectional else stronger: log_odds[stronger] > 0}


def _describe_side(term: Term, is_high: bool) -> str:
    if term.kind == "number":
        return f"{'above' if is_high else 'below'} the mean ({term.mean:.6g})"
    if term.kind == "boolean":
        return "true" if is_high else "false"
    value = "missing" if term.kind == "missing" else str(term.value)
    return value if is_high else f"not {value}"
