"""Computation of the `confidence-by-overlap` audit."""

import numpy as np

from finalsay.audits.confidence_by_overlap.effect import (
    ComparedArms,
    build_unknown_effects,
    estimate_effects,
)
from finalsay.audits.confidence_by_overlap.overlap import Overlap, count_overlap
from finalsay.audits.confidence_by_overlap.scale_limits import may_be_compression
from finalsay.audits.confidence_by_overlap.schema import (
    MAX_OVERLAP,
    OverlapCell,
    OverlapFigures,
    OverlapQuery,
    OverlapReport,
    Verdict,
)
from finalsay.audits.confidence_by_overlap.summary import VERDICT_ALPHA, build_finding, build_notes
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.discretion import NOT_COUNSELOR_RESPONSE
from finalsay.audits.core.experiments import find_assignment_unit, is_outside_experiment
from finalsay.audits.core.interventions import build_display_exclusions
from finalsay.audits.core.reports import build_envelope, compute_by_group
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import ERASED, INCOMPLETE, Exclusions, select_rows
from finalsay.audits.core.splits import group_indices_by_code
from finalsay.audits.strong_causes.fit import DIRECTIONS, build_fit_exclusions, classify_adjustments
from finalsay.errors import format_suggestion
from finalsay.schemas.estimates import Estimate
from finalsay.schemas.parameters import InvalidParameter, Parameter
from finalsay.stats import holm
from finalsay.stats.arrays import BoolArray
from finalsay.stats.intervals import estimate_mean
from finalsay.text import format_list

# The two verdicts share a 5% false positive rate, and the less plausible reversal gets less.
REVERSAL_ALPHA = 0.01


def audit_confidence_by_overlap(dataset: AuditDataset, query: OverlapQuery) -> OverlapReport:
    """Test whether factors that match counselors' strong causes raise their confidence."""
    exclusions = {**build_overlap_exclusions(query), **build_display_exclusions(dataset)}
    selection = select_rows(dataset, query, exclusions, complete_logs=True)
    rows = selection.rows
    contrast = _select_compared_arms(rows, query)
    overlap = count_overlap(rows, query)

    def compute_figures(group_rows: Rows) -> OverlapFigures:
        if not overlap.causes:
            unknown = build_unknown_effects(
                f"counselors' beliefs are not known, because {overlap.reason}"
            )
            return OverlapFigures(n=len(group_rows), causes=[], table=[], **unknown)
        fields = {"k": query.k, "l": query.l} | estimate_effects(
            group_rows, overlap.counts, contrast, query
        )
        table = _tabulate_confidence(group_rows, overlap)
        return OverlapFigures(
            n=len(group_rows), causes=overlap.causes, fit=overlap.fit, table=table, **fields
        )

    overall, groups = compute_figures(rows), compute_by_group(selection, compute_figures)
    holm.adjust_p_values(groups.values())
    for family in ([overall], groups.values()):
        for figures in (figures for figures in family if not figures.suppressed):
            group_verdict = decide_verdict(
                figures.adjusted_effect, figures.p_value, figures.p_below, len(family)
            )
            is_supported = overlap.has_confirmed_cause and not may_be_compression(figures)
            figures.verdict = group_verdict if is_supported else "inconclusive"
            figures.adjusted_effect.p_value = figures.p_value
    caveats = build_notes(rows, query, overlap, contrast, overall)
    return OverlapReport(
        **build_envelope("confidence-by-overlap", selection, caveats),
        **build_finding(selection, overall, overlap, contrast.unit),
        target=overlap.target,
        direction=query.direction,
        unit=contrast.unit,
        treated=_list_arm_names(rows, contrast.treated),
        control=_list_arm_names(rows, contrast.control),
        overall=overall,
        groups=groups,
    )


def build_overlap_exclusions(query: OverlapQuery) -> Exclusions:
    """Return the rules that exclude rows from this audit."""
    exclusions: Exclusions = {
        **INCOMPLETE,
        **ERASED,
        "no_factors": lambda rows: rows.get_series("factors").is_null().to_numpy(),
        "no_confidence": lambda rows: rows["confidence"] < 1,
        **NOT_COUNSELOR_RESPONSE,
    }
    if query.direction is None:
        return exclusions
    direction_index = DIRECTIONS.index(query.direction)
    return {
        **exclusions,
        **build_fit_exclusions("adjustment", query.condition),
        "other_direction": lambda rows: classify_adjustments(rows) != direction_index,
    }


def _select_compared_arms(rows: Rows, query: OverlapQuery) -> ComparedArms:
    """Return the arms named in `query`, by default those with and without explanations."""
    all_rows = Rows(rows.dataset)
    advised = all_rows["advice"] & ~all_rows.is_missing("arm") & ~is_outside_experiment(all_rows)
    treated, control = advised & all_rows["explains"], advised & ~all_rows["explains"]
    if query.treated is not None:
        treated = _flag_arm_rows(all_rows, query.treated, "treated")
        control = control & ~treated
    if query.control is not None:
        control = _flag_arm_rows(all_rows, query.control, "control")
        treated = treated & ~control
    unit = find_assignment_unit(rows) or (
        "case" if rows.is_missing("counselor").all() else "counselor"
    )
    return ComparedArms(treated, control, unit)


def _flag_arm_rows(rows: Rows, arm: str, parameter: str) -> BoolArray:
    """Return the mask of rows in `arm`, or raise `InvalidInput` for the query's `parameter`."""
    arm_names = list(dict.fromkeys([*rows.program.arms, *rows.get_categories("arm")[:-1]]))
    if arm not in arm_names:
        raise InvalidParameter(
            t"{Parameter(parameter)} must be an arm: {format_list(arm_names, 20)}. Got '{arm}'."
            t"{format_suggestion(arm, arm_names)}",
            parameter,
        )
    return rows.has_value("arm", arm)


def _list_arm_names(rows: Rows, indicator: BoolArray) -> list[str]:
    present = np.flatnonzero(np.bincount(rows["arm"][indicator[rows.index]]))
    return [rows.get_categories("arm")[code] for code in present]


def _tabulate_confidence(rows: Rows, overlap: Overlap) -> list[OverlapCell]:
    """Return the mean confidence for each arm and overlap count."""
    cells = group_indices_by_code(rows["arm"] * (MAX_OVERLAP + 1) + overlap.counts[rows.index])
    table = []
    for arm in dict.fromkeys(cell // (MAX_OVERLAP + 1) for cell in cells):
        for overlap_count in range(MAX_OVERLAP + 1):
            indices = cells.get(arm * (MAX_OVERLAP + 1) + overlap_count, np.empty(0, np.intp))
            confidence = estimate_mean(
                rows["confidence"][indices], rows.clusters.take(indices), value_range=(1, 5)
            )
            name = rows.get_categories("arm")[arm]
            table.append(
                OverlapCell(arm=name, overlap=overlap_count, n=len(indices), confidence=confidence)
            )
    return table


def decide_verdict(
    effect: Estimate, p_value: float | None, p_below: float | None, group_count: int = 1
) -> Verdict:
    """Return the verdict, which requires the randomization test and the interval to agree."""
    if p_value is None or p_below is None:
        return "inconclusive"
    if p_value <= VERDICT_ALPHA and effect.is_above(0):
        return "overlap_matters"
    # Here `effect.p_value` is still the interval's two-sided p-value. The caller replaces it.
    passes_reversal_test = (effect.p_value or 0) * group_count / 2 < REVERSAL_ALPHA
    if p_below * group_count <= VERDICT_ALPHA and effect.is_below(0) and passes_reversal_test:
        return "reversed"
    return "inconclusive"
