"""The figures that the `impact` audit compares, as summaries by unit and week."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np

from finalsay.audits.confidence_by_overlap.effect import choose_cutoffs
from finalsay.audits.confidence_by_overlap.overlap import count_overlap
from finalsay.audits.confidence_by_overlap.schema import MAX_OVERLAP, OverlapQuery
from finalsay.audits.core.costs import get_cost_source
from finalsay.audits.core.discretion import is_supervisor_decision
from finalsay.audits.core.error_rates import compute_cost_thresholds, compute_losses
from finalsay.audits.core.outcomes import classify_outcomes
from finalsay.audits.core.rows import Rows
from finalsay.audits.impact.schema import ImpactQuery
from finalsay.audits.presentation.chart_spec import (
    DECIMAL,
    FINE,
    FINE_SIGNED,
    PERCENT,
    POINTS,
    SECONDS,
    SIGNED,
    NumberFormat,
)
from finalsay.schemas.audits.common import Filters
from finalsay.stats.arrays import BoolArray, Codes, Column
from finalsay.stats.placebo import (
    Scale,
    Summarizer,
    build_mean_summarizer,
    build_median_summarizer,
    subtract_summarizers,
)
from finalsay.stats.recording import MIN_COMPLETENESS


class Metric(NamedTuple):
    """How one figure is tested and worded."""

    phrase: str
    scale: Scale
    level_format: NumberFormat
    change_format: NumberFormat


METRICS = {
    "override_rate": Metric("the share of decisions that override", "share", PERCENT, POINTS),
    "median_seconds": Metric(
        "the typical time to decide", "positive", SECONDS, NumberFormat("+z,.0f", ",~f", " seconds")
    ),
    "confidence": Metric("confidence, on its scale of 1 to 5", "additive", DECIMAL, SIGNED),
    "grant_rate": Metric("the share of decisions that grant", "share", PERCENT, POINTS),
    "loss": Metric("the cost of mistakes", "positive", FINE, FINE_SIGNED),
    "overlap_effect": Metric(
        "the extra confidence from factors that match counselors' beliefs",
        "additive",
        DECIMAL,
        SIGNED,
    ),
}


@dataclass(frozen=True)
class Panel:
    """Rows with the dense index of their unit and of their week."""

    rows: Rows
    units: Codes
    weeks: Codes
    shape: tuple[int, int]

    def build_summarizer(
        self,
        values: Column,
        mask: BoolArray,
        build: Callable[..., Summarizer] = build_mean_summarizer,
    ) -> Summarizer:
        return build(values[mask].astype(float), self.units[mask], self.weeks[mask], self.shape)


def build_summarizers(panel: Panel, overlap_sides: Column | str) -> dict[str, Summarizer | str]:
    """Return the summarizer of each of `METRICS`, or the reason that it cannot be measured."""
    rows, build = panel.rows, panel.build_summarizer
    is_own = ~is_supervisor_decision(rows)
    is_rated = is_own & (rows["confidence"] >= 1)
    overlap_effect: Summarizer | str
    if isinstance(overlap_sides, str):
        overlap_effect = overlap_sides
    else:
        sides = overlap_sides[rows.index]
        high, low = (build(rows["confidence"], is_rated & (sides == side)) for side in (1, -1))
        overlap_effect = subtract_summarizers(high, low)
    is_timed = is_own & (rows["seconds"] > 0)
    return {
        "override_rate": build(rows["override"], rows["may_override"] & ~rows["advice_changed"]),
        "median_seconds": build(rows["seconds"], is_timed, build_median_summarizer),
        "confidence": build(rows["confidence"], is_rated),
        "grant_rate": build(rows["final_grant"], np.ones(len(rows), dtype=bool)),
        "loss": _build_loss_summarizer(panel),
        "overlap_effect": overlap_effect,
    }


def _build_loss_summarizer(panel: Panel) -> Summarizer | str:
    rows = panel.rows
    outcomes = classify_outcomes(rows)
    if not rows["seen_always"].all():
        return "decisions hide some outcomes"
    if not get_cost_source(rows.program):
        return "the program does not say what each kind of mistake costs"
    if outcomes.known.sum() <= MIN_COMPLETENESS * (outcomes.known | outcomes.missing).sum():
        return "too few outcomes are due and on record"
    losses = compute_losses(rows["final_positive"], compute_cost_thresholds(rows))
    return panel.build_summarizer(np.where(outcomes.adverse, *losses), outcomes.known)


def classify_overlap(rows: Rows, query: ImpactQuery, start: datetime) -> Column | str:
    """Return 1 (high overlap), -1 (low) or 0 for each dataset row, or why that is unknown.

    The causes are fitted on decisions before `start`, which the intervention cannot have changed.
    """
    rows = rows.filter(rows.get_series("factors").is_not_null().to_numpy())
    if not len(rows):
        return "no decision has the model's factors on record"
    filters = query.model_dump(include=Filters.model_fields.keys() - {"since", "until"})
    overlap = count_overlap(rows, OverlapQuery(**filters, until=start, causes=query.causes))
    if not overlap.has_confirmed_cause:
        return "counselors' beliefs are not known"
    counts = overlap.counts[rows.index]
    cutoffs = choose_cutoffs(np.bincount(counts, minlength=MAX_OVERLAP + 1)[None], None, None)
    if cutoffs is None:
        return "the factors match about equally on every case"
    sides = np.zeros(rows.dataset.rows.height, np.int8)
    sides[rows.index] = (counts >= cutoffs[0]).astype(np.int8) - (counts <= cutoffs[1])
    return sides
