"""Compute the `impact` audit: what changed where an intervention applied, beyond the others."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

import numpy as np

from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.findings import (
    Conclusion,
    report_not_applicable,
    report_unknown,
)
from finalsay.audits.core.interventions import DatedIntervention, list_interventions
from finalsay.audits.core.outcomes import TRUNCATED_LOG_REMEDY, find_truncation_reason
from finalsay.audits.core.reports import build_envelope, compute_by_group
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import UNDECIDED, Exclusions, Selection, select_rows
from finalsay.audits.impact.effects import (
    BASELINE_WEEKS,
    HISTORY_WEEKS,
    MAX_FOLLOW_UP_WEEKS,
    Design,
    estimate_effect,
)
from finalsay.audits.impact.metrics import METRICS, Panel, build_summarizers, classify_overlap
from finalsay.audits.impact.schema import (
    Effect,
    Effects,
    ImpactFigures,
    ImpactQuery,
    ImpactReport,
    SeriesPoint,
)
from finalsay.audits.impact.summary import build_notes, summarize_impact
from finalsay.errors import InvalidInput, format_suggestion
from finalsay.schemas.estimates import MIN_GROUP_SIZE, Estimate
from finalsay.stats import holm
from finalsay.stats.arrays import BoolArray, Column, Floats
from finalsay.text import format_list

MIN_CONCEALED_COUNSELOR_COUNT = 5
"""The program file names the counselors, so figures on fewer would defeat staff privacy."""
_WEEKS_PER_POINT = 4


def audit_impact(dataset: AuditDataset, query: ImpactQuery) -> ImpactReport:
    """Estimate the effects of the intervention that `query` names.

    Raises:
        InvalidInput: If the program has no such intervention.
    """
    intervention = _find_intervention(dataset, query.intervention)
    if intervention is None or _would_identify_counselors(dataset, intervention):
        reason = (
            "The intervention names too few counselors to report on without identifying them"
            if intervention
            else "The program declares no intervention"
        )
        selection = select_rows(dataset, query, UNDECIDED)
        return _build_empty_report(selection, intervention, report_not_applicable(reason))
    rivals = _list_concurrent_interventions(dataset, intervention)
    selection = select_rows(
        dataset, query, _build_exclusions(intervention, rivals), complete_logs=True
    )
    if truncation := find_truncation_reason(selection.rows):
        conclusion = report_unknown(
            f"Its effect is not known: {truncation}", remedy=TRUNCATED_LOG_REMEDY
        )
        return _build_empty_report(selection, intervention, conclusion)
    overlap_sides = classify_overlap(selection.rows, query, intervention.start)

    def compute_figures(rows: Rows) -> ImpactFigures:
        return _compute_figures(rows, intervention, overlap_sides)

    overall = compute_figures(selection.rows)
    is_treated = intervention.flag_members(selection.rows)
    confounders = [
        rival.spec.name
        for rival in rivals
        if (rival.flag_members(selection.rows) & is_treated).any()
    ]
    return ImpactReport(
        **build_envelope(
            "impact", selection, build_notes(selection.rows, intervention, overall, confounders)
        ),
        **summarize_impact(intervention, overall, confounders),
        intervention=intervention.spec.name,
        started=intervention.start.date(),
        overall=overall,
        groups=compute_by_group(selection, compute_figures),
    )


def _find_intervention(dataset: AuditDataset, name: str | None) -> DatedIntervention | None:
    interventions = list_interventions(dataset)
    if name is None:
        started = [entry for entry in interventions if entry.start <= dataset.now]
        return next(reversed(started or interventions[:1]), None)
    by_name = {entry.spec.name: entry for entry in interventions}
    if name not in by_name:
        listing = f" It has {format_list(list(by_name), 20)}." if by_name else ""
        hint = format_suggestion(name, by_name) or listing
        raise InvalidInput(f"This program has no intervention '{name}'.{hint}", "intervention")
    return by_name[name]


def _would_identify_counselors(dataset: AuditDataset, intervention: DatedIntervention) -> bool:
    is_concealed = dataset.program.privacy.counselors != "named"
    return is_concealed and 0 < len(intervention.spec.counselors) < MIN_CONCEALED_COUNSELOR_COUNT


def _list_concurrent_interventions(
    dataset: AuditDataset, intervention: DatedIntervention
) -> list[DatedIntervention]:
    """Return the other targeted interventions that start or end within the compared weeks."""
    first = intervention.start - timedelta(weeks=BASELINE_WEEKS)
    last = min(intervention.start + timedelta(weeks=MAX_FOLLOW_UP_WEEKS), dataset.now)
    last = min(last, intervention.end or last)
    return [
        other
        for other in list_interventions(dataset)
        if other.spec.name != intervention.spec.name and other.spec.members
        if any(time and first < time < last for time in (other.start, other.end))
    ]


def _compute_week_offsets(rows: Rows, intervention: DatedIntervention) -> Floats:
    """Return the whole weeks from the start to each decision, or NaN if it is undated."""
    times = rows.get_series("decided_at").dt.epoch("s").cast(float).to_numpy()
    elapsed = times - int(intervention.start.timestamp())
    offsets: Floats = np.floor(elapsed / timedelta(weeks=1).total_seconds())
    return offsets


def _build_exclusions(
    intervention: DatedIntervention, rivals: list[DatedIntervention]
) -> Exclusions:
    def is_outside_period(rows: Rows) -> BoolArray:
        offsets = _compute_week_offsets(rows, intervention)
        is_follow_up = intervention.flag_period(rows) & (offsets < MAX_FOLLOW_UP_WEEKS)
        return ~(is_follow_up | ((offsets >= -HISTORY_WEEKS) & (offsets < 0)))

    def is_under_rival(rows: Rows) -> BoolArray:
        flags = np.zeros(len(rows), dtype=bool)
        for rival in rivals:
            flags |= rival.flag_members(rows)
        return flags & ~intervention.flag_members(rows)

    spec = intervention.spec
    return {
        **UNDECIDED,
        "undated": lambda rows: rows.get_series("decided_at").is_null().to_numpy(),
        "outside_period": is_outside_period,
        f"no_{spec.unit}": lambda rows: rows.is_missing(spec.unit) & bool(spec.members),
        "other_intervention": is_under_rival,
    }


def _build_empty_report(
    selection: Selection, intervention: DatedIntervention | None, conclusion: Conclusion
) -> ImpactReport:
    def build_figures(rows: Rows) -> ImpactFigures:
        effects = Effects(**{name: Effect.unknown("not estimated") for name in METRICS})
        return ImpactFigures(
            n=len(rows), effects=effects, treated_units=0, other_units=0, series=[]
        )

    return ImpactReport(
        **build_envelope("impact", selection),
        **conclusion,
        intervention=intervention.spec.name if intervention else None,
        started=intervention.start.date() if intervention else None,
        overall=build_figures(selection.rows),
        groups=compute_by_group(selection, build_figures),
    )


def _compute_figures(
    rows: Rows, intervention: DatedIntervention, overlap_sides: Column | str
) -> ImpactFigures:
    row_offsets = _compute_week_offsets(rows, intervention).astype(np.intp)
    offsets = np.arange(row_offsets.min(initial=0), row_offsets.max(initial=0) + 1)
    unit_codes, units = np.unique(rows[intervention.spec.unit], return_inverse=True)
    is_treated = intervention.flag_members(rows)
    treated = np.bincount(units, is_treated, len(unit_codes)) > 0
    design = Design(treated, ~treated, offsets)
    panel = Panel(rows, units, row_offsets - offsets[0], (len(unit_codes), len(offsets)))
    effects = {
        name: Effect.unknown(summarize)
        if isinstance(summarize, str)
        else estimate_effect(summarize, design, METRICS[name].scale)
        for name, summarize in build_summarizers(panel, overlap_sides).items()
    }
    holm.adjust_p_values(effects.values())
    for effect in effects.values():
        # The test is already conservative, so it does not need the margin of `is_clear`.
        effect.stated = effect.significant and effect.reason is None
    pooled = replace(panel, units=is_treated.astype(np.intp), shape=(2, len(offsets)))
    return ImpactFigures(
        n=len(rows),
        effects=Effects(**effects),
        treated_units=int(treated.sum()),
        other_units=int((~treated).sum()),
        series=list(_iter_series(pooled, design, intervention, overlap_sides)),
    )


def _iter_series(
    pooled: Panel, design: Design, intervention: DatedIntervention, overlap_sides: Column | str
) -> Iterator[SeriesPoint]:
    """Yield each figure for every four weeks. In `pooled`, unit 1 is all the treated rows."""
    for name, summarize in build_summarizers(pooled, overlap_sides).items():
        if isinstance(summarize, str):
            continue
        for first in np.unique(design.offsets // _WEEKS_PER_POINT * _WEEKS_PER_POINT).tolist():
            summary = summarize(design.select_weeks(first, first + _WEEKS_PER_POINT))
            others, treated = (
                Estimate(value=value, n=int(count))
                if count >= MIN_GROUP_SIZE
                else Estimate.unknown(f"fewer than {MIN_GROUP_SIZE} decisions", int(count))
                for value, count in zip(summary.values, summary.counts, strict=True)
            )
            if summary.counts.any():
                start = intervention.start.date() + timedelta(weeks=first)
                yield SeriesPoint(figure=name, start=start, treated=treated, others=others)
