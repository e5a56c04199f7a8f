"""Compute the `overrides` audit: override rates by direction, reason and counselor."""

from functools import partial

import numpy as np

from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.outcomes import classify_outcomes, is_mature
from finalsay.audits.core.reports import blank_when_truncated, build_envelope, compute_by_group
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import Exclusions, select_row_sets
from finalsay.audits.core.splits import count_groups
from finalsay.audits.overrides.patterns import find_override_patterns
from finalsay.audits.overrides.schema import (
    CounselorSpread,
    OverridesFigures,
    OverridesQuery,
    OverridesReport,
    Transition,
)
from finalsay.audits.overrides.summary import (
    EXCLUSIONS,
    estimate_free_override_rate,
    get_overridable_mask,
    summarize_overrides,
)
from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import BoolArray
from finalsay.stats.clusters import ClusterDimension
from finalsay.stats.columns import count_true
from finalsay.stats.dispersion import estimate_rate_dispersion
from finalsay.stats.intervals import estimate_mean, estimate_rate
from finalsay.text import format_count

MAX_REASON_COUNT = 100
MAX_SAMPLE_SIZE_PER_CLASS = 2_000
MAX_FITTED_GROUP_COUNT = 24
NOT_FITTED_REASON = f"not fitted for over {MAX_FITTED_GROUP_COUNT} groups: filter to this one"
MIN_COUNSELOR_COUNT = 5
MIN_DECISIONS_PER_COUNSELOR = 10
EVENT_COLUMNS_BY_FIELD = {
    "dissents": "dissent",
    "exceptions": "exception",
    "corrections": "correction",
    "appeals": "appealed",
    "rulings": "ruled",
    "reversals": "reversed",
    "rescored_grants": "rescored_grant",
    "rescored_denials": "rescored_denial",
    "lottery_grants": "lottery_won",
}
"""The boolean column that each count field of `OverridesFigures` sums."""
TRUNCATION_SAFE_FIELDS = (*EVENT_COLUMNS_BY_FIELD, "reversal_rate", "reasons", "transitions")
"""The fields that remain valid when the log holds only grants or only denials."""

NO_ACTION_EXCLUSIONS: Exclusions = {
    "undecided": lambda rows: (rows["final_level"] < 0) & ~rows["dissent"],
    "no_advice": lambda rows: (
        ~(_get_advised_mask(rows) | rows["rescored_grant"] | rows["correction"] | rows["appealed"])
    ),
}


def audit_overrides(dataset: AuditDataset, query: OverridesQuery) -> OverridesReport:
    """Run the `overrides` audit on the rows that `query` selects."""
    # Event counts need a wider selection: a dissent can be undecided, and an appeal unadvised.
    acted_selection, selection = select_row_sets(
        dataset, query, [NO_ACTION_EXCLUSIONS, EXCLUSIONS], complete_logs=True
    )

    compute_overall = blank_when_truncated(_compute_figures, TRUNCATION_SAFE_FIELDS)
    overall = compute_overall(acted_selection.rows)

    sample_size = _choose_group_sample_size(count_groups(selection.rows, query.by))
    compute_group = blank_when_truncated(
        partial(_compute_figures, class_sample_size=sample_size), TRUNCATION_SAFE_FIELDS
    )
    groups = compute_by_group(acted_selection, compute_group)

    return OverridesReport(
        **build_envelope("overrides", selection, _build_notes(selection.rows)),
        **summarize_overrides(selection, overall),
        overall=overall,
        groups=groups,
    )


def _build_notes(rows: Rows) -> list[str]:
    """Return the notes on decisions that preceded the advice, or followed a rescoring."""
    notes = []
    if unfetched_count := count_true(rows["unfetched"]):
        notes.append(
            f"{format_count(unfetched_count, 'decision')} came before the advice was fetched. "
            "An override there only means that the levels differed."
        )
    if rescored_count := count_true(rows["advice_changed"] & rows["override"]):
        notes.append(
            f"In {format_count(rescored_count, 'override')} the case had been scored again to "
            "another level. They are measured against the first advice that the counselor saw."
        )
    return notes


def _get_advised_mask(rows: Rows) -> BoolArray:
    """Return the mask of rows that have a model level and whose arm shows the advice."""
    advised: BoolArray = rows["advice"] & (rows["model_level"] >= 0)
    return advised


def _choose_group_sample_size(group_count: int) -> int:
    """Return the per-class sample size of each group's pattern fit, or 0 to skip the fits."""
    if group_count > MAX_FITTED_GROUP_COUNT:
        return 0
    return MAX_SAMPLE_SIZE_PER_CLASS if group_count <= 4 else MAX_SAMPLE_SIZE_PER_CLASS // 4


def _compute_figures(
    acted_rows: Rows, class_sample_size: int = MAX_SAMPLE_SIZE_PER_CLASS
) -> OverridesFigures:
    """Compute the figures for one group of rows.

    Args:
        acted_rows: Rows with a decision, dissent, correction or appeal. Event counts use all of
            them, and override rates use the decided rows that had advice.
        class_sample_size: The per-class sample size of the pattern fit. 0 skips the fit.
    """
    rows = acted_rows.filter((acted_rows["final_level"] >= 0) & _get_advised_mask(acted_rows))
    clusters, is_due, has_outcome = rows.clusters, is_mature(rows), classify_outcomes(rows).known
    is_model_grant, is_final_grant = rows["model_grant"], rows["final_grant"]
    override_auc, override_features = (
        find_override_patterns(rows, class_sample_size)
        if class_sample_size
        else (Estimate.unknown(NOT_FITTED_REASON), [])
    )
    return OverridesFigures(
        n=len(rows),
        override_rate=estimate_rate(rows["override"], clusters),
        free_override_rate=estimate_free_override_rate(rows),
        up=estimate_rate(rows["up"], clusters),
        down=estimate_rate(rows["down"], clusters),
        denial_override_rate=estimate_rate(
            is_final_grant, clusters, ~is_model_grant, "no model denials"
        ),
        grant_override_rate=estimate_rate(
            ~is_final_grant, clusters, is_model_grant, "no model grants"
        ),
        dissent_rate=estimate_rate(
            acted_rows["dissent"], acted_rows.clusters, _get_advised_mask(acted_rows)
        ),
        label_coverage=estimate_rate(has_outcome, clusters, is_due, "no outcome is due"),
        denial_label_coverage=estimate_rate(
            has_outcome, clusters, is_due & ~is_model_grant, "no model denial is due"
        ),
        confidence=estimate_mean(
            rows["confidence"], clusters, rows["confidence"] > 0, "no confidence ratings", (1, 5)
        ),
        override_auc=override_auc,
        counselor_spread=_compute_counselor_spread(rows),
        **{name: count_true(acted_rows[column]) for name, column in EVENT_COLUMNS_BY_FIELD.items()},
        reversal_rate=estimate_rate(
            acted_rows["reversed"], acted_rows.clusters, acted_rows["ruled"], "no rulings"
        ),
        reasons=_count_reasons(rows),
        override_features=override_features,
        transitions=_count_transitions(rows),
    )


def _compute_counselor_spread(rows: Rows) -> CounselorSpread:
    """Estimate the between-counselor spread of override rates, net of sampling error."""
    is_overridable = get_overridable_mask(rows) & ~rows.is_missing("counselor")
    counselor_codes = rows["counselor"].compress(is_overridable)
    decision_counts = np.bincount(counselor_codes)
    override_counts = np.bincount(counselor_codes, rows["override"].compress(is_overridable))
    is_eligible = decision_counts >= MIN_DECISIONS_PER_COUNSELOR
    if count_true(is_eligible) < MIN_COUNSELOR_COUNT:
        return CounselorSpread(counselors=count_true(is_eligible))
    spread = estimate_rate_dispersion(override_counts[is_eligible], decision_counts[is_eligible])
    return CounselorSpread(counselors=count_true(is_eligible), **spread._asdict())


def _count_reasons(rows: Rows) -> dict[str, int]:
    """Count overrides by reason, most frequent first, pooling the tail under "(other)"."""
    reason_dimension = ClusterDimension.from_labels(rows["reason"].compress(rows["override"]))
    codes, counts = reason_dimension.ids, reason_dimension.sizes
    order, names = np.argsort(-counts, kind="stable"), rows.get_categories("reason")
    reasons: dict[str, int] = {}
    for index in order[:MAX_REASON_COUNT]:
        name = names[codes[index]]
        reasons[name] = reasons.get(name, 0) + int(counts[index])
    if other_count := int(counts[order[MAX_REASON_COUNT:]].sum()):
        reasons["(other)"] = reasons.get("(other)", 0) + other_count
    return reasons


def _count_transitions(rows: Rows) -> list[Transition]:
    """Count decisions for each pair of model level and final level that occurs."""
    levels = rows.program.levels
    cell_counts = np.bincount(
        rows["model_level"].astype(np.intp) * len(levels) + rows["final_level"]
    )
    return [
        Transition(
            model_level=levels[cell // len(levels)],
            final_level=levels[cell % len(levels)],
            count=int(cell_counts[cell]),
        )
        for cell in np.flatnonzero(cell_counts)
    ]
