"""Compute the `timing` audit: how long counselors take from advice to decision."""

import numpy as np

from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.error_rates import estimate_accuracy
from finalsay.audits.core.formatting import (
    join_sentences,
)
from finalsay.audits.core.outcomes import (
    build_outcome_notes,
    classify_outcomes,
    find_truncation_reason,
)
from finalsay.audits.core.reports import blank_when_truncated, build_envelope, compute_by_group
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import UNDECIDED, select_rows
from finalsay.audits.core.splits import hides_counselors
from finalsay.audits.timing.rushing import (
    RUSHED_SECONDS,
    find_rushing_counselors,
    select_timed_rows,
)
from finalsay.audits.timing.schema import (
    SpeedBand,
    TimingFigures,
    TimingQuery,
    TimingReport,
)
from finalsay.audits.timing.summary import summarize_timing
from finalsay.stats.columns import count_true
from finalsay.stats.intervals import estimate_rate
from finalsay.stats.quantiles import estimate_quantiles
from finalsay.text import format_count

NO_TIMES_REASON = "no timed decisions"
QUANTILE_LEVELS = {"p10": 0.1, "p25": 0.25, "p75": 0.75, "p90": 0.9}
SPEED_BANDS = {"0-5": (0, 5), "5-15": (5, 15), "15-60": (15, 60), "60+": (60, np.inf)}
TRUNCATION_SAFE_FIELDS = TimingFigures.model_fields.keys() - {"accuracy_by_speed"}


def audit_timing(dataset: AuditDataset, query: TimingQuery) -> TimingReport:
    """Run the `timing` audit on the rows that `query` selects."""
    selection = select_rows(dataset, query, UNDECIDED)

    compute_figures = blank_when_truncated(_compute_figures, TRUNCATION_SAFE_FIELDS)
    overall = compute_figures(selection.rows)
    groups = compute_by_group(selection, compute_figures)

    # The summary counts the rushing counselors even where their names must be removed.
    finding = summarize_timing(selection, overall)
    if hides_counselors(dataset.program):
        for figures in (overall, *groups.values()):
            figures.rushing_counselors = []

    return TimingReport(
        **build_envelope("timing", selection, _build_notes(selection.rows, overall)),
        **finding,
        overall=overall,
        groups=groups,
    )


def _build_notes(rows: Rows, overall: TimingFigures) -> list[str]:
    """Return the notes on unusable outcomes and on times of zero."""
    notes = []
    if overall.timed:
        reason = find_truncation_reason(rows)
        notes += [join_sentences(reason)] if reason else build_outcome_notes(rows)
    if zero_count := count_true(rows["seconds"] == 0):
        notes.append(
            f"A time of zero, on {format_count(zero_count, 'decision')}, is taken as not recorded."
        )
    return notes


def _compute_figures(rows: Rows) -> TimingFigures:
    """Compute the figures for one group of decided rows."""
    timed_rows = select_timed_rows(rows)
    seconds, clusters = timed_rows["seconds"], timed_rows.clusters
    median, *quantiles = estimate_quantiles(
        seconds, clusters, [0.5, *QUANTILE_LEVELS.values()], NO_TIMES_REASON
    )
    return TimingFigures(
        n=len(rows),
        timed=len(timed_rows),
        median_seconds=median,
        quantiles=dict(zip(QUANTILE_LEVELS, quantiles, strict=True)),
        under_5_seconds=estimate_rate(
            seconds < RUSHED_SECONDS, clusters, empty_reason=NO_TIMES_REASON
        ),
        accuracy_by_speed=_compute_accuracy_by_speed(timed_rows),
        rushing_counselors=find_rushing_counselors(timed_rows),
    )


def _compute_accuracy_by_speed(rows: Rows) -> list[SpeedBand]:
    """Estimate the accuracy of final decisions in each of `SPEED_BANDS` that has rows."""
    seconds, outcomes = rows["seconds"], classify_outcomes(rows)
    return [
        SpeedBand(
            seconds=label,
            accuracy=estimate_accuracy(mask, rows["final_positive"], outcomes, rows.clusters),
        )
        for label, (start, stop) in SPEED_BANDS.items()
        if (mask := (seconds >= start) & (seconds < stop)).any()
    ]
