"""Compute the `counselors` audit: each counselor's overrides against a case-mix expectation."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import betaincinv

from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.discretion import NOT_COUNSELOR_RESPONSE, is_discretionary
from finalsay.audits.core.outcomes import find_truncation_reason
from finalsay.audits.core.reports import build_envelope, suppress_figures
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import (
    ADVICE_HIDDEN,
    INCOMPLETE,
    Exclusions,
    Selection,
    select_rows,
)
from finalsay.audits.core.splits import MAX_GROUP_COUNT, hides_counselors, validate_split
from finalsay.audits.counselors.case_mix import MAX_FITTED_ROW_COUNT, CaseMixModel
from finalsay.audits.counselors.peer_comparison import (
    PeerComparison,
    compare_with_peers,
    compute_funnel_limits,
)
from finalsay.audits.counselors.schema import (
    CounselorFigures,
    CounselorsQuery,
    CounselorsReport,
    FunnelLimit,
)
from finalsay.audits.counselors.summary import MIN_COUNSELOR_COUNT, summarize_counselors
from finalsay.errors import InvalidInput
from finalsay.schemas.estimates import MIN_GROUP_SIZE, Estimate
from finalsay.stats.arrays import BoolArray, Codes, Column
from finalsay.stats.clusters import ClusterDimension
from finalsay.stats.columns import count_true, find_unique
from finalsay.text import format_count

FUNNEL_POINT_COUNT = 10
FLAG_P_VALUE = 0.02
"""The adjusted p-value below which a counselor is flagged. It allows for non-normal effects."""
REFIT_EXCLUSION_P_VALUE = 0.5
"""A counselor with an adjusted p-value below this is left out of the second case-mix fit."""

EXCLUSIONS: Exclusions = {
    **INCOMPLETE,
    **ADVICE_HIDDEN,
    **NOT_COUNSELOR_RESPONSE,
    "not_free_to_choose": lambda rows: ~is_discretionary(rows),
    "no_counselor": lambda rows: rows.is_missing("counselor"),
}


@dataclass(frozen=True)
class _Comparison:
    """The results of comparing counselors. The defaults mean that no comparison was possible."""

    row_count: int = 0
    tests_by_code: dict[int, tuple[float, float]] = field(default_factory=dict)
    """Each counselor's expected override count and Bonferroni-adjusted p-value."""
    features: list[str] = field(default_factory=list)
    funnel: list[FunnelLimit] = field(default_factory=list)


def audit_counselors(dataset: AuditDataset, query: CounselorsQuery) -> CounselorsReport:
    """Run the `counselors` audit on the rows that `query` selects.

    The groups are always counselors. They are omitted if the program hides its counselors.

    Raises:
        InvalidInput: If there are more than `MAX_GROUP_COUNT` counselors.
    """
    validate_split(dataset.program, query.by)
    lists_counselors = not hides_counselors(dataset.program)
    counselor_query = query.model_copy(update={"by": "counselor" if lists_counselors else None})
    selection = select_rows(dataset, counselor_query, EXCLUSIONS, complete_logs=True)

    comparison_rows = _select_comparison_rows(selection)
    counselors = ClusterDimension.from_labels(comparison_rows["counselor"])
    _validate_counselor_count(selection.rows, counselors)
    reason = find_truncation_reason(selection.rows) or _explain_no_comparison(
        comparison_rows, counselors
    )
    comparison = _Comparison() if reason else _compare_counselors(comparison_rows, counselors)
    groups = _build_counselor_figures(selection.rows, comparison, reason)

    return CounselorsReport(
        **build_envelope(
            "counselors", selection, _build_notes(query, groups, comparison.row_count)
        ),
        **summarize_counselors(selection, groups, reason, comparison.funnel),
        overall=_sum_figures(groups, reason),
        groups=groups if lists_counselors else {},
        compared=len(comparison.tests_by_code),
        flagged=sum(bool(figures.flag) for figures in groups.values()),
        features=comparison.features,
        funnel=comparison.funnel if lists_counselors else [],
    )


def _validate_counselor_count(rows: Rows, compared_counselors: ClusterDimension) -> None:
    """Raise `InvalidInput` if too many counselors would be reported or compared."""
    counselor_count = max(len(compared_counselors.ids), len(find_unique(rows["counselor"])))
    if counselor_count > MAX_GROUP_COUNT:
        raise InvalidInput(
            f"There are {counselor_count:,} counselors, and the limit is {MAX_GROUP_COUNT:,}. "
            "Choose a shorter period."
        )


def _build_counselor_figures(
    rows: Rows, comparison: _Comparison, reason: str | None
) -> dict[str, CounselorFigures]:
    """Return each counselor's figures by name, suppressed under `MIN_GROUP_SIZE` decisions."""
    names = rows.get_categories("counselor")
    decision_counts = np.bincount(rows["counselor"], minlength=len(names))
    override_counts = np.bincount(rows["counselor"], rows["override"], len(names))
    is_truncated = bool(find_truncation_reason(rows))
    groups = {}
    # Sort by displayed name. Codes follow the real names' order, which would expose pseudonyms.
    for code in sorted(np.flatnonzero(decision_counts).tolist(), key=names.__getitem__):
        figures = CounselorFigures(
            n=decision_counts[code],
            observed=None if is_truncated else override_counts[code],
            ratio=Estimate.unknown(reason or "", decision_counts[code]),
        )
        if code in comparison.tests_by_code:
            _apply_comparison(figures, *comparison.tests_by_code[code])
        groups[names[code]] = suppress_figures(figures) if figures.n < MIN_GROUP_SIZE else figures
    return groups


def _select_comparison_rows(selection: Selection) -> Rows:
    """Return the rows of every counselor who has at least `MIN_GROUP_SIZE` of them.

    An `office` or `counselor` filter limits who is reported, so the other counselors' rows are
    added back for the comparison.
    """
    rows, query = selection.rows, selection.query
    if len(rows) and (query.office or query.counselor):
        unfiltered_query = query.model_copy(update={"office": None, "counselor": None})
        all_rows = select_rows(rows.dataset, unfiltered_query, EXCLUSIONS, complete_logs=True).rows
        is_other_counselor = ~np.isin(all_rows["counselor"], find_unique(rows["counselor"]))
        rows = all_rows.filter(is_other_counselor | np.isin(all_rows.index, rows.index))
    return rows.filter(np.bincount(rows["counselor"])[rows["counselor"]] >= MIN_GROUP_SIZE)


def _explain_no_comparison(rows: Rows, counselors: ClusterDimension) -> str | None:
    """Return the reason that `counselors` cannot be compared, or None if they can."""
    if len(counselors.ids) < MIN_COUNSELOR_COUNT:
        return (
            f"it takes {MIN_COUNSELOR_COUNT} counselors who each had a free choice in "
            f"{MIN_GROUP_SIZE} decisions"
        )
    return None if rows["override"].any() else "nobody has overridden the model"


def _compare_counselors(rows: Rows, counselors: ClusterDimension) -> _Comparison:
    """Compare every counselor with their peers, then refit once without the likely outliers."""
    counselor_count = len(counselors.ids)
    case_mix = CaseMixModel(rows, counselors)
    observed = counselors.sum_by_cluster(rows["override"])
    offices = _find_main_offices(rows, counselors)

    def fit_and_compare(is_training_counselor: BoolArray) -> PeerComparison:
        expected, variance = case_mix.predict_overrides(is_training_counselor)
        return compare_with_peers(observed, counselors.sizes, expected, variance, offices)

    result = fit_and_compare(np.ones(counselor_count, dtype=bool))
    is_inlier = result.p_value * counselor_count >= REFIT_EXCLUSION_P_VALUE
    if not is_inlier.all() and count_true(is_inlier) >= MIN_COUNSELOR_COUNT - 1:
        result = fit_and_compare(is_inlier)

    adjusted_p_values = np.minimum(result.p_value * counselor_count, 1)
    tests = zip(result.expected.tolist(), adjusted_p_values.tolist(), strict=True)
    return _Comparison(
        row_count=len(rows),
        tests_by_code=dict(zip(counselors.ids.tolist(), tests, strict=True)),
        features=case_mix.features,
        funnel=_build_funnel(result, counselors.sizes),
    )


def _find_main_offices(rows: Rows, counselors: ClusterDimension) -> Codes:
    """Return the office in which each counselor decided most. A missing office is one office."""
    office_count = len(rows.get_categories("office"))
    pairs = ClusterDimension.from_labels(counselors.codes * office_count + rows["office"])
    sorted_pairs = pairs.ids[np.lexsort((pairs.sizes, pairs.ids // office_count))]
    main_offices: Codes = (
        sorted_pairs[np.diff(sorted_pairs // office_count, append=len(counselors.ids)) > 0]
        % office_count
    )
    return main_offices


def _apply_comparison(figures: CounselorFigures, expected: float, p_value: float) -> None:
    """Set the expected count, ratio, p-value and flag of `figures` in place."""
    observed = figures.observed or 0
    figures.expected, figures.p_value = expected, p_value
    figures.ratio = _estimate_ratio(observed, expected, figures.n)
    if p_value < FLAG_P_VALUE:
        figures.flag = "high" if observed > expected else "low"


def _estimate_ratio(observed: int, expected: float, decision_count: int) -> Estimate:
    """Return `observed` / `expected`, with the 95% Clopper-Pearson interval of `observed`."""
    low = betaincinv(observed, decision_count - observed + 1, 0.025) if observed else 0
    high = (
        betaincinv(observed + 1, decision_count - observed, 0.975)
        if observed < decision_count
        else 1
    )
    return Estimate(
        value=observed / expected,
        low=low * decision_count / expected,
        high=high * decision_count / expected,
        n=decision_count,
    )


def _build_funnel(comparison: PeerComparison, decision_counts: Column) -> list[FunnelLimit]:
    """Return the funnel plot's control limits on a geometric grid of expected counts."""
    expected = comparison.expected
    min_expected = min(expected.min() / 1.2, np.median(expected) / 8)
    expected_grid = np.geomspace(min_expected, expected.max() * 1.2, FUNNEL_POINT_COUNT)
    median_rate = float(np.median(expected / decision_counts))
    bounds = compute_funnel_limits(
        comparison.null_distributions,
        median_rate,
        expected_grid,
        FLAG_P_VALUE / len(decision_counts),
    ).tolist()
    low, high = (
        [None if np.isnan(limit) else limit for limit in side_limits] for side_limits in bounds
    )
    return [
        FunnelLimit(expected=float(f"{expected_count:.3g}"), low=low_limit, high=high_limit)
        for expected_count, low_limit, high_limit in zip(expected_grid, low, high, strict=True)
    ]


def _sum_figures(groups: dict[str, CounselorFigures], reason: str | None) -> CounselorFigures:
    """Sum the counselors' figures.

    Suppressed counselors are left out, because subtraction would otherwise reveal their figures.
    """
    decision_count = sum(figures.n for figures in groups.values())
    reported = [figures for figures in groups.values() if figures.observed is not None]
    observed = sum(figures.observed or 0 for figures in reported)
    if not (expected := sum(figures.expected or 0 for figures in reported)):
        unknown = Estimate.unknown(
            reason or "every counselor's figures are withheld", decision_count
        )
        return CounselorFigures(
            n=decision_count, observed=observed if reported else None, ratio=unknown
        )
    ratio = _estimate_ratio(observed, expected, sum(figures.n for figures in reported))
    return CounselorFigures(n=decision_count, observed=observed, expected=expected, ratio=ratio)


def _build_notes(
    query: CounselorsQuery, groups: dict[str, CounselorFigures], fitted_row_count: int
) -> list[str]:
    """Return the notes on an ignored split, the comparison set, suppression and sampling."""
    notes = []
    if query.by not in (None, "counselor"):
        notes.append("This audit always goes by counselor, so the split is not used.")
    if fitted_row_count and (query.office or query.counselor):
        notes.append("The comparison is with all counselors, including those not shown.")
    if suppressed_count := sum(figures.suppressed for figures in groups.values()):
        notes.append(
            f"Figures are withheld for {format_count(suppressed_count, 'counselor')} with a free "
            f"choice in fewer than {MIN_GROUP_SIZE} decisions."
        )
    if fitted_row_count > MAX_FITTED_ROW_COUNT:
        notes.append(
            f"What to expect of a case was learned from a sample of {MAX_FITTED_ROW_COUNT:,} "
            "decisions."
        )
    return notes
