"""Compute the `what-if` audit: the model at other thresholds, and without the counselors."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.experiments import build_assignment_notes, find_assignment_unit
from finalsay.audits.core.outcomes import build_outcome_notes, find_truncation_reason
from finalsay.audits.core.reports import build_envelope, compute_by_group
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import select_rows
from finalsay.audits.core.splits import count_groups
from finalsay.audits.what_if.capacity import (
    RECENT_DAYS,
    CapacityPlan,
    get_latest_model_mask,
    plan_capacity,
    select_current_rows,
)
from finalsay.audits.what_if.model_alone import (
    compare_model_with_arms,
)
from finalsay.audits.what_if.schema import WhatIfFigures, WhatIfQuery, WhatIfReport
from finalsay.audits.what_if.summary import summarize_what_if
from finalsay.audits.what_if.thresholds import build_threshold_grid, evaluate_thresholds
from finalsay.audits.what_if.workload import compute_workloads, summarize_review_sample
from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import BoolArray
from finalsay.stats.columns import count_true
from finalsay.stats.intervals import estimate_rate
from finalsay.stats.threads import submit_to_thread
from finalsay.text import format_count

MAX_FULL_GRID_GROUP_COUNT = 24
REDUCED_GRID_NOTE = "With so many groups, each has only today's line and the lines for places."
MONTHLY_CASELOAD_NOTE = (
    f"The monthly caseload is the average of the latest {RECENT_DAYS} days of these "
    "decisions, or of all if they span fewer. A busier month needs more places."
)
COUNSELOR_REACTION_NOTE = (
    "Counselors may react to a new line by overriding more or less than they do today, so check "
    "the grants again after a change."
)


@dataclass(frozen=True)
class _Scenario:
    """The inputs that are derived from all selected rows and shared by every group."""

    is_scored: BoolArray
    """For each dataset row, whether it has a score from the model that the thresholds refer to."""
    current_threshold: float | None
    plan: CapacityPlan

    @property
    def named_thresholds(self) -> set[float]:
        """The current threshold and the two that fill the capacity, where they exist."""
        plan = self.plan
        thresholds = (self.current_threshold, plan.threshold, plan.threshold_with_overrides)
        return {threshold for threshold in thresholds if threshold is not None}


def audit_what_if(dataset: AuditDataset, query: WhatIfQuery) -> WhatIfReport:
    """Run the `what-if` audit on the rows that `query` selects."""
    selection = select_rows(dataset, query, complete_logs=True, include_automatic=True)
    rows = selection.rows
    scenario, scored_rows = _build_scenario(rows, query)
    grid = build_threshold_grid(scored_rows["model_probability"]) if len(scored_rows) else []
    all_thresholds = scenario.named_thresholds.union(grid)

    overall, uses_randomization = _compute_figures(rows, scenario, all_thresholds, by=None)

    has_full_grid = count_groups(rows, query.by) <= MAX_FULL_GRID_GROUP_COUNT
    group_thresholds = all_thresholds if has_full_grid else scenario.named_thresholds
    groups = compute_by_group(
        selection, lambda group: _compute_figures(group, scenario, group_thresholds, query.by)[0]
    )

    notes = _build_threshold_notes(rows, scored_rows)
    if query.places_per_month and overall.cases_per_month:
        notes.append(MONTHLY_CASELOAD_NOTE)
    if uses_randomization and (unit := find_assignment_unit(rows)):
        notes += build_assignment_notes(rows, unit)
    if not has_full_grid:
        notes.append(REDUCED_GRID_NOTE)
    return WhatIfReport(
        **build_envelope("what-if", selection, notes + build_outcome_notes(rows)),
        **summarize_what_if(selection, query, overall, scenario.plan),
        overall=overall,
        groups=groups,
    )


def _build_scenario(rows: Rows, query: WhatIfQuery) -> tuple[_Scenario, Rows]:
    """Return the scenario, and its scored rows. A truncated log has no usable scores."""
    is_truncated = bool(find_truncation_reason(rows))
    is_scored = np.zeros(rows.dataset.rows.height, dtype=bool)
    if not is_truncated:
        is_scored[rows.index] = get_latest_model_mask(rows)
    scored_rows = rows.filter(is_scored[rows.index])
    plan = CapacityPlan() if is_truncated else plan_capacity(rows, scored_rows, query)
    current_threshold = rows.program.grant_threshold if rows.program.thresholds else None
    return _Scenario(is_scored, current_threshold, plan), scored_rows


def _compute_figures(
    rows: Rows, scenario: _Scenario, thresholds: set[float], by: str | None
) -> tuple[WhatIfFigures, bool]:
    """Compute the figures for one group of the split `by`, or for all rows if it is None.

    Also returns whether randomization narrowed the bounds of any arm.
    """
    scored_rows = rows.filter(scenario.is_scored[rows.index])
    get_candidates = submit_to_thread(
        partial(evaluate_thresholds, scored_rows, sorted(thresholds), include_gaps=not by),
        len(rows),
    )
    model_alone, uses_randomization = compare_model_with_arms(rows, by)
    figures = WhatIfFigures(
        n=len(rows),
        threshold=scenario.current_threshold,
        final_grant_rate=_estimate_final_grant_rate(rows),
        places=scenario.plan.grant_share,
        cases_per_month=None if by else scenario.plan.cases_per_month,
        threshold_for_places=scenario.plan.threshold,
        threshold_with_overrides=scenario.plan.threshold_with_overrides,
        thresholds=get_candidates(),
        model_alone=model_alone,
        workload={} if by else compute_workloads(rows, scenario.plan.cases_per_month),
        review_sample=None if by else summarize_review_sample(rows),
    )
    return figures, uses_randomization


def _estimate_final_grant_rate(rows: Rows) -> Estimate:
    """Estimate the share of current cases that get the benefit, with the present staff."""
    if reason := find_truncation_reason(rows):
        return Estimate.unknown(reason)
    current_rows = select_current_rows(rows)
    return estimate_rate(current_rows["got_benefit"], current_rows.build_clusters("case"))


def _build_threshold_notes(rows: Rows, scored_rows: Rows) -> list[str]:
    """Return the notes on which rows the thresholds were evaluated on."""
    if not len(scored_rows):
        if len(rows) and not find_truncation_reason(rows):
            return ["The advice has no probabilities, so no other line can be tried."]
        return []
    notes = [COUNSELOR_REACTION_NOTE]
    unscored_count = count_true(np.isnan(rows["model_probability"]))
    if len(scored_rows) + unscored_count < len(rows):
        version = scored_rows.get_categories("model")[scored_rows["model"][0]]
        source = "the imported scores" if scored_rows.is_missing("model")[0] else f"model {version}"
        notes.append(
            f"A line belongs to one model, so the lines use only {source} "
            f"({format_count(len(scored_rows), 'decision')})."
        )
    if unscored_count:
        notes.append(
            f"The lines leave out {format_count(unscored_count, 'decision')} with no score."
        )
    return notes
