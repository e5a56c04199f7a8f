"""Compute the `fairness` audit: gaps between groups, for the model and for final decisions."""

from collections.abc import Collection, Mapping, Sequence, Set
from operator import attrgetter

from finalsay.audits.core.automation import drop_rule_denials
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.findings import is_clear
from finalsay.audits.core.outcomes import (
    build_outcome_notes,
    classify_outcomes,
    count_outcomes,
    find_truncation_reason,
)
from finalsay.audits.core.reports import (
    SMALL_GROUP_REASON,
    blank_figures,
    build_envelope,
    suppress_figures,
)
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import Selection, select_rows
from finalsay.audits.core.splits import find_suppressed_groups, is_too_small, split_rows
from finalsay.audits.fairness.calibration import (
    CalibrationBias,
    build_unknown_bias,
    compute_calibration_biases,
)
from finalsay.audits.fairness.equal_risk import EQUAL_RISK_GAP_FIELDS, EqualRiskComparison
from finalsay.audits.fairness.pairs import PAIRED_RATES, GroupPair, compute_pairwise_gaps
from finalsay.audits.fairness.rates import (
    EMPTY_REASONS_BY_RATE,
    JUDGES,
    RECEIVED,
    GroupRates,
    compute_contrasts,
    compute_group_rates,
    compute_rate_ratio,
)
from finalsay.audits.fairness.schema import (
    FairnessFigures,
    FairnessQuery,
    FairnessReport,
    JudgeGaps,
    LargestGap,
    Scale,
)
from finalsay.audits.fairness.summary import FairnessSummarizer, summarize_no_comparison
from finalsay.audits.fairness.treatment import TREATMENT_FIELDS, compute_treatment_gaps
from finalsay.errors import format_suggestion
from finalsay.program import Program
from finalsay.schemas.estimates import MISSING, Estimate
from finalsay.schemas.parameters import InvalidParameter, Parameter
from finalsay.stats import holm
from finalsay.stats.intervals import to_rate_estimate
from finalsay.stats.outcome_bounds import Bounds, to_bounded_estimate
from finalsay.text import format_list

TESTED_FIELDS = [
    *(f"{rate}_gap" for rate in EMPTY_REASONS_BY_RATE),
    *CalibrationBias.__annotations__,
]
CONTRAST_FIELDS = [f"{rate}_{kind}" for rate in EMPTY_REASONS_BY_RATE for kind in ("gap", "ratio")]
GAP_FIELDS = (*TREATMENT_FIELDS, *EQUAL_RISK_GAP_FIELDS)
CAUSATION_NOTE = (
    "A gap alone does not show its cause. Where groups differ in risk, grant rates and error "
    "rates differ even if the model and the counselors treat everyone alike."
)


def audit_fairness(dataset: AuditDataset, query: FairnessQuery) -> FairnessReport:
    """Run the `fairness` audit on the rows that `query` selects.

    Raises:
        InvalidParameter: If `by` is missing, or `reference` is not a group that can be shown.
    """
    by = _require_split(dataset.program, query)
    selection = select_rows(
        dataset, query, complete_logs=True, include_automatic=True, include_rule_denials=True
    )
    rows = selection.rows
    truncation_reason = find_truncation_reason(rows)

    rows_by_group = split_rows(rows, by)
    comparable_groups, suppressed_groups = _apply_size_limits(selection, rows_by_group)
    reference = _choose_reference_group(query.reference, comparable_groups, suppressed_groups)

    rates = {name: compute_group_rates(group) for name, group in rows_by_group.items()}
    compared: dict[str, FairnessFigures] = {}
    pairs: list[GroupPair] = []
    if reference:
        compared = _compare_with_reference(
            rows, by, comparable_groups, rates, reference, query.scale
        )
    if not truncation_reason:
        pairs = compute_pairwise_gaps({name: rates[name] for name in compared})

    # The summary applies its own correction, so it must see the p-values before Holm's.
    if reference and pairs:
        uses_logit_scale = query.scale == "logit"
        finding = FairnessSummarizer(
            selection, by, compared, reference, pairs, suppressed_groups, uses_logit_scale
        ).summarize()
    else:
        finding = summarize_no_comparison(selection, by, len(rows_by_group))
    _adjust_p_values(compared.values())

    overall = _build_figures_without_gaps(rows, compute_group_rates(rows), "gaps are under groups")
    groups = {}
    for name, group in rows_by_group.items():
        if name in suppressed_groups:
            figures = _build_figures_without_gaps(group, rates[name], SMALL_GROUP_REASON)
            groups[name] = suppress_figures(figures)
        else:
            groups[name] = _blank_if_truncated(compared[name], truncation_reason)

    return FairnessReport(
        **build_envelope("fairness", selection, _build_notes(rows, pairs)),
        **finding,
        reference=reference,
        largest_gap=_find_largest_gap(pairs, rates, suppressed_groups),
        overall=_blank_if_truncated(overall, truncation_reason),
        groups=groups,
    )


def _build_notes(rows: Rows, pairs: Sequence[GroupPair]) -> list[str]:
    """Return the notes on causation, if any gap is significant, and on unusable outcomes."""
    notes = [CAUSATION_NOTE] if any(is_clear(pair.gap) for pair in pairs) else []
    return notes + build_outcome_notes(rows)


def _require_split(program: Program, query: FairnessQuery) -> str:
    """Return `query.by`, or raise `InvalidParameter` with the valid choices if it is None."""
    if query.by is None:
        choices = f"{', '.join(program.groups)} or office" if program.groups else "office"
        raise InvalidParameter(
            t"The fairness audit compares groups. Set {Parameter('by')} to {choices}.", "by"
        )
    return query.by


def _apply_size_limits(
    selection: Selection, groups: Mapping[str, Rows]
) -> tuple[dict[str, Rows], set[str]]:
    """Return the groups that are large enough to compare, and the names of those to suppress.

    A group can be in both, if it is suppressed only to protect a smaller one from subtraction.
    """
    program, split = selection.rows.program, selection.suppression_split
    sizes = {name: len(rows) for name, rows in groups.items()}
    comparable_groups = {
        name: rows for name, rows in groups.items() if not is_too_small(program, split, len(rows))
    }
    return comparable_groups, find_suppressed_groups(program, split, sizes)


def _adjust_p_values(groups: Collection[FairnessFigures]) -> None:
    """Holm-adjust each tested field across `groups`, in place."""
    judge_paths = [f"{judge}.{field}" for judge in JUDGES for field in TESTED_FIELDS]
    for path in [*GAP_FIELDS, *judge_paths]:
        holm.adjust_p_values(map(attrgetter(path), groups))


def _blank_if_truncated(figures: FairnessFigures, reason: str | None) -> FairnessFigures:
    """Return `figures`, with only the outcome counts if `reason` says that the log is truncated."""
    return blank_figures(figures, reason, keep=["outcomes"]) if reason else figures


def _choose_reference_group(
    requested: str | None, groups: Mapping[str, Rows], suppressed_groups: Set[str]
) -> str | None:
    """Return `requested`, or by default the largest group other than the missing-value group.

    Returns None if every group is suppressed.

    Raises:
        InvalidParameter: If `requested` is suppressed or is not in `groups`.
    """
    names = [name for name in groups if name not in suppressed_groups]
    if requested is None or not names:
        return max(names, key=lambda name: (name != MISSING, len(groups[name])), default=None)
    if requested not in names:
        raise InvalidParameter(
            t"{Parameter('reference')} must be a group whose figures can be shown: "
            t"{format_list(names, 20)}.{format_suggestion(requested, names)}",
            "reference",
        )
    # The group's own key, unlike `requested`, retains the value of each attribute.
    return names[names.index(requested)]


def _compare_with_reference(
    all_rows: Rows,
    by: str,
    groups: Mapping[str, Rows],
    rates: Mapping[str, GroupRates],
    reference: str,
    scale: Scale,
) -> dict[str, FairnessFigures]:
    """Compute each group's figures with its gaps from the `reference` group."""
    eligible_rows = drop_rule_denials(all_rows)
    eligible_groups = {name: drop_rule_denials(rows) for name, rows in groups.items()}
    biases_by_judge = {
        judge: compute_calibration_biases(eligible_groups, reference, judge, scale)
        for judge in JUDGES
    }
    reference_rates = rates[reference]
    equal_risk = EqualRiskComparison(eligible_rows, eligible_groups[reference], scale)
    treatment_gaps = compute_treatment_gaps(eligible_rows, by, eligible_groups, reference)
    figures_by_group = {
        reference: _build_figures_without_gaps(
            groups[reference], reference_rates, "this is the reference group"
        )
    }
    for name, rows in groups.items():
        if name == reference:
            continue
        judges = {
            judge: _build_judge_gaps(
                rates[name][judge],
                compute_contrasts(rates[name][judge], reference_rates[judge]),
                biases_by_judge[judge][name],
            )
            for judge in JUDGES
        }
        figures_by_group[name] = _build_figures(
            rows,
            rates[name],
            judges,
            treatment_gaps[name] | equal_risk.compute_gaps(eligible_groups[name]),
        )
    return figures_by_group


def _build_figures_without_gaps(rows: Rows, rates: GroupRates, reason: str) -> FairnessFigures:
    """Build figures that have rates only, with `reason` in place of each gap."""
    unknown_gap = Estimate.unknown(reason)
    judges = {
        judge: _build_judge_gaps(
            rates[judge], dict.fromkeys(CONTRAST_FIELDS, unknown_gap), build_unknown_bias(reason)
        )
        for judge in JUDGES
    }
    return _build_figures(rows, rates, judges, dict.fromkeys(GAP_FIELDS, unknown_gap))


def _build_judge_gaps(
    rates: dict[str, Bounds | None], contrast_estimates: dict[str, Estimate], bias: CalibrationBias
) -> JudgeGaps:
    """Combine one judge's rates, contrasts and calibration bias."""
    rate_estimates = {
        name: to_bounded_estimate(figure, to_rate_estimate, EMPTY_REASONS_BY_RATE[name])
        for name, figure in rates.items()
    }
    return JudgeGaps(**rate_estimates, **contrast_estimates, **bias)


def _build_figures(
    rows: Rows, rates: GroupRates, judges: dict[str, JudgeGaps], gaps: dict[str, Estimate]
) -> FairnessFigures:
    """Combine both judges' figures with what people received, `gaps` and the outcome counts."""
    outcomes = count_outcomes(rows, classify_outcomes(rows))
    received = {
        name: to_bounded_estimate(rate, to_rate_estimate, "no rows")
        for name, rate in rates[RECEIVED].items()
    }
    return FairnessFigures.model_validate(
        {"n": len(rows), "outcomes": outcomes, **judges, **received, **gaps}
    )


def _find_largest_gap(
    pairs: Sequence[GroupPair], rates: Mapping[str, GroupRates], suppressed_groups: Set[str]
) -> LargestGap | None:
    """Return the widest significant gap between two groups that are not suppressed."""
    for pair in pairs:
        if pair.figure not in PAIRED_RATES:
            continue
        higher, lower = (rates[name]["final"][pair.figure] for name in (pair.higher, pair.lower))
        if (
            is_clear(pair.gap)
            and higher
            and lower
            and not {pair.higher, pair.lower} & suppressed_groups
        ):
            return LargestGap(**pair._asdict(), ratio=compute_rate_ratio(lower, higher))
    return None
